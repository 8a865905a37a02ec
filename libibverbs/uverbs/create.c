/* SPDX-License-Identifier: BSD-2-Clause */
/* The ioctl methods that create a CQ, a QP or an SRQ, and say where its events go. */
#include "libibverbs/uverbs/uverbs.h"

/* The first attribute is the new object's handle. */
struct attr_list {
	size_t count;
	struct ib_uverbs_attr attrs[16];
};

static void add(struct attr_list *list, struct ib_uverbs_attr attr)
{
	list->attrs[list->count++] = attr;
}

#define ADD_IN(list, id, value) add(list, attr_in(UVERBS_ATTR_CREATE_##id, &(value), sizeof(value)))
#define ADD_OUT(list, id, value) \
	add(list, attr_out(UVERBS_ATTR_CREATE_##id, &(value), sizeof(value)))
#define ADD_NUMBER(list, id, value) add(list, attr_number(UVERBS_ATTR_CREATE_##id, value))
/* Also for a descriptor. */
#define ADD_HANDLE(list, id, value) add(list, attr_handle(UVERBS_ATTR_CREATE_##id, value))

static int run_create(struct ibv_context *context, const char *name, uint16_t object,
		      uint16_t method, struct attr_list *list, const struct anyverbs_udata *udata,
		      uint32_t *handle)
{
	int error;

	if (udata && max(udata->in_size, udata->out_size) > UINT16_MAX)
		return fail(E2BIG, "the provider's data for %s is longer than %d bytes", name,
			    UINT16_MAX);
	if (udata && udata->in_size)
		add(list, attr_in(UVERBS_ATTR_UHW_IN, udata->in, udata->in_size));
	if (udata && udata->out_size)
		add(list, attr_out(UVERBS_ATTR_UHW_OUT, udata->out, udata->out_size));
	error = method_run(context, name, object, method, list->attrs, list->count);
	*handle = list->attrs[0].data;
	return error;
}

int method_create_cq(struct ibv_context *context, const struct ib_uverbs_ex_create_cq *request,
		     struct ib_uverbs_create_cq_resp *reply, const struct anyverbs_udata *udata)
{
	struct attr_list list = { 0 };

	ADD_HANDLE(&list, CQ_HANDLE, 0);
	ADD_HANDLE(&list, CQ_EVENT_FD, context->async_fd);
	ADD_IN(&list, CQ_USER_HANDLE, request->user_handle);
	ADD_IN(&list, CQ_CQE, request->cqe);
	ADD_IN(&list, CQ_COMP_VECTOR, request->comp_vector);
	ADD_IN(&list, CQ_FLAGS, request->flags);
	if (request->comp_channel >= 0)
		ADD_HANDLE(&list, CQ_COMP_CHANNEL, request->comp_channel);
	ADD_OUT(&list, CQ_RESP_CQE, reply->cqe);
	return run_create(context, "CQ_CREATE", UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE, &list,
			  udata, &reply->cq_handle);
}

/* The kernel refuses a handle that the type of QP has no use for. */
static void add_qp_handles(struct attr_list *list, const struct ib_uverbs_ex_create_qp *request)
{
	if (request->qp_type == IBV_QPT_XRC_RECV) {
		ADD_HANDLE(list, QP_XRCD_HANDLE, request->pd_handle);
		return;
	}
	ADD_HANDLE(list, QP_PD_HANDLE, request->pd_handle);
	ADD_HANDLE(list, QP_SEND_CQ_HANDLE, request->send_cq_handle);
	if (request->qp_type == IBV_QPT_XRC_SEND)
		return;
	ADD_HANDLE(list, QP_RECV_CQ_HANDLE, request->recv_cq_handle);
	if (request->is_srq)
		ADD_HANDLE(list, QP_SRQ_HANDLE, request->srq_handle);
}

int method_create_qp(struct ibv_context *context, const struct ib_uverbs_ex_create_qp *request,
		     struct ib_uverbs_create_qp_resp *reply, const struct anyverbs_udata *udata)
{
	struct ib_uverbs_qp_cap wanted, granted;
	struct attr_list list = { 0 };
	int error;

	COPY_CAP(wanted, *request);
	ADD_HANDLE(&list, QP_HANDLE, 0);
	ADD_HANDLE(&list, QP_EVENT_FD, context->async_fd);
	add_qp_handles(&list, request);
	ADD_IN(&list, QP_USER_HANDLE, request->user_handle);
	ADD_IN(&list, QP_CAP, wanted);
	ADD_NUMBER(&list, QP_TYPE, request->qp_type);
	ADD_NUMBER(&list, QP_FLAGS,
		   (request->create_flags & ~IBV_QP_CREATE_SOURCE_QPN) |
			   (request->sq_sig_all ? IB_UVERBS_QP_CREATE_SQ_SIG_ALL : 0));
	if (request->create_flags & IBV_QP_CREATE_SOURCE_QPN)
		ADD_IN(&list, QP_SOURCE_QPN, request->source_qpn);
	ADD_OUT(&list, QP_RESP_CAP, granted);
	ADD_OUT(&list, QP_RESP_QP_NUM, reply->qpn);
	error = run_create(context, "QP_CREATE", UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, &list,
			   udata, &reply->qp_handle);
	COPY_CAP(*reply, granted);
	return error;
}

int method_create_srq(struct ibv_context *context, const struct ib_uverbs_create_xsrq *request,
		      struct ib_uverbs_create_srq_resp *reply, const struct anyverbs_udata *udata)
{
	struct attr_list list = { 0 };

	ADD_HANDLE(&list, SRQ_HANDLE, 0);
	ADD_HANDLE(&list, SRQ_EVENT_FD, context->async_fd);
	ADD_HANDLE(&list, SRQ_PD_HANDLE, request->pd_handle);
	if (request->srq_type == IBV_SRQT_XRC) {
		ADD_HANDLE(&list, SRQ_XRCD_HANDLE, request->xrcd_handle);
		ADD_HANDLE(&list, SRQ_CQ_HANDLE, request->cq_handle);
	}
	ADD_NUMBER(&list, SRQ_TYPE, request->srq_type);
	ADD_IN(&list, SRQ_USER_HANDLE, request->user_handle);
	ADD_IN(&list, SRQ_MAX_WR, request->max_wr);
	ADD_IN(&list, SRQ_MAX_SGE, request->max_sge);
	ADD_IN(&list, SRQ_LIMIT, request->srq_limit);
	ADD_OUT(&list, SRQ_RESP_MAX_WR, reply->max_wr);
	ADD_OUT(&list, SRQ_RESP_MAX_SGE, reply->max_sge);
	ADD_OUT(&list, SRQ_RESP_SRQ_NUM, reply->srqn);
	return run_create(context, "SRQ_CREATE", UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE, &list,
			  udata, &reply->srq_handle);
}
