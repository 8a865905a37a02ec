// SPDX-License-Identifier: BSD-2-Clause
/* Connects two RC QPs through librdmacm, by their numbers, so tests still make their own QPs. */
#include <rdma/rdma_cma.h>

#include "runner.h"

static struct rdma_cm_id *id_new(void)
{
	struct rdma_event_channel *channel =
		keep(OBJECT_CM_CHANNEL, MUST(rdma_create_event_channel()));
	struct rdma_cm_id *id;

	OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return keep(OBJECT_CM_ID, id);
}

/* Returns the identifier that the event is about. */
static REMOTE(struct rdma_cm_id *, await_event, struct rdma_cm_id *, id, enum rdma_cm_event_type,
	      type)
{
	struct rdma_cm_event *event;

	if (!readable_by(id->channel->fd, deadline()))
		give_up("no %s came", rdma_event_str(type));
	OK(rdma_get_cm_event(id->channel, &event));
	if (event->event != type)
		give_up("got %s with status %d, not %s", rdma_event_str(event->event),
			event->status, rdma_event_str(type));
	id = event->id;
	OK(rdma_ack_cm_event(event));
	return id;
}

static bool on_iwarp(const struct rdma_cm_id *id)
{
	return id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

/* The path and sequence numbers are the connection manager's; rights and timers the plan's. */
static void step(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state,
		 const struct plan *how)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	if (qp->state >= state)
		return;
	OK(rdma_init_qp_attr(id, &attr, &mask));
	attr.qp_access_flags = how->access;
	attr.min_rnr_timer = how->rnr_timer;
	attr.timeout = how->timeout;
	attr.rnr_retry = how->rnr_retry;
	attr.retry_cnt = how->retry_count;
	OK(ibv_modify_qp(qp, &attr, mask));
}

static struct rdma_conn_param parameters(const struct ibv_qp *qp, const struct plan *how)
{
	return (struct rdma_conn_param){
		.responder_resources = how->reads,
		.initiator_depth = how->reads,
		.retry_count = how->retry_count,
		.rnr_retry_count = how->rnr_retry,
		.srq = !!qp->srq,
		.qp_num = qp->qp_num,
	};
}

struct listener {
	struct rdma_cm_id *id;
	struct sockaddr_storage address;
};

static REMOTE(struct listener, listen_at, struct sockaddr_storage, address)
{
	struct rdma_cm_id *id = id_new();

	OK(rdma_bind_addr(id, (struct sockaddr *)&address));
	OK(rdma_listen(id, 1));
	return (struct listener){ id, id->route.addr.src_storage };
}

static REMOTE(struct rdma_cm_id *, accept_at, struct rdma_cm_id *, listener, struct ibv_qp *, qp,
	      struct plan, how)
{
	struct rdma_cm_id *id =
		keep(OBJECT_CM_ID, await_event(end, listener, RDMA_CM_EVENT_CONNECT_REQUEST));
	struct rdma_conn_param param = parameters(qp, &how);

	step(id, qp, IBV_QPS_INIT, &how);
	step(id, qp, IBV_QPS_RTR, &how);
	if (!on_iwarp(id))
		step(id, qp, IBV_QPS_RTS, &how);
	OK(rdma_accept(id, &param));
	return id;
}

void cm_connect(struct qp *a, struct qp *b)
{
	struct listener listener = listen_at(far, options.cm_address);
	struct rdma_conn_param param = parameters(a->ibv, &plan);
	struct rdma_cm_id *id = id_new(), *accepted;

	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&listener.address, options.patience_ms));
	await_event(near, id, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(id, options.patience_ms));
	await_event(near, id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	step(id, a->ibv, IBV_QPS_INIT, &plan);
	OK(rdma_connect(id, &param));
	accepted = accept_at(far, listener.id, b->ibv, plan);
	if (on_iwarp(id)) {
		await_event(near, id, RDMA_CM_EVENT_ESTABLISHED);
	} else {
		await_event(near, id, RDMA_CM_EVENT_CONNECT_RESPONSE);
		step(id, a->ibv, IBV_QPS_RTR, &plan);
		step(id, a->ibv, IBV_QPS_RTS, &plan);
		OK(rdma_establish(id));
	}
	await_event(far, accepted, RDMA_CM_EVENT_ESTABLISHED);
}
