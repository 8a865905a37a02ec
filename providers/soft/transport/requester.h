/* SPDX-License-Identifier: BSD-2-Clause */
/* The sending half of a QP: order, fences, NAKs and errors, whatever the link. */
#ifndef SOFT_TRANSPORT_REQUESTER_H
#define SOFT_TRANSPORT_REQUESTER_H

#include "providers/soft/memory/sg_list.h"
#include "providers/soft/queues/send_queue.h"
#include "providers/soft/transport/loss.h"
#include "providers/soft/transport/retry.h"

/* What a QP may copy in one hold of its lane. Then timers, peers and other threads get a turn. */
#define TRANSMIT_BUDGET (4U << 20)

struct requester {
	uint32_t offset; /* how many bytes of the request at sq.next have gone in packets, */
	uint32_t copied; /* or have been copied without any */
	uint32_t psn;	 /* of the next packet */
	uint32_t budget; /* what is left of TRANSMIT_BUDGET in this requester_run() */
	uint64_t messages;
	uint64_t bytes;
	struct retry retry;
	union {
		struct {
			bool draining;	 /* in IBV_QPS_SQD */
			bool reporting;	 /* to --expect-traffic, until a byte has moved */
			bool losing_ack; /* see loss_of_ack_expect() */
		};
		uint32_t watched; /* any, in one test */
	};
	bool paused; /* until its timer expires */
	bool notify_drained;
	uint8_t max_rd_atomic;
	uint8_t flush_status;	/* for the next request to be flushed, if not WR_FLUSH_ERR */
	uint32_t drain_limit;	/* in IBV_QPS_SQD, the request where transmission stops */
	uint32_t last_response; /* why it is paused; RESPONSE_ACK if that is no failure */
	uint32_t windows;	/* heads the list of its bound windows of type 2 */
	uint64_t rnr_waits;
	uint64_t retries;
	struct timer timer;
	uint64_t read_bytes; /* of bytes, those that RDMA reads moved between hosts */
	struct packet_loss loss;
};

void requester_init(struct requester *requester);
void requester_reset(struct qp *qp);
/* Transmits what it can. */
void requester_run(struct qp *qp);
/* Transmits nothing more for @delay. */
void requester_pause(struct qp *qp, uint32_t response, uint64_t delay);
/* The oldest request got a response other than RESPONSE_ACK, or none. */
void requester_take_nak(struct qp *qp, uint32_t response);
/* The same, where the responder has its first @offset bytes and would refuse them a second time. */
void requester_take_nak_at(struct qp *qp, uint32_t response, uint32_t offset);
/* The oldest request ends with @status, for which the caller has left a reason. */
void requester_fail_oldest(struct qp *qp, enum ibv_wc_status status);
/* The same for the request at sq.next, once those before it have completed. */
void requester_fail_next(struct qp *qp, enum ibv_wc_status status);
void requester_flush(struct qp *qp);
void requester_start_draining(struct qp *qp, bool notify);

/* Finds part of a request's own memory, or leaves the reason for IBV_WC_LOC_PROT_ERR. */
bool requester_resolve(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		       struct iov_list *iovs);
/* Copy part of it out or in, with the same kind of failure. */
bool requester_gather(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		      void *target);
bool requester_scatter(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		       const void *source);

#endif
