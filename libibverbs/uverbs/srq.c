/* SPDX-License-Identifier: BSD-2-Clause */
/* Commands about shared receive queues. */
#include "libibverbs/uverbs/uverbs.h"

int anyverbs_cmd_create_srq(struct ibv_srq *srq, struct ibv_srq_init_attr_ex *attr,
			    const struct anyverbs_udata *udata)
{
	struct ib_uverbs_create_srq basic = {
		.user_handle = (uintptr_t)srq,
		.pd_handle = srq->pd->handle,
		.max_wr = attr->attr.max_wr,
		.max_sge = attr->attr.max_sge,
		.srq_limit = attr->attr.srq_limit,
	};
	struct ib_uverbs_create_xsrq typed = {
		.user_handle = basic.user_handle,
		.srq_type = attr->srq_type,
		.pd_handle = basic.pd_handle,
		.max_wr = basic.max_wr,
		.max_sge = basic.max_sge,
		.srq_limit = basic.srq_limit,
	};
	struct ib_uverbs_create_srq_resp reply;
	int error;

	if (attr->srq_type == IBV_SRQT_XRC) {
		typed.xrcd_handle = xrcd_handle(attr->xrcd);
		typed.cq_handle = attr->cq->handle;
	}
	if (to_context(srq->context)->imported)
		error = method_create_srq(srq->context, &typed, &reply, udata);
	else if (attr->srq_type == IBV_SRQT_XRC)
		error = command_run(srq->context, COMMAND(CREATE_XSRQ, &typed, &reply, udata));
	else
		error = command_run(srq->context, COMMAND(CREATE_SRQ, &basic, &reply, udata));
	if (error)
		return error;
	srq->handle = reply.srq_handle;
	((struct anyverbs_srq *)srq)->srq_num = reply.srqn;
	attr->attr.max_wr = reply.max_wr;
	attr->attr.max_sge = reply.max_sge;
	return 0;
}

int anyverbs_cmd_modify_srq(struct ibv_srq *srq, const struct ibv_srq_attr *attr, int mask,
			    const struct anyverbs_udata *udata)
{
	struct ib_uverbs_modify_srq request = {
		.srq_handle = srq->handle,
		.attr_mask = mask,
		.max_wr = mask & IBV_SRQ_MAX_WR ? attr->max_wr : 0,
		.srq_limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : 0,
	};
	int error = command_run(srq->context, COMMAND_NO_REPLY(MODIFY_SRQ, &request, udata));

	if (error != -ENOMEM && error != -EINVAL)
		return error;
	if (mask & IBV_SRQ_MAX_WR &&
	    !(limits_of(srq->context)->device_cap_flags & IBV_DEVICE_SRQ_RESIZE))
		return fail(-error, "max_wr cannot change, because %s lacks IBV_DEVICE_SRQ_RESIZE",
			    srq->context->device->name);
	if (mask & IBV_SRQ_MAX_WR && attr->max_wr < srq_depth(srq))
		return fail(-error,
			    "the kernel refused to shrink the SRQ from %u to max_wr %u, and does "
			    "not say why; that may be fewer than the receives it holds, or than "
			    "its srq_limit",
			    srq_depth(srq), attr->max_wr);
	return error;
}

int anyverbs_cmd_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	struct ib_uverbs_query_srq request = { .srq_handle = srq->handle };
	struct ib_uverbs_query_srq_resp reply;
	int error = command_run(srq->context, COMMAND(QUERY_SRQ, &request, &reply, NULL));

	if (!error)
		*attr = (struct ibv_srq_attr){ reply.max_wr, reply.max_sge, reply.srq_limit };
	return error;
}

int anyverbs_cmd_destroy_srq(struct ibv_srq *srq)
{
	struct ib_uverbs_destroy_srq request = { .srq_handle = srq->handle };
	struct ib_uverbs_destroy_srq_resp reply;
	int error = command_destroy(srq, COMMAND(DESTROY_SRQ, &request, &reply, NULL));

	to_object(srq)->async_events.kernel_reported = reply.events_reported;
	return error;
}
