// SPDX-License-Identifier: BSD-2-Clause
/* What is particular to the mlx5 provider, or out of the conformance suite's reach. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <infiniband/anyverbs.h>

#include "rig.h"

#define assert_reason(text) assert_contains(anyverbs_last_error(), text)
#define assert_contains(whole, part)                                  \
	do {                                                          \
		if (!strstr(whole, part))                             \
			fail_msg("\"%s\" lacks \"%s\"", whole, part); \
	} while (0)

#define RC_OPERATIONS                                                                 \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

static struct rig rig;
static struct ibv_cq *cq;

static int set_up(void **state)
{
	rig_open(&rig, "mlx5_0");
	cq = MUST(ibv_create_cq(rig.context, 255, NULL, NULL, 0));
	return 0;
}

static int tear_down(void **state)
{
	mlx5_model_set_quirks(0);
	MUST(!ibv_destroy_cq(cq));
	rig_close(&rig);
	return mlx5_model_resources();
}

static struct ibv_qp_init_attr_ex qp_request(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 4, 4, 1, 1, 0 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = rig.pd,
		.send_ops_flags = type == IBV_QPT_RC ? RC_OPERATIONS : IBV_QP_EX_WITH_SEND,
	};
}

/* A QP that is its own peer. */
static struct ibv_qp *looped_qp(struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = MUST(ibv_create_qp_ex(rig.context, attr));

	rig_connect(&rig, qp, qp->qp_num);
	return qp;
}

static int post_write(struct ibv_qp *qp, uint64_t id, struct ibv_sge sge, unsigned int flags)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = id,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = flags,
		.wr.rdma = { RIG_IOVA + RIG_BYTES / 2, rig.mr->rkey },
	};

	return ibv_post_send(qp, &wr, &bad);
}

static void expect_completion(struct ibv_cq *from, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	mlx5_model_step();
	assert_int_equal(ibv_poll_cq(from, 1, &wc), 1);
	assert_int_equal(wc.wr_id, id);
	assert_int_equal(wc.status, status);
}

static void expect_working(struct ibv_qp *qp)
{
	assert_int_equal(post_write(qp, 77, rig_sge(&rig, 0, 8), IBV_SEND_SIGNALED), 0);
	expect_completion(qp->send_cq, 77, IBV_WC_SUCCESS);
}

static void vendor_library_declines_our_devices(void **state)
{
	void *vendor = dlopen("libmlx5.so.1", RTLD_NOW);
	bool (*is_supported)(struct ibv_device * device);
	int (*query_device)(struct ibv_context * context, void *attr);
	void *(*open_device)(struct ibv_device * device, void *attr);
	uint64_t attr[64] = { 0 };

	if (!vendor)
		fail_msg("%s", dlerror());
	is_supported = MUST(dlsym(vendor, "mlx5dv_is_supported"));
	query_device = MUST(dlsym(vendor, "mlx5dv_query_device"));
	open_device = MUST(dlsym(vendor, "mlx5dv_open_device"));
	assert_false(is_supported(rig.context->device));
	assert_int_equal(query_device(rig.context, attr), EOPNOTSUPP);
	assert_null(open_device(rig.context->device, attr));

	/* Its constructor offered itself as the provider, which changes nothing. */
	struct ibv_context *again = MUST(setup_open("mlx5_0"));

	assert_string_equal(anyverbs_device_provider(again->device), "mlx5");
	assert_contains(anyverbs_device_note(again->device), "has not run on silicon");
	assert_int_equal(ibv_close_device(again), 0);
}

static void claims_only_what_it_drives(void **state)
{
	struct ibv_context *context = MUST(setup_open("mlx5_3"));
	struct ibv_device_attr_ex attr = { 0 };

	assert_int_equal(ibv_query_device_ex(context, NULL, &attr), 0);
	assert_int_equal(attr.device_cap_flags_ex, IBV_DEVICE_PORT_ACTIVE_EVENT |
							   IBV_DEVICE_SYS_IMAGE_GUID |
							   IBV_DEVICE_RC_RNR_NAK_GEN);
	assert_int_equal(attr.orig_attr.device_cap_flags, attr.device_cap_flags_ex);
	assert_int_equal(attr.odp_caps.per_transport_caps.rc_odp_caps, IBV_ODP_SUPPORT_SEND);
	assert_false(attr.orig_attr.max_mw || attr.max_dm_size || attr.tm_caps.max_num_tags ||
		     attr.raw_packet_caps || attr.max_wq_type_rq || attr.xrc_odp_caps ||
		     attr.rss_caps.max_rwq_indirection_tables);
	assert_int_equal(ibv_close_device(context), 0);
}

static void refuses_what_it_does_not_drive(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RAW_PACKET);

	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EOPNOTSUPP);
	assert_reason("RAW_PACKET");

	attr = qp_request(IBV_QPT_RC);
	attr.send_ops_flags |= IBV_QP_EX_WITH_BIND_MW;
	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EOPNOTSUPP);
	assert_reason("BIND_MW");
}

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

static void expect_batch_refused(struct ibv_qp_ex *qp, const char *reason)
{
	struct ibv_wc wc;

	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	assert_reason(reason);
	mlx5_model_step();
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 0);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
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

struct domain {
	struct ibv_td *td;
	struct ibv_pd *pd;
	struct ibv_qp *qp;
};

static struct domain domain_new(void)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct domain domain;

	domain.td = MUST(ibv_alloc_td(rig.context, &(struct ibv_td_init_attr){ 0 }));
	attr.pd = domain.pd =
		MUST(ibv_alloc_parent_domain(rig.context, &(struct ibv_parent_domain_init_attr){
								  .pd = rig.pd, .td = domain.td }));
	domain.qp = looped_qp(&attr);
	return domain;
}

static void domain_free(struct domain *domain)
{
	assert_int_equal(ibv_destroy_qp(domain->qp), 0);
	assert_int_equal(ibv_dealloc_pd(domain->pd), 0);
	assert_int_equal(ibv_dealloc_td(domain->td), 0);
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

static void everything_can_be_destroyed_after_unplug(void **state)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct ibv_qp *qp = looped_qp(&attr);
	struct ibv_async_event event;
	struct ibv_wc wc;

	assert_int_equal(post_write(qp, 1, rig_sge(&rig, 0, 8), IBV_SEND_SIGNALED), 0);
	mlx5_model_step();
	mlx5_model_unplug();
	assert_int_equal(ibv_get_async_event(rig.context, &event), 0);
	assert_int_equal(event.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);

	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EIO);
	assert_int_equal(ibv_resize_cq(cq, 1000), EIO);
	expect_completion(cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 0);
}

static void reopen_with(unsigned int quirks)
{
	assert_int_equal(tear_down(NULL), 0);
	mlx5_model_set_quirks(quirks);
	set_up(NULL);
}

static void works_where_wc_mappings_are_refused(void **state)
{
	struct ibv_qp_init_attr_ex attr;
	struct domain domain;
	struct ibv_qp *qp;

	reopen_with(MLX5_MODEL_NO_WC_MAPPINGS);
	attr = qp_request(IBV_QPT_RC);
	qp = looped_qp(&attr);
	expect_working(qp);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	/* It can have no dynamic BlueFlame register, and makes do with a static one. */
	domain = domain_new();
	expect_working(domain.qp);
	domain_free(&domain);
}

static void atomics_are_refused_where_the_card_has_none(void **state)
{
	struct ibv_sge sge;
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };
	struct ibv_qp_init_attr_ex attr;
	struct ibv_qp_ex *qp;

	reopen_with(MLX5_MODEL_NO_ATOMICS);
	attr = qp_request(IBV_QPT_RC);
	assert_null(ibv_create_qp_ex(rig.context, &attr));
	assert_int_equal(errno, EOPNOTSUPP);
	assert_reason("ATOMIC_FETCH_AND_ADD");

	attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
	qp = ibv_qp_to_qp_ex(looped_qp(&attr));
	sge = rig_sge(&rig, 0, 8);
	for (wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP; wr.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
	     wr.opcode++) {
		assert_int_equal(ibv_post_send(&qp->qp_base, &wr, &bad), EINVAL);
		assert_reason("cannot do on this device");
	}
	ibv_wr_start(qp);
	ibv_wr_atomic_fetch_add(qp, rig.mr->rkey, RIG_IOVA, 1);
	ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
	expect_batch_refused(qp, "cannot do on this device");
	ibv_wr_abort(qp);
	expect_working(&qp->qp_base);
	assert_int_equal(ibv_destroy_qp(&qp->qp_base), 0);
}

static void expect_confidential_guest(const void *object)
{
	assert_null(object);
	assert_int_equal(errno, EOPNOTSUPP);
	assert_reason("IBV_DEVICE_CC_DMA_BOUNCE");
	assert_reason("ANYVERBS_DRIVER=system");
}

static void confidential_guest_is_told_why(void **state)
{
	struct ibv_srq_init_attr srq_attr = { .attr = { 4, 1, 0 } };
	struct ibv_device_attr_ex attr;
	struct ibv_context *context;
	struct ibv_pd *pd;

	mlx5_model_set_quirks(MLX5_MODEL_CC_DMA_BOUNCE);
	context = MUST(setup_open("mlx5_0"));
	MUST(!ibv_query_device_ex(context, NULL, &attr));
	assert_true(attr.device_cap_flags_ex & IBV_DEVICE_CC_DMA_BOUNCE);
	pd = MUST(ibv_alloc_pd(context));
	expect_confidential_guest(ibv_create_cq(context, 4, NULL, NULL, 0));
	expect_confidential_guest(ibv_create_srq(pd, &srq_attr));
	expect_confidential_guest(ibv_reg_mr(pd, rig.memory, 8, 0));
	assert_int_equal(ibv_dealloc_pd(pd), 0);
	assert_int_equal(ibv_close_device(context), 0);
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

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		/* First, since later warnings use up the log's rate limit. */
		TEST(undeclared_operation_runs_with_one_warning),
		TEST(vendor_library_declines_our_devices),
		TEST(claims_only_what_it_drives),
		TEST(refuses_what_it_does_not_drive),
		TEST(depth_depends_on_request_size),
		TEST(granted_sizes_can_be_used_and_asked_for_again),
		TEST(top_bit_of_a_length),
		TEST(empty_segment_in_a_shared_receive),
		TEST(full_queue_says_whether_it_will_drain),
		TEST(refused_batch_leaves_posted_requests_alone),
		TEST(misused_builder),
		TEST(promise_of_one_thread_removes_the_locks),
		TEST(more_thread_domains_than_bfregs),
		TEST(resize_keeps_completions_at_every_position),
		TEST(works_where_wc_mappings_are_refused),
		TEST(atomics_are_refused_where_the_card_has_none),
		TEST(confidential_guest_is_told_why),
		TEST(doorbell_records_share_pages),
		TEST(forked_child_has_its_own_doorbell_pages),
		TEST(only_a_roce_address_handle_needs_the_kernel),
		TEST(zero_based_region_keeps_its_iova),
		TEST(each_command_fails_in_turn),
		TEST(everything_can_be_destroyed_after_unplug),
	};
	const struct CMUnitTest slow_tests[] = { TEST(completion_count_wraps) };

	setenv("ANYVERBS_LOG", "warn", 1);
	mlx5_model_use_steps(NULL);
	if (argc > 1 && !strcmp(argv[1], "--slow"))
		return cmocka_run_group_tests(slow_tests, NULL, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
