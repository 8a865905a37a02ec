// SPDX-License-Identifier: BSD-2-Clause
/* The steps of the walk: pairs come, carry traffic, change, break and go. */
#include <pthread.h>

#include "walk.h"

/* Keeps each region's addresses apart from every other's, as real addresses are. */
#define IOVA_SHIFT (UINT64_C(1) << 56)

bool device_has(unsigned int capability)
{
	return near->device.device_cap_flags & capability;
}

enum registration {
	PLAIN,
	SHIFTED,
	ON_DEMAND,
	REGISTRATIONS
};

static enum registration register_arena(struct arena *arena)
{
	enum registration how = below(REGISTRATIONS);

	if (how == ON_DEMAND && !(extended_attributes().odp_caps.general_caps & IBV_ODP_SUPPORT))
		how = PLAIN;
	arena->real = registered_as(
		arena->real, (uintptr_t)arena->real.data + (how == SHIFTED ? IOVA_SHIFT : 0),
		full_access() | (lenient ? 0 : IBV_ACCESS_FLUSH_GLOBAL) |
			(how == ON_DEMAND ? IBV_ACCESS_ON_DEMAND : IBV_ACCESS_MW_BIND));
	return how;
}

static void register_stream(struct stream *stream)
{
	register_arena(&stream->local);
	stream->bindable = register_arena(&stream->remote) != ON_DEMAND;
	stream->rkey = stream->remote.real.rkey;
}

static void connect_randomly(struct pair *pair)
{
	plan_reset();
	plan.mtu = IBV_MTU_256 + below(plan.mtu);
	plan.send_psn = plan.recv_psn = one_in(2) ? 0xffffff - below(100) : below(1 << 24);
	plan.reads = 1 << below(3);
	plan.rnr_timer = 8 + below(8);
	/* Two seconds a try: sanitizers on a loaded machine are slow. Faults use tries up. */
	plan.timeout = injecting ? 10 : 19;
	plan.access |= pair->places ? IBV_ACCESS_FLUSH_GLOBAL : 0;
	pair->mtu = mtu_bytes();
	pair->broken = false;
	qp_connect(&pair->qps[0], &pair->qps[1]);
}

static void create_pair(struct pair *pair)
{
	static const unsigned int transports[] = { RC, RC, RC, UC, UD, XRC };
	size_t sides[2];

	transport = transports[below(ARRAY_SIZE(transports) - !device_has(IBV_DEVICE_XRC))];
	/* The harness has XRC send from the near end. */
	sides[0] = transport == XRC ? 0 : below(end_count);
	sides[1] = transport == XRC ? 1 + below(end_count - 1) : below(end_count);
	*pair = (struct pair){ .transport = transport,
			       .stream_count = transport == XRC ? 1 : 2,
			       .signal_all = one_in(4),
			       .places = transport == RC && !lenient && one_in(3) };
	for (int i = 0; i < 2; i++) {
		const struct walker_end *own = &walker->ends[sides[i]];

		plan_reset();
		plan.cap.max_send_wr = !lenient && one_in(3) ? WRITE_STREAM : BURST + below(BURST);
		plan.cap.max_recv_wr = BURST + below(BURST);
		plan.signal_all = pair->signal_all;
		plan.post_wr = pair->places || one_in(2);
		plan.more_capability = "atomic-write";
		if (pair->places)
			plan.more_send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_FLUSH;
		plan.with_srq = transport != UC && one_in(2);
		if (plan.with_srq && transport != XRC && !one_in(4))
			plan.srq = own->srq;
		if (transport != XRC && one_in(4))
			plan.pd = own->thread_domain;
		plan.send_cq = own->cqs[below(CQS)].cq;
		plan.recv_cq = own->cqs[below(CQS)].cq;
		if (transport == XRC && i)
			plan.xrcd = pair->xrcd = xrcd_new(&ends[sides[i]], -1);
		pair->qps[i] = qp_new(&ends[sides[i]]);
	}
	for (int i = 0; i < pair->stream_count; i++) {
		struct stream *stream = &pair->streams[i];

		*stream = (struct stream){ .pair = pair,
					   .from = &pair->qps[i],
					   .to = &pair->qps[!i] };
		arena_create(&stream->local, end_of(*stream->from));
		arena_create(&stream->remote, end_of(*stream->to));
		register_stream(stream);
	}
	connect_randomly(pair);
	walker->totals.pairs++;
}

static void destroy_if_any(const struct qp *at, void *object)
{
	if (object)
		OK(try_destroy(end_of(*at), object));
}

static void destroy_pair(struct pair *pair)
{
	complete_pair(pair);
	for (size_t i = 0, first = below(2); i < 2; i++) {
		const struct qp *qp = &pair->qps[i ^ first];

		destroy_if_any(qp, qp->ibv);
		if (qp->srq != walker->ends[qp->side].srq)
			destroy_if_any(qp, qp->srq);
		destroy_if_any(qp, qp->ah);
	}
	destroy_if_any(&pair->qps[1], pair->xrcd);
	for (int i = 0; i < pair->stream_count; i++) {
		destroy_if_any(pair->streams[i].to, pair->streams[i].window);
		arena_destroy(&pair->streams[i].local);
		arena_destroy(&pair->streams[i].remote);
	}
	pair->transport = 0;
}

static void step_destroy(struct stream *stream)
{
	destroy_pair(stream->pair);
}

static void step_burst(struct stream *stream)
{
	complete_stream(stream);
	post_burst(stream, false);
}

void step_reconnect(struct stream *stream)
{
	struct pair *pair = stream->pair;

	complete_pair(pair);
	qp_force(&pair->qps[0], IBV_QPS_RESET);
	qp_force(&pair->qps[1], IBV_QPS_RESET);
	connect_randomly(pair);
}

void recover(struct stream *stream)
{
	expect_state(stream->from, IBV_QPS_ERR);
	if (one_in(2))
		step_reconnect(stream);
	else
		step_destroy(stream);
}

static void step_fault(struct stream *stream)
{
	if (transport != RC && transport != XRC)
		return;
	complete_pair(stream->pair);
	post_burst(stream, true);
	complete_stream(stream);
	recover(stream);
}

static void drop_window(struct stream *stream)
{
	destroy_if_any(stream->to, stream->window);
	stream->window = NULL;
	stream->stale_rkey = stream->rkey;
}

static void step_register(struct stream *stream)
{
	complete_stream(stream);
	drop_window(stream);
	destroy_if_any(stream->from, stream->local.real.mr);
	destroy_if_any(stream->to, stream->remote.real.mr);
	register_stream(stream);
}

static REMOTE(struct buffer, reregister, struct buffer, region)
{
	/* The rights and the range stay as they are; a device that cannot do it changes nothing. */
	if (ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_PD, end->pd, NULL, 0, 0))
		MUST(is_unsupported(errno));
	return through(region, region.mr, region.address);
}

static void step_reregister(struct stream *stream)
{
	complete_stream(stream);
	drop_window(stream);
	stream->remote.real = reregister(end_of(*stream->to), stream->remote.real);
	stream->rkey = stream->remote.real.rkey;
}

REMOTE(struct ibv_mw *, window_new, enum ibv_mw_type, type)
{
	return KEEP(ibv_alloc_mw(end->pd, type));
}

static REMOTE(uint32_t, bind_window, struct ibv_qp *, qp, struct ibv_mw *, window,
	      struct ibv_mw_bind, bind)
{
	OK(ibv_bind_mw(qp, window, &bind));
	return window->rkey;
}

struct stream *opposite_of(struct stream *stream)
{
	return &stream->pair->streams[stream == stream->pair->streams];
}

uint32_t bind_at_responder(struct stream *stream, struct ibv_mw *window, struct buffer region)
{
	struct stream *opposite = opposite_of(stream);
	struct ibv_mw_bind bind = {
		.wr_id = predict(opposite, &opposite->sends,
				 (struct expected){ .opcode = IBV_WC_BIND_MW }),
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { region.mr, region.address, region.length,
			       full_access() & ~IBV_ACCESS_LOCAL_WRITE },
	};
	uint32_t rkey = bind_window(end_of(region), stream->to->ibv, window, bind);

	opposite->busy = true;
	complete_stream(opposite);
	return rkey;
}

static void step_window(struct stream *stream)
{
	if (transport != RC || !stream->bindable || !device_has(IBV_DEVICE_MEM_WINDOW))
		return;
	complete_pair(stream->pair);
	if (stream->window)
		stream->stale_rkey = stream->rkey;
	else
		stream->window = window_new(end_of(*stream->to), IBV_MW_TYPE_1);
	stream->rkey = bind_at_responder(stream, stream->window, stream->remote.real);
}

static REMOTE(uint32_t, next_key, struct ibv_mw *, window)
{
	return ibv_inc_rkey(window->rkey);
}

static void perform_locally(struct stream *stream, struct work work, enum ibv_wc_opcode opcode)
{
	struct qp plain = *stream->from;

	plain.post_wr = false;
	work.wr.wr_id = predict(stream, &stream->sends, (struct expected){ .opcode = opcode });
	post(&plain, work);
	stream->busy = true;
	complete_stream(stream);
}

/* One of type 2 serves a burst. Later faults try its key after the invalidation. */
static void step_brief_window(struct stream *stream)
{
	struct buffer region = stream->remote.real;
	struct work work = send_of(0, slice(region, 0, 0));

	if (transport != RC || !stream->bindable || !device_has(IBV_DEVICE_MEM_WINDOW_TYPE_2B))
		return;
	complete_pair(stream->pair);
	drop_window(stream);
	stream->window = window_new(end_of(region), IBV_MW_TYPE_2);
	work.wr.opcode = IBV_WR_BIND_MW;
	work.wr.bind_mw.mw = stream->window;
	work.wr.bind_mw.rkey = stream->rkey = next_key(end_of(region), stream->window);
	work.wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ region.mr, region.address, region.length,
					   full_access() & ~IBV_ACCESS_LOCAL_WRITE };
	perform_locally(opposite_of(stream), work, IBV_WC_BIND_MW);
	step_burst(stream);
	complete_stream(stream);
	work.wr.opcode = IBV_WR_LOCAL_INV;
	work.wr.invalidate_rkey = stream->rkey;
	perform_locally(opposite_of(stream), work, IBV_WC_LOCAL_INV);
	drop_window(stream);
	stream->rkey = region.rkey;
}

static REMOTE(struct ibv_dm *, device_memory_new, size_t, length)
{
	return KEEP(ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){ .length = length }));
}

static REMOTE(struct buffer, register_device_memory, struct ibv_dm *, dm, size_t, length)
{
	struct ibv_mr *mr =
		KEEP(ibv_reg_dm_mr(end->pd, dm, 0, length, full_access() | IBV_ACCESS_ZERO_BASED));

	return through((struct buffer){ .length = length }, mr, 0);
}

static void step_device_memory(struct stream *stream)
{
	size_t length = 1 + below(HALF / 2);
	struct buffer region;
	struct ibv_dm *dm;

	if ((transport != RC && transport != XRC) || !extended_attributes().max_dm_size)
		return;
	complete_stream(stream);
	dm = device_memory_new(end_of(*stream->to), length);
	region = register_device_memory(end_of(*stream->to), dm, length);
	post_round_trip(stream, region);
	complete_stream(stream);
	destroy_if_any(stream->to, region.mr);
	destroy_if_any(stream->to, dm);
}

static void step_drain(struct stream *stream)
{
	complete_stream(stream);
	qp_force(stream->from, IBV_QPS_SQD);
	post_burst(stream, false);
	qp_force(stream->from, IBV_QPS_RTS);
}

static REMOTE(int, resize_cq, struct ibv_cq *, cq, int, size)
{
	return ibv_resize_cq(cq, size);
}

static REMOTE(int, resize_srq, struct ibv_srq *, srq, uint32_t, size)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = size }, IBV_SRQ_MAX_WR);
}

/* Traffic may be under way. */
static void step_resize(struct stream *stream)
{
	const struct qp *qp = stream->to;

	if (qp->srq && device_has(IBV_DEVICE_SRQ_RESIZE) && one_in(2))
		OK(resize_srq(end_of(*qp), qp->srq, BURST + below(100)));
	else
		OK(resize_cq(end_of(*qp), qp->recv_cq, SMALLEST_CQ + below(1000)));
}

/* They may be any walker's, whose destroy calls then have to wait for the acknowledgement. */
static REMOTE(int, take_events, int, most)
{
	struct ibv_async_event event;

	set_nonblocking(end->context->async_fd);
	while (most-- && !ibv_get_async_event(end->context, &event)) {
		MUST(event.event_type != IBV_EVENT_CQ_ERR &&
		     event.event_type != IBV_EVENT_DEVICE_FATAL);
		ibv_ack_async_event(&event);
	}
	return 0;
}

static void step_inspect(struct stream *stream)
{
	take_events(end_of(*stream->to), 1 + below(8));
	EQUAL(qp_query(stream->from).qp_state, IBV_QPS_RTS);
}

static REMOTE(struct walker_cq, cq_with_channel, struct plan, how)
{
	struct ibv_comp_channel *channel = KEEP(ibv_create_comp_channel(end->context));

	how.comp_vector %= end->context->num_comp_vectors;
	return (struct walker_cq){ channel, cq_new(end, how, channel), how.cq_parent_domain };
}

static void create_cq(int side, int index)
{
	plan_reset();
	plan.cq_size = SMALLEST_CQ;
	plan.comp_vector = one_in(3) ? below(8) : 0;
	plan.cq_parent_domain = one_in(4) ? walker->ends[side].thread_domain : NULL;
	walker->ends[side].cqs[index] = cq_with_channel(&ends[side], plan);
}

static bool uses_cq(const struct qp *qp, int side, const struct ibv_cq *cq)
{
	return qp->side == side && (qp->send_cq == cq || qp->recv_cq == cq);
}

/* The pairs that do not use it may have traffic under way. */
static void step_replace_cq(struct stream *stream)
{
	int side = stream->to->side, index = below(CQS);
	struct walker_cq old = walker->ends[side].cqs[index];

	for (struct pair *pair = walker->pairs; pair < walker->pairs + PAIRS; pair++)
		if (pair->transport &&
		    (uses_cq(&pair->qps[0], side, old.cq) || uses_cq(&pair->qps[1], side, old.cq)))
			destroy_pair(pair);
	expect_nothing(&ends[side], old.cq);
	OK(try_destroy(&ends[side], old.cq));
	OK(try_destroy(&ends[side], old.channel));
	create_cq(side, index);
}

static void step_exchange(struct stream *stream)
{
	exchange_walker();
}

static const struct step {
	const char *name;
	void (*take)(struct stream *stream);
	size_t weight;
	bool needs_strict_device;
} steps[] = {
	{ "burst", step_burst, 120, false },
	{ "complete", complete_stream, 20, false },
	{ "fault", step_fault, 5, true },
	{ "drain", step_drain, 3, true },
	{ "register", step_register, 5, false },
	{ "reregister", step_reregister, 2, false },
	{ "window", step_window, 5, false },
	{ "resize", step_resize, 4, false },
	{ "inspect", step_inspect, 4, false },
	{ "reconnect", step_reconnect, 2, false },
	{ "destroy", step_destroy, 3, false },
	{ "type 2 window", step_brief_window, 3, true },
	{ "device memory", step_device_memory, 3, false },
	{ "replace CQ", step_replace_cq, 1, false },
	{ "exchange", step_exchange, 3, false },
	{ "two threads", step_two_threads, 12, false },
	{ "shared region", step_shared_region, 12, false },
	{ "replace shared region", step_replace_shared_region, 4, false },
	{ "write stream", step_write_stream, 20, true },
	{ "interrupt", step_interrupt, 40, true },
};

static const struct step *choose_step(void)
{
	const struct step *chosen = steps;
	size_t total = 0;

	for (const struct step *step = steps; step < steps + ARRAY_SIZE(steps); step++)
		if ((!lenient || !step->needs_strict_device) &&
		    (injecting || step->take != step_interrupt) &&
		    below(total += step->weight) < step->weight)
			chosen = step;
	return chosen;
}

static void take_step(struct pair *pair, const struct step *step)
{
	note("walker %d, step %zu: %s", walker->number, ++walker->totals.steps,
	     pair->transport ? step->name : "create");
	transport = pair->transport;
	if (transport)
		step->take(&pair->streams[below(pair->stream_count)]);
	else
		create_pair(pair);
}

/*
 * Faults strike a whole context, so the step that injects them runs alone. Other walkers' reliable
 * traffic is under way meanwhile, and must come through. What could be lost ends within its step.
 */
static void take_step_among_faults(struct pair *pair, const struct step *step)
{
	static pthread_rwlock_t steps_lock = PTHREAD_RWLOCK_INITIALIZER;
	static pthread_mutex_t arrival_order = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&arrival_order);
	if (step->take == step_interrupt)
		pthread_rwlock_wrlock(&steps_lock);
	else
		pthread_rwlock_rdlock(&steps_lock);
	pthread_mutex_unlock(&arrival_order);
	take_step(pair, step);
	if (step->take != step_exchange && (pair->transport == UC || pair->transport == UD))
		complete_pair(pair);
	pthread_rwlock_unlock(&steps_lock);
}

void walker_step(void)
{
	struct pair *pair = &walker->pairs[below(PAIRS)];

	(injecting ? take_step_among_faults : take_step)(pair, choose_step());
}

static REMOTE(struct ibv_pd *, thread_domain_new, struct ibv_pd *, pd)
{
	struct ibv_td *td = ibv_alloc_td(end->context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_parent_domain_init_attr attr = { .pd = pd, .td = td };

	if (!td && is_unsupported(errno))
		return NULL;
	KEEP(td);
	return keep(OBJECT_PARENT_DOMAIN, MUST(ibv_alloc_parent_domain(end->context, &attr)));
}

void walker_start(void)
{
	for (int side = 0; side < end_count; side++) {
		struct end *end = &ends[side];

		plan_reset();
		walker->ends[side].srq = srq_new(end, plan, end->pd, NULL, NULL);
		walker->ends[side].thread_domain = thread_domain_new(end, end->pd);
		for (int i = 0; i < CQS; i++)
			create_cq(side, i);
	}
}

void walker_finish(void)
{
	note("walker %d, finishing", walker->number);
	for (int i = 0; i < PAIRS; i++)
		if (walker->pairs[i].transport)
			destroy_pair(&walker->pairs[i]);
	for (int side = 0; side < end_count; side++)
		for (int i = 0; i < CQS; i++)
			expect_nothing(&ends[side], walker->ends[side].cqs[i].cq);
}
