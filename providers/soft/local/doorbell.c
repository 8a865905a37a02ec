// SPDX-License-Identifier: BSD-2-Clause
/*
 * Who watches a ring. While the program polls, a message costs no system call. Otherwise the peer
 * is asked to ring, and the service thread does the work.
 *
 * Peers look at the call word without a fence, so a ring can be missed. That is safe because the
 * service thread ticks for as long as a peer is busy, and parks one only a tick after calling.
 */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/local/local.h"

#define IDLE_BEFORE_PARKING (20 * MILLISECOND)
#define IDLE_BEFORE_TRIMMING SECOND

void doorbell_ring(struct channel *channel, uint32_t call)
{
	int saved = errno;

	/* Until the other side has put a call there, it has yet to be greeted and will look anyway.
	 */
	if (!call || channel->rung == (call | CALL_WANTED | CALL_EXACT))
		return;
	channel->rung = call | CALL_WANTED | CALL_EXACT;
	/* A full socket has rung enough. The raw call is no cancellation point. */
	syscall(SYS_sendto, channel->socket.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
	errno = saved;
}

void doorbell_answer_call(struct channel *channel, _Atomic uint32_t *call)
{
	/* Orders our cell or count before the load: pairs with peer_publish_calls(). */
	uint32_t value = atomic_fetch_or(call, 0);

	if (value & CALL_WANTED)
		doorbell_ring(channel, value);
}

void peer_publish_calls(struct peer *peer)
{
	/* Sequentially consistent: the caller next looks at the rings. */
	if (peer->in.ring)
		atomic_store(&peer->in.ring->responder_call, peer->calls);
	if (peer->out.ring)
		atomic_store(&peer->out.ring->requester_call, peer->calls);
}

static void start_calls(struct peer *peer)
{
	peer->calls |= CALL_WANTED | (peer->node->uses_events ? CALL_EXACT : 0);
	peer_publish_calls(peer);
}

void peer_stop_calls(struct peer *peer)
{
	peer->calls &= ~CALL_WANTED;
	peer_publish_calls(peer);
}

void peer_wake(struct peer *peer)
{
	peer->active = true;
	if (!list_empty(&peer->busy))
		return;
	list_append(&peer->node->busy_peers, &peer->busy);
	service_rouse(peer->node);
}

void peer_heard(struct peer *peer)
{
	uint32_t polls = atomic_load_explicit(&peer->node->polls, memory_order_relaxed);
	bool polling = polls - peer->polls_when_heard >= BUSY_POLLS;

	peer->polls_when_heard = polls;
	peer_wake(peer);
	peer->calls += CALL_STEP;
	peer_publish_calls(peer);
	/*
	 * Work that lies here shows a program that is not polling, unless it was a moment ago. Then
	 * it has only lost its processor, perhaps to us, and more rings would keep it that way.
	 */
	if (peer_serve(peer) && !polling && !(peer->calls & CALL_WANTED)) {
		start_calls(peer);
		peer_serve(peer);
	}
	if (peer->view_count)
		direct_sweep(peer);
}

void local_expect_events(struct node *node)
{
	struct peer *peer;

	node->uses_events = true;
	list_for_each(peer, &node->busy_peers, busy) {
		if (peer->calls & CALL_WANTED && peer->calls & CALL_EXACT)
			continue;
		start_calls(peer);
		peer_serve(peer);
	}
}

void local_look_around(struct node *node)
{
	struct peer *peer = list_first(&node->local->peers, struct peer, member);

	if (!peer)
		return;
	list_remove(&peer->member);
	list_append(&node->local->peers, &peer->member);
	if (list_empty(&peer->busy) && peer_serve(peer))
		peer_wake(peer);
}

/* Gives all but the ring's first page back, in both processes. */
void peer_trim(struct node *node, struct timer *timer)
{
	struct peer *peer = container_of(timer, struct peer, trim);
	size_t page = sysconf(_SC_PAGESIZE);

	/* Just before positions wrap, a cell of zeros would look stamped. */
	if (list_empty(&peer->busy) && !cells_in_flight(peer) &&
	    peer->out.position < UINT32_MAX - RING_CELLS)
		madvise((char *)peer->out.ring + page, sizeof(struct ring) - page, MADV_REMOVE);
}

void local_tick(struct node *node)
{
	struct peer *peer, *following;
	uint64_t now = clock_now();

	list_for_each_safe(peer, following, &node->busy_peers, busy) {
		peer_serve(peer);
		if (peer->active)
			peer->active_at = now;
		peer->active = false;
		if (now - peer->active_at < IDLE_BEFORE_PARKING)
			continue;
		if (!(peer->calls & CALL_WANTED)) {
			start_calls(peer);
			peer->active_at = now - IDLE_BEFORE_PARKING + MILLISECOND;
			continue;
		}
		list_remove(&peer->busy);
		if (peer->out.ring)
			timer_start(node, &peer->trim, IDLE_BEFORE_TRIMMING);
	}
}
