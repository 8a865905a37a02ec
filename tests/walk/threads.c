// SPDX-License-Identifier: BSD-2-Clause
/* Brings other threads to a walker's objects: one after another, and two at once. */
#include <pthread.h>

#include "walk.h"

/* An agent's threads take turns by way of this process, which ThreadSanitizer cannot see there. */
static REMOTE(int, synchronise, int, unused)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);
	return pthread_mutex_unlock(&lock);
}

void synchronise_ends(void)
{
	for (int side = 0; side < end_count; side++)
		synchronise(&ends[side], 0);
}

void exchange_walker(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct walker *waiting;
	struct walker *given = walker;

	pthread_mutex_lock(&lock);
	synchronise_ends();
	walker = waiting;
	waiting = given;
	pthread_mutex_unlock(&lock);
}

/* Takes completions up to that of @last_id. The walker's own thread checks them afterwards. */
struct poller {
	int agent_thread;
	const struct qp *qp;
	uint64_t last_id;
	int count;
	struct ibv_wc wcs[SMALLEST_CQ];
};

static void *poll_receives(void *argument)
{
	struct poller *poller = argument;
	struct end *end = end_of(*poller->qp);

	agent_thread = poller->agent_thread;
	note("a second thread, awaiting a receive");
	synchronise(end, 0);
	do {
		MUST(poller->count < SMALLEST_CQ);
		poller->wcs[poller->count] = next_completion(end, poller->qp->recv_cq);
	} while (poller->wcs[poller->count++].wr_id != poller->last_id);
	synchronise(end, 0);
	return NULL;
}

void step_two_threads(struct stream *stream)
{
	const struct qp *qp = stream->from;
	struct stream *incoming = opposite_of(stream);
	const struct pending *receives = &incoming->receives;
	struct poller poller = { .agent_thread = agent_thread + thread_count, .qp = qp };
	pthread_t thread;

	if (transport == XRC || qp->send_cq == qp->recv_cq ||
	    find_cq(qp, qp->recv_cq)->in_thread_domain)
		return;
	complete_pair(stream->pair);
	post_burst(incoming, false);
	/* Now, since this may poll any CQ. */
	complete_srq_users(stream);
	if (!receives->count)
		return;
	poller.last_id = receives->entries[(receives->first + receives->count - 1) % BURST].id;
	synchronise(end_of(*qp), 0);
	OK(pthread_create(&thread, NULL, poll_receives, &poller));
	post_late_receives(incoming);
	post_burst(stream, false);
	post_late_receives(stream);
	collect(&stream->sends, qp, qp->send_cq, one_in(3));
	OK(pthread_join(thread, NULL));
	synchronise(end_of(*qp), 0);
	for (int i = 0; i < poller.count; i++)
		check_completion(&poller.wcs[i], qp->recv_cq);
}
