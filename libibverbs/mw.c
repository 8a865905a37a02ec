/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory windows. */
#include "libibverbs/core.h"

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	int error = object_check(pd, KIND_PD, "pd");
	struct ibv_mw *mw;

	error = error
			?: feature_check(pd->context, "max_mw", limits_of(pd->context)->max_mw,
					 "memory windows");
	if (error)
		return error_pointer(error);
	TRACE("type=%d", type);
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return fail_pointer(EINVAL,
				    "type is %d, but must be IBV_MW_TYPE_1 or IBV_MW_TYPE_2", type);
	mw = object_new(pd->context, KIND_MW, sizeof(struct object), sizeof(*mw),
			ops_of(pd)->mw_size);
	if (!mw)
		return error_pointer(-ENOMEM);
	mw->context = pd->context;
	mw->pd = pd;
	mw->type = type;
	object_use(mw, pd);
	return object_finish(mw, OPERATE(pd->context, alloc_mw, mw));
}

static struct ibv_mw *verb_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	return VERB_POINTER("ibv_alloc_mw", alloc_mw(pd, type));
}

int mw_release(void *public)
{
	struct ibv_mw *mw = public;

	return OPERATE(mw->context, dealloc_mw, mw);
}

static int verb_dealloc_mw(struct ibv_mw *mw)
{
	return VERB_ERRNO("ibv_dealloc_mw", object_destroy(mw, KIND_MW, "mw"));
}

static int check_bind(struct ibv_qp *qp, struct ibv_mw *mw, const struct ibv_mw_bind *bind)
{
	int error =
		object_check(mw, KIND_MW, "mw") ?: object_check_in(mw->context, qp, KIND_QP, "qp");
	const struct ibv_mw_bind_info *info;

	if (error)
		return error;
	if (!bind)
		return fail_null("mw_bind");
	info = &bind->bind_info;
	if (mw->type != IBV_MW_TYPE_1)
		return fail(EINVAL,
			    "mw is of IBV_MW_TYPE_2, which is bound by posting IBV_WR_BIND_MW");
	if (!info->mr && (info->addr || info->length))
		return fail(EINVAL, "bind_info.mr is NULL, which needs addr and length to be 0");
	/* A bind needs only the region's keys, so a copy of it serves as well. */
	if (info->mr && object_is_genuine(info->mr))
		error = object_check(info->mr, KIND_MR, "bind_info.mr");
	if (error)
		return error;
	if (info->mr && anyverbs_real_pd(info->mr->pd) != anyverbs_real_pd(mw->pd))
		return fail(EPERM, "bind_info.mr and mw belong to different PDs");
	if (info->mw_access_flags & IBV_ACCESS_ZERO_BASED)
		return fail(EINVAL, "bind_info.mw_access_flags has IBV_ACCESS_ZERO_BASED, which "
				    "needs IBV_MW_TYPE_2");
	return 0;
}

static int verb_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW }, *bad_wr;
	int error = VERB_ERRNO("ibv_bind_mw", check_bind(qp, mw, bind));

	if (error)
		return error;
	wr.wr_id = bind->wr_id;
	wr.send_flags = bind->send_flags;
	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = ibv_inc_rkey(mw->rkey);
	wr.bind_mw.bind_info = bind->bind_info;
	error = (ops_of(mw)->post_bind_mw ?: mw->context->ops.post_send)(qp, &wr, &bad_wr);
	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}

void mw_install(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = verb_alloc_mw;
	verbs->context.ops.dealloc_mw = verb_dealloc_mw;
	verbs->context.ops.bind_mw = verb_bind_mw;
}
