/* SPDX-License-Identifier: BSD-2-Clause */
/* The fake kernel's provider. It maps no queues, and so uses every command that there is. */
#include <infiniband/provider_uverbs.h>

#include "tests/core/fake_kernel.h"

/* What a real driver's CQ would have the kernel pin. */
#define CQ_BUFFER_BYTES (1 << 20)

static int fake_open(struct ibv_context *context)
{
	((struct anyverbs_context *)context)->max_inline_data = FAKE_MAX_INLINE;
	return anyverbs_cmd_get_context(context, NULL);
}

static int fake_create_cq(struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr)
{
	static char buffer[CQ_BUFFER_BYTES] __attribute__((aligned(65536)));
	struct fake_udata in = { { 10, 20, 30 } }, out;
	struct anyverbs_udata udata = { &in, sizeof(in), &out, sizeof(out) };
	int error = anyverbs_dontfork_range(buffer, sizeof(buffer));

	if (error)
		return error;
	error = anyverbs_cmd_create_cq(cq, attr, &udata);
	anyverbs_dofork_range(buffer, sizeof(buffer));
	if (!error && (out.words[0] != 11 || out.words[1] != 21 || out.words[2] != 31)) {
		anyverbs_cmd_destroy_cq(cq);
		return anyverbs_fail(EPROTO, "the driver's data came back damaged");
	}
	return error;
}

static int fake_resize_cq(struct ibv_cq *cq, int cqe)
{
	return anyverbs_cmd_resize_cq(cq, cqe, NULL);
}

static int fake_create_qp(struct ibv_qp *qp, struct ibv_qp_init_attr_ex *attr)
{
	return anyverbs_cmd_create_qp(qp, attr, NULL);
}

static int fake_create_srq(struct ibv_srq *srq, struct ibv_srq_init_attr_ex *attr)
{
	return anyverbs_cmd_create_srq(srq, attr, NULL);
}

static int fake_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	return anyverbs_cmd_modify_srq(srq, attr, mask, NULL);
}

static int fake_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr)
{
	return anyverbs_cmd_create_ah(ah, attr, NULL);
}

static int fake_alloc_mw(struct ibv_mw *mw)
{
	return anyverbs_cmd_alloc_mw(mw, NULL);
}

static bool fake_match(const struct anyverbs_kernel_device *device)
{
	return !strcmp(device->node_desc, "fake");
}

static const struct anyverbs_ops ops = {
	.size = sizeof(ops),
	.post_send = anyverbs_cmd_post_send,
	.post_recv = anyverbs_cmd_post_recv,
	.post_srq_recv = anyverbs_cmd_post_srq_recv,
	.poll_cq = anyverbs_cmd_poll_cq,
	.open = fake_open,
	.import = anyverbs_cmd_import_context,
	.alloc_mw = fake_alloc_mw,
	.create_cq = fake_create_cq,
	.resize_cq = fake_resize_cq,
	.create_srq = fake_create_srq,
	.modify_srq = fake_modify_srq,
	.create_qp = fake_create_qp,
	.create_ah = fake_create_ah,
	.open_xrcd = anyverbs_cmd_open_xrcd,
};

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = "fake",
		.ops = &ops,
		.driver_id = RDMA_DRIVER_QIB,
		.min_abi = 1,
		.max_abi = 2,
		.match = fake_match,
	};

	return &provider;
}
