// SPDX-License-Identifier: BSD-2-Clause
#include <sys/syscall.h>

#include "providers/soft/shm/responder.h"
#include "providers/soft/shm/ring_file.h"
#include "providers/soft/shm/wake.h"
#include "util/channel_wake.h"
#include "util/descriptor.h"

/* A peer holds one channel at a time, and QPs that take turns must not pass one each time. */
#define BETWEEN_CHANNELS (100 * MILLISECOND)
/* A program that arms a CQ and then does other work is better served by its service thread. */
#define LATE_CLAIMS 3
#define OFFERS_TO_SKIP 1024

#define RECEIVING_OPCODES (SEND_OPCODES | OPCODE_BIT(RDMA_WRITE_WITH_IMM))

#define load(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define store(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

static struct wake_words *our_words(const struct peer *peer)
{
	return &peer->in.ring->responder_wake;
}

static uint32_t qp_pair(uint32_t target, uint32_t source)
{
	return qp_num_index(target) | qp_num_index(source) << 16;
}

static struct ibv_comp_channel *channel_of(const struct cq *cq)
{
	return cq && cq->arming == CQ_ARMED && !cq->overrun ? cq->base.base.ibv.channel : NULL;
}

/* The QP of the peer's last request, if its next would complete on an armed CQ. */
static struct qp *expected_target(const struct peer *peer)
{
	const struct ring_entry *last =
		&peer->in.ring->entries[(peer->in.position - 1) % RING_ENTRIES];
	struct qp *qp = peer->lane->qps[qp_num_index(READ_ONCE(last->packet.target))];

	if (!qp || qp->lane != peer->lane || qp->link != peer->link ||
	    (qp->type != IBV_QPT_RC && qp->type != IBV_QPT_UC) || shm_qp(qp)->peer_gone ||
	    qp_num_context(qp->qpc.dest_qp_num) != peer->number ||
	    (qp->qpc.state != IBV_QPS_RTR && qp->qpc.state != IBV_QPS_RTS))
		return NULL;
	if (qp->responder.in_message || qp->responder.rq->head == qp->responder.rq->tail)
		return NULL;
	return channel_of(qp->responder.cq) ? qp : NULL;
}

/* The armed CQ on which the ACK of our oldest entry would complete a request, or NULL. */
static struct cq *expected_ack(const struct peer *peer)
{
	const struct tx_entry *tx = &peer->tx[peer->retired % RING_ENTRIES];
	const struct qp *qp = tx->qp;

	if (!entries_in_flight(peer) || !qp || !tx->plain || qp->lane != peer->lane ||
	    qp->sq.done == qp->sq.tail ||
	    !(send_wqe_at(&qp->sq, qp->sq.done)->flags & IBV_SEND_SIGNALED))
		return NULL;
	return channel_of(qp->send_cq) ? qp->send_cq : NULL;
}

/* Returns whether the peer has @channel, or soon will, and it has no event waiting. */
static bool give_channel(struct peer *peer, struct ibv_comp_channel *channel)
{
	const struct hello hello = { .magic = CHANNEL_MAGIC,
				     .version = LAYOUT_VERSION,
				     .context_number = anyverbs_channel_serial(channel) };
	struct peer_wake *wake = &peer->wake;
	int saved = errno, fd;

	if (!hello.context_number || hello.context_number == wake->given)
		return hello.context_number;
	if (clock_now() - wake->given_at < BETWEEN_CHANNELS)
		return false;
	wake->given_at = clock_now();
	fd = anyverbs_channel_fd_checked(channel->fd);
	if (unix_send(fd_checked(peer->in.socket.fd), &hello, sizeof(hello), &fd, 1, MSG_DONTWAIT) >
	    0)
		wake->given = hello.context_number;
	errno = saved;
	return wake->given == hello.context_number;
}

/* The peer's word is not trusted: a claim is for one of the CQs that were offered. */
static struct cq *claimed_cq(const struct peer_wake *wake, uint32_t state)
{
	if (state == wake->state)
		return NULL;
	return state & WAKE_ON_ACK ? wake->ack_cq ?: wake->request_cq
				   : wake->request_cq ?: wake->ack_cq;
}

static void forget_offer(struct peer_wake *wake)
{
	wake->state = 0;
	list_remove(&wake->offer.member);
}

/* Returns NULL if the offer has ended unclaimed, and otherwise leaves it. */
static struct cq *withdraw_unless_claimed(struct peer *peer)
{
	uint32_t state = peer->wake.state;

	if (!state)
		return NULL;
	if (!atomic_compare_exchange_strong(&our_words(peer)->state, &state, 0))
		return claimed_cq(&peer->wake, state);
	forget_offer(&peer->wake);
	return NULL;
}

/* An event on @cq must follow. */
static void accept_claim(struct peer *peer, const struct cq *cq)
{
	/* Before we look at the rings: pairs with the fence in doorbell_send_if_wanted(). */
	atomic_exchange(&our_words(peer)->state, 0);
	forget_offer(&peer->wake);
	peer->wake.late_claims = 0;
	anyverbs_channel_signalled(cq->base.base.ibv.channel);
}

static void settle(struct peer *peer, bool serve)
{
	struct cq *cq = withdraw_unless_claimed(peer);

	if (!cq)
		return;
	accept_claim(peer, cq);
	if (serve)
		peer_serve(peer);
	/* Another QP has emptied the SRQ, say. A program that has seen the signal would hang. */
	if (cq->arming)
		cq_raise_event(cq);
}

void wake_settle(struct peer *peer)
{
	settle(peer, true);
}

static void end_offer(struct wake_offer *offer, const struct cq *cq)
{
	struct peer *peer = container_of(offer, struct peer, wake.offer);

	if (!cq)
		wake_settle(peer);
	else if ((cq == peer->wake.request_cq || cq == peer->wake.ack_cq) &&
		 withdraw_unless_claimed(peer) == cq)
		accept_claim(peer, cq);
}

static void publish_offer(struct peer *peer, const struct qp *target, struct cq *ack_cq)
{
	struct wake_words *words = our_words(peer);
	struct peer_wake *wake = &peer->wake;

	wake->request_cq = target ? target->responder.cq : NULL;
	wake->ack_cq = ack_cq;
	wake->state = ++wake->count * WAKE_STEP | (target ? WAKE_ON_REQUEST : 0) |
		      (ack_cq ? WAKE_ON_ACK : 0);
	wake->offer.end = end_offer;
	list_append(&peer->lane->wake_offers, &wake->offer.member);
	store(words->channel, wake->given);
	store(words->position, peer->retired);
	if (target) {
		store(words->qps, qp_pair(target->qpc.number, target->qpc.dest_qp_num));
		store(words->psn, responder_psn(&target->responder));
	}
	/* Release: pairs with the acquire in read_offer(). */
	atomic_store_explicit(&words->state, wake->state, memory_order_release);
}

void wake_offer(struct peer *peer)
{
	struct ibv_comp_channel *channel;
	struct lane *lane = peer->lane;
	struct qp *target;
	struct cq *ack_cq;

	if (!peer->has_directory || peer->broken || !lane_has_sleepers(lane) ||
	    lane->lanes->all_locked || lane->hca->faults || withdraw_unless_claimed(peer))
		return;
	target = expected_target(peer);
	ack_cq = expected_ack(peer);
	channel = channel_of(target ? target->responder.cq : ack_cq);
	if (!channel)
		return;
	if (peer->wake.to_skip)
		peer->wake.to_skip--;
	else if (give_channel(peer, channel))
		publish_offer(peer, target, channel_of(ack_cq) == channel ? ack_cq : NULL);
}

void wake_tick(struct peer *peer)
{
	struct peer_wake *wake = &peer->wake;
	uint32_t late_claims = wake->late_claims + 1;

	if (!wake->state || load(our_words(peer)->state) == wake->state)
		return;
	peer_serve(peer);
	wake->late_claims = late_claims;
	if (late_claims >= LATE_CLAIMS)
		wake->to_skip = OFFERS_TO_SKIP;
}

/* The state of the peer's offer, or 0 if we could not signal its channel. */
static uint32_t read_offer(const struct peer *peer)
{
	struct wake_words *words;
	uint32_t state;

	if (!peer->wake.has_channel)
		return 0;
	words = &peer->out.ring->responder_wake;
	/* Acquire: pairs with the release in publish_offer(). */
	state = atomic_load_explicit(&words->state, memory_order_acquire);
	return load(words->channel) == peer->wake.channel_serial ? state : 0;
}

static bool claim(struct peer *peer, uint32_t state, enum wake_bits reason)
{
	/* Nothing comes between the claim and the signal, for which a reader may wait. */
	int saved = errno, fd = anyverbs_channel_fd_checked(peer->wake.channel_fd);
	const uint64_t signal = PEER_SIGNAL;

	if (fd < 0 || !atomic_compare_exchange_strong(&peer->out.ring->responder_wake.state, &state,
						      WAKE_CLAIMED | reason))
		return false;
	/* The raw call is no cancellation point. */
	syscall(SYS_write, fd, &signal, sizeof(signal));
	errno = saved;
	return true;
}

bool wake_for_requests(struct peer *peer)
{
	uint32_t first =
		is_retired(peer, peer->wake.examined) ? peer->retired : peer->wake.examined;
	struct ring *ring = peer->out.ring;
	uint32_t state = read_offer(peer);

	peer->wake.examined = peer->out.position;
	if (state & WAKE_CLAIMED || !(state & WAKE_ON_REQUEST))
		return state & WAKE_CLAIMED;
	for (uint32_t position = first; position != peer->out.position; position++) {
		const struct ring_entry *entry = &ring->entries[position % RING_ENTRIES];
		const struct packet *packet = &entry->packet;

		if (qp_pair(packet->target, packet->source) == load(ring->responder_wake.qps) &&
		    packet->psn == load(ring->responder_wake.psn) &&
		    (packet->flags & PACKET_ONLY) == PACKET_ONLY &&
		    (packet->transport == IBV_QPT_RC || packet->transport == IBV_QPT_UC) &&
		    opcode_in(packet->opcode, RECEIVING_OPCODES) &&
		    !place_has_response(READ_ONCE(entry->place)))
			return claim(peer, state, WAKE_ON_REQUEST);
	}
	return false;
}

bool wake_for_acks(struct peer *peer)
{
	uint32_t state = read_offer(peer), position;
	const struct ring_entry *entry;

	if (state & WAKE_CLAIMED || !(state & WAKE_ON_ACK))
		return state & WAKE_CLAIMED;
	position = load(peer->out.ring->responder_wake.position);
	entry = &peer->in.ring->entries[position % RING_ENTRIES];
	return peer->in.position - position - 1 < RING_ENTRIES &&
	       load(entry->sequence) == position + 1 &&
	       !place_has_response(READ_ONCE(entry->place)) && claim(peer, state, WAKE_ON_ACK);
}

static void close_channel(struct peer_wake *wake)
{
	if (wake->has_channel)
		anyverbs_channel_fd_close(wake->channel_fd);
	wake->has_channel = false;
}

void wake_take_channel(struct peer *peer, const struct hello *hello, int *fd)
{
	struct peer_wake *wake = &peer->wake;

	close_channel(wake);
	/* We have no other user's directory. Such a one could pass a file that blocks write(). */
	if (*fd < 0 || !peer->directory || !descriptors_are_plentiful(*fd))
		return;
	wake->channel_fd = anyverbs_channel_fd_own(*fd);
	wake->channel_serial = hello->context_number;
	wake->has_channel = wake->channel_fd >= 0;
	*fd = -1;
}

void wake_close(struct peer *peer)
{
	settle(peer, false);
	close_channel(&peer->wake);
}
