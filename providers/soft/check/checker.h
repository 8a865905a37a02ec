/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The checking device: see docs/checking.md. A checked context has operations of its own, which
 * wrap those of verbs/, and larger objects. So a context that is not checked runs none of this.
 */
#ifndef SOFT_CHECK_CHECKER_H
#define SOFT_CHECK_CHECKER_H

#include "providers/soft/check/copies.h"
#include "providers/soft/check/findings.h"
#include "providers/soft/verbs/verbs.h"
#include "util/text_hash.h"

/* It changes only with all lanes locked. */
struct checker {
	struct check_setting setting;
	uint64_t random; /* gives each queue a sequence of its own */
	struct list cqs;
	struct region **regions;	/* by key slot */
	unsigned int mappings;		/* what mappings_open() gave */
	_Atomic uint64_t expired_holds; /* which any lane counts */
};

/* The rest of these objects is under their lane. */
struct checked_cq {
	struct cq cq;
	struct list member; /* of the checker's */
	const struct backtrace *created;
	uint64_t random;

	/* schedule.c */
	struct list active_qps; /* that send to it, and have unfinished requests */
	struct list holds;	/* of the QPs that send or receive to it */
	struct timer tick;
	struct spare_copies spares;

	/* poll.c and fields.c */
	uint64_t wc_flags;
	bool overrun_reported;
	void (*after_overrun)(struct lane *lane, struct timer *timer);
	int (*start_poll)(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr);
	int (*next_poll)(struct ibv_cq_ex *cq);
	uint64_t (*read_wallclock)(struct ibv_cq_ex *cq);

	/* sleep.c */
	struct timer sleep_timer;
	const struct backtrace *armed;
	void *poller;	 /* the last thread to poll it, */
	pid_t poller_id; /* as /proc knows that */
	uint32_t unpolled_ticks;
	uint32_t sleeping_ticks;
	atomic_bool notified; /* the program has taken an event, and not polled since */
};

/* Where the receives of a queue were posted, by their position in it. */
struct receive_stacks {
	const struct backtrace **posted;
	uint32_t mask;
};

struct checked_srq {
	struct srq srq;
	struct receive_stacks receives;
};

/* Its counters extend the send queue's: finished <= sq.done, and sq.tail <= posted. */
struct checked_qp {
	struct verbs_qp verbs;
	uint64_t random;
	const struct backtrace *created;
	const struct backtrace *connected;
	struct receive_stacks receives;

	/* Beside the send queue's requests. NULL if they are not checked. */
	struct tracked *tracked;
	struct ibv_sge *sges; /* as they were posted */
	uint32_t copy_key;    /* an lkey for our copies */
	uint32_t finished;
	uint32_t posted;
	uint64_t messages_at_reset;

	/* schedule.c */
	struct list active;
	struct hold {
		struct list member;
		struct checked_qp *qp;
	} holds[2];
	void *poster; /* the thread whose polls end the hold, */
	uint32_t polls_left;
	uint64_t held_until; /* unless this comes first */
	uint32_t done_at_tick;

	/* order.c: where the latest reads and atomics are in the send queue. */
	uint32_t fetches[2 * MAX_RD_ATOMIC];
	uint64_t fetch_count;
	uint64_t fenced_fetches;

	/* post_send.c */
	void (*set_inline_data_list)(struct ibv_qp_ex *qp, size_t count,
				     const struct ibv_data_buf *list);
};

extern const struct checker_ops checker_ops;
extern atomic_uint checked_contexts; /* that the process has open */

static inline struct checker *checker_of(struct hca *hca)
{
	return context_of(hca)->checker;
}

static inline struct checked_cq *to_checked_cq(void *cq)
{
	return cq;
}

static inline struct checked_qp *to_checked_qp(void *qp)
{
	return qp;
}

/* The seed's next choice. */
static inline uint64_t choose(uint64_t *random)
{
	return hash_number(hash_number(0, ++*random), 0);
}

/* post_send.c */
int check_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int check_post_bind_mw(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
void check_builder(struct checked_qp *qp);

/* post_recv.c */
int check_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int check_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
/* Where the receive at @position of the responder's queue was posted, or NULL. */
const struct backtrace *receive_stack(const struct responder *responder, uint32_t position);

/* arrival.c */
uint32_t check_receive(struct responder *responder, const struct packet *packet, uint32_t source,
		       void *payload);
bool check_batched_write(struct responder *responder, const struct packet *packet);

/* poll.c */
int check_poll_cq(struct ibv_cq *cq, int wanted, struct ibv_wc *wc);
int check_req_notify_cq(struct ibv_cq *cq, int solicited_only);
void check_spin_for_event(struct ibv_cq *cq, const int *raised);
void check_extended_polling(struct checked_cq *cq);
void check_overrun(struct checked_cq *cq);
void watch_for_overrun(struct checked_cq *cq);

/* fields.c */
void fields_spoil(struct checked_cq *cq, struct ibv_wc *wc);
void fields_check_readers(struct checked_cq *cq);

/* sleep.c. All but the last need the CQ's lane. */
void sleep_watch(struct checked_cq *cq);
void sleep_note_poll(struct checked_cq *cq);
void sleep_note_event(struct ibv_cq *cq);

#endif
