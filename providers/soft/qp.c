// SPDX-License-Identifier: BSD-2-Clause
/* Queue pairs: their making and their states. The core has checked each transition. */
#include <stdlib.h>

#include "providers/soft/control/faults.h"
#include "providers/soft/local/xrc.h"
#include "providers/soft/wire/link.h"

void qp_raise(struct qp *qp, enum ibv_event_type type)
{
	if (qp->handle)
		raise_event(qp->node, (struct ibv_async_event){ .element.qp = qp->handle,
								.event_type = type });
}

void qp_update_gate(struct qp *qp)
{
	uint32_t access = qp->max_dest_reads ? qp->access : qp->access & IBV_ACCESS_REMOTE_WRITE;
	bool open = qp->established && qp->state != IBV_QPS_ERR && qp->link == &local_link &&
		    !faults_cut_port(qp->node);

	qp->express_out = qp->express_in = 0;
	/* Sequentially consistent: pairs with claim() in direct.c. */
	atomic_store(&qp->gate->value,
		     open ? gate_value(qp->dest_qp_num, qp->type, qp->mtu, access) : 0);
}

void qp_fail(struct qp *qp)
{
	bool fresh = qp->state != IBV_QPS_ERR;

	qp->state = IBV_QPS_ERR;
	qp_update_gate(qp);
	send_flush(qp);
	recv_flush(qp);
	if (fresh && qp->base.ibv.srq)
		qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void reset(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;

	if (qp->link) {
		qp->link->forget(qp);
		qp->link->disconnect(qp);
	}
	qp->link = qp->type == IBV_QPT_UD ? &local_link : NULL;
	timer_stop(&qp->timer);
	mw_unbind_from(qp);
	cq_purge(qp->send_cq, &sq->freed, qp->number);
	if (qp->rq)
		cq_purge(qp->recv_cq, &qp->rq->freed, qp->number);
	if (qp->rq && qp->arrival.has_wqe)
		qp->rq->freed++;
	qp->arrival = (struct arrival){ .wqe = qp->arrival.wqe };
	qp->own_rq.freed = qp->own_rq.head = qp->own_rq.tail = 0;
	sq->freed = sq->reported = sq->done = sq->next = sq->offset = sq->tail = 0;
	qp->state = IBV_QPS_RESET;
	qp->paused = qp->established = qp->draining = false;
	qp->rnr_tries = qp->tries = qp->unreported = 0;
	qp->dest_qp_num = 0;
	qp_update_gate(qp);
}

static uint32_t opcodes_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
	case IBV_QPT_XRC_SEND:
		return RC_OPCODES;
	case IBV_QPT_UC:
		return UC_OPCODES;
	case IBV_QPT_UD:
		return UD_OPCODES;
	default:
		return 0;
	}
}

/* The bits of send_ops_flags follow the opcodes, but for the last two. */
static uint64_t send_ops_of(uint32_t opcodes)
{
	return (opcodes & (OPCODE_BIT(TSO) - 1)) |
	       (opcodes & OPCODE_BIT(FLUSH) ? IBV_QP_EX_WITH_FLUSH : 0) |
	       (opcodes & OPCODE_BIT(ATOMIC_WRITE) ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

static int make_queues(struct qp *qp, struct ibv_qp_cap *cap)
{
	struct send_queue *sq = &qp->sq;
	uint32_t room;
	int error;

	sq->depth = cap->max_send_wr = max(cap->max_send_wr, 1);
	sq->max_sge = cap->max_send_sge = max(cap->max_send_sge, 1);
	room = align_up(max(max(cap->max_inline_data, 32), sq->max_sge * sizeof(struct ibv_sge)),
			8);
	sq->max_inline = cap->max_inline_data = room;
	sq->stride = sizeof(struct send_wqe) + room;
	sq->mask = round_up_pow2(sq->depth) - 1;
	sq->wqes = calloc(sq->mask + 1, sq->stride);
	if (!sq->wqes)
		return anyverbs_fail(ENOMEM, "no memory for %u send requests", sq->depth);
	if (qp->type == IBV_QPT_XRC_SEND)
		return 0;
	if (qp->base.ibv.srq) {
		qp->rq = &((struct srq *)qp->base.ibv.srq)->queue;
	} else {
		qp->rq = &qp->own_rq;
		error = recv_queue_init(qp->rq, max(cap->max_recv_wr, 1), cap->max_recv_sge,
					qp->pd);
		if (error)
			return error;
		cap->max_recv_wr = qp->rq->depth;
		cap->max_recv_sge = qp->rq->max_sge;
	}
	qp->arrival.wqe = malloc(qp->rq->stride);
	return qp->arrival.wqe ? 0 : anyverbs_fail(ENOMEM, "no memory for the QP");
}

static void free_queues(struct qp *qp)
{
	free(qp->sq.wqes);
	free(qp->own_rq.wqes);
	free(qp->arrival.wqe);
	free(qp->batch.wqes);
}

/* Numbers go round, so that what was meant for a destroyed QP meets no new one. */
static void enrol(struct node *node, struct qp *qp)
{
	uint32_t index;

	do
		index = node->next_qp_index++ % MAX_QPS;
	while (node->qps[index]);
	node->qps[index] = qp;
	qp->number = qp->base.ibv.qp_num = node->number << QP_INDEX_BITS | index;
	qp->gate = &node->directory->gates[index];
	atomic_store_explicit(&qp->gate->pd, qp->pd, memory_order_relaxed);
	list_append(&node->all_qps, &qp->member);
}

int qp_create(struct ibv_qp *ibv, struct ibv_qp_init_attr_ex *attr)
{
	struct node *node = to_node(ibv->context);
	struct qp *qp = (struct qp *)ibv;
	bool manager = attr->qp_type == IBV_QPT_UD &&
		       attr->create_flags & IBV_QP_CREATE_SOURCE_QPN && attr->source_qpn == 1;
	struct seat *seat;
	int error;

	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return xrc_target_create(qp, attr->xrcd);
	qp->opcodes = opcodes_of(attr->qp_type);
	if (!qp->opcodes)
		return anyverbs_fail(EOPNOTSUPP, "soft0 has no QP of qp_type %s",
				     anyverbs_name(ANYVERBS_NAMES_QP_TYPE, attr->qp_type));
	error = anyverbs_check_flags(
		"create_flags", ANYVERBS_NAMES_QP_CREATE_FLAGS, attr->create_flags,
		IBV_QP_CREATE_BLOCK_SELF_MCAST_LB | (manager ? IBV_QP_CREATE_SOURCE_QPN : 0));
	error = error
			?: anyverbs_check_flags("send_ops_flags", ANYVERBS_NAMES_SEND_OPS,
						attr->send_ops_flags, send_ops_of(qp->opcodes));
	if (error)
		return error;
	qp->node = node;
	qp->handle = ibv;
	qp->type = attr->qp_type;
	qp->pd = pd_number(ibv->pd);
	qp->send_cq = (struct cq *)ibv->send_cq;
	qp->recv_cq = (struct cq *)ibv->recv_cq;
	qp->forced_flags = attr->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	qp->block_own_multicast = attr->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	qp->mtu = IBV_MTU_4096;
	qp->link = qp->type == IBV_QPT_UD ? &local_link : NULL;
	list_init(&qp->blocked);
	timer_init(&qp->timer, send_timer_expired);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		builder_install(qp);

	error = make_queues(qp, &attr->cap);
	seat = node_enter(node);
	if (!error && manager)
		error = wire_prepare_manager(node);
	error = error ?: quota_take(node, QUOTA_QP);
	if (!error)
		enrol(node, qp);
	node->has_had_datagram_qp |= qp->type == IBV_QPT_UD;
	if (!error && manager) {
		node->manager = qp;
		faults_lift(node);
	}
	node_leave(node, seat);
	if (error)
		free_queues(qp);
	return error;
}

int qp_route(const struct qp *qp, const struct ibv_qp_attr *attr, struct path *path,
	     const struct link_ops **link)
{
	int error = port_route(qp->node, &attr->ah_attr, path, link);

	if (error)
		return error;
	if (gid_is_multicast(&path->gid))
		return anyverbs_fail(EINVAL, "ah_attr.grh.dgid is a multicast address, which only "
					     "an IBV_QPT_UD can send to");
	if (*link != &local_link && (qp->type == IBV_QPT_XRC_SEND || qp->type == IBV_QPT_XRC_RECV))
		return anyverbs_fail(
			EOPNOTSUPP,
			"ah_attr.grh.dgid is another host's, but soft0 has XRC only within one");
	return 0;
}

/* The one step of a change that can fail, so it comes first. */
static int set_path(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct link_ops *link;
	struct path path;
	int error = qp_route(qp, attr, &path, &link);

	if (error)
		return error;
	if (qp->link && link != qp->link)
		return anyverbs_fail(EINVAL, "ah_attr.grh.dgid cannot move a connected QP between "
					     "this host and another");
	qp->path = path;
	if (qp->link)
		return 0;
	qp->dest_qp_num = attr->dest_qp_num & 0xffffff;
	qp->mtu = attr->path_mtu;
	error = link->connect(qp);
	if (!error)
		qp->link = link;
	return error;
}

static void set_attributes(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_ACCESS_FLAGS)
		qp->access = attr->qp_access_flags;
	if (mask & IBV_QP_QKEY)
		qp->qkey = attr->qkey;
	if (mask & IBV_QP_TIMEOUT)
		qp->timeout = attr->timeout;
	if (mask & IBV_QP_RETRY_CNT)
		qp->retry_count = attr->retry_cnt;
	if (mask & IBV_QP_RNR_RETRY)
		qp->rnr_retry = attr->rnr_retry;
	if (mask & IBV_QP_MIN_RNR_TIMER)
		qp->min_rnr_timer = attr->min_rnr_timer;
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		qp->max_dest_reads = attr->max_dest_rd_atomic;
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		qp->max_reads = attr->max_rd_atomic;
	if (mask & IBV_QP_RQ_PSN)
		atomic_store_explicit(&qp->gate->psn, attr->rq_psn, memory_order_relaxed);
	if (mask & IBV_QP_SQ_PSN)
		qp->sq.psn = attr->sq_psn;
}

static void start_draining(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	qp->sq.started = qp->sq.next + (qp->sq.offset || qp->paused);
	qp->announce_drain = mask & IBV_QP_EN_SQD_ASYNC_NOTIFY && attr->en_sqd_async_notify;
	qp->draining = true;
}

static int change(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state state = attr->qp_state;
	int error;

	if (state == IBV_QPS_RESET) {
		reset(qp);
		return 0;
	}
	if (state == IBV_QPS_ERR) {
		qp_fail(qp);
		return 0;
	}
	if (qp->state != attr->cur_qp_state)
		return anyverbs_fail(EINVAL, "the QP has just moved to %s",
				     anyverbs_name(ANYVERBS_NAMES_QP_STATE, qp->state));
	if (mask & (IBV_QP_ALT_PATH | IBV_QP_CAP | IBV_QP_RATE_LIMIT))
		return anyverbs_check_flags("attr_mask", ANYVERBS_NAMES_QP_ATTR_MASK, mask,
					    ~(IBV_QP_ALT_PATH | IBV_QP_CAP | IBV_QP_RATE_LIMIT));
	error = node_check_owner(qp->node);
	if (!error && mask & IBV_QP_AV)
		error = set_path(qp, attr, mask);
	if (error)
		return error;
	set_attributes(qp, attr, mask);
	if (state == IBV_QPS_SQD && qp->state == IBV_QPS_RTS)
		start_draining(qp, attr, mask);
	qp->draining &= state == IBV_QPS_SQD;
	qp->state = state;
	qp_update_gate(qp);
	send_run(qp);
	return 0;
}

int qp_modify(struct ibv_qp *ibv, const struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)ibv;
	struct seat *seat;
	bool was_open;
	int error;

	if (qp->xrcd)
		return xrc_target_modify(qp, attr, mask);
	seat = node_enter(qp->node);
	was_open = qp->established;
	error = change(qp, attr, mask);

	if (was_open && (qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR))
		seat = direct_wait_for_qp(qp, seat, "ibv_modify_qp");
	node_leave(qp->node, seat);
	return error;
}

int qp_query(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)ibv;
	struct seat *seat;

	if (qp->xrcd)
		return xrc_target_query(qp, attr);
	seat = node_enter(qp->node);
	attr->qp_state = attr->cur_qp_state = qp->state;
	attr->sq_draining = qp->draining;
	if (qp->state >= IBV_QPS_RTS)
		attr->sq_psn = qp->sq.psn;
	if (qp->state >= IBV_QPS_RTR && qp->type != IBV_QPT_UD)
		attr->rq_psn = atomic_load_explicit(&qp->gate->psn, memory_order_relaxed);
	node_leave(qp->node, seat);
	return 0;
}

int qp_destroy(struct ibv_qp *ibv)
{
	struct qp *qp = (struct qp *)ibv;
	struct node *node = qp->node;
	struct seat *seat;

	if (qp->xrcd)
		return xrc_target_destroy(qp);
	seat = node_enter(node);
	reset(qp);
	seat = direct_wait_for_qp(qp, seat, "ibv_destroy_qp");
	node->qps[index_of(qp->number)] = NULL;
	if (node->manager == qp)
		node->manager = NULL;
	list_remove(&qp->member);
	node->counts[QUOTA_QP]--;
	node_leave(node, seat);
	free_queues(qp);
	return 0;
}
