// SPDX-License-Identifier: BSD-2-Clause
/* The provider's descriptor, its contexts, and what it tells programs about a card. */
#include <sys/mman.h>

#include "mlx5.h"

#define QP_TABLE_BYTES (MAX_QPS_PER_CONTEXT * sizeof(struct mlx5_qp *))

/* What the card can do and the provider does not drive. */
#define UNDRIVEN_CAPABILITIES                                                                    \
	(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B | \
	 IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC | IBV_DEVICE_UD_IP_CSUM |                \
	 IBV_DEVICE_RC_IP_CSUM | IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING |     \
	 IBV_DEVICE_RAW_SCATTER_FCS | IBV_DEVICE_PCI_WRITE_END_PADDING)

static int mlx5_open(struct ibv_context *ibv)
{
	struct mlx5_ib_alloc_ucontext_req_v2 request = { .max_cqe_version = 1 };
	struct mlx5_context *context = to_context(ibv);
	int status;

	mlx5_request_bfregs(&request);
	status = anyverbs_cmd_get_context(ibv, UDATA(request, context->limits));
	if (status)
		return status;
	if (context->limits.cqe_version != 1)
		return anyverbs_fail(EOPNOTSUPP, "the card's completions carry no user index; "
						 "the mlx5 provider needs ConnectX-4 or later");

	context->qps = mmap(NULL, QP_TABLE_BYTES, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (context->qps == MAP_FAILED)
		return anyverbs_fail(errno, "cannot map the table of QPs: %m");
	status = mlx5_map_uars(context);
	if (status) {
		munmap(context->qps, QP_TABLE_BYTES);
		return status;
	}
	list_init(&context->dbrec_pages);
	pthread_mutex_init(&context->mutex, NULL);
	context->base.max_inline_data = mlx5_max_inline_data(context);
	return 0;
}

static void mlx5_close(struct ibv_context *ibv)
{
	struct mlx5_context *context = to_context(ibv);

	pthread_mutex_destroy(&context->mutex);
	mlx5_unmap_uars(context);
	munmap(context->qps, QP_TABLE_BYTES);
}

static int mlx5_query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	struct mlx5_ib_query_device_resp extras;
	struct ibv_device_attr *basic = &attr->orig_attr;
	int status = anyverbs_cmd_query_device(context, attr, REPLY_IN(extras));

	if (status)
		return status;
	basic->device_cap_flags &= ~UNDRIVEN_CAPABILITIES;
	basic->max_mw = 0;
	basic->max_qp = min(basic->max_qp, (int)MAX_QPS_PER_CONTEXT);
	attr->device_cap_flags_ex &= ~UNDRIVEN_CAPABILITIES;
	/* A receive that faults would need its SRQ entry kept out of use for a while. */
	attr->odp_caps.per_transport_caps.rc_odp_caps &= ~IBV_ODP_SUPPORT_SRQ_RECV;
	attr->odp_caps.per_transport_caps.uc_odp_caps &= ~IBV_ODP_SUPPORT_SRQ_RECV;
	attr->odp_caps.per_transport_caps.ud_odp_caps &= ~IBV_ODP_SUPPORT_SRQ_RECV;
	attr->xrc_odp_caps = 0;
	attr->rss_caps = (struct ibv_rss_caps){ 0 };
	attr->tm_caps = (struct ibv_tm_caps){ 0 };
	attr->max_wq_type_rq = 0;
	attr->raw_packet_caps = 0;
	attr->max_dm_size = 0;
	return 0;
}

/* The kernel insists on telling the card's own number for it, which only mlx5dv would want. */
static int mlx5_alloc_pd(struct ibv_pd *pd)
{
	struct mlx5_ib_alloc_pd_resp reply;

	return anyverbs_cmd_alloc_pd(pd, REPLY_IN(reply));
}

static int mlx5_reg_mr(struct ibv_mr *mr)
{
	return mlx5_check_can_pin(mr->context) ?: anyverbs_cmd_reg_mr(mr, NULL);
}

static const struct anyverbs_ops operations = {
	.size = sizeof(operations),
	.context_size = sizeof(struct mlx5_context),
	.cq_size = sizeof(struct mlx5_cq),
	.qp_size = sizeof(struct mlx5_qp),
	.srq_size = sizeof(struct mlx5_srq),
	.ah_size = sizeof(struct mlx5_ah),

	.post_send = mlx5_post_send,
	.post_recv = mlx5_post_recv,
	.post_srq_recv = mlx5_post_srq_recv,
	.poll_cq = mlx5_poll_cq,
	.req_notify_cq = mlx5_req_notify_cq,

	.open = mlx5_open,
	.close = mlx5_close,
	.query_device = mlx5_query_device,
	.query_clock = mlx5_query_clock,
	.alloc_pd = mlx5_alloc_pd,
	.reg_mr = mlx5_reg_mr,
	.create_cq = mlx5_create_cq,
	.resize_cq = mlx5_resize_cq,
	.destroy_cq = mlx5_destroy_cq,
	.cq_event = mlx5_cq_event,
	.create_srq = mlx5_create_srq,
	.modify_srq = mlx5_modify_srq,
	.destroy_srq = mlx5_destroy_srq,
	.create_qp = mlx5_create_qp,
	.modify_qp = mlx5_modify_qp,
	.destroy_qp = mlx5_destroy_qp,
	.create_ah = mlx5_create_ah,
	.destroy_ah = mlx5_destroy_ah,
};

/* The parent is a PCI function of mlx5_core, or a subfunction of mlx5_core.sf. */
static bool match(const struct anyverbs_kernel_device *device)
{
	return !strncmp(device->module, "mlx5_", strlen("mlx5_"));
}

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = "mlx5",
		.note = "this provider has not run on silicon, only on a model; see "
			"anyverbs-mlx5(7)",
		.flags = ANYVERBS_PROVIDER_PREFER_SYSTEM,
		.ops = &operations,
		.driver_id = RDMA_DRIVER_MLX5,
		.min_abi = MLX5_IB_UVERBS_ABI_VERSION,
		.max_abi = MLX5_IB_UVERBS_ABI_VERSION,
		.match = match,
	};

	return &provider;
}
