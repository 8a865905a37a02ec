/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Where the device itself has lately written, in any context of the process. Benchmarks receive
 * into the buffer that they send from, and that is not the program changing it.
 */
#ifndef SOFT_CHECK_WRITES_H
#define SOFT_CHECK_WRITES_H

#include "providers/soft/memory/sg_list.h"

void writes_note(const struct iov_list *iovs);
uint32_t writes_now(void);
/* How many bytes from @address on it may have written since writes_now() gave @then. */
size_t writes_since(uint32_t then, const void *address);

/* To shuffle: places the last bytes of @iovs alone, and lets the program see them. */
void write_end_first(struct lane *lane, const struct iov_list *iovs, const void *source);

#endif
