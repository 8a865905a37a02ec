/* SPDX-License-Identifier: BSD-2-Clause */
/* libibverbs/quiet_write.h, which is exported for the soft0 of this very release. */
#ifndef SOFT_OS_QUIET_WRITE_H
#define SOFT_OS_QUIET_WRITE_H

#include <sys/uio.h>

ssize_t anyverbs_write_quietly(int fd, const struct iovec *parts, int count);

#endif
