/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether a thread of this process is asleep until a descriptor is readable, as /proc tells. */
#ifndef SOFT_CHECK_SLEEPERS_H
#define SOFT_CHECK_SLEEPERS_H

#include "providers/soft/os/copy.h"

/* In order of certainty. */
enum sleeper {
	NO_SLEEPER,
	SLEEPS_IN_POLL, /* or select(), or epoll, so perhaps for other descriptors too */
	SLEEPS_IN_READ,
};

/* Unless @only is 0, no other thread counts. A cancellation point. */
enum sleeper sleeper_on(struct copier *copier, int fd, pid_t only);

#endif
