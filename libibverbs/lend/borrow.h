/* SPDX-License-Identifier: BSD-2-Clause */
/* What a borrower asks of its lender, in place of asking the kernel. */
#ifndef LIBIBVERBS_LEND_BORROW_H
#define LIBIBVERBS_LEND_BORROW_H

#include <sys/types.h>

#include "libibverbs/uverbs/discover.h"

/* Whether ANYVERBS_BORROW is set. The lender's devices then stand in for the kernel's. */
bool borrowing(void);

/* These three fail with a reason. */
int borrow_find_devices(struct kernel_devices *found);
int borrow_open(const struct kernel_device *device);
int borrow_resolve_l2(const struct kernel_device *device, const struct ibv_ah_attr *attr,
		      uint8_t *mac, uint16_t *vid);

bool borrow_copies_on_fork(void);

/* Whether the lender answers for @path. If so, the next is as open() and read(), with no reason. */
bool borrow_has_path(const char *path);
ssize_t borrow_read(const char *path, char *buffer, size_t size);

#endif
