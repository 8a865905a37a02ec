/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How much may be in flight. What overflows is the receiver's socket, so one congestion window
 * covers all of a lane's QPs to one process there, and they take it in turns. It shrinks on a loss,
 * a CNP or a BECN, which a receiver sets while its socket is filling.
 *
 * Read responses fill our own socket, so all windows together have a budget. Peers get equal shares
 * of it, and take turns when those would be too small for a batch.
 */
#ifndef SOFT_ROCE_CONGESTION_H
#define SOFT_ROCE_CONGESTION_H

#include "providers/soft/hca/port.h"

#define PEER_BUCKETS 256

struct roce_lane;

/* A context on another host, as one lane knows it. Sizes are in bytes. */
struct roce_peer {
	struct roce_peer *next; /* in its bucket */
	struct roce_lane *lane;
	union ibv_gid dgid;
	uint32_t context_number;
	uint32_t users;

	uint32_t in_flight;
	uint32_t cwnd;
	uint32_t ssthresh;
	uint32_t before_next_cut; /* what was in flight at the last, and still is */
	struct list waiting;	  /* of struct flow */
	struct list turn;	  /* it waits for the budget */
	bool blocked;		  /* by that, in this turn */
	bool silent;		  /* so what it has in flight takes none of the budget */
	bool lossy;		  /* the last cut was for a loss */
	struct timer resume;

	uint64_t round_trip;
	uint64_t heard_at;     /* when it last acknowledged something */
	uint64_t delivered_at; /* when the latest packet left that is known to have arrived */
	uint64_t congested_at; /* when it last sent a BECN or a CNP */
	uint64_t probe_at;     /* while it is silent, no QP probes before this */
	uint8_t backoff;
};

struct roce_peers {
	struct roce_peer *buckets[PEER_BUCKETS];
	uint32_t active; /* those with something in flight */
	uint32_t budget; /* for all of them together */
	uint32_t in_flight;
	struct list waiting;
};

/* A QP's part of its peer's window. */
struct flow {
	struct roce_peer *peer;
	struct list waiting;
	uint32_t in_flight;
	bool blocked;	 /* by the window, in this turn */
	bool may_exceed; /* by one packet, which asks whether the peer is there */
	/* Its turn has come. */
	void (*run)(struct flow *flow);
};

void peers_init(struct roce_peers *peers);
/* With no user, it lasts until the lane closes. NULL if memory is short. */
struct roce_peer *peer_find(struct roce_lane *lane, const union ibv_gid *dgid, uint32_t qp_num);
void peers_free(struct roce_peers *peers);

void flow_join(struct flow *flow, struct roce_peer *peer);
void flow_leave(struct flow *flow);
/* Its peer's whole window, as things stand. */
uint32_t flow_window(const struct flow *flow);
/*
 * How many packets of @size may go now, of the @wanted. After 0 it waits for its turn. A gap in the
 * window that would only cut a long message into short batches counts as none.
 */
uint32_t flow_room(struct flow *flow, uint32_t size, uint32_t wanted);
void flow_set_in_flight(struct flow *flow, uint32_t bytes);
/* It wants no turn any more, and has nothing in flight. */
void flow_stop(struct flow *flow);

static inline bool flow_is_waiting(const struct flow *flow)
{
	return !list_empty(&flow->waiting);
}

/* Gives turns to its QPs, and then to other peers, for as long as there is room. */
void peer_run_waiting(struct roce_peer *peer);
/* Before they are taken off what is in flight. */
void peer_take_acked(struct roce_peer *peer, uint32_t bytes, uint64_t now);
void peer_take_round_trip(struct roce_peer *peer, uint64_t sample);
/* The window shrinks once for each round trip, and by more if something was @lost. */
void peer_take_congestion(struct roce_peer *peer, bool lost);
/* How long a response may take before somebody should ask, doubled @backoff times. */
uint64_t peer_probe_delay(const struct roce_peer *peer, unsigned int backoff);
/* For a silent peer, which many QPs would otherwise flood: whether it is time for one to ask. */
bool flow_may_probe(struct flow *flow, uint64_t now);

#endif
