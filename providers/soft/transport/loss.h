/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a reliable QP recovers from the faults lose and lose-ack. A lost request stays here, and so
 * do those behind it, while chance decides what would have become of them. If one gets through,
 * the responder answers with a sequence NAK, or with an ACK that stands for the lost one too. If
 * none does, the QP waits out its timeout.
 */
#ifndef SOFT_TRANSPORT_LOSS_H
#define SOFT_TRANSPORT_LOSS_H

#include <stdbool.h>
#include <stdint.h>

struct qp;
struct send_wqe;

struct packet_loss {
	bool waiting;	  /* the QP is paused for the request at sq.next */
	bool executed;	  /* the responder has that one, and only its ACK is missing */
	bool signalled;	  /* so was the one at index */
	bool gap;	  /* the link to other hosts is to leave out its next packet */
	uint32_t index;	  /* with requester.losing_ack, the request whose ACK that is */
	uint32_t packets; /* of the lost request, those that have yet to be tried */
	uint32_t tried;	  /* and the first later request that has */
};

/* The request at sq.next, which is the oldest, is lost. */
void loss_begin(struct qp *qp);
/* While loss.waiting: tries what has been posted since. Returns whether the pause is over. */
bool loss_recover(struct qp *qp);

/* The request at sq.next is to be carried out, but not to complete. */
void loss_of_ack_expect(struct qp *qp, struct send_wqe *wqe);
/* While requester.losing_ack. Returns true once the link has finished with that request. */
bool loss_of_ack_begin(struct qp *qp);
/* While loss.executed: an ACK has come after all. */
void loss_of_ack_end(struct qp *qp);

/* The context has no faults any more, so no request will be intercepted. */
void loss_cancel(struct qp *qp);

#endif
