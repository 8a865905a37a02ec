/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef TESTS_RUNS_WARM_UP_H
#define TESTS_RUNS_WARM_UP_H

#include "tests/conformance/harness/suite.h"

/* Connects a pair. Both ends then take their short paths for sends from @a. */
static inline void warm_up(struct qp *a, struct qp *b)
{
	connect_pair(a, b);
	for (int i = 0; i < 3; i++)
		expect_delivery(a, b);
}

#endif
