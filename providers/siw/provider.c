/* SPDX-License-Identifier: BSD-2-Clause */
/* The siw provider's descriptor, and its objects that have no queue. */
#include <string.h>

#include "siw.h"

static int siw_open(struct ibv_context *context)
{
	struct siw_uresp_alloc_ctx reply;

	((struct anyverbs_context *)context)->max_inline_data = SIW_MAX_INLINE;
	return anyverbs_cmd_get_context(context, REPLY_IN(reply));
}

static int siw_reg_mr(struct ibv_mr *mr)
{
	const struct siw_ureq_reg_mr request = { 0 };
	struct siw_uresp_reg_mr reply;
	const struct anyverbs_udata udata = { &request, sizeof(request), &reply, sizeof(reply) };

	/* The kernel would ignore it, and requests would land at the wrong address or fail. */
	if (((struct anyverbs_mr *)mr)->iova != (uintptr_t)mr->addr)
		return anyverbs_fail(
			EOPNOTSUPP,
			"iova differs from addr, and siw knows a region only by its own address");
	return anyverbs_cmd_reg_mr(mr, &udata);
}

static const struct anyverbs_ops ops = {
	.size = sizeof(struct anyverbs_ops),
	.cq_size = sizeof(struct siw_cq),
	.qp_size = sizeof(struct siw_qp),
	.srq_size = sizeof(struct siw_srq),

	.post_send = siw_post_send,
	.post_recv = siw_post_recv,
	.post_srq_recv = siw_post_srq_recv,
	.poll_cq = siw_poll_cq,
	.req_notify_cq = siw_req_notify_cq,

	.open = siw_open,
	.reg_mr = siw_reg_mr,
	.create_cq = siw_create_cq,
	.destroy_cq = siw_destroy_cq,
	.create_srq = siw_create_srq,
	.modify_srq = siw_modify_srq,
	.destroy_srq = siw_destroy_srq,
	.create_qp = siw_create_qp,
	.query_qp = siw_query_qp,
	.destroy_qp = siw_destroy_qp,
};

static bool is_siw(const struct anyverbs_kernel_device *device)
{
	return !strcmp(device->node_desc, SIW_NODE_DESC_COMMON);
}

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = "siw",
		.ops = &ops,
		.driver_id = RDMA_DRIVER_SIW,
		.min_abi = SIW_ABI_VERSION,
		.max_abi = SIW_ABI_VERSION,
		.match = is_siw,
	};

	return &provider;
}
