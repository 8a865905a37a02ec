/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A seeded random walk over the verbs, checked against a model.
 *
 * Each walker is a thread that owns a few links between any two ends, in any of the processes.
 * Walkers share each process's context and PD, and nothing else, so a walker's model is
 * sequential while the device is used concurrently. The model is a shadow copy of each buffer,
 * updated when a request is posted, and a list of the completions that each queue still owes.
 */
#ifndef WALK_H
#define WALK_H

#include "tests/conformance/harness/runner.h"

#define LINKS 4
#define BURST 8
#define HALF ((size_t)128 << 10)

/* Requests read or overwrite the first half at will. Each result gets a part of the second. */
struct arena {
	struct buffer real;
	struct buffer shadow;
	size_t used;
};

struct expected {
	uint64_t id;
	enum ibv_wc_status status;
	enum ibv_wc_opcode opcode;
	bool has_length;
	uint32_t length;
	bool has_immediate;
	uint32_t immediate;
};

/* The completions that one work queue owes, in order. */
struct debt {
	struct expected entries[BURST];
	int first;
	int count;
};

struct receive {
	uint64_t id;
	int count;
	struct buffer pieces[4];
};

/* One direction of a link. It has at most one burst of requests under way. */
struct flow {
	struct link *link;
	struct qp *from;
	struct qp *to;
	struct arena local;
	struct arena remote;
	struct ibv_mw *window;
	uint32_t rkey;
	uint32_t stale_rkey;
	struct debt sends;
	struct debt receives;
	/* Receives that are held back, so that the sender has to wait. */
	struct receive late[BURST];
	int late_count;
	/* Bytes that the model cannot know: datagram headers, and what a failed receive held. */
	struct buffer undefined[BURST];
	int undefined_count;
	bool bindable;
	bool busy;
};

struct link {
	unsigned int transport;
	struct qp qps[2];
	struct flow flows[2];
	int flow_count;
	struct ibv_xrcd *xrcd;
	size_t mtu;
	bool signal_all;
	bool places; /* it has atomic write and flush */
	bool broken;
};

/* All of a walker's QPs at one end complete here. */
struct station {
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
};

struct tally {
	size_t steps, links, requests, faults, bytes;
};

struct walker {
	unsigned short random_state[3];
	uint64_t serial;
	struct station stations[MAX_ENDS];
	struct link links[LINKS];
	struct tally tally;
};

extern _Thread_local struct walker *walker;
extern int end_count;
/* Set for a device that reports errors in its own way, or can stall while it retries. */
extern int lenient;

/* From 0 to @bound - 1. */
static inline size_t below(size_t bound)
{
	return nrand48(walker->random_state) % bound;
}

static inline bool one_in(size_t odds)
{
	return !below(odds);
}

/* model.c */
void arena_create(struct arena *arena, struct end *end);
void arena_destroy(struct arena *arena);
uint8_t *shadow_of(const struct arena *arena, struct buffer part);
/* Records a completion to come, and returns the wr_id for its request. */
uint64_t owe(struct flow *flow, struct debt *debt, struct expected expected);
void post_late_receives(struct flow *flow);
/* Takes completions until @flow owes none, and compares its memory with the shadows. */
void settle(struct flow *flow);
void settle_link(struct link *link);

/* burst.c */
void post_burst(struct flow *flow, bool with_fault);
/* Writes to @region, which has no shadow, and reads the same bytes back. */
void post_round_trip(struct flow *flow, struct buffer region);

/* steps.c */
void walker_start(void);
void walker_step(void);
void walker_finish(void);

#endif
