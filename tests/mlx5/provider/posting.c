// SPDX-License-Identifier: BSD-2-Clause
/* Work requests, through both interfaces. */
#include <sys/mman.h>

#include "tests/mlx5/provider/fixture.h"

/* Every size of WQE, at its longest, across the end of the ring. */
static void granted_sizes_can_be_used_and_asked_for_again(void **state)
{
	for (size_t i = 0; i < RIG_BYTES / 2; i++)
		rig.memory[i] = i * 7 + i / 256;

	for (uint32_t asked = 0; asked <= 940; asked += 47) {
		struct ibv_qp_init_attr_ex again, attr = qp_request(IBV_QPT_RC);
		struct ibv_qp *qp;

		attr.cap.max_inline_data = asked;
		qp = looped_qp(&attr);
		again = attr;
		assert_int_equal(ibv_destroy_qp(MUST(ibv_create_qp_ex(rig.context, &again))), 0);
		assert_memory_equal(&again.cap, &attr.cap, sizeof(attr.cap));

		for (uint32_t id = 0; id < 20; id++) {
			struct ibv_sge sge = { (uintptr_t)rig.memory + id, attr.cap.max_inline_data,
					       0 };

			assert_int_equal(
				post_write(qp, id, sge, IBV_SEND_INLINE | IBV_SEND_SIGNALED), 0);
			expect_completion(cq, id, IBV_WC_SUCCESS);
			assert_memory_equal(rig.memory + RIG_BYTES / 2, rig.memory + id,
					    sge.length);
			expect_working(qp);
		}
		assert_int_equal(ibv_destroy_qp(qp), 0);
	}
}

/* To the card, that bit would say that the data is in the WQE. */
static void top_bit_of_a_length(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct ibv_qp *qp = looped_qp(&attr);

	assert_int_equal(post_write(qp, 1, rig_sge(&rig, 0, 0x80000004), 0), EINVAL);
	assert_reason("2147483652");
	expect_working(qp);
	assert_int_equal(post_write(qp, 2, rig_sge(&rig, 0, 0x80000000), 0), 0);
	expect_completion(cq, 2, IBV_WC_LOC_LEN_ERR);
	assert_contains(anyverbs_qp_last_error(qp), "LOC_LEN_ERR");
	assert_int_equal(ibv_destroy_qp(qp), 0);
}

/* To the card, a length of zero would be 2 GiB. */
static void empty_segment_in_a_shared_receive(void **state)
{
	struct ibv_srq_init_attr shared = { .attr = { 1, 2, 0 } };
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct ibv_sge source = rig_sge(&rig, 0, 4);
	struct ibv_sge target[] = { rig_sge(&rig, 100, 0), rig_sge(&rig, 200, 4) };
	struct ibv_recv_wr *bad_recv, recv = { .wr_id = 5, .sg_list = target, .num_sge = 2 };
	struct ibv_send_wr *bad_send,
		send = { .sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_qp *qp;

	attr.srq = MUST(ibv_create_srq(rig.pd, &shared));
	qp = looped_qp(&attr);
	memcpy(rig.memory, "abc", 4);
	assert_int_equal(ibv_post_srq_recv(attr.srq, &recv, &bad_recv), 0);
	assert_int_equal(ibv_post_send(qp, &send, &bad_send), 0);
	expect_completion(cq, 5, IBV_WC_SUCCESS);
	assert_int_equal(rig.memory[100], 0);
	assert_string_equal((char *)rig.memory + 200, "abc");
	assert_int_equal(ibv_destroy_qp(qp), 0);
	assert_int_equal(ibv_destroy_srq(attr.srq), 0);
}

static void full_queue_says_whether_it_will_drain(void **state)
{
	for (uint32_t signalled = 0; signalled <= 4; signalled++) {
		struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
		struct ibv_qp *qp = looped_qp(&attr);

		expect_working(qp);
		assert_int_equal(attr.cap.max_send_wr, 4);
		for (uint32_t id = 0; id < 4; id++)
			assert_int_equal(post_write(qp, id, rig_sge(&rig, 0, 8),
						    id == signalled ? IBV_SEND_SIGNALED : 0),
					 0);
		assert_int_equal(post_write(qp, 4, rig_sge(&rig, 0, 8), 0), ENOMEM);
		assert_int_equal(!!strcasestr(anyverbs_last_error(), "signal"), signalled == 4);
		assert_int_equal(ibv_destroy_qp(qp), 0);
	}
}

static void build_write(struct ibv_qp_ex *qp, uint32_t from, uint32_t to)
{
	qp->wr_id = to;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, rig.mr->rkey, RIG_IOVA + to);
	ibv_wr_set_sge(qp, rig.mr->lkey, RIG_IOVA + from, 1);
}

static void refused_batch_leaves_posted_requests_alone(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(looped_qp(&attr));

	rig.memory[0] = 1;
	ibv_wr_start(qp);
	for (uint32_t to = 10; to < 13; to++)
		build_write(qp, 0, to);
	assert_int_equal(ibv_wr_complete(qp), 0);
	ibv_wr_start(qp);
	for (uint32_t to = 13; to < 16; to++)
		build_write(qp, 0, to);
	assert_int_equal(ibv_wr_complete(qp), ENOMEM);

	for (uint32_t to = 10; to < 13; to++)
		expect_completion(cq, to, IBV_WC_SUCCESS);
	assert_memory_equal(rig.memory + 10, "\1\1\1\0\0\0", 6);
	expect_working(&qp->qp_base);
	assert_int_equal(ibv_destroy_qp(&qp->qp_base), 0);
}

static void undeclared_operation_runs_with_one_warning(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct ibv_qp_ex *qp;
	int log = memfd_create("log", 0), standard_error = dup(STDERR_FILENO);
	char text[1024] = "";

	attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
	qp = ibv_qp_to_qp_ex(looped_qp(&attr));
	dup2(log, STDERR_FILENO);
	for (uint32_t to = 10; to < 12; to++) {
		ibv_wr_start(qp);
		build_write(qp, 0, to);
		assert_int_equal(ibv_wr_complete(qp), 0);
		expect_completion(cq, to, IBV_WC_SUCCESS);
	}
	dup2(standard_error, STDERR_FILENO);
	assert_true(pread(log, text, sizeof(text) - 1, 0) > 0);
	assert_contains(text, "IBV_WR_RDMA_WRITE request, which its send_ops_flags do not name");
	assert_string_equal(strchr(text, '\n'), "\n");
	close(log);
	close(standard_error);
	assert_int_equal(ibv_destroy_qp(&qp->qp_base), 0);
}

static void misused_builder(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC),
				   datagrams = qp_request(IBV_QPT_UD);
	struct ibv_qp_ex *rc = ibv_qp_to_qp_ex(looped_qp(&attr));
	struct ibv_qp_ex *ud = ibv_qp_to_qp_ex(looped_qp(&datagrams));
	struct ibv_data_buf wrapping[] = { { rig.memory, SIZE_MAX }, { rig.memory, 2 } };

	ibv_wr_start(rc);
	ibv_wr_set_sge(rc, rig.mr->lkey, RIG_IOVA, 8);
	expect_batch_refused(rc, "before any operation");
	ibv_wr_send(rc);
	ibv_wr_set_ud_addr(rc, NULL, 0, 0);
	expect_batch_refused(rc, "connected");
	ibv_wr_rdma_read(rc, rig.mr->rkey, RIG_IOVA);
	ibv_wr_set_inline_data(rc, rig.memory, 8);
	expect_batch_refused(rc, "RDMA_READ");
	ibv_wr_send(rc);
	ibv_wr_set_inline_data_list(rc, 2, wrapping);
	expect_batch_refused(rc, "inline");
	ibv_wr_atomic_fetch_add(rc, rig.mr->rkey, RIG_IOVA, 1);
	ibv_wr_set_sge(rc, rig.mr->lkey, RIG_IOVA, 4);
	expect_batch_refused(rc, "atomic");
	build_write(rc, 0, 10);
	ibv_wr_send(rc);
	expect_batch_refused(rc, "IBV_WR_SEND request got no data");
	ibv_wr_rdma_write(rc, rig.mr->rkey, RIG_IOVA);
	build_write(rc, 0, 10);
	expect_batch_refused(rc, "IBV_WR_RDMA_WRITE request got no data");
	build_write(rc, 0, 10);
	ibv_wr_set_inline_data(rc, rig.memory, 8);
	expect_batch_refused(rc, "no further data");
	build_write(rc, 0, 10);
	ibv_wr_set_xrc_srqn(rc, 1);
	expect_batch_refused(rc, "takes no SRQ number");
	ibv_wr_local_inv(rc, 1);
	expect_batch_refused(rc, "LOCAL_INV");
	assert_int_equal(ibv_wr_complete(rc), 0);
	expect_working(&rc->qp_base);

	ibv_wr_start(ud);
	ibv_wr_send(ud);
	expect_batch_refused(ud, "address");
	ibv_wr_rdma_write(ud, 0, 0);
	expect_batch_refused(ud, "RDMA_WRITE");
	ibv_wr_abort(ud);
	assert_int_equal(ibv_destroy_qp(&rc->qp_base), 0);
	assert_int_equal(ibv_destroy_qp(&ud->qp_base), 0);
}

/* Were there a lock, the nested calls would wait for it until the alarm. */
static void promise_of_one_thread_removes_the_locks(void **state)
{
	struct ibv_cq_init_attr_ex lockless = { .cqe = 4,
						.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
						.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED };
	struct ibv_cq_ex *ex = MUST(ibv_create_cq_ex(rig.context, &lockless));
	struct ibv_cq *locked = cq;
	struct domain domain;

	cq = ibv_cq_ex_to_cq(ex);
	domain = domain_new();
	alarm(60);
	ibv_wr_start(ibv_qp_to_qp_ex(domain.qp));
	for (uint64_t id = 0; id < 2; id++)
		assert_int_equal(post_write(domain.qp, id, rig_sge(&rig, 0, 8), IBV_SEND_SIGNALED),
				 0);
	mlx5_model_step();
	assert_int_equal(ibv_start_poll(ex, &(struct ibv_poll_cq_attr){ 0 }), 0);
	expect_completion(cq, 1, IBV_WC_SUCCESS);
	ibv_end_poll(ex);
	alarm(0);
	domain_free(&domain);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	cq = locked;
}

static void zero_based_region_keeps_its_iova(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct ibv_qp *qp = looped_qp(&attr);
	struct ibv_mr *mr =
		MUST(ibv_reg_mr_iova(rig.pd, rig.memory, 64, 0x5000, IBV_ACCESS_ZERO_BASED));

	rig.memory[8] = 42;
	assert_int_equal(
		post_write(qp, 1, (struct ibv_sge){ 0x5008, 1, mr->lkey }, IBV_SEND_SIGNALED), 0);
	expect_completion(cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(rig.memory[RIG_BYTES / 2], 42);
	MUST(!ibv_dereg_mr(mr) && !ibv_destroy_qp(qp));
}

int run_posting_tests(void)
{
	const struct CMUnitTest tests[] = {
		/* First, since later warnings use up the log's rate limit. */
		TEST(undeclared_operation_runs_with_one_warning),
		TEST(granted_sizes_can_be_used_and_asked_for_again),
		TEST(top_bit_of_a_length),
		TEST(empty_segment_in_a_shared_receive),
		TEST(full_queue_says_whether_it_will_drain),
		TEST(refused_batch_leaves_posted_requests_alone),
		TEST(misused_builder),
		TEST(promise_of_one_thread_removes_the_locks),
		TEST(zero_based_region_keeps_its_iova),
	};

	return cmocka_run_group_tests_name("posting", tests, NULL, NULL);
}
