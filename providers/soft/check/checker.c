// SPDX-License-Identifier: BSD-2-Clause
/* A checked context, and the making and destroying of its queues. */
#include <stdlib.h>

#include "providers/soft/check/destroy.h"
#include "providers/soft/check/regions.h"
#include "providers/soft/check/sanitizers.h"
#include "providers/soft/check/schedule.h"

atomic_uint checked_contexts;

static void move_cq(struct set_member *member, struct lane *lane)
{
	struct checked_cq *cq = container_of(member, struct checked_cq, cq.member);

	cq_move(member, lane);
	timer_move(&cq->tick, lane);
	timer_move(&cq->sleep_timer, lane);
}

static int create_cq(struct ibv_cq *ibv, const struct ibv_cq_init_attr_ex *attr)
{
	struct checked_cq *cq = to_checked_cq(ibv);
	struct hca *hca = to_hca(ibv->context);
	int error;

	schedule_init_cq(cq);
	error = soft_create_cq(ibv, attr);
	if (error)
		return error;
	cq->created = backtrace_save();
	cq->wc_flags = attr->wc_flags;
	check_extended_polling(cq);
	watch_for_overrun(cq);

	hca_lock(hca);
	ibv->cqe = cq->cq.depth = attr->cqe;
	cq->cq.member.move = move_cq;
	cq->random = choose(&checker_of(hca)->random);
	list_append(&checker_of(hca)->cqs, &cq->member);
	if (ibv->channel)
		sleep_watch(cq);
	hca_unlock(hca);
	return 0;
}

static int destroy_cq(struct ibv_cq *ibv)
{
	struct checked_cq *cq = to_checked_cq(ibv);
	struct hca *hca = to_hca(ibv->context);

	hca_lock(hca);
	check_overrun(cq);
	timer_stop(&cq->tick);
	timer_stop(&cq->sleep_timer);
	list_remove(&cq->member);
	copies_free_spares(&cq->spares);
	hca_unlock(hca);
	return soft_destroy_cq(ibv);
}

static int destroy_srq(struct ibv_srq *ibv)
{
	int error = soft_destroy_srq(ibv);

	if (!error)
		free(((struct checked_srq *)ibv)->receives.posted);
	return error;
}

static void put_copy_key(struct hca *hca, uint32_t value)
{
	atomic_store(&key_at(hca, value)->value, 0);
	key_at(hca, value)->pd = 0;
	key_free(hca, value);
}

static int destroy_qp(struct ibv_qp *ibv)
{
	struct checked_qp *qp = to_checked_qp(ibv);
	struct hca *hca = to_hca(ibv->context);
	int error;

	if (qp->tracked) {
		hca_lock(hca);
		schedule_hurry(qp);
		schedule_leave(qp);
		hca_unlock(hca);
	}
	error = soft_destroy_qp(ibv);
	if (error)
		return error;
	if (qp->tracked) {
		hca_lock(hca);
		requests_forget(qp);
		put_copy_key(hca, qp->copy_key);
		hca_unlock(hca);
	}
	free(qp->tracked);
	free(qp->sges);
	free(qp->receives.posted);
	return 0;
}

/* With all lanes locked. */
static int track_requests(struct hca *hca, struct checked_qp *checked)
{
	const struct qp *qp = &checked->verbs.qp;
	size_t slots = (size_t)qp->sq.mask + 1;
	struct tracked *tracked = calloc(slots, sizeof(*tracked));
	int error;

	checked->sges = calloc(slots, qp->sq.max_sge * sizeof(*checked->sges));
	error = tracked && checked->sges ? key_allocate(hca, &checked->copy_key)
					 : anyverbs_fail(ENOMEM, "no memory to check the QP");
	if (error) {
		free(tracked);
		return error;
	}
	key_publish(hca, checked->copy_key,
		    &(struct key){ .pd = qp->pd,
				   .access = IBV_ACCESS_LOCAL_WRITE | KEY_LOCAL | KEY_PRESENT,
				   .length = UINT64_MAX });
	checked->tracked = tracked;
	return 0;
}

static int create_qp(struct ibv_qp *ibv, struct ibv_qp_init_attr_ex *attr)
{
	struct checked_qp *checked = to_checked_qp(ibv);
	uint32_t inline_data = attr->cap.max_inline_data;
	struct hca *hca = to_hca(ibv->context);
	struct qp *qp = &checked->verbs.qp;
	int error;

	schedule_init_qp(checked);
	checked->created = backtrace_save();
	error = soft_create_qp(ibv, attr);
	if (error || ibv->qp_type == IBV_QPT_XRC_RECV)
		return error;

	hca_lock(hca);
	/* QP 1 is the connection manager's, which stands for the kernel's. */
	if (qp != hca->gsi_qp) {
		checked->random = choose(&checker_of(hca)->random);
		qp->sq.max_inline = attr->cap.max_inline_data = inline_data;
		error = track_requests(hca, checked);
	}
	hca_unlock(hca);
	if (error)
		destroy_qp(ibv);
	else if (checked->tracked && qp->base.ex.wr_start)
		check_builder(checked);
	return error;
}

/* What was posted before a change of state is started before it, too. */
static int modify_qp(struct ibv_qp *ibv, const struct ibv_qp_attr *attr, int mask)
{
	const struct backtrace *here = mask & IBV_QP_MAX_DEST_RD_ATOMIC ? backtrace_save() : NULL;
	struct checked_qp *qp = to_checked_qp(ibv);
	struct hca *hca = to_hca(ibv->context);
	int error;

	hca_lock(hca);
	qp->connected = here ?: qp->connected;
	if (qp->tracked)
		schedule_hurry(qp);
	/* The queue's counters and ours must go back in one hold of the lane. */
	if (qp->tracked && attr->qp_state == IBV_QPS_RESET) {
		schedule_leave(qp);
		qp_reset(&qp->verbs.qp);
		requests_forget(qp);
	}
	hca_unlock(hca);
	error = soft_modify_qp(ibv, attr, mask);
	if (!error && qp->tracked && attr->qp_state == IBV_QPS_ERR) {
		hca_lock(hca);
		schedule_hurry(qp);
		hca_unlock(hca);
	}
	return error;
}

static void adjust_ops(struct anyverbs_ops *ops)
{
	ops->cq_size = sizeof(struct checked_cq);
	ops->qp_size = sizeof(struct checked_qp);
	ops->srq_size = sizeof(struct checked_srq);

	ops->post_send = check_post_send;
	ops->post_bind_mw = check_post_bind_mw;
	ops->post_recv = check_post_recv;
	ops->post_srq_recv = check_post_srq_recv;
	ops->poll_cq = check_poll_cq;
	ops->req_notify_cq = check_req_notify_cq;
	ops->spin_for_event = check_spin_for_event;
	ops->cq_event = sleep_note_event;

	ops->create_cq = create_cq;
	ops->destroy_cq = destroy_cq;
	ops->destroy_srq = destroy_srq;
	ops->create_qp = create_qp;
	ops->modify_qp = modify_qp;
	ops->destroy_qp = destroy_qp;
	ops->destroy_failed = destroy_note;
	regions_adjust_ops(ops);
}

static int checker_open(struct context *context)
{
	struct check_setting setting;
	struct checker *checker;
	int error = findings_open(&setting);

	if (error || !setting.on)
		return error;
	checker = context->checker = malloc(sizeof(*checker));
	checked_contexts += !!checker;
	if (checker)
		*checker = (struct checker){ .setting = setting,
					     .random = hash_number(0, setting.seed),
					     .cqs = LIST_INIT(checker->cqs),
					     .regions = calloc(MAX_KEYS, sizeof(struct region *)),
					     .mappings = mappings_open() };
	if (!checker || !checker->regions)
		return anyverbs_fail(ENOMEM, "no memory for the checker");
	context->hca.checked_receive = check_receive;
	context->hca.checked_write = check_batched_write;
	context->hca.base.adjust_ops = adjust_ops;
	return 0;
}

static void checker_close(struct context *context)
{
	struct checker *checker = context->checker;

	checked_contexts--;
	destroy_judge(&context->hca.base.ibv);
	sanitizers_forget(&context->hca);
	mappings_close(checker->mappings);
	for (uint32_t i = 0; i < context->keys.used; i++)
		free(checker->regions[i]);
	free(checker->regions);
	free(checker);
}

/* A card would have started them long before the process was gone. */
static void checker_exit(struct context *context, struct lane *lane)
{
	struct checked_qp *qp, *following;
	struct checked_cq *cq;

	list_for_each(cq, &context->checker->cqs, member) {
		if (cq->cq.member.lane != lane)
			continue;
		check_overrun(cq);
		list_for_each_safe(qp, following, &cq->active_qps, active)
			schedule_start(qp);
	}
}

const struct checker_ops checker_ops = {
	.open = checker_open,
	.close = checker_close,
	.exit = checker_exit,
	.stop_threads = mappings_stop,
};
