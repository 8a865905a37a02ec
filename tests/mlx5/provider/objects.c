// SPDX-License-Identifier: BSD-2-Clause
/* Queues, doorbells and what else an object takes from the card. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "tests/mlx5/provider/fixture.h"

/* The card counts WQEBBs of 64 bytes, so longer requests leave room for fewer. */
static void depth_depends_on_request_size(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);

	assert_int_equal(ibv_destroy_qp(MUST(ibv_create_qp_ex(rig.context, &attr))), 0);
	assert_true(attr.cap.max_inline_data >= 60);

	attr = qp_request(IBV_QPT_RC);
	attr.cap.max_send_wr = 32768;
	assert_int_equal(ibv_destroy_qp(MUST(ibv_create_qp_ex(rig.context, &attr))), 0);
	attr.cap.max_inline_data = 64;
	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EINVAL);
	assert_reason("room for 16384");
}

/* The model has 64 dynamic registers, two to a page. */
static void more_thread_domains_than_bfregs(void **state)
{
	unsigned int before = mlx5_model_resources();
	struct domain domains[70];

	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < ARRAY_SIZE(domains); i++)
			domains[i] = domain_new();
		for (size_t i = 0; i < ARRAY_SIZE(domains); i++) {
			expect_working(domains[i].qp);
			domain_free(&domains[i]);
		}
		assert_int_equal(mlx5_model_resources(), before + 32);
	}
}

static void resize_keeps_completions_at_every_position(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	uint64_t posted = 0, polled = 0;
	struct ibv_qp *qp;

	attr.cap.max_send_wr = 8;
	qp = looped_qp(&attr);
	for (int pass = 0; pass < 100; pass++) {
		while (posted - polled < 7)
			assert_int_equal(
				post_write(qp, posted++, rig_sge(&rig, 0, 8), IBV_SEND_SIGNALED),
				0);
		mlx5_model_step();
		assert_int_equal(ibv_resize_cq(cq, 6), EINVAL);
		assert_reason("holds 7");
		assert_int_equal(ibv_resize_cq(cq, 7 << pass % 5), 0);
		for (int i = 0; i < pass % 8; i++)
			expect_completion(cq, polled++, IBV_WC_SUCCESS);
	}
	assert_int_equal(ibv_destroy_qp(qp), 0);
}

/* The card is told only 24 bits of the count, both in the record and when the CQ is armed. */
static void completion_count_wraps(void **state)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(rig.context));
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct ibv_cq *armed = MUST(ibv_create_cq(rig.context, 1023, NULL, channel, 0));
	static struct ibv_recv_wr chain[1000];
	static struct ibv_wc wc[ARRAY_SIZE(chain)];
	struct ibv_recv_wr *bad;
	struct ibv_qp *qp;
	void *context;

	attr.recv_cq = armed;
	attr.cap.max_recv_wr = ARRAY_SIZE(chain);
	qp = looped_qp(&attr);
	rig_set_state(qp, IBV_QPS_ERR);
	MUST(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	for (size_t i = 1; i < ARRAY_SIZE(chain); i++)
		chain[i - 1].next = &chain[i];

	for (uint32_t count = 0; count < (1 << 24) + 5000; count += ARRAY_SIZE(chain)) {
		assert_int_equal(ibv_req_notify_cq(armed, 0), 0);
		mlx5_model_step();
		assert_int_equal(ibv_get_cq_event(channel, &armed, &context), -1);
		assert_int_equal(ibv_post_recv(qp, chain, &bad), 0);
		mlx5_model_step();
		assert_int_equal(ibv_get_cq_event(channel, &armed, &context), 0);
		ibv_ack_cq_events(armed, 1);
		assert_int_equal(ibv_poll_cq(armed, ARRAY_SIZE(wc), wc), ARRAY_SIZE(wc));
	}
	assert_int_equal(ibv_destroy_qp(qp), 0);
	assert_int_equal(ibv_destroy_cq(armed), 0);
	assert_int_equal(ibv_destroy_comp_channel(channel), 0);
}

static size_t mapped_bytes(void)
{
	FILE *file = MUST(fopen("/proc/self/maps", "re"));
	size_t total = 0;
	char line[512];

	while (fgets(line, sizeof(line), file)) {
		char *end;
		size_t start = strtoul(line, &end, 16);

		if (!strstr(line, "[heap]"))
			total += strtoul(end + 1, NULL, 16) - start;
	}
	fclose(file);
	return total;
}

/* Stops at the first failure. Closing the context destroys whatever was made. */
static bool make_one_of_each(void)
{
	struct ibv_context *context = setup_open("mlx5_1");
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_UD };
	struct ibv_ah_attr path = { .grh.dgid.raw = { 0xfe, 0x80, 1 },
				    .is_global = 1,
				    .port_num = 1 };
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	bool made;

	attr.send_cq = attr.recv_cq = pd ? ibv_create_cq(context, 4, NULL, NULL, 0) : NULL;
	if (attr.send_cq && !ibv_resize_cq(attr.send_cq, 100))
		attr.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } });
	made = attr.srq && ibv_create_qp(pd, &attr) && ibv_create_ah(pd, &path);
	if (!made) {
		assert_int_equal(errno, ENOBUFS);
		assert_reason(strerror(ENOBUFS));
	}
	mlx5_model_fail_command(0, 0);
	assert_true(!context || !ibv_close_device(context));
	return made;
}

static void each_command_fails_in_turn(void **state)
{
	unsigned int resources = mlx5_model_resources();
	unsigned int failures = 0;
	size_t bytes;

	assert_true(make_one_of_each());
	bytes = mapped_bytes();
	for (unsigned int skip = 0; skip < 40; skip++) {
		mlx5_model_fail_command(skip, ENOBUFS);
		failures += !make_one_of_each();
		assert_int_equal(mlx5_model_resources(), resources);
	}
	/* The context with its eight pages, and the six calls after it. */
	assert_in_range(failures, 15, 30);
	/* A sanitizer's allocator maps memory as it pleases. */
	if (!dlsym(RTLD_DEFAULT, "__sanitizer_get_heap_size"))
		assert_int_equal(mapped_bytes(), bytes);
}

static void doorbell_records_share_pages(void **state)
{
	enum {
		EACH = 100
	};
	const unsigned int per_page = getpagesize() / CACHE_LINE;
	const unsigned int pages = (3 * EACH + 1 + per_page - 1) / per_page;
	struct ibv_srq *srqs[EACH];
	struct ibv_cq *cqs[EACH];
	struct ibv_qp *qps[EACH];

	/* The second round reuses records that the first has left counting. */
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < EACH; i++) {
			struct ibv_srq_init_attr srq_attr = { .attr = { 4, 1, 0 } };
			struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);

			srqs[i] = MUST(ibv_create_srq(rig.pd, &srq_attr));
			cqs[i] = MUST(ibv_create_cq(rig.context, 4, NULL, NULL, 0));
			attr.send_cq = cqs[i];
			qps[i] = looped_qp(&attr);
		}
		assert_int_equal(mlx5_model_dbrec_pages(), pages);
		for (int i = 0; i < EACH; i++)
			expect_working(qps[i]);
		for (int i = 0; i < EACH; i++)
			MUST(!ibv_destroy_qp(qps[i]) && !ibv_destroy_cq(cqs[i]) &&
			     !ibv_destroy_srq(srqs[i]));
	}
}

/* Older kernels know a pinned page by its address alone, and would give the card the parent's. */
static void forked_child_has_its_own_doorbell_pages(void **state)
{
	pid_t child = fork();
	int status;

	if (!child) {
		MUST(ibv_create_cq(rig.context, 4, NULL, NULL, 0));
		_exit(mlx5_model_dbrec_pages());
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	assert_int_equal(WEXITSTATUS(status), 2);
}

static void only_a_roce_address_handle_needs_the_kernel(void **state)
{
	for (int roce = 0; roce < 2; roce++) {
		struct ibv_context *context = MUST(setup_open(roce ? "mlx5_1" : "mlx5_0"));
		struct ibv_ah_attr path = setup_path(context, 0);
		struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
		unsigned int before = mlx5_model_resources();
		struct ibv_ah *ah = MUST(ibv_create_ah(pd, &path));

		assert_int_equal(mlx5_model_resources(), before + roce);
		assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
		assert_int_equal(ibv_destroy_ah(ah), 0);
		assert_int_equal(mlx5_model_resources(), before);
		MUST(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
	}
}

int run_objects_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(depth_depends_on_request_size),
		TEST(more_thread_domains_than_bfregs),
		TEST(resize_keeps_completions_at_every_position),
		TEST(doorbell_records_share_pages),
		TEST(forked_child_has_its_own_doorbell_pages),
		TEST(only_a_roce_address_handle_needs_the_kernel),
		TEST(each_command_fails_in_turn),
	};

	return cmocka_run_group_tests_name("objects", tests, NULL, NULL);
}

int run_slow_tests(void)
{
	const struct CMUnitTest tests[] = { TEST(completion_count_wraps) };

	return cmocka_run_group_tests_name("slow", tests, NULL, NULL);
}
