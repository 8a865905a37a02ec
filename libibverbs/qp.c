/* SPDX-License-Identifier: BSD-2-Clause */
/* Creating, opening and destroying queue pairs. */
#include <stdlib.h>

#include "libibverbs/qp.h"

#define KNOWN_INIT_MASK ((IBV_QP_INIT_ATTR_SEND_OPS_FLAGS << 1) - 1)
#define RSS_INIT_MASK (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)

/* Copies what comp_mask makes valid: an older program's structure ends early. */
static void read_extensions(struct ibv_qp_init_attr_ex *attr,
			    const struct ibv_qp_init_attr_ex *given)
{
	attr->comp_mask = given->comp_mask;
	if (given->comp_mask & IBV_QP_INIT_ATTR_PD)
		attr->pd = given->pd;
	if (given->comp_mask & IBV_QP_INIT_ATTR_XRCD)
		attr->xrcd = given->xrcd;
	if (given->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS)
		attr->create_flags = given->create_flags;
	if (given->comp_mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER)
		attr->max_tso_header = given->max_tso_header;
	if (attr->create_flags & IBV_QP_CREATE_SOURCE_QPN)
		attr->source_qpn = given->source_qpn;
	if (given->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		attr->send_ops_flags = given->send_ops_flags;
}

/* Clears whatever a QP of this type ignores, so that nothing below has to know. */
static void drop_unused(struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type == IBV_QPT_XRC_RECV) {
		attr->pd = NULL;
		attr->send_cq = NULL;
		attr->cap = (struct ibv_qp_cap){ 0 };
	} else {
		attr->xrcd = NULL;
	}
	if (attr->qp_type == IBV_QPT_XRC_RECV || attr->qp_type == IBV_QPT_XRC_SEND) {
		attr->recv_cq = NULL;
		attr->srq = NULL;
	}
	if (attr->srq || attr->qp_type == IBV_QPT_XRC_SEND) {
		attr->cap.max_recv_wr = 0;
		attr->cap.max_recv_sge = 0;
	}
}

int qp_check_type(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_XRC_SEND:
	case IBV_QPT_XRC_RECV:
	case IBV_QPT_RC:
	case IBV_QPT_UC:
	case IBV_QPT_UD:
	case IBV_QPT_RAW_PACKET:
	case IBV_QPT_DRIVER:
		return 0;
	default:
		return fail(EINVAL, "qp_type is %d, which is none of IBV_QPT_*", type);
	}
}

static int check_objects(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t domain =
		attr->qp_type == IBV_QPT_XRC_RECV ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD;
	int error;

	if (!(attr->comp_mask & domain))
		return fail(EINVAL, "%s needs ibv_create_qp_ex() to have %s in comp_mask",
			    qp_type_name(attr->qp_type),
			    anyverbs_name(ANYVERBS_NAMES_QP_INIT_MASK, domain));
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return object_check_in(context, attr->xrcd, KIND_XRCD, "xrcd");
	error = object_check_in(context, attr->pd, KIND_PD, "pd")
			?: object_check_in(context, attr->send_cq, KIND_CQ, "send_cq");
	if (!error && attr->qp_type != IBV_QPT_XRC_SEND)
		error = object_check_in(context, attr->recv_cq, KIND_CQ, "recv_cq");
	if (error || !attr->srq)
		return error;
	error = object_check_in(context, attr->srq, KIND_SRQ, "srq");
	if (!error && ((struct anyverbs_srq *)attr->srq)->type == IBV_SRQT_XRC)
		return fail(EINVAL,
			    "srq is of IBV_SRQT_XRC, which senders name by number and no QP owns");
	return error;
}

int qp_check_cap(struct ibv_context *context, const struct ibv_qp_cap *cap)
{
	uint32_t max_inline = ((struct anyverbs_context *)context)->max_inline_data;
	const struct ibv_device_attr *limits = limits_of(context);
	const struct {
		const char *field;
		uint32_t value;
		uint32_t limit;
		const char *key;
	} sizes[] = {
		{ "cap.max_send_wr", cap->max_send_wr, limits->max_qp_wr, "max_qp_wr" },
		{ "cap.max_recv_wr", cap->max_recv_wr, limits->max_qp_wr, "max_qp_wr" },
		{ "cap.max_send_sge", cap->max_send_sge, limits->max_sge, "max_sge" },
		{ "cap.max_recv_sge", cap->max_recv_sge, limits->max_sge, "max_sge" },
		{ "cap.max_inline_data", cap->max_inline_data, max_inline ?: UINT32_MAX,
		  "max_inline_data" },
	};
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		TRACE("%s=%u", sizes[i].field, sizes[i].value);
		error = error
				?: limit_check(context, sizes[i].key, sizes[i].field,
					       sizes[i].value, sizes[i].limit);
	}
	return error;
}

static int check_init_attr(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	int error = context_check(context) ?: check_comp_mask(attr->comp_mask, KNOWN_INIT_MASK);

	if (error)
		return error;
	TRACE("qp_type=%s, sq_sig_all=%d", qp_type_name(attr->qp_type), attr->sq_sig_all);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		TRACE("send_ops_flags=%s",
		      anyverbs_flag_names(ANYVERBS_NAMES_SEND_OPS, attr->send_ops_flags).text);
	if (attr->comp_mask & RSS_INIT_MASK)
		return fail_unsupported(context, "receive-side scaling");
	if (attr->max_tso_header && !to_context(context)->limits.tso_caps.max_tso)
		return fail_unsupported(context, "segmentation offload for max_tso_header");
	if (attr->qp_type == IBV_QPT_XRC_SEND || attr->qp_type == IBV_QPT_XRC_RECV)
		error = xrc_check(context);
	return error ?: qp_check_type(attr->qp_type) ?: check_objects(context, attr) ?: qp_check_cap(context, &attr->cap);
}

static struct ibv_qp *qp_new(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp =
		object_new(context, KIND_QP, sizeof(struct hidden_qp), sizeof(struct anyverbs_qp),
			   to_context(context)->ops->qp_size);
	struct hidden_qp *hidden;

	if (!qp)
		return NULL;
	qp->context = context;
	qp->qp_context = attr->qp_context;
	qp->pd = attr->pd;
	qp->send_cq = attr->send_cq;
	qp->recv_cq = attr->recv_cq;
	qp->srq = attr->srq;
	qp->qp_type = attr->qp_type;
	pthread_mutex_init(&qp->mutex, NULL);
	pthread_cond_init(&qp->cond, NULL);

	hidden = to_hidden_qp(qp);
	hidden->sq_sig_all = attr->sq_sig_all;
	hidden->extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	object_use(qp, attr->pd);
	object_use(qp, attr->xrcd);
	object_use(qp, attr->send_cq);
	object_use(qp, attr->recv_cq);
	object_use(qp, attr->srq);
	return qp;
}

static struct ibv_qp *qp_finish(struct ibv_qp *qp, const struct ibv_qp_cap *cap, int error)
{
	if (!error) {
		TRACE("qp_num=%u", qp->qp_num);
		pthread_mutex_lock(&state_lock);
		to_hidden_qp(qp)->attr.cap = *cap;
		qp_number_add(qp);
		pthread_mutex_unlock(&state_lock);
	}
	return object_finish(qp, error);
}

/* Writes the real sizes to @cap. */
static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				struct ibv_qp_cap *cap)
{
	struct ibv_qp *qp;
	int error;

	drop_unused(attr);
	error = check_init_attr(context, attr);
	if (error)
		return error_pointer(error);
	qp = qp_new(context, attr);
	if (!qp)
		return error_pointer(-ENOMEM);
	error = OPERATE(context, create_qp, qp, attr);
	if (!error && attr->send_ops_flags && attr->send_cq &&
	    !((struct ibv_qp_ex *)qp)->wr_start) {
		qp_release(qp);
		error = fail_unsupported(context, "ibv_wr_ functions");
	}
	if (!error)
		*cap = attr->cap;
	return qp_finish(qp, &attr->cap, error);
}

static struct ibv_qp *create_basic_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *given)
{
	struct ibv_qp_init_attr_ex attr = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };
	int error = object_check(pd, KIND_PD, "pd");

	if (error || !given)
		return error_pointer(error ?: fail_null("qp_init_attr"));
	memcpy(&attr, given, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	return create_qp(pd->context, &attr, &given->cap);
}

struct ibv_qp *own_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	return VERB_POINTER("ibv_create_qp", create_basic_qp(pd, qp_init_attr));
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *given)
{
	struct ibv_qp_init_attr_ex attr = { 0 };

	if (!given)
		return error_pointer(fail_null("qp_init_attr_ex"));
	memcpy(&attr, given, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	read_extensions(&attr, given);
	return create_qp(context, &attr, &given->cap);
}

static struct ibv_qp *verb_create_qp_ex(struct ibv_context *context,
					struct ibv_qp_init_attr_ex *attr)
{
	return VERB_POINTER("ibv_create_qp_ex", create_qp_ex(context, attr));
}

static int check_open_attr(struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	int error = context_check(context);

	if (error)
		return error;
	if (!attr)
		return fail_null("qp_open_attr");
	if (~attr->comp_mask & needed)
		return fail(EINVAL, "comp_mask needs IBV_QP_OPEN_ATTR_NUM, IBV_QP_OPEN_ATTR_XRCD "
				    "and IBV_QP_OPEN_ATTR_TYPE");
	if (attr->qp_type != IBV_QPT_XRC_RECV)
		return fail(EINVAL, "qp_type is %s, but only IBV_QPT_XRC_RECV can be opened",
			    qp_type_name(attr->qp_type));
	return check_comp_mask(attr->comp_mask, IBV_QP_OPEN_ATTR_RESERVED - 1)
		       ?: object_check_in(context, attr->xrcd, KIND_XRCD, "xrcd");
}

static struct ibv_qp *open_qp(struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV };
	int error = check_open_attr(context, attr);
	struct ibv_qp *qp;

	if (error)
		return error_pointer(error);
	init.xrcd = attr->xrcd;
	if (attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT)
		init.qp_context = attr->qp_context;
	qp = qp_new(context, &init);
	if (!qp)
		return error_pointer(-ENOMEM);
	qp->qp_num = attr->qp_num;
	qp->state = IBV_QPS_UNKNOWN;
	return qp_finish(qp, &init.cap, OPERATE(context, open_qp, qp, attr));
}

static struct ibv_qp *verb_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	return VERB_POINTER("ibv_open_qp", open_qp(context, attr));
}

struct ibv_qp_ex *own_ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	if (qp && to_hidden_qp(qp)->extended && ((struct ibv_qp_ex *)qp)->wr_start)
		return (struct ibv_qp_ex *)qp;
	anyverbs_set_error(
		"ibv_qp_to_qp_ex", qp ? EOPNOTSUPP : EINVAL, "%s",
		qp ? "the QP was created without IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, or cannot send"
		   : "qp is NULL");
	return NULL;
}

int qp_release(void *public)
{
	struct ibv_qp *qp = public;
	struct hidden_qp *hidden = to_hidden_qp(qp);
	int error = qp_leave_groups(qp) ?: OPERATE(qp->context, destroy_qp, qp);

	if (error)
		return error;
	async_events_settle(qp, &qp->mutex, &qp->cond, &qp->events_completed);
	pthread_mutex_lock(&state_lock);
	qp_number_remove(qp);
	free(hidden->error);
	hidden->error = NULL;
	pthread_mutex_unlock(&state_lock);
	fast_path_close_qp(public);
	return 0;
}

int own_ibv_destroy_qp(struct ibv_qp *qp)
{
	return VERB_ERRNO("ibv_destroy_qp", object_destroy(qp, KIND_QP, "qp"));
}

static int query_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
	int error = object_check(qp, KIND_QP, "qp");
	int caps;

	if (error)
		return error;
	if (flags &
	    ~(IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS | IBV_QUERY_QP_DATA_IN_ORDER_DEVICE_ONLY))
		return fail(EINVAL, "flags is %#x, which has unknown bits", flags);
	caps = ops_of(qp)->query_qp_data_in_order ? ops_of(qp)->query_qp_data_in_order(qp, opcode)
						  : 0;
	if (caps < 0)
		return caps;
	if (!(flags & IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS))
		return caps & IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG;
	if (caps & IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG)
		caps |= IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES;
	return caps;
}

int own_ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	long caps = VERB_NEGATIVE("ibv_query_qp_data_in_order", query_data_in_order(qp, op, flags));

	/* This verb has no value for failure, and promises nothing then. */
	return caps < 0 ? 0 : (int)caps;
}

static int check_ece(struct ibv_qp *qp, const struct ibv_ece *ece)
{
	return object_check(qp, KIND_QP, "qp") ?: ece ? 0 : fail_null("ece");
}

int own_ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return VERB_ERRNO("ibv_set_ece",
			  check_ece(qp, ece) ?: OPERATE(qp->context, set_ece, qp, ece));
}

int own_ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return VERB_ERRNO("ibv_query_ece",
			  check_ece(qp, ece) ?: OPERATE(qp->context, query_ece, qp, ece));
}

void qp_install(struct verbs_context *verbs)
{
	verbs->create_qp_ex = verb_create_qp_ex;
	verbs->open_qp = verb_open_qp;
}
