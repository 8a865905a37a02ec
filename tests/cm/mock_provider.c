/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A software provider named PROVIDER, with two devices of two ports that carry no data. Port P of
 * device D has the P_Key 0x80DP, and at GID index 1 the address 198.51.100.DP.
 */
#include <endian.h>
#include <errno.h>

#include <infiniband/provider.h>

static int device_number(const struct ibv_context *context)
{
	return context->device->name[sizeof("mock") - 1] - '0';
}

static int list_devices(struct anyverbs_device_list *list)
{
	struct anyverbs_software_device device = { .size = sizeof(device), .name = "mock1" };
	int error = anyverbs_add_device(list, &device);

	device.name = "mock2";
	return error ?: anyverbs_add_device(list, &device);
}

static int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	attr->orig_attr.phys_port_cnt = 2;
	attr->orig_attr.max_pkeys = 1;
	attr->orig_attr.max_qp_rd_atom = attr->orig_attr.max_qp_init_rd_atom =
		device_number(context);
	return 0;
}

/* The first port of the second device is down. */
static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	attr->state = device_number(context) == 2 && port == 1 ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	attr->phys_state = attr->state == IBV_PORT_DOWN ? 3 /* disabled */ : 5 /* up */;
	attr->link_layer = IBV_LINK_LAYER_ETHERNET;
	attr->active_mtu = port == 1 ? IBV_MTU_512 : IBV_MTU_2048;
	attr->gid_tbl_len = 2;
	attr->pkey_tbl_len = 1;
	return 0;
}

static int query_gid(struct ibv_context *context, uint8_t port, uint32_t index,
		     struct ibv_gid_entry *entry)
{
	if (index != 1)
		return -ENODATA;
	entry->gid = (union ibv_gid){
		.raw = { [10] = 0xff, 0xff, 198, 51, 100, 10 * device_number(context) + port }
	};
	entry->gid_type = IBV_GID_TYPE_ROCE_V2;
	return 0;
}

static int query_pkey(struct ibv_context *context, uint8_t port, uint32_t index, __be16 *pkey)
{
	*pkey = htobe16(0x8000 | device_number(context) << 4 | port);
	return 0;
}

static int stateless_pd(struct ibv_pd *pd)
{
	return 0;
}

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_ops ops = {
		.size = sizeof(ops),
		.context_size = sizeof(struct anyverbs_context),
		.query_device = query_device,
		.query_port = query_port,
		.query_gid = query_gid,
		.query_pkey = query_pkey,
		.alloc_pd = stateless_pd,
		.dealloc_pd = stateless_pd,
	};
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = PROVIDER,
		.ops = &ops,
		.list_devices = list_devices,
	};

	return &provider;
}
