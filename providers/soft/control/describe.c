// SPDX-License-Identifier: BSD-2-Clause
/* A context and its QPs, as "anyverbs top" shows them. */
#include <stdio.h>

#include "providers/soft/control/control.h"

void traffic_add(struct traffic *total, const struct qp *qp)
{
	total->sent_messages += qp->requester.messages;
	total->sent_bytes += qp->requester.bytes;
	total->received_messages += qp->responder.messages;
	total->received_bytes += qp->responder.bytes;
	total->rnr_waits += qp->requester.rnr_waits;
	total->retries += qp->requester.retries;
}

static struct occupancy occupancy_of(const struct cq *cq)
{
	return cq ? (struct occupancy){ cq_count(cq), cq->depth } : (struct occupancy){ 0 };
}

static void describe_qp(struct qp *qp, struct qp_summary *summary)
{
	const struct recv_queue *rq = qp->responder.rq;

	traffic_add(&summary->traffic, qp);
	summary->number = qp->qpc.number;
	summary->type = qp->type;
	summary->state = qp->qpc.state;
	summary->peer_number = qp->qpc.dest_qp_num;
	summary->peer_gid = qp->path.dgid;
	summary->send_queue = (struct occupancy){ qp->sq.tail - qp->sq.freed, qp->sq.depth };
	if (rq)
		summary->recv_queue = (struct occupancy){ rq->tail - rq->head, rq->depth };
	summary->send_cq = occupancy_of(qp->send_cq);
	summary->recv_cq = occupancy_of(qp->responder.cq);
	snprintf(summary->last_error, sizeof(summary->last_error), "%s",
		 anyverbs_qp_last_error(&qp->base.ibv));
}

static bool has_active_port(const struct hca *hca)
{
	for (int number = 1; number <= hca_limits(hca)->phys_port_cnt; number++)
		if (!port_is_down(hca_port(hca, number)))
			return !faults_block_traffic(hca);
	return false;
}

static void describe_context(struct context *context, struct context_summary *summary)
{
	const struct qp *qp;

	summary->traffic = context->destroyed_qps;
	list_for_each(qp, &context->hca.all_qps, member)
		traffic_add(&summary->traffic, qp);
	summary->port_state = has_active_port(&context->hca) ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	summary->cqs = context->counts[QUOTA_CQ];
	summary->keys = context->counts[QUOTA_KEY];
	snprintf(summary->program, sizeof(summary->program), "%s", program_invocation_short_name);
	snprintf(summary->device, sizeof(summary->device), "%s", hca_name(&context->hca));
	faults_describe(&context->faults, summary->faults, sizeof(summary->faults));
}

void control_describe(struct context *context, uint32_t first_index, struct control_reply *reply)
{
	uint32_t index = first_index;

	if (!index)
		describe_context(context, &reply->summary);
	for (; index < MAX_QPS && reply->qp_count < QPS_PER_REPLY; index++)
		if (context->hca.qps[index])
			describe_qp(context->hca.qps[index], &reply->qps[reply->qp_count++]);
	reply->next_index = index < MAX_QPS ? index : 0;
}
