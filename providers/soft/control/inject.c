// SPDX-License-Identifier: BSD-2-Clause
/* What faults do to QPs. */
#include "providers/soft/control/control.h"

static void update_qps(struct hca *hca)
{
	struct qp *qp;

	list_for_each(qp, &hca->all_qps, member)
		qp_update(qp);
}

void apply_fault_to_qps(struct hca *hca, const struct fault *fault)
{
	struct qp *qp;

	if (fault->kind == FAULT_PORT) {
		update_qps(hca);
		return;
	}
	if (fault->kind == FAULT_CLEAR) {
		list_for_each(qp, &hca->all_qps, member)
			loss_cancel(qp);
		return;
	}
	list_for_each(qp, &hca->all_qps, member) {
		if ((fault->value != EVERY_QP && fault->value != qp->qpc.number) ||
		    qp->qpc.state == IBV_QPS_RESET || qp->qpc.state == IBV_QPS_ERR)
			continue;
		anyverbs_qp_error(&qp->base.ibv, fault->status ?: IBV_WC_FATAL_ERR,
				  "injected by the fault %s", fault->text);
		if (fault->kind == FAULT_QP)
			qp_raise_event(qp, IBV_EVENT_QP_FATAL);
		qp->requester.flush_status = fault->status;
		qp_fail(qp);
	}
}

bool control_set_faults(struct context *context, const char *text, struct anyverbs_text *complaint)
{
	if (!faults_set(&context->faults, text, complaint))
		return false;
	/* Fast paths do not look for faults. */
	update_qps(&context->hca);
	return true;
}
