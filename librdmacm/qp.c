/* SPDX-License-Identifier: BSD-2-Clause */
/* An id's own QP, SRQ and CQs. */
#include <rdma/rdma_verbs.h>

#include "librdmacm/cm.h"

static int get_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	enum ibv_qp_state state = attributes->qp_state;
	int error;

	if (cm_id_need_device(id))
		return -1;
	error = id->backend->qp_attributes(id, attributes, mask);
	if (error == -EINVAL)
		return cm_fail(EINVAL,
			       "the id has no attributes for %s: the peer has not answered yet, "
			       "has gone, or a connection does not pass through that state",
			       anyverbs_name(ANYVERBS_NAMES_QP_STATE, state));
	return error ? cm_refused(error, "get the QP's attributes") : 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	if (cm_enter_id(__func__, id))
		return -1;
	if (!qp_attr || !qp_attr_mask)
		return cm_fail(EINVAL, "%s is NULL", qp_attr ? "qp_attr_mask" : "qp_attr");
	return get_attributes(to_id(id), qp_attr, qp_attr_mask);
}

static int modify(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	int error = ibv_modify_qp(qp, attributes, mask);

	return error ? cm_verb_failed(error) : 0;
}

static int advance(struct cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state,
		   const struct rdma_conn_param *offer)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask;

	if (get_attributes(id, &attributes, &mask))
		return -1;
	if (offer) {
		attributes.max_dest_rd_atomic = offer->responder_resources;
		attributes.max_rd_atomic = offer->initiator_depth;
	}
	return modify(qp, &attributes, mask);
}

/* Learns what the device offers for @qp. Most have no such thing, and are asked once. */
static int query_ece(struct cm_id *id, struct ibv_qp *qp)
{
	int error;

	if (id->device->lacks_ece || id->device->software)
		return 0;
	error = ibv_query_ece(qp, &id->local_ece);
	if (error == EOPNOTSUPP)
		id->device->lacks_ece = true;
	return error && error != EOPNOTSUPP ? cm_verb_failed(error) : 0;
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
		return cm_verb_failed(error);
	id->local_ece = agreed;
	return 0;
}

int cm_qp_connect(struct cm_id *id, const struct rdma_conn_param *offer)
{
	struct ibv_qp *qp = id->public.qp;

	/* INIT comes again, because only now are the peer's rights known. */
	if (agree_ece(id) || advance(id, qp, IBV_QPS_INIT, offer) ||
	    advance(id, qp, IBV_QPS_RTR, offer))
		return -1;
	return advance(id, qp, IBV_QPS_RTS, offer);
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
	return modify(id->public.qp, &attributes, IBV_QP_STATE);
}

static int start_qp(struct cm_id *id, struct ibv_qp *qp)
{
	struct ibv_qp_attr ready = { .qp_state = IBV_QPS_RTR };
	struct ibv_qp_attr sending = { .qp_state = IBV_QPS_RTS };

	if (advance(id, qp, IBV_QPS_INIT, NULL))
		return -1;
	if (!id_is_datagram(id))
		return query_ece(id, qp);
	if (modify(qp, &ready, IBV_QP_STATE))
		return -1;
	return modify(qp, &sending, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	int error = errno;

	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
	errno = error;
}

static int create_cq(struct rdma_cm_id *id, uint32_t depth, struct ibv_cq **cq,
		     struct ibv_comp_channel **channel)
{
	*channel = ibv_create_comp_channel(id->verbs);
	*cq = *channel ? ibv_create_cq(id->verbs, max(depth, 1), id, *channel, 0) : NULL;
	if (*cq)
		return 0;
	cm_verb_failed(errno);
	destroy_cq(cq, channel);
	return -1;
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

	if (attributes->qp_type == IBV_QPT_XRC_RECV)
		return 0;
	if (!attributes->send_cq) {
		if (!id->send_cq &&
		    create_cq(id, attributes->cap.max_send_wr, &id->send_cq, &id->send_cq_channel))
			return -1;
		attributes->send_cq = id->send_cq;
	}
	if (attributes->recv_cq || attributes->qp_type == IBV_QPT_XRC_SEND)
		return 0;
	if (attributes->srq && ibv_query_srq(attributes->srq, &shared))
		return cm_verb_failed(errno);
	if (!id->recv_cq && create_cq(id, shared.max_wr, &id->recv_cq, &id->recv_cq_channel))
		return -1;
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
	if (!given || !*xrcd)
		*xrcd = cm_device_xrcd(id->device);
	return *xrcd ? 0 : cm_verb_failed(errno);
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

static int check_vacant(const struct cm_id *id, const void *attributes, const void *held,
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
	struct ibv_qp *qp = NULL;
	int error;

	if (supply_domain(id, attributes))
		return -1;
	if (!supply_cqs(&id->public, attributes)) {
		qp = ibv_create_qp_ex(id->public.verbs, attributes);
		if (!qp)
			cm_verb_failed(errno);
	}
	if (qp && !start_qp(id, qp)) {
		id->public.qp = qp;
		if (qp->pd)
			id->public.pd = qp->pd;
		return 0;
	}
	error = errno;
	if (qp)
		ibv_destroy_qp(qp);
	destroy_qp_cqs(&id->public);
	errno = error;
	return -1;
}

/* The program's struct may be shorter than ours, so it is changed in place and not copied. */
int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	struct ibv_qp_init_attr before;

	if (cm_enter_id(__func__, id) || check_vacant(to_id(id), qp_init_attr, id->qp, "a QP"))
		return -1;
	memcpy(&before, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	if (!create_qp(to_id(id), qp_init_attr))
		return 0;
	qp_init_attr->send_cq = before.send_cq;
	qp_init_attr->recv_cq = before.recv_cq;
	return -1;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attributes = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };
	const size_t common = offsetof(struct ibv_qp_init_attr_ex, comp_mask);

	if (cm_enter_id(__func__, id) || check_vacant(to_id(id), qp_init_attr, id->qp, "a QP"))
		return -1;
	memcpy(&attributes, qp_init_attr, common);
	if (attributes.qp_type == IBV_QPT_XRC_RECV)
		attributes.comp_mask = 0;
	if (create_qp(to_id(id), &attributes))
		return -1;
	memcpy(qp_init_attr, &attributes, common);
	return 0;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	cm_enter(__func__);
	if (!id || !id->qp)
		return;
	cm_groups_detach(to_id(id));
	if (ibv_destroy_qp(id->qp)) {
		cm_verb_failed(errno);
		return;
	}
	id->qp = NULL;
	destroy_qp_cqs(id);
}

static int supply_xrc(struct cm_id *id, struct ibv_srq_init_attr_ex *attributes)
{
	struct rdma_cm_id *public = &id->public;
	uint32_t given = attributes->comp_mask;

	if (supply_xrcd(id, &attributes->xrcd, given & IBV_SRQ_INIT_ATTR_XRCD))
		return -1;
	if (!(given & IBV_SRQ_INIT_ATTR_CQ) || !attributes->cq) {
		if (!public->recv_cq && create_cq(public, attributes->attr.max_wr, &public->recv_cq,
						  &public->recv_cq_channel))
			return -1;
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
	if (supply_pd(id, &attributes->pd, attributes->comp_mask & IBV_SRQ_INIT_ATTR_PD))
		return -1;
	if (!(attributes->comp_mask & IBV_SRQ_INIT_ATTR_TYPE))
		attributes->srq_type =
			id->public.qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
	attributes->comp_mask |= IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE;
	if (attributes->srq_type == IBV_SRQT_XRC && supply_xrc(id, attributes))
		return -1;
	id->public.srq = ibv_create_srq_ex(id->public.verbs, attributes);
	if (id->public.srq) {
		id->public.pd = attributes->pd;
		return 0;
	}
	cm_verb_failed(errno);
	if (id->srq_owns_cq)
		attributes->cq = NULL;
	release_srq_cq(id);
	return -1;
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (cm_enter_id(__func__, id) || check_vacant(to_id(id), attr, id->srq, "an SRQ"))
		return -1;
	return create_srq(to_id(id), attr);
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex attributes = { .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd };

	if (cm_enter_id(__func__, id) || check_vacant(to_id(id), attr, id->srq, "an SRQ"))
		return -1;
	attributes.srq_context = attr->srq_context;
	attributes.attr = attr->attr;
	if (create_srq(to_id(id), &attributes))
		return -1;
	attr->attr = attributes.attr;
	return 0;
}

void rdma_destroy_srq(struct rdma_cm_id *id)
{
	cm_enter(__func__);
	if (!id || !id->srq)
		return;
	if (ibv_destroy_srq(id->srq)) {
		cm_verb_failed(errno);
		return;
	}
	id->srq = NULL;
	release_srq_cq(to_id(id));
}
