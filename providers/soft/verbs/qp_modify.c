// SPDX-License-Identifier: BSD-2-Clause
/* A QP's states and attributes. The core has checked each transition. */
#include "providers/soft/verbs/port.h"
#include "providers/soft/verbs/verbs.h"

#define UNSUPPORTED_ATTRS (IBV_QP_ALT_PATH | IBV_QP_CAP | IBV_QP_RATE_LIMIT)
#define CONNECTION_ATTRS (IBV_QP_DEST_QPN | IBV_QP_PATH_MTU)

/* The one step of a change that can fail, so it comes first. */
static int set_path(struct qp *qp, const struct ibv_qp_attr *attr)
{
	struct hca *hca = qp_hca(qp);
	struct path path;
	int error = resolve_qp_path(hca, &attr->ah_attr, &path);

	if (error)
		return error;
	if (qp->link && qp->link != hca->links[path.link])
		return anyverbs_fail(EINVAL, "ah_attr.grh.dgid cannot move a connected QP between "
					     "this host and another");
	qp->path = path;
	if (qp->link)
		return 0;
	qp_context_modify(&qp->qpc, qp->responder.expected_psn, attr, CONNECTION_ATTRS);
	return qp_connect(qp, hca->links[path.link]);
}

static void set_port(struct qp *qp, uint8_t number)
{
	const struct ibv_port_attr *port = hca_port(qp_hca(qp), number)->attr;

	qp->path.port_num = number;
	qp->sq.max_message = port->max_msg_sz;
	if (qp->type == IBV_QPT_UD)
		qp->qpc.mtu = port->active_mtu;
}

static void set_attributes(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct requester *requester = &qp->requester;

	qp_context_modify(&qp->qpc, qp->responder.expected_psn, attr, mask & ~CONNECTION_ATTRS);
	if (mask & IBV_QP_PORT)
		set_port(qp, attr->port_num);
	if (mask & IBV_QP_QKEY)
		qp->responder.qkey = attr->qkey;
	if (mask & IBV_QP_TIMEOUT)
		requester->retry.timeout = attr->timeout;
	if (mask & IBV_QP_RETRY_CNT)
		requester->retry.retry_cnt = attr->retry_cnt;
	if (mask & IBV_QP_RNR_RETRY)
		requester->retry.rnr_retry = attr->rnr_retry;
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		requester->max_rd_atomic = attr->max_rd_atomic;
	if (mask & IBV_QP_SQ_PSN)
		requester->psn = attr->sq_psn;
}

static int modify_locked(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state state = attr->qp_state;
	int error;

	if (state == IBV_QPS_RESET) {
		qp_reset(qp);
		return 0;
	}
	if (state == IBV_QPS_ERR) {
		qp_fail(qp);
		return 0;
	}
	if (qp->qpc.state != attr->cur_qp_state)
		return anyverbs_fail(EINVAL, "the QP has just moved to %s",
				     anyverbs_name(ANYVERBS_NAMES_QP_STATE, qp->qpc.state));
	error = anyverbs_check_flags("attr_mask", ANYVERBS_NAMES_QP_ATTR_MASK,
				     mask & UNSUPPORTED_ATTRS, 0)
			?: hca_check_owner(qp_hca(qp));
	if (!error && mask & IBV_QP_AV)
		error = set_path(qp, attr);
	if (error)
		return error;
	set_attributes(qp, attr, mask);
	if (state == IBV_QPS_SQD && qp->qpc.state == IBV_QPS_RTS)
		requester_start_draining(qp, mask & IBV_QP_EN_SQD_ASYNC_NOTIFY &&
						     attr->en_sqd_async_notify);
	qp->requester.draining &= state == IBV_QPS_SQD;
	qp->qpc.state = state;
	qp_update(qp);
	requester_run(qp);
	return 0;
}

int soft_modify_qp(struct ibv_qp *ibv, const struct ibv_qp_attr *attr, int mask)
{
	struct hca *hca = to_hca(ibv->context);
	struct qp *qp = (struct qp *)ibv;
	bool was_established;
	int error = mask & IBV_QP_PKEY_INDEX ? port_check_pkey(hca, attr->pkey_index) : 0;

	if (error)
		return error;
	if (qp->type == IBV_QPT_XRC_RECV)
		return xrc_qp_modify(to_verbs_qp(qp), attr, mask);
	hca_lock(hca);
	was_established = qp->qpc.established;
	error = modify_locked(qp, attr, mask);
	if (was_established && (qp->qpc.state == IBV_QPS_RESET || qp->qpc.state == IBV_QPS_ERR))
		context_wait_for_peers(hca, ibv->qp_num, 0, "ibv_modify_qp");
	hca_unlock(hca);
	return error;
}

int soft_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct hca *hca = to_hca(ibv->context);
	struct qp *qp = (struct qp *)ibv;

	if (qp->type == IBV_QPT_XRC_RECV)
		return xrc_qp_query(to_verbs_qp(qp), attr);
	hca_lock(hca);
	attr->qp_state = attr->cur_qp_state = qp->qpc.state;
	attr->sq_draining = qp->requester.draining;
	if (attr->qp_state >= IBV_QPS_RTS)
		attr->sq_psn = qp->requester.psn;
	if (attr->qp_state >= IBV_QPS_RTR && qp->type != IBV_QPT_UD)
		attr->rq_psn = responder_psn(&qp->responder);
	hca_unlock(hca);
	return 0;
}
