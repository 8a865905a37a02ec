// SPDX-License-Identifier: BSD-2-Clause
/* What is not posted here has changed nothing, and takes the general path. */
#include "providers/soft/shm/direct.h"
#include "providers/soft/shm/post_fast.h"
#include "providers/soft/shm/requester.h"
#include "providers/soft/shm/tx_ring.h"
#include "providers/soft/shm/write_stream.h"
#include "providers/soft/transport/complete.h"

#define PREFETCH_DATA_BYTES 1024

/* Requests whose bytes fit their entry. Each kind has a copy of the code, with no tests for it. */
enum short_kind {
	SHORT_SEND,
	SHORT_DATAGRAM,
	SHORT_WRITE_WITH_IMM,
};

/* A request of one SGE. What is used often is read once, since any copy might change it. */
struct request {
	const struct ibv_send_wr *wr;
	const struct ibv_sge *sge;
	unsigned int opcode;
	unsigned int flags;
	uint32_t length;
	const void *source;
};

/* How many requests can go out at once, if each needs an entry. */
static ALWAYS_INLINE uint32_t room_at_once(struct qp *qp)
{
	uint32_t entries = RING_ENTRIES - entries_in_flight(shm_qp(qp)->tx_peer);
	const struct send_queue *sq = &qp->sq;
	uint32_t slots = sq->depth - (sq->tail - sq->freed);

	return likely(sq->next == sq->tail) ? min(slots, entries) : 0;
}

static ALWAYS_INLINE bool has_room_for_one(struct qp *qp)
{
	const struct send_queue *sq = &qp->sq;

	return likely(sq->next == sq->tail && sq->tail - sq->freed != sq->depth &&
		      entries_in_flight(shm_qp(qp)->tx_peer) != RING_ENTRIES);
}

/* Fills all of @request but its source. */
static ALWAYS_INLINE bool read_request(struct request *request, const struct ibv_send_wr *wr)
{
	if (unlikely(wr->num_sge != 1 || wr->send_flags & IBV_SEND_FENCE))
		return false;
	*request = (struct request){ .wr = wr,
				     .sge = wr->sg_list,
				     .opcode = wr->opcode,
				     .flags = wr->send_flags,
				     .length = wr->sg_list->length };
	return true;
}

static ALWAYS_INLINE bool is_send(unsigned int opcode)
{
	return likely(opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM);
}

/* @path is NULL unless @wr has been built, and so has no address handle. */
static ALWAYS_INLINE bool is_like_last_datagram(struct qp *qp, const struct ibv_send_wr *wr,
						const struct path *path)
{
	const struct shm_qp *state = shm_qp(qp);

	if (unlikely(qp->qpc.state == IBV_QPS_SQE || (!path && !wr->wr.ud.ah)))
		return false;
	return wr->wr.ud.remote_qpn == qp_num_of(state->tx_peer->number, state->ud_target) &&
	       headers_are_same(&state->tx_peer->sent_headers,
				path ?: &((const struct ah *)wr->wr.ud.ah)->path,
				qp_resolve_qkey(qp, wr->wr.ud.remote_qkey));
}

/* @key is that of the request before, or NULL. */
static ALWAYS_INLINE bool find_source(const struct qp *qp, struct request *request,
				      const struct key **key)
{
	const struct ibv_sge *sge = request->sge;

	if (request->flags & IBV_SEND_INLINE) {
		request->source = (void *)(uintptr_t)sge->addr;
		return likely(request->length <= qp->sq.max_inline);
	}
	if (!*key || !key_serves_again(*key, sge->lkey, sge->addr, request->length)) {
		*key = key_find(qp->lane->directory, sge->lkey, qp->pd, KEY_LOCAL | KEY_PRESENT,
				sge->addr, request->length);
		if (unlikely(!*key))
			return false;
	}
	request->source = key_host(*key, sge->addr);
	return true;
}

/* Adds to the send queue what its completion needs. */
static ALWAYS_INLINE struct send_wqe *record(struct qp *qp, const struct request *request)
{
	struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.tail++);

	wqe->wr_id = request->wr->wr_id;
	wqe->opcode = request->opcode;
	wqe->flags = request->flags | qp->forced_flags;
	wqe->num_sge = 1;
	wqe->status = IBV_WC_SUCCESS;
	wqe->length = request->length;
	return wqe;
}

static ALWAYS_INLINE void record_for_retry(struct send_wqe *wqe, const struct request *request,
					   uint32_t psn)
{
	wqe->psn = psn;
	if (unlikely(request->opcode != IBV_WR_SEND))
		wqe->immediate = request->wr->imm_data;
	if (!(request->flags & IBV_SEND_INLINE))
		wqe->sges[0] = *request->sge;
	else if (request->length <= inline_room(true))
		copy_small(wqe->sges, request->source, request->length);
	else
		memcpy(wqe->sges, request->source, request->length);
}

static ALWAYS_INLINE uint8_t packet_flags_of(unsigned int type)
{
	return PACKET_ONLY | (type == IBV_QPT_UD ? PACKET_SAME_HEADERS : 0);
}

/* The peer is reading this line: fill it in one burst, or it is taken away half way. */
static ALWAYS_INLINE void fill_header(struct qp *qp, struct ring_entry *entry,
				      const struct request *request)
{
	bool solicited = request->flags & IBV_SEND_SOLICITED;

	memcpy(&entry->packet, &shm_qp(qp)->tx_prefix, sizeof(uint64_t));
	if (unlikely(request->opcode != IBV_WR_SEND) || unlikely(solicited)) {
		entry->packet.opcode = request->opcode;
		entry->packet.flags =
			packet_flags_of(qp->type) | (solicited ? PACKET_SOLICITED : 0);
		entry->packet.immediate = request->wr->imm_data;
	}
	entry->packet.psn = qp->requester.psn;
	entry->packet.length = request->length;
}

static ALWAYS_INLINE void fill_reth(struct ring_entry *entry, const struct request *request)
{
	entry->packet.reth.address = request->wr->wr.rdma.remote_addr;
	entry->packet.reth.rkey = request->wr->wr.rdma.rkey;
	entry->packet.reth.remaining = request->length;
}

static ALWAYS_INLINE void record_remote(struct send_wqe *wqe, const struct request *request)
{
	wqe->remote.address = request->wr->wr.rdma.remote_addr;
	wqe->remote.rkey = request->wr->wr.rdma.rkey;
}

static ALWAYS_INLINE void expect_ack(struct tx_entry *tx, struct qp *qp, bool datagram)
{
	tx->qp = datagram ? NULL : qp;
	tx->offset = 0;
	tx->plain = tx->last = true;
	tx->fetch = tx->marker = false;
}

/* The last @count requests have gone, each in an entry. */
static ALWAYS_INLINE void finish(struct qp *qp, struct peer *peer, uint32_t count, bool datagram)
{
	qp->sq.next += count;
	if (datagram) {
		shm_qp(qp)->last_entry = peer->out.position;
		requester_complete_run(qp, count);
	}
	ring_notify(peer);
}

/* There is room for it. finish() must follow. */
static ALWAYS_INLINE bool send_short(struct qp *qp, struct peer *peer, const struct ibv_send_wr *wr,
				     enum short_kind kind, const struct key **key)
{
	bool datagram = kind == SHORT_DATAGRAM, send = kind != SHORT_WRITE_WITH_IMM;
	struct ring_entry *entry;
	struct request request;
	struct send_wqe *wqe;
	struct tx_entry *tx;

	if (!read_request(&request, wr) ||
	    !(send ? is_send(request.opcode) : request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) ||
	    unlikely(request.length > inline_room(send)) ||
	    (datagram && !is_like_last_datagram(qp, wr, NULL)) || !find_source(qp, &request, key))
		return false;
	entry = ring_next_entry(peer);
	fill_header(qp, entry, &request);
	if (!send)
		fill_reth(entry, &request);
	entry->place = PLACE_INLINE;
	if (send)
		copy_small(inline_payload(&entry->packet, true), request.source, request.length);
	else
		copy_tiny(inline_payload(&entry->packet, false), request.source, request.length);
	ring_publish(peer, entry);

	/* The rest is done while that line travels. */
	tx = &peer->tx[(peer->out.position - 1) % RING_ENTRIES];
	OPAQUE(tx);
	expect_ack(tx, qp, datagram);
	tx->data_end = peer->data_head;
	wqe = record(qp, &request);
	if (!datagram)
		record_for_retry(wqe, &request, qp->requester.psn);
	if (!send)
		record_remote(wqe, &request);
	qp->requester.psn = psn_add(qp->requester.psn, 1);
	return true;
}

static ALWAYS_INLINE bool post_short(struct qp *qp, const struct ibv_send_wr *wr,
				     enum short_kind kind)
{
	struct peer *peer = shm_qp(qp)->tx_peer;
	const struct key *key = NULL;

	if (unlikely(!has_room_for_one(qp) || !send_short(qp, peer, wr, kind, &key)))
		return false;
	finish(qp, peer, 1, kind == SHORT_DATAGRAM);
	return true;
}

/* Returns the first request that it has not posted. */
static ALWAYS_INLINE struct ibv_send_wr *post_short_ones(struct qp *qp, struct ibv_send_wr *wr,
							 enum short_kind kind)
{
	struct peer *peer = shm_qp(qp)->tx_peer;
	const struct key *key = NULL;
	uint32_t first = qp->sq.tail;

	for (uint32_t room = room_at_once(qp); room && wr && send_short(qp, peer, wr, kind, &key);
	     room--)
		wr = wr->next;
	if (likely(qp->sq.tail != first))
		finish(qp, peer, qp->sq.tail - first, kind == SHORT_DATAGRAM);
	return wr;
}

/* In a stream of messages of @length, own the lines of a later one by the time that it comes. */
static void prefetch_data(const struct peer *peer, uint32_t length)
{
	uint32_t end = peer->data_head + PREFETCH_DATA_BYTES;

	for (uint32_t at = end - min(length, PREFETCH_DATA_BYTES); at != end;
	     at += min(end - at, CACHE_LINE))
		__builtin_prefetch(peer->out.ring->data + at % RING_DATA_BYTES, 1);
}

/* Any send or write that fits one packet. */
static bool post_packet(struct qp *qp, const struct request *request)
{
	bool datagram = qp->type == IBV_QPT_UD, send = is_send(request->opcode);
	uint32_t length = request->length, psn = qp->requester.psn;
	struct peer *peer = shm_qp(qp)->tx_peer;
	struct ring_entry *entry = ring_next_entry(peer);
	struct send_wqe *wqe;
	struct tx_entry *tx;

	if (length > (datagram ? mtu_bytes(qp->qpc.mtu) : RING_MAX_PAYLOAD))
		return false;
	tx = ring_reserve(peer, length, inline_room(send));
	if (!tx)
		return false;
	if (tx->place == PLACE_INLINE)
		copy_small(inline_payload(&entry->packet, send), request->source, length);
	else
		copy_to_remote(&qp->lane->copier, peer->out.ring->data + tx->place, request->source,
			       length);
	fill_header(qp, entry, request);
	if (!send)
		fill_reth(entry, request);
	entry->place = tx->place;
	ring_publish(peer, entry);

	expect_ack(tx, qp, datagram);
	peer->data_head = tx->data_end;
	wqe = record(qp, request);
	if (!datagram)
		record_for_retry(wqe, request, psn);
	if (!send)
		record_remote(wqe, request);
	qp->requester.psn = datagram ? psn_add(psn, 1) : psn_after(psn, length, qp->qpc.mtu);
	finish(qp, peer, 1, datagram);
	if (tx->place != PLACE_INLINE && entries_in_flight(peer) > 1)
		prefetch_data(peer, length);
	return true;
}

static ALWAYS_INLINE bool post_write(struct qp *qp, const struct request *request)
{
	struct peer *peer = shm_qp(qp)->tx_peer;

	if (write_takes_ring(peer, request->wr->wr.rdma.rkey, request->length)) {
		if (!post_packet(qp, request))
			return false;
		write_wake_responder(peer);
		return true;
	}
	if (qp->sq.done != qp->sq.next || !peer->files.count || !request->length ||
	    !direct_write_mapped(qp, request->wr, request->source))
		return false;
	record(qp, request);
	qp->sq.next++;
	requester_complete(qp);
	return true;
}

/* Nothing waits for a datagram's response, so a program that only sends would fill the ring. */
static ALWAYS_INLINE bool make_room(struct qp *qp)
{
	return has_room_for_one(qp) ||
	       (qp->type == IBV_QPT_UD && peer_collect(shm_qp(qp)->tx_peer) && qp->post_fast &&
		has_room_for_one(qp));
}

/* One request of any kind that has a fast way, and of at most @most bytes. */
static ALWAYS_INLINE bool post_one(struct qp *qp, const struct ibv_send_wr *wr,
				   const struct path *path, uint32_t most)
{
	const struct key *key = NULL;
	struct request request;

	if (!opcode_in(wr->opcode, (UD_OPCODES | WRITE_OPCODES) & qp->opcodes) ||
	    !read_request(&request, wr) || request.length > min(most, qp->sq.max_message) ||
	    !make_room(qp) || (qp->type == IBV_QPT_UD && !is_like_last_datagram(qp, wr, path)) ||
	    !find_source(qp, &request, &key))
		return false;
	return request.opcode == IBV_WR_RDMA_WRITE ? post_write(qp, &request)
						   : post_packet(qp, &request);
}

static NOINLINE struct ibv_send_wr *post_short_list(struct qp *qp, struct ibv_send_wr *wr)
{
	if (qp->type == IBV_QPT_UD)
		return post_short_ones(qp, wr, SHORT_DATAGRAM);
	return is_send(wr->opcode) ? post_short_ones(qp, wr, SHORT_SEND)
				   : post_short_ones(qp, wr, SHORT_WRITE_WITH_IMM);
}

static NOINLINE int post_list(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			      struct bias_slot *slot, post_send_fn *post_rest)
{
	uint32_t budget = TRANSMIT_BUDGET;

	while (wr) {
		if (wr->next && (is_send(wr->opcode) || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM))
			wr = post_short_list(qp, wr);
		if (!wr)
			break;
		if (!post_one(qp, wr, NULL, budget))
			return post_rest(qp, wr, bad_wr, slot);
		budget -= send_wqe_at(&qp->sq, qp->sq.tail - 1)->length;
		wr = wr->next;
	}
	lane_unlock(qp->lane, slot);
	return 0;
}

static ALWAYS_INLINE int post_fast(struct qp *qp, struct ibv_send_wr *wr,
				   struct ibv_send_wr **bad_wr, struct bias_slot *slot,
				   post_send_fn *post_rest, enum short_kind kind)
{
	if (unlikely(wr->next || !post_short(qp, wr, kind)))
		return post_list(qp, wr, bad_wr, slot, post_rest);
	lane_unlock(qp->lane, slot);
	return 0;
}

static NOINLINE int post_fast_write(struct qp *qp, struct ibv_send_wr *wr,
				    struct ibv_send_wr **bad_wr, struct bias_slot *slot,
				    post_send_fn *post_rest)
{
	return post_fast(qp, wr, bad_wr, slot, post_rest, SHORT_WRITE_WITH_IMM);
}

static int post_fast_rc(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			struct bias_slot *slot, post_send_fn *post_rest)
{
	if (unlikely(wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM))
		return post_fast_write(qp, wr, bad_wr, slot, post_rest);
	return post_fast(qp, wr, bad_wr, slot, post_rest, SHORT_SEND);
}

static int post_fast_ud(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			struct bias_slot *slot, post_send_fn *post_rest)
{
	return post_fast(qp, wr, bad_wr, slot, post_rest, SHORT_DATAGRAM);
}

/* Describes @wqe as ibv_post_send() would have got it. */
static ALWAYS_INLINE struct ibv_send_wr wr_of(const struct send_wqe *wqe, struct ibv_sge *sge)
{
	bool is_inline = wqe->flags & IBV_SEND_INLINE;

	*sge = (struct ibv_sge){ is_inline ? (uintptr_t)wqe->sges : wqe->sges->addr, wqe->length,
				 wqe->sges->lkey };
	return (struct ibv_send_wr){ .wr_id = wqe->wr_id,
				     .sg_list = sge,
				     .num_sge = is_inline ? 1 : wqe->num_sge,
				     .opcode = wqe->opcode,
				     .send_flags = wqe->flags,
				     .imm_data = wqe->immediate };
}

static NOINLINE bool post_built_other(struct qp *qp, const struct send_wqe *wqe)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = wr_of(wqe, &sge);

	if (qp->type == IBV_QPT_UD) {
		wr.wr.ud.remote_qpn = wqe->ud.qp_num;
		wr.wr.ud.remote_qkey = wqe->ud.qkey;
	} else {
		wr.wr.rdma.remote_addr = wqe->remote.address;
		wr.wr.rdma.rkey = wqe->remote.rkey;
	}
	return post_one(qp, &wr, &wqe->ud.path, TRANSMIT_BUDGET);
}

bool shm_post_built(struct qp *qp, const struct send_wqe *wqe)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = wr_of(wqe, &sge);

	return likely(qp->type != IBV_QPT_UD && post_short(qp, &wr, SHORT_SEND)) ||
	       post_built_other(qp, wqe);
}

void post_fast_enable(struct qp *qp, const struct packet *packet)
{
	bool datagram = qp->type == IBV_QPT_UD;
	struct packet send = *packet;

	/* A datagram's completion does not pass requester_resume(), which would report it. */
	if ((datagram ? qp->requester.watched : qp->type != IBV_QPT_RC) ||
	    qp->qpc.state != IBV_QPS_RTS || qp_hca(qp)->faults)
		return;
	send.opcode = IBV_WR_SEND;
	send.flags = packet_flags_of(qp->type);
	shm_qp(qp)->tx_prefix = packet_prefix(&send);
	qp->post_fast = datagram ? post_fast_ud : post_fast_rc;
}
