/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target of one-sided work makes no call, and to wake its service thread takes ten times as
 * long as the work. So after such work the thread polls for more, for as long as that pays and the
 * program does not poll.
 */
#ifndef SOFT_LANE_BUSY_POLL_H
#define SOFT_LANE_BUSY_POLL_H

#include "providers/soft/lane/lane.h"

/* For the service thread, at the end of a round. */
bool busy_poll_is_due(struct service *service);
/*
 * These two are called without the lock. The first polls for a short while, and returns
 * whether to go on after a round. @polls is lane->polls as last seen.
 */
bool busy_poll(struct lane *lane, uint32_t polls);
/* Before the thread sleeps: has the links ask for wake-ups again. */
void busy_poll_end(struct lane *lane);

#endif
