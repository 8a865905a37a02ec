/* SPDX-License-Identifier: BSD-2-Clause */
/* Commands about queue pairs, multicast and address handles. */
#include "libibverbs/uverbs/uverbs.h"

int anyverbs_cmd_create_qp(struct ibv_qp *qp, struct ibv_qp_init_attr_ex *attr,
			   const struct anyverbs_udata *udata)
{
	struct ib_uverbs_ex_create_qp request = {
		.user_handle = (uintptr_t)qp,
		.pd_handle = attr->xrcd ? xrcd_handle(attr->xrcd) : attr->pd->handle,
		.send_cq_handle = attr->send_cq ? attr->send_cq->handle : 0,
		.recv_cq_handle = attr->recv_cq ? attr->recv_cq->handle : 0,
		.srq_handle = attr->srq ? attr->srq->handle : 0,
		.sq_sig_all = !!attr->sq_sig_all,
		.qp_type = attr->qp_type,
		.is_srq = !!attr->srq,
		.create_flags = attr->create_flags,
		.source_qpn = attr->source_qpn,
	};
	struct ib_uverbs_create_qp legacy = { 0 };
	struct ib_uverbs_ex_create_qp_resp reply;
	int error;

	COPY_CAP(request, attr->cap);
	/* After its reply pointer, the legacy request is the start of the extended one. */
	memcpy((char *)&legacy + sizeof(legacy.response), &request,
	       sizeof(legacy) - sizeof(legacy.response));
	if (to_context(qp->context)->imported)
		error = method_create_qp(qp->context, &request, &reply.base, udata);
	else if (attr->create_flags)
		error = command_run(qp->context, COMMAND_EX(CREATE_QP, &request, &reply, udata));
	else
		error = command_run(qp->context, COMMAND(CREATE_QP, &legacy, &reply.base, udata));
	if (error == -EPERM &&
	    (attr->qp_type == IBV_QPT_RAW_PACKET || attr->create_flags & IBV_QP_CREATE_SOURCE_QPN))
		return fail(EPERM,
			    "IBV_QPT_RAW_PACKET and IBV_QP_CREATE_SOURCE_QPN need CAP_NET_RAW");
	if (error)
		return error;
	qp->handle = reply.base.qp_handle;
	qp->qp_num = reply.base.qpn;
	COPY_CAP(attr->cap, reply.base);
	return 0;
}

int uverbs_open_qp(struct ibv_qp *qp, const struct ibv_qp_open_attr *attr)
{
	struct ib_uverbs_open_qp request = {
		.user_handle = (uintptr_t)qp,
		.pd_handle = xrcd_handle(attr->xrcd),
		.qpn = attr->qp_num,
		.qp_type = attr->qp_type,
	};
	struct ib_uverbs_create_qp_resp reply;
	int error = command_run(qp->context, COMMAND(OPEN_QP, &request, &reply, NULL));

	if (error == -EINVAL)
		return fail(EINVAL, "qp_num %u is no IBV_QPT_XRC_RECV QP of this domain",
			    attr->qp_num);
	if (!error)
		qp->handle = reply.qp_handle;
	return error;
}

static void dest_from_address(struct ib_uverbs_qp_dest *dest, const struct ibv_ah_attr *attr)
{
	COPY_LINK(*dest, *attr);
	if (attr->is_global)
		COPY_ROUTE(*dest, attr->grh);
}

static void address_from_dest(struct ibv_ah_attr *attr, const struct ib_uverbs_qp_dest *dest)
{
	COPY_LINK(*attr, *dest);
	COPY_ROUTE(attr->grh, *dest);
}

int anyverbs_cmd_modify_qp(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask,
			   const struct anyverbs_udata *udata)
{
	struct ib_uverbs_ex_modify_qp request = {
		.base = { .qp_handle = qp->handle,
			  .attr_mask = mask,
			  .en_sqd_async_notify = attr->en_sqd_async_notify },
		.rate_limit = attr->rate_limit,
	};
	struct ib_uverbs_ex_modify_qp_resp reply;

	COPY_QP_ATTR(request.base, *attr);
	dest_from_address(&request.base.dest, &attr->ah_attr);
	dest_from_address(&request.base.alt_dest, &attr->alt_ah_attr);
	if (udata || mask & IBV_QP_RATE_LIMIT)
		return command_run(qp->context, COMMAND_EX(MODIFY_QP, &request, &reply, udata));
	return command_run(qp->context, COMMAND_NO_REPLY(MODIFY_QP, &request.base, NULL));
}

int anyverbs_cmd_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ib_uverbs_query_qp request = {
		.qp_handle = qp->handle,
		.attr_mask = mask & ~IBV_QP_RATE_LIMIT,
	};
	struct ib_uverbs_query_qp_resp reply;
	int error = command_run(qp->context, COMMAND(QUERY_QP, &request, &reply, NULL));

	if (error)
		return error;
	COPY_QP_ATTR(*attr, reply);
	attr->sq_draining = reply.sq_draining;
	address_from_dest(&attr->ah_attr, &reply.dest);
	address_from_dest(&attr->alt_ah_attr, &reply.alt_dest);
	return 0;
}

int anyverbs_cmd_destroy_qp(struct ibv_qp *qp)
{
	struct ib_uverbs_destroy_qp request = { .qp_handle = qp->handle };
	struct ib_uverbs_destroy_qp_resp reply;
	int error = command_destroy(qp, COMMAND(DESTROY_QP, &request, &reply, NULL));

	to_object(qp)->async_events.kernel_reported = reply.events_reported;
	return error;
}

int uverbs_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct ib_uverbs_attach_mcast request = { .qp_handle = qp->handle, .mlid = lid };

	memcpy(request.gid, gid, sizeof(request.gid));
	return command_run(qp->context, COMMAND_NO_REPLY(ATTACH_MCAST, &request, NULL));
}

int uverbs_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct ib_uverbs_detach_mcast request = { .qp_handle = qp->handle, .mlid = lid };

	memcpy(request.gid, gid, sizeof(request.gid));
	return command_destroy(qp, COMMAND_NO_REPLY(DETACH_MCAST, &request, NULL));
}

int anyverbs_cmd_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr,
			   const struct anyverbs_udata *udata)
{
	struct ib_uverbs_create_ah request = {
		.user_handle = (uintptr_t)ah,
		.pd_handle = ah->pd->handle,
	};
	struct ib_uverbs_create_ah_resp reply;
	int error;

	COPY_LINK(request.attr, *attr);
	if (attr->is_global)
		COPY_ROUTE(request.attr.grh, attr->grh);
	error = command_run(ah->context, COMMAND(CREATE_AH, &request, &reply, udata));
	if (!error)
		ah->handle = reply.ah_handle;
	return error;
}

int anyverbs_cmd_destroy_ah(struct ibv_ah *ah)
{
	struct ib_uverbs_destroy_ah request = { .ah_handle = ah->handle };

	return command_destroy(ah, COMMAND_NO_REPLY(DESTROY_AH, &request, NULL));
}
