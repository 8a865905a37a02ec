// SPDX-License-Identifier: BSD-2-Clause
/* The steps of the walk: links come, carry traffic, change, break and go. */
#include "walk.h"

/* Holds every completion that a walker can be owed. */
#define SMALLEST_CQ (LINKS * 4 * BURST)
/* Keeps each region's addresses apart from every other's, as real addresses are. */
#define IOVA_SHIFT (UINT64_C(1) << 56)

static bool device_has(unsigned int capability)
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

static void register_flow(struct flow *flow)
{
	register_arena(&flow->local);
	flow->bindable = register_arena(&flow->remote) != ON_DEMAND;
	flow->rkey = flow->remote.real.rkey;
}

static void connect_link(struct link *link)
{
	plan_reset();
	plan.mtu = IBV_MTU_256 + below(plan.mtu);
	plan.send_psn = plan.recv_psn = one_in(2) ? 0xffffff - below(100) : below(1 << 24);
	plan.reads = 1 << below(3);
	plan.rnr_timer = 8 + below(8);
	/* Two seconds a try: sanitizers on a loaded machine are slow. */
	plan.timeout = 19;
	plan.access |= link->places ? IBV_ACCESS_FLUSH_GLOBAL : 0;
	link->mtu = mtu_bytes();
	link->broken = false;
	qp_connect(&link->qps[0], &link->qps[1]);
}

static void create_link(struct link *link)
{
	static const unsigned int transports[] = { RC, RC, RC, UC, UD, XRC };
	size_t sides[2];

	transport = transports[below(ARRAY_SIZE(transports) - !device_has(IBV_DEVICE_XRC))];
	/* The harness has XRC send from the near end. */
	sides[0] = transport == XRC ? 0 : below(end_count);
	sides[1] = transport == XRC ? 1 + below(end_count - 1) : below(end_count);
	*link = (struct link){ .transport = transport,
			       .flow_count = transport == XRC ? 1 : 2,
			       .signal_all = one_in(4),
			       .places = transport == RC && !lenient && one_in(3) };
	for (int i = 0; i < 2; i++) {
		plan_reset();
		plan.cap.max_send_wr = BURST + below(BURST);
		plan.cap.max_recv_wr = BURST + below(BURST);
		plan.signal_all = link->signal_all;
		plan.post_wr = link->places || one_in(2);
		plan.more_capability = "atomic-write";
		if (link->places)
			plan.more_send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_FLUSH;
		plan.with_srq = transport != UC && one_in(3);
		plan.send_cq = plan.recv_cq = walker->stations[sides[i]].cq;
		if (transport == XRC && i)
			plan.xrcd = link->xrcd = xrcd_new(&ends[sides[i]], -1);
		link->qps[i] = qp_new(&ends[sides[i]]);
	}
	for (int i = 0; i < link->flow_count; i++) {
		struct flow *flow = &link->flows[i];

		*flow = (struct flow){ .link = link, .from = &link->qps[i], .to = &link->qps[!i] };
		arena_create(&flow->local, end_of(*flow->from));
		arena_create(&flow->remote, end_of(*flow->to));
		register_flow(flow);
	}
	connect_link(link);
	walker->tally.links++;
}

static void destroy_if_any(const struct qp *at, void *object)
{
	if (object)
		OK(try_destroy(end_of(*at), object));
}

static void destroy_link(struct link *link)
{
	settle_link(link);
	for (size_t i = 0, first = below(2); i < 2; i++) {
		const struct qp *qp = &link->qps[i ^ first];

		destroy_if_any(qp, qp->ibv);
		destroy_if_any(qp, qp->srq);
		destroy_if_any(qp, qp->ah);
	}
	destroy_if_any(&link->qps[1], link->xrcd);
	for (int i = 0; i < link->flow_count; i++) {
		destroy_if_any(link->flows[i].to, link->flows[i].window);
		arena_destroy(&link->flows[i].local);
		arena_destroy(&link->flows[i].remote);
	}
	link->transport = 0;
}

static void step_destroy(struct flow *flow)
{
	destroy_link(flow->link);
}

static void step_burst(struct flow *flow)
{
	settle(flow);
	post_burst(flow, false);
}

static void step_reconnect(struct flow *flow)
{
	struct link *link = flow->link;

	settle_link(link);
	qp_force(&link->qps[0], IBV_QPS_RESET);
	qp_force(&link->qps[1], IBV_QPS_RESET);
	connect_link(link);
}

static void step_fault(struct flow *flow)
{
	if (transport != RC && transport != XRC)
		return;
	settle_link(flow->link);
	post_burst(flow, true);
	settle(flow);
	expect_state(flow->from, IBV_QPS_ERR);
	if (one_in(2))
		step_reconnect(flow);
	else
		step_destroy(flow);
}

static void drop_window(struct flow *flow)
{
	destroy_if_any(flow->to, flow->window);
	flow->window = NULL;
	flow->stale_rkey = flow->rkey;
}

static void step_register(struct flow *flow)
{
	settle(flow);
	drop_window(flow);
	destroy_if_any(flow->from, flow->local.real.mr);
	destroy_if_any(flow->to, flow->remote.real.mr);
	register_flow(flow);
}

static REMOTE(struct buffer, reregister, struct buffer, region)
{
	/* The rights and the range stay as they are; a device that cannot do it changes nothing. */
	if (ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_PD, end->pd, NULL, 0, 0))
		CHECK(is_unsupported(errno));
	return through(region, region.mr, region.address);
}

static void step_reregister(struct flow *flow)
{
	settle(flow);
	drop_window(flow);
	flow->remote.real = reregister(end_of(*flow->to), flow->remote.real);
	flow->rkey = flow->remote.real.rkey;
}

static REMOTE(struct ibv_mw *, window_new, enum ibv_mw_type, type)
{
	return KEEP(ibv_alloc_mw(end->pd, type));
}

static REMOTE(uint32_t, bind_window, struct ibv_qp *, qp, struct ibv_mw *, window,
	      struct ibv_mw_bind, bind)
{
	OK(ibv_bind_mw(qp, window, &bind));
	return window->rkey;
}

/* The responder binds a window, on the send queue of this flow. */
static struct flow *opposite_of(struct flow *flow)
{
	return &flow->link->flows[flow == flow->link->flows];
}

static void step_window(struct flow *flow)
{
	struct flow *opposite = opposite_of(flow);
	struct buffer region = flow->remote.real;
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { region.mr, region.address, region.length,
			       full_access() & ~IBV_ACCESS_LOCAL_WRITE },
	};

	if (transport != RC || !flow->bindable || !device_has(IBV_DEVICE_MEM_WINDOW))
		return;
	settle_link(flow->link);
	if (flow->window)
		flow->stale_rkey = flow->rkey;
	else
		flow->window = window_new(end_of(region), IBV_MW_TYPE_1);
	bind.wr_id = owe(opposite, &opposite->sends, (struct expected){ .opcode = IBV_WC_BIND_MW });
	flow->rkey = bind_window(end_of(region), flow->to->ibv, flow->window, bind);
	opposite->busy = true;
	settle(opposite);
}

static REMOTE(uint32_t, next_key, struct ibv_mw *, window)
{
	return ibv_inc_rkey(window->rkey);
}

static void perform_locally(struct flow *flow, struct work work, enum ibv_wc_opcode opcode)
{
	struct qp plain = *flow->from;

	plain.post_wr = false;
	work.wr.wr_id = owe(flow, &flow->sends, (struct expected){ .opcode = opcode });
	post(&plain, work);
	flow->busy = true;
	settle(flow);
}

/* One of type 2 serves a burst. Later faults try its key after the invalidation. */
static void step_brief_window(struct flow *flow)
{
	struct buffer region = flow->remote.real;
	struct work work = send_of(0, slice(region, 0, 0));

	if (transport != RC || !flow->bindable || !device_has(IBV_DEVICE_MEM_WINDOW_TYPE_2B))
		return;
	settle_link(flow->link);
	drop_window(flow);
	flow->window = window_new(end_of(region), IBV_MW_TYPE_2);
	work.wr.opcode = IBV_WR_BIND_MW;
	work.wr.bind_mw.mw = flow->window;
	work.wr.bind_mw.rkey = flow->rkey = next_key(end_of(region), flow->window);
	work.wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ region.mr, region.address, region.length,
					   full_access() & ~IBV_ACCESS_LOCAL_WRITE };
	perform_locally(opposite_of(flow), work, IBV_WC_BIND_MW);
	step_burst(flow);
	settle(flow);
	work.wr.opcode = IBV_WR_LOCAL_INV;
	work.wr.invalidate_rkey = flow->rkey;
	perform_locally(opposite_of(flow), work, IBV_WC_LOCAL_INV);
	drop_window(flow);
	flow->rkey = region.rkey;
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

static void step_device_memory(struct flow *flow)
{
	size_t length = 1 + below(HALF / 2);
	struct buffer region;
	struct ibv_dm *dm;

	if ((transport != RC && transport != XRC) || !extended_attributes().max_dm_size)
		return;
	settle(flow);
	dm = device_memory_new(end_of(*flow->to), length);
	region = register_device_memory(end_of(*flow->to), dm, length);
	post_round_trip(flow, region);
	settle(flow);
	destroy_if_any(flow->to, region.mr);
	destroy_if_any(flow->to, dm);
}

static void step_drain(struct flow *flow)
{
	settle(flow);
	qp_force(flow->from, IBV_QPS_SQD);
	post_burst(flow, false);
	qp_force(flow->from, IBV_QPS_RTS);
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
static void step_resize(struct flow *flow)
{
	const struct qp *qp = flow->to;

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
		CHECK(event.event_type != IBV_EVENT_CQ_ERR &&
		      event.event_type != IBV_EVENT_DEVICE_FATAL);
		ibv_ack_async_event(&event);
	}
	return 0;
}

static void step_inspect(struct flow *flow)
{
	take_events(end_of(*flow->to), 1 + below(8));
	EQUAL(qp_query(flow->from).qp_state, IBV_QPS_RTS);
}

static const struct step {
	const char *name;
	void (*take)(struct flow *flow);
	size_t weight;
	bool needs_strict_device;
} steps[] = {
	{ "burst", step_burst, 120, false },
	{ "settle", settle, 20, false },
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
};

static const struct step *choose_step(void)
{
	const struct step *chosen = steps;
	size_t total = 0;

	for (const struct step *step = steps; step < steps + ARRAY_SIZE(steps); step++)
		if ((!lenient || !step->needs_strict_device) &&
		    below(total += step->weight) < step->weight)
			chosen = step;
	return chosen;
}

void walker_step(void)
{
	struct link *link = &walker->links[below(LINKS)];
	const struct step *step = choose_step();

	note("walker %d, step %zu: %s", lane, ++walker->tally.steps,
	     link->transport ? step->name : "create");
	transport = link->transport;
	if (transport)
		step->take(&link->flows[below(link->flow_count)]);
	else
		create_link(link);
}

static REMOTE(struct station, station_new, struct plan, how)
{
	struct ibv_comp_channel *channel = KEEP(ibv_create_comp_channel(end->context));

	return (struct station){ channel, cq_new(end, how, channel) };
}

void walker_start(void)
{
	plan_reset();
	plan.cq_size = SMALLEST_CQ;
	for (int side = 0; side < end_count; side++)
		walker->stations[side] = station_new(&ends[side], plan);
}

void walker_finish(void)
{
	note("walker %d, finishing", lane);
	for (int i = 0; i < LINKS; i++)
		if (walker->links[i].transport)
			destroy_link(&walker->links[i]);
	for (int side = 0; side < end_count; side++)
		expect_nothing(&ends[side], walker->stations[side].cq);
}
