// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/queues/send_queue.h"
#include "providers/soft/transport/xrc.h"

static void xrc_fail(struct responder *responder)
{
	responder->qpc->state = IBV_QPS_ERR;
	responder_abort_message(responder);
}

static const struct responder_ops xrc_responder_ops = { .fail = xrc_fail };

/* NULL if memory is short. */
static struct xrc_responder *get_responder(struct xrcd *xrcd, uint32_t index)
{
	struct xrc_target *target = &xrcd->table->targets[index];
	struct xrc_responder *xrc;

	if (!xrcd->by_index)
		xrcd->by_index = calloc(MAX_QPS, sizeof(*xrcd->by_index));
	if (!xrcd->by_index || xrcd->by_index[index])
		return xrcd->by_index ? xrcd->by_index[index] : NULL;
	xrc = calloc(1, sizeof(*xrc));
	if (!xrc)
		return NULL;
	xrc->responder = (struct responder){ .qpc = &target->qpc,
					     .expected_psn = &target->expected_psn,
					     .type = IBV_QPT_XRC_RECV,
					     .opcodes = RC_OPCODES & ~LOCAL_OPCODES,
					     .ops = &xrc_responder_ops };
	list_init(&xrc->handles);
	list_init(&xrc->srq_member);
	list_append(&xrcd->responders, &xrc->member);
	return xrcd->by_index[index] = xrc;
}

static void close_link_state(struct xrc_responder *xrc)
{
	if (xrc->link_state)
		xrc->link_state->close(xrc->link_state);
	xrc->link_state = NULL;
}

static bool has_qp(const struct xrcd *xrcd, uint32_t qp_num)
{
	return xrcd && xrcd->table->targets[qp_num_index(qp_num)].qpc.number == qp_num;
}

struct xrcd *xrc_find_domain(const struct hca *hca, const struct srq *srq, uint32_t qp_num)
{
	struct xrcd *xrcd = srq ? (struct xrcd *)srq->base.xrcd : NULL;

	if (has_qp(xrcd, qp_num))
		return xrcd;
	xrcd = hca->xrc_srqs ? hca->xrc_srqs->domains[qp_num_index(qp_num)] : NULL;
	return has_qp(xrcd, qp_num) ? xrcd : NULL;
}

struct xrc_responder *xrc_responder_at(struct xrcd *xrcd, uint32_t index)
{
	struct xrc_responder *xrc = get_responder(xrcd, index);
	uint32_t resets = xrcd->table->targets[index].resets;

	if (xrc && !xrc->responder.wqe)
		xrc->responder.wqe =
			malloc(sizeof(struct recv_wqe) + MAX_SGES * sizeof(struct ibv_sge));
	if (!xrc || !xrc->responder.wqe)
		return NULL;
	if (xrc->resets != resets) {
		responder_abort_message(&xrc->responder);
		close_link_state(xrc);
		xrc->resets = resets;
	}
	return xrc;
}

void xrc_use_srq(struct xrc_responder *xrc, struct srq *srq)
{
	struct responder *responder = &xrc->responder;

	if (responder->rq == &srq->queue)
		return;
	responder_abort_message(responder);
	list_remove(&xrc->srq_member);
	list_append(&srq->xrc_responders, &xrc->srq_member);
	responder->rq = &srq->queue;
	responder->cq = (struct cq *)srq->base.cq;
	responder->pd = srq->queue.pd;
}

uint32_t xrc_receive(struct srq *srq, const struct packet *packet, uint32_t source, void *payload)
{
	struct xrcd *xrcd = (struct xrcd *)srq->base.xrcd;
	const struct xrc_target *target = &xrcd->table->targets[qp_num_index(packet->target)];
	struct xrc_responder *xrc;

	if (!target->qpc.number)
		return RESPONSE_NAK_NO_SRQ;
	if (target->qpc.state < IBV_QPS_RTR)
		return response_with(RESPONSE_WRONG_STATE, target->qpc.state);
	if (target->qpc.dest_qp_num != source || target->is_remote)
		return RESPONSE_OTHER_PEER;
	xrc = xrc_responder_at(xrcd, qp_num_index(packet->target));
	if (!xrc)
		return response_with(RESPONSE_RNR_NAK, target->qpc.min_rnr_timer);
	xrc_use_srq(xrc, srq);
	return responder_receive(&xrc->responder, packet, source, payload);
}

static void xrcd_move(struct set_member *member, struct lane *lane)
{
	struct xrc_responder *xrc;

	list_for_each(xrc, &container_of(member, struct xrcd, member)->responders, member)
		if (xrc->link_state)
			xrc->link_state->move(xrc->link_state, lane);
}

void xrcd_init(struct xrcd *xrcd)
{
	list_init(&xrcd->responders);
	xrcd->member.move = xrcd_move;
}

static struct srq_table *get_srq_table(struct hca *hca)
{
	return hca->xrc_srqs = hca->xrc_srqs ?: calloc(1, sizeof(*hca->xrc_srqs));
}

int xrc_add_srq(struct hca *hca, struct srq *srq)
{
	struct srq_table *table = get_srq_table(hca);
	uint32_t index;

	if (!table)
		return anyverbs_fail(ENOMEM, "no memory for the table of SRQs");
	do
		index = table->next_index++ % MAX_QPS;
	while (table->by_index[index]);
	table->by_index[index] = srq;
	list_init(&srq->xrc_responders);
	srq->base.srq_num = qp_num_of(hca->number, index);
	return 0;
}

void xrc_remove_srq(struct hca *hca, struct srq *srq)
{
	struct xrc_responder *xrc;

	while ((xrc = list_first(&srq->xrc_responders, struct xrc_responder, srq_member))) {
		list_remove(&xrc->srq_member);
		xrc->responder.has_wqe = xrc->responder.in_message = false;
		xrc->responder.rq = NULL;
	}
	if (srq->queue.freed != srq->queue.head)
		cq_purge((struct cq *)srq->base.cq, &srq->queue.freed, 0);
	hca->xrc_srqs->by_index[qp_num_index(srq->base.srq_num)] = NULL;
}

static struct xrc_responder *responder_of(const struct xrc_handle *handle)
{
	return handle->xrcd->by_index[qp_num_index(handle->qp->qp_num)];
}

static void choose_handle(struct xrc_responder *xrc)
{
	const struct xrc_handle *oldest = list_first(&xrc->handles, struct xrc_handle, member);

	xrc->responder.handle = oldest ? oldest->qp : NULL;
}

int xrc_add_handle(struct xrc_handle *handle, uint32_t qp_num)
{
	struct xrc_responder *xrc = get_responder(handle->xrcd, qp_num_index(qp_num));
	struct srq_table *table = get_srq_table(handle->xrcd->member.lane->hca);

	if (!xrc || !table)
		return anyverbs_fail(ENOMEM, "no memory for the QP");
	table->domains[qp_num_index(qp_num)] = handle->xrcd;
	handle->qp->qp_num = qp_num;
	list_append(&xrc->handles, &handle->member);
	choose_handle(xrc);
	return 0;
}

void xrc_remove_handle(struct xrc_handle *handle)
{
	struct srq_table *table = handle->xrcd->member.lane->hca->xrc_srqs;
	struct xrcd **domain = &table->domains[qp_num_index(handle->qp->qp_num)];
	struct xrc_responder *xrc = responder_of(handle);

	list_remove(&handle->member);
	choose_handle(xrc);
	if (list_empty(&xrc->handles) && *domain == handle->xrcd)
		*domain = NULL;
}

void xrc_abort_message(struct xrc_handle *handle)
{
	responder_abort_message(&responder_of(handle)->responder);
}

void xrc_close_link_states(struct xrcd *xrcd)
{
	struct xrc_responder *xrc;

	list_for_each(xrc, &xrcd->responders, member)
		close_link_state(xrc);
}

void xrc_free_responders(struct xrcd *xrcd)
{
	struct xrc_responder *xrc, *following;

	list_for_each_safe(xrc, following, &xrcd->responders, member) {
		free(xrc->responder.wqe);
		free(xrc);
	}
	free(xrcd->by_index);
}
