// SPDX-License-Identifier: BSD-2-Clause
/* Objects used by several threads at once, and the domains that promise otherwise. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "harness/suite.h"
#include "tests/harness/setup.h"

#define THREADS 3
#define ROUNDS 100

static struct qp a, b;
static struct buffer here, there;

static pthread_t threads[THREADS];
static int started;

/* Only the main thread may call the far end. */
static void start_threads(void *(*body)(void *), int count)
{
	for (intptr_t i = 0; i < count; i++)
		OK(pthread_create(&threads[started++], NULL, body, (void *)i));
}

static void join_threads(void)
{
	while (started)
		OK(pthread_join(threads[--started], NULL));
}

static void run_threads(void *(*body)(void *))
{
	start_threads(body, THREADS);
	join_threads();
}

static atomic_int completions[THREADS * ROUNDS];
static atomic_int completed;

/* Whichever thread takes a completion counts it. */
static bool take_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	if (!try_poll(cq, &wc))
		return false;
	EQUAL(wc.status, IBV_WC_SUCCESS);
	MUST(wc.wr_id < ARRAY_SIZE(completions));
	EQUAL(completions[wc.wr_id]++, 0);
	completed++;
	return true;
}

static bool all_completed(struct ibv_cq *cq)
{
	while (take_completion(cq))
		;
	return completed == THREADS * ROUNDS;
}

static bool posted_write(int id)
{
	int error = try_post(&a, write_of(id, slice(here, id * 8, 8), slice(there, id * 8, 8)));

	MUST(!error || error == ENOMEM || error == ENOSPC);
	take_completion(a.send_cq);
	return !error;
}

static void *write_and_poll(void *thread)
{
	for (int id = (intptr_t)thread; id < THREADS * ROUNDS; id += THREADS)
		AWAIT(posted_write(id));
	AWAIT(all_completed(a.send_cq));
	return NULL;
}

static void set_up_writes(void)
{
	plan.cq_size = THREADS * ROUNDS;
	connect_pair(&a, &b);
	here = buffer_filled(near, THREADS * ROUNDS * 8, 1);
	there = buffer_new(far, here.length);
}

TEST(one_qp_and_one_cq, RC)
{
	set_up_writes();
	run_threads(write_and_poll);
	AWAIT(holds(there, 1, 0));
}

static void *post_receives(void *thread)
{
	for (int id = (intptr_t)thread; id < THREADS * ROUNDS; id += THREADS)
		post_recv(&a, id, slice(here, id * 8, 8));
	return NULL;
}

static void *poll_receives(void *thread)
{
	AWAIT(all_completed(a.recv_cq));
	return NULL;
}

static void expect_each_receive_once(void)
{
	plan.cq_size = plan.cap.max_send_wr = plan.cap.max_recv_wr = THREADS * ROUNDS;
	connect_pair(&a, &b);
	here = buffer_new(near, THREADS * ROUNDS * 8);
	there = buffer_filled(far, 8, 1);
	run_threads(post_receives);
	for (int id = 0; id < THREADS * ROUNDS; id++)
		post(&b, send_of(id, there));
	run_threads(poll_receives);
	for (int id = 0; id < THREADS * ROUNDS; id++)
		expect_pattern(slice(here, id * 8, 8), 1);
}

TEST(one_receive_queue, RC)
{
	expect_each_receive_once();
}

TEST(one_shared_queue, RC | SRQ)
{
	plan.with_srq = true;
	expect_each_receive_once();
}

static void *resize_or_write(void *thread)
{
	for (int i = 0; !thread && i < 10; i++)
		OK(ibv_resize_cq(a.send_cq, THREADS * ROUNDS * (1 + i % 2 * 3)));
	return write_and_poll(thread);
}

TEST(resize_while_polling, RC)
{
	set_up_writes();
	need("cq-resize", !is_unsupported(ibv_resize_cq(a.send_cq, 2 * THREADS * ROUNDS)));
	run_threads(resize_or_write);
}

/* The QPs that come and go share the CQ and the domain of one that is busy. */
static void *churn_and_write(void *thread)
{
	for (int i = 0; i < 8; i++) {
		struct ibv_qp_init_attr attr = { .send_cq = a.send_cq,
						 .recv_cq = a.send_cq,
						 .cap = { 4, 4, 1, 1, 0 },
						 .qp_type = IBV_QPT_RC };
		struct ibv_qp *qp = MUST(ibv_create_qp(near->pd, &attr));
		struct ibv_mr *mr = MUST(ibv_reg_mr(near->pd, here.data, here.length, 0));

		for (int id = (intptr_t)thread + i * THREADS; id < THREADS * ROUNDS;
		     id += 8 * THREADS)
			AWAIT(posted_write(id));
		OK(ibv_destroy_qp(qp));
		OK(ibv_dereg_mr(mr));
	}
	AWAIT(all_completed(a.send_cq));
	return NULL;
}

TEST(objects_come_and_go, RC)
{
	set_up_writes();
	run_threads(churn_and_write);
	AWAIT(holds(there, 1, 0));
}

/* In the tests below, each thread has CQs of its own, and what the threads share lies elsewhere. */

#define MESSAGES 24

static struct qp mine[THREADS], peers[THREADS];
static atomic_int progress[THREADS];

static void connect_each_thread(void)
{
	for (int i = 0; i < THREADS; i++)
		connect_pair(&mine[i], &peers[i]);
}

static struct buffer nth(struct buffer buffer, int index)
{
	return slice(buffer, index * 8, 8);
}

static void *send_and_poll(void *unused)
{
	for (int id = 0; id < MESSAGES; id++)
		succeed(&a, send_of(id, nth(here, id)));
	return NULL;
}

static void *receive_in_order(void *unused)
{
	for (int id = 0; id < MESSAGES; id++) {
		received(&a, id);
		expect_part(nth(here, MESSAGES + id), 2, (MESSAGES + id) * 8);
	}
	return NULL;
}

TEST(one_thread_for_each_cq_of_a_qp, RC)
{
	connect_pair(&a, &b);
	here = buffer_filled(near, 2 * MESSAGES * 8, 1);
	there = buffer_filled(far, here.length, 2);
	for (int id = 0; id < MESSAGES; id++) {
		post_recv(&a, id, nth(here, MESSAGES + id));
		post_recv(&b, id, nth(there, id));
	}
	start_threads(send_and_poll, 1);
	start_threads(receive_in_order, 1);
	for (int id = 0; id < MESSAGES; id++) {
		succeed(&b, send_of(id, nth(there, MESSAGES + id)));
		received(&b, id);
		expect_part(nth(there, id), 1, id * 8);
	}
	join_threads();
}

/* Thread N gets every THREADS-th word of pattern 1, in any receive, and posts another for each. */
static void *receive_and_replace(void *thread)
{
	const struct qp *qp = &mine[(intptr_t)thread];

	for (int word = (intptr_t)thread; word < THREADS * MESSAGES; word += THREADS) {
		struct ibv_wc wc = next_completion(near, qp->recv_cq);
		int spare = THREADS * MESSAGES + word;

		EQUAL(wc.status, IBV_WC_SUCCESS);
		EQUAL(wc.qp_num, qp->number);
		EQUAL(wc.byte_len, 8);
		MUST(wc.wr_id < here.length / 8);
		EQUAL(completions[wc.wr_id]++, 0);
		expect_part(nth(here, wc.wr_id), 1, word * 8);
		post_recv(qp, spare, nth(here, spare));
	}
	return NULL;
}

static void expect_each_thread_receives_its_own(void)
{
	struct buffer source = buffer_filled(end_of(peers[0]), THREADS * MESSAGES * 8, 1);

	here = buffer_new(near, 2 * source.length);
	for (int id = 0; id < THREADS * MESSAGES; id++)
		post_recv(&mine[id % THREADS], id, nth(here, id));
	start_threads(receive_and_replace, THREADS);
	for (int id = 0; id < THREADS * MESSAGES; id++)
		post(&peers[id % THREADS], send_of(id, nth(source, id)));
	for (int id = 0; id < THREADS * MESSAGES; id++)
		sent(&peers[id % THREADS], id);
	join_threads();
}

TEST(shared_queue_feeds_several_cqs, RC | SRQ)
{
	plan.cap.max_recv_wr = THREADS * MESSAGES;
	for (int i = 0; i < THREADS; i++)
		peers[i] = qp_new(far);
	plan.srq = srq_new(near, plan, near->pd, NULL, NULL);
	for (int i = 0; i < THREADS; i++) {
		mine[i] = qp_new(near);
		qp_connect(&mine[i], &peers[i]);
	}
	expect_each_thread_receives_its_own();
}

/* Both QPs are at the near end, where the threads are. */
TEST(xrc_qp_feeds_several_cqs, XRC)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = xrcd_new(near, -1) };
	struct ibv_qp_attr attr;

	plan.cap.max_send_wr = THREADS * MESSAGES;
	a = qp_new(near);
	b = (struct qp){ .side = a.side, .ibv = KEEP(ibv_create_qp_ex(near->context, &init)) };
	b.number = b.ibv->qp_num;
	qp_advance(&a, &b, IBV_QPS_RTS);
	qp_step_attributes(&b, &a, IBV_QPS_RTS, &attr);
	setup_connect(b.ibv, attr);
	for (int i = 0; i < THREADS; i++) {
		mine[i] = b;
		mine[i].recv_cq = cq_new(near, plan, NULL);
		mine[i].srq = srq_new(near, plan, near->pd, init.xrcd, mine[i].recv_cq);
		peers[i] = a;
		OK(ibv_get_srq_num(mine[i].srq, &peers[i].peer_srq_number));
	}
	expect_each_thread_receives_its_own();
}

static void *write_until_refused(void *thread)
{
	intptr_t own = (intptr_t)thread;
	struct buffer target = slice(there, own * here.length, here.length);
	uint64_t until = deadline();
	struct ibv_wc wc;

	do {
		MUST(now_us() < until);
		post(&mine[own], write_of(0, here, target));
		wc = next_completion(near, mine[own].send_cq);
		progress[own] += wc.status == IBV_WC_SUCCESS;
	} while (wc.status == IBV_WC_SUCCESS);
	EQUAL(wc.status, IBV_WC_REM_ACCESS_ERR);
	return NULL;
}

TEST(deregistration_stops_every_writer, RC | IB)
{
	connect_each_thread();
	here = buffer_filled(near, 10000, 1);
	there = buffer_new(far, THREADS * here.length);
	start_threads(write_until_refused, THREADS);
	for (int i = 0; i < THREADS; i++)
		AWAIT(progress[i] > 2);
	OK(try_destroy(far, there.mr));
	fill(there, 0);
	join_threads();
	expect_blank(there);
}

static atomic_bool stop_polling;

static void *poll_in_vain(void *unused)
{
	struct ibv_wc wc;

	do {
		MUST(!try_poll(a.recv_cq, &wc));
		progress[0] = 1;
		sched_yield();
	} while (!stop_polling);
	return NULL;
}

/* Nobody polls the CQs of the QPs that are written and read, and nobody has to. */
TEST(polling_one_cq_holds_up_no_other_qp, RC)
{
	connect_pair(&a, &b);
	connect_each_thread();
	expect_delivery(&b, &a);
	here = buffer_new(near, 5000);
	there = buffer_new(far, here.length);
	start_threads(poll_in_vain, 1);
	AWAIT(progress[0]);
	for (int id = 1; id <= MESSAGES; id++) {
		fill(there, id);
		succeed(&peers[id % THREADS], write_of(id, there, here));
		fill(there, 0);
		succeed(&peers[id % THREADS], read_of(id, there, here));
		expect_pattern(there, id);
	}
	stop_polling = true;
	join_threads();
}

static struct buffer inbox_of(intptr_t thread)
{
	return slice(here, thread * (GRH_SIZE + 8), GRH_SIZE + 8);
}

static void *receive_from_group(void *thread)
{
	intptr_t own = (intptr_t)thread;

	for (int id = 0; id < MESSAGES; id++) {
		post_recv(&mine[own], id, inbox_of(own));
		progress[own]++;
		EQUAL(received(&mine[own], id).src_qp, b.number);
		expect_part(slice(inbox_of(own), GRH_SIZE, 8), 1, id * 8);
	}
	return NULL;
}

TEST(multicast_reaches_several_cqs, UD)
{
	union ibv_gid gid = group_gid();

	b = qp_new(far);
	for (int i = 0; i < THREADS; i++) {
		mine[i] = qp_new(near);
		qp_connect(&mine[i], &b);
		OK(set_member(near, mine[i].ibv, gid, true));
	}
	send_to_group(&b, near, gid);
	here = buffer_new(near, THREADS * (GRH_SIZE + 8));
	there = buffer_filled(far, MESSAGES * 8, 1);
	start_threads(receive_from_group, THREADS);
	for (int id = 0; id < MESSAGES; id++) {
		for (int i = 0; i < THREADS; i++)
			AWAIT(progress[i] > id);
		succeed(&b, send_of(id, nth(there, id)));
	}
	join_threads();
	for (int i = 0; i < THREADS; i++)
		OK(set_member(near, mine[i].ibv, gid, false));
}

static void *arm_and_write(void *thread)
{
	intptr_t own = (intptr_t)thread;

	for (int id = 0; id < MESSAGES; id++) {
		OK(ibv_req_notify_cq(mine[own].send_cq, 0));
		post(&mine[own], write_of(id, nth(here, own), nth(there, own)));
		AWAIT(progress[own] > id);
	}
	return NULL;
}

TEST(one_channel_for_several_cqs, RC)
{
	struct ibv_comp_channel *channel = KEEP(ibv_create_comp_channel(near->context));

	for (int i = 0; i < THREADS; i++)
		peers[i] = qp_new(far);
	for (int i = 0; i < THREADS; i++) {
		plan.send_cq = plan.recv_cq = cq_new(near, plan, channel);
		mine[i] = qp_new(near);
		qp_connect(&mine[i], &peers[i]);
	}
	here = buffer_filled(near, THREADS * 8, 1);
	there = buffer_new(far, here.length);
	start_threads(arm_and_write, THREADS);
	for (int events = 0; events < THREADS * MESSAGES; events++) {
		struct ibv_cq *cq;
		struct ibv_wc wc;
		void *context;
		int own = 0;

		MUST(readable_by(channel->fd, deadline()));
		OK(ibv_get_cq_event(channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		while (mine[own].send_cq != cq)
			MUST(++own < THREADS);
		MUST(try_poll(cq, &wc) && wc.status == IBV_WC_SUCCESS);
		EQUAL(wc.wr_id, progress[own]++);
	}
	join_threads();
	MUST(!readable_by(channel->fd, quiet_deadline()));
	AWAIT(holds(there, 1, 0));
}

static void expect_parent_domain_works(struct ibv_td *td)
{
	struct ibv_parent_domain_init_attr attr = { .pd = pd_new(near), .td = td };
	struct ibv_pd *parent = ibv_alloc_parent_domain(near->context, &attr);
	struct buffer memory = memory_new(near, 64, options.memory);

	need("parent-domain", parent || !is_unsupported(errno));
	keep(OBJECT_PARENT_DOMAIN, MUST(parent));
	REFUSED(try_destroy(near, attr.pd), EBUSY, "parent");
	if (td)
		REFUSED(try_destroy(near, td), EBUSY, "parent");
	b = qp_new(far);
	plan.pd = parent;
	a = qp_new(near);
	qp_connect(&a, &b);
	REFUSED(try_destroy(near, parent), EBUSY, "QP|queue pair");
	there = buffer_filled(far, 64, 1);
	/* A parent domain and its PD protect as one. */
	succeed(&a, read_of(1, registered(memory, attr.pd, full_access()), there));
	expect_pattern(memory, 1);
	fill(memory, 2);
	succeed(&b, read_of(2, there, registered(memory, parent, full_access())));
	expect_pattern(there, 2);
}

TEST(parent_domain, RC)
{
	expect_parent_domain_works(NULL);
}

TEST(thread_domain, RC)
{
	struct ibv_td_init_attr attr = { 0 };

	expect_parent_domain_works(
		KEEP_OR_SKIP("thread-domain", ibv_alloc_td(near->context, &attr)));
}
