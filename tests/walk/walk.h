/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A seeded random walk over the verbs, checked against a model.
 *
 * A walker owns a few pairs of QPs between any two ends, in any of the processes, and the CQs and
 * SRQs that they share. Each thread runs one walker at a time, and now and then exchanges it for
 * another. Walkers share each process's context and PD and one region, so a walker's model is
 * sequential while the device is used concurrently. The model is a shadow copy of each buffer,
 * updated when a request is posted, and a list of the completions to come from each work queue.
 */
#ifndef WALK_H
#define WALK_H

#include "tests/conformance/harness/runner.h"

#define PAIRS 4
#define BURST 8
#define WRITE_STREAM 120
#define CQS 3
/* Each has a second thread at times. */
#define MAX_THREADS (MAX_AGENT_THREADS / 2)
#define MAX_WALKERS (MAX_THREADS + 1)
/* Holds every completion that a walker can be waiting for. */
#define SMALLEST_CQ (PAIRS * 4 * BURST)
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

/* The completions to come from one work queue, in order. */
struct pending {
	struct expected entries[BURST];
	int first;
	int count;
};

struct receive {
	uint64_t id;
	int count;
	struct buffer pieces[4];
};

/* One direction of a pair. It has at most one burst of requests under way. */
struct stream {
	struct pair *pair;
	struct qp *from;
	struct qp *to;
	struct arena local;
	struct arena remote;
	struct ibv_mw *window;
	uint32_t rkey;
	uint32_t stale_rkey;
	struct pending sends;
	struct pending receives;
	/* Receives that are held back, so that the sender has to wait. */
	struct receive late[BURST];
	int late_count;
	/* Bytes that the model cannot know: datagram headers, and what a failed receive held. */
	struct buffer undefined[BURST];
	int undefined_count;
	bool bindable;
	bool busy;
};

struct pair {
	unsigned int transport;
	struct qp qps[2];
	struct stream streams[2];
	int stream_count;
	struct ibv_xrcd *xrcd;
	size_t mtu;
	bool signal_all;
	bool places; /* it has atomic write and flush */
	bool broken;
};

struct walker_cq {
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	bool in_thread_domain;
};

/* What a walker's QPs at one end choose from. Not every device has thread domains. */
struct walker_end {
	struct walker_cq cqs[CQS];
	struct ibv_srq *srq;
	struct ibv_pd *thread_domain;
};

struct totals {
	size_t steps, pairs, requests, faults, bytes;
};

struct walker {
	int number;
	unsigned short random_state[3];
	uint64_t serial;
	struct walker_end ends[MAX_ENDS];
	struct pair pairs[PAIRS];
	struct totals totals;
};

extern _Thread_local struct walker *walker;
extern int end_count;
extern int thread_count;
/* Set for a device that reports errors in its own way, or can stall while it retries. */
extern int lenient;
/* Set to inject soft0's faults. */
extern int injecting;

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
void buffer_destroy(struct buffer buffer);
void arena_create(struct arena *arena, struct end *end);
void arena_destroy(struct arena *arena);
uint8_t *shadow_of(const struct arena *arena, struct buffer part);
/* Records a completion to come, and returns the wr_id for its request. */
uint64_t predict(struct stream *stream, struct pending *pending, struct expected expected);
void post_late_receives(struct stream *stream);
/* Takes completions until @stream has none to come, and compares its memory with the shadows. */
void complete_stream(struct stream *stream);
void complete_pair(struct pair *pair);
/* Completes the streams into the same SRQ, so that the receives of @stream go to its own sends. */
void complete_srq_users(const struct stream *stream);
/* Takes completions from @cq, a CQ of @qp, until none is @pending. */
void collect(const struct pending *pending, const struct qp *qp, struct ibv_cq *cq, bool asleep);
void check_completion(const struct ibv_wc *wc, const struct ibv_cq *cq);
const struct walker_cq *find_cq(const struct qp *qp, const struct ibv_cq *cq);

/* burst.c */
void post_burst(struct stream *stream, bool with_fault);
/* Writes to @region, which has no shadow, and reads the same bytes back. */
void post_round_trip(struct stream *stream, struct buffer region);

/* write_stream.c */
/* Short writes, back to back, which soft0 moves from system calls to its ring on the way. */
void step_write_stream(struct stream *stream);

/* interrupt.c */
void step_interrupt(struct stream *stream);

/* threads.c */
/* Orders what this thread has done at each end before what later callers do there. */
void synchronise_ends(void);
/* Gives the running walker up, with its traffic under way, and takes the last one given up. */
void exchange_walker(void);
/* A second thread polls the QP's receive CQ, while this one posts and polls its send CQ. */
void step_two_threads(struct stream *stream);

/* shared.c */
void shared_regions_create(void);
void step_shared_region(struct stream *stream);
void step_replace_shared_region(struct stream *stream);

/* steps.c */
bool device_has(unsigned int capability);
/* The other direction of the pair. */
struct stream *opposite_of(struct stream *stream);
struct ibv_mw *window_new(struct end *end, enum ibv_mw_type type);
/* Binds a type 1 window to all of @region, at the responder of @stream. Returns its key. */
uint32_t bind_at_responder(struct stream *stream, struct ibv_mw *window, struct buffer region);
void step_reconnect(struct stream *stream);
/* After an error completion: connects the pair again, or destroys it. */
void recover(struct stream *stream);
void walker_start(void);
void walker_step(void);
void walker_finish(void);

#endif
