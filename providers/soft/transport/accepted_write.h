/* SPDX-License-Identifier: BSD-2-Clause */
/* The responder's part of a write whose bytes a link places itself, several at a time. */
#ifndef SOFT_TRANSPORT_ACCEPTED_WRITE_H
#define SOFT_TRANSPORT_ACCEPTED_WRITE_H

#include "providers/soft/transport/responder.h"

/* A responder as it was before a packet, and what that packet's completion needs. */
struct accepted_write {
	struct responder *responder;
	const struct recv_wqe *receive; /* that immediate data has taken, or NULL */
	uint32_t immediate;
	uint32_t length;
	bool solicited;
	uint64_t messages;
	uint64_t bytes;
	uint32_t psn;
	uint32_t offset;
	bool in_message;
};

/* Whether the QP takes a write with a good key and PSN, with no event and no fault. */
static ALWAYS_INLINE bool responder_allows_write(const struct responder *responder,
						 const struct hca *hca)
{
	const struct qp_context *qpc = responder->qpc;

	return qpc->established && qpc->state != IBV_QPS_ERR && !hca->faults &&
	       qpc->access & IBV_ACCESS_REMOTE_WRITE;
}

/* Of a write with immediate data, which has taken @receive. */
static ALWAYS_INLINE void responder_complete_write(struct responder *responder,
						   const struct recv_wqe *receive, uint32_t length,
						   uint32_t immediate, bool solicited)
{
	struct ibv_wc *wc = responder_report(responder, receive->wr_id, IBV_WC_SUCCESS, length);

	wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	wc->wc_flags = IBV_WC_WITH_IMM;
	wc->imm_data = immediate;
	cq_commit(responder->cq, solicited);
}

/*
 * If @packet is of a plain write, or all of one with immediate data, and only unmapped memory can
 * fail it, this counts it as done and returns where its bytes go. One of the next two then follows,
 * in the same hold of the lane. Otherwise it returns NULL.
 */
void *responder_accept_write(struct responder *responder, const struct lane *lane,
			     const struct packet *packet, struct accepted_write *accepted);
/* Its bytes are in place. */
void responder_finish_write(const struct accepted_write *accepted);
/* For a packet whose bytes could not be placed after all. The latest comes first. */
void responder_take_back(const struct accepted_write *accepted);

#endif
