// SPDX-License-Identifier: BSD-2-Clause
/* A region at each end that the QPs of all walkers use at once, and that any walker may replace. */
#include <pthread.h>

#include "walk.h"

/* Each walker has a part of this size. */
#define PART 20000

static struct shared {
	/* Held for reading while requests to the region are under way. */
	pthread_rwlock_t lock;
	struct buffer region;
	struct ibv_mw *window;
	/* The key in use, the window's if there is one; and the one before it. */
	uint32_t rkey;
	uint32_t old_rkey;
} all_shared[MAX_ENDS];

static void register_shared(struct shared *shared)
{
	shared->region = registered(shared->region, end_of(shared->region)->pd,
				    full_access() | IBV_ACCESS_MW_BIND);
	shared->window = NULL;
	shared->old_rkey = shared->rkey;
	shared->rkey = shared->region.rkey;
}

void shared_regions_create(void)
{
	for (int side = 0; side < end_count; side++) {
		struct shared *shared = &all_shared[side];

		OK(pthread_rwlock_init(&shared->lock, NULL));
		shared->region = memory_new(&ends[side], MAX_WALKERS * PART,
					    side % 2 ? MEMORY_MEMFD : MEMORY_HEAP);
		register_shared(shared);
	}
}

/* No thread's QP may go on honouring a key that another thread has retired. */
static void expect_refusal(struct stream *stream, struct buffer part)
{
	struct expected expected = { .opcode = IBV_WC_RDMA_WRITE, .status = IBV_WC_REM_ACCESS_ERR };
	uint64_t before = digest(part);

	complete_pair(stream->pair);
	post(stream->from, write_of(predict(stream, &stream->sends, expected),
				    slice(stream->local.real, 1 + below(64), part.length), part));
	stream->busy = stream->pair->broken = true;
	complete_stream(stream);
	EQUAL(digest(part), before);
	walker->totals.faults++;
	recover(stream);
}

void step_shared_region(struct stream *stream)
{
	struct shared *shared = &all_shared[stream->to->side];
	struct buffer part;

	if (transport != RC && transport != XRC)
		return;
	complete_stream(stream);
	pthread_rwlock_rdlock(&shared->lock);
	part = slice(shared->region, walker->number * PART, 1 + below(one_in(2) ? 64 : PART));
	part.rkey = shared->rkey;
	post_round_trip(stream, part);
	complete_stream(stream);
	part.rkey = shared->old_rkey;
	/* A region may get the key that the last one had. */
	if (one_in(3) && !lenient && part.rkey && part.rkey != shared->rkey &&
	    part.rkey != shared->region.rkey)
		expect_refusal(stream, part);
	pthread_rwlock_unlock(&shared->lock);
}

void step_replace_shared_region(struct stream *stream)
{
	struct shared *shared = &all_shared[stream->to->side];
	struct end *end = end_of(*stream->to);

	complete_pair(stream->pair);
	pthread_rwlock_wrlock(&shared->lock);
	synchronise_ends();
	if (shared->window)
		OK(try_destroy(end, shared->window));
	OK(try_destroy(end, shared->region.mr));
	register_shared(shared);
	if (transport == RC && device_has(IBV_DEVICE_MEM_WINDOW) && one_in(2)) {
		shared->window = window_new(end, IBV_MW_TYPE_1);
		shared->rkey = bind_at_responder(stream, shared->window, shared->region);
	}
	synchronise_ends();
	pthread_rwlock_unlock(&shared->lock);
}
