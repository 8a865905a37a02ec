/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The requester's part between hosts: requester.c sends, completer.c takes the responses, and
 * retransmit.c acts on silence. After a loss, a reliable QP goes back to the oldest packet that is
 * not acknowledged.
 */
#ifndef SOFT_ROCE_REQUESTER_H
#define SOFT_ROCE_REQUESTER_H

#include "providers/soft/format/roce_packet.h"
#include "providers/soft/link.h"
#include "providers/soft/roce/congestion.h"

/* A plain ACK does not complete these. */
#define RESPONSE_OPCODES (FETCH_OPCODES | OPCODE_BIT(FLUSH) | OPCODE_BIT(ATOMIC_WRITE))

struct roce_qp;

/* PSNs run: oldest <= cursor <= qp->requester.psn <= furthest. */
struct roce_requester {
	struct flow flow;      /* it has in flight what lies between oldest and cursor */
	uint32_t oldest;       /* not acknowledged */
	uint32_t cursor;       /* the next to be sent again, */
	uint32_t cursor_index; /* and a request that is not after its own */
	uint32_t furthest;
	uint32_t timed_psn;
	uint32_t wrong_psn;   /* a RESPONSE_WRONG_PSN, if the peer expects nothing that we sent */
	uint32_t srq_context; /* with XRC, the one that has all that is in flight */
	uint8_t mtu;	      /* path_mtu, or less if the route takes no more */
	bool route_narrowed;  /* packets have gone in fragments since that was chosen */
	bool running;	      /* the PSNs above are set */
	bool begun;	      /* they have been, at some time */
	bool recovering;      /* has gone back, and nothing new is acknowledged yet */
	bool probed;	      /* the oldest packet has gone again by itself */
	bool only_probes;     /* a live peer ignores it, so it takes none of the window */
	bool timed_twice;     /* timed_psn has gone before, so an ACK could be of either copy */
	uint8_t backoff;
	uint64_t timed_at; /* when timed_psn left, or 0 */
	uint64_t sent_at;  /* when anything last did */
	uint64_t probe_at;
	uint64_t attempt_at;	/* when the attempt that retry_cnt counts began */
	uint64_t waiting_since; /* when the first of them began */
	uint64_t answered_at;	/* when an ACK or NAK last came after an attempt had failed */
	struct timer timer;
	/* Where each request of RESPONSE_OPCODES ends. A long read is asked for in parts. */
	uint32_t reads_sent;
	uint32_t reads_done;
	uint32_t read_ends[MAX_RD_ATOMIC];
};

/* requester.c */
void roce_requester_init(struct roce_qp *state, struct roce_peer *peer, enum ibv_mtu mtu);
void roce_requester_move(struct roce_qp *state, struct roce_peer *peer);
/* How many PSNs are not acknowledged, and how many @wqe takes. */
uint32_t roce_outstanding(const struct roce_qp *state);
uint32_t roce_psns_of(const struct roce_qp *state, const struct send_wqe *wqe);
/* What each PSN takes of the window. */
uint32_t roce_psn_weight(const struct roce_qp *state);
/* Follows a change of oldest or cursor. */
void roce_update_flow(struct roce_qp *state);
/* Sends again what the window allows, and then what is new. */
void roce_resume(struct roce_qp *state);
/* Sends the oldest packet again, whatever the window. */
void roce_probe(struct roce_qp *state);
/* For struct link_ops. */
bool roce_transmit(struct link *link, struct qp *qp, struct send_wqe *wqe);
void roce_forget(struct qp *qp);

/* completer.c */
void roce_take_response(struct roce_qp *state, const struct roce_packet *packet);
/* After the last of a batch, so that what is sent next can fill one too. */
void roce_finish_responses(struct roce_qp *state);

/* retransmit.c */
void roce_go_back(struct roce_qp *state);
/* From now on it waits for a response, or with nothing outstanding for its turn. */
void roce_start_waiting(struct roce_qp *state, uint64_t now);
void roce_timer_expired(struct lane *lane, struct timer *timer);
/* Adds a datagram for @qp_num to the lane's batch. Returns false if its memory is bad. */
bool roce_add_datagram(struct roce_lane *lane, struct qp *qp, const struct send_wqe *wqe,
		       uint32_t qp_num);

#endif
