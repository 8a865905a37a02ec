/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells the user, once, when datagrams are lost because their receiver does not listen to other
 * hosts. No completion would. A peer that has ended is not meant, so only the first datagram to a
 * host counts. Nor is one that starts late, or that the process has ever heard from.
 */
#ifndef SOFT_ROCE_CLOSED_PORT_H
#define SOFT_ROCE_CLOSED_PORT_H

#include "providers/soft/roce/host.h"

struct roce_lane;

struct closed_port {
	struct timer timer; /* pending while the host still has time to be heard */
	union ibv_gid gid;
};

void closed_port_note_heard(const union ibv_gid *gid);
/* Until host->has_had_datagram. */
void closed_port_note_sent(struct remote_host *host, const uint8_t *bth);
void closed_port_take_refusal(struct roce_lane *lane, const struct remote_host *host,
			      const uint8_t *bth);
/* The lane is closing. */
void closed_port_finish(struct roce_lane *lane);

#endif
