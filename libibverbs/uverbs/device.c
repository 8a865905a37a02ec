/* SPDX-License-Identifier: BSD-2-Clause */
/* Commands about a context, its device and its ports. */
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

#include "libibverbs/uverbs/uverbs.h"

int anyverbs_cmd_get_context(struct ibv_context *context, const struct anyverbs_udata *udata)
{
	struct ib_uverbs_get_context request = { 0 };
	struct ib_uverbs_get_context_resp reply;
	int error = command_run(context, COMMAND(GET_CONTEXT, &request, &reply, udata));

	if (error)
		return error;
	context->async_fd = (int)reply.async_fd;
	context->num_comp_vectors = (int)reply.num_comp_vectors;
	return 0;
}

int anyverbs_cmd_import_context(struct ibv_context *context)
{
	struct ib_uverbs_attr async = attr_handle(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, 0);
	uint32_t vectors;
	struct ib_uverbs_attr query =
		attr_out(UVERBS_ATTR_QUERY_CONTEXT_NUM_COMP_VECTORS, &vectors, sizeof(vectors));
	int error = method_run(context, "ASYNC_EVENT_ALLOC", UVERBS_OBJECT_ASYNC_EVENT,
			       UVERBS_METHOD_ASYNC_EVENT_ALLOC, &async, 1);

	if (error)
		return error;
	context->async_fd = (int)async.data_s64;
	to_context(context)->imported = true;
	/* Few drivers answer this; every device has at least the one vector that we start with. */
	if (!method_try(context, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT, &query, 1))
		context->num_comp_vectors = (int)vectors;
	return 0;
}

#define COPY(field) attr->field = reply->field

static void read_device_attr(struct ibv_device_attr *attr,
			     const struct ib_uverbs_query_device_resp *reply)
{
	COPY(node_guid);
	COPY(sys_image_guid);
	COPY(max_mr_size);
	COPY(page_size_cap);
	COPY(vendor_id);
	COPY(vendor_part_id);
	COPY(hw_ver);
	COPY(max_qp);
	COPY(max_qp_wr);
	COPY(device_cap_flags);
	COPY(max_sge);
	COPY(max_sge_rd);
	COPY(max_cq);
	COPY(max_cqe);
	COPY(max_mr);
	COPY(max_pd);
	COPY(max_qp_rd_atom);
	COPY(max_ee_rd_atom);
	COPY(max_res_rd_atom);
	COPY(max_qp_init_rd_atom);
	COPY(max_ee_init_rd_atom);
	COPY(atomic_cap);
	COPY(max_ee);
	COPY(max_rdd);
	COPY(max_mw);
	COPY(max_raw_ipv6_qp);
	COPY(max_raw_ethy_qp);
	COPY(max_mcast_grp);
	COPY(max_mcast_qp_attach);
	COPY(max_total_mcast_qp_attach);
	COPY(max_ah);
	COPY(max_fmr);
	COPY(max_map_per_fmr);
	COPY(max_srq);
	COPY(max_srq_wr);
	COPY(max_srq_sge);
	COPY(max_pkeys);
	COPY(local_ca_ack_delay);
	COPY(phys_port_cnt);
}

/* Capabilities that no provider could drive through this library are left out. */
static void read_device_attr_ex(struct ibv_device_attr_ex *attr,
				const struct ib_uverbs_ex_query_device_resp *reply)
{
	read_device_attr(&attr->orig_attr, &reply->base);
	COPY(odp_caps.general_caps);
	COPY(odp_caps.per_transport_caps.rc_odp_caps);
	COPY(odp_caps.per_transport_caps.uc_odp_caps);
	COPY(odp_caps.per_transport_caps.ud_odp_caps);
	COPY(hca_core_clock);
	COPY(device_cap_flags_ex);
	COPY(raw_packet_caps);
	COPY(max_dm_size);
	COPY(xrc_odp_caps);
	attr->completion_timestamp_mask = reply->timestamp_mask;
	attr->cq_mod_caps.max_cq_count = reply->cq_moderation_caps.max_cq_moderation_count;
	attr->cq_mod_caps.max_cq_period = reply->cq_moderation_caps.max_cq_moderation_period;
	attr->orig_attr.device_cap_flags &= ~IBV_DEVICE_MANAGED_FLOW_STEERING;
	attr->device_cap_flags_ex &= ~(uint64_t)IBV_DEVICE_MANAGED_FLOW_STEERING;
}

int anyverbs_cmd_query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr,
			      const struct anyverbs_udata *udata)
{
	struct ib_uverbs_ex_query_device request = { 0 };
	struct ib_uverbs_query_device legacy = { 0 };
	struct ib_uverbs_ex_query_device_resp reply = { 0 };
	char *fw_ver = attr->orig_attr.fw_ver;
	int error = command_run(context, COMMAND_EX(QUERY_DEVICE, &request, &reply, udata));
	size_t valid = max(reply.response_length, sizeof(reply.base));

	if (error == -EOPNOTSUPP || error == -ENOSYS) {
		reason_clear();
		error = command_run(context, COMMAND(QUERY_DEVICE, &legacy, &reply.base, NULL));
	}
	if (error)
		return error;
	if (valid < sizeof(reply))
		memset((char *)&reply + valid, 0, sizeof(reply) - valid);
	memset(attr, 0, sizeof(*attr));
	read_device_attr_ex(attr, &reply);
	if (sysfs_read(fw_ver, sizeof(attr->orig_attr.fw_ver), "%s/fw_ver",
		       context->device->ibdev_path) <= 0)
		snprintf(fw_ver, sizeof(attr->orig_attr.fw_ver), "%u.%u.%u",
			 (uint16_t)(reply.base.fw_ver >> 32), (uint16_t)(reply.base.fw_ver >> 16),
			 (uint16_t)reply.base.fw_ver);
	return 0;
}

static void read_port_attr(struct ibv_port_attr *attr,
			   const struct ib_uverbs_query_port_resp *reply)
{
	COPY(state);
	COPY(max_mtu);
	COPY(active_mtu);
	COPY(gid_tbl_len);
	COPY(port_cap_flags);
	COPY(max_msg_sz);
	COPY(bad_pkey_cntr);
	COPY(qkey_viol_cntr);
	COPY(pkey_tbl_len);
	COPY(lid);
	COPY(sm_lid);
	COPY(lmc);
	COPY(max_vl_num);
	COPY(sm_sl);
	COPY(subnet_timeout);
	COPY(init_type_reply);
	COPY(active_width);
	COPY(active_speed);
	COPY(phys_state);
	COPY(link_layer);
	COPY(flags);
}

int anyverbs_cmd_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	struct ib_uverbs_query_port request = { .port_num = port };
	struct kernel_query_port_resp reply;
	struct ib_uverbs_attr attrs[] = {
		attr_number(UVERBS_ATTR_QUERY_PORT_PORT_NUM, port),
		attr_out(UVERBS_ATTR_QUERY_PORT_RESP, &reply, sizeof(reply)),
	};
	int error = method_try(context, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, attrs,
			       ARRAY_SIZE(attrs));

	if (method_is_absent(error))
		error = command_run(context, COMMAND(QUERY_PORT, &request, &reply.base, NULL));
	else if (error)
		error = fail_refused(context, "QUERY_PORT", -error);
	if (error)
		return error;
	read_port_attr(attr, &reply.base);
	attr->port_cap_flags2 = reply.port_cap_flags2;
	attr->active_speed_ex = reply.active_speed_ex;
	return 0;
}

int uverbs_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	uint64_t reply;
	struct ib_uverbs_attr attrs[] = {
		attr_number(KERNEL_ATTR_PORT_SPEED_PORT_NUM, port),
		attr_out(KERNEL_ATTR_PORT_SPEED_RESP, &reply, sizeof(reply)),
	};
	int error = method_try(context, UVERBS_OBJECT_DEVICE, KERNEL_METHOD_QUERY_PORT_SPEED, attrs,
			       ARRAY_SIZE(attrs));

	if (method_is_absent(error) || error == -EOPNOTSUPP)
		return -EOPNOTSUPP;
	if (error)
		return fail_refused(context, "QUERY_PORT_SPEED", -error);
	*speed = reply;
	return 0;
}

static int read_table(struct ibv_context *context, uint8_t port, const char *table, uint32_t index,
		      char *text, size_t size)
{
	return sysfs_read(text, size, "%s/ports/%u/%s/%u", context->device->ibdev_path, port, table,
			  index);
}

static int fail_table(struct ibv_context *context, uint8_t port, const char *table, uint32_t index,
		      int length)
{
	return fail(length < 0 ? -length : EIO, "cannot read %s/ports/%u/%s/%u: %s",
		    context->device->ibdev_path, port, table, index,
		    length < 0 ? strerror(-length) : "it is malformed");
}

static int query_gid_in_sysfs(struct ibv_context *context, uint8_t port, uint32_t index,
			      struct ibv_gid_entry *entry)
{
	struct port_facts facts;
	char text[64];
	int length = read_table(context, port, "gids", index, text, sizeof(text));
	int error;

	if (!sysfs_parse_hex(text, &entry->gid, sizeof(entry->gid)))
		return fail_table(context, port, "gids", index, length);
	if (!entry->gid.global.subnet_prefix && !entry->gid.global.interface_id)
		return -ENODATA;
	error = port_check(context, "port_num", port, &facts);
	if (error)
		return error;
	/* sysfs has one name for InfiniBand and RoCE v1. */
	read_table(context, port, "gid_attrs/types", index, text, sizeof(text));
	if (!strcmp(text, "RoCE v2"))
		entry->gid_type = IBV_GID_TYPE_ROCE_V2;
	else if (facts.link_layer == IBV_LINK_LAYER_ETHERNET &&
		 context->device->transport_type == IBV_TRANSPORT_IB)
		entry->gid_type = IBV_GID_TYPE_ROCE_V1;
	else
		entry->gid_type = IBV_GID_TYPE_IB;
	entry->ndev_ifindex =
		read_table(context, port, "gid_attrs/ndevs", index, text, sizeof(text)) > 0
			? if_nametoindex(text)
			: 0;
	return 0;
}

int anyverbs_cmd_query_gid(struct ibv_context *context, uint8_t port, uint32_t index,
			   struct ibv_gid_entry *entry)
{
	struct ib_uverbs_gid_entry reply;
	struct ib_uverbs_attr attrs[] = {
		attr_number(UVERBS_ATTR_QUERY_GID_ENTRY_PORT, port),
		attr_number(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX, index),
		attr_number(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS, 0),
		attr_out(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, &reply, sizeof(reply)),
	};
	int error = method_try(context, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY, attrs,
			       ARRAY_SIZE(attrs));

	entry->port_num = port;
	entry->gid_index = index;
	if (method_is_absent(error))
		return query_gid_in_sysfs(context, port, index, entry);
	if (error)
		return error == -ENODATA ? error : fail_refused(context, "QUERY_GID_ENTRY", -error);
	memcpy(&entry->gid, reply.gid, sizeof(entry->gid));
	entry->gid_type = reply.gid_type;
	entry->ndev_ifindex = reply.netdev_ifindex;
	return 0;
}

int uverbs_query_pkey(struct ibv_context *context, uint8_t port, uint32_t index, __be16 *pkey)
{
	char text[16], *end;
	int length = read_table(context, port, "pkeys", index, text, sizeof(text));
	unsigned long value = strtoul(text, &end, 16);

	if (length <= 0 || *end || value > UINT16_MAX)
		return fail_table(context, port, "pkeys", index, length);
	*pkey = htobe16(value);
	return 0;
}
