/* SPDX-License-Identifier: BSD-2-Clause */
/* The core's checks, and what it says. Most run on a kernel device and on a software one. */
#include <netinet/ip.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include <infiniband/provider.h>

#include "tests/core/machine.h"

static char memory[64];

static void masks_are_named_bit_by_bit(void **state)
{
	struct ibv_qp *qp = ((struct rig *)*state)->qp;
	struct ibv_qp_attr attr = path_attr(FAKE_FIRST_GID);
	int wrong =
		(MASK_RTR & ~(IBV_QP_MIN_RNR_TIMER | IBV_QP_RQ_PSN)) | IBV_QP_QKEY | IBV_QP_TIMEOUT;

	assert_errno(move_qp(qp, attr, IBV_QPS_RTS, MASK_RTS), EINVAL,
		     "IBV_QPS_RESET cannot go to IBV_QPS_RTS",
		     "may be IBV_QPS_RESET, IBV_QPS_INIT");
	assert_errno(move_qp(qp, attr, 99, IBV_QP_STATE), EINVAL, "qp_state is 99");
	assert_ok(move_qp(qp, attr, IBV_QPS_INIT, MASK_INIT));
	assert_errno(move_qp(qp, attr, IBV_QPS_RTR, wrong), EINVAL,
		     "ibv_modify_qp: ", "lacks IBV_QP_RQ_PSN | IBV_QP_MIN_RNR_TIMER",
		     "must not have IBV_QP_QKEY | IBV_QP_TIMEOUT");
	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_DEST_QPN, NULL));
	assert_int_equal(attr.qp_state, IBV_QPS_INIT);
	assert_int_equal(attr.dest_qp_num, 0);
}

static void a_second_reset_never_reaches_the_card(void **state)
{
	struct ibv_qp *qp = ((struct rig *)*state)->qp;

	kernel_fails(IB_USER_VERBS_CMD_MODIFY_QP, EINVAL);
	assert_ok(move_qp(qp, path_attr(0), IBV_QPS_RESET, IBV_QP_STATE));
	kernel_fails(0, 0);
	assert_ok(move_qp(qp, path_attr(0), IBV_QPS_INIT, MASK_INIT));
}

static void a_state_changed_behind_the_core_counts(void **state)
{
	struct rig *rig = *state;

	setup_connect(rig->qp, path_attr(FAKE_FIRST_GID));
	fake_kernel.qp_state = IBV_QPS_ERR;
	rig->qp->qp_context = &fake_kernel.qp_state;
	kernel_fails(IB_USER_VERBS_CMD_MODIFY_QP, EINVAL);
	assert_errno(move_qp(rig->qp, path_attr(0), IBV_QPS_SQD, IBV_QP_STATE), EINVAL,
		     "in IBV_QPS_ERR cannot");
}

/* The move to RTR with one field changed is refused. On a kernel device, the kernel says so. */
#define assert_rtr_refused(field, value, error, ...)                                       \
	do {                                                                               \
		struct ibv_qp_attr bad = path_attr(FAKE_FIRST_GID);                        \
		bad.field = value;                                                         \
		kernel_fails(IB_USER_VERBS_CMD_MODIFY_QP, error);                          \
		assert_errno(move_qp(qp, bad, IBV_QPS_RTR, MASK_RTR), error, __VA_ARGS__); \
	} while (0)

static void bad_values_are_named(void **state)
{
	struct ibv_qp *qp = ((struct rig *)*state)->qp;

	assert_ok(move_qp(qp, path_attr(0), IBV_QPS_INIT, MASK_INIT));
	assert_rtr_refused(ah_attr.is_global, 0, EINVAL, "ah_attr.is_global is 0", "Ethernet");
	assert_rtr_refused(ah_attr.grh.sgid_index, 0, ENODATA, "ah_attr.grh.sgid_index is 0",
			   "6 (192.0.2.1, RoCE v2), 7 (fe80::1");
	assert_rtr_refused(ah_attr.grh.sgid_index, 9, EINVAL, "is 9, outside the 8 GID slots");
	assert_rtr_refused(ah_attr.grh.sgid_index, 7, EINVAL, "192.0.2.2", "fe80::1", "both");
	assert_rtr_refused(ah_attr.grh.dgid, (union ibv_gid){ 0 }, EINVAL, "dgid is all zeros");
	assert_rtr_refused(ah_attr.port_num, 0, EINVAL, "ah_attr.port_num is 0", "on port 1");
	assert_rtr_refused(path_mtu, 1024, EINVAL, "path_mtu is 1024", "IBV_MTU_256");
	assert_rtr_refused(path_mtu, IBV_MTU_4096, EINVAL, "IBV_MTU_4096", "IBV_MTU_2048");
	assert_rtr_refused(max_dest_rd_atomic, 17, EINVAL, "max_dest_rd_atomic is 17", "16");
	assert_rtr_refused(min_rnr_timer, 32, EINVAL, "min_rnr_timer is 32", "31");
	assert_int_equal(qp->state, IBV_QPS_INIT);
}

static void the_kernel_is_not_second_guessed(void **state)
{
	struct ibv_qp *qp = ((struct rig *)*state)->qp;
	struct ibv_qp_attr attr = path_attr(FAKE_FIRST_GID);

	assert_ok(move_qp(qp, attr, IBV_QPS_INIT, MASK_INIT));
	assert_rtr_refused(rq_psn, 1, EINVAL, "MODIFY_QP", "does not say why");
	assert_rtr_refused(rq_psn, 1, ETIMEDOUT, "no answer", "dgid 192.0.2.2", "(192.0.2.1)");
	assert_rtr_refused(rq_psn, 1, ENETUNREACH, "no route", "dgid 192.0.2.2");
	kernel_fails(0, 0);
	attr.retry_cnt = 20;
	attr.sq_psn = 0x1000005;
	assert_ok(move_qp(qp, attr, IBV_QPS_RTR, MASK_RTR) ||
		  move_qp(qp, attr, IBV_QPS_RTS, MASK_RTS));
	assert_int_equal(LAST_REQUEST(modify_qp)->retry_cnt, 20);
	assert_int_equal(LAST_REQUEST(modify_qp)->sq_psn, 5);
}

static void empty_gid_slots(void **state)
{
	struct rig *rig = *state;
	struct ibv_qp_attr attr = path_attr(2);
	struct ibv_gid_entry entry;
	union ibv_gid gid = { { 1 } };

	assert_ok(ibv_query_gid(rig->context, 1, 0, &gid));
	assert_int_equal(gid.raw[0], 0);
	assert_errno(ibv_query_gid_ex(rig->context, 1, 0, &entry, 0), ENODATA, "gid_index is 0",
		     "6 (192.0.2.1");
	assert_fails(ibv_query_gid(rig->context, 1, -1, &gid) == -1, EINVAL, "index is -1");
	assert_errno(ibv_query_gid_ex(rig->context, 257, 6, &entry, 0), EINVAL, "port_num is 257",
		     "1 to 1");
	kernel_fails(IB_USER_VERBS_CMD_CREATE_AH, ENODATA);
	assert_no(ibv_create_ah(rig->pd, &attr.ah_attr), ENODATA, "grh.sgid_index is 2",
		  "7 (fe80::1");
}

static void one_too_many(void **state)
{
	static const struct {
		struct ibv_qp_cap cap;
		const char *words;
	} cases[] = {
		{ { FAKE_MAX_WR + 1, 1, 1, 1, 0 },
		  "cap.max_send_wr is 1001, but the limit is 1000" },
		{ { 1, FAKE_MAX_WR + 1, 1, 1, 0 }, "cap.max_recv_wr is 1001" },
		{ { 1, 1, FAKE_MAX_SGE + 1, 1, 0 }, "cap.max_send_sge is 9, but the limit is 8" },
		{ { 1, 1, 1, FAKE_MAX_SGE + 1, 0 }, "cap.max_recv_sge is 9" },
		{ { 1, 1, 1, 1, FAKE_MAX_INLINE + 1 },
		  "cap.max_inline_data is 101, but the limit is 100" },
	};
	struct rig *rig = *state;
	struct ibv_qp_init_attr attr = rig_qp_attr(rig, IBV_QPT_RC);
	struct ibv_srq_init_attr srq_attr = { .attr = { FAKE_MAX_WR + 1, 1, 0 } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		attr.cap = cases[i].cap;
		assert_no(ibv_create_qp(rig->pd, &attr), EINVAL, cases[i].words);
		assert_memory_equal(&attr.cap, &cases[i].cap, sizeof(attr.cap));
	}
	attr.cap = (struct ibv_qp_cap){ FAKE_MAX_WR, FAKE_MAX_WR, FAKE_MAX_SGE, FAKE_MAX_SGE,
					FAKE_MAX_INLINE };
	assert_ok(ibv_destroy_qp(made(ibv_create_qp(rig->pd, &attr))));
	assert_no(ibv_create_cq(rig->context, FAKE_MAX_CQE + 1, NULL, NULL, 0), EINVAL,
		  "cqe is 5001", "5000");
	assert_no(ibv_create_cq(rig->context, -1, NULL, NULL, 0), EINVAL, "cqe is -1");
	assert_no(ibv_create_cq(rig->context, 1, NULL, NULL, 7), EINVAL, "comp_vector is 7");
	assert_no(ibv_create_srq(rig->pd, &srq_attr), EINVAL, "attr.max_wr is 1001");

	/* With an SRQ, the sizes of the receive queue are ignored. */
	srq_attr.attr.max_wr = FAKE_MAX_WR;
	attr.srq = made(ibv_create_srq(rig->pd, &srq_attr));
	attr.cap.max_recv_wr = UINT32_MAX;
	assert_ok(ibv_destroy_qp(made(ibv_create_qp(rig->pd, &attr))));
	srq_attr.attr.srq_limit = FAKE_MAX_WR + 1;
	kernel_fails(IB_USER_VERBS_CMD_MODIFY_SRQ, EINVAL);
	assert_errno(ibv_modify_srq(attr.srq, &srq_attr.attr, IBV_SRQ_LIMIT), EINVAL,
		     "srq_limit is 1001");
	assert_ok(ibv_destroy_srq(attr.srq));
}

static void access_flags(void **state)
{
	struct ibv_pd *pd = ((struct rig *)*state)->pd;

	assert_no(ibv_reg_mr(pd, memory, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL,
		  "IBV_ACCESS_REMOTE_WRITE", "needs IBV_ACCESS_LOCAL_WRITE");
	assert_no(ibv_reg_mr(pd, memory, 8, 1 << 15), EINVAL, "0x8000");
	assert_no(ibv_reg_mr(pd, memory, 8, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP, "on-demand");
	assert_ok(ibv_dereg_mr(made(ibv_reg_mr(pd, memory, 8, IBV_ACCESS_RELAXED_ORDERING))));
	assert_no(ibv_reg_mr_ex(pd, &(struct ibv_mr_init_attr){ .length = 8 }), EINVAL,
		  "IBV_REG_MR_MASK_ADDR");
	kernel_fails(IB_USER_VERBS_CMD_REG_MR, EINVAL);
	assert_no(ibv_reg_mr(pd, memory, 0, 0), EINVAL, "length is 0");
	assert_no(ibv_reg_mr(pd, memory, SIZE_MAX, 0), EINVAL, "past the end");
}

static void a_bad_range_is_pinpointed(void **state)
{
	struct ibv_pd *pd = ((struct rig *)*state)->pd;
	size_t page = sysconf(_SC_PAGESIZE);
	char *pages =
		mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char second[32], third[32];

	snprintf(second, sizeof(second), "address %p", (void *)(pages + page));
	snprintf(third, sizeof(third), "address %p", (void *)(pages + 2 * page));
	assert_int_equal(mprotect(pages + page, page, PROT_READ) | munmap(pages + 2 * page, page),
			 0);
	assert_int_equal(anyverbs_check_range(pages + 1, 2 * page - 1, false), 0);
	kernel_fails(IB_USER_VERBS_CMD_REG_MR, EFAULT);
	assert_no(ibv_reg_mr(pd, pages + 1, 2 * page, 0), EFAULT, third, "not mapped");
	assert_no(ibv_reg_mr(pd, pages, 2 * page, IBV_ACCESS_LOCAL_WRITE), EFAULT, second,
		  "read-only");
	assert_no(ibv_reg_mr(pd, pages, page, 0), EFAULT, "does not say why");
	munmap(pages, 4 * page);
}

static void pin_too_much(void *argument)
{
	struct rig *rig = argument;
	void *aligned = (void *)align_up((uintptr_t)memory, 1 << 16);

	limit_locked_memory(65536);
	kernel_fails(IB_USER_VERBS_CMD_REG_MR, ENOMEM);
	assert_no(ibv_reg_mr(rig->pd, aligned, 64 << 20, 0), ENOMEM, "pins 67108864 bytes",
		  "0 are pinned", "RLIMIT_MEMLOCK is 65536", "ulimit -l");
	assert_no(ibv_reg_mr(rig->pd, aligned, 8, 0), ENOMEM, "does not say why");
	kernel_fails(IB_USER_VERBS_CMD_CREATE_CQ, ENOMEM);
	assert_no(ibv_create_cq(rig->context, 1, NULL, NULL, 0), ENOMEM, "pins 1048576 bytes");
}

static void the_locked_memory_limit(void **state)
{
	in_child(pin_too_much, *state);
}

static void objects_in_use_name_their_users(void **state)
{
	struct rig *rig = *state;
	struct ibv_td *td = made(ibv_alloc_td(rig->context, &(struct ibv_td_init_attr){ 0 }));
	struct ibv_parent_domain_init_attr parent_attr = { .pd = rig->pd, .td = td };
	struct ibv_pd *parent = made(ibv_alloc_parent_domain(rig->context, &parent_attr));
	struct ibv_qp_init_attr attr = rig_qp_attr(rig, IBV_QPT_UD);
	struct ibv_qp *qp = made(ibv_create_qp(parent, &attr));
	const union ibv_gid group = { { 0xff, 0x0e } }, host = { { 0xfe, 0x80 } };
	char name[32];

	snprintf(name, sizeof(name), "QP %u", rig->qp->qp_num);
	assert_true(anyverbs_pd_is_single_threaded(parent) && anyverbs_real_pd(parent) == rig->pd);
	assert_errno(ibv_dealloc_pd(rig->pd), EBUSY, "ibv_dealloc_pd: ", name, "parent domain 0x");
	assert_errno(ibv_destroy_cq(rig->cq), EBUSY, name, "and 1 more");
	assert_errno(ibv_destroy_comp_channel(rig->channel), EBUSY, "CQ 0x");
	assert_int_equal(rig->channel->refcnt, 1);
	assert_errno(ibv_dealloc_td(td), EBUSY, "thread domain");

	assert_errno(ibv_attach_mcast(rig->qp, &group, 0), EINVAL, "IBV_QPT_UD");
	assert_errno(ibv_attach_mcast(qp, &host, 0), EINVAL, "gid is fe80::");
	assert_ok(ibv_attach_mcast(qp, &group, 0));
	assert_ok(ibv_attach_mcast(qp, &group, 0));
	assert_errno(ibv_destroy_qp(qp), EBUSY, "ff0e::", "ibv_detach_mcast");
	assert_ok(ibv_detach_mcast(qp, &group, 0));
	assert_errno(ibv_detach_mcast(qp, &group, 0), EINVAL, "not attached");
	assert_ok(ibv_destroy_qp(qp) || ibv_dealloc_pd(parent) || ibv_dealloc_td(td));
}

static void wrong_arguments(void **state)
{
	struct rig *rig = *state, other;
	struct ibv_qp_init_attr attr = rig_qp_attr(rig, IBV_QPT_RC);

	rig_open(&other, rig->context->device->name);
	assert_no(ibv_create_qp(other.pd, &attr), EINVAL, "send_cq belongs to another context");
	rig_close(&other);
	attr.recv_cq = NULL;
	assert_no(ibv_create_qp(rig->pd, &attr), EINVAL, "recv_cq is NULL");
	assert_no(ibv_create_qp(rig->pd, NULL), EINVAL, "qp_init_attr is NULL");
	assert_no(ibv_alloc_pd(NULL), EINVAL, "context is NULL");
	assert_no(ibv_open_device(NULL), EINVAL, "device is NULL");
	assert_no(ibv_reg_mr(NULL, memory, 8, 0), EINVAL, "pd is NULL");
	assert_errno(ibv_destroy_cq(NULL), EINVAL, "cq is NULL");
	assert_errno(ibv_destroy_cq((struct ibv_cq *)rig->qp), EINVAL, "not point to a CQ");
	assert_no(ibv_qp_to_qp_ex(rig->qp), EOPNOTSUPP, "IBV_QP_INIT_ATTR_SEND_OPS_FLAGS");
	assert_no(ibv_create_flow(rig->qp, NULL), EOPNOTSUPP, "flow steering");
	assert_errno(ibv_query_ece(rig->qp, &(struct ibv_ece){ 0 }), EOPNOTSUPP, "query_ece");
}

static void objects_outlive_their_device_harmlessly(void **state)
{
	struct rig old = *(struct rig *)*state;
	bool software = anyverbs_device_is_software(old.context->device);
	struct ibv_send_wr wr = { 0 }, *bad_wr = NULL;
	struct ibv_wc wc;

	*(struct rig *)*state = (struct rig){ 0 };
	assert_ok(ibv_close_device(old.context));
	/* A kernel's PD may be shared, and goes with the last descriptor. */
	assert_int_equal(fake_kernel.objects, software ? 0 : 1);
	fake_kernel.objects = 0;

	assert_errno(ibv_destroy_cq(old.cq), ENODEV, "ibv_destroy_cq: ", "ibv_close_device");
	assert_errno(ibv_destroy_cq(old.cq), ENODEV, "closed");
	assert_errno(ibv_destroy_qp(old.qp), ENODEV, "closed");
	assert_errno(ibv_dealloc_pd(old.pd), ENODEV, "closed");
	assert_errno(ibv_destroy_comp_channel(old.channel), ENODEV, "closed");
	assert_no(ibv_reg_mr(old.pd, memory, 8, 0), ENODEV, "closed");
	assert_errno(ibv_post_send(old.qp, &wr, &bad_wr), ENODEV, "closed");
	assert_ptr_equal(bad_wr, &wr);
	assert_fails(ibv_poll_cq(old.cq, 1, &wc) < 0, ENODEV, "closed");
	assert_errno(ibv_start_poll((struct ibv_cq_ex *)old.cq, NULL), ENODEV, "closed");
	ibv_wr_start((struct ibv_qp_ex *)old.qp);
	assert_errno(ibv_wr_complete((struct ibv_qp_ex *)old.qp), ENODEV, "closed");
	ibv_ack_cq_events(old.cq, 1);
}

static void provider_memory_is_bounded(void **state)
{
	struct rig *rig = *state;
	struct ibv_dm *dm =
		made(ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	struct ibv_mr *mr = made(ibv_reg_dm_mr(rig->pd, dm, 8, 56, IBV_ACCESS_ZERO_BASED));
	struct ibv_buf *buf;
	char *bytes;
	int objects;

	assert_no(ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){ .length = 4097 }), EINVAL,
		  "4096");
	assert_ok(ibv_memcpy_to_dm(dm, 0, memory, 64));
	assert_errno(ibv_memcpy_to_dm(dm, UINT64_MAX, memory, 2), EFAULT, "has 64 bytes");
	assert_no(ibv_reg_dm_mr(rig->pd, dm, 8, 57, IBV_ACCESS_ZERO_BASED), EINVAL, "has 64 bytes");
	assert_no(ibv_reg_dm_mr(rig->pd, dm, 0, 8, 0), EINVAL, "IBV_ACCESS_ZERO_BASED");
	assert_errno(ibv_free_dm(dm), EBUSY, "MR");
	assert_ok(ibv_dereg_mr(mr) || ibv_free_dm(dm));

	bytes = made(ibv_alloc_buf(rig->pd, 100, &buf));
	assert_no(ibv_reg_buf_mr(rig->pd, buf, bytes + 1, 100, 0), EINVAL, "outside buf");
	assert_fails(ibv_export_buf_dmabuf_fd(buf) == -1, ENODATA, "no descriptor");
	mr = made(ibv_reg_buf_mr(rig->pd, buf, bytes + 1, 99, 0));
	/* Freeing cannot fail, so the buffer stays for as long as its region does. */
	objects = fake_kernel.objects;
	ibv_free_buf(buf);
	assert_int_equal(fake_kernel.objects, objects);
	assert_ok(ibv_dereg_mr(mr));
}

static void the_fast_path_has_one_wording(void **state)
{
	struct ibv_qp *qp = ((struct rig *)*state)->qp;
	struct ibv_recv_wr wr = { 0 }, *bad_wr = NULL;

	assert_errno(anyverbs_refuse_send(qp, ANYVERBS_QUEUE_FULL, 0, 4), ENOMEM,
		     "ibv_post_send: QP", "cap.max_send_wr is 4");
	assert_errno(anyverbs_refuse_send(qp, ANYVERBS_ONLY_UNSIGNALED, 0, 4), ENOMEM,
		     "IBV_SEND_SIGNALED");
	assert_errno(anyverbs_refuse_recv(qp, ANYVERBS_TOO_MANY_SGES, 3, 2), EINVAL, "num_sge is 3",
		     "cap.max_recv_sge");
	assert_errno(anyverbs_refuse_send(qp, ANYVERBS_INLINE_TOO_LONG, 65, 64), EINVAL, "65 bytes",
		     "cap.max_inline_data is 64");
	assert_errno(anyverbs_refuse_send(qp, ANYVERBS_WRONG_STATE, IBV_QPS_INIT, 0), EINVAL,
		     "IBV_QPS_INIT", "IBV_QPS_RTS");
	assert_errno(ibv_post_recv(qp, &wr, &bad_wr), EOPNOTSUPP, "hollow, has no post_recv");
	assert_ptr_equal(bad_wr, &wr);
	assert_errno(anyverbs_set_error("outer", EIO, "%s", anyverbs_last_error()), EIO,
		     "outer: ibv_post_recv: hollow0");
}

static void a_flush_does_not_hide_its_cause(void **state)
{
	struct ibv_qp *qp = ((struct rig *)*state)->qp;

	setup_connect(qp, path_attr(FAKE_FIRST_GID));
	anyverbs_qp_error(qp, IBV_WC_REM_ACCESS_ERR, "rkey %#x was retired", 0x12);
	anyverbs_qp_error(qp, IBV_WC_WR_FLUSH_ERR, "flushed");
	anyverbs_explain_completion(qp->context, qp->qp_num, IBV_WC_WR_FLUSH_ERR, 0);
	anyverbs_explain_completion(qp->context, qp->qp_num + 256, IBV_WC_FATAL_ERR, 0);
	assert_says(anyverbs_qp_last_error(qp), "IBV_WC_REM_ACCESS_ERR: rkey 0x12 was retired");
	assert_ok(move_qp(qp, path_attr(0), IBV_QPS_RESET, IBV_QP_STATE));
	assert_string_equal(anyverbs_qp_last_error(qp), "");
}

static void answers_go_back_to_the_sender(void **state)
{
	struct ibv_context *context = ((struct rig *)*state)->context;
	struct iphdr ipv4 = {
		.version = 4,
		.ihl = 5,
		.tos = 8,
		.saddr = htobe32(0xc0000209),
		.daddr = htobe32(0xc0000201),
	};
	struct ibv_grh grh = {
		.version_tclass_flow = htobe32(0x60212345),
		.next_hdr = IPPROTO_UDP,
		.sgid = { { 0xfe, 0x80, [15] = 9 } },
		.dgid = { { 0xfe, 0x80, [15] = 1 } },
	};
	struct ibv_wc wc = { .wc_flags = IBV_WC_GRH };
	struct ibv_ah_attr attr;

	assert_ok(ibv_init_ah_from_wc(context, 1, &wc, &grh, &attr));
	assert_string_equal(anyverbs_gid_text(&attr.grh.dgid).text, "fe80::9");
	assert_true(attr.grh.sgid_index == 7 && attr.grh.flow_label == 0x12345 &&
		    attr.grh.traffic_class == 2);
	grh.dgid.raw[15] = 2;
	assert_fails(ibv_init_ah_from_wc(context, 1, &wc, &grh, &attr) == -1, ENOENT, "fe80::2");

	memset(&grh, 0, sizeof(grh));
	assert_fails(ibv_init_ah_from_wc(context, 1, &wc, &grh, &attr) == -1, EPROTONOSUPPORT,
		     "neither");
	memcpy((char *)(&grh + 1) - sizeof(ipv4), &ipv4, sizeof(ipv4));
	assert_ok(ibv_init_ah_from_wc(context, 1, &wc, &grh, &attr));
	assert_string_equal(anyverbs_gid_text(&attr.grh.dgid).text, "192.0.2.9");
	assert_true(attr.is_global && attr.grh.sgid_index == 6 && attr.grh.traffic_class == 8);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		BOTH_TESTS(masks_are_named_bit_by_bit),
		BOTH_TESTS(a_second_reset_never_reaches_the_card),
		BOTH_TESTS(a_state_changed_behind_the_core_counts),
		BOTH_TESTS(bad_values_are_named),
		KERNEL_TEST(the_kernel_is_not_second_guessed),
		BOTH_TESTS(empty_gid_slots),
		BOTH_TESTS(one_too_many),
		BOTH_TESTS(access_flags),
		KERNEL_TEST(a_bad_range_is_pinpointed),
		KERNEL_TEST(the_locked_memory_limit),
		BOTH_TESTS(objects_in_use_name_their_users),
		BOTH_TESTS(wrong_arguments),
		BOTH_TESTS(objects_outlive_their_device_harmlessly),
		SOFTWARE_TEST(provider_memory_is_bounded),
		SOFTWARE_TEST(the_fast_path_has_one_wording),
		SOFTWARE_TEST(a_flush_does_not_hide_its_cause),
		BOTH_TESTS(answers_go_back_to_the_sender),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
