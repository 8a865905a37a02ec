/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding out that a process of another host has died, or that none listens. Under cm_lock(). */
#ifndef LIBRDMACM_SOFT_PROBE_H
#define LIBRDMACM_SOFT_PROBE_H

#include "librdmacm/loop.h"
#include "librdmacm/soft/link.h"
#include "util/probe.h"

/* One for each other host. Times are loop_now_ns(). */
struct prober {
	struct peer *peer;
	struct timer timer; /* runs while a connection depends on that host */
	uint64_t heard_at;
	uint64_t round_at;
};

void prober_init(struct prober *prober, struct peer *peer);

/* A request is about to go to that host. */
void prober_note_request(struct prober *prober);

/* A connection manager there has sent a MAD. */
void prober_note_mad(struct prober *prober);

/* This may leave the peer with no connections. */
void prober_take_answer(struct prober *prober, const struct probe *probe);

#endif
