/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rules of a batch of ibv_wr_*() calls, the same for every provider: each request gets each
 * setter that it needs, once, and no other. The first mistake fails the batch, later calls do
 * nothing, and ibv_wr_complete() reports it. The lock that ibv_wr_start() takes covers the state.
 */
#ifndef UTIL_WR_BATCH_H
#define UTIL_WR_BATCH_H

#include <errno.h>

#include <infiniband/provider.h>

#include "util/compiler.h"

enum wr_setter {
	WR_SET_DATA = 1 << 0,
	WR_SET_UD_ADDR = 1 << 1,
	WR_SET_XRC_SRQN = 1 << 2,
	/* No call supplies this one, so one test finds both an unfinished and a failed batch. */
	WR_FAILED = 1 << 3,
};

#define WR_NO_REQUEST UINT8_MAX

struct wr_batch {
	uint8_t missing;    /* enum wr_setter: what the latest request has yet to be given */
	uint8_t opcode;	    /* the latest request's, or WR_NO_REQUEST */
	uint8_t addressing; /* the setter, if any, that this type of QP needs to reach a peer */
	int error;	    /* valid with WR_FAILED */
	uint32_t supported; /* 1 << opcode, for each that the QP can do */
	uint32_t declared;  /* the same, for those in send_ops_flags and those already warned of */
};

/* The IBV_QP_EX_WITH_* flags for a mask of 1 << opcode. All but two have the opcode's own bit. */
static inline uint64_t wr_send_ops_flags(uint32_t opcodes)
{
	const uint32_t flush = 1U << IBV_WR_FLUSH, atomic_write = 1U << IBV_WR_ATOMIC_WRITE;

	return (opcodes & ~(flush | atomic_write)) | (opcodes & flush ? IBV_QP_EX_WITH_FLUSH : 0) |
	       (opcodes & atomic_write ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

static inline void wr_batch_init(struct wr_batch *batch, const struct ibv_qp_init_attr_ex *attr,
				 uint32_t supported)
{
	*batch = (struct wr_batch){ .opcode = WR_NO_REQUEST, .supported = supported };
	if (attr->qp_type == IBV_QPT_UD)
		batch->addressing = WR_SET_UD_ADDR;
	else if (attr->qp_type == IBV_QPT_XRC_SEND)
		batch->addressing = WR_SET_XRC_SRQN;
	for (uint32_t bit = 1; bit; bit <<= 1)
		if (wr_send_ops_flags(supported & bit) & attr->send_ops_flags)
			batch->declared |= bit;
}

static ALWAYS_INLINE void wr_batch_start(struct wr_batch *batch)
{
	batch->missing = 0;
	batch->opcode = WR_NO_REQUEST;
}

static ALWAYS_INLINE bool wr_batch_is_empty(const struct wr_batch *batch)
{
	return batch->opcode == WR_NO_REQUEST;
}

/* If not, wr_batch_error() says why. */
static ALWAYS_INLINE bool wr_batch_is_valid(const struct wr_batch *batch)
{
	return likely(!batch->missing);
}

/* @error is 0, or a positive errno whose reason has been set. */
static ALWAYS_INLINE void wr_batch_fail(struct wr_batch *batch, int error)
{
	if (unlikely(error)) {
		batch->error = error;
		batch->missing = WR_FAILED;
	}
}

static inline const char *wr_setter_name(enum wr_setter setter)
{
	if (setter & WR_SET_UD_ADDR)
		return "address handle, from ibv_wr_set_ud_addr()";
	if (setter & WR_SET_XRC_SRQN)
		return "SRQ number, from ibv_wr_set_xrc_srqn()";
	return "data, from ibv_wr_set_sge() or another data setter";
}

/* For a batch that is not valid. Fails it, sets errno, and returns that. */
static COLD __attribute__((unused)) int wr_batch_error(struct wr_batch *batch,
						       const struct ibv_qp_ex *qp)
{
	if (batch->missing != WR_FAILED) {
		batch->error = anyverbs_set_error(
			"ibv_wr_complete", EINVAL, "QP %u: an %s request got no %s",
			qp->qp_base.qp_num, anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, batch->opcode),
			wr_setter_name(batch->missing));
		batch->missing = WR_FAILED;
	}
	return errno = batch->error;
}

static COLD __attribute__((unused)) void
wr_batch_refuse_setter(struct wr_batch *batch, const struct ibv_qp_ex *qp, enum wr_setter setter)
{
	const char *verb = "ibv_wr_complete";
	uint32_t number = qp->qp_base.qp_num;

	if (batch->missing == WR_FAILED)
		return;
	if (wr_batch_is_empty(batch))
		batch->error = anyverbs_set_error(
			verb, EINVAL, "QP %u: an ibv_wr_set_*() call came before any operation",
			number);
	else if (setter != WR_SET_DATA && setter != batch->addressing)
		batch->error =
			anyverbs_set_error(verb, EINVAL, "QP %u: a %s QP takes no %s", number,
					   batch->addressing == WR_SET_UD_ADDR ? "UD" : "connected",
					   wr_setter_name(setter));
	else
		batch->error = anyverbs_set_error(
			verb, EINVAL, "QP %u: an %s request takes no further %s", number,
			anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, batch->opcode),
			wr_setter_name(setter));
	batch->missing = WR_FAILED;
}

/* Whether @setter is to be applied to the latest request. If not, the batch has failed. */
static ALWAYS_INLINE bool wr_batch_set(struct wr_batch *batch, const struct ibv_qp_ex *qp,
				       enum wr_setter setter)
{
	if (unlikely(!(batch->missing & setter))) {
		wr_batch_refuse_setter(batch, qp, setter);
		return false;
	}
	batch->missing &= ~setter;
	return true;
}

static ALWAYS_INLINE uint8_t wr_setters_of(const struct wr_batch *batch, enum ibv_wr_opcode opcode)
{
	switch (opcode) {
	case IBV_WR_LOCAL_INV:
	case IBV_WR_BIND_MW:
		return 0;
	case IBV_WR_FLUSH:
	case IBV_WR_ATOMIC_WRITE:
		return batch->addressing;
	default:
		return batch->addressing | WR_SET_DATA;
	}
}

/* Whether a request is to be added. If not, the batch has failed. */
static ALWAYS_INLINE bool wr_batch_add(struct wr_batch *batch, const struct ibv_qp_ex *qp,
				       enum ibv_wr_opcode opcode)
{
	if (!wr_batch_is_valid(batch)) {
		wr_batch_error(batch, qp);
		return false;
	}
	batch->missing = wr_setters_of(batch, opcode);
	batch->opcode = opcode;
	return true;
}

/*
 * Whether to go on with an operation that send_ops_flags left out. It is only a warning, since
 * some cards run such a request, and so programs that make one exist.
 */
static COLD __attribute__((unused)) bool
wr_batch_allow_undeclared(struct wr_batch *batch, struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode)
{
	if (!wr_batch_is_valid(batch)) {
		wr_batch_error(batch, qp);
		return false;
	}
	if (!(batch->supported >> opcode & 1)) {
		wr_batch_fail(batch,
			      anyverbs_refuse_send(&qp->qp_base, ANYVERBS_BAD_OPCODE, opcode, 0));
		return false;
	}
	if (!(batch->declared >> opcode & 1))
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "QP %u builds an %s request, which its send_ops_flags do not name; "
			     "on some devices that call is a NULL pointer",
			     qp->qp_base.qp_num, anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, opcode));
	batch->declared |= 1U << opcode;
	return true;
}

#endif
