// SPDX-License-Identifier: BSD-2-Clause
/* Protection domains. */
#include "providers/soft/verbs/verbs.h"

int soft_alloc_pd(struct ibv_pd *pd)
{
	struct context *context = to_context(pd->context);
	int error;

	hca_lock(&context->hca);
	error = quota_take(&context->hca, QUOTA_PD);
	/* 0 is the PD of a free key. */
	((struct pd *)pd)->number = pd->handle = ++context->last_pd ?: ++context->last_pd;
	hca_unlock(&context->hca);
	return error;
}

int soft_dealloc_pd(struct ibv_pd *pd)
{
	struct hca *hca = to_hca(pd->context);

	hca_lock(hca);
	quota_put(hca, QUOTA_PD);
	hca_unlock(hca);
	return 0;
}
