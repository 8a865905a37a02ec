/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The arguments of a forwarded verb, for its trace. We refuse beforehand only what no provider
 * could accept: NULL for a request, and an object of ours, which it would take for its own.
 */
#include <inttypes.h>

#include "libibverbs/qp.h"
#include "libibverbs/system/forward.h"

void argument_signed(const char *name, long long value)
{
	if (!anyverbs_log_enabled(ANYVERBS_LOG_TRACE))
		return;
	if (!strcmp(name, "access"))
		call_trace("access=%s", anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, value).text);
	else if (strcmp(name, "attr_mask") != 0) /* load.c shows that with its fields */
		call_trace("%s=%lld", name, value);
}

void argument_unsigned(const char *name, unsigned long long value)
{
	if (!anyverbs_log_enabled(ANYVERBS_LOG_TRACE))
		return;
	if (!strcmp(name, "iova"))
		call_trace("iova=%#llx", value);
	else
		argument_signed(name, (long long)value);
}

void argument_pointer(const char *name, const void *pointer)
{
	TRACE("%s=%p", name, pointer);
}

void argument_device(const char *name, const struct ibv_device *device)
{
	TRACE("device=%s", device->name);
}

void argument_context(const char *name, const struct ibv_context *context)
{
	argument_device(name, context->device);
}

static bool is_missing(const char *name, const void *pointer)
{
	return !pointer && fail_null(name);
}

void argument_required(const char *name, const void *pointer)
{
	if (!is_missing(name, pointer))
		argument_pointer(name, pointer);
}

static void argument_object(const char *name, const void *object)
{
	if (!object)
		return;
	argument_pointer(name, object);
	if (!device_is_system(object_context(object)->device))
		fail_other_context(name, object_context(object));
}

void argument_channel(const char *name, const struct ibv_comp_channel *channel)
{
	argument_object(name, channel);
}

void argument_buf(const char *name, const struct ibv_buf *buf)
{
	argument_pointer(name, buf);
	if (buf && !system_buf_context(buf))
		anyverbs_fail(EINVAL, "buf belongs to another context, or has been freed");
}

void argument_mr_init(const char *name, const struct ibv_mr_init_attr *attr)
{
	if (is_missing(name, attr))
		return;
	TRACE("comp_mask=%#" PRIx64 ", length=%zu", attr->comp_mask, attr->length);
	argument_signed("access", attr->access);
	if (attr->comp_mask & IBV_REG_MR_MASK_ADDR)
		argument_pointer("addr", attr->addr);
	if (attr->comp_mask & IBV_REG_MR_MASK_BUF)
		argument_buf("buf", attr->buf);
}

void argument_gid(const char *name, const union ibv_gid *gid)
{
	if (is_missing(name, gid))
		return;
	TRACE("gid=%s", anyverbs_gid_text(gid).text);
}

void argument_cq_init_ex(const char *name, const struct ibv_cq_init_attr_ex *attr)
{
	if (is_missing(name, attr))
		return;
	TRACE("cqe=%u, comp_vector=%u, wc_flags=%s", attr->cqe, attr->comp_vector,
	      anyverbs_flag_names(ANYVERBS_NAMES_CQ_WC_FLAGS, attr->wc_flags).text);
	argument_object("channel", attr->channel);
}

void argument_srq_init(const char *name, const struct ibv_srq_init_attr *attr)
{
	if (is_missing(name, attr))
		return;
	TRACE("attr.max_wr=%u, attr.max_sge=%u", attr->attr.max_wr, attr->attr.max_sge);
}

void argument_srq_init_ex(const char *name, const struct ibv_srq_init_attr_ex *attr)
{
	if (is_missing(name, attr))
		return;
	argument_srq_init(name, (const struct ibv_srq_init_attr *)attr);
	if (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE)
		TRACE("srq_type=%s", anyverbs_name(ANYVERBS_NAMES_SRQ_TYPE, attr->srq_type));
	if (attr->comp_mask & IBV_SRQ_INIT_ATTR_PD)
		argument_object("pd", attr->pd);
}

static void trace_qp_init(const struct ibv_qp_init_attr *attr)
{
	TRACE("qp_type=%s, sq_sig_all=%d, cap.max_send_wr=%u, cap.max_recv_wr=%u, "
	      "cap.max_send_sge=%u, cap.max_recv_sge=%u, cap.max_inline_data=%u",
	      qp_type_name(attr->qp_type), attr->sq_sig_all, attr->cap.max_send_wr,
	      attr->cap.max_recv_wr, attr->cap.max_send_sge, attr->cap.max_recv_sge,
	      attr->cap.max_inline_data);
}

void argument_qp_init(const char *name, const struct ibv_qp_init_attr *attr)
{
	/* ibv_query_qp() has one as its output. */
	if (!strcmp(name, "init_attr") || is_missing(name, attr))
		return;
	trace_qp_init(attr);
	/* Other types ignore some of these, which programs then leave uninitialised. */
	if (attr->qp_type != IBV_QPT_RC && attr->qp_type != IBV_QPT_UC &&
	    attr->qp_type != IBV_QPT_UD)
		return;
	argument_object("send_cq", attr->send_cq);
	argument_object("recv_cq", attr->recv_cq);
	argument_object("srq", attr->srq);
}

void argument_qp_init_ex(const char *name, const struct ibv_qp_init_attr_ex *attr)
{
	if (is_missing(name, attr))
		return;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_IND_TABLE)
		trace_qp_init((const struct ibv_qp_init_attr *)attr);
	else
		argument_qp_init(name, (const struct ibv_qp_init_attr *)attr);
	TRACE("comp_mask=%s",
	      anyverbs_flag_names(ANYVERBS_NAMES_QP_INIT_MASK, attr->comp_mask).text);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_PD && attr->qp_type != IBV_QPT_XRC_RECV)
		argument_object("pd", attr->pd);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		TRACE("send_ops_flags=%s",
		      anyverbs_flag_names(ANYVERBS_NAMES_SEND_OPS, attr->send_ops_flags).text);
}

void trace_nothing(const void *result)
{
}

void trace_qp(const struct ibv_qp *qp)
{
	TRACE("qp_num=%u", qp->qp_num);
}

void trace_mr(const struct ibv_mr *mr)
{
	TRACE("lkey=%#x, rkey=%#x", mr->lkey, mr->rkey);
}
