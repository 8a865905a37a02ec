/* SPDX-License-Identifier: BSD-2-Clause */
/* The extended polling interface, for providers that have each completion as a struct ibv_wc. */
#ifndef UTIL_WC_CQ_H
#define UTIL_WC_CQ_H

#include <errno.h>

#include <infiniband/provider.h>

#include "util/lock.h"

struct wc_cq {
	struct anyverbs_cq base;
	struct lock lock;
	const struct ibv_wc *current; /* what the ibv_wc_read_*() functions look at */
};

#define WC_CQ_READER(type, field)                                   \
	static inline type wc_cq_read_##field(struct ibv_cq_ex *cq) \
	{                                                           \
		return ((struct wc_cq *)cq)->current->field;        \
	}

WC_CQ_READER(enum ibv_wc_opcode, opcode)
WC_CQ_READER(uint32_t, vendor_err)
WC_CQ_READER(uint32_t, byte_len)
WC_CQ_READER(__be32, imm_data)
WC_CQ_READER(uint32_t, qp_num)
WC_CQ_READER(uint32_t, src_qp)
WC_CQ_READER(unsigned int, wc_flags)
WC_CQ_READER(uint32_t, slid)
WC_CQ_READER(uint8_t, sl)
WC_CQ_READER(uint8_t, dlid_path_bits)

/* The caller adds start_poll, next_poll and end_poll. Returns 0 or a negative errno. */
static inline int wc_cq_init(struct wc_cq *cq, const struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *ex = &cq->base.ex;
	int error = anyverbs_check_flags("wc_flags", ANYVERBS_NAMES_CQ_WC_FLAGS, attr->wc_flags,
					 IBV_WC_STANDARD_FLAGS);

	if (error)
		return error;
	lock_init(&cq->lock, attr->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED ||
				     anyverbs_pd_is_single_threaded(attr->parent_domain));
	ex->read_opcode = wc_cq_read_opcode;
	ex->read_vendor_err = wc_cq_read_vendor_err;
	ex->read_byte_len = wc_cq_read_byte_len;
	ex->read_imm_data = wc_cq_read_imm_data;
	ex->read_qp_num = wc_cq_read_qp_num;
	ex->read_src_qp = wc_cq_read_src_qp;
	ex->read_wc_flags = wc_cq_read_wc_flags;
	ex->read_slid = wc_cq_read_slid;
	ex->read_sl = wc_cq_read_sl;
	ex->read_dlid_path_bits = wc_cq_read_dlid_path_bits;
	return anyverbs_check_flags("flags", ANYVERBS_NAMES_CQ_FLAGS, attr->flags,
				    IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
}

/* Leaves a reason for each completion that failed. Returns @count, so a poll can end with it. */
static COLD __attribute__((unused)) int wc_cq_explain(struct wc_cq *cq, const struct ibv_wc *wc,
						      int count)
{
	for (int i = 0; i < count; i++)
		if (wc[i].status != IBV_WC_SUCCESS)
			anyverbs_explain_completion(cq->base.ibv.context, wc[i].qp_num,
						    wc[i].status, wc[i].vendor_err);
	return count;
}

/* Makes @wc the completion that the program reads. */
static ALWAYS_INLINE void wc_cq_set_current(struct wc_cq *cq, const struct ibv_wc *wc)
{
	cq->current = wc;
	cq->base.ex.wr_id = wc->wr_id;
	cq->base.ex.status = wc->status;
	if (unlikely(wc->status != IBV_WC_SUCCESS))
		wc_cq_explain(cq, wc, 1);
}

static COLD __attribute__((unused)) int wc_cq_refuse_attr(const struct ibv_poll_cq_attr *attr)
{
	return anyverbs_set_error("ibv_start_poll", EINVAL, "attr.comp_mask is %#x, and must be 0",
				  attr->comp_mask);
}

#endif
