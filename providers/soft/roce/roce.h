/* SPDX-License-Identifier: BSD-2-Clause */
/* The state of the link to other hosts: for a context, for each lane, and for each QP. */
#ifndef SOFT_ROCE_ROCE_H
#define SOFT_ROCE_ROCE_H

#include "providers/soft/roce/link.h"
#include "providers/soft/roce/multicast.h"
#include "providers/soft/roce/requester.h"
#include "providers/soft/roce/responder.h"
#include "providers/soft/roce/reuseport.h"
#include "providers/soft/roce/rx.h"
#include "providers/soft/roce/tx.h"
#include "providers/soft/transport/qp.h"

struct roce {
	struct link link;
	bool forbidden; /* by ANYVERBS_NET */
	bool may_offload;
	int64_t wait_ms; /* ANYVERBS_NET_WAIT */
	bool started;	 /* it has a share of the UDP port, and each lane has its part */
	struct roce_lane *_Atomic lanes[MAX_LANES];
	struct reuseport port;
	struct roce_multicast multicast;
	int process_locks_fd; /* see util/probe.h */
	uint64_t next_steering;
	_Atomic uint64_t drops[DROPS];
};

/* In a file, so that copy_checked() can read or write them and pin no pages. */
struct roce_buffers {
	uint8_t received[65536];
	uint8_t staging[65536];
};

struct roce_lane {
	struct poller poller;
	struct lane *lane;
	struct roce *roce;
	struct roce_buffers *buffers;
	struct list delayed_acks; /* of responders */
	uint32_t read_bytes;	  /* that they have sent in this turn */
	struct roce_peers peers;
	struct roce_rx rx;
	struct roce_tx tx;
};

struct roce_qp {
	struct qp *qp;
	struct roce_lane *lane;
	struct roce_requester requester;
	struct roce_responder responder;
};

static inline struct roce *to_roce(struct link *link)
{
	return container_of(link, struct roce, link);
}

/* The largest MTU up to @most that the route carries, or @most if there is no route. */
enum ibv_mtu roce_route_mtu(const struct hca *hca, const struct path *path, enum ibv_mtu most);

/* Only for a QP that is connected to this link. */
static inline struct roce_qp *roce_qp(const struct qp *qp)
{
	struct roce_qp *state;

	memcpy(&state, qp->link_data, sizeof(state));
	return state;
}

#endif
