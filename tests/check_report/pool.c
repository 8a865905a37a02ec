// SPDX-License-Identifier: BSD-2-Clause
#include "tests/check_report/pool.h"
#include "tests/harness/must.h"
#include "util/compiler.h"

/* In C++, int Pool::(anonymous namespace)::pin<int>(int). */
static NOINLINE void pin(struct ibv_pd *pd, void *bytes,
			 size_t length) __asm__("_ZN4Pool12_GLOBAL__N_13pinIiEEiT_");

static void pin(struct ibv_pd *pd, void *bytes, size_t length)
{
	MUST(!ibv_dereg_mr(MUST(ibv_reg_mr(pd, bytes, length, 0))));
}

void pool_add(struct ibv_pd *pd, void *bytes, size_t length)
{
	pin(pd, bytes, length);
}
