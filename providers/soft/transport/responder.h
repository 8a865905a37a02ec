/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiving half of a QP, whatever the link. Nothing in a packet is trusted. */
#ifndef SOFT_TRANSPORT_RESPONDER_H
#define SOFT_TRANSPORT_RESPONDER_H

#include "providers/soft/abi/packet.h"
#include "providers/soft/abi/xrc.h"
#include "providers/soft/queues/cq.h"
#include "providers/soft/queues/recv_queue.h"

struct responder;

/* What its owner, a QP or an XRC domain, does about a change. */
struct responder_ops {
	/* Moves to IBV_QPS_ERR, and flushes. */
	void (*fail)(struct responder *responder);
	/* Optional: qpc->established has been set. */
	void (*established)(struct responder *responder);
};

/* It runs under its CQ's lane. */
struct responder {
	struct qp_context *qpc;
	_Atomic uint32_t *expected_psn;
	struct recv_queue *rq;
	struct cq *cq;
	uint64_t messages;
	uint64_t bytes;

	/* The message that it is in the middle of. */
	struct recv_wqe *wqe; /* a copy of the receive that it took */
	uint32_t offset;
	uint8_t opcode;
	bool in_message;
	bool has_wqe;

	uint8_t type; /* enum ibv_qp_type */
	uint32_t opcodes;
	uint32_t usual_opcodes; /* the same, but 0 for --expect-traffic and the checker */
	uint32_t pd;
	uint32_t qkey;
	const struct responder_ops *ops;
	struct ibv_qp *handle; /* for events and reasons; an XRC receive QP may have none here */
	uint64_t read_bytes;   /* of bytes, those that RDMA reads moved between hosts */
};

/*
 * Carries out @packet, which the link knows to come from QP @source. @payload holds packet->length
 * bytes, or takes what is fetched. One-sided work on memory that the program has unmapped fails,
 * at the price of a system call. Returns a response.
 */
uint32_t responder_receive(struct responder *responder, const struct packet *packet,
			   uint32_t source, void *payload);
/*
 * Fetches bytes for an RDMA read that was accepted in @pd, with the same checks. Returns a
 * response. A NAK for a @duplicate does no harm to the QP.
 */
uint32_t responder_read(struct responder *responder, struct lane *lane, uint32_t pd, uint32_t rkey,
			uint64_t address, uint32_t length, void *target, bool duplicate);
/* Ends the message that it is in the middle of, and flushes that message's receive. */
void responder_abort_message(struct responder *responder);

/* The one-sided operations that it carries out, as enum ibv_access_flags. */
uint32_t responder_rights(const struct responder *responder);
/* The right that @opcode needs of both key and QP, or 0. */
uint32_t opcode_right(unsigned int opcode);
/* Returns the value that was there. @word is aligned. */
uint64_t atomic_apply(unsigned int opcode, void *word, uint64_t first, uint64_t second);

static inline bool type_is_reliable(unsigned int type)
{
	return type != IBV_QPT_UC && type != IBV_QPT_UD;
}

static inline uint32_t responder_psn(const struct responder *responder)
{
	return atomic_load_explicit(responder->expected_psn, memory_order_relaxed);
}

static inline void responder_set_psn(struct responder *responder, uint32_t psn)
{
	atomic_store_explicit(responder->expected_psn, psn, memory_order_relaxed);
}

static inline void responder_begin_packet(struct responder *responder, const struct packet *packet)
{
	if (!(packet->flags & PACKET_FIRST))
		return;
	responder->offset = 0;
	responder->in_message = false;
	responder->opcode = packet->opcode;
}

static inline void responder_end_packet(struct responder *responder, const struct packet *packet)
{
	responder->offset += packet->length;
	responder->in_message = !(packet->flags & PACKET_LAST);
	responder->messages += !responder->in_message;
	responder->bytes += packet->length;
	responder_set_psn(responder, psn_after(packet->psn, packet->length, responder->qpc->mtu));
}

/* Begins a receive's completion. The caller adds what else it knows, and calls cq_commit(). */
static ALWAYS_INLINE struct ibv_wc *responder_report(struct responder *responder, uint64_t wr_id,
						     enum ibv_wc_status status, uint32_t length)
{
	struct cqe *entry = cq_reserve(responder->cq);

	entry->wc = (struct ibv_wc){
		.wr_id = wr_id,
		.status = status,
		.opcode = IBV_WC_RECV,
		.byte_len = length,
		.qp_num = atomic_load_explicit(&responder->qpc->number, memory_order_relaxed),
		.src_qp = atomic_load_explicit(&responder->qpc->dest_qp_num, memory_order_relaxed),
	};
	entry->freed = &responder->rq->freed;
	entry->slots = 1;
	return &entry->wc;
}

static inline void responder_flush_receive(struct responder *responder, uint64_t wr_id)
{
	responder_report(responder, wr_id, IBV_WC_WR_FLUSH_ERR, 0);
	cq_commit(responder->cq, true);
}

#endif
