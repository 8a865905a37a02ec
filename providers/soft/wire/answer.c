// SPDX-License-Identifier: BSD-2-Clause
/* The responder on the wire: order, duplicates and answers. respond() does the work itself. */
#include "providers/soft/wire/wire.h"

/* Of a longer read, the rest follows after others have had their turn. */
#define READ_BYTES_PER_TURN (256 << 10)
#define LONGEST_READ (1U << 31)

static uint8_t *answer_with(struct flow *flow, struct frame frame)
{
	frame.msn = flow->in.msn;
	frame.syndrome = frame.syndrome ?: SYNDROME_ACK;
	return output_to_peer(flow->qp, &frame);
}

static void answer_plainly(struct flow *flow, unsigned int opcode, uint32_t psn, uint8_t syndrome)
{
	answer_with(flow, (struct frame){ .opcode = opcode,
					  .flags = PACKET_WHOLE,
					  .psn = psn,
					  .syndrome = syndrome });
}

static void owe(struct flow *flow)
{
	if (list_empty(&flow->in.debt))
		list_append(&flow->qp->node->wire->debtors, &flow->in.debt);
}

void inbound_pay(struct flow *flow)
{
	if (list_empty(&flow->in.debt))
		return;
	list_remove(&flow->in.debt);
	answer_plainly(flow, FRAME_ACK, psn_add(expected_psn(flow->qp), -1), SYNDROME_ACK);
}

/* Copies the next @length bytes of the read to the staging area. The key may have gone since. */
static bool stage(struct flow *flow, uint32_t length)
{
	const struct remainder *read = &flow->in.read;
	struct qp *qp = flow->qp;
	const struct key *key = key_find(qp->node->directory, read->rkey, qp->pd,
					 IBV_ACCESS_REMOTE_READ, read->address, length);

	return key && (!key->qp_num || key->qp_num == qp->number) &&
	       qp->access & IBV_ACCESS_REMOTE_READ && qp->max_dest_reads &&
	       copy_carefully(qp->node, qp->node->spool->staging, key_host(key, read->address),
			      length);
}

static COLD void refuse_read(struct flow *flow)
{
	struct qp *qp = flow->qp;

	anyverbs_qp_error(&qp->base.ibv, IBV_WC_REM_ACCESS_ERR,
			  "refused IBV_WR_RDMA_READ from QP %u: the memory at remote_addr %#llx is "
			  "not mapped, or rkey %#x no longer covers it",
			  qp->dest_qp_num, (unsigned long long)flow->in.read.address,
			  flow->in.read.rkey);
	answer_plainly(flow, FRAME_ACK, flow->in.read_psn, SYNDROME_ACCESS);
	flow->in.read.length = 0;
	qp_raise(qp, IBV_EVENT_QP_ACCESS_ERR);
	qp_fail(qp);
}

static void serve_read(struct flow *flow, uint32_t most)
{
	struct spool *spool = flow->qp->node->spool;
	uint32_t mtu = mtu_bytes(flow->qp->mtu);
	struct inbound *in = &flow->in;

	for (uint32_t sent = 0, staged; in->read.length && sent < most; sent += staged) {
		staged = min(in->read.length, sizeof(spool->staging));
		if (!stage(flow, staged)) {
			refuse_read(flow);
			return;
		}
		for (uint32_t at = 0; at < staged; at += mtu) {
			struct frame frame = { .opcode = FRAME_READ_RESPONSE,
					       .psn = in->read_psn,
					       .length = min(staged - at, mtu) };

			in->read.length -= frame.length;
			frame.flags = (in->read_begun ? 0 : PACKET_FIRST) |
				      (in->read.length ? 0 : PACKET_LAST);
			memcpy(answer_with(flow, frame), spool->staging + at, frame.length);
			in->read_psn = psn_add(in->read_psn, 1);
			in->read_begun = true;
		}
		in->read.address += staged;
	}
	if (in->read.length)
		timer_start(flow->qp->node, &in->timer, 0);
}

static void go_on_reading(struct node *node, struct timer *timer)
{
	struct flow *flow = container_of(timer, struct flow, in.timer);

	if (flow->qp->state != IBV_QPS_ERR)
		serve_read(flow, READ_BYTES_PER_TURN);
	output_flush(node->wire);
}

static void begin_read(struct flow *flow, const struct frame *frame)
{
	struct inbound *in = &flow->in;

	in->read = (struct remainder){ frame->address, frame->rkey, frame->total };
	in->read_psn = frame->psn;
	in->read_begun = false;
	if (frame->total)
		serve_read(flow, READ_BYTES_PER_TURN);
	else
		answer_plainly(flow, FRAME_READ_RESPONSE, frame->psn, SYNDROME_ACK);
}

/* From the record, so that an atomic runs once however often it is asked for. */
static void answer_atomic(struct flow *flow, uint32_t psn)
{
	const struct inbound *in = &flow->in;

	for (uint64_t age = 1; age <= min(in->atomics, MAX_READS); age++) {
		uint32_t index = (in->atomics - age) % MAX_READS;

		if (in->results[index].psn != psn)
			continue;
		answer_with(flow, (struct frame){ .opcode = FRAME_ATOMIC_ACK,
						  .flags = PACKET_WHOLE,
						  .psn = psn,
						  .operands = { in->results[index].original } });
		return;
	}
}

/* For a request that has been carried out, just now or earlier. */
static void answer_request(struct flow *flow, const struct frame *frame)
{
	if (frame->opcode == IBV_WR_RDMA_READ)
		begin_read(flow, frame);
	else if (opcode_in(frame->opcode, ATOMIC_OPCODES))
		answer_atomic(flow, frame->psn);
	else if (frame->opcode == IBV_WR_FLUSH || frame->opcode == IBV_WR_ATOMIC_WRITE)
		answer_plainly(flow, FRAME_READ_RESPONSE, frame->psn, SYNDROME_ACK);
	else if (frame->wants_ack || frame->flags & PACKET_LAST)
		owe(flow);
}

static void take_out_of_order(struct flow *flow, const struct frame *frame)
{
	uint32_t expected = expected_psn(flow->qp), ahead = psn_distance(expected, frame->psn);
	struct inbound *in = &flow->in;

	if (ahead > PSN_MASK / 2) {
		if (frame->opcode != IBV_WR_RDMA_READ ||
		    packets_for(frame->total, flow->qp->mtu) <= psn_distance(frame->psn, expected))
			answer_request(flow, frame);
		return;
	}
	/* One NAK for each pass that the requester makes over the gap. */
	if (!in->complained || ahead < psn_distance(expected, in->stray_psn)) {
		list_remove(&in->debt);
		answer_plainly(flow, FRAME_ACK, expected, SYNDROME_SEQUENCE);
	}
	in->complained = true;
	in->stray_psn = frame->psn;
}

/* The sender's MTU, as far as the length of one packet shows it. */
static unsigned int apparent_mtu(const struct qp *qp, const struct frame *frame)
{
	unsigned int mtu = frame->flags & PACKET_LAST ? qp->mtu : IBV_MTU_256;

	while (mtu_bytes(mtu) < frame->length)
		mtu++;
	return mtu;
}

/* Only the first packet of a write says where it goes. Returns false if the lengths disagree. */
static bool place_write(struct flow *flow, const struct frame *frame, struct packet *packet)
{
	const struct remainder *write = &flow->in.write;
	const struct arrival *arrival = &flow->qp->arrival;

	if (!(frame->flags & PACKET_FIRST)) {
		/* respond() deals with a packet that continues nothing. */
		if (!arrival->active || !opcode_in(arrival->opcode, WRITE_OPCODES) ||
		    frame->psn != expected_psn(flow->qp))
			return true;
		packet->remote.address = write->address;
		packet->remote.rkey = write->rkey;
		packet->remote.remaining = write->length;
	}
	return frame->flags & PACKET_LAST ? frame->length == packet->remote.remaining
					  : frame->length < packet->remote.remaining;
}

static void note_done(struct flow *flow, const struct frame *frame, const struct packet *packet,
		      uint64_t original)
{
	struct inbound *in = &flow->in;
	struct qp *qp = flow->qp;

	in->complained = false;
	in->msn += !!(frame->flags & PACKET_LAST);
	in->heard |= opcode_in(frame->opcode, SEND_OPCODES | OPCODE_BIT(RDMA_WRITE_WITH_IMM));
	if (opcode_in(frame->opcode, WRITE_OPCODES)) {
		in->write = (struct remainder){ packet->remote.address + frame->length,
						packet->remote.rkey,
						packet->remote.remaining - frame->length };
	} else if (opcode_in(frame->opcode, ATOMIC_OPCODES)) {
		in->results[in->atomics % MAX_READS].psn = frame->psn;
		in->results[in->atomics++ % MAX_READS].original = original;
	} else if (frame->opcode == IBV_WR_RDMA_READ) {
		/* respond() has only checked it. */
		atomic_store_explicit(&qp->gate->psn, psn_after(frame->psn, frame->total, qp->mtu),
				      memory_order_relaxed);
		qp->counters.received_bytes += frame->total;
	}
}

bool inbound_take_request(struct flow *flow, const struct frame *frame, uint32_t packets)
{
	bool atomic = opcode_in(frame->opcode, ATOMIC_OPCODES);
	struct qp *qp = flow->qp;
	struct packet packet = {
		.opcode = frame->opcode,
		.flags = frame->flags,
		.transport = frame->transport,
		.mtu = packets > 1 ? qp->mtu : apparent_mtu(qp, frame),
		.psn = frame->psn,
		.length = atomic ? 8 : frame->length,
		.immediate = frame->immediate,
		.remote = { frame->address,
			    frame->rkey,
			    frame->total,
			    { frame->operands[0], frame->operands[1] } },
	};
	uint64_t original = 0;
	uint32_t answer;

	if (frame->opcode == IBV_WR_RDMA_READ &&
	    (frame->total > LONGEST_READ || packets_for(frame->total, qp->mtu) > PSN_MASK / 2))
		return false;
	if (is_reliable(qp) && unlikely(frame->psn != expected_psn(qp))) {
		take_out_of_order(flow, frame);
		return true;
	}
	/* Answers keep their order, and a read must not see what follows it. */
	if (unlikely(flow->in.read.length))
		serve_read(flow, UINT32_MAX);
	if (opcode_in(frame->opcode, WRITE_OPCODES) && !place_write(flow, frame, &packet))
		return false;
	if (frame->opcode == IBV_WR_ATOMIC_WRITE)
		memcpy(packet.remote.operands, frame->payload, 8);
	answer = respond(qp, &packet, qp->dest_qp_num, atomic ? (void *)&original : frame->payload);
	if (likely(!answer)) {
		note_done(flow, frame, &packet, original);
		/* An answer of its own acknowledges what came before it too. */
		if (!opcode_in(frame->opcode, SEND_OPCODES | WRITE_OPCODES))
			list_remove(&flow->in.debt);
		if (is_reliable(qp))
			answer_request(flow, frame);
	} else if (is_reliable(qp) && syndrome_of(answer) >= 0) {
		list_remove(&flow->in.debt);
		answer_plainly(flow, FRAME_ACK, frame->psn, syndrome_of(answer));
		/* What is already on its way behind this packet needs no NAK of its own. */
		flow->in.complained = true;
		flow->in.stray_psn = frame->psn;
	}
	return true;
}

void inbound_take_datagram(struct qp *qp, const struct envelope *envelope,
			   const struct frame *frame)
{
	uint8_t *staging = qp->node->spool->staging;
	const struct path path = { .gid = envelope->destination,
				   .flow_label = envelope->flow_label,
				   .hop_limit = envelope->hop_limit,
				   .traffic_class = envelope->traffic_class };
	const struct packet packet = { .opcode = frame->opcode,
				       .flags = frame->flags,
				       .transport = IBV_QPT_UD,
				       .length = GRH_BYTES + frame->length,
				       .immediate = frame->immediate,
				       .datagram.qkey = frame->qkey };

	grh_build(staging, &envelope->source, &path, frame->length);
	memcpy(staging + GRH_BYTES, frame->payload, frame->length);
	respond(qp, &packet, frame->source_qp, staging);
}

void inbound_init(struct flow *flow)
{
	list_init(&flow->in.debt);
	timer_init(&flow->in.timer, go_on_reading);
}
