/* SPDX-License-Identifier: BSD-2-Clause */
/* An open device, and the verbs that programs reach through its tables. */
#ifndef INFINIBAND_VERBS_CONTEXT_H
#define INFINIBAND_VERBS_CONTEXT_H

#include <infiniband/verbs/builder.h>
#include <infiniband/verbs/completion.h>
#include <infiniband/verbs/flow.h>
#include <infiniband/verbs/offload.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Programs have these offsets compiled in. The _compat_ slots only keep them. */
struct ibv_context_ops {
	int (*_compat_query_device)(struct ibv_context *context,
				    struct ibv_device_attr *device_attr);
	int (*_compat_query_port)(struct ibv_context *context, uint8_t port_num,
				  struct _compat_ibv_port_attr *port_attr);
	void *(*_compat_alloc_pd)(void);
	void *(*_compat_dealloc_pd)(void);
	void *(*_compat_reg_mr)(void);
	void *(*_compat_rereg_mr)(void);
	void *(*_compat_dereg_mr)(void);
	struct ibv_mw *(*alloc_mw)(struct ibv_pd *pd, enum ibv_mw_type type);
	int (*bind_mw)(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *mw_bind);
	int (*dealloc_mw)(struct ibv_mw *mw);
	void *(*_compat_create_cq)(void);
	int (*poll_cq)(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc);
	int (*req_notify_cq)(struct ibv_cq *cq, int solicited_only);
	void *(*_compat_cq_event)(void);
	void *(*_compat_resize_cq)(void);
	void *(*_compat_destroy_cq)(void);
	void *(*_compat_create_srq)(void);
	void *(*_compat_modify_srq)(void);
	void *(*_compat_query_srq)(void);
	void *(*_compat_destroy_srq)(void);
	int (*post_srq_recv)(struct ibv_srq *srq, struct ibv_recv_wr *recv_wr,
			     struct ibv_recv_wr **bad_recv_wr);
	void *(*_compat_create_qp)(void);
	void *(*_compat_query_qp)(void);
	void *(*_compat_modify_qp)(void);
	void *(*_compat_destroy_qp)(void);
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
	int (*post_recv)(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
	void *(*_compat_create_ah)(void);
	void *(*_compat_destroy_ah)(void);
	void *(*_compat_attach_mcast)(void);
	void *(*_compat_detach_mcast)(void);
	void *(*_compat_async_event)(void);
};

struct ibv_context {
	struct ibv_device *device;
	struct ibv_context_ops ops;
	int cmd_fd;   /* takes no commands on a software device */
	int async_fd; /* readable while an asynchronous event waits */
	int num_comp_vectors;
	pthread_mutex_t mutex;
	void *abi_compat;
};

/* Lies in front of every context, and grows at its start: sz tells how far it reaches. */
struct verbs_context {
	void (*free_buf)(struct ibv_buf *buf);
	void *(*alloc_buf)(struct ibv_pd *pd, size_t size, struct ibv_buf **buf);
	int (*dm_export_dmabuf_fd)(struct ibv_dm *dm);
	struct ibv_mr *(*reg_mr_ex)(struct ibv_pd *pd, struct ibv_mr_init_attr *mr_init_attr);
	int (*dealloc_dmah)(struct ibv_dmah *dmah);
	struct ibv_dmah *(*alloc_dmah)(struct ibv_context *context,
				       struct ibv_dmah_init_attr *attr);
	int (*query_port)(struct ibv_context *context, uint8_t port_num,
			  struct ibv_port_attr *port_attr, size_t port_attr_len);
	int (*advise_mr)(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
			 struct ibv_sge *sg_list, uint32_t num_sges);
	struct ibv_mr *(*alloc_null_mr)(struct ibv_pd *pd);
	int (*read_counters)(struct ibv_counters *counters, uint64_t *counters_value,
			     uint32_t ncounters, uint32_t flags);
	int (*attach_counters_point_flow)(struct ibv_counters *counters,
					  struct ibv_counter_attach_attr *attr,
					  struct ibv_flow *flow);
	struct ibv_counters *(*create_counters)(struct ibv_context *context,
						struct ibv_counters_init_attr *init_attr);
	int (*destroy_counters)(struct ibv_counters *counters);
	struct ibv_mr *(*reg_dm_mr)(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t dm_offset,
				    size_t length, unsigned int access);
	struct ibv_dm *(*alloc_dm)(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
	int (*free_dm)(struct ibv_dm *dm);
	int (*modify_flow_action_esp)(struct ibv_flow_action *action,
				      struct ibv_flow_action_esp_attr *attr);
	int (*destroy_flow_action)(struct ibv_flow_action *action);
	struct ibv_flow_action *(*create_flow_action_esp)(struct ibv_context *context,
							  struct ibv_flow_action_esp_attr *attr);
	int (*modify_qp_rate_limit)(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr);
	struct ibv_pd *(*alloc_parent_domain)(struct ibv_context *context,
					      struct ibv_parent_domain_init_attr *attr);
	int (*dealloc_td)(struct ibv_td *td);
	struct ibv_td *(*alloc_td)(struct ibv_context *context, struct ibv_td_init_attr *init_attr);
	int (*modify_cq)(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr);
	int (*post_srq_ops)(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op);
	int (*destroy_rwq_ind_table)(struct ibv_rwq_ind_table *rwq_ind_table);
	struct ibv_rwq_ind_table *(*create_rwq_ind_table)(
		struct ibv_context *context, struct ibv_rwq_ind_table_init_attr *init_attr);
	int (*destroy_wq)(struct ibv_wq *wq);
	int (*modify_wq)(struct ibv_wq *wq, struct ibv_wq_attr *wq_attr);
	struct ibv_wq *(*create_wq)(struct ibv_context *context,
				    struct ibv_wq_init_attr *wq_init_attr);
	int (*query_rt_values)(struct ibv_context *context, struct ibv_values_ex *values);
	struct ibv_cq_ex *(*create_cq_ex)(struct ibv_context *context,
					  struct ibv_cq_init_attr_ex *init_attr);
	struct verbs_ex_private *priv;
	int (*query_device_ex)(struct ibv_context *context,
			       const struct ibv_query_device_ex_input *input,
			       struct ibv_device_attr_ex *attr, size_t attr_size);
	int (*ibv_destroy_flow)(struct ibv_flow *flow);
	void (*ABI_placeholder2)(void);
	struct ibv_flow *(*ibv_create_flow)(struct ibv_qp *qp, struct ibv_flow_attr *flow_attr);
	void (*ABI_placeholder1)(void);
	struct ibv_qp *(*open_qp)(struct ibv_context *context, struct ibv_qp_open_attr *attr);
	struct ibv_qp *(*create_qp_ex)(struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *qp_init_attr_ex);
	int (*get_srq_num)(struct ibv_srq *srq, uint32_t *srq_num);
	struct ibv_srq *(*create_srq_ex)(struct ibv_context *context,
					 struct ibv_srq_init_attr_ex *srq_init_attr_ex);
	struct ibv_xrcd *(*open_xrcd)(struct ibv_context *context,
				      struct ibv_xrcd_init_attr *xrcd_init_attr);
	int (*close_xrcd)(struct ibv_xrcd *xrcd);
	uint64_t _ABI_placeholder3;
	size_t sz;
	struct ibv_context context;
};

#define __VERBS_ABI_IS_EXTENDED ((void *)UINTPTR_MAX)
#define vext_field_avail(type, fld, sz) (offsetof(type, fld) < (sz))

static inline struct verbs_context *verbs_get_ctx(struct ibv_context *context)
{
	char *start = (char *)context - offsetof(struct verbs_context, context);

	return (uintptr_t)context->abi_compat == UINTPTR_MAX ? (struct verbs_context *)(void *)start
							     : NULL;
}

/* The table, if it has a function at @offset. */
static inline struct verbs_context *__ibv_table_with(struct ibv_context *context, size_t offset)
{
	struct verbs_context *table = verbs_get_ctx(context);
	void (*function)(void);

	if (!table || table->sz + offset < sizeof(*table))
		return NULL;
	memcpy(&function, (char *)table + offset, sizeof(function));
	return function ? table : NULL;
}

#define verbs_get_ctx_op(context, op) __ibv_table_with(context, offsetof(struct verbs_context, op))

/* Calls @op, or gives @failure if the library that is loaded is too old to have it. */
#define __IBV_CALL(context, op, failure, ...)                                    \
	(verbs_get_ctx_op(context, op) ? verbs_get_ctx(context)->op(__VA_ARGS__) \
				       : (errno = EOPNOTSUPP, failure))

/* The fast path. A post that fails points *@bad_wr at the first request that was not posted. */

static inline int ibv_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
				struct ibv_send_wr **bad_wr)
{
	return qp->context->ops.post_send(qp, wr, bad_wr);
}

static inline int ibv_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
				struct ibv_recv_wr **bad_wr)
{
	return qp->context->ops.post_recv(qp, wr, bad_wr);
}

static inline int ibv_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
				    struct ibv_recv_wr **bad_wr)
{
	return srq->context->ops.post_srq_recv(srq, wr, bad_wr);
}

/* Takes up to @num_entries completions without waiting. Returns how many, or a negative value. */
static inline int ibv_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	return cq->context->ops.poll_cq(cq, num_entries, wc);
}

/* Arms @cq for one event, at its next completion or else its next solicited or failed one. */
static inline int ibv_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return cq->context->ops.req_notify_cq(cq, solicited_only);
}

/* Queries. */

static inline int ___ibv_query_port(struct ibv_context *context, uint8_t port_num,
				    struct ibv_port_attr *port_attr)
{
	return __IBV_CALL(context, query_port, EOPNOTSUPP, context, port_num, port_attr,
			  sizeof(*port_attr));
}

#define ibv_query_port(context, port_num, port_attr) ___ibv_query_port(context, port_num, port_attr)

/* @input may be NULL. */
static inline int ibv_query_device_ex(struct ibv_context *context,
				      const struct ibv_query_device_ex_input *input,
				      struct ibv_device_attr_ex *attr)
{
	return __IBV_CALL(context, query_device_ex, EOPNOTSUPP, context, input, attr,
			  sizeof(*attr));
}

/* Reads the clock that completion timestamps count in. */
static inline int ibv_query_rt_values_ex(struct ibv_context *context, struct ibv_values_ex *values)
{
	return __IBV_CALL(context, query_rt_values, EOPNOTSUPP, context, values);
}

/* Domains. ibv_dealloc_pd() frees a parent domain. */

static inline struct ibv_td *ibv_alloc_td(struct ibv_context *context,
					  struct ibv_td_init_attr *init_attr)
{
	return __IBV_CALL(context, alloc_td, (struct ibv_td *)NULL, context, init_attr);
}

static inline int ibv_dealloc_td(struct ibv_td *td)
{
	return __IBV_CALL(td->context, dealloc_td, EOPNOTSUPP, td);
}

static inline struct ibv_pd *ibv_alloc_parent_domain(struct ibv_context *context,
						     struct ibv_parent_domain_init_attr *attr)
{
	return __IBV_CALL(context, alloc_parent_domain, (struct ibv_pd *)NULL, context, attr);
}

static inline struct ibv_xrcd *ibv_open_xrcd(struct ibv_context *context,
					     struct ibv_xrcd_init_attr *xrcd_init_attr)
{
	return __IBV_CALL(context, open_xrcd, (struct ibv_xrcd *)NULL, context, xrcd_init_attr);
}

static inline int ibv_close_xrcd(struct ibv_xrcd *xrcd)
{
	return __IBV_CALL(xrcd->context, close_xrcd, EOPNOTSUPP, xrcd);
}

/* Memory. */

static inline struct ibv_mw *ibv_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ibv_context_ops *ops = &pd->context->ops;

	return ops->alloc_mw ? ops->alloc_mw(pd, type)
			     : (errno = EOPNOTSUPP, (struct ibv_mw *)NULL);
}

static inline int ibv_dealloc_mw(struct ibv_mw *mw)
{
	return mw->context->ops.dealloc_mw(mw);
}

/* Posts a bind for a window of type 1. mw->rkey is the new key, good once the bind completes. */
static inline int ibv_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *mw_bind)
{
	return mw->context->ops.bind_mw(qp, mw, mw_bind);
}

/* Asks for pages of on-demand regions to be brought in ahead of their use. */
static inline int ibv_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
				struct ibv_sge *sg_list, uint32_t num_sge)
{
	return __IBV_CALL(pd->context, advise_mr, EOPNOTSUPP, pd, advice, flags, sg_list, num_sge);
}

/* A local region that reads as zeros and discards what is written. */
static inline struct ibv_mr *ibv_alloc_null_mr(struct ibv_pd *pd)
{
	return __IBV_CALL(pd->context, alloc_null_mr, (struct ibv_mr *)NULL, pd);
}

static inline struct ibv_dm *ibv_alloc_dm(struct ibv_context *context,
					  struct ibv_alloc_dm_attr *attr)
{
	return __IBV_CALL(context, alloc_dm, (struct ibv_dm *)NULL, context, attr);
}

static inline int ibv_free_dm(struct ibv_dm *dm)
{
	return __IBV_CALL(dm->context, free_dm, EOPNOTSUPP, dm);
}

/* @access must have IBV_ACCESS_ZERO_BASED. */
static inline struct ibv_mr *ibv_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t dm_offset,
					   size_t length, unsigned int access)
{
	return __IBV_CALL(pd->context, reg_dm_mr, (struct ibv_mr *)NULL, pd, dm, dm_offset, length,
			  access);
}

/* Queues. */

static inline struct ibv_cq_ex *ibv_create_cq_ex(struct ibv_context *context,
						 struct ibv_cq_init_attr_ex *cq_attr)
{
	return __IBV_CALL(context, create_cq_ex, (struct ibv_cq_ex *)NULL, context, cq_attr);
}

static inline int ibv_modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	return __IBV_CALL(cq->context, modify_cq, EOPNOTSUPP, cq, attr);
}

static inline struct ibv_srq *ibv_create_srq_ex(struct ibv_context *context,
						struct ibv_srq_init_attr_ex *attr)
{
	/* As for a QP, other libraries' providers may have only the basic verb. */
	if (attr->comp_mask == IBV_SRQ_INIT_ATTR_PD ||
	    (attr->comp_mask == (IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE) &&
	     attr->srq_type == IBV_SRQT_BASIC))
		return ibv_create_srq(attr->pd, (struct ibv_srq_init_attr *)attr);
	return __IBV_CALL(context, create_srq_ex, (struct ibv_srq *)NULL, context, attr);
}

/* The number by which senders name an XRC SRQ. */
static inline int ibv_get_srq_num(struct ibv_srq *srq, uint32_t *srq_num)
{
	return __IBV_CALL(srq->context, get_srq_num, EOPNOTSUPP, srq, srq_num);
}

static inline struct ibv_qp *ibv_create_qp_ex(struct ibv_context *context,
					      struct ibv_qp_init_attr_ex *attr)
{
	/* Other libraries' providers may lack the extended verb, and this much does not need it. */
	if (attr->comp_mask == IBV_QP_INIT_ATTR_PD)
		return ibv_create_qp(attr->pd, (struct ibv_qp_init_attr *)attr);
	return __IBV_CALL(context, create_qp_ex, (struct ibv_qp *)NULL, context, attr);
}

/* The QP lasts until every handle to it has been through ibv_destroy_qp(). */
static inline struct ibv_qp *ibv_open_qp(struct ibv_context *context,
					 struct ibv_qp_open_attr *qp_open_attr)
{
	return __IBV_CALL(context, open_qp, (struct ibv_qp *)NULL, context, qp_open_attr);
}

static inline int ibv_modify_qp_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
{
	return __IBV_CALL(qp->context, modify_qp_rate_limit, EOPNOTSUPP, qp, attr);
}

/* Offloads and flow steering. */

static inline int ibv_post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *op,
				   struct ibv_ops_wr **bad_op)
{
	return __IBV_CALL(srq->context, post_srq_ops, (*bad_op = op, EOPNOTSUPP), srq, op, bad_op);
}

static inline struct ibv_wq *ibv_create_wq(struct ibv_context *context,
					   struct ibv_wq_init_attr *wq_init_attr)
{
	struct ibv_wq *made =
		__IBV_CALL(context, create_wq, (struct ibv_wq *)NULL, context, wq_init_attr);

	if (!made)
		return NULL;
	/* rdma-core's providers leave these members to the caller. */
	pthread_cond_init(&made->cond, NULL);
	pthread_mutex_init(&made->mutex, NULL);
	made->events_completed = 0;
	made->wq_context = wq_init_attr->wq_context;
	return made;
}

static inline int ibv_modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *wq_attr)
{
	return __IBV_CALL(wq->context, modify_wq, EOPNOTSUPP, wq, wq_attr);
}

static inline int ibv_destroy_wq(struct ibv_wq *wq)
{
	return __IBV_CALL(wq->context, destroy_wq, EOPNOTSUPP, wq);
}

static inline struct ibv_rwq_ind_table *
ibv_create_rwq_ind_table(struct ibv_context *context, struct ibv_rwq_ind_table_init_attr *init_attr)
{
	return __IBV_CALL(context, create_rwq_ind_table, (struct ibv_rwq_ind_table *)NULL, context,
			  init_attr);
}

static inline int ibv_destroy_rwq_ind_table(struct ibv_rwq_ind_table *rwq_ind_table)
{
	return __IBV_CALL(rwq_ind_table->context, destroy_rwq_ind_table, EOPNOTSUPP, rwq_ind_table);
}

static inline struct ibv_flow *ibv_create_flow(struct ibv_qp *qp, struct ibv_flow_attr *flow)
{
	return __IBV_CALL(qp->context, ibv_create_flow, (struct ibv_flow *)NULL, qp, flow);
}

static inline int ibv_destroy_flow(struct ibv_flow *flow_id)
{
	return __IBV_CALL(flow_id->context, ibv_destroy_flow, EOPNOTSUPP, flow_id);
}

static inline struct ibv_flow_action *
ibv_create_flow_action_esp(struct ibv_context *context, struct ibv_flow_action_esp_attr *esp)
{
	return __IBV_CALL(context, create_flow_action_esp, (struct ibv_flow_action *)NULL, context,
			  esp);
}

static inline int ibv_modify_flow_action_esp(struct ibv_flow_action *action,
					     struct ibv_flow_action_esp_attr *esp)
{
	return __IBV_CALL(action->context, modify_flow_action_esp, EOPNOTSUPP, action, esp);
}

static inline int ibv_destroy_flow_action(struct ibv_flow_action *action)
{
	return __IBV_CALL(action->context, destroy_flow_action, EOPNOTSUPP, action);
}

static inline struct ibv_counters *ibv_create_counters(struct ibv_context *context,
						       struct ibv_counters_init_attr *init_attr)
{
	return __IBV_CALL(context, create_counters, (struct ibv_counters *)NULL, context,
			  init_attr);
}

static inline int ibv_destroy_counters(struct ibv_counters *counters)
{
	return __IBV_CALL(counters->context, destroy_counters, EOPNOTSUPP, counters);
}

static inline int ibv_attach_counters_point_flow(struct ibv_counters *counters,
						 struct ibv_counter_attach_attr *attr,
						 struct ibv_flow *flow)
{
	return __IBV_CALL(counters->context, attach_counters_point_flow, EOPNOTSUPP, counters, attr,
			  flow);
}

static inline int ibv_read_counters(struct ibv_counters *counters, uint64_t *counters_value,
				    uint32_t ncounters, uint32_t flags)
{
	return __IBV_CALL(counters->context, read_counters, EOPNOTSUPP, counters, counters_value,
			  ncounters, flags);
}

#ifdef __cplusplus
}
#endif

#endif
