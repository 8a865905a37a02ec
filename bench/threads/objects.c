// SPDX-License-Identifier: BSD-2-Clause
/* Makes a scenario's contexts, CQs and QPs as a program would that knows nothing of the device. */
#include <err.h>
#include <stdlib.h>

#include "threads.h"

static struct endpoint *endpoints_of(const struct trial *trial, int thread)
{
	return &trial->endpoints[thread * trial->per_thread];
}

static struct ibv_pd *pd_of(const struct trial *trial, int thread, int side)
{
	return trial->pds[trial->scenario->sharing >= SHARE_CONTEXT ? 0 : thread]
			 [trial->placement == ONE_CONTEXT ? 0 : side];
}

/* The endpoint that makes the CQs which endpoint @i of @thread uses. */
static struct endpoint *cq_owner(const struct trial *trial, int thread, int i)
{
	if (trial->scenario->sharing >= SHARE_CQ)
		thread = 0;
	if (trial->placement == ONE_CONTEXT && !trial->scenario->extra_connections)
		i = 0;
	return &endpoints_of(trial, thread)[i];
}

static int qp_threads(const struct trial *trial)
{
	return trial->scenario->sharing == SHARE_QP ? 1 : trial->scenario->threads;
}

static struct ibv_cq *create_cq(const struct trial *trial, int thread, int side)
{
	/* The sends and receives of every thread, in both directions. */
	int entries = 4 * MAX_THREADS * MAX_WINDOW;

	hosts_enter(trial, side);
	return MUST(ibv_create_cq(pd_of(trial, thread, side)->context, entries, NULL, NULL, 0));
}

static void create_send_cqs(struct trial *trial, int thread)
{
	struct endpoint *own = endpoints_of(trial, thread);

	for (int i = 0; i < trial->per_thread; i++)
		if (cq_owner(trial, thread, i) == &own[i])
			own[i].send_cq = create_cq(trial, thread, own[i].side);
}

static void create_recv_cqs(struct trial *trial, int thread)
{
	struct endpoint *own = endpoints_of(trial, thread);

	for (int i = 0; i < trial->per_thread; i++)
		if (cq_owner(trial, thread, i) == &own[i])
			own[i].recv_cq = trial->scenario->two_cqs
						 ? create_cq(trial, thread, own[i].side)
						 : own[i].send_cq;
}

static void create_cqs(struct trial *trial, int thread)
{
	create_send_cqs(trial, thread);
	create_recv_cqs(trial, thread);
}

static void connect_to(const struct trial *trial, struct endpoint *own, const struct endpoint *peer,
		       uint32_t depth)
{
	struct ibv_qp_attr attr;
	union ibv_gid gid;

	hosts_enter(trial, peer->side);
	MUST(!ibv_query_gid(peer->qp->context, 1, 0, &gid));
	hosts_enter(trial, own->side);
	attr = setup_attr(setup_path(own->qp->context, 0), peer->qp->qp_num);
	attr.ah_attr.grh.dgid = gid;
	/* Half a second a try, so that a loaded machine does not look like a dead peer. */
	attr.timeout = 17;
	setup_connect(own->qp, attr);
	for (size_t slot = 0; slot < depth; slot++)
		traffic_post_receive(trial, own, slot);
}

static uint32_t window_of(const struct scenario *scenario)
{
	return scenario->extra_connections ? 1 : MAX_WINDOW;
}

static void create_qps(struct trial *trial, int thread)
{
	uint32_t senders = trial->scenario->threads / qp_threads(trial);
	uint32_t depth = senders * window_of(trial->scenario);
	struct endpoint *own = endpoints_of(trial, thread);

	for (int i = 0; i < trial->per_thread; i++) {
		struct ibv_pd *pd = pd_of(trial, thread, own[i].side);

		hosts_enter(trial, own[i].side);
		own[i].send_cq = cq_owner(trial, thread, i)->send_cq;
		own[i].recv_cq = cq_owner(trial, thread, i)->recv_cq;
		own[i].mr = MUST(
			ibv_reg_mr(pd, own[i].slots, sizeof(own[i].slots), IBV_ACCESS_LOCAL_WRITE));
		own[i].qp = setup_qp(pd, IBV_QPT_RC, own[i].send_cq, own[i].recv_cq,
				     (struct ibv_qp_cap){ depth, depth, 1, 1, sizeof(uint64_t) });
	}
	for (int i = 0; i < trial->per_thread; i++)
		connect_to(trial, &own[i], &own[i ^ 1], depth);
}

static void create_all(struct trial *trial, int thread)
{
	create_cqs(trial, thread);
	create_qps(trial, thread);
}

static void open_contexts(struct trial *trial, const char *device)
{
	int threads = trial->scenario->sharing >= SHARE_CONTEXT ? 1 : trial->scenario->threads;

	for (int thread = 0; thread < threads; thread++) {
		for (int side = 0; side <= (trial->placement != ONE_CONTEXT); side++) {
			struct ibv_context *context;

			hosts_enter(trial, side);
			context = setup_open(device);
			if (!context)
				err(1, "cannot open %s", device);
			trial->pds[thread][side] = MUST(ibv_alloc_pd(context));
		}
	}
}

static void *allocate(size_t size)
{
	return memset(MUST(aligned_alloc(CACHE_LINE, size)), 0, size);
}

static void lay_out(struct trial *trial)
{
	const struct scenario *scenario = trial->scenario;
	int per_thread = 2 * (1 + scenario->extra_connections);
	int count = scenario->threads * per_thread;

	trial->per_thread = per_thread;
	trial->endpoints = allocate(count * sizeof(*trial->endpoints));
	trial->streams = allocate(count * sizeof(*trial->streams));
	for (int i = 0; i < count; i++) {
		int from = scenario->sharing == SHARE_QP ? i % per_thread : i;

		trial->endpoints[i].side = i % 2;
		trial->streams[i].from = &trial->endpoints[from];
		trial->streams[i].to = &trial->endpoints[from ^ 1];
		trial->streams[i].window =
			scenario->extras_idle && i >= 2 ? 0 : window_of(scenario);
	}
}

void objects_create(struct trial *trial, const char *device)
{
	/* Each step is taken for every worker before the next begins. */
	static void (*const steps[][4])(struct trial *, int) = {
		[MAIN_BY_WORKER] = { create_all },
		[MAIN_CQS_FIRST] = { create_cqs, create_qps },
		[MAIN_SEND_CQS_FIRST] = { create_send_cqs, create_recv_cqs, create_qps },
		[EACH_THREAD] = { NULL },
	};
	enum order order = trial->scenario->order;

	lay_out(trial);
	open_contexts(trial, device);
	for (int step = 0; steps[order][step]; step++)
		for (int thread = 0; thread < qp_threads(trial); thread++)
			steps[order][step](trial, thread);
	hosts_enter(trial, 0);
}

void objects_create_in_thread(struct trial *trial, int index)
{
	if (trial->scenario->order == EACH_THREAD)
		create_all(trial, index);
}

static void destroy_cq(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	MUST(ibv_poll_cq(cq, 1, &wc) == 0);
	MUST(!ibv_destroy_cq(cq));
}

void objects_destroy(struct trial *trial)
{
	/* Backwards, since the first endpoint to use a CQ owns it. */
	for (int i = qp_threads(trial) * trial->per_thread; i--;) {
		struct endpoint *endpoint = &trial->endpoints[i];

		hosts_enter(trial, endpoint->side);
		MUST(!ibv_destroy_qp(endpoint->qp) && !ibv_dereg_mr(endpoint->mr));
		if (cq_owner(trial, i / trial->per_thread, i % trial->per_thread) != endpoint)
			continue;
		if (endpoint->recv_cq != endpoint->send_cq)
			destroy_cq(endpoint->recv_cq);
		destroy_cq(endpoint->send_cq);
	}
	for (int i = 2 * MAX_THREADS; i--;) {
		struct ibv_pd *pd = trial->pds[i / 2][i % 2];
		struct ibv_context *context = pd ? pd->context : NULL;

		hosts_enter(trial, i % 2);
		MUST(!pd || (!ibv_dealloc_pd(pd) && !ibv_close_device(context)));
	}
	free(trial->endpoints);
	free(trial->streams);
}
