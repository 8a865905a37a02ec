// SPDX-License-Identifier: BSD-2-Clause
/* Has findings in many ways. A comment marks each line that a test expects in a backtrace. */
#include <pthread.h>
#include <signal.h>

#include "tests/check_report/pool.h"
#include "tests/check_report/scenario.h"
#include "util/compiler.h"

#define THREADS 4
#define REPEATS 250

static inline __attribute__((always_inline)) struct ibv_mr *register_too_much(void)
{
	return (ibv_reg_mr)(pd, memory, 2 * LIMIT, 0); /* inlined */
}

static NOINLINE void overdraw(void)
{
	struct ibv_mr *mr = register_too_much(); /* overdraw */

	MUST(mr && !ibv_dereg_mr(mr));
}

static void once(void)
{
	overdraw(); /* once */
	close_device();
}

static void correct(void)
{
	close_device();
}

/* They differ in one return address alone, with the same stack pointer. */
static void two_callers(void)
{
	for (int i = 0; i < REPEATS; i++) {
		overdraw(); /* first caller */
		overdraw(); /* second caller */
	}
	close_device();
}

static void *repeat(void *unused)
{
	for (volatile int i = 0; i < REPEATS; i++)
		overdraw();
	return NULL;
}

static void threads(void)
{
	pthread_t thread[THREADS];

	for (int i = 0; i < THREADS; i++)
		MUST(!pthread_create(&thread[i], NULL, repeat, NULL));
	for (int i = 0; i < THREADS; i++)
		MUST(!pthread_join(thread[i], NULL));
	close_device();
}

static void killed(void)
{
	overdraw();
	raise(SIGKILL);
}

static void in_library(void)
{
	pool_add(pd, memory, 2 * LIMIT);
	overdraw();
	close_device();
}

/* Deeper than a backtrace goes. */
static NOINLINE void descend(int depth)
{
	if (depth)
		descend(depth - 1);
	else
		overdraw();
}

static void deep(void)
{
	descend(200);
	close_device();
}

static NOINLINE void branch(int depth)
{
	if (!depth) {
		overdraw();
		return;
	}
	branch(depth - 1);
	branch(depth - 1);
}

/* Twice as many different ones as a record holds. */
static void too_many(void)
{
	branch(13);
	close_device();
}

/* A write whose source changes after the post. */
static void refill(void)
{
	struct ibv_cq *cq = MUST(ibv_create_cq(context, 2, NULL, NULL, 0));
	struct ibv_qp *qp = setup_qp(pd, IBV_QPT_RC, cq, cq, (struct ibv_qp_cap){ 1, 1, 1, 1, 0 });
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct ibv_mr *mr = (ibv_reg_mr)(pd, memory, LIMIT, access); /* registration */
	struct ibv_sge sge = { (uintptr_t)memory, 256, MUST(mr)->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = UINT64_MAX - 1,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.rdma = { (uintptr_t)memory + 256, mr->rkey } };
	struct ibv_wc wc;
	int error;

	setup_connect(qp, setup_attr(setup_path(context, 0), qp->qp_num));
	printf("%u %p\n", qp->qp_num, memory);
	/* The device may read a request at once if this thread is preempted. */
	for (int i = 0; i < 20; i++) {
		error = ibv_post_send(qp, &wr, &bad); /* post */
		memset(memory, i + 1, 256);
		while (!MUST(!error) || !ibv_poll_cq(cq, 1, &wc))
			;
	}
	MUST(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_dereg_mr(mr));
	close_device();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "once", once },	{ "correct", correct },	  { "two-callers", two_callers },
		{ "threads", threads }, { "killed", killed },	  { "in-library", in_library },
		{ "deep", deep },	{ "too-many", too_many }, { "refill", refill },
		{ NULL, NULL },
	};

	/* For its demangler, and privately as Python does. */
	MUST(strcmp(MUST(argv[1]), "in-library") != 0 || dlopen("libstdc++.so.6", RTLD_LAZY));
	return run_scenario(scenarios, argv);
}
