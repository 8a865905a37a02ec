// SPDX-License-Identifier: BSD-2-Clause
/* Completion queues. Polling one also moves the whole node's traffic along. */
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "providers/soft/local/local.h"

#define TIMESTAMP_FLAGS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

/* With more pollers than processors, the peer that we wait for may need this one. */
#define IDLE_POLLS_PER_YIELD 2048
#define IDLE_POLLS_PER_CLOCK 32

/* Entries have one more at their end, which takes what an overrun loses. */
COLD struct cq_entry *cq_overrun(struct cq *cq)
{
	struct cq_entry *oldest = &cq->entries[cq->head & cq->mask];

	if (cq->ignore_overrun) {
		*oldest->freed += oldest->slots;
		cq->head++;
		return &cq->entries[cq->tail & cq->mask];
	}
	if (!cq->overrun) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "a CQ of %u entries overran; poll it sooner, or raise cqe", cq->depth);
		raise_event(cq->node, (struct ibv_async_event){ .element.cq = &cq->base.base.ibv,
								.event_type = IBV_EVENT_CQ_ERR });
		timer_start(cq->node, &cq->failure, 0);
	}
	cq->overrun = true;
	return &cq->entries[cq->mask + 1];
}

/* Later than the overrun itself, which happens in the middle of a QP's work. */
static void fail_users(struct node *node, struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq, failure);
	struct qp *qp;

	list_for_each(qp, &node->all_qps, member) {
		if ((qp->send_cq != cq && qp->recv_cq != cq) || qp->state == IBV_QPS_RESET ||
		    qp->state == IBV_QPS_ERR)
			continue;
		anyverbs_qp_error(&qp->base.ibv, IBV_WC_FATAL_ERR,
				  "its CQ overran: more than %u completions (cqe) were not polled",
				  cq->depth);
		qp_raise(qp, IBV_EVENT_QP_FATAL);
		qp_fail(qp);
	}
}

static void disarm(struct cq *cq)
{
	cq->node->armed_cqs -= cq->arming != UNARMED;
	cq->arming = UNARMED;
}

void cq_announce(struct cq *cq, bool solicited)
{
	if (cq->overrun)
		return;
	if (cq->timestamps)
		cq->timestamps[cq->tail & cq->mask] = clock_now();
	cq->tail++;
	if (cq->arming == ARMED || (cq->arming && solicited)) {
		disarm(cq);
		if (!cq->node->inherited)
			anyverbs_raise_cq_event(&cq->base.base.ibv);
	}
}

void cq_purge(struct cq *cq, const uint32_t *freed, uint32_t qp_num)
{
	uint32_t kept = cq->head;

	for (uint32_t i = cq->head; i != cq->tail; i++) {
		const struct cq_entry *entry = &cq->entries[i & cq->mask];

		if (entry->freed == freed && (!qp_num || entry->wc.qp_num == qp_num)) {
			*entry->freed += entry->slots;
			continue;
		}
		if (cq->timestamps)
			cq->timestamps[kept & cq->mask] = cq->timestamps[i & cq->mask];
		cq->entries[kept++ & cq->mask] = *entry;
	}
	cq->tail = kept;
}

static COLD int report_overrun(const struct cq *cq)
{
	return -anyverbs_set_error("ibv_poll_cq", EOVERFLOW,
				   "the CQ overran: more than %u completions (cqe) were not polled",
				   cq->depth);
}

static ALWAYS_INLINE int hand_over(struct cq *cq, int wanted, struct ibv_wc *wc)
{
	uint32_t head = cq->head, ready = cq->tail - head;
	int count = min(wanted, (int)ready);

	for (int i = 0; i < count; i++) {
		const struct cq_entry *entry = &cq->entries[head++ & cq->mask];

		wc[i] = entry->wc;
		*entry->freed += entry->slots;
	}
	cq->head = head;
	return max(count, 0);
}

/* Releases the lock. */
static NOINLINE int rest(struct cq *cq, int wanted, struct ibv_wc *wc, struct seat *seat,
			 uint64_t *timestamp)
{
	struct node *node = cq->node;
	int count;

	if (!list_empty(&node->service.timers))
		timers_run(node);
	local_look_around(node);
	if (node->idle_polls % IDLE_POLLS_PER_YIELD == 0) {
		service_help(node);
		biased_unlock(&node->lock, seat);
		sched_yield();
		/*
		 * "Empty" must be fresh. A program that next hears of a disconnect destroys the QP,
		 * and would lose what completed while we were away.
		 */
		seat = biased_lock(&node->lock);
		local_progress(node);
	}
	if (timestamp && cq->timestamps)
		*timestamp = cq->timestamps[cq->head & cq->mask];
	count = hand_over(cq, wanted, wc);
	if (count)
		node->idle_polls = 0;
	else if (cq->overrun)
		count = report_overrun(cq);
	biased_unlock(&node->lock, seat);
	return count;
}

/* @seat is NULL if the lock has yet to be taken. */
static ALWAYS_INLINE int poll(struct cq *cq, int wanted, struct ibv_wc *wc, struct seat *seat,
			      uint64_t *timestamp)
{
	struct node *node = cq->node;
	int count = 0;

	if (unlikely(!seat))
		biased_lock_slow(&node->lock);
	if (cq->head == cq->tail)
		local_poll(node);
	if (cq->head != cq->tail) {
		if (timestamp && cq->timestamps)
			*timestamp = cq->timestamps[cq->head & cq->mask];
		count = hand_over(cq, wanted, wc);
		node->idle_polls = 0;
	} else if (unlikely(++node->idle_polls % IDLE_POLLS_PER_CLOCK == 0 || cq->overrun)) {
		return rest(cq, wanted, wc, seat, timestamp);
	}
	biased_unlock(&node->lock, seat);
	return count;
}

static NOINLINE int poll_for_more(struct cq *cq, int wanted, struct ibv_wc *wc, struct seat *seat)
{
	return poll(cq, wanted, wc, seat, NULL);
}

int cq_poll(struct ibv_cq *ibv, int wanted, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)ibv;
	struct seat *seat = biased_enter(&cq->node->lock);
	int count;

	if (!seat || cq->head == cq->tail)
		return poll_for_more(cq, wanted, wc, seat);
	count = hand_over(cq, wanted, wc);
	cq->node->idle_polls = 0;
	biased_leave(seat);
	return count;
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct cq *cq = (struct cq *)ex;
	int count =
		poll(cq, 1, &cq->current, biased_enter(&cq->node->lock), &cq->current_timestamp);

	if (count <= 0)
		return count ? -count : ENOENT;
	ex->wr_id = cq->current.wr_id;
	ex->status = cq->current.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	lock_release(&((struct cq *)ex)->base.lock);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int error;

	if (unlikely(attr && attr->comp_mask))
		return wc_cq_refuse_attr(attr);
	lock_acquire(&((struct cq *)ex)->base.lock);
	error = next_poll(ex);
	if (error)
		end_poll(ex);
	return error;
}

static uint64_t read_timestamp(struct ibv_cq_ex *ex)
{
	return ((struct cq *)ex)->current_timestamp;
}

static uint64_t read_wallclock(struct ibv_cq_ex *ex)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return wall.tv_sec * SECOND + wall.tv_nsec - (clock_now() - read_timestamp(ex));
}

int cq_arm(struct ibv_cq *ibv, int solicited_only)
{
	struct cq *cq = (struct cq *)ibv;
	struct node *node = cq->node;
	struct seat *seat = biased_lock(&node->lock);

	/* What has arrived already must not count as new; what arrives next must wake us. */
	local_progress(node);
	node->armed_cqs += cq->arming == UNARMED;
	cq->arming = max(cq->arming, solicited_only ? ARMED_SOLICITED : ARMED);
	local_expect_events(node);
	biased_unlock(&node->lock, seat);
	return 0;
}

/* Moves the CQ's entries, if it has any, to room for @depth. */
static int reallocate(struct cq *cq, uint32_t depth, bool timestamps)
{
	uint32_t mask = round_up_pow2(depth) - 1;
	struct cq_entry *entries = calloc(mask + 2, sizeof(*entries));
	uint64_t *times = timestamps ? calloc(mask + 1, sizeof(*times)) : NULL;

	if (!entries || (timestamps && !times)) {
		free(entries);
		free(times);
		return anyverbs_fail(ENOMEM, "no memory for %u completions", depth);
	}
	for (uint32_t i = cq->head; i != cq->tail; i++) {
		entries[i & mask] = cq->entries[i & cq->mask];
		if (times)
			times[i & mask] = cq->timestamps[i & cq->mask];
	}
	free(cq->entries);
	free(cq->timestamps);
	cq->entries = entries;
	cq->timestamps = times;
	cq->mask = mask;
	cq->depth = depth;
	cq->base.base.ibv.cqe = depth;
	return 0;
}

int cq_create(struct ibv_cq *ibv, const struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_init_attr_ex common = *attr;
	struct node *node = to_node(ibv->context);
	struct cq *cq = (struct cq *)ibv;
	struct ibv_cq_ex *ex = &cq->base.base.ex;
	struct seat *seat;
	int error;

	common.wc_flags &= ~(uint64_t)TIMESTAMP_FLAGS;
	common.flags &= ~IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	error = wc_cq_init(&cq->base, &common);
	if (error)
		return error;
	cq->node = node;
	cq->ignore_overrun = attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	cq->base.current = &cq->current;
	timer_init(&cq->failure, fail_users);
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_completion_ts = read_timestamp;
	ex->read_completion_wallclock_ns = read_wallclock;

	seat = node_enter(node);
	error = quota_take(node, QUOTA_CQ);
	if (!error) {
		/* Every device rounds up, and programs lean on the slack. */
		error = reallocate(cq, min(round_up_pow2(attr->cqe + 1) - 1, MAX_CQES),
				   attr->wc_flags & TIMESTAMP_FLAGS);
		node->counts[QUOTA_CQ] -= !!error;
	}
	node_leave(node, seat);
	return error;
}

int cq_resize(struct ibv_cq *ibv, int depth)
{
	struct cq *cq = (struct cq *)ibv;
	struct seat *seat = node_enter(cq->node);
	int error;

	if ((uint32_t)depth < cq->tail - cq->head)
		error = anyverbs_fail(EINVAL, "cqe is %d, but the CQ holds %u completions", depth,
				      cq->tail - cq->head);
	else
		error = reallocate(cq, depth, cq->timestamps);
	node_leave(cq->node, seat);
	return error;
}

int cq_destroy(struct ibv_cq *ibv)
{
	struct cq *cq = (struct cq *)ibv;
	struct seat *seat = node_enter(cq->node);

	disarm(cq);
	timer_stop(&cq->failure);
	cq->node->counts[QUOTA_CQ]--;
	node_leave(cq->node, seat);
	free(cq->entries);
	free(cq->timestamps);
	return 0;
}
