/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A lane is a lock, and all that can run under it alone: some of a context's queues, their timers,
 * each link's rings or sockets for them, and a service thread. A context starts with one lane.
 *
 * What belongs to the whole context changes only with all its lanes locked, so it can be read under
 * any. Work that holds one lane and meets something of another's is deferred until all are held.
 */
#ifndef SOFT_LANE_LANE_H
#define SOFT_LANE_LANE_H

#include "providers/soft/abi/directory.h"
#include "providers/soft/lane/service.h"
#include "providers/soft/lane/sleepers.h"
#include "providers/soft/lane/timer.h"
#include "providers/soft/os/biased_lock.h"
#include "providers/soft/os/copy.h"

struct cq;
struct hca;
struct poller;
struct qp;

struct poller_ops {
	/* For ibv_poll_cq(): receives a bounded amount. */
	void (*poll)(struct poller *poller);
	/* Receives all that has arrived, and expects no more polls. */
	void (*drain)(struct poller *poller);
	/* The rest are optional, and are called whether or not it is busy. A CQ has been armed. */
	void (*arm)(struct poller *poller);
	/* Polls have found nothing for a while. */
	void (*idle)(struct poller *poller);
	/* The service thread's round. While the poller is busy, there is one every tick. */
	void (*tick)(struct poller *poller);
	/* See busy_poll.h. The first is called only while the poller is busy. */
	void (*busy_poll)(struct poller *poller);
	void (*busy_poll_end)(struct poller *poller);
};

/* Where a link receives for a lane. As with NAPI, it is polled only while it is busy. */
struct poller {
	struct list member;
	const struct poller_ops *ops;
	bool busy;
};

/* A peer may wake the program for some armed CQs. None exists while all lanes are locked. */
struct wake_offer {
	struct list member;
	/* @cq is about to raise its event. With NULL, the offer must leave the list in any case. */
	void (*end)(struct wake_offer *offer, const struct cq *cq);
};

struct lane {
	_Alignas(2 * CACHE_LINE) struct biased_lock lock;
	/* The context's, copied here for the data path. */
	struct directory *directory;
	struct qp **qps;
	struct hca *hca;
	struct lanes *lanes;

	struct list pollers;
	_Atomic uint32_t polls; /* counts the program's calls that looked at the pollers */
	uint32_t idle_polls;
	uint32_t idle_mask; /* an empty poll does more when idle_polls has none of these bits */
	uint32_t armed_cqs;
	uint8_t index;
	bool uses_events; /* a CQ has been armed */
	bool deferred;	  /* there is work that needs all lanes */
	bool woken;	  /* a descriptor has woken the service thread since the last poll */

	/* How empty polls yield: see verbs/poll.c. */
	uint32_t yield_shift;
	const struct cq *first_empty_cq;

	struct sleepers sleepers;
	struct list wake_offers;

	/* Who uses it: see verbs/placement.c. */
	void *owner;
	void *last_thread;
	uint64_t thread_changed_at;
	uint32_t thread_changes;
	uint32_t queue_sets;
	struct list misplaced_sets;

	struct copier copier;
	struct timer *first_timer; /* the root of the heap */
	struct watch_table watches;
	struct service service;
};

/* All of a context's. They last until it is closed. */
struct lanes {
	struct lane *lane[MAX_LANES];
	unsigned int count;
	bool all_locked;
	bool inherited;	  /* this is a forked child's copy, cut off from everything */
	atomic_bool lost; /* the program has closed a descriptor of ours; the threads end */
	bool may_bias;
	bool use_process_vm;
	char thread_name[16];
	/* For a lane's service thread, without any lock, when that lane has misplaced sets. */
	void (*move_misplaced)(struct lane *lane);
	/* With all lanes locked, once or more after they are lost. */
	void (*fail)(struct hca *hca);
	/* Of the thread that holds them all. */
	struct bias_slot *slot;
	int cancel_state;
};

/* Returns a lane that is not one of @lanes yet, with no thread; or NULL with errno set. */
struct lane *lane_new(struct lanes *lanes);
/* Closes its descriptors, once its thread has ended or, after fork(), is absent. */
void lane_close(struct lane *lane);
void lane_free(struct lane *lane);
/* With all lanes locked, which then includes this one. */
void lanes_add(struct lanes *lanes, struct lane *lane);

/* The holder cannot be cancelled. */
void lanes_lock_all(struct lanes *lanes);
void lanes_unlock_all(struct lanes *lanes);
/* Without any lock. */
void lanes_run_deferred(struct lanes *lanes);
/* In a forked child, where all were locked by the thread that forked. */
void lanes_unlock_after_fork(struct lanes *lanes);

/* @slot is what biased_enter() gave, or NULL after biased_lock_slow(). */
static ALWAYS_INLINE void lane_unlock(struct lane *lane, struct bias_slot *slot)
{
	biased_unlock(&lane->lock, slot, true);
}

void lane_defer(struct lane *lane) COLD;
/* Under @lane: one of its descriptors is no longer ours. */
void lane_lose_descriptors(struct lane *lane) COLD;

/*
 * Whether the caller, who holds @lane, holds them all. If not, it must leave its work where the
 * lane's pollers will find it again, and they will soon be drained with all lanes locked.
 */
static inline bool lane_need_all(struct lane *lane)
{
	if (likely(lane->lanes->count <= 1) || lane->lanes->all_locked)
		return true;
	lane_defer(lane);
	return false;
}

/* The same, for work on something that @other guards. */
static inline bool lane_need(struct lane *lane, const struct lane *other)
{
	return likely(other == lane) || lane_need_all(lane);
}

static ALWAYS_INLINE void lane_poll(struct lane *lane)
{
	struct poller *poller;

	atomic_store_explicit(&lane->polls,
			      atomic_load_explicit(&lane->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	list_for_each(poller, &lane->pollers, member)
		if (poller->busy)
			poller->ops->poll(poller);
}

void lane_drain(struct lane *lane);
void lane_idle(struct lane *lane);
/* What arrives from now on must wake the service thread. */
void lane_arm(struct lane *lane);

/* Whether the program may be asleep until an event. */
static inline bool lane_has_sleepers(const struct lane *lane)
{
	return lane->armed_cqs && !lane->sleepers.spinner && !lane->sleepers.polling;
}

#endif
