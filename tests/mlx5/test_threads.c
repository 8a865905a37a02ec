// SPDX-License-Identifier: BSD-2-Clause
/*
 * Threads post on QPs that share BlueFlame registers and an SRQ, and poll one CQ, while another
 * thread resizes that CQ and purges it. Every request must complete exactly once.
 */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "rig.h"

#define THREADS 3
#define QPS 24
#define MESSAGES 3000
#define CQ_DEPTH 500
/* The wr_id of requests that are meant to be purged. */
#define DOOMED UINT64_MAX

static struct rig rig;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_qp *qps[QPS];
/* By wr_id: the sends, then the receives. */
static atomic_int completions[2 * MESSAGES];
static atomic_int completed;

static struct ibv_qp *looped_qp(void)
{
	struct ibv_qp_init_attr attr = { .send_cq = cq,
					 .recv_cq = cq,
					 .srq = srq,
					 .cap = { 4, 0, 1, 0, 0 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };
	struct ibv_qp *qp = MUST(ibv_create_qp(rig.pd, &attr));

	rig_connect(&rig, qp, qp->qp_num);
	return qp;
}

static void poll_some(void)
{
	struct ibv_wc wc[4];
	int count = ibv_poll_cq(cq, ARRAY_SIZE(wc), wc);

	for (int i = 0; i < count; i++) {
		if (wc[i].wr_id == DOOMED)
			continue;
		if (wc[i].status || wc[i].wr_id >= ARRAY_SIZE(completions) ||
		    completions[wc[i].wr_id]++)
			errx(1, "request %llu completed twice, or with status %d",
			     (unsigned long long)wc[i].wr_id, wc[i].status);
		completed++;
	}
	if (!count)
		sched_yield();
}

static bool must_retry(int error)
{
	MUST(!error || error == ENOMEM);
	poll_some();
	return error;
}

static void *post_and_poll(void *first)
{
	for (int id = (intptr_t)first; id < MESSAGES; id += THREADS) {
		struct ibv_recv_wr *bad_recv, recv = { .wr_id = MESSAGES + id };
		struct ibv_send_wr *bad_send,
			send = { .wr_id = id, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM };

		while (must_retry(ibv_post_srq_recv(srq, &recv, &bad_recv)))
			;
		while (must_retry(ibv_post_send(qps[id / THREADS % QPS], &send, &bad_send)))
			;
	}
	while (completed < 2 * MESSAGES)
		poll_some();
	return NULL;
}

static void disturb(unsigned int pass)
{
	struct ibv_send_wr *bad, write = { .wr_id = DOOMED, .opcode = IBV_WR_RDMA_WRITE };
	struct ibv_qp *qp = looped_qp();

	MUST(!ibv_post_send(qp, &write, &bad));
	MUST(!ibv_resize_cq(cq, CQ_DEPTH << pass % 2));
	MUST(!ibv_post_send(qp, &write, &bad));
	MUST(!ibv_destroy_qp(qp));
}

int main(void)
{
	pthread_t threads[THREADS];
	unsigned int passes = 0;

	/* A lost completion would leave every thread waiting. */
	alarm(200);
	rig_open(&rig, "mlx5_0");
	cq = MUST(ibv_create_cq(rig.context, CQ_DEPTH, NULL, NULL, 0));
	srq = MUST(ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 63, 1, 0 } }));
	for (int i = 0; i < QPS; i++)
		qps[i] = looped_qp();

	for (intptr_t i = 0; i < THREADS; i++)
		MUST(!pthread_create(&threads[i], NULL, post_and_poll, (void *)i));
	while (completed < 2 * MESSAGES) {
		disturb(passes++);
		usleep(200);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	printf("%d completions, through %u resizes and purges\n", completed, passes);

	for (int i = 0; i < QPS; i++)
		MUST(!ibv_destroy_qp(qps[i]));
	MUST(!ibv_destroy_srq(srq));
	MUST(!ibv_destroy_cq(cq));
	rig_close(&rig);
	return 0;
}
