// SPDX-License-Identifier: BSD-2-Clause
/* XRC receive QPs: handles on entries of their domain's table. */
#include "providers/soft/verbs/verbs.h"

/* NULL in a forked child. */
static struct xrc_target *target_of(const struct verbs_qp *qp)
{
	struct xrc_table *table = qp->xrc.xrcd->table;

	return table ? &table->targets[qp_num_index(qp->qp.base.ibv.qp_num)] : NULL;
}

static void reset_target(struct xrc_target *target)
{
	qp_context_reset(&target->qpc);
	target->resets++;
}

static void put_target(struct xrc_target *target)
{
	if (atomic_fetch_sub(&target->handles, 1) != 1)
		return;
	reset_target(target);
	target->qpc.number = 0;
}

/* Both return the number of the QP that they now hold, or a negative errno. */
static int get_new_target(struct hca *hca, struct xrc_table *table)
{
	for (uint32_t i = 0; i < MAX_QPS; i++) {
		int number = qp_number_find(hca);
		struct xrc_target *target = &table->targets[qp_num_index(number)];
		uint32_t nobody = 0;

		if (number < 0)
			return number;
		if (!atomic_compare_exchange_strong(&target->qpc.number, &nobody, number))
			continue;
		reset_target(target);
		target->handles = 1;
		return number;
	}
	return anyverbs_fail(ENOMEM, "the XRC domain has no QP number left, of %d", MAX_QPS);
}

static int get_target(struct xrc_table *table, uint32_t number)
{
	struct xrc_target *target = &table->targets[qp_num_index(number)];
	uint32_t handles = target->handles;

	while (handles && !atomic_compare_exchange_weak(&target->handles, &handles, handles + 1))
		;
	if (handles && target->qpc.number == number)
		return number;
	if (handles)
		put_target(target);
	return anyverbs_fail(EINVAL, "qp_num is %u, and the XRC domain has no such QP", number);
}

/* On the QP *@qp_num, or with NULL on a new one. */
static int open_handle(struct verbs_qp *qp, struct ibv_xrcd *ibv, const uint32_t *qp_num)
{
	struct hca *hca = to_hca(ibv->context);
	struct xrcd *xrcd = (struct xrcd *)ibv;
	int error, number;

	qp->qp.type = IBV_QPT_XRC_RECV;
	qp->qp.lane = hca_first_lane(hca);
	qp->xrc = (struct xrc_handle){ .qp = &qp->qp.base.ibv, .xrcd = xrcd };
	hca_lock(hca);
	error = quota_take(hca, QUOTA_QP);
	if (!error) {
		number = qp_num ? get_target(xrcd->table, *qp_num)
				: get_new_target(hca, xrcd->table);
		error = min(number, 0)
				?: qp_number_keep_for_xrc(hca, number,
							  ((struct verbs_xrcd *)ibv)->mapping)
				?: xrc_add_handle(&qp->xrc, number);
		if (error && number >= 0)
			put_target(&xrcd->table->targets[qp_num_index(number)]);
		if (error)
			quota_put(hca, QUOTA_QP);
	}
	hca_unlock(hca);
	return error;
}

int xrc_qp_create(struct verbs_qp *qp, struct ibv_xrcd *xrcd)
{
	return open_handle(qp, xrcd, NULL);
}

int soft_open_qp(struct ibv_qp *qp, const struct ibv_qp_open_attr *attr)
{
	return open_handle(to_verbs_qp(qp), attr->xrcd, &attr->qp_num);
}

int xrc_qp_destroy(struct verbs_qp *qp)
{
	struct hca *hca = qp_hca(&qp->qp);
	struct xrc_target *target;

	hca_lock(hca);
	target = target_of(qp);
	if (target && target->handles == 1)
		xrc_abort_message(&qp->xrc);
	if (target) {
		put_target(target);
		qp_number_release_xrc(hca, qp->qp.base.ibv.qp_num);
	}
	xrc_remove_handle(&qp->xrc);
	quota_put(hca, QUOTA_QP);
	hca_unlock(hca);
	return 0;
}

static int set_path(struct verbs_qp *qp, struct xrc_target *target, const struct ibv_ah_attr *attr)
{
	struct hca *hca = qp_hca(&qp->qp);
	struct path path;
	int error = resolve_qp_path(hca, attr, &path);

	if (error)
		return error;
	memcpy(target->dgid, &path.dgid, sizeof(target->dgid));
	target->ifindex = path_source(hca, &path)->ifindex;
	target->traffic_class = path.traffic_class;
	target->is_remote = hca->links[path.link]->ops->listen;
	if (target->is_remote)
		xrcd_make_members_listen((struct verbs_xrcd *)qp->xrc.xrcd);
	return 0;
}

int xrc_qp_modify(struct verbs_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct hca *hca = qp_hca(&qp->qp);
	struct xrc_target *target;
	int error;

	hca_lock(hca);
	target = target_of(qp);
	if (!target) {
		hca_unlock(hca);
		return hca_check_owner(hca);
	}
	error = hca_check_owner(hca);
	if (!error && mask & IBV_QP_AV)
		error = set_path(qp, target, &attr->ah_attr);
	if (!error) {
		qp_context_modify(&target->qpc, &target->expected_psn, attr, mask);
		if (attr->qp_state == IBV_QPS_RESET || attr->qp_state == IBV_QPS_ERR)
			xrc_abort_message(&qp->xrc);
		if (attr->qp_state == IBV_QPS_RESET)
			reset_target(target);
		target->qpc.state = attr->qp_state;
	}
	hca_unlock(hca);
	return error;
}

int xrc_qp_query(struct verbs_qp *qp, struct ibv_qp_attr *attr)
{
	struct hca *hca = qp_hca(&qp->qp);
	const struct xrc_target *target;

	hca_lock(hca);
	target = target_of(qp);
	attr->qp_state = attr->cur_qp_state = target ? target->qpc.state : IBV_QPS_ERR;
	if (target && attr->qp_state != IBV_QPS_RESET)
		attr->qp_access_flags = target->qpc.access;
	if (target && attr->qp_state >= IBV_QPS_RTR) {
		attr->dest_qp_num = target->qpc.dest_qp_num;
		attr->path_mtu = target->qpc.mtu;
		attr->min_rnr_timer = target->qpc.min_rnr_timer;
		attr->max_dest_rd_atomic = target->qpc.max_dest_rd_atomic;
		attr->rq_psn = target->expected_psn;
	}
	hca_unlock(hca);
	return 0;
}
