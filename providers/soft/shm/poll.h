/* SPDX-License-Identifier: BSD-2-Clause */
/* The progress that a poll makes, and when it looks at a ring. */
#ifndef SOFT_SHM_POLL_H
#define SOFT_SHM_POLL_H

#include "providers/soft/shm/peer.h"

/* For struct poller_ops. */
void shm_poll(struct poller *poller);
void shm_drain(struct poller *poller);

#endif
