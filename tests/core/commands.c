/* SPDX-License-Identifier: BSD-2-Clause */
/* The kernel layer, on what rxe cannot show. */
#include <fcntl.h>
#include <unistd.h>

#include <infiniband/provider_uverbs.h>

#include "tests/core/machine.h"

static char memory[8192];

/* Programs use an RC QP's masks on both ends of XRC. */
static void connect_as_rc(struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		assert_ok(move_qp(qp, path_attr(FAKE_FIRST_GID), state,
				  setup_mask(IBV_QPT_RC, state)));
}

static void xrc_reaches_the_kernel(void **state)
{
	struct rig *rig = *state;
	struct ibv_xrcd_init_attr domain_attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
						  -1, O_CREAT };
	struct ibv_xrcd *xrcd = made(ibv_open_xrcd(rig->context, &domain_attr));
	uint32_t handle = ((struct anyverbs_xrcd *)xrcd)->handle, number;
	struct ibv_srq_init_attr_ex srq_attr = {
		.attr = { 4, 1, 0 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = rig->pd,
		.xrcd = xrcd,
		.cq = rig->cq,
	};
	struct ibv_qp_init_attr_ex qp_attr = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = xrcd,
	};
	struct ibv_qp_open_attr open_attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	struct ibv_qp_init_attr send_attr = rig_qp_attr(rig, IBV_QPT_XRC_SEND);
	struct ibv_qp *receiver, *opened, *sender;
	struct ibv_srq *srq;

	assert_int_equal(LAST_REQUEST(open_xrcd)->oflags, O_CREAT);
	srq = made(ibv_create_srq_ex(rig->context, &srq_attr));
	assert_int_equal(fake_kernel.last_command, IB_USER_VERBS_CMD_CREATE_XSRQ);
	assert_int_equal(LAST_REQUEST(create_xsrq)->xrcd_handle, handle);
	assert_int_equal(LAST_REQUEST(create_xsrq)->cq_handle, rig->cq->handle);
	assert_ok(ibv_get_srq_num(srq, &number));
	assert_int_equal(number, srq->handle + 2000);

	receiver = made(ibv_create_qp_ex(rig->context, &qp_attr));
	assert_int_equal(LAST_REQUEST(create_qp)->pd_handle, handle);
	connect_as_rc(receiver);
	open_attr.qp_num = receiver->qp_num;
	opened = made(ibv_open_qp(rig->context, &open_attr));
	assert_int_equal(LAST_REQUEST(open_qp)->qpn, receiver->qp_num);
	assert_int_equal(LAST_REQUEST(open_qp)->pd_handle, handle);
	assert_ok(move_qp(opened, path_attr(0), IBV_QPS_SQD, IBV_QP_STATE));
	sender = made(ibv_create_qp(rig->pd, &send_attr));
	assert_int_equal(LAST_REQUEST(create_qp)->max_recv_wr, 0);
	connect_as_rc(sender);

	assert_errno(ibv_close_xrcd(xrcd), EBUSY, "XRCD", "and 1 more", "SRQ");
	assert_ok(ibv_destroy_qp(sender) || ibv_destroy_qp(opened) || ibv_destroy_qp(receiver));
	assert_ok(ibv_destroy_srq(srq) || ibv_close_xrcd(xrcd));
}

static void the_ioctl_carries_what_write_cannot(void **state)
{
	struct rig second;
	struct ibv_mr *mr;

	fake_kernel.refuses_write = true;
	fake_kernel.commands = 0;
	/* Together these have inline and long requests, driver data, and an extended command. */
	rig_open(&second, "fake0");
	mr = made(ibv_reg_mr(second.pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	assert_int_equal(mr->lkey, mr->handle << 8);
	setup_connect(second.qp, path_attr(FAKE_FIRST_GID));
	assert_ok(ibv_dereg_mr(mr));
	rig_close(&second);
	assert_int_equal(fake_kernel.commands_by_ioctl, fake_kernel.commands);

	fake_kernel.lacks_ioctl = true;
	assert_no(ibv_alloc_pd(((struct rig *)*state)->context), EACCES,
		  "forked or changed its credentials");
	fake_kernel.refuses_write = false;
}

static void extended_commands_carry_the_rest(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq_init_attr_ex cq_attr = {
		.cqe = 4,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};
	struct ibv_qp_init_attr_ex qp_attr = {
		.send_cq = rig->cq,
		.recv_cq = rig->cq,
		.cap = { 1, 2, 3, 4, 5 },
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = rig->pd,
		.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
	};
	struct ibv_modify_cq_attr moderation = { IBV_CQ_ATTR_MODERATE, { 3, 9 } };
	struct ibv_qp *qp = made(ibv_create_qp_ex(rig->context, &qp_attr));

	assert_int_equal(fake_kernel.last_command, FAKE_EXTENDED(CREATE_QP));
	assert_int_equal(LAST_REQUEST(ex_create_qp)->create_flags, qp_attr.create_flags);
	assert_int_equal(LAST_REQUEST(ex_create_qp)->max_inline_data, 5);
	assert_int_equal(qp_attr.cap.max_send_wr, FAKE_MAX_WR);
	assert_ok(ibv_destroy_qp(qp));

	assert_ok(ibv_modify_cq(rig->cq, &moderation));
	assert_int_equal(LAST_REQUEST(ex_modify_cq)->attr.cq_period, 9);
	assert_ok(ibv_resize_cq(rig->cq, 99));
	assert_int_equal(rig->cq->cqe, 100);
	/* The CQ is made, with its driver data intact, and destroyed since it cannot be polled. */
	assert_no(ibv_create_cq_ex(rig->context, &cq_attr), EOPNOTSUPP, "extended polling");
	assert_int_equal(fake_kernel.last_command, IB_USER_VERBS_CMD_DESTROY_CQ);
}

static void short_replies_read_as_zeros(void **state)
{
	struct ibv_context *context = ((struct rig *)*state)->context;
	struct ibv_device_attr_ex attr;

	assert_ok(ibv_query_device_ex(context, NULL, &attr));
	assert_int_equal(attr.max_dm_size, 4096);
	assert_string_equal(attr.orig_attr.fw_ver, "1.2.3");

	fake_kernel.device_reply_size = offsetof(struct ib_uverbs_ex_query_device_resp, rss_caps);
	assert_ok(ibv_query_device_ex(context, NULL, &attr));
	assert_int_equal(attr.hca_core_clock, 1000);
	assert_int_equal(attr.max_dm_size, 0);

	fake_kernel.lacks_extended = true;
	assert_ok(ibv_query_device_ex(context, NULL, &attr));
	assert_int_equal(attr.hca_core_clock, 0);
	assert_int_equal(attr.orig_attr.max_qp_wr, FAKE_MAX_WR);

	fake_kernel.writes_short = true;
	assert_no(ibv_alloc_pd(context), EPROTO, "ALLOC_PD");
	fake_kernel.writes_short = false;
}

static void port_speed_is_the_drivers_where_it_has_one(void **state)
{
	struct ibv_context *context = ((struct rig *)*state)->context;
	uint64_t speed;

	/* Two bonded ports of four lanes of 25 Gbit/s. */
	fake_kernel.port_speed = 2000;
	assert_ok(ibv_query_port_speed(context, 1, &speed));
	assert_int_equal(speed, 2000);
	fake_kernel.port_speed_error = EOPNOTSUPP;
	assert_ok(ibv_query_port_speed(context, 1, &speed));
	assert_int_equal(speed, 1000);
	fake_kernel.port_speed_error = EIO;
	assert_errno(ibv_query_port_speed(context, 1, &speed), EIO, "fake0");
}

static void older_programs_get_no_more_than_fits(void **state)
{
	struct ibv_context *context = ((struct rig *)*state)->context;
	size_t release_44 = offsetof(struct ibv_port_attr, active_speed_ex);
	struct ibv_port_attr attr;

	memset(&attr, 0xff, sizeof(attr));
	assert_ok((ibv_query_port)(context, 1, (struct _compat_ibv_port_attr *)&attr));
	assert_int_equal(attr.link_layer, IBV_LINK_LAYER_ETHERNET);
	assert_int_equal(attr.port_cap_flags2, 0xffff);
	assert_ok(verbs_get_ctx(context)->query_port(context, 1, &attr, release_44));
	assert_int_equal(attr.port_cap_flags2, IBV_PORT_VIRT_SUP);
	assert_int_equal(attr.active_speed_ex, 0xffffffff);
}

static void tables_come_from_sysfs_without_the_ioctl(void **state)
{
	struct ibv_context *context = ((struct rig *)*state)->context;
	struct ibv_gid_entry entries[3];
	uint64_t speed;
	__be16 pkey;

	fake_kernel.lacks_ioctl = true;
	assert_int_equal(ibv_query_gid_table(context, entries, 3, 0), 2);
	assert_int_equal(entries[0].gid_index, FAKE_FIRST_GID);
	assert_string_equal(anyverbs_gid_text(&entries[0].gid).text, "192.0.2.1");
	assert_int_equal(entries[0].gid_type, IBV_GID_TYPE_ROCE_V2);
	assert_int_equal(entries[0].ndev_ifindex, 1);
	assert_int_equal(entries[1].gid_type, IBV_GID_TYPE_ROCE_V1);
	assert_fails(ibv_query_gid_table(context, entries, 1, 0) == -EINVAL, EINVAL, "2 GIDs");

	assert_ok(ibv_query_pkey(context, 1, 1, &pkey));
	assert_int_equal(be16toh(pkey), 0x8001);
	assert_int_equal(ibv_get_pkey_index(context, 1, pkey), 1);
	assert_fails(ibv_get_pkey_index(context, 1, 5) == -1, ENOENT, "not in the table");
	assert_ok(ibv_query_port_speed(context, 1, &speed));
	assert_int_equal(speed, 1000);
}

static void regions_of_every_origin(void **state)
{
	struct rig *rig = *state;
	struct ibv_pd *other = made(ibv_alloc_pd(rig->context));
	struct ibv_mr *mr = made(ibv_reg_dmabuf_mr(rig->pd, 4096, 100, 0, 9, 0));

	assert_int_equal(mr->lkey, 9);
	assert_int_equal(mr->rkey, 4196);
	assert_ok(ibv_dereg_mr(mr));
	assert_no(ibv_reg_mr_iova(rig->pd, memory, 8, (uintptr_t)memory + 1, 0), EINVAL,
		  "same offset");

	fake_kernel.lacks_optional_access = true;
	mr = made(ibv_reg_mr(rig->pd, memory, 8, IBV_ACCESS_RELAXED_ORDERING));
	kernel_fails(IB_USER_VERBS_CMD_REREG_MR, EOPNOTSUPP);
	assert_fails(ibv_rereg_mr(mr, IBV_REREG_MR_FLAGS_SUPPORTED, other, memory + 8, 16, 0) ==
			     IBV_REREG_MR_ERR_CMD,
		     EOPNOTSUPP, "does not support REREG_MR");
	assert_true(mr->pd == rig->pd && mr->addr == memory && mr->length == 8);
	kernel_fails(IB_USER_VERBS_CMD_REREG_MR, EACCES);
	assert_fails(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				  IBV_ACCESS_LOCAL_WRITE) == IBV_REREG_MR_ERR_CMD,
		     EACCES, "IBV_ACCESS_LOCAL_WRITE", "reading only");
	kernel_fails(0, 0);
	assert_fails(ibv_rereg_mr(mr, 0, NULL, NULL, 0, 0) == IBV_REREG_MR_ERR_INPUT, EINVAL,
		     "flags");
	assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_FLAGS_SUPPORTED, other, memory + 8, 16, 0));
	assert_true(mr->pd == other && mr->addr == memory + 8 && mr->length == 16 &&
		    mr->lkey == 0x7700);
	assert_errno(ibv_dealloc_pd(other), EBUSY, "MR");
	assert_ok(ibv_dereg_mr(mr) || ibv_dealloc_pd(other));
}

static void any_device_has_buffers(void **state)
{
	struct ibv_pd *pd = ((struct rig *)*state)->pd;
	struct ibv_buf *buf;
	char *bytes = made(ibv_alloc_buf(pd, 5000, &buf));

	memset(bytes, 1, 5000);
	assert_ok(ibv_dereg_mr(made(ibv_reg_buf_mr(pd, buf, bytes, 5000, 0))));
	ibv_free_buf(buf);
	assert_int_equal(anyverbs_check_range(bytes, 1, false), -EFAULT);
	assert_no(ibv_alloc_buf(pd, SIZE_MAX, &buf), ENOMEM, "cannot map");
}

static void imports_leave_the_originals_alone(void **state)
{
	struct rig *rig = *state;
	struct ibv_mr *original = made(ibv_reg_mr(rig->pd, memory, sizeof(memory), 0));
	struct ibv_context *context = made(ibv_import_device(dup(rig->context->cmd_fd)));
	struct ibv_pd *pd = made(ibv_import_pd(context, rig->pd->handle));
	struct ibv_mr *mr = made(ibv_import_mr(pd, original->handle));
	int objects = fake_kernel.objects;

	assert_int_equal(mr->lkey, original->lkey);
	ibv_unimport_pd(pd);
	ibv_unimport_mr(mr);
	made(ibv_import_pd(context, rig->pd->handle));
	assert_ok(ibv_close_device(context));
	assert_int_equal(fake_kernel.objects, objects);
	assert_ok(ibv_dereg_mr(original));
	assert_no(ibv_import_device(rig->channel->fd), EINVAL, "cmd_fd");
}

static void long_chains_are_posted_in_batches(void **state)
{
	static struct ibv_send_wr sends[200];
	static struct ibv_recv_wr receives[200];
	struct ibv_sge sges[2] = { { .length = 1 }, { .length = 2 } };
	struct ibv_qp *qp = ((struct rig *)*state)->qp;
	struct ibv_send_wr *bad_send = NULL;
	struct ibv_recv_wr *bad_receive = NULL;

	for (int i = 0; i < 200; i++) {
		sends[i] = (struct ibv_send_wr){
			.wr_id = i,
			.next = i < 199 ? &sends[i + 1] : NULL,
			.sg_list = sges,
			.num_sge = 2,
			.opcode = IBV_WR_SEND,
		};
		receives[i] = (struct ibv_recv_wr){ i, i < 199 ? &receives[i + 1] : NULL, sges, 2 };
	}
	assert_ok(ibv_post_send(qp, sends, &bad_send) || ibv_post_recv(qp, receives, &bad_receive));
	assert_int_equal(fake_kernel.posted, 400);
	assert_int_equal(fake_kernel.posted_sum, 2 * (199 * 100 + 200 * 3));

	fake_kernel.posted = 0;
	sends[150].opcode = IBV_WR_TSO;
	assert_errno(ibv_post_send(qp, sends, &bad_send), EINVAL, "IBV_WR_TSO", "IBV_QPT_RC");
	assert_ptr_equal(bad_send, &sends[150]);
	assert_int_equal(fake_kernel.posted, 150);
	receives[3].num_sge = -1;
	assert_errno(ibv_post_recv(qp, receives, &bad_receive), EINVAL, "num_sge is -1");
	assert_ptr_equal(bad_receive, &receives[3]);

	fake_kernel.failing_error = ENOMEM;
	fake_kernel.failing_wr = 3;
	assert_errno(ibv_post_send(qp, sends, &bad_send), ENOMEM, "send queue is full");
	assert_ptr_equal(bad_send, &sends[2]);
	assert_errno(ibv_post_recv(qp, &receives[10], &bad_receive), ENOMEM,
		     "receive queue is full");
	assert_ptr_equal(bad_receive, &receives[12]);
}

static void completions_are_polled_in_batches(void **state)
{
	struct rig *rig = *state;
	struct ibv_wc wc[40];

	fake_kernel.completions = 45;
	assert_int_equal(ibv_poll_cq(rig->cq, 40, wc), 40);
	assert_int_equal(wc[39].wr_id, 6);
	assert_int_equal(ibv_poll_cq(rig->cq, 40, wc), 5);
	assert_string_equal(anyverbs_qp_last_error(rig->qp), "");

	setup_connect(rig->qp, path_attr(FAKE_FIRST_GID));
	fake_kernel.completions = 1;
	fake_kernel.completion_status = IBV_WC_RETRY_EXC_ERR;
	assert_int_equal(ibv_poll_cq(rig->cq, 1, wc), 1);
	assert_says(anyverbs_qp_last_error(rig->qp), "IBV_WC_RETRY_EXC_ERR", "QP 77 at 192.0.2.2",
		    "4 attempts");
	assert_ok(ibv_req_notify_cq(rig->cq, 5));
	assert_int_equal(LAST_REQUEST(req_notify_cq)->solicited_only, 1);
}

static void everything_can_be_destroyed_after_an_unplug(void **state)
{
	struct rig *rig = *state;
	struct ibv_qp_attr attr = path_attr(FAKE_FIRST_GID);
	struct ibv_srq *srq =
		made(ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } }));
	struct ibv_mr *mr = made(ibv_reg_mr(rig->pd, memory, sizeof(memory), 0));
	struct ibv_mw *mw = made(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_1));
	struct ibv_ah *ah = made(ibv_create_ah(rig->pd, &attr.ah_attr));
	struct ibv_port_attr port;
	struct ibv_wc wc;

	fake_kernel.unplugged = true;
	assert_no(ibv_alloc_pd(rig->context), EIO, "fake0 was removed");
	assert_errno(ibv_query_port(rig->context, 1, &port), EIO, "fake0 was removed");
	assert_fails(ibv_poll_cq(rig->cq, 1, &wc) < 0, EIO, "fake0 was removed");
	assert_ok(ibv_destroy_ah(ah) || ibv_dealloc_mw(mw) || ibv_dereg_mr(mr) ||
		  ibv_destroy_srq(srq));
}

static void a_failed_destroy_leaves_the_object(void **state)
{
	struct rig *rig = *state;

	kernel_fails(IB_USER_VERBS_CMD_DESTROY_QP, EBUSY);
	assert_errno(ibv_destroy_qp(rig->qp), EBUSY, "DESTROY_QP", "does not say why");
	setup_connect(rig->qp, path_attr(FAKE_FIRST_GID));
	assert_errno(ibv_destroy_cq(rig->cq), EBUSY, "QP");
}

static void a_likely_cause_is_called_likely(void **state)
{
	struct rig *rig = *state;
	struct ibv_srq_init_attr attr = { .attr = { 4, 1, 0 } };
	struct ibv_srq *srq = made(ibv_create_srq(rig->pd, &attr));
	struct ibv_mr *mr = made(ibv_reg_mr(rig->pd, memory, 8, IBV_ACCESS_MW_BIND));

	kernel_fails(IB_USER_VERBS_CMD_RESIZE_CQ, EINVAL);
	assert_errno(ibv_resize_cq(rig->cq, 2), EINVAL, "cqe 2", "may hold more completions");
	kernel_fails(IB_USER_VERBS_CMD_MODIFY_SRQ, EINVAL);
	assert_errno(ibv_modify_srq(srq, &attr.attr, IBV_SRQ_MAX_WR), EINVAL,
		     "IBV_DEVICE_SRQ_RESIZE");
	kernel_fails(IB_USER_VERBS_CMD_DEREG_MR, EINVAL);
	assert_errno(ibv_dereg_mr(mr), EINVAL, "window may still be bound");
	kernel_fails(0, 0);
	assert_ok(ibv_dereg_mr(mr) || ibv_destroy_srq(srq));
}

/* Creates as much as it can, and destroys that. Returns whether nothing failed. */
static bool use_everything(const char *name)
{
	const union ibv_gid group = { { 0xff, 0x0e } };
	struct ibv_qp_attr path = path_attr(FAKE_FIRST_GID);
	struct ibv_srq_init_attr srq_attr = { .attr = { 4, 1, 0 } };
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_qp_init_attr qp_attr;
	struct ibv_srq *srq = NULL;
	struct ibv_mr *mr = NULL;
	struct ibv_ah *ah = NULL;
	struct rig rig = { 0 };
	bool whole;

	for (size_t i = 0; list && list[i]; i++)
		if (!strcmp(list[i]->name, name))
			rig.context = ibv_open_device(list[i]);
	rig.pd = rig.context ? ibv_alloc_pd(rig.context) : NULL;
	rig.channel = rig.pd ? ibv_create_comp_channel(rig.context) : NULL;
	rig.cq = rig.channel ? ibv_create_cq(rig.context, 4, NULL, rig.channel, 0) : NULL;
	mr = rig.cq ? ibv_reg_mr(rig.pd, memory, sizeof(memory), 0) : NULL;
	ah = mr ? ibv_create_ah(rig.pd, &path.ah_attr) : NULL;
	srq = ah ? ibv_create_srq(rig.pd, &srq_attr) : NULL;
	qp_attr = rig_qp_attr(&rig, IBV_QPT_UD);
	rig.qp = srq ? ibv_create_qp(rig.pd, &qp_attr) : NULL;
	whole = rig.qp && !ibv_attach_mcast(rig.qp, &group, 0);
	if (!whole) {
		assert_int_equal(errno, ENOMEM);
		assert_says(anyverbs_last_error(), "ibv_", "memory");
	}
	assert_ok(whole && ibv_detach_mcast(rig.qp, &group, 0));
	assert_ok((srq && ibv_destroy_srq(srq)) || (ah && ibv_destroy_ah(ah)) ||
		  (mr && ibv_dereg_mr(mr)));
	rig_close(&rig);
	ibv_free_device_list(list);
	return whole;
}

static void fail_each_in_turn(const char *name, bool count_heap)
{
	int allocations = fake_kernel.allocations;
	int turn = 0;
	bool whole;

	do {
		anyverbs_set_error("none", 0, "nothing has failed");
		fake_kernel.countdown = ++turn;
		whole = use_everything(name);
		/* No failure may be swallowed. */
		assert_int_equal(whole, fake_kernel.countdown > 0);
		assert_int_equal(fake_kernel.objects, 0);
		if (count_heap)
			assert_int_equal(fake_kernel.allocations, allocations);
	} while (!whole);
	assert_true(turn > 10);
	fake_kernel.countdown = 0;
}

static void each_allocation_fails_in_turn(void **state)
{
	machine_add_device("fake0", 0, "fake");
	setenv("ANYVERBS_SOFT", "on", 1);
	/* The first round loads providers and finds devices, which are kept. */
	fail_each_in_turn("fake0", false);
	fail_each_in_turn("fake0", true);
	fail_each_in_turn("hollow0", true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		EMPTY_TEST(each_allocation_fails_in_turn),
		KERNEL_TEST(xrc_reaches_the_kernel),
		KERNEL_TEST(the_ioctl_carries_what_write_cannot),
		KERNEL_TEST(extended_commands_carry_the_rest),
		KERNEL_TEST(short_replies_read_as_zeros),
		KERNEL_TEST(port_speed_is_the_drivers_where_it_has_one),
		KERNEL_TEST(older_programs_get_no_more_than_fits),
		KERNEL_TEST(tables_come_from_sysfs_without_the_ioctl),
		KERNEL_TEST(regions_of_every_origin),
		KERNEL_TEST(any_device_has_buffers),
		KERNEL_TEST(imports_leave_the_originals_alone),
		KERNEL_TEST(long_chains_are_posted_in_batches),
		KERNEL_TEST(completions_are_polled_in_batches),
		KERNEL_TEST(everything_can_be_destroyed_after_an_unplug),
		KERNEL_TEST(a_likely_cause_is_called_likely),
		KERNEL_TEST(a_failed_destroy_leaves_the_object),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
