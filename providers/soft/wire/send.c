// SPDX-License-Identifier: BSD-2-Clause
/*
 * The requester on the wire. After a loss, RC goes back to the oldest packet that is not
 * acknowledged, and halves its window. It probes after a few round trips of silence; only silence
 * that lasts the QP's timeout counts against retry_cnt.
 */
#include <stdio.h>

#include "providers/soft/wire/wire.h"

#define FIRST_WINDOW 32
#define LEAST_WINDOW 4
#define MOST_WINDOW 256
#define PACKETS_PER_ACK 16
/* A longer read is asked for in parts, so that the window governs what comes back too. */
#define READ_PART_PACKETS 32
#define LEAST_PROBE_DELAY (500 * MICROSECOND)
#define FIRST_ROUND_TRIP (5 * MILLISECOND)
/* 67 ms. The peer is a process, and may have to wait for a processor. */
#define LEAST_TIMEOUT 14

/* A plain acknowledgement does not complete these. */
#define ANSWERED_OPCODES (FETCH_OPCODES | OPCODE_BIT(FLUSH) | OPCODE_BIT(ATOMIC_WRITE))
#define PAYLOAD_OPCODES (SEND_OPCODES | WRITE_OPCODES)

static uint32_t psns_of(const struct qp *qp, const struct send_wqe *wqe)
{
	return wqe->opcode == IBV_WR_FLUSH ? 1 : packets_for(wqe->length, qp->mtu);
}

static struct frame frame_of(const struct send_wqe *wqe, uint32_t psn)
{
	return (struct frame){
		.opcode = wqe->opcode,
		.flags = PACKET_WHOLE,
		.psn = psn,
		.immediate = wqe->immediate,
	};
}

static bool fill(struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
		 const struct frame *frame, uint8_t *payload)
{
	if (likely(send_gather(qp, wqe, offset, frame->length, payload)))
		return true;
	output_retract(qp->node->wire, frame);
	return false;
}

/* Sends the packet at @position of @wqe. Returns the PSNs that it takes, or 0 for bad memory. */
static uint32_t emit(struct qp *qp, const struct send_wqe *wqe, uint32_t position, bool wants_ack)
{
	uint32_t mtu = mtu_bytes(qp->mtu), offset = position * mtu, left = wqe->length - offset;
	struct frame frame = frame_of(wqe, psn_add(wqe->psn, position));

	frame.address = wqe->remote.address + offset;
	frame.rkey = wqe->remote.rkey;
	frame.total = left;
	frame.wants_ack = is_reliable(qp);
	if (opcode_in(wqe->opcode, PAYLOAD_OPCODES)) {
		frame.length = min(left, mtu);
		frame.flags = (position ? 0 : PACKET_FIRST) | (left <= mtu ? PACKET_LAST : 0);
		if (left <= mtu && wqe->flags & IBV_SEND_SOLICITED &&
		    wqe->opcode != IBV_WR_RDMA_WRITE)
			frame.flags |= PACKET_SOLICITED;
		frame.wants_ack &= wants_ack || left <= mtu || !(frame.psn % PACKETS_PER_ACK);
		return fill(qp, wqe, offset, &frame, output_to_peer(qp, &frame));
	}
	if (wqe->opcode == IBV_WR_RDMA_READ) {
		/* A repeated request must end where the first did. */
		frame.total = min(left, (READ_PART_PACKETS - position % READ_PART_PACKETS) * mtu);
		output_to_peer(qp, &frame);
		return packets_for(frame.total, qp->mtu);
	}
	memcpy(frame.operands, wqe->remote.operands, sizeof(frame.operands));
	frame.length = wqe->opcode == IBV_WR_ATOMIC_WRITE ? 8 : 0;
	memcpy(output_to_peer(qp, &frame), frame.operands, frame.length);
	return 1;
}

static void transmit_datagram(struct qp *qp, const struct send_wqe *wqe)
{
	struct route route = route_of(qp->node, &wqe->datagram.path, wqe->datagram.qp_num);
	struct frame frame = frame_of(wqe, qp->sq.psn);

	frame.transport = IBV_QPT_UD;
	frame.flags |= wqe->flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0;
	frame.qp_num = route.qp_num;
	frame.qkey = datagram_qkey(qp, wqe);
	frame.source_qp = qp == qp->node->manager ? MANAGER_QP : qp->number;
	frame.length = wqe->length;
	if (!fill(qp, wqe, 0, &frame, output_add(qp->node->wire, &route, &frame))) {
		send_fail(qp, IBV_WC_LOC_PROT_ERR);
		return;
	}
	qp->sq.psn = psn_add(qp->sq.psn, 1);
	send_advance(qp);
	send_complete(qp);
}

static uint32_t in_flight(const struct flow *flow)
{
	return flow->out.running ? psn_distance(flow->out.oldest, flow->qp->sq.psn) : 0;
}

/* How many more packets the window takes. */
static uint32_t room(const struct outbound *out)
{
	uint32_t used = psn_distance(out->oldest, out->cursor);

	return out->window - min(used, out->window);
}

static uint64_t attempt_ends(const struct flow *flow)
{
	unsigned int timeout = flow->qp->timeout;

	/* A timeout of 0 waits for ever. */
	return timeout ? flow->out.attempt_at + (UINT64_C(4096) << max(timeout, LEAST_TIMEOUT))
		       : NEVER;
}

/* The timer is moved only to make it earlier. When it expires early, it is set again. */
static void set_timer(struct flow *flow, uint64_t now)
{
	struct outbound *out = &flow->out;
	uint64_t deadline = min(out->probe_at, attempt_ends(flow));

	if (list_empty(&out->timer.node) || deadline < out->timer.deadline)
		timer_start(flow->qp->node, &out->timer, deadline - min(now, deadline));
}

static void plan_probe(struct flow *flow, uint64_t now)
{
	struct outbound *out = &flow->out;
	uint64_t delay = LEAST_PROBE_DELAY + 3 * (out->round_trip ?: FIRST_ROUND_TRIP);

	out->probe_at = now + min(delay << out->backoff, SECOND);
	set_timer(flow, now);
}

static void start_waiting(struct flow *flow, uint64_t now)
{
	flow->out.attempt_at = now;
	flow->out.backoff = 0;
	plan_probe(flow, now);
}

/* Whether the window, and the limit on reads, let the next new packet of @wqe go. */
static bool admit(struct flow *flow, const struct send_wqe *wqe)
{
	struct outbound *out = &flow->out;
	const struct qp *qp = flow->qp;

	if (!out->running) {
		out->oldest = out->cursor = qp->sq.psn;
		/* After an RNR wait, answers to the earlier try may still come. */
		if (!out->begun)
			out->furthest = out->oldest;
		out->running = out->begun = true;
	}
	if (out->cursor != qp->sq.psn || !room(out))
		return false;
	return !opcode_in(wqe->opcode, ANSWERED_OPCODES) || out->reads < max(qp->max_reads, 1);
}

/* Filling each small gap in the window would cut long messages into ever shorter trains. */
static bool is_sliver(const struct flow *flow, uint32_t packets)
{
	const struct outbound *out = &flow->out;

	return in_flight(flow) && room(out) < min(min(packets, PACKETS_PER_ACK), out->window / 4);
}

static void note_sent(struct flow *flow, const struct send_wqe *wqe, uint32_t psn)
{
	struct outbound *out = &flow->out;

	out->reads += opcode_in(wqe->opcode, ANSWERED_OPCODES);
	out->cursor = flow->qp->sq.psn;
	if (psn_distance(out->oldest, out->furthest) < in_flight(flow))
		out->furthest = out->cursor;
	if (psn != out->oldest && out->timed_at)
		return;
	out->timed_psn = psn;
	out->timed_at = clock_now();
	if (psn == out->oldest)
		start_waiting(flow, out->timed_at);
}

static bool transmit_connected(struct qp *qp, struct send_wqe *wqe)
{
	struct send_queue *sq = &qp->sq;
	uint32_t mtu = mtu_bytes(qp->mtu), position = sq->offset / mtu;
	struct flow *flow = qp->flow;
	bool reliable = is_reliable(qp);

	if (reliable && is_sliver(flow, psns_of(qp, wqe) - position))
		return false;
	while (position < psns_of(qp, wqe)) {
		uint32_t psn = sq->psn, taken;

		if (reliable && !admit(flow, wqe))
			return false;
		if (!position)
			wqe->psn = psn;
		taken = emit(qp, wqe, position, room(&flow->out) == 1);
		if (unlikely(!taken)) {
			send_fail(qp, IBV_WC_LOC_PROT_ERR);
			return true;
		}
		position += taken;
		sq->offset = position * mtu;
		sq->psn = psn_add(psn, taken);
		if (reliable)
			note_sent(flow, wqe, psn);
	}
	send_advance(qp);
	if (!reliable)
		send_complete(qp);
	return true;
}

/* Whether send_run() is sure to bring the next request here at once. */
static bool more_follows(const struct qp *qp)
{
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.next);

	return qp->sq.next != qp->sq.tail && qp->state == IBV_QPS_RTS && !qp->paused &&
	       !qp->node->faults && !wqe->status && !(wqe->flags & IBV_SEND_FENCE) &&
	       !opcode_in(wqe->opcode, LOCAL_OPCODES) && qp->flow;
}

bool outbound_transmit(struct qp *qp, struct send_wqe *wqe)
{
	struct wire *wire = qp->node->wire;
	struct flow *flow = qp->flow;
	bool done = true;

	if (flow)
		done = transmit_connected(qp, wqe);
	else
		transmit_datagram(qp, wqe);
	input_expect(wire);
	if (done && more_follows(qp))
		return true;
	if (flow && flow->in.heard) {
		flow->in.heard = false;
		flow->in.replies = true;
		inbound_pay(flow);
	}
	output_flush(wire);
	return done;
}

/* Sends again what the window allows, and then what is new. */
static void pump(struct flow *flow)
{
	struct outbound *out = &flow->out;
	struct qp *qp = flow->qp;

	while (out->running && out->cursor != qp->sq.psn && room(out)) {
		const struct send_wqe *wqe = send_wqe_at(&qp->sq, out->cursor_index);
		uint32_t position = psn_distance(wqe->psn, out->cursor), taken;

		if (position >= psns_of(qp, wqe)) {
			out->cursor_index++;
			continue;
		}
		taken = emit(qp, wqe, position, room(out) == 1);
		if (unlikely(!taken)) {
			if (out->cursor_index == qp->sq.done)
				send_fail_oldest(qp, IBV_WC_LOC_PROT_ERR);
			return;
		}
		out->cursor = psn_add(out->cursor, taken);
	}
	send_run(qp);
}

static void go_back(struct flow *flow)
{
	struct outbound *out = &flow->out;

	if (!out->recovering)
		out->window = out->threshold = max(out->window / 2, LEAST_WINDOW);
	out->recovering = true;
	out->cursor = out->oldest;
	out->cursor_index = flow->qp->sq.done;
	/* An acknowledgement could now be of either copy. */
	out->timed_at = 0;
	flow->qp->counters.retries++;
}

static void widen(struct outbound *out, uint32_t packets)
{
	if (out->window < out->threshold) {
		out->window = min(out->window + packets, out->threshold);
		return;
	}
	out->credit += packets;
	if (out->credit >= out->window) {
		out->credit = 0;
		out->window = min(out->window + 1, MOST_WINDOW);
	}
}

/* The next @packets, which are all the oldest request's, have arrived. */
static void advance(struct flow *flow, uint32_t packets)
{
	struct outbound *out = &flow->out;
	struct qp *qp = flow->qp;
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done);
	bool overtakes = psn_distance(out->oldest, out->cursor) <= packets;
	uint64_t now = clock_now();

	if (out->timed_at && psn_distance(out->oldest, out->timed_psn) < packets) {
		uint64_t sample = now - out->timed_at;

		/* It falls fast: a peer that once had to wait for a processor is not far away. */
		out->round_trip = !out->round_trip	     ? sample
				  : sample < out->round_trip ? (out->round_trip + sample) / 2
							     : (7 * out->round_trip + sample) / 8;
		out->timed_at = 0;
	}
	out->oldest = psn_add(out->oldest, packets);
	out->recovering = out->refused = false;
	qp->tries = 0;
	widen(out, packets);
	start_waiting(flow, now);
	if (psn_distance(wqe->psn, out->oldest) == psns_of(qp, wqe))
		send_complete(qp);
	if (overtakes) {
		out->cursor = out->oldest;
		out->cursor_index = qp->sq.done;
	}
}

/* All before @psn has arrived. Returns false if that shows that an answer was lost. */
static bool acknowledge(struct flow *flow, uint32_t psn)
{
	struct outbound *out = &flow->out;
	struct qp *qp = flow->qp;

	while (out->oldest != psn && in_flight(flow)) {
		const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done);
		uint32_t left = psns_of(qp, wqe) - psn_distance(wqe->psn, out->oldest);

		if (opcode_in(wqe->opcode, ANSWERED_OPCODES))
			return false;
		left = min(left, in_flight(flow));
		advance(flow, min(left, psn_distance(out->oldest, psn)));
	}
	return true;
}

/* @frame answers the oldest packet. */
static void take_result(struct flow *flow, const struct frame *frame)
{
	struct qp *qp = flow->qp;
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done);
	uint32_t position = psn_distance(wqe->psn, frame->psn), mtu = mtu_bytes(qp->mtu);
	bool atomic = opcode_in(wqe->opcode, ATOMIC_OPCODES);
	uint32_t due = wqe->opcode == IBV_WR_RDMA_READ ? min(wqe->length - position * mtu, mtu) : 0;

	if (!opcode_in(wqe->opcode, ANSWERED_OPCODES) ||
	    atomic != (frame->opcode == FRAME_ATOMIC_ACK) || frame->length != due) {
		anyverbs_qp_error(&qp->base.ibv, IBV_WC_BAD_RESP_ERR,
				  "QP %u at %s answered %s with the wrong kind of packet, or with "
				  "%u bytes for %u; is its path_mtu %s too?",
				  qp->dest_qp_num, anyverbs_gid_text(&qp->path.gid).text,
				  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode),
				  frame->length, due, anyverbs_name(ANYVERBS_NAMES_MTU, qp->mtu));
		send_fail_oldest(qp, IBV_WC_BAD_RESP_ERR);
		return;
	}
	if (atomic ? !send_scatter(qp, wqe, 0, 8, frame->operands)
		   : due && !send_scatter(qp, wqe, position * mtu, due, frame->payload)) {
		send_fail_oldest(qp, IBV_WC_LOC_PROT_ERR);
		return;
	}
	position++;
	flow->out.reads -= position == psns_of(qp, wqe) || !(position % READ_PART_PACKETS);
	advance(flow, 1);
}

static void take_refusal(struct flow *flow, uint8_t syndrome)
{
	struct qp *qp = flow->qp;

	if ((syndrome & SYNDROME_KIND) == SYNDROME_RNR)
		send_refused(qp, answer_of(VERDICT_NOT_READY, syndrome & ~SYNDROME_KIND));
	else if (syndrome == SYNDROME_SEQUENCE)
		go_back(flow);
	else if (syndrome == SYNDROME_ACCESS)
		send_refused(qp, VERDICT_ACCESS_ERROR);
	else if (syndrome == SYNDROME_OPERATION)
		send_refused(qp, VERDICT_OPERATION_ERROR);
	else
		send_refused(qp, VERDICT_INVALID_REQUEST);
}

void outbound_take_answer(struct flow *flow, const struct frame *frame)
{
	bool refusal = frame->opcode == FRAME_ACK && frame->syndrome & SYNDROME_KIND;
	bool plain = frame->opcode == FRAME_ACK && !refusal;
	struct outbound *out = &flow->out;

	if (!in_flight(flow))
		return;
	if (psn_distance(out->oldest, frame->psn) >= psn_distance(out->oldest, out->furthest)) {
		/* An old answer, or one to a packet that we never sent. */
		if (frame->syndrome == SYNDROME_SEQUENCE && frame->psn != out->furthest) {
			out->refused = true;
			out->refused_psn = frame->psn;
		}
		return;
	}
	if (!acknowledge(flow, psn_add(frame->psn, plain))) {
		if (!out->recovering)
			go_back(flow);
	} else if (refusal && in_flight(flow)) {
		take_refusal(flow, frame->syndrome);
	} else if (!plain && in_flight(flow)) {
		take_result(flow, frame);
	}
	pump(flow);
}

static COLD void give_up(struct flow *flow)
{
	struct qp *qp = flow->qp;
	int error = qp->node->wire->send_error;
	char cause[160] = "nothing came back; that QP is gone or not ready, or the network or a "
			  "firewall drops UDP port 4791";

	if (flow->out.refused)
		snprintf(cause, sizeof(cause),
			 "it expects PSN %u and got %u; its rq_psn must equal our sq_psn",
			 flow->out.refused_psn, flow->out.oldest);
	else if (error)
		snprintf(cause, sizeof(cause), "this host cannot send: %s", strerror(error));
	anyverbs_qp_error(&qp->base.ibv, IBV_WC_RETRY_EXC_ERR,
			  "QP %u at %s did not answer %u attempts (retry_cnt %u, timeout %u): %s",
			  qp->dest_qp_num, anyverbs_gid_text(&qp->path.gid).text, qp->tries,
			  qp->retry_count, qp->timeout, cause);
	send_fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
}

static void expired(struct node *node, struct timer *timer)
{
	struct flow *flow = container_of(timer, struct flow, out.timer);
	struct outbound *out = &flow->out;
	struct qp *qp = flow->qp;
	uint64_t now = clock_now();
	uint32_t window;

	/* It may be we who were kept waiting. */
	if (in_flight(flow) && now >= min(out->probe_at, attempt_ends(flow)))
		input_drain(node->wire);
	if (!in_flight(flow))
		return;
	if (now >= attempt_ends(flow)) {
		if (qp->tries++ >= qp->retry_count) {
			give_up(flow);
			return;
		}
		out->attempt_at = now;
	} else if (now < out->probe_at) {
		set_timer(flow, now);
		return;
	}
	/* One silence is more often a peer that waits for a processor than a loss. */
	window = out->backoff || out->recovering ? 0 : max(out->window, out->threshold);
	go_back(flow);
	out->threshold = window ?: out->threshold;
	out->window = LEAST_WINDOW;
	out->backoff = min(out->backoff + 1, 12);
	plan_probe(flow, now);
	pump(flow);
	output_flush(node->wire);
}

void outbound_forget(struct flow *flow)
{
	struct outbound *out = &flow->out;

	timer_stop(&out->timer);
	out->running = out->recovering = false;
	out->reads = 0;
	out->timed_at = 0;
}

void outbound_init(struct flow *flow)
{
	flow->out.window = FIRST_WINDOW;
	flow->out.threshold = MOST_WINDOW;
	timer_init(&flow->out.timer, expired);
}
