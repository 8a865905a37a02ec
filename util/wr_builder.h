/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ibv_wr_*() operations and setters, for one file of a provider to include. That file defines
 * the six functions declared here, and its own wr_start, wr_complete and wr_abort. They are
 * inlined where the opcode is a constant, so each operation has only its own instructions.
 */
#ifndef UTIL_WR_BUILDER_H
#define UTIL_WR_BUILDER_H

#include "util/sge.h"
#include "util/wr_batch.h"

/* An operation's arguments. Those that it does not have are zero. */
struct wr_request {
	enum ibv_wr_opcode opcode;
	uint32_t imm_or_rkey; /* immediate data, in network order, or the rkey to invalidate */
	uint32_t rkey;	      /* the target's, or a memory window's new one */
	uint64_t remote_addr;
	uint64_t compare_add; /* also an atomic write's value */
	uint64_t swap;
	size_t flush_length;
	uint8_t flush_type;
	uint8_t flush_level;
	struct ibv_mw *mw;
	const struct ibv_mw_bind_info *bind_info;
};

static ALWAYS_INLINE struct wr_batch *wr_batch_of(struct ibv_qp_ex *ex);

/*
 * Each is called only when the batch's rules allow it, and reports a refusal with wr_batch_fail().
 * The first begins a WQE with ex->wr_id and ex->wr_flags, and the others fill in that WQE.
 */
static ALWAYS_INLINE void wr_put_request(struct ibv_qp_ex *ex, const struct wr_request *request);
static ALWAYS_INLINE void wr_put_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_num,
					 uint32_t qkey);
static ALWAYS_INLINE void wr_put_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr,
				     uint32_t length);
static ALWAYS_INLINE void wr_put_sge_list(struct ibv_qp_ex *ex, size_t count,
					  const struct ibv_sge *list);
/* Returns where @length bytes go, or NULL after a refusal. */
static ALWAYS_INLINE uint8_t *wr_reserve_inline(struct ibv_qp_ex *ex, uint64_t length);

static ALWAYS_INLINE uint64_t wr_load_u64(const void *unaligned)
{
	uint64_t value;

	memcpy(&value, unaligned, sizeof(value));
	return value;
}

/* The member of struct ibv_qp_ex, its opcode, its parameters, and the request that they make. */
#define WR_OPERATIONS(X)                                                                           \
	X(wr_send, SEND, (struct ibv_qp_ex * ex))                                                  \
	X(wr_send_imm, SEND_WITH_IMM, (struct ibv_qp_ex * ex, __be32 imm), .imm_or_rkey = imm)     \
	X(wr_send_inv, SEND_WITH_INV, (struct ibv_qp_ex * ex, uint32_t rkey), .imm_or_rkey = rkey) \
	X(wr_send_tso, TSO, (struct ibv_qp_ex * ex, void *header, uint16_t size, uint16_t mss))    \
	X(wr_local_inv, LOCAL_INV, (struct ibv_qp_ex * ex, uint32_t rkey), .imm_or_rkey = rkey)    \
	X(wr_rdma_read, RDMA_READ, (struct ibv_qp_ex * ex, uint32_t rkey, uint64_t addr),          \
	  .rkey = rkey, .remote_addr = addr)                                                       \
	X(wr_rdma_write, RDMA_WRITE, (struct ibv_qp_ex * ex, uint32_t rkey, uint64_t addr),        \
	  .rkey = rkey, .remote_addr = addr)                                                       \
	X(wr_rdma_write_imm, RDMA_WRITE_WITH_IMM,                                                  \
	  (struct ibv_qp_ex * ex, uint32_t rkey, uint64_t addr, __be32 imm), .rkey = rkey,         \
	  .remote_addr = addr, .imm_or_rkey = imm)                                                 \
	X(wr_atomic_cmp_swp, ATOMIC_CMP_AND_SWP,                                                   \
	  (struct ibv_qp_ex * ex, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap),  \
	  .rkey = rkey, .remote_addr = addr, .compare_add = compare, .swap = swap)                 \
	X(wr_atomic_fetch_add, ATOMIC_FETCH_AND_ADD,                                               \
	  (struct ibv_qp_ex * ex, uint32_t rkey, uint64_t addr, uint64_t add), .rkey = rkey,       \
	  .remote_addr = addr, .compare_add = add)                                                 \
	X(wr_atomic_write, ATOMIC_WRITE,                                                           \
	  (struct ibv_qp_ex * ex, uint32_t rkey, uint64_t addr, const void *value), .rkey = rkey,  \
	  .remote_addr = addr, .compare_add = wr_load_u64(value))                                  \
	X(wr_flush, FLUSH,                                                                         \
	  (struct ibv_qp_ex * ex, uint32_t rkey, uint64_t addr, size_t length, uint8_t type,       \
	   uint8_t level),                                                                         \
	  .rkey = rkey, .remote_addr = addr, .flush_length = length, .flush_type = type,           \
	  .flush_level = level)                                                                    \
	X(wr_bind_mw, BIND_MW,                                                                     \
	  (struct ibv_qp_ex * ex, struct ibv_mw * mw, uint32_t rkey,                               \
	   const struct ibv_mw_bind_info *info),                                                   \
	  .mw = mw, .rkey = rkey, .bind_info = info)

static ALWAYS_INLINE void wr_add_request(struct ibv_qp_ex *ex, const struct wr_request *request)
{
	if (wr_batch_add(wr_batch_of(ex), ex, request->opcode))
		wr_put_request(ex, request);
}

static COLD void wr_add_undeclared(struct ibv_qp_ex *ex, const struct wr_request *request)
{
	if (wr_batch_allow_undeclared(wr_batch_of(ex), ex, request->opcode))
		wr_add_request(ex, request);
}

/* Each has two forms. A QP gets the first if send_ops_flags names it, so that tests no opcode. */
#define WR_DEFINE(name, OPCODE, parameters, ...)                                                   \
	static void name parameters                                                                \
	{                                                                                          \
		wr_add_request(ex,                                                                 \
			       &(struct wr_request){ .opcode = IBV_WR_##OPCODE, __VA_ARGS__ });    \
	}                                                                                          \
	static void name##_undeclared parameters                                                   \
	{                                                                                          \
		wr_add_undeclared(ex,                                                              \
				  &(struct wr_request){ .opcode = IBV_WR_##OPCODE, __VA_ARGS__ }); \
	}
WR_OPERATIONS(WR_DEFINE)

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
	if (wr_batch_set(wr_batch_of(ex), ex, WR_SET_UD_ADDR))
		wr_put_ud_addr(ex, ah, qp_num, qkey);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	if (wr_batch_set(wr_batch_of(ex), ex, WR_SET_DATA))
		wr_put_sge(ex, lkey, addr, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	if (wr_batch_set(wr_batch_of(ex), ex, WR_SET_DATA))
		wr_put_sge_list(ex, count, list);
}

static ALWAYS_INLINE void wr_copy_inline(struct ibv_qp_ex *ex, size_t count,
					 const struct ibv_data_buf *list)
{
	uint64_t length = 0;
	uint8_t *at;

	if (!wr_batch_set(wr_batch_of(ex), ex, WR_SET_DATA))
		return;
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(length, list[i].length, &length))
			length = UINT64_MAX;
	at = wr_reserve_inline(ex, length);
	for (size_t i = 0; at && i < count; i++)
		at = append_bytes(at, list[i].addr, list[i].length);
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	wr_copy_inline(ex, 1, &(struct ibv_data_buf){ .addr = addr, .length = length });
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *list)
{
	wr_copy_inline(ex, count, list);
}

/* A provider that has XRC replaces this, for such QPs. */
static void wr_refuse_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srq_num)
{
	wr_batch_refuse_setter(wr_batch_of(ex), ex, WR_SET_XRC_SRQN);
}

/* @supported has 1 << opcode for each operation that the QP can do. */
static inline void wr_builder_init(struct ibv_qp_ex *ex, const struct ibv_qp_init_attr_ex *attr,
				   uint32_t supported)
{
	struct wr_batch *batch = wr_batch_of(ex);

	wr_batch_init(batch, attr, supported);
#define WR_INSTALL(name, OPCODE, ...) \
	ex->name = batch->declared >> IBV_WR_##OPCODE & 1 ? (name) : name##_undeclared;
	WR_OPERATIONS(WR_INSTALL)
#undef WR_INSTALL
	ex->wr_set_ud_addr = wr_set_ud_addr;
	ex->wr_set_xrc_srqn = wr_refuse_xrc_srqn;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
}

#endif
