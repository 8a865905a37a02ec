// SPDX-License-Identifier: BSD-2-Clause
/* XRC receive QPs, and the SRQs that they feed. */
#include <stdlib.h>

#include "providers/soft/local/xrc.h"

/* Stands in for a receive QP at one SRQ, so that the ordinary responder can do the work. */
struct proxy {
	struct qp qp;
	struct srq *srq;
	uint32_t resets;
};

static struct xrcd *domain_of(const struct srq *srq)
{
	return (struct xrcd *)srq->base.xrcd;
}

/* NULL in a forked child. */
static struct xrc_target *target_of(const struct qp *qp)
{
	return qp->xrcd->table ? &qp->xrcd->table->targets[index_of(qp->number)] : NULL;
}

static void add_handle(struct qp *qp, struct ibv_xrcd *xrcd, uint32_t number)
{
	qp->node = to_node(xrcd->context);
	qp->type = IBV_QPT_XRC_RECV;
	qp->xrcd = (struct xrcd *)xrcd;
	qp->number = qp->base.ibv.qp_num = number;
	list_append(&qp->xrcd->handles, &qp->member);
}

static void reset_target(struct xrc_target *target)
{
	target->state = IBV_QPS_RESET;
	target->established = false;
	target->dest_qp_num = 0;
	target->resets++;
}

static int claim_target(struct node *node, struct qp *qp, struct xrcd *xrcd)
{
	for (uint32_t i = 0; i < MAX_QPS; i++) {
		uint32_t index = node->next_qp_index++ % MAX_QPS, nobody = 0;
		uint32_t number = node->number << QP_INDEX_BITS | index;
		struct xrc_target *target = &xrcd->table->targets[index];

		if (node->qps[index] ||
		    !atomic_compare_exchange_strong(&target->number, &nobody, number))
			continue;
		reset_target(target);
		target->handles = 1;
		add_handle(qp, &xrcd->base.ibv, number);
		return 0;
	}
	node->counts[QUOTA_QP]--;
	return anyverbs_fail(ENOMEM, "the XRC domain has no QP number left, of %d", MAX_QPS);
}

int xrc_target_create(struct qp *qp, struct ibv_xrcd *xrcd)
{
	struct node *node = to_node(xrcd->context);
	struct seat *seat = node_enter(node);
	int error = quota_take(node, QUOTA_QP) ?: claim_target(node, qp, (struct xrcd *)xrcd);

	node_leave(node, seat);
	return error;
}

static void drop_handle(struct xrc_target *target)
{
	if (atomic_fetch_sub(&target->handles, 1) != 1)
		return;
	reset_target(target);
	target->number = 0;
}

static bool take_handle(struct xrc_target *target, uint32_t number)
{
	uint32_t handles = target->handles;

	do {
		if (!handles)
			return false;
	} while (!atomic_compare_exchange_weak(&target->handles, &handles, handles + 1));
	if (target->number == number)
		return true;
	drop_handle(target);
	return false;
}

int xrc_target_open(struct ibv_qp *ibv, const struct ibv_qp_open_attr *attr)
{
	const struct xrcd *xrcd = (struct xrcd *)attr->xrcd;
	struct node *node = to_node(ibv->context);
	struct seat *seat = node_enter(node);
	int error = quota_take(node, QUOTA_QP);

	if (!error && take_handle(&xrcd->table->targets[index_of(attr->qp_num)], attr->qp_num)) {
		add_handle((struct qp *)ibv, attr->xrcd, attr->qp_num);
	} else if (!error) {
		node->counts[QUOTA_QP]--;
		error = anyverbs_fail(EINVAL, "qp_num is %u, and the XRC domain has no such QP",
				      attr->qp_num);
	}
	node_leave(node, seat);
	return error;
}

int xrc_target_destroy(struct qp *qp)
{
	struct seat *seat = node_enter(qp->node);

	if (target_of(qp))
		drop_handle(target_of(qp));
	list_remove(&qp->member);
	qp->node->counts[QUOTA_QP]--;
	node_leave(qp->node, seat);
	return 0;
}

static void set_attributes(struct xrc_target *target, const struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_ACCESS_FLAGS)
		target->access = attr->qp_access_flags;
	if (mask & IBV_QP_DEST_QPN)
		target->dest_qp_num = attr->dest_qp_num & 0xffffff;
	if (mask & IBV_QP_PATH_MTU)
		target->mtu = attr->path_mtu;
	if (mask & IBV_QP_MIN_RNR_TIMER)
		target->min_rnr_timer = attr->min_rnr_timer;
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		target->max_dest_reads = attr->max_dest_rd_atomic;
	if (mask & IBV_QP_RQ_PSN)
		target->gate.psn = attr->rq_psn;
	if (attr->qp_state == IBV_QPS_RESET)
		reset_target(target);
	target->state = attr->qp_state;
}

int xrc_target_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct seat *seat = node_enter(qp->node);
	const struct link_ops *link;
	int error = node_check_owner(qp->node);

	if (!error && mask & IBV_QP_AV)
		error = qp_route(qp, attr, &qp->path, &link);
	if (!error)
		set_attributes(target_of(qp), attr, mask);
	node_leave(qp->node, seat);
	return error;
}

int xrc_target_query(struct qp *qp, struct ibv_qp_attr *attr)
{
	struct seat *seat = node_enter(qp->node);
	const struct xrc_target *target = target_of(qp);

	attr->qp_state = attr->cur_qp_state = target ? target->state : IBV_QPS_ERR;
	if (target && attr->qp_state != IBV_QPS_RESET)
		attr->qp_access_flags = target->access;
	if (target && attr->qp_state >= IBV_QPS_RTR) {
		attr->dest_qp_num = target->dest_qp_num;
		attr->path_mtu = target->mtu;
		attr->min_rnr_timer = target->min_rnr_timer;
		attr->max_dest_rd_atomic = target->max_dest_reads;
		attr->rq_psn = target->gate.psn;
	}
	node_leave(qp->node, seat);
	return 0;
}

int xrc_srq_add(struct node *node, struct srq *srq)
{
	struct local *local = node->local;
	uint32_t index;

	if (!local->srqs)
		local->srqs = calloc(MAX_QPS, sizeof(*local->srqs));
	if (!local->srqs)
		return anyverbs_fail(ENOMEM, "no memory for the table of SRQs");
	do
		index = local->next_srq_index++ % MAX_QPS;
	while (local->srqs[index]);
	local->srqs[index] = srq;
	local->srq_count++;
	srq->base.srq_num = node->number << QP_INDEX_BITS | index;
	return 0;
}

static void proxy_free(struct proxy *proxy)
{
	list_remove(&proxy->qp.member);
	free(proxy->qp.arrival.wqe);
	free(proxy);
}

void xrc_srq_remove(struct node *node, struct srq *srq)
{
	struct proxy *proxy, *following;

	list_for_each_safe(proxy, following, &domain_of(srq)->proxies, qp.member)
		if (proxy->srq == srq)
			proxy_free(proxy);
	cq_purge((struct cq *)srq->base.cq, &srq->queue.freed, 0);
	node->local->srqs[index_of(srq->base.srq_num)] = NULL;
	if (--node->local->srq_count)
		return;
	free(node->local->srqs);
	node->local->srqs = NULL;
}

/* Proxies last for a message, but one idle proxy is kept for whichever comes next. */
static struct proxy *proxy_get(struct node *node, struct srq *srq, uint32_t number)
{
	struct list *proxies = &domain_of(srq)->proxies;
	struct proxy *proxy, *idle = NULL;

	list_for_each(proxy, proxies, qp.member) {
		if (proxy->srq == srq && proxy->qp.number == number)
			return proxy;
		if (!proxy->qp.arrival.active && !proxy->qp.arrival.has_wqe)
			idle = proxy;
	}
	if (idle)
		return idle;
	proxy = calloc(1, sizeof(*proxy));
	if (!proxy)
		return NULL;
	proxy->qp.arrival.wqe = malloc(sizeof(struct recv_wqe) + MAX_SGES * sizeof(struct ibv_sge));
	proxy->qp.node = node;
	proxy->qp.type = IBV_QPT_XRC_RECV;
	proxy->qp.opcodes = RC_OPCODES;
	timer_init(&proxy->qp.timer, send_timer_expired);
	list_append(proxies, &proxy->qp.member);
	if (proxy->qp.arrival.wqe)
		return proxy;
	proxy_free(proxy);
	return NULL;
}

static void proxy_load(struct proxy *proxy, struct srq *srq, struct xrc_target *target)
{
	struct qp *qp = &proxy->qp, *handle;

	proxy->srq = srq;
	qp->arrival.active &= proxy->resets == target->resets;
	proxy->resets = target->resets;
	qp->state = target->state;
	qp->number = target->number;
	qp->dest_qp_num = target->dest_qp_num;
	qp->access = target->access;
	qp->mtu = target->mtu;
	qp->min_rnr_timer = target->min_rnr_timer;
	qp->max_dest_reads = target->max_dest_reads;
	qp->established = target->established;
	qp->gate = &target->gate;
	qp->rq = &srq->queue;
	qp->pd = srq->queue.pd;
	qp->recv_cq = (struct cq *)srq->base.cq;
	/* Events and reasons go to this context's handle on the QP, if it has one. */
	qp->handle = NULL;
	list_for_each(handle, &domain_of(srq)->handles, member)
		if (handle->number == qp->number)
			qp->handle = &handle->base.ibv;
}

uint32_t xrc_deliver(struct node *node, const struct packet *packet, uint32_t source, void *payload)
{
	struct srq *srq = node->local->srqs ? node->local->srqs[index_of(packet->srq)] : NULL;
	struct xrc_target *target;
	struct proxy *proxy;
	uint32_t answer;

	target = srq ? &domain_of(srq)->table->targets[index_of(packet->target)] : NULL;
	if (!target || !target->number)
		return VERDICT_NO_SRQ;
	if (target->state < IBV_QPS_RTR)
		return answer_of(VERDICT_WRONG_STATE, target->state);
	if (target->dest_qp_num != source)
		return VERDICT_OTHER_PEER;
	proxy = proxy_get(node, srq, target->number);
	if (!proxy)
		return answer_of(VERDICT_NOT_READY, target->min_rnr_timer);
	proxy_load(proxy, srq, target);
	answer = respond(&proxy->qp, packet, source, payload);
	target->established = proxy->qp.established;
	if (proxy->qp.state == IBV_QPS_ERR)
		target->state = IBV_QPS_ERR;
	return answer;
}
