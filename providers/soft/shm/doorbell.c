// SPDX-License-Identifier: BSD-2-Clause
#include <sys/mman.h>
#include <sys/syscall.h>

#include "providers/soft/shm/doorbell.h"
#include "providers/soft/shm/responder.h"
#include "util/descriptor.h"

#define QUIET_BEFORE_IDLE (20 * MILLISECOND)
#define IDLE_BEFORE_TRIMMING SECOND
/* Each event withdraws them all, which for more would cost what one of them saves. */
#define MOST_OFFERS 16

static void send_once_for(struct ring_end *end, uint32_t notify)
{
	int saved = errno;

	/* Until the peer has written its word, it has yet to read our hello, and will look. */
	if (!notify || end->notified == (notify | NOTIFY_WANTED | NOTIFY_FENCE))
		return;
	end->notified = notify | NOTIFY_WANTED | NOTIFY_FENCE;
	/* A full socket has doorbells enough. The raw call is no cancellation point. */
	syscall(SYS_sendto, fd_checked(end->socket.fd), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL,
		0);
	errno = saved;
}

void doorbell_send(struct ring_end *end, _Atomic uint32_t *notify)
{
	send_once_for(end, atomic_load(notify));
}

void doorbell_send_if_wanted(struct ring_end *end, _Atomic uint32_t *notify)
{
	bool requests = notify == &end->ring->responder_notify;
	struct peer *peer =
		requests ? container_of(end, struct peer, out) : container_of(end, struct peer, in);
	uint32_t value;

	/* Programs arm before they post, when there is no ACK to offer yet. */
	if (requests && entries_in_flight(peer) == 1)
		wake_offer(peer);
	/* Orders our entry or count before the load: pairs with peer_publish_notify(). */
	value = atomic_fetch_or(notify, 0);
	if (value & NOTIFY_WANTED && !(requests ? wake_for_requests(peer) : wake_for_acks(peer)))
		send_once_for(end, value);
}

void peer_publish_notify(struct peer *peer)
{
	if (peer->in.ring)
		atomic_store_explicit(&peer->in.ring->responder_notify, peer->notify,
				      memory_order_relaxed);
	if (peer->out.ring)
		atomic_store_explicit(&peer->out.ring->requester_notify, peer->notify,
				      memory_order_relaxed);
	/*
	 * Before the caller looks at the rings: pairs with doorbell_send_if_wanted(). Its loads
	 * only acquire, and Arm's LDAPR can pass even a sequentially consistent store.
	 */
	atomic_thread_fence(memory_order_seq_cst);
}

void peer_enable_notify(struct peer *peer)
{
	peer->notify |= NOTIFY_WANTED | (peer->lane->uses_events ? NOTIFY_FENCE : 0);
	peer_publish_notify(peer);
}

void peer_disable_notify(struct peer *peer)
{
	peer->notify &= ~NOTIFY_WANTED;
	peer->doorbells = 0;
	peer_publish_notify(peer);
}

void peer_set_busy(struct peer *peer)
{
	peer->active = true;
	if (!list_empty(&peer->busy))
		return;
	list_append(&peer->shm_lane->busy_peers, &peer->busy);
	peer->shm_lane->poller.busy = true;
	service_keep_ticking(&peer->lane->service);
}

void peer_set_idle(struct peer *peer)
{
	list_remove(&peer->busy);
	peer->shm_lane->poller.busy = !list_empty(&peer->shm_lane->busy_peers);
}

void doorbell_received(struct peer *peer)
{
	uint32_t polls = atomic_load_explicit(&peer->lane->polls, memory_order_relaxed);
	bool polling = polls - peer->polls_at_doorbell >= SERVICE_BUSY_POLLS;

	peer->polls_at_doorbell = polls;
	peer->doorbells++;
	peer_set_busy(peer);
	peer->notify += NOTIFY_STEP;
	peer_publish_notify(peer);
	/*
	 * Work that lies here shows a program that is not polling, unless it was a moment ago. Then
	 * it has only lost its processor, perhaps to us, and more doorbells would keep it that way.
	 */
	if (peer_serve(peer) && !polling && !(peer->notify & NOTIFY_WANTED)) {
		peer_enable_notify(peer);
		peer_serve(peer);
	}
	file_mappings_trim(&peer->files, peer->lane->hca, peer->directory);
}

void shm_arm(struct poller *poller)
{
	struct shm_lane *shm_lane = container_of(poller, struct shm_lane, poller);
	unsigned int offers = 0;
	struct peer *peer;

	list_for_each(peer, &shm_lane->busy_peers, busy) {
		if (!(peer->notify & NOTIFY_WANTED && peer->notify & NOTIFY_FENCE)) {
			peer_enable_notify(peer);
			peer_serve(peer);
		}
		if (offers < MOST_OFFERS)
			wake_offer(peer);
		offers += !!peer->wake.state;
	}
}

/* Looks at one idle peer, in turn. */
void shm_idle(struct poller *poller)
{
	struct shm_lane *shm_lane = container_of(poller, struct shm_lane, poller);
	struct peer *peer = list_first(&shm_lane->peers, struct peer, member);

	if (!peer)
		return;
	list_remove(&peer->member);
	list_append(&shm_lane->peers, &peer->member);
	if (list_empty(&peer->busy) && peer_serve(peer))
		peer_set_busy(peer);
}

/* Gives all but the ring's first page back, in both processes. */
void peer_trim_ring(struct lane *lane, struct timer *timer)
{
	struct peer *peer = container_of(timer, struct peer, trim);
	size_t page = sysconf(_SC_PAGESIZE);

	/* Just before positions wrap, an entry of zeros would look filled. */
	if (list_empty(&peer->busy) && !entries_in_flight(peer) &&
	    peer->out.position < UINT32_MAX - RING_ENTRIES)
		madvise((char *)peer->out.ring + page, sizeof(struct ring) - page, MADV_REMOVE);
}

void shm_tick(struct poller *poller)
{
	struct shm_lane *shm_lane = container_of(poller, struct shm_lane, poller);
	struct peer *peer, *following;
	uint64_t now = clock_now();

	sleepers_tick(shm_lane->lane, now);
	list_for_each_safe(peer, following, &shm_lane->busy_peers, busy) {
		wake_tick(peer);
		peer_serve(peer);
		if (peer->active)
			peer->active_at = now;
		peer->active = false;
		if (now - peer->active_at < QUIET_BEFORE_IDLE)
			continue;
		if (!(peer->notify & NOTIFY_WANTED)) {
			peer_enable_notify(peer);
			peer->active_at = now - QUIET_BEFORE_IDLE + MILLISECOND;
			continue;
		}
		wake_settle(peer);
		if (peer->active)
			continue;
		peer_set_idle(peer);
		if (peer->out.ring)
			timer_start(peer->lane, &peer->trim, IDLE_BEFORE_TRIMMING);
	}
}
