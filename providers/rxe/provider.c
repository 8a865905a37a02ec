/* SPDX-License-Identifier: BSD-2-Clause */
/* The rxe provider's descriptor, and its objects that have no ring. */
#include <string.h>

#include "rxe.h"

static int rxe_open(struct ibv_context *context)
{
	((struct anyverbs_context *)context)->max_inline_data = RXE_MAX_INLINE;
	return anyverbs_cmd_get_context(context, NULL);
}

static int rxe_import(struct ibv_context *context)
{
	((struct anyverbs_context *)context)->max_inline_data = RXE_MAX_INLINE;
	return anyverbs_cmd_import_context(context);
}

static int rxe_alloc_mw(struct ibv_mw *mw)
{
	return anyverbs_cmd_alloc_mw(mw, NULL);
}

static int rxe_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr)
{
	struct rxe_create_ah_resp reply;
	int error = anyverbs_cmd_create_ah(ah, attr, REPLY_IN(reply));

	if (error)
		return error;
	if (!reply.ah_num) {
		anyverbs_cmd_destroy_ah(ah);
		return anyverbs_fail(EOPNOTSUPP, "this kernel's rxe does not number address "
						 "handles; datagrams need Linux 5.16 or later");
	}
	((struct rxe_ah *)ah)->number = reply.ah_num;
	return 0;
}

static const struct anyverbs_ops ops = {
	.size = sizeof(struct anyverbs_ops),
	.cq_size = sizeof(struct rxe_cq),
	.qp_size = sizeof(struct rxe_qp),
	.srq_size = sizeof(struct rxe_srq),
	.ah_size = sizeof(struct rxe_ah),

	.post_send = rxe_post_send,
	.post_recv = rxe_post_recv,
	.post_srq_recv = rxe_post_srq_recv,
	.poll_cq = rxe_poll_cq,

	.open = rxe_open,
	.import = rxe_import,
	.alloc_mw = rxe_alloc_mw,
	.create_cq = rxe_create_cq,
	.resize_cq = rxe_resize_cq,
	.destroy_cq = rxe_destroy_cq,
	.create_srq = rxe_create_srq,
	.modify_srq = rxe_modify_srq,
	.destroy_srq = rxe_destroy_srq,
	.create_qp = rxe_create_qp,
	.destroy_qp = rxe_destroy_qp,
	.create_ah = rxe_create_ah,
};

static bool is_rxe(const struct anyverbs_kernel_device *device)
{
	return !strcmp(device->node_desc, "rxe") || !strncmp(device->name, "rxe", 3);
}

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = "rxe",
		.ops = &ops,
		.driver_id = RDMA_DRIVER_RXE,
		/* Version 1 has the same layouts where pointers have 64 bits. */
		.min_abi = sizeof(void *) == 8 ? 1 : 2,
		.max_abi = 2,
		.match = is_rxe,
	};

	return &provider;
}
