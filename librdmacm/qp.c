/* SPDX-License-Identifier: BSD-2-Clause */
/* An id's own QP, SRQ and CQs. */
#include <rdma/rdma_verbs.h>

#include "librdmacm/cm.h"

static int get_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	enum ibv_qp_state state = attributes->qp_state;
	int error = cm_id_need_device(id);

	if (error)
		return error;
	error = id->backend->qp_attributes(id, attributes, mask);
	if (error == -EINVAL)
		return cm_fail(EINVAL,
			       "the id has no attributes for %s: the peer has not answered yet, "
			       "has gone, or a connection does not pass through that state",
			       anyverbs_name(ANYVERBS_NAMES_QP_STATE, state));
	return error ? cm_fail_action(error, "get the QP's attributes") : 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	int error = cm_enter_id(__func__, id);

	if (!error && (!qp_attr || !qp_attr_mask))
		return cm_result(
			cm_fail(EINVAL, "%s is NULL", qp_attr ? "qp_attr_mask" : "qp_attr"));
	if (!error && to_id(id)->backend->forget_qp_attributes)
		to_id(id)->backend->forget_qp_attributes(to_id(id));
	return cm_result(error ?: get_attributes(to_id(id), qp_attr, qp_attr_mask));
}

static int qp_modify(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	int error = ibv_modify_qp(qp, attributes, mask);

	return error ? cm_fail_verb(error) : 0;
}

static int qp_set_state(struct cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state,
			const struct rdma_conn_param *param)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask, error = get_attributes(id, &attributes, &mask);

	if (error)
		return error;
	if (param) {
		attributes.max_dest_rd_atomic = param->responder_resources;
		attributes.max_rd_atomic = param->initiator_depth;
	}
	return qp_modify(qp, &attributes, mask);
}

/* Learns what the device offers for @qp. Most have no such thing, and are asked once. */
static int query_ece(struct cm_id *id, struct ibv_qp *qp)
{
	int error;

	if (id->device->lacks_ece)
		return 0;
	error = ibv_query_ece(qp, &id->local_ece);
	if (error == EOPNOTSUPP)
		id->device->lacks_ece = true;
	return error && error != EOPNOTSUPP ? cm_fail_verb(error) : 0;
}

/* Options are agreed only between devices of one vendor. */
static int agree_ece(struct cm_id *id)
{
	struct ibv_ece agreed = { .vendor_id = id->local_ece.vendor_id };
	int error;

	if (!agreed.vendor_id)
		return 0;
	if (id->remote_ece.vendor_id == agreed.vendor_id)
		agreed.options = id->remote_ece.options;
	error = ibv_set_ece(id->public.qp, &agreed);
	if (error && error != EOPNOTSUPP)
		return cm_fail_verb(error);
	id->local_ece = agreed;
	return 0;
}

int cm_qp_connect(struct cm_id *id, const struct rdma_conn_param *param)
{
	int error = agree_ece(id);

	/* INIT comes again, because only now are the peer's rights known. */
	for (int state = IBV_QPS_INIT; !error && state <= IBV_QPS_RTS; state++)
		error = qp_set_state(id, id->public.qp, state, param);
	return error;
}

int cm_qp_stop(struct cm_id *id)
{
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_ERR };

	if (!id->public.qp)
		return 0;
	/* This is how iWARP asks for an orderly close, which may have begun already. */
	if (id->public.verbs->device->transport_type == IBV_TRANSPORT_IWARP) {
		attributes.qp_state = IBV_QPS_SQD;
		if (!ibv_modify_qp(id->public.qp, &attributes, IBV_QP_STATE))
			return 0;
		attributes.qp_state = IBV_QPS_ERR;
	}
	return qp_modify(id->public.qp, &attributes, IBV_QP_STATE);
}

static int start_qp(struct cm_id *id, struct ibv_qp *qp)
{
	struct ibv_qp_attr ready = { .qp_state = IBV_QPS_RTR };
	struct ibv_qp_attr sending = { .qp_state = IBV_QPS_RTS };
	int error = qp_set_state(id, qp, IBV_QPS_INIT, NULL);

	if (error)
		return error;
	if (!id_is_datagram(id))
		return query_ece(id, qp);
	return qp_modify(qp, &ready, IBV_QP_STATE)
		       ?: qp_modify(qp, &sending, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

/* Creates *@cq and its channel, unless the id has them. */
static int create_cq(struct rdma_cm_id *id, uint32_t depth, struct ibv_cq **cq,
		     struct ibv_comp_channel **channel)
{
	int error;

	if (*cq)
		return 0;
	*channel = ibv_create_comp_channel(id->verbs);
	*cq = *channel ? ibv_create_cq(id->verbs, max(depth, 1), id, *channel, 0) : NULL;
	if (*cq)
		return 0;
	error = cm_fail_verb(errno);
	destroy_cq(cq, channel);
	return error;
}

/* An XRC SRQ keeps the receive CQ, whatever becomes of the QP. */
static void destroy_qp_cqs(struct rdma_cm_id *id)
{
	destroy_cq(&id->send_cq, &id->send_cq_channel);
	if (!to_id(id)->srq_owns_cq)
		destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

static int supply_cqs(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attributes)
{
	struct ibv_srq_attr shared = { .max_wr = attributes->cap.max_recv_wr };
	int error;

	if (attributes->qp_type == IBV_QPT_XRC_RECV)
		return 0;
	if (!attributes->send_cq) {
		error = create_cq(id, attributes->cap.max_send_wr, &id->send_cq,
				  &id->send_cq_channel);
		if (error)
			return error;
		attributes->send_cq = id->send_cq;
	}
	if (attributes->recv_cq || attributes->qp_type == IBV_QPT_XRC_SEND)
		return 0;
	if (attributes->srq && ibv_query_srq(attributes->srq, &shared))
		return cm_fail_verb(errno);
	error = create_cq(id, shared.max_wr, &id->recv_cq, &id->recv_cq_channel);
	if (error)
		return error;
	attributes->recv_cq = id->recv_cq;
	return 0;
}

/* Puts the id's PD in place of none, and refuses one of another context. */
static int supply_pd(const struct cm_id *id, struct ibv_pd **pd, bool given)
{
	if (!given || !*pd)
		*pd = id->public.pd ? id->public.pd : id->device->pd;
	if ((*pd)->context == id->public.verbs)
		return 0;
	return cm_fail(EINVAL, "the PD is not of the id's context: allocate it on id->verbs");
}

static int supply_xrcd(const struct cm_id *id, struct ibv_xrcd **xrcd, bool given)
{
	int error = given && *xrcd ? 0 : cm_device_xrcd(id->device, xrcd);

	return error ? cm_fail_verb(-error) : 0;
}

static int supply_domain(const struct cm_id *id, struct ibv_qp_init_attr_ex *attributes)
{
	uint32_t given = attributes->comp_mask;

	if (attributes->qp_type == IBV_QPT_XRC_RECV) {
		attributes->comp_mask |= IBV_QP_INIT_ATTR_XRCD;
		return supply_xrcd(id, &attributes->xrcd, given & IBV_QP_INIT_ATTR_XRCD);
	}
	if (!attributes->srq && attributes->qp_type != IBV_QPT_XRC_SEND)
		attributes->srq = id->public.srq;
	attributes->comp_mask |= IBV_QP_INIT_ATTR_PD;
	return supply_pd(id, &attributes->pd, given & IBV_QP_INIT_ATTR_PD);
}

static int check_create(const struct cm_id *id, const void *attributes, const void *held,
			const char *what)
{
	if (!attributes)
		return cm_fail(EINVAL, "the attributes are NULL");
	if (held)
		return cm_fail(EINVAL, "the id has %s already", what);
	return cm_id_need_device(id);
}

static int create_qp(struct cm_id *id, struct ibv_qp_init_attr_ex *attributes)
{
	int error = supply_domain(id, attributes);
	struct ibv_qp *qp = NULL;

	if (error)
		return error;
	error = supply_cqs(&id->public, attributes);
	if (!error) {
		qp = ibv_create_qp_ex(id->public.verbs, attributes);
		error = qp ? start_qp(id, qp) : cm_fail_verb(errno);
	}
	if (qp && !error) {
		id->public.qp = qp;
		if (qp->pd)
			id->public.pd = qp->pd;
		return 0;
	}
	if (qp)
		ibv_destroy_qp(qp);
	destroy_qp_cqs(&id->public);
	return error;
}

/* The program's struct may be shorter than ours, so it is changed in place and not copied. */
static int create_qp_ex(struct cm_id *id, struct ibv_qp_init_attr_ex *attributes)
{
	int error = check_create(id, attributes, id->public.qp, "a QP");
	struct ibv_qp_init_attr before;

	if (error)
		return error;
	memcpy(&before, attributes, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	error = create_qp(id, attributes);
	if (error) {
		attributes->send_cq = before.send_cq;
		attributes->recv_cq = before.recv_cq;
	}
	return error;
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	return cm_result(cm_enter_id(__func__, id) ?: create_qp_ex(to_id(id), qp_init_attr));
}

int cm_qp_create(struct cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *given)
{
	struct ibv_qp_init_attr_ex attributes = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };
	const size_t common = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
	int error = check_create(id, given, id->public.qp, "a QP");

	if (error)
		return error;
	memcpy(&attributes, given, common);
	if (attributes.qp_type == IBV_QPT_XRC_RECV)
		attributes.comp_mask = 0;
	error = create_qp(id, &attributes);
	if (!error)
		memcpy(given, &attributes, common);
	return error;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_qp_create(to_id(id), pd, qp_init_attr));
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	cm_enter(__func__);
	if (!id || !id->qp)
		return;
	cm_groups_detach(to_id(id));
	if (ibv_destroy_qp(id->qp)) {
		cm_fail_verb(errno);
		return;
	}
	id->qp = NULL;
	destroy_qp_cqs(id);
}

static int supply_xrc(struct cm_id *id, struct ibv_srq_init_attr_ex *attributes)
{
	struct rdma_cm_id *public = &id->public;
	uint32_t given = attributes->comp_mask;
	int error = supply_xrcd(id, &attributes->xrcd, given & IBV_SRQ_INIT_ATTR_XRCD);

	if (error)
		return error;
	if (!(given & IBV_SRQ_INIT_ATTR_CQ) || !attributes->cq) {
		error = create_cq(public, attributes->attr.max_wr, &public->recv_cq,
				  &public->recv_cq_channel);
		if (error)
			return error;
		id->srq_owns_cq = true;
		attributes->cq = public->recv_cq;
	}
	attributes->comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	return 0;
}

static void release_srq_cq(struct cm_id *id)
{
	struct rdma_cm_id *public = &id->public;

	if (id->srq_owns_cq && !(public->qp && public->qp->recv_cq == public->recv_cq))
		destroy_cq(&public->recv_cq, &public->recv_cq_channel);
	id->srq_owns_cq = false;
}

static int create_srq(struct cm_id *id, struct ibv_srq_init_attr_ex *attributes)
{
	int error = supply_pd(id, &attributes->pd, attributes->comp_mask & IBV_SRQ_INIT_ATTR_PD);

	if (error)
		return error;
	if (!(attributes->comp_mask & IBV_SRQ_INIT_ATTR_TYPE))
		attributes->srq_type =
			id->public.qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
	attributes->comp_mask |= IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE;
	error = attributes->srq_type == IBV_SRQT_XRC ? supply_xrc(id, attributes) : 0;
	if (error)
		return error;
	id->public.srq = ibv_create_srq_ex(id->public.verbs, attributes);
	if (id->public.srq) {
		id->public.pd = attributes->pd;
		return 0;
	}
	error = cm_fail_verb(errno);
	if (id->srq_owns_cq)
		attributes->cq = NULL;
	release_srq_cq(id);
	return error;
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	int error = cm_enter_id(__func__, id) ?: check_create(to_id(id), attr, id->srq, "an SRQ");

	return cm_result(error ?: create_srq(to_id(id), attr));
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex attributes = { .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd };
	int error = cm_enter_id(__func__, id) ?: check_create(to_id(id), attr, id->srq, "an SRQ");

	if (error)
		return cm_result(error);
	attributes.srq_context = attr->srq_context;
	attributes.attr = attr->attr;
	error = create_srq(to_id(id), &attributes);
	if (!error)
		attr->attr = attributes.attr;
	return cm_result(error);
}

void rdma_destroy_srq(struct rdma_cm_id *id)
{
	cm_enter(__func__);
	if (!id || !id->srq)
		return;
	if (ibv_destroy_srq(id->srq)) {
		cm_fail_verb(errno);
		return;
	}
	id->srq = NULL;
	release_srq_cq(to_id(id));
}
