/* SPDX-License-Identifier: BSD-2-Clause */
/* The plain commands that serve a kernel device wherever its provider has no operation. */
#include "libibverbs/uverbs/uverbs.h"

static int default_open(struct ibv_context *context)
{
	return anyverbs_cmd_get_context(context, NULL);
}

static int default_query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	return anyverbs_cmd_query_device(context, attr, NULL);
}

static int default_alloc_pd(struct ibv_pd *pd)
{
	return anyverbs_cmd_alloc_pd(pd, NULL);
}

/* The handle is all there is to a PD; the kernel checks it when it is used. */
static int default_import_pd(struct ibv_pd *pd)
{
	return 0;
}

static int default_reg_mr(struct ibv_mr *mr)
{
	return anyverbs_cmd_reg_mr(mr, NULL);
}

static int default_modify_qp(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	return anyverbs_cmd_modify_qp(qp, attr, mask, NULL);
}

void uverbs_fill_defaults(struct anyverbs_ops *ops)
{
#define DEFAULT(op, function) ops->op = ops->op ?: (function)
	DEFAULT(req_notify_cq, anyverbs_cmd_req_notify_cq);
	DEFAULT(open, default_open);
	DEFAULT(query_device, default_query_device);
	DEFAULT(query_port, anyverbs_cmd_query_port);
	DEFAULT(query_gid, anyverbs_cmd_query_gid);
	DEFAULT(query_pkey, uverbs_query_pkey);
	DEFAULT(alloc_pd, default_alloc_pd);
	DEFAULT(dealloc_pd, anyverbs_cmd_dealloc_pd);
	DEFAULT(import_pd, default_import_pd);
	DEFAULT(reg_mr, default_reg_mr);
	DEFAULT(reg_fd_mr, uverbs_reg_fd_mr);
	DEFAULT(import_mr, uverbs_import_mr);
	DEFAULT(rereg_mr, uverbs_rereg_mr);
	DEFAULT(dereg_mr, anyverbs_cmd_dereg_mr);
	DEFAULT(advise_mr, uverbs_advise_mr);
	DEFAULT(dealloc_mw, anyverbs_cmd_dealloc_mw);
	DEFAULT(modify_cq, uverbs_modify_cq);
	DEFAULT(destroy_cq, anyverbs_cmd_destroy_cq);
	DEFAULT(query_srq, anyverbs_cmd_query_srq);
	DEFAULT(destroy_srq, anyverbs_cmd_destroy_srq);
	DEFAULT(open_qp, uverbs_open_qp);
	DEFAULT(modify_qp, default_modify_qp);
	DEFAULT(query_qp, anyverbs_cmd_query_qp);
	DEFAULT(destroy_qp, anyverbs_cmd_destroy_qp);
	DEFAULT(attach_mcast, uverbs_attach_mcast);
	DEFAULT(detach_mcast, uverbs_detach_mcast);
	DEFAULT(destroy_ah, anyverbs_cmd_destroy_ah);
	DEFAULT(close_xrcd, anyverbs_cmd_close_xrcd);
#undef DEFAULT
}
