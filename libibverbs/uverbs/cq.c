/* SPDX-License-Identifier: BSD-2-Clause */
/* Commands about completion queues and their channels. */
#include "libibverbs/uverbs/uverbs.h"

#define WC_TIMESTAMPS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

int uverbs_create_channel(struct ibv_comp_channel *channel)
{
	struct ib_uverbs_create_comp_channel request = { 0 };
	struct ib_uverbs_create_comp_channel_resp reply;
	int error =
		command_run(channel->context, COMMAND(CREATE_COMP_CHANNEL, &request, &reply, NULL));

	if (!error)
		channel->fd = (int)reply.fd;
	return error;
}

int anyverbs_cmd_create_cq(struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr,
			   const struct anyverbs_udata *udata)
{
	struct ib_uverbs_ex_create_cq request = {
		.user_handle = (uintptr_t)cq,
		.cqe = attr->cqe,
		.comp_vector = attr->comp_vector,
		.comp_channel = cq->channel ? cq->channel->fd : -1,
	};
	struct ib_uverbs_create_cq legacy = {
		.user_handle = request.user_handle,
		.cqe = request.cqe,
		.comp_vector = request.comp_vector,
		.comp_channel = request.comp_channel,
	};
	struct ib_uverbs_ex_create_cq_resp reply;
	int error;

	if (attr->wc_flags & WC_TIMESTAMPS)
		request.flags |= IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;
	if (attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)
		request.flags |= IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
	if (to_context(cq->context)->imported)
		error = method_create_cq(cq->context, &request, &reply.base, udata);
	else if (request.flags)
		error = command_run(cq->context, COMMAND_EX(CREATE_CQ, &request, &reply, udata));
	else
		error = command_run(cq->context, COMMAND(CREATE_CQ, &legacy, &reply.base, udata));
	if (error)
		return error;
	cq->handle = reply.base.cq_handle;
	cq->cqe = (int)reply.base.cqe;
	return 0;
}

int anyverbs_cmd_resize_cq(struct ibv_cq *cq, int cqe, const struct anyverbs_udata *udata)
{
	struct ib_uverbs_resize_cq request = { .cq_handle = cq->handle, .cqe = cqe };
	struct ib_uverbs_resize_cq_resp reply;
	int error = command_run(cq->context, COMMAND(RESIZE_CQ, &request, &reply, udata));

	if (error == -EINVAL && cqe < cq->cqe)
		return fail(EINVAL,
			    "the kernel refused to shrink the CQ from %d to cqe %d, and does not "
			    "say why; it may hold more completions than that",
			    cq->cqe, cqe);
	if (!error)
		cq->cqe = (int)reply.cqe;
	return error;
}

int uverbs_modify_cq(struct ibv_cq *cq, const struct ibv_modify_cq_attr *attr)
{
	struct ib_uverbs_ex_modify_cq request = {
		.cq_handle = cq->handle,
		.attr_mask = attr->attr_mask,
		.attr = { .cq_count = attr->moderate.cq_count,
			  .cq_period = attr->moderate.cq_period },
	};

	return command_run(cq->context,
			   COMMAND_OF("MODIFY_CQ", EXTENDED(MODIFY_CQ), &request, NULL, 0, NULL));
}

int anyverbs_cmd_destroy_cq(struct ibv_cq *cq)
{
	struct ib_uverbs_destroy_cq request = { .cq_handle = cq->handle };
	struct ib_uverbs_destroy_cq_resp reply;
	int error = command_destroy(cq, COMMAND(DESTROY_CQ, &request, &reply, NULL));

	cq_completion_events(cq)->kernel_reported = reply.comp_events_reported;
	to_object(cq)->async_events.kernel_reported = reply.async_events_reported;
	return error;
}
