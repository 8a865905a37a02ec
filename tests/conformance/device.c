// SPDX-License-Identifier: BSD-2-Clause
/* Devices, contexts, ports and their tables. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/wait.h>

#include "harness/suite.h"

TEST(list_is_counted_and_terminated, ALONE)
{
	int count = -1;
	struct ibv_device **list = MUST(ibv_get_device_list(&count));

	MUST(count >= 1);
	MUST(!list[count]);
	for (int i = 0; i < count; i++)
		for (int j = 0; j < i; j++)
			MUST(strcmp(ibv_get_device_name(list[i]), ibv_get_device_name(list[j])));
	ibv_free_device_list(list);
}

/* The list that the context came from has been freed by now. */
TEST(attributes, ALONE)
{
	const struct ibv_device_attr *attr = &near->device;

	MUST(*ibv_get_device_name(near->context->device));
	MUST(attr->node_guid);
	EQUAL(ibv_get_device_guid(near->context->device), attr->node_guid);
	MUST(memchr(attr->fw_ver, 0, sizeof(attr->fw_ver)));
	MUST(attr->phys_port_cnt >= options.port);
	MUST(attr->max_qp > 1 && attr->max_qp_wr > 1 && attr->max_sge > 1);
	MUST(attr->max_cq > 1 && attr->max_cqe > 1 && attr->max_mr > 1 && attr->max_pd > 1);
	MUST(attr->max_qp_rd_atom > 0 && attr->max_qp_init_rd_atom > 0);
	MUST(attr->max_mr_size && attr->page_size_cap);
	MUST(near->context->num_comp_vectors > 0);
}

TEST(extended_attributes_agree, ALONE)
{
	struct ibv_query_device_ex_input unknown = { .comp_mask = 1U << 31 };
	struct ibv_device_attr_ex attr = extended_attributes();

	EQUAL(attr.orig_attr.node_guid, near->device.node_guid);
	EQUAL(attr.orig_attr.max_qp_wr, near->device.max_qp_wr);
	EQUAL(attr.orig_attr.max_cqe, near->device.max_cqe);
	EQUAL(attr.orig_attr.device_cap_flags, near->device.device_cap_flags);
	MUST(!strcmp(attr.orig_attr.fw_ver, near->device.fw_ver));
	EQUAL(ibv_query_device_ex(near->context, &unknown, &attr), EINVAL);
}

TEST(port, ALONE)
{
	const struct ibv_port_attr *port = &near->port;
	struct ibv_port_attr other;

	EQUAL(port->state, IBV_PORT_ACTIVE);
	MUST(port->active_mtu >= IBV_MTU_256 && port->active_mtu <= port->max_mtu);
	MUST(port->max_mtu <= IBV_MTU_4096);
	MUST(port->gid_tbl_len > 0 && port->max_msg_sz > 0);
	EQUAL(__builtin_popcount(port->active_width), 1);
	EQUAL(__builtin_popcount(port->active_speed), 1);
	MUST(port->link_layer == IBV_LINK_LAYER_ETHERNET ||
	     port->link_layer == IBV_LINK_LAYER_INFINIBAND);
	REFUSED(ibv_query_port(near->context, 0, &other), EINVAL, "port");
	REFUSED(ibv_query_port(near->context, near->device.phys_port_cnt + 1, &other), EINVAL,
		"port");
}

TEST(gid_queries_agree, ALONE)
{
	static struct ibv_gid_entry table[512];
	ssize_t count = ibv_query_gid_table(near->context, table, ARRAY_SIZE(table), 0);

	MUST(count > 0);
	for (ssize_t i = 0; i < count; i++) {
		struct ibv_gid_entry entry;
		union ibv_gid gid;

		OK(ibv_query_gid_ex(near->context, table[i].port_num, table[i].gid_index, &entry,
				    0));
		OK(ibv_query_gid(near->context, table[i].port_num, table[i].gid_index, &gid));
		MUST(!memcmp(entry.gid.raw, table[i].gid.raw, sizeof(gid)));
		MUST(!memcmp(entry.gid.raw, gid.raw, sizeof(gid)));
		MUST(gid.global.interface_id || gid.global.subnet_prefix);
		EQUAL(entry.gid_index, table[i].gid_index);
		EQUAL(entry.gid_type, table[i].gid_type);
		EQUAL(entry.ndev_ifindex, table[i].ndev_ifindex);
	}
	if (count > 1)
		MUST(ibv_query_gid_table(near->context, table, count - 1, 0) < 0);
}

TEST(gid_outside_the_table, ALONE)
{
	struct ibv_gid_entry entry;
	union ibv_gid gid;

	REFUSED_MINUS_1(ibv_query_gid(near->context, options.port, near->port.gid_tbl_len, &gid),
			ANY_ERROR, "index|gid");
	REFUSED(ibv_query_gid_ex(near->context, options.port, near->port.gid_tbl_len, &entry, 0),
		EINVAL, "index|gid");
	REFUSED(ibv_query_gid_ex(near->context, options.port, 0, &entry, 1), EINVAL, "flags");
}

TEST(empty_gid_slot, IB)
{
	int last = near->port.gid_tbl_len - 1;
	struct ibv_gid_entry entry;
	union ibv_gid gid;

	memset(&gid, 0xff, sizeof(gid));
	OK(ibv_query_gid(near->context, options.port, last, &gid));
	need("spare-gid", !gid.global.interface_id);
	REFUSED(ibv_query_gid_ex(near->context, options.port, last, &entry, 0), ENODATA,
		"index|gid|empty");
}

TEST(pkey, IB)
{
	__be16 pkey;

	OK(ibv_query_pkey(near->context, options.port, 0, &pkey));
	MUST(be16toh(pkey) & 0x7fff);
	EQUAL(ibv_get_pkey_index(near->context, options.port, pkey), 0);
	REFUSED_MINUS_1(ibv_query_pkey(near->context, options.port, near->port.pkey_tbl_len, &pkey),
			ANY_ERROR, "index|key");
}

/* Counts the open descriptors, or with @inheritable only those that exec keeps. */
static int count_descriptors(bool inheritable)
{
	DIR *folder = MUST(opendir("/proc/self/fd"));
	struct dirent *entry;
	int count = 0;

	while ((entry = readdir(folder)))
		if (entry->d_name[0] != '.')
			count += !inheritable ||
				 !(fcntl(strtol(entry->d_name, NULL, 10), F_GETFD) & FD_CLOEXEC);
	closedir(folder);
	return count;
}

TEST(descriptors_close_on_exec, RC)
{
	int before = count_descriptors(true);
	struct qp a, b;

	plan.with_channel = true;
	connect_pair(&a, &b);
	expect_delivery(&a, &b);
	EQUAL(count_descriptors(true), before);
	MUST(fcntl(near->context->async_fd, F_GETFD) & FD_CLOEXEC);
}

TEST(close_returns_descriptors, ALONE)
{
	int before = count_descriptors(false);

	for (int i = 0; i < 3; i++) {
		struct ibv_context *context = context_open();

		OK(ibv_destroy_comp_channel(MUST(ibv_create_comp_channel(context))));
		OK(ibv_close_device(context));
	}
	/* The harness's context may hold a connection from one of those for a moment more. */
	AWAIT(count_descriptors(false) <= before);
}

TEST(no_event_does_not_block, ALONE)
{
	struct ibv_async_event event;

	MUST(!readable_by(near->context->async_fd, 0));
	set_nonblocking(near->context->async_fd);
	EQUAL(ibv_get_async_event(near->context, &event), -1);
	EQUAL(errno, EAGAIN);
}

TEST(connection_outlives_a_forked_child, RC)
{
	struct buffer target = buffer_new(near, 100), source = buffer_filled(far, 100, 1);
	struct qp a, b;
	int status;
	pid_t child;

	connect_pair(&a, &b);
	expect_delivery(&a, &b);
	child = fork();
	MUST(child >= 0);
	if (!child)
		_exit(0);
	EQUAL(waitpid(child, &status, 0), child);
	/* This store would move the parent to a copy of the page, if the device did not follow. */
	fill(target, 0);
	succeed(&b, write_of(1, source, target));
	expect_delivery(&b, &a);
	expect_pattern(target, 1);
}
