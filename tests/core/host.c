/* SPDX-License-Identifier: BSD-2-Clause */
/* The real library and soft0, in a program that cancels threads, overwrites objects or probes. */
#include <fcntl.h>

#include "tests/core/checks.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)

/* One of every kind of object. */
struct all {
	struct rig rig;
	struct ibv_mr *mr;
	struct ibv_mw *mw;
	struct ibv_srq *srq;
	struct ibv_ah *ah;
	struct ibv_xrcd *xrcd;
	struct ibv_dm *dm;
	struct ibv_td *td;
	struct ibv_qp_attr path;
	char bytes[64];
};

static void all_open(struct all *all)
{
	struct ibv_xrcd_init_attr xrcd = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };
	struct rig *rig = &all->rig;

	rig_open(rig, "soft0");
	all->path = setup_attr(setup_path(rig->context, 0), rig->qp->qp_num);
	setup_connect(rig->qp, all->path);
	all->mr = made(ibv_reg_mr(rig->pd, all->bytes, sizeof(all->bytes), ACCESS));
	all->mw = made(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_1));
	all->srq = made(ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }));
	all->ah = made(ibv_create_ah(rig->pd, &all->path.ah_attr));
	all->xrcd = made(ibv_open_xrcd(rig->context, &xrcd));
	all->dm = made(ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	all->td = made(ibv_alloc_td(rig->context, &(struct ibv_td_init_attr){ 0 }));
}

static void all_close(struct all *all)
{
	assert_ok(ibv_dealloc_td(all->td) || ibv_free_dm(all->dm) || ibv_close_xrcd(all->xrcd));
	assert_ok(ibv_destroy_ah(all->ah) || ibv_destroy_srq(all->srq));
	assert_ok(ibv_dealloc_mw(all->mw) || ibv_dereg_mr(all->mr));
	rig_close(&all->rig);
}

static void *run_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	return result;
}

/* A pending cancellation strikes at the first point that any verb leaves open. */
static void *use_all_while_cancelled(void *finished)
{
	static struct all all;

	pthread_cancel(pthread_self());
	ibv_is_fork_initialized();
	all_open(&all);
	assert_no(ibv_reg_mr(all.rig.pd, (void *)8, 8, 0), EFAULT, "not mapped");
	all_close(&all);
	*(bool *)finished = true;
	pthread_testcancel();
	return NULL;
}

static void no_control_verb_is_a_cancellation_point(void **state)
{
	bool finished = false;
	struct all all;
	int descriptors;

	all_open(&all);
	all_close(&all);
	descriptors = count_descriptors();
	assert_ptr_equal(run_thread(use_all_while_cancelled, &finished), PTHREAD_CANCELED);
	assert_true(finished);
	assert_int_equal(count_descriptors(), descriptors);
}

#define assert_absent(failed) assert_fails(failed, ENOENT, "has been overwritten")

static void expect_pd_refused(struct all *all)
{
	struct ibv_qp_init_attr qp = rig_qp_attr(&all->rig, IBV_QPT_RC);
	struct ibv_pd *pd = all->rig.pd;
	struct ibv_parent_domain_init_attr parent = { .pd = pd };

	assert_absent(ibv_dealloc_pd(pd) == ENOENT);
	assert_absent(!ibv_reg_mr(pd, all->bytes, 8, 0));
	assert_absent(ibv_rereg_mr(all->mr, IBV_REREG_MR_CHANGE_PD, pd, NULL, 0, 0));
	assert_absent(!ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	assert_absent(!ibv_create_qp(pd, &qp));
	assert_absent(!ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }));
	assert_absent(!ibv_create_ah(pd, &all->path.ah_attr));
	assert_absent(!ibv_create_ah_from_wc(pd, &(struct ibv_wc){ 0 }, NULL, 1));
	assert_absent(!ibv_alloc_parent_domain(all->rig.context, &parent));
}

static void expect_cq_refused(struct all *all)
{
	struct ibv_qp_init_attr qp = rig_qp_attr(&all->rig, IBV_QPT_RC);

	assert_absent(ibv_destroy_cq(all->rig.cq) == ENOENT);
	assert_absent(ibv_resize_cq(all->rig.cq, 32) == ENOENT);
	assert_absent(!ibv_create_qp(all->rig.pd, &qp));
}

static int bind_window(struct all *all)
{
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { all->mr, (uintptr_t)all->bytes, 8, 0 } };

	return ibv_bind_mw(all->rig.qp, all->mw, &bind);
}

static void expect_qp_refused(struct all *all)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_absent(ibv_destroy_qp(all->rig.qp) == ENOENT);
	assert_absent(move_qp(all->rig.qp, all->path, IBV_QPS_ERR, IBV_QP_STATE) == ENOENT);
	assert_absent(ibv_query_qp(all->rig.qp, &attr, IBV_QP_STATE, &init) == ENOENT);
	assert_absent(ibv_attach_mcast(all->rig.qp, &(union ibv_gid){ { 0xff } }, 0) == ENOENT);
	assert_absent(bind_window(all) == ENOENT);
}

static void expect_srq_refused(struct all *all)
{
	struct ibv_qp_init_attr qp = rig_qp_attr(&all->rig, IBV_QPT_RC);
	struct ibv_srq_attr attr = { .srq_limit = 1 };

	qp.srq = all->srq;
	assert_absent(ibv_destroy_srq(all->srq) == ENOENT);
	assert_absent(ibv_modify_srq(all->srq, &attr, IBV_SRQ_LIMIT) == ENOENT);
	assert_absent(ibv_query_srq(all->srq, &attr) == ENOENT);
	assert_absent(!ibv_create_qp(all->rig.pd, &qp));
}

static void expect_mr_refused(struct all *all)
{
	assert_absent(ibv_dereg_mr(all->mr) == ENOENT);
	assert_absent(ibv_rereg_mr(all->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
	assert_absent(bind_window(all) == ENOENT);
}

static void expect_mw_refused(struct all *all)
{
	assert_absent(ibv_dealloc_mw(all->mw) == ENOENT);
	assert_absent(bind_window(all) == ENOENT);
}

static void expect_ah_refused(struct all *all)
{
	assert_absent(ibv_destroy_ah(all->ah) == ENOENT);
}

static void expect_dm_refused(struct all *all)
{
	assert_absent(ibv_free_dm(all->dm) == ENOENT);
	assert_absent(!ibv_reg_dm_mr(all->rig.pd, all->dm, 0, 8, IBV_ACCESS_ZERO_BASED));
}

static void expect_xrcd_refused(struct all *all)
{
	struct ibv_qp_init_attr_ex qp = { .qp_type = IBV_QPT_XRC_RECV,
					  .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					  .xrcd = all->xrcd };

	assert_absent(ibv_close_xrcd(all->xrcd) == ENOENT);
	assert_absent(!ibv_create_qp_ex(all->rig.context, &qp));
}

static void expect_channel_refused(struct all *all)
{
	assert_absent(ibv_destroy_comp_channel(all->rig.channel) == ENOENT);
	assert_absent(!ibv_create_cq(all->rig.context, 1, NULL, all->rig.channel, 0));
}

static void overwrite_each(struct all *all, struct ibv_context *other)
{
	struct rig *rig = &all->rig;
	const struct {
		struct ibv_context **context;
		uint32_t *handle;
		void (*expect_refused)(struct all *all);
	} objects[] = {
		{ &rig->pd->context, &rig->pd->handle, expect_pd_refused },
		{ &rig->cq->context, &rig->cq->handle, expect_cq_refused },
		{ &rig->qp->context, &rig->qp->handle, expect_qp_refused },
		{ &all->srq->context, &all->srq->handle, expect_srq_refused },
		{ &all->mr->context, &all->mr->handle, expect_mr_refused },
		{ &all->mw->context, &all->mw->handle, expect_mw_refused },
		{ &all->ah->context, &all->ah->handle, expect_ah_refused },
		{ &all->dm->context, &all->dm->handle, expect_dm_refused },
		{ &all->xrcd->context, NULL, expect_xrcd_refused },
		{ &rig->channel->context, NULL, expect_channel_refused },
	};

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
		*objects[i].context = other;
		objects[i].expect_refused(all);
		*objects[i].context = rig->context;
		if (objects[i].handle) {
			uint32_t handle = *objects[i].handle;

			*objects[i].handle = 0;
			objects[i].expect_refused(all);
			*objects[i].handle = handle;
		}
	}
}

static void overwritten_objects_are_refused_and_stay_whole(void **state)
{
	struct ibv_context *other = made(setup_open("soft0"));
	static _Alignas(CACHE_LINE) struct ibv_pd copies[128];
	struct ibv_pd *copy = &copies[ARRAY_SIZE(copies) / 2];
	struct ibv_wc wc;
	struct all all;
	int count;

	all_open(&all);
	overwrite_each(&all, other);
	all.rig.channel->fd = ~all.rig.channel->fd;
	assert_no(ibv_create_cq(all.rig.context, 1, NULL, all.rig.channel, 0), EBADF, "->fd");
	all.rig.channel->fd = ~all.rig.channel->fd;
	all.srq->context = NULL;
	expect_srq_refused(&all);
	all.srq->context = all.rig.context;
	*copy = *all.rig.pd;
	assert_errno(ibv_dealloc_pd(copy), ENOENT, "a copy");

	assert_ok(bind_window(&all));
	do
		count = ibv_poll_cq(all.rig.cq, 1, &wc);
	while (!count);
	assert_true(count == 1 && wc.status == IBV_WC_SUCCESS);
	all_close(&all);

	/* A close must not be led to another context's objects. */
	all_open(&all);
	all.mw->context = all.rig.qp->context = other;
	all.mw->handle = ~all.mw->handle;
	assert_ok(ibv_close_device(all.rig.context) || ibv_close_device(other));
}

static void probe_and_then_fail(void *unused)
{
	struct ibv_recv_wr wr = { 0 }, *bad_wr;
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_gid_entry entry;
	struct ibv_qp_init_attr qp;
	struct ibv_qp *trial;
	struct ibv_wc wc;
	struct all all;

	all_open(&all);
	assert_errno(ibv_query_gid_ex(all.rig.context, 1, 40, &entry, 0), ENODATA, "empty GID");
	assert_errno(ibv_query_ece(all.rig.qp, &(struct ibv_ece){ 0 }), EOPNOTSUPP, "query_ece");
	assert_no(ibv_reg_dmabuf_mr(all.rig.pd, 0, 8, 0, -1, 0), EBADF, "ibv_reg_dmabuf_mr");

	qp = rig_qp_attr(&all.rig, IBV_QPT_RC);
	qp.cap.max_inline_data = 2;
	while ((trial = ibv_create_qp(all.rig.pd, &qp))) {
		assert_ok(ibv_destroy_qp(trial));
		qp.cap.max_inline_data *= 2;
	}
	assert_says(anyverbs_last_error(), "cap.max_inline_data");

	assert_ok(ibv_post_recv(all.rig.qp, &wr, &bad_wr));
	assert_ok(ibv_post_send(all.rig.qp, &send, &bad_send));
	while (!ibv_poll_cq(all.rig.cq, 1, &wc))
		;
	while (!ibv_post_recv(all.rig.qp, &wr, &bad_wr))
		;
	assert_says(anyverbs_last_error(), "receive queue is full");

	fputs("mistakes:\n", stderr);
	all.path.ah_attr.grh.sgid_index = 40;
	assert_null(ibv_create_ah(all.rig.pd, &all.path.ah_attr));
	assert_null(ibv_create_qp(all.rig.pd, &qp));
	while (!ibv_post_srq_recv(all.srq, &wr, &bad_wr))
		;
}

static void probing_is_not_failing(void **state)
{
	const char *output = in_child(probe_and_then_fail, NULL);

	assert_ptr_equal(strstr(output, "mistakes:"), output);
	assert_says(output, "empty GID slot", "cap.max_inline_data", "queue is full");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_control_verb_is_a_cancellation_point),
		cmocka_unit_test(overwritten_objects_are_refused_and_stay_whole),
		cmocka_unit_test(probing_is_not_failing),
	};

	setenv("ANYVERBS_SOFT", "on", 1);
	setenv("ANYVERBS_LOG", "warn", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
