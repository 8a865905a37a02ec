/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared receive queues. */
#include "libibverbs/core.h"

struct hidden_srq {
	struct change_lock change_lock;
	uint32_t max_wr;
	struct object object;
};

static struct hidden_srq *to_hidden(const void *srq)
{
	return container_of(to_object(srq), struct hidden_srq, object);
}

uint32_t srq_depth(const struct ibv_srq *srq)
{
	return to_hidden(srq)->max_wr;
}

static int check_depth(struct ibv_context *context, const char *field, uint32_t max_wr)
{
	if (!max_wr)
		return fail(EINVAL, "%s is 0, but must be from 1 to %d", field,
			    limits_of(context)->max_srq_wr);
	return limit_check(context, "max_srq_wr", field, max_wr, limits_of(context)->max_srq_wr);
}

int srq_check_sizes(struct ibv_context *context, const struct ibv_srq_attr *attr)
{
	return check_depth(context, "attr.max_wr", attr->max_wr)
		       ?: limit_check(context, "max_srq_sge", "attr.max_sge", attr->max_sge,
				      limits_of(context)->max_srq_sge);
}

static int check_init_attr(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr)
{
	int error = feature_check(context, "max_srq", limits_of(context)->max_srq,
				  "shared receive queues");

	if (error)
		return error;
	if (!to_context(context)->ops->create_srq || !limits_of(context)->max_srq)
		return fail_unsupported(context, "shared receive queues");
	TRACE("srq_type=%s, attr.max_wr=%u, attr.max_sge=%u",
	      anyverbs_name(ANYVERBS_NAMES_SRQ_TYPE, attr->srq_type), attr->attr.max_wr,
	      attr->attr.max_sge);
	if (attr->srq_type == IBV_SRQT_TM)
		return fail_unsupported(context, "tag matching");
	if ((unsigned int)attr->srq_type > IBV_SRQT_TM)
		return fail(EINVAL, "srq_type is %d, which is none of IBV_SRQT_*", attr->srq_type);
	if (attr->srq_type == IBV_SRQT_XRC && xrc_check(context))
		return -EOPNOTSUPP;
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD))
		return fail(EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_PD");
	error = check_comp_mask(attr->comp_mask, IBV_SRQ_INIT_ATTR_RESERVED - 1)
			?: object_check_in(context, attr->pd, KIND_PD, "pd");
	if (!error && attr->srq_type == IBV_SRQT_XRC) {
		if (~attr->comp_mask & (IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ))
			return fail(EINVAL, "IBV_SRQT_XRC needs IBV_SRQ_INIT_ATTR_XRCD and "
					    "IBV_SRQ_INIT_ATTR_CQ in comp_mask");
		error = object_check_in(context, attr->xrcd, KIND_XRCD, "xrcd")
				?: object_check_in(context, attr->cq, KIND_CQ, "cq");
	}
	return error ?: srq_check_sizes(context, &attr->attr);
}

/* Writes the real sizes to @sizes. */
static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
				  struct ibv_srq_attr *sizes)
{
	int error = check_init_attr(context, attr);
	struct anyverbs_srq *srq;

	if (error)
		return error_pointer(error);
	srq = object_new(context, KIND_SRQ, sizeof(struct hidden_srq), sizeof(*srq),
			 to_context(context)->ops->srq_size);
	if (!srq)
		return error_pointer(-ENOMEM);
	srq->ibv.context = context;
	srq->ibv.srq_context = attr->srq_context;
	srq->ibv.pd = attr->pd;
	srq->type = attr->srq_type;
	srq->xrcd = attr->xrcd;
	srq->cq = attr->cq;
	pthread_mutex_init(&srq->ibv.mutex, NULL);
	pthread_cond_init(&srq->ibv.cond, NULL);
	object_use(srq, attr->pd);
	object_use(srq, attr->xrcd);
	object_use(srq, attr->cq);

	error = OPERATE(context, create_srq, &srq->ibv, attr);
	if (!error) {
		to_hidden(srq)->max_wr = attr->attr.max_wr;
		sizes->max_wr = attr->attr.max_wr;
		sizes->max_sge = attr->attr.max_sge;
	}
	return object_finish(srq, error);
}

static struct ibv_srq *create_basic_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *given)
{
	struct ibv_srq_init_attr_ex attr = { .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd };
	int error = object_check(pd, KIND_PD, "pd");

	if (error || !given)
		return error_pointer(error ?: fail_null("srq_init_attr"));
	attr.srq_context = given->srq_context;
	attr.attr = given->attr;
	return create_srq(pd->context, &attr, &given->attr);
}

struct ibv_srq *own_ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	return VERB_POINTER("ibv_create_srq", create_basic_srq(pd, srq_init_attr));
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context,
				     struct ibv_srq_init_attr_ex *given)
{
	struct ibv_srq_init_attr_ex attr = { 0 };

	if (!given)
		return error_pointer(fail_null("srq_init_attr_ex"));
	memcpy(&attr, given, offsetof(struct ibv_srq_init_attr_ex, srq_type));
	if (attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE)
		attr.srq_type = given->srq_type;
	if (attr.comp_mask & IBV_SRQ_INIT_ATTR_PD)
		attr.pd = given->pd;
	if (attr.srq_type == IBV_SRQT_XRC && attr.comp_mask & IBV_SRQ_INIT_ATTR_XRCD)
		attr.xrcd = given->xrcd;
	if (attr.srq_type == IBV_SRQT_XRC && attr.comp_mask & IBV_SRQ_INIT_ATTR_CQ)
		attr.cq = given->cq;
	return create_srq(context, &attr, &given->attr);
}

static struct ibv_srq *verb_create_srq_ex(struct ibv_context *context,
					  struct ibv_srq_init_attr_ex *attr)
{
	return VERB_POINTER("ibv_create_srq_ex", create_srq_ex(context, attr));
}

int srq_check_modify(struct ibv_context *context, uint32_t depth, const struct ibv_srq_attr *attr,
		     int mask)
{
	bool resizes = limits_of(context)->device_cap_flags & IBV_DEVICE_SRQ_RESIZE;

	if (mask & IBV_SRQ_MAX_WR)
		depth = attr->max_wr;
	/* Drivers answer this one with EINVAL. */
	if (mask & IBV_SRQ_MAX_WR &&
	    feature_check(context, "device_cap_flags", resizes, "IBV_DEVICE_SRQ_RESIZE"))
		return -EINVAL;
	if (mask & IBV_SRQ_MAX_WR && check_depth(context, "max_wr", attr->max_wr))
		return -EINVAL;
	if (mask & IBV_SRQ_LIMIT && attr->srq_limit > depth)
		return fail(EINVAL, "srq_limit is %u, but the SRQ's max_wr is %u", attr->srq_limit,
			    depth);
	return 0;
}

static int modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	int error = object_check(srq, KIND_SRQ, "srq");
	bool software;

	if (error)
		return error;
	if (!attr)
		return fail_null("srq_attr");
	TRACE("srq_attr_mask=%#x, max_wr=%u, srq_limit=%u", mask, attr->max_wr, attr->srq_limit);
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return fail(
			EINVAL,
			"srq_attr_mask is %#x, but may only have IBV_SRQ_MAX_WR and IBV_SRQ_LIMIT",
			mask);

	/* A driver's queue may be deeper than it says, so the kernel is asked first. */
	software = is_software(srq->context);
	change_lock(&to_hidden(srq)->change_lock);
	error = (software ? srq_check_modify(srq->context, srq_depth(srq), attr, mask) : 0)
			?: OPERATE(srq->context, modify_srq, srq, attr, mask);
	if (error == -EINVAL && !software)
		srq_check_modify(srq->context, srq_depth(srq), attr, mask);
	if (!error && mask & IBV_SRQ_MAX_WR)
		to_hidden(srq)->max_wr = attr->max_wr;
	change_unlock(&to_hidden(srq)->change_lock);
	return error;
}

int own_ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	return VERB_ERRNO("ibv_modify_srq", modify_srq(srq, srq_attr, srq_attr_mask));
}

static int query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	int error = object_check(srq, KIND_SRQ, "srq");

	if (error)
		return error;
	return attr ? OPERATE(srq->context, query_srq, srq, attr) : fail_null("srq_attr");
}

int own_ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	return VERB_ERRNO("ibv_query_srq", query_srq(srq, srq_attr));
}

static int get_srq_num(struct anyverbs_srq *srq, uint32_t *srq_num)
{
	int error = object_check(srq, KIND_SRQ, "srq");

	if (error)
		return error;
	if (!srq_num)
		return fail_null("srq_num");
	if (srq->type != IBV_SRQT_XRC)
		return fail(EOPNOTSUPP, "only an SRQ of IBV_SRQT_XRC has a number");
	*srq_num = srq->srq_num;
	return 0;
}

static int verb_get_srq_num(struct ibv_srq *srq, uint32_t *srq_num)
{
	return VERB_ERRNO("ibv_get_srq_num", get_srq_num((struct anyverbs_srq *)srq, srq_num));
}

int srq_release(void *public)
{
	struct ibv_srq *srq = public;
	int error = OPERATE(srq->context, destroy_srq, srq);

	if (!error)
		async_events_settle(srq, &srq->mutex, &srq->cond, &srq->events_completed);
	return error;
}

int own_ibv_destroy_srq(struct ibv_srq *srq)
{
	return VERB_ERRNO("ibv_destroy_srq", object_destroy(srq, KIND_SRQ, "srq"));
}

void srq_install(struct verbs_context *verbs)
{
	verbs->create_srq_ex = verb_create_srq_ex;
	verbs->get_srq_num = verb_get_srq_num;
}
