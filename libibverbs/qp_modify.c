/* SPDX-License-Identifier: BSD-2-Clause */
/* Moving a queue pair between states, and reading its attributes back. */
#include <stdlib.h>

#include "libibverbs/qp.h"

#define PSN_MASK 0xffffff
#define PRIVILEGED_QKEY 0x80000000

/* This and everything that calls it run under change_lock. */
static int ask_provider(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	*attr = to_hidden_qp(qp)->attr;
	attr->qp_state = qp->state;
	return OPERATE(qp->context, query_qp, qp, attr, mask);
}

/* An error moves a QP without the core's knowledge. If asking fails, our record has to do. */
static enum ibv_qp_state present_state(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;

	if (!ask_provider(qp, &attr, IBV_QP_STATE))
		return attr.qp_state;
	return qp->state;
}

/* Sets both states in @attr, and checks the move between them. */
static int check_from(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		      enum ibv_qp_state state)
{
	if (!(mask & IBV_QP_CUR_STATE))
		attr->cur_qp_state = state;
	else if (attr->cur_qp_state != state && is_software(qp->context))
		return fail(EINVAL, "cur_qp_state is %s, but the QP is in %s",
			    qp_state_name(attr->cur_qp_state), qp_state_name(state));
	if (!(mask & IBV_QP_STATE))
		attr->qp_state = attr->cur_qp_state;
	return qp_check_transition(qp, attr, mask);
}

static int check_all(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return check_from(qp, attr, mask, present_state(qp))
		       ?: qp_check_values(qp->context, to_hidden_qp(qp)->attr.port_num, attr, mask);
}

static int modify_software(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int error = check_all(qp, attr, mask);

	if (error)
		return error;
	reason_clear();
	return OPERATE(qp->context, modify_qp, qp, attr, mask);
}

void qp_explain_error(struct ibv_context *context, const struct ibv_qp_attr *attr, int mask,
		      int error)
{
	if (error == -EPERM && mask & IBV_QP_QKEY && attr->qkey & PRIVILEGED_QKEY)
		anyverbs_fail(EPERM,
			      "qkey is %#x, but a Q_Key with its top bit set needs CAP_NET_RAW",
			      attr->qkey);
	else if (mask & IBV_QP_AV)
		address_explain(context, "ah_attr.", &attr->ah_attr, error);
}

/* Replaces the kernel's bare @error with its cause, where that can be found. */
static void explain_refusal(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, int error)
{
	struct anyverbs_text original = { "" };

	text_append(&original, "%s", reason_pending());
	if (error == -EINVAL || error == -ENODATA || error == -ENODEV) {
		int found = check_all(qp, attr, mask);

		if (found == -EINVAL || found == -ENODATA)
			return;
	}
	anyverbs_fail(-error, "%s", original.text);
	qp_explain_error(qp->context, attr, mask, error);
}

/*
 * The rules for moves are the kernel's own, so they are checked first. Drivers differ in the values
 * that they take, so those are looked at only after a refusal. A success costs one command.
 */
static int modify_kernel(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int error;

	if (check_from(qp, attr, mask, qp->state)) {
		error = check_from(qp, attr, mask, present_state(qp));
		if (error)
			return error;
	}
	/* Some cards refuse the next move after being reset twice. */
	if (mask == IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET && qp->state == IBV_QPS_RESET &&
	    present_state(qp) == IBV_QPS_RESET)
		return 0;
	reason_clear();
	error = OPERATE(qp->context, modify_qp, qp, attr, mask);
	if (error)
		explain_refusal(qp, attr, mask, error);
	return error;
}

static void remember(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct hidden_qp *hidden = to_hidden_qp(qp);

	pthread_mutex_lock(&state_lock);
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		hidden->attr = (struct ibv_qp_attr){ .cap = hidden->attr.cap };
		free(hidden->error);
		hidden->error = NULL;
	}
	qp_attr_merge(&hidden->attr, attr, mask);
	pthread_mutex_unlock(&state_lock);
	if (mask & IBV_QP_STATE)
		qp->state = attr->qp_state;
}

static int modify_qp(struct ibv_qp *qp, const struct ibv_qp_attr *given, int mask)
{
	int error = object_check(qp, KIND_QP, "qp");
	struct ibv_qp_attr attr = { 0 };

	if (error)
		return error;
	if (!given)
		return fail_null("attr");
	qp_attr_trace(given, mask);
	/* Only the fields in the mask are copied: programs leave the others uninitialised. */
	mask = qp_useful_mask(qp->qp_type, mask);
	qp_attr_merge(&attr, given, mask);
	attr.rq_psn &= PSN_MASK;
	attr.sq_psn &= PSN_MASK;
	if (mask & IBV_QP_STATE)
		attr.qp_state = given->qp_state;
	if (mask & IBV_QP_CUR_STATE)
		attr.cur_qp_state = given->cur_qp_state;
	if ((unsigned int)attr.qp_state > IBV_QPS_ERR)
		return fail(EINVAL, "qp_state is %d, but must be from IBV_QPS_RESET to IBV_QPS_ERR",
			    attr.qp_state);

	change_lock(&to_hidden_qp(qp)->change_lock);
	error = is_software(qp->context) ? modify_software(qp, &attr, mask)
					 : modify_kernel(qp, &attr, mask);
	if (!error)
		remember(qp, &attr, mask);
	change_unlock(&to_hidden_qp(qp)->change_lock);
	return error;
}

int own_ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	return VERB_ERRNO("ibv_modify_qp", modify_qp(qp, attr, attr_mask));
}

static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *result, int mask,
		    struct ibv_qp_init_attr *init_attr)
{
	int error = object_check(qp, KIND_QP, "qp");
	struct ibv_qp_attr attr;

	if (error)
		return error;
	if (!result)
		return fail_null("attr");
	TRACE("attr_mask=%s",
	      anyverbs_flag_names(ANYVERBS_NAMES_QP_ATTR_MASK, (unsigned int)mask).text);
	change_lock(&to_hidden_qp(qp)->change_lock);
	error = ask_provider(qp, &attr, mask);
	/* Stored only if it differs: other threads may be reading it to post. */
	if (!error && mask & IBV_QP_STATE && qp->state != attr.qp_state)
		qp->state = attr.qp_state;
	change_unlock(&to_hidden_qp(qp)->change_lock);
	if (error)
		return error;

	attr.cur_qp_state = attr.qp_state;
	/* Older programs' structures end before rate_limit. */
	memcpy(result, &attr,
	       mask & IBV_QP_RATE_LIMIT ? sizeof(attr) : offsetof(struct ibv_qp_attr, rate_limit));
	if (init_attr)
		*init_attr = (struct ibv_qp_init_attr){
			.qp_context = qp->qp_context,
			.send_cq = qp->send_cq,
			.recv_cq = qp->recv_cq,
			.srq = qp->srq,
			.cap = attr.cap,
			.qp_type = qp->qp_type,
			.sq_sig_all = to_hidden_qp(qp)->sq_sig_all,
		};
	return 0;
}

int own_ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		     struct ibv_qp_init_attr *init_attr)
{
	return VERB_ERRNO("ibv_query_qp", query_qp(qp, attr, attr_mask, init_attr));
}
