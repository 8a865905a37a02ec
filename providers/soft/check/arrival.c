// SPDX-License-Identifier: BSD-2-Clause
/* What the checker does with each request that arrives, and the rule too-many-reads. */
#include "providers/soft/abi/check_fetches.h"
#include "providers/soft/check/regions.h"
#include "providers/soft/check/sanitizers.h"
#include "providers/soft/check/writes.h"

static struct lane *lane_of(const struct responder *responder)
{
	return responder->cq->member.lane;
}

/* Whether the responder will look at its keys, or drop it first. */
static bool is_expected(const struct responder *responder, const struct packet *packet)
{
	if (responder->type == IBV_QPT_UD)
		return packet->deth.qkey == responder->qkey;
	return packet->psn == responder_psn(responder) ||
	       (responder->type == IBV_QPT_UC && packet->flags & PACKET_FIRST);
}

static void inspect_receive(const struct responder *responder, const struct packet *packet,
			    struct iov_list *written)
{
	const struct recv_queue *rq = responder->rq;
	const struct recv_wqe *wqe =
		responder->has_wqe ? responder->wqe : recv_wqe_at(rq, rq->head);
	uint32_t offset = packet->flags & PACKET_FIRST ? 0 : responder->offset;
	struct lane *lane = lane_of(responder);
	uint32_t left = packet->length;
	struct ibv_sge parts[MAX_SGES];
	struct finding finding;
	int count = 0;

	if (!responder->has_wqe && rq->head == rq->tail)
		return;
	finding = (struct finding){
		.qp_num = responder->qpc->number,
		.has_wr_id = true,
		.wr_id = wqe->wr_id,
		.stacks = { { "posted", receive_stack(responder, rq->head - responder->has_wqe) } },
	};
	for (const struct ibv_sge *sge = wqe->sges; left && sge < wqe->sges + wqe->num_sge; sge++) {
		uint32_t skipped = min(offset, sge->length);
		struct ibv_sge part = { sge->addr + skipped, min(left, sge->length - skipped),
					sge->lkey };

		offset -= skipped;
		left -= part.length;
		if (!part.length)
			continue;
		region_check_key(lane->hca, &part, &finding, "a receive");
		region_check_mapping(lane->hca, &part, &finding, "a receive");
		parts[count++] = part;
	}
	if (left || !count ||
	    sg_list_resolve(written, lane, rq->pd, IBV_ACCESS_LOCAL_WRITE, parts, 0,
			    packet->length))
		written->count = 0;
	sanitizers_check(written->iov, written->count, true);
}

static void inspect_one_sided(const struct responder *responder, const struct packet *packet,
			      struct iov_list *written)
{
	bool reads = packet->opcode == IBV_WR_RDMA_READ;
	/* Between hosts a read's bytes are fetched later. */
	const struct ibv_sge range = { packet->reth.address,
				       reads ? packet->reth.remaining : packet->length,
				       packet->reth.rkey };
	const struct finding finding = { .qp_num = responder->qpc->number };
	uint32_t right = opcode_right(packet->opcode);
	struct lane *lane = lane_of(responder);
	bool locked = rkey_lock(lane->hca, range.lkey);
	const struct key *key = key_find(lane->directory, range.lkey, responder->pd, right,
					 range.addr, max(range.length, packet->reth.remaining));

	if (key && right & responder_rights(responder) &&
	    (!key->qp_num || key->qp_num == finding.qp_num)) {
		region_check_mapping(lane->hca, &range, &finding,
				     reads ? "a peer's read" : "a peer's write or atomic");
		written->iov[0] = (struct iovec){ key_host(key, range.addr), range.length };
		written->count = !reads;
		sanitizers_check(written->iov, 1, !reads);
	}
	rkey_unlock(lane->hca, locked);
}

static void check_fetch_count(const struct responder *responder, const struct packet *packet,
			      uint32_t source)
{
	const struct checked_qp *qp = to_checked_qp(responder->handle);
	bool counted = (packet->immediate & ~FETCH_COUNT_MASK) == FETCH_COUNT_MARK;
	uint32_t count = counted ? packet->immediate & FETCH_COUNT_MASK : 1;
	uint32_t allowed = responder->qpc->max_dest_rd_atomic;

	if (count > allowed)
		finding_raise(&(struct finding){ .rule = RULE_TOO_MANY_READS,
						 .qp_num = responder->qpc->number,
						 .stacks = { { "connected",
							       qp ? qp->connected : NULL } } },
			      "QP %u has at least %u reads and atomics outstanding, but "
			      "max_dest_rd_atomic is %u here; its max_rd_atomic must be no more "
			      "than that",
			      source, count, allowed);
}

static bool is_to_shuffle(const struct responder *responder, const struct packet *packet)
{
	return checker_of(lane_of(responder)->hca)->setting.shuffle &&
	       packet->flags & PACKET_LAST && packet->mtu == responder->qpc->mtu &&
	       opcode_in(packet->opcode, OPCODE_BIT(RDMA_WRITE) | SEND_OPCODES) &&
	       choose(&to_checked_cq(responder->cq)->random) % 2;
}

uint32_t check_receive(struct responder *responder, const struct packet *packet, uint32_t source,
		       void *payload)
{
	struct iov_list written;
	uint32_t response;

	written.count = 0;
	if (is_expected(responder, packet)) {
		if (opcode_in(packet->opcode, SEND_OPCODES))
			inspect_receive(responder, packet, &written);
		else if (opcode_right(packet->opcode))
			inspect_one_sided(responder, packet, &written);
		if (opcode_in(packet->opcode, FETCH_OPCODES) && packet->flags & PACKET_FIRST)
			check_fetch_count(responder, packet, source);
	}
	/* Before and after, since another lane may post or start a request in between. */
	writes_note(&written);
	if (is_to_shuffle(responder, packet))
		write_end_first(lane_of(responder), &written, payload);
	response = responder_receive(responder, packet, source, payload);
	writes_note(&written);
	/* Not from the post on: a program may know that its peer cannot be sending yet. */
	if (!response && written.count && opcode_in(packet->opcode, SEND_OPCODES))
		sanitizers_poison(&written, (struct awaited_completion){
						    responder->cq, responder->wqe->wr_id, true });
	/* So the next one comes here too. */
	responder->usual_opcodes = 0;
	return response;
}

/*
 * Its bytes land later in this hold of the lane, and are not noted again. So no other lane may be
 * posting from them. --expect-traffic must see the first bytes, and a window needs its lock.
 */
bool check_batched_write(struct responder *responder, const struct packet *packet)
{
	const struct lane *lane = lane_of(responder);
	const struct key_private *key = key_private(lane->hca, packet->reth.rkey);
	struct iov_list written;

	if (packet->opcode != IBV_WR_RDMA_WRITE || checker_of(lane->hca)->setting.shuffle ||
	    checked_contexts > 1 || lane->lanes->count > 1 || !responder->bytes || !key ||
	    key->window_pd)
		return false;
	written.count = 0;
	inspect_one_sided(responder, packet, &written);
	writes_note(&written);
	return true;
}
