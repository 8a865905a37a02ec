// SPDX-License-Identifier: BSD-2-Clause
/* Reading the responses to entries, and what becomes of entries whose QP moves or starts again. */
#include <stdlib.h>

#include "providers/soft/shm/requester.h"
#include "providers/soft/transport/complete.h"

/* Only a hint: the responder serves a QP through any of its lanes, but more slowly. */
static COLD void learn_remote_lane(struct peer *peer, const struct ring_entry *entry)
{
	_Atomic uint8_t *_Atomic *table = &peer->shm_lane->shm->remote_lanes[peer->number];
	uint32_t index = entry->packet.transport == IBV_QPT_XRC_SEND
				 ? MAX_QPS + qp_num_index(entry->packet.srq)
				 : qp_num_index(entry->packet.target);
	_Atomic uint8_t *lanes = atomic_load(table), *fresh = lanes ? NULL : calloc(2, MAX_QPS);

	if (fresh && atomic_compare_exchange_strong(table, &lanes, fresh))
		lanes = fresh;
	else
		free((void *)fresh);
	if (lanes)
		atomic_store_explicit(&lanes[index], entry->response % MAX_LANES,
				      memory_order_relaxed);
}

static void take_response(struct peer *peer, const struct tx_entry *tx, struct ring_entry *entry)
{
	struct qp *qp = tx->qp;

	if (entry->place == PLACE_FAILED) {
		requester_take_nak_at(qp, entry->response ?: RESPONSE_LOST, tx->offset);
		return;
	}
	if (tx->fetch &&
	    !requester_scatter(qp, send_wqe_at(&qp->sq, qp->sq.done), tx->offset, tx->length,
			       tx->place == PLACE_INLINE ? inline_payload(&entry->packet, false)
							 : peer->out.ring->data + tx->place)) {
		requester_fail_oldest(qp, IBV_WC_LOC_PROT_ERR);
		return;
	}
	retry_reset(&qp->requester.retry);
	if (tx->last) {
		requester_complete(qp);
		requester_resume(qp);
	}
}

/* Returns false if that must wait for all lanes. */
static NOINLINE bool retire_slowly(struct peer *peer, uint32_t position)
{
	struct ring_entry *entry = &peer->out.ring->entries[position % RING_ENTRIES];
	const struct tx_entry *tx = &peer->tx[position % RING_ENTRIES];
	struct qp *qp = tx->qp;
	struct shm_qp *state;

	if (qp && !lane_need(peer->lane, qp->lane))
		return false;
	if (unlikely(entry->place == PLACE_REDIRECTED)) {
		learn_remote_lane(peer, entry);
		/* The general path chooses the ring again. */
		peer->sent_headers.source_slot = NULL;
		if (qp)
			qp->post_fast = NULL;
	}
	if (!qp)
		return true;
	state = shm_qp(qp);
	if (likely(!tx->marker && !state->forgotten))
		take_response(peer, tx, entry);
	if (unlikely(state->migrating) && position + 1 == state->last_entry) {
		state->migrating = state->forgotten = false;
		state->tx_peer = NULL;
		requester_run(qp);
	}
	return true;
}

static struct qp *blocked_qp(struct shm_qp *state)
{
	list_remove(&state->blocked);
	return container_of(state, struct qp, link_data);
}

static void unblock(struct peer *peer)
{
	struct shm_qp *state;
	uint32_t spent = 0;

	timer_stop(&peer->ring_full);
	peer->dropping = false;
	/* A QP that must wait again goes to the back, and the rest keep their turn. */
	while ((state = list_first(&peer->blocked, struct shm_qp, blocked))) {
		struct qp *qp = blocked_qp(state);

		/* They share one budget, since they share this hold of the lane. */
		if (spent >= TRANSMIT_BUDGET && !qp->requester.paused) {
			requester_pause(qp, RESPONSE_ACK, 0);
			continue;
		}
		requester_run(qp);
		spent += TRANSMIT_BUDGET - qp->requester.budget;
		if (peer->blocked.prev == &state->blocked)
			break;
	}
}

/* How many entries from peer->retired on are like that one, which is plain or has no QP. */
static ALWAYS_INLINE uint32_t run_length(const struct peer *peer, const struct qp *qp,
					 uint32_t consumed)
{
	uint32_t position = peer->retired + 1;

	for (; position != consumed; position++) {
		const struct tx_entry *tx = &peer->tx[position % RING_ENTRIES];

		OPAQUE(tx);
		if (tx->qp != qp || !tx->plain)
			break;
	}
	return position - peer->retired;
}

static ALWAYS_INLINE void free_entries(struct peer *peer, uint32_t count)
{
	peer->retired += count;
	peer->data_tail = peer->tx[(peer->retired - 1) % RING_ENTRIES].data_end;
}

/* @count entries of @qp's, or of no QP's, have succeeded. */
static ALWAYS_INLINE void retire_run(struct peer *peer, struct qp *qp, uint32_t count)
{
	/* The entries stay ours meanwhile, though the QP may now send more. */
	if (qp) {
		requester_complete_run(qp, count);
		requester_resume(qp);
	}
	free_entries(peer, count);
}

static NOINLINE void retire_all(struct peer *peer, uint32_t consumed, bool responses)
{
	const struct ring_entry *entries = peer->out.ring->entries;

	while (peer->retired != consumed) {
		uint32_t index = peer->retired % RING_ENTRIES;
		struct qp *qp = peer->tx[index].qp;

		if (likely((!qp || peer->tx[index].plain) &&
			   !(responses && place_has_response(entries[index].place))))
			retire_run(peer, qp, responses ? 1 : run_length(peer, qp, consumed));
		else if (retire_slowly(peer, peer->retired))
			free_entries(peer, 1);
		else
			break;
	}
}

void peer_retire(struct peer *peer, uint32_t consumed)
{
	const struct tx_entry *tx = &peer->tx[peer->retired % RING_ENTRIES];
	/* To look at an entry can be a cache miss, since the responder has had its line. */
	bool responses = !is_retired(
		peer, atomic_load_explicit(&peer->out.ring->last_response, memory_order_relaxed));

	if (consumed - peer->retired == 1 && likely(tx->plain && !responses))
		retire_run(peer, tx->qp, 1);
	else
		retire_all(peer, consumed, responses);
	peer->waited = 0;
	peer->active = true;
	if (unlikely(!list_empty(&peer->blocked) || peer->dropping))
		unblock(peer);
}

bool peer_collect(struct peer *peer)
{
	uint32_t consumed;

	if (!entries_in_flight(peer))
		return false;
	/* Acquire: pairs with the release in consume_entries(). */
	consumed = atomic_load_explicit(&peer->out.ring->consumed, memory_order_acquire);
	/* A reply may have told us of more than this does yet. */
	if (peer->retired - consumed <= RING_ENTRIES)
		return false;
	if (unlikely(consumed - peer->retired > entries_in_flight(peer))) {
		peer_break(peer, "claims to have consumed entries that were never sent");
		return false;
	}
	peer_retire(peer, consumed);
	return true;
}

void shm_ring_stayed_full(struct lane *lane, struct timer *timer)
{
	struct peer *peer = container_of(timer, struct peer, ring_full);
	struct shm_qp *state, *following;

	if (peer_collect(peer))
		return;
	peer->dropping = true;
	list_for_each_safe(state, following, &peer->blocked, blocked)
		if (container_of(state, struct qp, link_data)->type == IBV_QPT_UD)
			requester_run(blocked_qp(state));
}

/* Takes the QP out of its entries, or with @keep only off the fast path. Updates last_entry. */
static void release_entries(struct qp *qp, bool keep)
{
	struct shm_qp *state = shm_qp(qp);
	struct peer *peer = state->tx_peer;
	const struct qp *owner = peer->tx[(state->last_entry - 1) % RING_ENTRIES].qp;
	uint32_t end = state->last_entry;

	/* An entry of another QP's means that positions have wrapped since. */
	if (is_retired(peer, end) || (owner && owner != qp))
		end = peer->retired;
	for (uint32_t i = peer->retired; i != peer->out.position; i++) {
		struct tx_entry *tx = &peer->tx[i % RING_ENTRIES];

		if (tx->qp != qp)
			continue;
		tx->qp = keep ? qp : NULL;
		tx->plain = false;
		if (i - peer->retired >= end - peer->retired)
			end = i + 1;
	}
	state->last_entry = end;
}

void shm_forget(struct qp *qp)
{
	struct shm_qp *state = shm_qp(qp);

	list_remove(&state->blocked);
	/* A migrating QP's entries are under another lane. */
	if (state->migrating)
		state->forgotten = true;
	else if (state->tx_peer)
		release_entries(qp, false);
}

void shm_move(struct qp *qp, struct lane *from)
{
	struct shm_qp *state = shm_qp(qp);
	struct peer *peer = state->tx_peer;
	struct tx_entry *last;

	list_remove(&state->blocked);
	if (!peer || state->migrating)
		return;
	release_entries(qp, true);
	if (qp->type == IBV_QPT_UD || is_retired(peer, state->last_entry)) {
		state->tx_peer = NULL;
		return;
	}
	last = &peer->tx[(state->last_entry - 1) % RING_ENTRIES];
	last->marker = !last->qp;
	last->qp = qp;
	last->plain = false;
	state->migrating = true;
}

void shm_disconnect(struct qp *qp)
{
	shm_qp(qp)->migrating = false;
	shm_forget(qp);
	/* Sequentially consistent: pairs with set_hazard() in direct.c. */
	atomic_store(&qp->lane->directory->qps[qp_num_index(qp->qpc.number)].grant, 0);
}
