// SPDX-License-Identifier: BSD-2-Clause
#include "tests/check_report/pool.h"
#include "tests/harness/must.h"

void pool_add(struct ibv_pd *pd, void *bytes, size_t length)
{
	MUST(!ibv_dereg_mr(MUST(ibv_reg_mr(pd, bytes, length, 0))));
}
