/* SPDX-License-Identifier: BSD-2-Clause */
/* The checker's suppression file, as docs/check-reports.md describes it. */
#ifndef SOFT_ABI_SUPPRESSIONS_H
#define SOFT_ABI_SUPPRESSIONS_H

#include <infiniband/anyverbs.h>

#include "providers/soft/abi/check_record.h"

#define SUPPRESSIONS_MAX_BYTES (1 << 20)

/* Returns NULL with the @problem, which names the file and the line. free() ends the result. */
struct suppressions *suppressions_read(const char *path, struct anyverbs_text *problem);
bool suppressions_match(const struct suppressions *suppressions, enum check_rule rule,
			const struct recorded_stacks *stacks);

#endif
