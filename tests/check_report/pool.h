/* SPDX-License-Identifier: BSD-2-Clause */
/* Somebody else's library, for backtraces to pass through. */
#ifndef TESTS_CHECK_REPORT_POOL_H
#define TESTS_CHECK_REPORT_POOL_H

#include <infiniband/verbs.h>

/* Registers the bytes and deregisters them. Its symbol is that of a function in C++. */
void pool_add(struct ibv_pd *pd, void *bytes, size_t length) __asm__("_ZN4Pool3addEPvS0_m");

#endif
