// SPDX-License-Identifier: BSD-2-Clause
/* Sending requests through rings. */
#include "providers/soft/hca/infiniband.h"
#include "providers/soft/shm/direct.h"
#include "providers/soft/shm/multicast.h"
#include "providers/soft/shm/post_fast.h"
#include "providers/soft/shm/requester.h"
#include "providers/soft/shm/tx_ring.h"
#include "providers/soft/shm/write_stream.h"
#include "providers/soft/transport/complete.h"

/* How long datagrams wait for a peer that takes none, before it stops holding up the others. */
#define DATAGRAM_TIMEOUT (500 * MILLISECOND)

static void ring_commit(struct peer *peer, const struct tx_entry *tx, const struct packet *packet)
{
	struct ring_entry *entry = ring_next_entry(peer);

	peer->data_head = tx->data_end;
	entry->place = tx->place;
	entry->packet = *packet;
	ring_publish(peer, entry);
	ring_notify(peer);
}

/* Until tx_peer has consumed some entries. */
static bool wait_for_peer(struct qp *qp)
{
	struct shm_qp *state = shm_qp(qp);
	struct peer *peer = state->tx_peer;

	if (qp->type == IBV_QPT_UD && !timer_pending(&peer->ring_full))
		timer_start(peer->lane, &peer->ring_full, DATAGRAM_TIMEOUT);
	if (list_empty(&state->blocked))
		list_append(&peer->blocked, &state->blocked);
	return false;
}

static void set_tx_peer(struct qp *qp, struct peer *peer)
{
	struct shm_qp *state = shm_qp(qp);

	if (peer == state->tx_peer)
		return;
	list_remove(&state->blocked);
	qp->post_fast = NULL;
	state->tx_peer = peer;
	state->last_entry = peer ? peer->retired : 0;
}

static struct packet packet_of(const struct qp *qp, const struct send_wqe *wqe, uint32_t target)
{
	return (struct packet){
		.opcode = wqe->opcode,
		.flags = wqe->flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0,
		.transport = qp->type,
		.mtu = qp->qpc.mtu,
		.target = qp_num_index(target),
		.source = qp_num_index(qp->qpc.number),
		.psn = qp->requester.psn,
		.srq = qp->type == IBV_QPT_XRC_SEND ? qp_num_index(wqe->remote.srq_num) : 0,
		.immediate = wqe->immediate,
	};
}

/* @tx is NULL for one that is dropped, and has no room for a GRH if the headers are left out. */
static void fill_datagram(struct qp *qp, const struct send_wqe *wqe, struct peer *peer,
			  const struct tx_entry *tx)
{
	struct packet packet = packet_of(qp, wqe, wqe->ud.qp_num);
	const struct path *path = &wqe->ud.path;
	bool multicast = gid_is_multicast(&path->dgid);
	uint32_t qkey = qp_send_qkey(qp, wqe);
	struct iov_list iovs;
	struct ip_udp ip;
	uint8_t *payload;

	/* One that is dropped counts as sent, but its memory must be right all the same. */
	if (unlikely(!tx)) {
		if (!requester_resolve(qp, wqe, 0, wqe->length, &iovs))
			requester_fail_next(qp, IBV_WC_LOC_PROT_ERR);
		return;
	}
	payload = tx->place == PLACE_INLINE ? packet.small : peer->out.ring->data + tx->place;
	if (unlikely(!requester_gather(qp, wqe, 0, wqe->length,
				       payload + (tx->length - wqe->length)))) {
		requester_fail_next(qp, IBV_WC_LOC_PROT_ERR);
		return;
	}
	packet.length = tx->length;
	packet.flags |= PACKET_ONLY | (multicast ? PACKET_MULTICAST : 0);
	if (tx->length == wqe->length) {
		packet.flags |= PACKET_SAME_HEADERS;
		post_fast_enable(qp, &packet);
	} else {
		ip = path_headers(qp_hca(qp), path);
		packet.deth.qkey = qkey;
		memcpy(packet.deth.mgid, &path->dgid, sizeof(path->dgid));
		if (path->infiniband) {
			infiniband_write_headers(&packet, &ip,
						 infiniband_path_lrh(qp_hca(qp), path), wqe->length,
						 payload);
			/* The receiver keeps no LRH, so each datagram carries its headers. */
			peer->sent_headers.source_slot = NULL;
		} else {
			grh_write(&ip, wqe->length, payload);
			if (!multicast)
				headers_note_sent(&peer->sent_headers, qp_hca(qp), path, qkey);
		}
	}
	ring_commit(peer, tx, &packet);
}

static const struct tx_entry *reserve_datagram(const struct qp *qp, const struct send_wqe *wqe,
					       struct peer *peer)
{
	if (!peer)
		return NULL;
	if (headers_are_same(&peer->sent_headers, &wqe->ud.path, qp_send_qkey(qp, wqe)))
		return ring_reserve(peer, wqe->length, inline_room(true));
	return ring_reserve(peer, GRH_BYTES + wqe->length, 0);
}

void shm_send_datagram(struct qp *qp, const struct send_wqe *wqe, struct peer *peer)
{
	fill_datagram(qp, wqe, peer, reserve_datagram(qp, wqe, peer));
}

/* Returns false if it must wait. */
static bool transmit_unicast(struct shm *shm, struct qp *qp, const struct send_wqe *wqe)
{
	uint32_t number = qp_num_context(wqe->ud.qp_num), index = qp_num_index(wqe->ud.qp_num);
	struct peer *peer =
		peer_connect(shm_lane_of(qp), number, shm_remote_lane(shm, number, index));
	struct shm_qp *state = shm_qp(qp);
	const struct peer *last = state->tx_peer;
	const struct tx_entry *tx;

	/* Its target has changed lanes, and this must not overtake the last one. */
	if (unlikely(peer != last) && last && last->number == number && state->ud_target == index &&
	    !last->dropping && !shm_qp_is_idle(qp))
		return wait_for_peer(qp);
	set_tx_peer(qp, peer);
	/* It is for the last target alone. */
	qp->post_fast = NULL;
	tx = reserve_datagram(qp, wqe, peer);
	if (unlikely(!tx) && peer && !peer->dropping)
		return wait_for_peer(qp);
	fill_datagram(qp, wqe, peer, tx);
	state->ud_target = index;
	state->last_entry = peer ? peer->out.position : 0;
	return true;
}

static bool transmit_datagram(struct shm *shm, struct qp *qp, struct send_wqe *wqe)
{
	if (unlikely(gid_is_multicast(&wqe->ud.path.dgid)))
		multicast_send(shm, qp, wqe);
	else if (!transmit_unicast(shm, qp, wqe))
		return false;
	if (likely(!wqe->status)) {
		qp->requester.psn = psn_add(qp->requester.psn, 1);
		requester_advance(qp);
		requester_complete(qp);
	}
	return true;
}

/* Sends the next packet of a connected QP's request. Returns false if it must wait. */
static bool transmit_packet(struct qp *qp, struct peer *peer, struct send_wqe *wqe)
{
	struct packet packet = packet_of(qp, wqe, qp->qpc.dest_qp_num);
	struct requester *requester = &qp->requester;
	bool send = opcode_in(wqe->opcode, SEND_OPCODES);
	uint32_t offset = requester->offset, left = wqe->length - offset;
	bool last = left <= RING_MAX_PAYLOAD || wqe->opcode == IBV_WR_FLUSH;
	struct tx_entry *tx;
	void *payload;

	packet.length = wqe->opcode == IBV_WR_FLUSH ? 0 : min(left, RING_MAX_PAYLOAD);
	packet.flags |= (offset ? 0 : PACKET_FIRST) | (last ? PACKET_LAST : 0);
	tx = ring_reserve(peer, packet.length, inline_room(send));
	if (unlikely(!tx))
		return wait_for_peer(qp);
	if (!send) {
		packet.reth.address = wqe->remote.address + offset;
		packet.reth.rkey = wqe->remote.rkey;
		packet.reth.remaining = left;
	}
	payload = tx->place == PLACE_INLINE ? inline_payload(&packet, send)
					    : peer->out.ring->data + tx->place;
	if (opcode_in(wqe->opcode, ATOMIC_OPCODES | OPCODE_BIT(ATOMIC_WRITE))) {
		memcpy(payload, wqe->remote.operands, sizeof(wqe->remote.operands));
	} else if (opcode_in(wqe->opcode, PAYLOAD_OPCODES) &&
		   unlikely(!requester_gather(qp, wqe, offset, packet.length, payload))) {
		requester_fail_next(qp, IBV_WC_LOC_PROT_ERR);
		return true;
	}
	tx->qp = qp_is_reliable(qp) ? qp : NULL;
	tx->offset = offset;
	tx->last = last;
	tx->fetch = opcode_in(wqe->opcode, FETCH_OPCODES);
	tx->plain = last && !tx->fetch;
	ring_commit(peer, tx, &packet);

	if (!offset)
		wqe->psn = requester->psn;
	requester->psn = psn_after(requester->psn, packet.length, packet.mtu);
	requester->offset += packet.length;
	shm_qp(qp)->last_entry = peer->out.position;
	if (!last)
		return true;
	requester_advance(qp);
	if (!qp_is_reliable(qp))
		requester_complete(qp);
	if (!qp->post_fast)
		post_fast_enable(qp, &packet);
	if (wqe->opcode == IBV_WR_RDMA_WRITE)
		write_wake_responder(peer);
	return true;
}

static COLD bool transmit_to_nobody(struct qp *qp, struct send_wqe *wqe)
{
	unsigned int gone = shm_qp(qp)->peer_gone;
	struct iov_list iovs;

	if (opcode_in(wqe->opcode, PAYLOAD_OPCODES) &&
	    !requester_resolve(qp, wqe, 0, wqe->length, &iovs)) {
		requester_fail_next(qp, IBV_WC_LOC_PROT_ERR);
	} else if (!qp_is_reliable(qp)) {
		requester_advance(qp);
		requester_complete(qp);
	} else if (gone == RESPONSE_NO_PROCESS) {
		/* The reason was left when the peer died. */
		requester_fail_next(qp, IBV_WC_RETRY_EXC_ERR);
	} else {
		requester_take_nak(qp, gone ?: RESPONSE_NO_PROCESS);
	}
	return true;
}

/* The peer in @lane for the QP or SRQ of @qp_num, or NULL with errno set. */
static struct peer *connect_for(struct qp *qp, const struct lane *lane, uint32_t qp_num)
{
	uint32_t index = qp_num_index(qp_num) + (qp->type == IBV_QPT_XRC_SEND ? MAX_QPS : 0);
	struct shm *shm = to_shm(qp->link);
	struct peer *peer = peer_connect(shm->lanes[lane->index], qp_num_context(qp_num),
					 shm_remote_lane(shm, qp_num_context(qp_num), index));

	shm_qp(qp)->peer_met |= peer && qp->type != IBV_QPT_XRC_SEND;
	return peer;
}

static enum direct_result transmit_directly(struct qp *qp, const struct send_wqe *wqe)
{
	if (wqe->opcode == IBV_WR_RDMA_WRITE)
		return write_directly(qp, wqe);
	return opcode_in(wqe->opcode, SEND_OPCODES) ? DIRECT_NO : direct_transmit(qp, wqe);
}

bool shm_transmit(struct link *link, struct qp *qp, struct send_wqe *wqe)
{
	struct shm_qp *state = shm_qp(qp);
	struct peer *peer = NULL;

	if (qp->type == IBV_QPT_UD)
		return transmit_datagram(to_shm(link), qp, wqe);
	if (unlikely(state->migrating))
		return false;
	if (likely(!state->peer_gone))
		peer = connect_for(qp, qp->lane,
				   qp->type == IBV_QPT_XRC_SEND ? wqe->remote.srq_num
								: qp->qpc.dest_qp_num);
	if (unlikely(peer != state->tx_peer)) {
		/* Two rings have no order between them, so one must drain first. */
		if (state->tx_peer && !shm_qp_is_idle(qp))
			return wait_for_peer(qp);
		set_tx_peer(qp, peer);
	}
	if (unlikely(!peer))
		return transmit_to_nobody(qp, wqe);
	switch (transmit_directly(qp, wqe)) {
	case DIRECT_DONE:
		requester_advance(qp);
		requester_complete(qp);
		return requester_spend(qp, wqe->length);
	case DIRECT_PARTLY:
		return requester_spend(qp, TRANSMIT_BUDGET);
	case DIRECT_LATER:
		write_wake_responder(peer);
		return wait_for_peer(qp);
	default:
		return transmit_packet(qp, peer, wqe);
	}
}

static int connect_ahead(struct qp *qp, const struct lane *lane, struct peer **peer)
{
	*peer = connect_for(qp, lane, qp->qpc.dest_qp_num);
	/* As on hardware, a QP may name a peer that is not there. */
	if (!*peer && errno != ECONNREFUSED && errno != EAGAIN)
		return hca_fail(lane->hca, "reach the process of dest_qp_num");
	return 0;
}

int shm_connect(struct qp *qp)
{
	struct peer *peer;
	int error;

	list_init(&shm_qp(qp)->blocked);
	if (qp->type == IBV_QPT_UD)
		return 0;
	peers_check(to_shm(qp->link), qp_num_context(qp->qpc.dest_qp_num));
	error = connect_ahead(qp, qp->lane, &peer);
	set_tx_peer(qp, peer);
	return error;
}

/* Gives the responder a moment to consume the QP's last datagram, which the next could overtake. */
static int flush_datagrams(struct qp *qp)
{
	const struct shm_qp *state = shm_qp(qp);
	uint64_t deadline = clock_now() + 200 * MICROSECOND;

	if (!state->tx_peer || state->tx_peer->dropping ||
	    is_retired(state->tx_peer, state->last_entry))
		return 0;
	while ((int32_t)(atomic_load(&state->tx_peer->out.ring->consumed) - state->last_entry) < 0)
		if (clock_now() > deadline)
			return -EAGAIN;
	return 0;
}

int shm_prepare_move(struct qp *qp, struct lane *lane)
{
	struct peer *peer;

	if (qp->type == IBV_QPT_UD)
		return flush_datagrams(qp);
	return shm_qp(qp)->peer_met ? connect_ahead(qp, lane, &peer) : 0;
}
