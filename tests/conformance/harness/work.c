// SPDX-License-Identifier: BSD-2-Clause
/* Builds and posts work requests, and polls completions, through either API. */
#include "runner.h"

struct ibv_sge sge_of(struct buffer buffer)
{
	return (struct ibv_sge){ buffer.address, buffer.length, buffer.lkey };
}

struct work send_of(uint64_t id, struct buffer local)
{
	return (struct work){
		.wr = { .wr_id = id,
			.num_sge = local.length > 0,
			.opcode = IBV_WR_SEND,
			.send_flags = IBV_SEND_SIGNALED },
		.sge = { sge_of(local) },
	};
}

struct work rdma_of(enum ibv_wr_opcode opcode, uint64_t id, struct buffer local,
		    struct buffer remote)
{
	struct work work = send_of(id, local);

	work.wr.opcode = opcode;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		work.wr.wr.atomic.remote_addr = remote.address;
		work.wr.wr.atomic.rkey = remote.rkey;
		work.wr.wr.atomic.compare_add = 1;
	} else {
		work.wr.wr.rdma.remote_addr = remote.address;
		work.wr.wr.rdma.rkey = remote.rkey;
	}
	return work;
}

struct work write_of(uint64_t id, struct buffer local, struct buffer remote)
{
	return rdma_of(IBV_WR_RDMA_WRITE, id, local, remote);
}

struct work read_of(uint64_t id, struct buffer local, struct buffer remote)
{
	return rdma_of(IBV_WR_RDMA_READ, id, local, remote);
}

struct work add_of(uint64_t id, struct buffer local, struct buffer remote, uint64_t addend)
{
	struct work work = rdma_of(IBV_WR_ATOMIC_FETCH_AND_ADD, id, local, remote);

	work.wr.wr.atomic.compare_add = addend;
	return work;
}

struct work swap_of(uint64_t id, struct buffer local, struct buffer remote, uint64_t compare,
		    uint64_t swap)
{
	struct work work = rdma_of(IBV_WR_ATOMIC_CMP_AND_SWP, id, local, remote);

	work.wr.wr.atomic.compare_add = compare;
	work.wr.wr.atomic.swap = swap;
	return work;
}

struct work with_flags(struct work work, unsigned int flags)
{
	work.wr.send_flags |= flags;
	return work;
}

struct work with_immediate(struct work work, uint32_t value)
{
	work.wr.opcode =
		work.wr.opcode == IBV_WR_SEND ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
	work.wr.imm_data = htobe32(value);
	return work;
}

struct work with_pieces(struct work work, const struct buffer *pieces, int count)
{
	MUST(count <= MAX_PIECES);
	work.wr.num_sge = count;
	for (int i = 0; i < count; i++)
		work.sge[i] = sge_of(pieces[i]);
	return work;
}

struct work unsignalled(struct work work)
{
	work.wr.send_flags &= ~IBV_SEND_SIGNALED;
	return work;
}

struct ibv_send_wr *chain(const struct qp *qp, struct work *works, int count)
{
	for (int i = 0; i < count; i++) {
		struct ibv_send_wr *wr = &works[i].wr;

		wr->sg_list = works[i].sge;
		wr->next = i + 1 < count ? &works[i + 1].wr : NULL;
		wr->qp_type.xrc.remote_srqn = qp->peer_srq_number;
		if (qp->ah) {
			wr->wr.ud.ah = qp->ah;
			wr->wr.ud.remote_qpn = qp->peer_number;
			wr->wr.ud.remote_qkey =
				wr->wr.ud.remote_qkey ? wr->wr.ud.remote_qkey : QKEY;
		}
	}
	return &works[0].wr;
}

/* Returns whether the request takes data. */
static bool build_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	uint64_t address = wr->wr.rdma.remote_addr;
	uint32_t rkey = wr->wr.rdma.rkey;

	switch (wr->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		return true;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		return true;
	case IBV_WR_SEND_WITH_INV:
		ibv_wr_send_inv(qp, wr->invalidate_rkey);
		return true;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, rkey, address);
		return true;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, rkey, address, wr->imm_data);
		return true;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, rkey, address);
		return true;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					wr->wr.atomic.compare_add);
		return true;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				      wr->wr.atomic.compare_add, wr->wr.atomic.swap);
		return true;
	case IBV_WR_BIND_MW:
		ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
		return false;
	case IBV_WR_LOCAL_INV:
		ibv_wr_local_inv(qp, wr->invalidate_rkey);
		return false;
	case IBV_WR_ATOMIC_WRITE:
		ibv_wr_atomic_write(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				    &wr->wr.atomic.compare_add);
		return false;
	case IBV_WR_FLUSH:
		ibv_wr_flush(qp, rkey, address, wr->sg_list->length, IBV_FLUSH_GLOBAL,
			     IBV_FLUSH_RANGE);
		return false;
	default:
		give_up("no builder for opcode %d", wr->opcode);
	}
}

static void build_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;
	struct ibv_data_buf pieces[MAX_PIECES] = { 0 };

	if (!(wr->send_flags & IBV_SEND_INLINE)) {
		if (wr->num_sge == 1)
			ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
		else
			ibv_wr_set_sge_list(qp, wr->num_sge, sge);
		return;
	}
	for (int i = 0; i < wr->num_sge; i++)
		pieces[i] = (struct ibv_data_buf){ (void *)(uintptr_t)sge[i].addr, sge[i].length };
	if (wr->num_sge == 1)
		ibv_wr_set_inline_data(qp, pieces->addr, pieces->length);
	else
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
}

int try_post_all(const struct qp *qp, struct work *works, int count)
{
	struct ibv_send_wr *wr = chain(qp, works, count), *bad;
	struct ibv_qp_ex *builder;

	if (!qp->post_wr)
		return ibv_post_send(qp->ibv, wr, &bad);
	builder = MUST(ibv_qp_to_qp_ex(qp->ibv));
	ibv_wr_start(builder);
	for (; wr; wr = wr->next) {
		bool takes_data;

		builder->wr_id = wr->wr_id;
		builder->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
		takes_data = build_operation(builder, wr);
		if (qp->ah)
			ibv_wr_set_ud_addr(builder, qp->ah, qp->peer_number, wr->wr.ud.remote_qkey);
		if (qp->ibv->qp_type == IBV_QPT_XRC_SEND)
			ibv_wr_set_xrc_srqn(builder, qp->peer_srq_number);
		if (takes_data)
			build_data(builder, wr);
	}
	return ibv_wr_complete(builder);
}

static REMOTE(int, post_at, struct qp, qp, struct work, work)
{
	return try_post_all(&qp, &work, 1);
}

int try_post(const struct qp *qp, struct work work)
{
	return post_at(end_of(*qp), *qp, work);
}

static REMOTE(int, post_recv_at, struct qp, qp, struct work, work)
{
	struct ibv_recv_wr wr = { work.wr.wr_id, NULL, work.sge, work.wr.num_sge }, *bad;

	return qp.srq ? ibv_post_srq_recv(qp.srq, &wr, &bad) : ibv_post_recv(qp.ibv, &wr, &bad);
}

int try_post_recv(const struct qp *qp, uint64_t id, const struct buffer *pieces, int count)
{
	struct work work = { .wr.wr_id = id };

	/* Hardware reads a length of zero as 2 GiB, so an empty buffer is no entry at all. */
	if (count == 1 && !pieces->length)
		count = 0;
	return post_recv_at(end_of(*qp), *qp, with_pieces(work, pieces, count));
}

static void read_current(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
	*wc = (struct ibv_wc){ .wr_id = cq->wr_id, .status = cq->status };
	wc->qp_num = ibv_wc_read_qp_num(cq);
	if (wc->status != IBV_WC_SUCCESS) {
		wc->vendor_err = ibv_wc_read_vendor_err(cq);
		return;
	}
	wc->opcode = ibv_wc_read_opcode(cq);
	wc->byte_len = ibv_wc_read_byte_len(cq);
	wc->wc_flags = ibv_wc_read_wc_flags(cq);
	if (wc->wc_flags & IBV_WC_WITH_IMM)
		wc->imm_data = ibv_wc_read_imm_data(cq);
	if (wc->wc_flags & IBV_WC_WITH_INV)
		wc->invalidated_rkey = ibv_wc_read_invalidated_rkey(cq);
	if (wc->opcode & IBV_WC_RECV) {
		wc->src_qp = ibv_wc_read_src_qp(cq);
		wc->slid = ibv_wc_read_slid(cq);
		wc->sl = ibv_wc_read_sl(cq);
		wc->dlid_path_bits = ibv_wc_read_dlid_path_bits(cq);
	}
}

bool try_poll(struct ibv_cq *cq, struct ibv_wc *wc)
{
	struct ibv_cq_ex *extended = (struct ibv_cq_ex *)cq;
	struct ibv_poll_cq_attr attr = { 0 };
	int result;

	if (!options.poll_ex) {
		result = ibv_poll_cq(cq, 1, wc);
		MUST(result == 0 || result == 1);
		return result;
	}
	result = ibv_start_poll(extended, &attr);
	if (result == ENOENT)
		return false;
	OK(result);
	read_current(extended, wc);
	ibv_end_poll(extended);
	return true;
}

struct polled {
	bool found;
	struct ibv_wc wc;
};

static REMOTE(struct polled, poll_at, struct ibv_cq *, cq, bool, must_come)
{
	uint64_t until = must_come ? deadline() : quiet_deadline();
	struct polled polled = { 0 };

	do
		polled.found = try_poll(cq, &polled.wc);
	while (!polled.found && keep_waiting(until));
	return polled;
}

struct ibv_wc next_completion(struct end *end, struct ibv_cq *cq)
{
	struct polled polled = poll_at(end, cq, true);

	if (!polled.found)
		give_up("no completion came at the %s end", end == near ? "near" : "far");
	return polled.wc;
}

bool try_completion(struct end *end, struct ibv_cq *cq, struct ibv_wc *wc)
{
	struct polled polled = poll_at(end, cq, false);

	*wc = polled.wc;
	return polled.found;
}

struct ibv_wc expect_completion(const struct qp *qp, struct ibv_cq *cq, uint64_t id,
				enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion(end_of(*qp), cq);

	if (wc.wr_id == id && wc.status != status && wc.status && status)
		complain("request %llu failed with \"%s\", not \"%s\"", (unsigned long long)id,
			 ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	else if (wc.wr_id != id || wc.status != status)
		give_up("request %llu completed with \"%s\"; expected %llu with \"%s\"",
			(unsigned long long)wc.wr_id, ibv_wc_status_str(wc.status),
			(unsigned long long)id, ibv_wc_status_str(status));
	EQUAL(wc.qp_num, qp->number);
	return wc;
}

void(expect_nothing)(struct end *end, struct ibv_cq *cq)
{
	struct ibv_wc wc;

	if (try_completion(end, cq, &wc))
		give_up("request %llu completed with \"%s\"; expected nothing",
			(unsigned long long)wc.wr_id, ibv_wc_status_str(wc.status));
}

void(expect_delivery)(const struct qp *from, const struct qp *to)
{
	const uint64_t id = 0xde11;
	struct buffer inbox = inbox_new(end_of(*to), 24);

	post_recv(to, id, inbox);
	succeed(from, send_of(id, buffer_filled(end_of(*from), 24, 77)));
	EQUAL(received(to, id).byte_len, inbox.length);
	expect_pattern(payload(inbox), 77);
}
