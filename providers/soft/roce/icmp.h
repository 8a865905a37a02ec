/* SPDX-License-Identifier: BSD-2-Clause */
/* The errors that the kernel queues on a TX socket. */
#ifndef SOFT_ROCE_ICMP_H
#define SOFT_ROCE_ICMP_H

#include <stdbool.h>

struct roce_lane;

/* Also clears the one that would fail the next send. Returns whether any came from ICMP. */
bool icmp_read_errors(struct roce_lane *lane, int fd);

#endif
