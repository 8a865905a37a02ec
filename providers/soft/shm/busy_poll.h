/* SPDX-License-Identifier: BSD-2-Clause */
/* The rings' part in lane/busy_poll.h, for struct poller_ops. */
#ifndef SOFT_SHM_BUSY_POLL_H
#define SOFT_SHM_BUSY_POLL_H

#include "providers/soft/shm/peer.h"

void shm_busy_poll(struct poller *poller);
void shm_busy_poll_end(struct poller *poller);

#endif
