// SPDX-License-Identifier: BSD-2-Clause
/* Objects used by several threads at once, and the domains that promise otherwise. */
#include <pthread.h>
#include <stdatomic.h>

#include "harness/suite.h"

#define THREADS 3
#define ROUNDS 100

static struct qp a, b;
static struct buffer here, there;

static void run_threads(void *(*body)(void *))
{
	pthread_t threads[THREADS];

	for (intptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, body, (void *)i));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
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
	CHECK(wc.wr_id < ARRAY_SIZE(completions));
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

	CHECK(!error || error == ENOMEM || error == ENOSPC);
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
		struct ibv_qp *qp = MADE(ibv_create_qp(near->pd, &attr));
		struct ibv_mr *mr = MADE(ibv_reg_mr(near->pd, here.data, here.length, 0));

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

static void expect_parent_domain_works(struct ibv_td *td)
{
	struct ibv_parent_domain_init_attr attr = { .pd = pd_new(near), .td = td };
	struct ibv_pd *parent = ibv_alloc_parent_domain(near->context, &attr);
	struct buffer memory = memory_new(near, 64, options.memory);

	need("parent-domain", parent || !is_unsupported(errno));
	keep(OBJECT_PARENT_DOMAIN, MADE(parent));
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
