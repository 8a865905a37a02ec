/* SPDX-License-Identifier: BSD-2-Clause */
/* A pipe with no reader, or a file at RLIMIT_FSIZE, must not end the program for our output. */
#ifndef UTIL_QUIET_WRITE_H
#define UTIL_QUIET_WRITE_H

#include <sys/uio.h>

/*
 * A writev() that raises no signal, is interrupted by none, and is no cancellation point.
 * libibverbs exports it for the soft0 of this very release.
 */
ssize_t anyverbs_write_quietly(int fd, const struct iovec *parts, int count);

#endif
