// SPDX-License-Identifier: BSD-2-Clause
/* The fast path of completion queues: both ways to poll, and arming. */
#include "cqe.h"
#include "util/wc_cq.h"

/* The part of an ibv_wc that follows from the kind of completion alone. */
struct meaning {
	uint8_t opcode;
	uint8_t flags;
};

#define WQE_OPCODE_MASK 0x1f

static const struct meaning sent[WQE_OPCODE_MASK + 1] = {
	[WQE_SEND] = { IBV_WC_SEND, 0 },
	[WQE_SEND_IMMEDIATE] = { IBV_WC_SEND, IBV_WC_WITH_IMM },
	[WQE_SEND_INVALIDATE] = { IBV_WC_SEND, 0 },
	[WQE_WRITE] = { IBV_WC_RDMA_WRITE, 0 },
	[WQE_WRITE_IMMEDIATE] = { IBV_WC_RDMA_WRITE, IBV_WC_WITH_IMM },
	[WQE_READ] = { IBV_WC_RDMA_READ, 0 },
	[WQE_COMPARE_SWAP] = { IBV_WC_COMP_SWAP, 0 },
	[WQE_FETCH_ADD] = { IBV_WC_FETCH_ADD, 0 },
};

static const struct meaning received[CQE_UNUSED + 1] = {
	[CQE_RECEIVED_WRITE] = { IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM },
	[CQE_RECEIVED] = { IBV_WC_RECV, 0 },
	[CQE_RECEIVED_IMMEDIATE] = { IBV_WC_RECV, IBV_WC_WITH_IMM },
	[CQE_RECEIVED_INVALIDATE] = { IBV_WC_RECV, IBV_WC_WITH_INV },
	[CQE_RECEIVE_FAILED] = { IBV_WC_RECV, 0 },
};

static const uint8_t statuses[] = {
	[SYNDROME_LOCAL_LENGTH] = IBV_WC_LOC_LEN_ERR,
	[SYNDROME_LOCAL_OPERATION] = IBV_WC_LOC_QP_OP_ERR,
	[SYNDROME_LOCAL_PROTECTION] = IBV_WC_LOC_PROT_ERR,
	[SYNDROME_FLUSHED] = IBV_WC_WR_FLUSH_ERR,
	[SYNDROME_BIND] = IBV_WC_MW_BIND_ERR,
	[SYNDROME_BAD_RESPONSE] = IBV_WC_BAD_RESP_ERR,
	[SYNDROME_LOCAL_ACCESS] = IBV_WC_LOC_ACCESS_ERR,
	[SYNDROME_REMOTE_REQUEST] = IBV_WC_REM_INV_REQ_ERR,
	[SYNDROME_REMOTE_ACCESS] = IBV_WC_REM_ACCESS_ERR,
	[SYNDROME_REMOTE_OPERATION] = IBV_WC_REM_OP_ERR,
	[SYNDROME_RETRIES] = IBV_WC_RETRY_EXC_ERR,
	[SYNDROME_RNR_RETRIES] = IBV_WC_RNR_RETRY_EXC_ERR,
	[SYNDROME_REMOTE_ABORT] = IBV_WC_REM_ABORT_ERR,
};

/*
 * Takes no lock. The second look at the cursor catches another thread having moved on meanwhile,
 * when the entry that we looked at may belong to a later lap, or to a ring that was resized away.
 */
static ALWAYS_INLINE bool surely_empty(const struct mlx5_cq *cq)
{
	uintptr_t cursor = __atomic_load_n(&cq->cursor, __ATOMIC_ACQUIRE);

	return !cursor_ready(cursor) && cursor == __atomic_load_n(&cq->cursor, __ATOMIC_RELAXED);
}

static ALWAYS_INLINE bool succeeded(const struct cqe *cqe)
{
	return cqe_kind(cqe) <= CQE_RECEIVED_INVALIDATE;
}

static ALWAYS_INLINE const struct meaning *sent_meaning(const struct cqe *cqe)
{
	return &sent[cqe->wqe_opcode & WQE_OPCODE_MASK];
}

/* The card counts bytes only for a read. */
static ALWAYS_INLINE uint32_t sent_length(const struct cqe *cqe)
{
	if (cqe->wqe_opcode < WQE_READ)
		return 0;
	return cqe->wqe_opcode == WQE_READ ? be32toh(cqe->length) : sizeof(uint64_t);
}

static ALWAYS_INLINE unsigned int received_flags(const struct cqe *cqe)
{
	return received[cqe_kind(cqe)].flags | (cqe->source & htobe32(3U << 28) ? IBV_WC_GRH : 0);
}

/* An invalidated key shares the field of an immediate, but is in the host's byte order. */
static ALWAYS_INLINE uint32_t received_immediate(const struct cqe *cqe)
{
	return cqe_kind(cqe) == CQE_RECEIVED_INVALIDATE ? be32toh(cqe->immediate) : cqe->immediate;
}

static ALWAYS_INLINE uint32_t source_qp(const struct cqe *cqe)
{
	return be32toh(cqe->source) & NUMBER_MASK;
}

static ALWAYS_INLINE uint8_t service_level(const struct cqe *cqe)
{
	return be32toh(cqe->source) >> 24 & 0xf;
}

static ALWAYS_INLINE uint8_t path_bits(const struct cqe *cqe)
{
	return cqe->path_bits & 0x7f;
}

/*
 * Each retire_*() frees the request's place in its queue, and returns its wr_id. Their release
 * stores pair with the acquire loads of those who post.
 */

/* Also frees the unsignalled requests before it. */
static ALWAYS_INLINE uint64_t retire_send(struct send_queue *sq, const struct cqe *cqe)
{
	const struct send_slot *slot = &sq->slots[be16toh(cqe->wqe_index) & sq->block_mask];
	uint64_t wr_id = slot->wr_id;

	__atomic_store_n(&sq->completed, slot->posted, __ATOMIC_RELEASE);
	return wr_id;
}

static ALWAYS_INLINE uint64_t retire_receive(struct mlx5_qp *qp, const struct cqe *cqe)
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
static COLD void read_failure(struct mlx5_qp *qp, const struct cqe *cqe, struct ibv_wc *wc)
{
	enum cqe_kind kind = cqe_kind(cqe);

	*wc = (struct ibv_wc){ .status = IBV_WC_GENERAL_ERR, .vendor_err = cqe->vendor_syndrome };
	if (!qp || (kind != CQE_SEND_FAILED && kind != CQE_RECEIVE_FAILED)) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "mlx5: a completion of kind %u for user index %u "
			     "matches no request",
			     kind, be32toh(cqe->user_index) & NUMBER_MASK);
		return;
	}
	if (cqe->syndrome < ARRAY_SIZE(statuses) && statuses[cqe->syndrome])
		wc->status = statuses[cqe->syndrome];
	wc->qp_num = qp->base.ibv.qp_num;
	wc->opcode = kind == CQE_SEND_FAILED ? sent_meaning(cqe)->opcode : IBV_WC_RECV;
	wc->wr_id = kind == CQE_SEND_FAILED ? retire_send(&qp->sq, cqe) : retire_receive(qp, cqe);
	anyverbs_explain_completion(qp->base.ibv.context, wc->qp_num, wc->status, wc->vendor_err);
}

static ALWAYS_INLINE void read_completion(struct mlx5_cq *cq, const struct cqe *cqe,
					  struct ibv_wc *wc)
{
	struct mlx5_qp *qp = cqe_qp(cq, cqe);

	if (unlikely(!qp || !succeeded(cqe))) {
		read_failure(qp, cqe, wc);
		return;
	}
	wc->status = IBV_WC_SUCCESS;
	wc->vendor_err = 0;
	wc->qp_num = qp->base.ibv.qp_num;
	if (cqe_kind(cqe) == CQE_SENT) {
		const struct meaning *meaning = sent_meaning(cqe);

		wc->opcode = meaning->opcode;
		wc->wc_flags = meaning->flags;
		wc->byte_len = sent_length(cqe);
		wc->wr_id = retire_send(&qp->sq, cqe);
	} else {
		wc->opcode = received[cqe_kind(cqe)].opcode;
		wc->wc_flags = received_flags(cqe);
		wc->byte_len = be32toh(cqe->length);
		wc->imm_data = received_immediate(cqe);
		wc->src_qp = source_qp(cqe);
		wc->pkey_index = 0;
		wc->slid = be16toh(cqe->source_lid);
		wc->sl = service_level(cqe);
		wc->dlid_path_bits = path_bits(cqe);
		wc->wr_id = retire_receive(qp, cqe);
	}
}

/* The next completion, or NULL. The card may not reuse it before release_completions(). */
static ALWAYS_INLINE const struct cqe *take_entry(struct mlx5_cq *cq)
{
	uintptr_t cursor = cq->cursor;
	uint32_t consumed = cq->consumed + 1;
	uintptr_t next = cursor + sizeof(struct cqe);

	if (!cursor_ready(cursor))
		return NULL;
	after_lap_check();
	if (unlikely(!(consumed & (cq->entries - 1))))
		next = (uintptr_t)cq->ring | (~cursor & LAP_BIT);
	cq_advance(cq, consumed, next);
	return cursor_entry(cursor);
}

/* Apart, so that an empty poll saves no registers. */
static NOINLINE int poll_entries(struct mlx5_cq *cq, int wanted, struct ibv_wc *restrict wc)
{
	const struct cqe *cqe;
	int count;

	lock_acquire(&cq->lock);
	for (count = 0; count < wanted && (cqe = take_entry(cq)); count++)
		read_completion(cq, cqe, wc++);
	release_completions(cq->record, cq->consumed);
	lock_release(&cq->lock);
	return count;
}

int mlx5_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	return surely_empty(to_cq(cq)) ? 0 : poll_entries(to_cq(cq), num_entries, wc);
}

static struct mlx5_cq *from_ex(struct ibv_cq_ex *ex)
{
	return to_cq(ibv_cq_ex_to_cq(ex));
}

static COLD void stop_at_failure(struct ibv_cq_ex *ex, struct mlx5_qp *qp, const struct cqe *cqe)
{
	struct ibv_wc wc;

	read_failure(qp, cqe, &wc);
	ex->status = wc.status;
	ex->wr_id = wc.wr_id;
}

static ALWAYS_INLINE int next_poll(struct ibv_cq_ex *ex)
{
	struct mlx5_cq *cq = from_ex(ex);
	const struct cqe *cqe = take_entry(cq);
	struct mlx5_qp *qp;

	if (!cqe)
		return ENOENT;
	cq->current = cqe;
	qp = cqe_qp(cq, cqe);
	ex->status = IBV_WC_SUCCESS;
	if (unlikely(!qp || !succeeded(cqe)))
		stop_at_failure(ex, qp, cqe);
	else if (cqe_kind(cqe) == CQE_SENT)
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
	return surely_empty(from_ex(ex)) ? ENOENT : lock_and_poll(ex);
}

static void end_poll(struct ibv_cq_ex *ex)
{
	struct mlx5_cq *cq = from_ex(ex);

	release_completions(cq->record, cq->consumed);
	lock_release(&cq->lock);
}

#define DEFINE_READER(type, name, value)                      \
	static type read_##name(struct ibv_cq_ex *ex)         \
	{                                                     \
		const struct cqe *cqe = from_ex(ex)->current; \
		return value;                                 \
	}

DEFINE_READER(enum ibv_wc_opcode, opcode,
	      cqe_is_for_send(cqe) ? sent_meaning(cqe)->opcode : received[cqe_kind(cqe)].opcode)
DEFINE_READER(unsigned int, wc_flags,
	      cqe_is_for_send(cqe) ? sent_meaning(cqe)->flags : received_flags(cqe))
DEFINE_READER(uint32_t, byte_len, cqe_is_for_send(cqe) ? sent_length(cqe) : be32toh(cqe->length))
DEFINE_READER(uint32_t, vendor_err, succeeded(cqe) ? 0 : cqe->vendor_syndrome)
DEFINE_READER(uint32_t, qp_num, be32toh(cqe->opcode_and_qp) & NUMBER_MASK)
DEFINE_READER(__be32, imm_data, received_immediate(cqe))
DEFINE_READER(uint32_t, src_qp, source_qp(cqe))
DEFINE_READER(uint32_t, slid, be16toh(cqe->source_lid))
DEFINE_READER(uint8_t, sl, service_level(cqe))
DEFINE_READER(uint8_t, dlid_path_bits, path_bits(cqe))
DEFINE_READER(uint64_t, completion_ts, be64toh(cqe->timestamp))

void poll_set_functions(struct ibv_cq_ex *ex)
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
	uint32_t request = (__atomic_load_n(&cq->events, __ATOMIC_RELAXED) & 3)
				   << ARM_SEQUENCE_SHIFT |
			   (solicited_only ? ARM_SOLICITED_ONLY : 0) |
			   (__atomic_load_n(&cq->consumed, __ATOMIC_RELAXED) & NUMBER_MASK);
	const __be32 words[2] = { htobe32(request), htobe32(cq->number) };

	__atomic_store_n(&cq->record->arm, words[0], __ATOMIC_RELAXED);
	before_doorbell();
	write_doorbell(cq->doorbell, words);
	after_doorbell();
	return 0;
}

void mlx5_cq_event(struct ibv_cq *cq)
{
	__atomic_fetch_add(&to_cq(cq)->events, 1, __ATOMIC_RELAXED);
}
