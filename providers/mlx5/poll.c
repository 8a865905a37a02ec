// SPDX-License-Identifier: BSD-2-Clause
/* The fast path of completion queues: both ways to poll, and arming. */
#include "cqe.h"
#include "util/wc_cq.h"

/* The part of an ibv_wc that follows from the opcode alone. */
struct wc_fields {
	uint8_t opcode;
	uint8_t flags;
};

#define WQE_OPCODE_MASK 0x1f

static const struct wc_fields req_wc[WQE_OPCODE_MASK + 1] = {
	[MLX5_OPCODE_SEND] = { IBV_WC_SEND, 0 },
	[MLX5_OPCODE_SEND_IMM] = { IBV_WC_SEND, IBV_WC_WITH_IMM },
	[MLX5_OPCODE_SEND_INVAL] = { IBV_WC_SEND, 0 },
	[MLX5_OPCODE_RDMA_WRITE] = { IBV_WC_RDMA_WRITE, 0 },
	[MLX5_OPCODE_RDMA_WRITE_IMM] = { IBV_WC_RDMA_WRITE, IBV_WC_WITH_IMM },
	[MLX5_OPCODE_RDMA_READ] = { IBV_WC_RDMA_READ, 0 },
	[MLX5_OPCODE_ATOMIC_CS] = { IBV_WC_COMP_SWAP, 0 },
	[MLX5_OPCODE_ATOMIC_FA] = { IBV_WC_FETCH_ADD, 0 },
};

static const struct wc_fields resp_wc[MLX5_CQE_INVALID + 1] = {
	[MLX5_CQE_RESP_WR_IMM] = { IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM },
	[MLX5_CQE_RESP_SEND] = { IBV_WC_RECV, 0 },
	[MLX5_CQE_RESP_SEND_IMM] = { IBV_WC_RECV, IBV_WC_WITH_IMM },
	[MLX5_CQE_RESP_SEND_INV] = { IBV_WC_RECV, IBV_WC_WITH_INV },
	[MLX5_CQE_RESP_ERR] = { IBV_WC_RECV, 0 },
};

static const uint8_t statuses[] = {
	[MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR] = IBV_WC_LOC_LEN_ERR,
	[MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR] = IBV_WC_LOC_QP_OP_ERR,
	[MLX5_CQE_SYNDROME_LOCAL_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
	[MLX5_CQE_SYNDROME_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
	[MLX5_CQE_SYNDROME_MW_BIND_ERR] = IBV_WC_MW_BIND_ERR,
	[MLX5_CQE_SYNDROME_BAD_RESP_ERR] = IBV_WC_BAD_RESP_ERR,
	[MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
	[MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
	[MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
	[MLX5_CQE_SYNDROME_REMOTE_OP_ERR] = IBV_WC_REM_OP_ERR,
	[MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = IBV_WC_RETRY_EXC_ERR,
	[MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = IBV_WC_RNR_RETRY_EXC_ERR,
	[MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR] = IBV_WC_REM_ABORT_ERR,
};

/*
 * Takes no lock. The second look at the cursor catches another thread having moved on meanwhile,
 * when the entry that we looked at may belong to a later pass, or to a ring that was resized away.
 */
static ALWAYS_INLINE bool cq_is_empty(const struct mlx5_cq *cq)
{
	uintptr_t cursor = __atomic_load_n(&cq->cursor, __ATOMIC_ACQUIRE);

	return !cursor_ready(cursor) && cursor == __atomic_load_n(&cq->cursor, __ATOMIC_RELAXED);
}

static ALWAYS_INLINE bool cqe_is_ok(const struct mlx5_cqe64 *cqe)
{
	return cqe_opcode(cqe) <= MLX5_CQE_RESP_SEND_INV;
}

static ALWAYS_INLINE const struct wc_fields *req_fields(const struct mlx5_cqe64 *cqe)
{
	return &req_wc[cqe->wqe_opcode & WQE_OPCODE_MASK];
}

/* The card counts bytes only for a read. */
static ALWAYS_INLINE uint32_t req_byte_len(const struct mlx5_cqe64 *cqe)
{
	if (cqe->wqe_opcode < MLX5_OPCODE_RDMA_READ)
		return 0;
	return cqe->wqe_opcode == MLX5_OPCODE_RDMA_READ ? be32toh(cqe->byte_cnt) : sizeof(uint64_t);
}

static ALWAYS_INLINE unsigned int resp_wc_flags(const struct mlx5_cqe64 *cqe)
{
	return resp_wc[cqe_opcode(cqe)].flags |
	       (cqe->flags_rqpn & htobe32(3U << 28) ? IBV_WC_GRH : 0);
}

/* An invalidated key shares the field of an immediate, but is in the host's byte order. */
static ALWAYS_INLINE uint32_t resp_imm_data(const struct mlx5_cqe64 *cqe)
{
	return cqe_opcode(cqe) == MLX5_CQE_RESP_SEND_INV ? be32toh(cqe->imm_inval_pkey)
							 : cqe->imm_inval_pkey;
}

static ALWAYS_INLINE uint32_t source_qp(const struct mlx5_cqe64 *cqe)
{
	return be32toh(cqe->flags_rqpn) & MASK_24_BITS;
}

static ALWAYS_INLINE uint8_t service_level(const struct mlx5_cqe64 *cqe)
{
	return be32toh(cqe->flags_rqpn) >> 24 & 0xf;
}

static ALWAYS_INLINE uint8_t path_bits(const struct mlx5_cqe64 *cqe)
{
	return cqe->ml_path & 0x7f;
}

/*
 * Each retire_*() frees the request's place in its queue, and returns its wr_id. Their release
 * stores pair with the acquire loads of those who post.
 */

/* Also frees the unsignalled requests before it. */
static ALWAYS_INLINE uint64_t retire_send(struct send_queue *sq, const struct mlx5_cqe64 *cqe)
{
	const struct send_slot *slot = &sq->slots[be16toh(cqe->wqe_counter) & sq->wqebb_mask];
	uint64_t wr_id = slot->wr_id;

	__atomic_store_n(&sq->completed, slot->posted, __ATOMIC_RELEASE);
	return wr_id;
}

static ALWAYS_INLINE uint64_t retire_receive(struct mlx5_qp *qp, const struct mlx5_cqe64 *cqe)
{
	struct recv_queue *rq = &qp->rq;
	uint32_t completed;
	uint64_t wr_id;

	if (qp->base.ibv.srq)
		return srq_retire(to_srq(qp->base.ibv.srq), cqe);
	completed = rq->completed;
	wr_id = rq->wr_ids[completed & rq->mask];
	__atomic_store_n(&rq->completed, completed + 1, __ATOMIC_RELEASE);
	return wr_id;
}

/* For an error, or for an entry that makes no sense, which is reported as a general error. */
static COLD void read_error_cqe(struct mlx5_qp *qp, const struct mlx5_cqe64 *cqe, struct ibv_wc *wc)
{
	enum mlx5_cqe_opcode opcode = cqe_opcode(cqe);

	*wc = (struct ibv_wc){ .status = IBV_WC_GENERAL_ERR, .vendor_err = cqe->vendor_err_synd };
	if (!qp || (opcode != MLX5_CQE_REQ_ERR && opcode != MLX5_CQE_RESP_ERR)) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "mlx5: a CQE with opcode %u for user index %u "
			     "matches no request",
			     opcode, be32toh(cqe->srqn_uidx) & MASK_24_BITS);
		return;
	}
	if (cqe->syndrome < ARRAY_SIZE(statuses) && statuses[cqe->syndrome])
		wc->status = statuses[cqe->syndrome];
	wc->qp_num = qp->base.ibv.qp_num;
	wc->opcode = opcode == MLX5_CQE_REQ_ERR ? req_fields(cqe)->opcode : IBV_WC_RECV;
	wc->wr_id =
		opcode == MLX5_CQE_REQ_ERR ? retire_send(&qp->sq, cqe) : retire_receive(qp, cqe);
	anyverbs_explain_completion(qp->base.ibv.context, wc->qp_num, wc->status, wc->vendor_err);
}

static ALWAYS_INLINE void read_completion(struct mlx5_cq *cq, const struct mlx5_cqe64 *cqe,
					  struct ibv_wc *wc)
{
	struct mlx5_qp *qp = cqe_qp(cq, cqe);

	if (unlikely(!qp || !cqe_is_ok(cqe))) {
		read_error_cqe(qp, cqe, wc);
		return;
	}
	wc->status = IBV_WC_SUCCESS;
	wc->vendor_err = 0;
	wc->qp_num = qp->base.ibv.qp_num;
	if (cqe_opcode(cqe) == MLX5_CQE_REQ) {
		const struct wc_fields *fields = req_fields(cqe);

		wc->opcode = fields->opcode;
		wc->wc_flags = fields->flags;
		wc->byte_len = req_byte_len(cqe);
		wc->wr_id = retire_send(&qp->sq, cqe);
	} else {
		wc->opcode = resp_wc[cqe_opcode(cqe)].opcode;
		wc->wc_flags = resp_wc_flags(cqe);
		wc->byte_len = be32toh(cqe->byte_cnt);
		wc->imm_data = resp_imm_data(cqe);
		wc->src_qp = source_qp(cqe);
		wc->pkey_index = 0;
		wc->slid = be16toh(cqe->slid);
		wc->sl = service_level(cqe);
		wc->dlid_path_bits = path_bits(cqe);
		wc->wr_id = retire_receive(qp, cqe);
	}
}

/* The next completion, or NULL. The card may not reuse it before update_cons_index(). */
static ALWAYS_INLINE const struct mlx5_cqe64 *next_cqe(struct mlx5_cq *cq)
{
	uintptr_t cursor = cq->cursor;
	uint32_t cons_index = cq->cons_index + 1;
	uintptr_t next = cursor + sizeof(struct mlx5_cqe64);

	if (!cursor_ready(cursor))
		return NULL;
	after_owner_check();
	if (unlikely(!(cons_index & (cq->entries - 1))))
		next = (uintptr_t)cq->ring | (~cursor & MLX5_CQE_OWNER_MASK);
	cq_advance(cq, cons_index, next);
	return cursor_cqe(cursor);
}

/* Apart, so that an empty poll saves no registers. */
static NOINLINE int poll_cqes(struct mlx5_cq *cq, int wanted, struct ibv_wc *restrict wc)
{
	const struct mlx5_cqe64 *cqe;
	int count;

	lock_acquire(&cq->lock);
	for (count = 0; count < wanted && (cqe = next_cqe(cq)); count++)
		read_completion(cq, cqe, wc++);
	update_cons_index(cq->dbrec, cq->cons_index);
	lock_release(&cq->lock);
	return count;
}

int mlx5_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	return cq_is_empty(to_cq(cq)) ? 0 : poll_cqes(to_cq(cq), num_entries, wc);
}

static struct mlx5_cq *from_ex(struct ibv_cq_ex *ex)
{
	return to_cq(ibv_cq_ex_to_cq(ex));
}

static COLD void set_current_error(struct ibv_cq_ex *ex, struct mlx5_qp *qp,
				   const struct mlx5_cqe64 *cqe)
{
	struct ibv_wc wc;

	read_error_cqe(qp, cqe, &wc);
	ex->status = wc.status;
	ex->wr_id = wc.wr_id;
}

static ALWAYS_INLINE int next_poll(struct ibv_cq_ex *ex)
{
	struct mlx5_cq *cq = from_ex(ex);
	const struct mlx5_cqe64 *cqe = next_cqe(cq);
	struct mlx5_qp *qp;

	if (!cqe)
		return ENOENT;
	cq->current = cqe;
	qp = cqe_qp(cq, cqe);
	ex->status = IBV_WC_SUCCESS;
	if (unlikely(!qp || !cqe_is_ok(cqe)))
		set_current_error(ex, qp, cqe);
	else if (cqe_opcode(cqe) == MLX5_CQE_REQ)
		ex->wr_id = retire_send(&qp->sq, cqe);
	else
		ex->wr_id = retire_receive(qp, cqe);
	return 0;
}

static NOINLINE int lock_and_poll(struct ibv_cq_ex *ex)
{
	int error;

	lock_acquire(&from_ex(ex)->lock);
	error = next_poll(ex);
	if (error)
		lock_release(&from_ex(ex)->lock);
	return error;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	if (unlikely(attr->comp_mask))
		return wc_cq_refuse_attr(attr);
	return cq_is_empty(from_ex(ex)) ? ENOENT : lock_and_poll(ex);
}

static void end_poll(struct ibv_cq_ex *ex)
{
	struct mlx5_cq *cq = from_ex(ex);

	update_cons_index(cq->dbrec, cq->cons_index);
	lock_release(&cq->lock);
}

#define DEFINE_READER(type, name, value)                             \
	static type read_##name(struct ibv_cq_ex *ex)                \
	{                                                            \
		const struct mlx5_cqe64 *cqe = from_ex(ex)->current; \
		return value;                                        \
	}

DEFINE_READER(enum ibv_wc_opcode, opcode,
	      cqe_is_req(cqe) ? req_fields(cqe)->opcode : resp_wc[cqe_opcode(cqe)].opcode)
DEFINE_READER(unsigned int, wc_flags, cqe_is_req(cqe) ? req_fields(cqe)->flags : resp_wc_flags(cqe))
DEFINE_READER(uint32_t, byte_len, cqe_is_req(cqe) ? req_byte_len(cqe) : be32toh(cqe->byte_cnt))
DEFINE_READER(uint32_t, vendor_err, cqe_is_ok(cqe) ? 0 : cqe->vendor_err_synd)
DEFINE_READER(uint32_t, qp_num, be32toh(cqe->sop_drop_qpn) & MASK_24_BITS)
DEFINE_READER(__be32, imm_data, resp_imm_data(cqe))
DEFINE_READER(uint32_t, src_qp, source_qp(cqe))
DEFINE_READER(uint32_t, slid, be16toh(cqe->slid))
DEFINE_READER(uint8_t, sl, service_level(cqe))
DEFINE_READER(uint8_t, dlid_path_bits, path_bits(cqe))
DEFINE_READER(uint64_t, completion_ts, be64toh(cqe->timestamp))

void mlx5_init_polling(struct ibv_cq_ex *ex)
{
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_wc_flags = read_wc_flags;
	ex->read_byte_len = read_byte_len;
	ex->read_vendor_err = read_vendor_err;
	ex->read_qp_num = read_qp_num;
	ex->read_imm_data = read_imm_data;
	ex->read_src_qp = read_src_qp;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
}

/*
 * The card learns how far we have read, and fires at once if it has written further. It tells a
 * new request from a repeated one by the count of events that we have seen.
 */
int mlx5_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct mlx5_cq *cq = to_cq(ibv);
	uint32_t request = (__atomic_load_n(&cq->arm_sn, __ATOMIC_RELAXED) & 3) << CQ_ARM_SN_SHIFT |
			   (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : 0) |
			   (__atomic_load_n(&cq->cons_index, __ATOMIC_RELAXED) & MASK_24_BITS);
	const __be32 words[2] = { htobe32(request), htobe32(cq->cqn) };

	__atomic_store_n(&cq->dbrec->arm, words[0], __ATOMIC_RELAXED);
	before_doorbell();
	write_doorbell(cq->doorbell, words);
	after_doorbell();
	return 0;
}

void mlx5_cq_event(struct ibv_cq *cq)
{
	__atomic_fetch_add(&to_cq(cq)->arm_sn, 1, __ATOMIC_RELAXED);
}
