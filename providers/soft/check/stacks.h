/* SPDX-License-Identifier: BSD-2-Clause */
/* The checker's use of the library in abi/backtrace.h. Without it, findings have no stacks. */
#ifndef SOFT_CHECK_STACKS_H
#define SOFT_CHECK_STACKS_H

#include "providers/soft/check/findings.h"

/* Once, before any backtrace_save(). */
void stacks_load(void);
/* @stacks is all zeros. */
void stacks_describe(const struct finding *finding, struct recorded_stacks *stacks);

#endif
