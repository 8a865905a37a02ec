/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Why the system's provider refused a verb, by the core's checks. They run only after a refusal,
 * and leave out whatever is a limit of our own providers rather than of the device.
 */
#include "libibverbs/qp.h"
#include "libibverbs/system/forward.h"

/* Whether a bad argument could be the cause. Providers differ in what they call one. */
static bool blames_argument(const struct forwarded *failure)
{
	return failure->error == EINVAL || failure->error == ENOMEM || failure->error == ENODATA ||
	       failure->error == ENODEV || failure->error == ENOENT;
}

void explain_wait(const struct forwarded *failure)
{
	event_explain(failure->device, -failure->error);
}

void explain_busy(const struct forwarded *failure, const char *kind, const char *users)
{
	if (failure->error == EBUSY)
		anyverbs_fail(EBUSY, "the %s is still used by %s, which must go first", kind,
			      users);
}

void explain_port(const struct forwarded *failure, uint32_t port)
{
	struct port_facts facts;

	port_check(failure->stand_in, "port_num", port, &facts);
}

void explain_gid(const struct forwarded *failure, const char *field, uint32_t port, uint32_t index)
{
	struct ibv_gid_entry entry;

	gid_require(failure->stand_in, field, port, index, &entry);
}

void explain_gid_table(const struct forwarded *failure, size_t max_entries)
{
	if (blames_argument(failure))
		gid_table_read(failure->stand_in, NULL, max_entries, 0);
}

void explain_pkey(const struct forwarded *failure, uint32_t port, int index)
{
	pkey_check(failure->stand_in, port, index);
}

void explain_access(const struct forwarded *failure, unsigned int access)
{
	if (blames_argument(failure) || failure->error == EOPNOTSUPP)
		mr_check_access(failure->stand_in, access);
}

void explain_mr(const struct forwarded *failure, void *addr, size_t length, uint64_t iova,
		unsigned int access)
{
	const struct anyverbs_mr mr = {
		.ibv = { .context = failure->stand_in, .addr = addr, .length = length },
		.iova = iova,
		.access = access,
	};

	explain_access(failure, access);
	if (!reason_pending()[0])
		mr_explain_extent(&mr, -failure->error);
	if (!reason_pending()[0])
		explain_pinning(failure->error, length);
}

void explain_buf_mr(const struct forwarded *failure, struct ibv_pd *pd, struct ibv_buf *buf,
		    void *addr, size_t length, unsigned int access)
{
	if (!system_buf_check(pd, buf, addr, length))
		explain_mr(failure, addr, length, (uintptr_t)addr, access);
}

void explain_mr_ex(const struct forwarded *failure, const struct ibv_mr_init_attr *attr)
{
	if (mr_check_init_attr(attr))
		return;
	if (attr->comp_mask & IBV_REG_MR_MASK_ADDR)
		explain_mr(failure, attr->addr, attr->length,
			   attr->comp_mask & IBV_REG_MR_MASK_IOVA ? attr->iova
								  : (uintptr_t)attr->addr,
			   attr->access);
	else
		explain_access(failure, attr->access);
}

void explain_rereg(const struct forwarded *failure, int flags, void *addr, size_t length,
		   unsigned int access)
{
	if (mr_check_rereg_flags(flags))
		return;
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		access = 0;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		explain_mr(failure, addr, length, (uintptr_t)addr, access);
	else
		explain_access(failure, access);
}

void explain_cq(const struct forwarded *failure, int cqe, uint32_t comp_vector)
{
	if (blames_argument(failure) && !cq_check_size(failure->stand_in, cqe))
		cq_check_vector(failure->stand_in, comp_vector);
}

void explain_resize_cq(const struct forwarded *failure, const struct ibv_cq *cq, int cqe)
{
	explain_cq(failure, cqe, 0);
	if (!reason_pending()[0] && failure->error == EINVAL && cqe < cq->cqe)
		anyverbs_fail(
			EINVAL,
			"cqe is %d, which may be fewer than the completions that the CQ holds",
			cqe);
}

void explain_srq(const struct forwarded *failure, const struct ibv_srq_attr *attr)
{
	if (blames_argument(failure))
		srq_check_sizes(failure->stand_in, attr);
}

void explain_modify_srq(const struct forwarded *failure, struct ibv_srq *srq,
			const struct ibv_srq_attr *attr, int mask)
{
	struct ibv_srq_attr present = { .max_wr = UINT32_MAX };

	if (!blames_argument(failure))
		return;
	ibv_query_srq(srq, &present);
	srq_check_modify(failure->stand_in, present.max_wr, attr, mask);
}

void explain_qp(const struct forwarded *failure, const struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_cap cap = attr->cap;

	if (!blames_argument(failure) || attr->qp_type == IBV_QPT_XRC_RECV)
		return;
	if (attr->qp_type == IBV_QPT_XRC_SEND || attr->srq)
		cap.max_recv_wr = cap.max_recv_sge = 0;
	if (!qp_check_type(attr->qp_type))
		qp_check_cap(failure->stand_in, &cap);
}

void explain_modify_qp(const struct forwarded *failure, struct ibv_qp *qp,
		       const struct ibv_qp_attr *given, int mask)
{
	struct ibv_qp_attr attr = { 0 }, present = { .qp_state = qp->state };
	struct ibv_qp_init_attr unused;

	mask = qp_useful_mask(qp->qp_type, mask);
	qp_attr_merge(&attr, given, mask);
	if (!blames_argument(failure)) {
		qp_explain_error(failure->stand_in, &attr, mask, -failure->error);
		return;
	}
	ibv_query_qp(qp, &present, IBV_QP_STATE | IBV_QP_PORT, &unused);
	attr.cur_qp_state = mask & IBV_QP_CUR_STATE ? given->cur_qp_state : present.qp_state;
	attr.qp_state = mask & IBV_QP_STATE ? given->qp_state : attr.cur_qp_state;
	if (!qp_check_transition(qp, &attr, mask))
		qp_check_values(failure->stand_in, present.port_num, &attr, mask);
}

void explain_attach(const struct forwarded *failure, const struct ibv_qp *qp,
		    const union ibv_gid *gid)
{
	/* A raw packet QP joins by MAC address. */
	if (blames_argument(failure) && qp->qp_type != IBV_QPT_RAW_PACKET)
		mcast_check(qp, gid);
}

void explain_detach(const struct forwarded *failure, const struct ibv_qp *qp,
		    const union ibv_gid *gid, uint16_t lid)
{
	explain_attach(failure, qp, gid);
	if (!reason_pending()[0] && failure->error == EINVAL)
		mcast_fail_detached(qp, gid, lid);
}

void explain_ah(const struct forwarded *failure, const struct ibv_ah_attr *attr)
{
	if (blames_argument(failure))
		address_check(failure->stand_in, "", attr);
	else
		address_explain(failure->stand_in, "", attr, -failure->error);
}
