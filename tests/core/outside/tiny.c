/* SPDX-License-Identifier: BSD-2-Clause */
/* The smallest useful provider: one software device, which can register memory. */
#include <infiniband/provider.h>

struct tiny_context {
	struct anyverbs_context base;
	_Atomic uint32_t last_key;
};

static int list_devices(struct anyverbs_device_list *list)
{
	const struct anyverbs_software_device device = { .size = sizeof(device), .name = "tiny0" };

	return anyverbs_add_device(list, &device);
}

static int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	attr->orig_attr.max_mr_size = 1 << 20;
	return 0;
}

static int reg_mr(struct ibv_mr *mr)
{
	if (((struct anyverbs_mr *)mr)->access & IBV_ACCESS_REMOTE_ATOMIC)
		return anyverbs_fail(EOPNOTSUPP, "tiny0 has no atomics");
	mr->lkey = mr->rkey = ++((struct tiny_context *)mr->context)->last_key;
	return 0;
}

static int keep_nothing_for_pd(struct ibv_pd *pd)
{
	return 0;
}

static int dereg_mr(struct ibv_mr *mr)
{
	return 0;
}

static const struct anyverbs_ops ops = {
	.size = sizeof(ops),
	.context_size = sizeof(struct tiny_context),
	.query_device = query_device,
	.alloc_pd = keep_nothing_for_pd,
	.dealloc_pd = keep_nothing_for_pd,
	.reg_mr = reg_mr,
	.dereg_mr = dereg_mr,
};

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = "tiny",
		.flags = ANYVERBS_PROVIDER_FORK_SAFE,
		.ops = &ops,
		.list_devices = list_devices,
	};

	return &provider;
}
