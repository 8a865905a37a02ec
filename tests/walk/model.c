// SPDX-License-Identifier: BSD-2-Clause
/* The model's two checks: completions against what is owed, and memory against its shadow. */
#include "walk.h"

void arena_create(struct arena *arena, struct end *end)
{
	unsigned int seed = 1 + below(1000000);

	arena->real = memory_new(end, 2 * HALF, below(MEMORY_KINDS));
	arena->shadow = memory_new(near, 2 * HALF, MEMORY_HEAP);
	fill(arena->real, seed);
	fill(arena->shadow, seed);
}

void arena_destroy(struct arena *arena)
{
	OK(try_destroy(end_of(arena->real), arena->real.mr));
	OK(try_destroy(end_of(arena->real), arena->real.allocation));
	OK(try_destroy(near, arena->shadow.allocation));
}

uint8_t *shadow_of(const struct arena *arena, struct buffer part)
{
	return arena->shadow.data + (part.data - arena->real.data);
}

static void compare(const struct arena *arena, const char *name)
{
	size_t offset = 0, length = 2 * HALF;

	if (digest(arena->real) == digest(arena->shadow))
		return;
	while (length /= 2)
		if (digest(slice(arena->real, offset, length)) ==
		    digest(slice(arena->shadow, offset, length)))
			offset += length;
	give_up("byte %zu of the %s's memory differs from the model", offset, name);
}

static const char *transport_name(unsigned int kind)
{
	return kind == RC ? "RC" : kind == UC ? "UC" : kind == UD ? "UD" : "XRC";
}

/* A wr_id holds a serial number above the index of its debt. */
#define DEBTS (LINKS * 4)

static struct flow *flow_at(size_t index)
{
	return &walker->links[index / 4].flows[index / 2 % 2];
}

uint64_t owe(struct flow *flow, struct debt *debt, struct expected expected)
{
	size_t index = (flow->link - walker->links) * 4 + (flow - flow->link->flows) * 2 +
		       (debt == &flow->receives);

	CHECK(debt->count < BURST);
	expected.id = ++walker->serial * DEBTS + index;
	debt->entries[(debt->first + debt->count++) % BURST] = expected;
	return expected.id;
}

static void pay(const struct ibv_wc *wc)
{
	struct flow *flow = flow_at(wc->wr_id % DEBTS);
	bool is_receive = wc->wr_id % 2;
	struct debt *debt = is_receive ? &flow->receives : &flow->sends;
	const struct expected *expected = &debt->entries[debt->first];

	if (!wc->wr_id || !debt->count)
		give_up("an unexpected completion came, with \"%s\"",
			ibv_wc_status_str(wc->status));
	EQUAL(wc->wr_id, expected->id);
	if (wc->status != expected->status)
		give_up("opcode %d on %s completed with \"%s\", not \"%s\"", expected->opcode,
			transport_name(flow->link->transport), ibv_wc_status_str(wc->status),
			ibv_wc_status_str(expected->status));
	EQUAL(wc->qp_num, (is_receive ? flow->to : flow->from)->number);
	debt->first = (debt->first + 1) % BURST;
	debt->count--;
	if (wc->status != IBV_WC_SUCCESS)
		return;
	EQUAL(wc->opcode, expected->opcode);
	if (expected->has_length)
		EQUAL(wc->byte_len, expected->length);
	if (is_receive)
		EQUAL(!!(wc->wc_flags & IBV_WC_WITH_IMM), expected->has_immediate);
	if (expected->has_immediate)
		EQUAL(be32toh(wc->imm_data), expected->immediate);
}

/* The loop that the manual prescribes. A lost wake-up makes it time out. */
static REMOTE(struct ibv_wc, sleep_for_completion, struct station, station)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	while (!try_poll(station.cq, &wc)) {
		OK(ibv_req_notify_cq(station.cq, 0));
		if (try_poll(station.cq, &wc))
			break;
		CHECK(readable_by(station.channel->fd, deadline()));
		OK(ibv_get_cq_event(station.channel, &cq, &context));
		CHECK(cq == station.cq);
		ibv_ack_cq_events(cq, 1);
	}
	return wc;
}

/* Completions of the walker's other flows turn up on the way, and are checked as they do. */
static void collect(const struct debt *debt, const struct qp *qp, bool asleep)
{
	const struct station *station = &walker->stations[qp->side];

	while (debt->count) {
		const struct expected *next = &debt->entries[debt->first];
		struct ibv_wc wc;

		note("walker %d, step %zu, awaiting opcode %d of %u bytes on %s", lane,
		     walker->tally.steps, next->opcode, next->length, transport_name(transport));
		wc = asleep ? sleep_for_completion(end_of(*qp), *station)
			    : next_completion(end_of(*qp), station->cq);
		pay(&wc);
	}
}

void post_late_receives(struct flow *flow)
{
	for (int i = 0; i < flow->late_count; i++)
		OK(try_post_recv(flow->to, flow->late[i].id, flow->late[i].pieces,
				 flow->late[i].count));
	flow->late_count = 0;
}

void settle(struct flow *flow)
{
	bool asleep = one_in(3), receives_first = one_in(2);

	if (!flow->busy)
		return;
	post_late_receives(flow);
	if (receives_first && !flow->link->broken)
		collect(&flow->receives, flow->to, asleep);
	collect(&flow->sends, flow->from, asleep);
	/* After a local fault the receiver knows nothing, and its receives must be flushed. */
	if (flow->link->broken)
		qp_force(flow->to, IBV_QPS_ERR);
	collect(&flow->receives, flow->to, asleep);
	for (int i = 0; i < flow->undefined_count; i++) {
		fill(flow->undefined[i], 0);
		memset(shadow_of(&flow->remote, flow->undefined[i]), BLANK,
		       flow->undefined[i].length);
	}
	compare(&flow->local, "requester");
	compare(&flow->remote, "responder");
	flow->undefined_count = 0;
	flow->local.used = flow->remote.used = 0;
	flow->busy = false;
}

void settle_link(struct link *link)
{
	for (int i = 0; i < link->flow_count; i++)
		settle(&link->flows[i]);
}
