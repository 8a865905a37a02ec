/* SPDX-License-Identifier: BSD-2-Clause */
/* Verbs for which providers have no operation. Each fails with EOPNOTSUPP and says so. */
#include "libibverbs/core.h"

static int lacks(const char *verb, struct ibv_context *context, const char *what)
{
	return VERB_ERRNO(verb, context_check(context) ?: fail_unsupported(context, what));
}

static void *cannot_create(const char *verb, struct ibv_context *context, const char *what)
{
	lacks(verb, context, what);
	return NULL;
}

/* For a verb on an object that nothing can have created. */
static int no_such_object(const char *verb)
{
	return anyverbs_set_error(verb, EOPNOTSUPP, "no provider makes objects of this kind");
}

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	return cannot_create("ibv_create_flow", qp->context, "flow steering");
}

static struct ibv_flow_action *create_flow_action(struct ibv_context *context,
						  struct ibv_flow_action_esp_attr *attr)
{
	return cannot_create("ibv_create_flow_action_esp", context, "flow steering");
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	return cannot_create("ibv_create_wq", context, "work queues");
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context,
					      struct ibv_rwq_ind_table_init_attr *attr)
{
	return cannot_create("ibv_create_rwq_ind_table", context, "receive-side scaling");
}

static struct ibv_counters *create_counters(struct ibv_context *context,
					    struct ibv_counters_init_attr *attr)
{
	return cannot_create("ibv_create_counters", context, "flow counters");
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op)
{
	*bad_op = op;
	return lacks("ibv_post_srq_ops", srq->context, "tag matching");
}

static int modify_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
{
	return lacks("ibv_modify_qp_rate_limit", qp->context, "packet pacing");
}

struct ibv_dmah *own_ibv_alloc_dmah(struct ibv_context *context, struct ibv_dmah_init_attr *attr)
{
	return cannot_create("ibv_alloc_dmah", context, "DMA handles");
}

int own_ibv_dealloc_dmah(struct ibv_dmah *dmah)
{
	return no_such_object("ibv_dealloc_dmah");
}

int own__ibv_query_comp_cntr_caps(struct ibv_context *context, struct ibv_comp_cntr_caps *caps,
				  size_t caps_size)
{
	return lacks("ibv_query_comp_cntr_caps", context, "completion counters");
}

struct ibv_comp_cntr *own_ibv_create_comp_cntr(struct ibv_context *context,
					       struct ibv_comp_cntr_init_attr *cc_attr)
{
	return cannot_create("ibv_create_comp_cntr", context, "completion counters");
}

int own_ibv_destroy_comp_cntr(struct ibv_comp_cntr *comp_cntr)
{
	return no_such_object("ibv_destroy_comp_cntr");
}

int own_ibv_qp_attach_comp_cntr(struct ibv_qp *qp, struct ibv_comp_cntr *comp_cntr,
				struct ibv_qp_attach_comp_cntr_attr *attr)
{
	return no_such_object("ibv_qp_attach_comp_cntr");
}

int own_ibv_set_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t value)
{
	return no_such_object("ibv_set_comp_cntr");
}

int own_ibv_set_err_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t value)
{
	return no_such_object("ibv_set_err_comp_cntr");
}

int own_ibv_inc_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t amount)
{
	return no_such_object("ibv_inc_comp_cntr");
}

int own_ibv_inc_err_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t amount)
{
	return no_such_object("ibv_inc_err_comp_cntr");
}

int own_ibv_read_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t *value)
{
	return no_such_object("ibv_read_comp_cntr");
}

int own_ibv_read_err_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t *value)
{
	return no_such_object("ibv_read_err_comp_cntr");
}

/* The slots for using and destroying such objects stay empty, which the header handles. */
void unsupported_install(struct verbs_context *verbs)
{
	verbs->ibv_create_flow = create_flow;
	verbs->create_flow_action_esp = create_flow_action;
	verbs->create_wq = create_wq;
	verbs->create_rwq_ind_table = create_table;
	verbs->create_counters = create_counters;
	verbs->post_srq_ops = post_srq_ops;
	verbs->modify_qp_rate_limit = modify_rate_limit;
	verbs->alloc_dmah = ibv_alloc_dmah;
	verbs->dealloc_dmah = ibv_dealloc_dmah;
}
