// SPDX-License-Identifier: BSD-2-Clause
/* What the core sees of soft0: the descriptor, the device's attributes and the simplest objects. */
#include <endian.h>
#include <stdio.h>
#include <time.h>

#include "providers/soft/control/control.h"
#include "providers/soft/local/xrc.h"

/* Locally administered, so these are nobody's. The rest of the GUID spells "soft0". */
#define VENDOR_ID 0x02736f
#define PART_ID 0x736f
#define NODE_GUID UINT64_C(0x02736f6674300001)

#define ODP_DATAGRAM (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_UNRELIABLE (ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE)
#define ODP_RELIABLE                                                                              \
	(ODP_UNRELIABLE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_FLUSH | \
	 IBV_ODP_SUPPORT_ATOMIC_WRITE)

static int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	struct ibv_device_attr *basic = &attr->orig_attr;

	snprintf(basic->fw_ver, sizeof(basic->fw_ver), "%s", anyverbs_version());
	basic->node_guid = basic->sys_image_guid = htobe64(NODE_GUID);
	basic->max_mr_size = SIZE_MAX;
	basic->page_size_cap = ~UINT64_C(0xfff);
	basic->vendor_id = VENDOR_ID;
	basic->vendor_part_id = PART_ID;
	basic->device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
				  IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
				  IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW |
				  IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
	basic->max_qp = quota_limit(QUOTA_QP);
	basic->max_cq = quota_limit(QUOTA_CQ);
	basic->max_mr = basic->max_mw = quota_limit(QUOTA_KEY);
	basic->max_pd = quota_limit(QUOTA_PD);
	basic->max_ah = quota_limit(QUOTA_AH);
	basic->max_srq = quota_limit(QUOTA_SRQ);
	basic->max_qp_wr = basic->max_srq_wr = MAX_DEPTH;
	basic->max_sge = basic->max_sge_rd = basic->max_srq_sge = MAX_SGES;
	basic->max_cqe = MAX_CQES;
	basic->max_qp_rd_atom = basic->max_qp_init_rd_atom = MAX_READS;
	basic->max_res_rd_atom = MAX_READS * MAX_QPS;
	basic->atomic_cap = IBV_ATOMIC_GLOB;
	basic->max_mcast_grp = MAX_GROUPS;
	basic->max_mcast_qp_attach = MAX_GROUP_QPS;
	basic->max_total_mcast_qp_attach = MAX_GROUPS * MAX_GROUP_QPS;
	basic->max_pkeys = 1;
	basic->local_ca_ack_delay = 12;
	basic->phys_port_cnt = attr->phys_port_cnt_ex = 1;

	attr->device_cap_flags_ex = basic->device_cap_flags;
	attr->odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
	attr->odp_caps.per_transport_caps.rc_odp_caps = ODP_RELIABLE;
	attr->odp_caps.per_transport_caps.uc_odp_caps = ODP_UNRELIABLE;
	attr->odp_caps.per_transport_caps.ud_odp_caps = ODP_DATAGRAM;
	attr->xrc_odp_caps = ODP_RELIABLE & ~IBV_ODP_SUPPORT_RECV;
	attr->completion_timestamp_mask = UINT64_MAX;
	attr->hca_core_clock = SECOND / 1000; /* in kHz: a tick is a nanosecond */
	attr->max_dm_size = MAX_DEVICE_MEMORY;
	return 0;
}

static int query_pkey(struct ibv_context *context, uint8_t port, uint32_t index, __be16 *pkey)
{
	*pkey = htobe16(0xffff);
	return 0;
}

static int query_clock(struct ibv_context *context, struct timespec *raw_clock)
{
	/* Programs take tv_nsec alone for the count of ticks, which is how cards fill it. */
	*raw_clock = (struct timespec){ .tv_nsec = clock_now() };
	return 0;
}

static int give_back(struct ibv_context *context, enum quota quota)
{
	struct node *node = to_node(context);
	struct seat *seat = node_enter(node);

	node->counts[quota]--;
	node_leave(node, seat);
	return 0;
}

static int alloc_pd(struct ibv_pd *pd)
{
	struct node *node = to_node(pd->context);
	struct seat *seat = node_enter(node);
	int error = quota_take(node, QUOTA_PD);

	/* 0 is the PD of a free key. */
	((struct pd *)pd)->number = pd->handle = ++node->last_pd ?: ++node->last_pd;
	node_leave(node, seat);
	return error;
}

static int dealloc_pd(struct ibv_pd *pd)
{
	return give_back(pd->context, QUOTA_PD);
}

static int create_ah(struct ibv_ah *ibv, const struct ibv_ah_attr *attr)
{
	struct node *node = to_node(ibv->context);
	struct seat *seat = node_enter(node);
	struct ah *ah = (struct ah *)ibv;
	int error = port_route(node, attr, &ah->path, &ah->link) ?: quota_take(node, QUOTA_AH);

	node_leave(node, seat);
	return error;
}

static int destroy_ah(struct ibv_ah *ah)
{
	return give_back(ah->context, QUOTA_AH);
}

static int destroy_qp(struct ibv_qp *qp)
{
	struct node *node = to_node(qp->context);
	struct seat *seat = node_enter(node);

	control_retire_qp((struct qp *)qp);
	node_leave(node, seat);
	return qp_destroy(qp);
}

static const struct anyverbs_ops ops = {
	.size = sizeof(ops),
	.context_size = sizeof(struct node),
	.pd_size = sizeof(struct pd),
	.cq_size = sizeof(struct cq),
	.qp_size = sizeof(struct qp),
	.srq_size = sizeof(struct srq),
	.ah_size = sizeof(struct ah),
	.xrcd_size = sizeof(struct xrcd),
	.dm_size = sizeof(struct dm),
	.buf_size = sizeof(struct buf),

	.post_send = post_send,
	.post_recv = post_recv,
	.post_srq_recv = post_srq_recv,
	.poll_cq = cq_poll,
	.req_notify_cq = cq_arm,

	.open = node_open,
	.close = node_close,
	.query_device = query_device,
	.query_port = port_query,
	.query_gid = port_query_gid,
	.query_pkey = query_pkey,
	.query_clock = query_clock,
	.alloc_pd = alloc_pd,
	.dealloc_pd = dealloc_pd,

	.reg_mr = mr_register,
	.reg_fd_mr = mr_register_fd,
	.reg_dm_mr = mr_register_dm,
	.rereg_mr = mr_reregister,
	.dereg_mr = mr_deregister,
	.advise_mr = mr_advise,
	.alloc_mw = mw_allocate,
	.dealloc_mw = mw_deallocate,
	.post_bind_mw = post_bind,

	.create_cq = cq_create,
	.resize_cq = cq_resize,
	.destroy_cq = cq_destroy,
	.create_srq = srq_create,
	.modify_srq = srq_modify,
	.query_srq = srq_query,
	.destroy_srq = srq_destroy,
	.create_qp = qp_create,
	.open_qp = xrc_target_open,
	.modify_qp = qp_modify,
	.query_qp = qp_query,
	.destroy_qp = destroy_qp,
	.attach_mcast = multicast_attach,
	.detach_mcast = multicast_detach,
	.create_ah = create_ah,
	.destroy_ah = destroy_ah,
	.open_xrcd = xrcd_open,
	.close_xrcd = xrcd_close,

	.alloc_dm = dm_allocate,
	.free_dm = dm_free,
	.copy_to_dm = dm_write,
	.copy_from_dm = dm_read,
	.export_dm = dm_export,
	.alloc_buf = buf_allocate,
	.free_buf = buf_free,
	.export_buf = buf_export,
};

static int list_devices(struct anyverbs_device_list *list)
{
	const struct anyverbs_software_device device = {
		.size = sizeof(device),
		.name = "soft0",
		.node_guid = htobe64(NODE_GUID),
	};

	return anyverbs_add_device(list, &device);
}

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = "soft",
		.note = "a software device, which needs no hardware, kernel module or privilege",
		.flags = ANYVERBS_PROVIDER_FORK_SAFE,
		.ops = &ops,
		.list_devices = list_devices,
	};

	return &provider;
}
