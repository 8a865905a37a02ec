// SPDX-License-Identifier: BSD-2-Clause
/*
 * Sending ACKs, NAKs and the responses to reads and atomics. None overtakes an earlier one. A long
 * read goes a part at a time, and later requests are carried out meanwhile, as on a card.
 */
#include <stdlib.h>

#include "providers/soft/roce/roce.h"

#define READ_BYTES_PER_TURN (256 << 10)
/* For all QPs, between one sending of the lane's ACKs and the next. */
#define READ_BYTES_PER_LANE (4 * READ_BYTES_PER_TURN)
#define PROMPT_ANSWER (100 * MICROSECOND)

static uint8_t *add_response(struct roce_responder *in, struct roce_packet packet)
{
	const struct responder *transport = in->transport;
	struct route route = route_of(in->lane->lane->hca, in->path, transport->qpc->dest_qp_num);

	packet.transport = transport->type == IBV_QPT_RC ? IBV_QPT_RC : IBV_QPT_XRC_SEND;
	packet.qp_num = route.qp_num;
	packet.becn = in->lane->rx.congested;
	packet.msn = in->msn;
	packet.syndrome = packet.syndrome ?: AETH_ACK;
	return tx_add(in->lane, &route, &packet);
}

static void add_aeth(struct roce_responder *in, uint32_t psn, uint8_t syndrome)
{
	add_response(in, (struct roce_packet){ .opcode = OPCODE_ACK,
					       .flags = PACKET_ONLY,
					       .psn = psn,
					       .syndrome = syndrome });
}

static bool is_anything_due(const struct roce_responder *in)
{
	return in->due_psn != in->due_end;
}

/* An ACK names the last PSN that was taken, and a NAK the one that was not. */
static void acknowledge(struct roce_responder *in, uint8_t syndrome)
{
	list_remove(&in->delayed_ack);
	in->held_syndrome = 0;
	if (unlikely(is_anything_due(in)) && in->transport->qpc->state != IBV_QPS_ERR)
		in->held_syndrome = syndrome;
	else
		add_aeth(in, psn_add(responder_psn(in->transport), -(syndrome == AETH_ACK)),
			 syndrome);
}

void respond_with_nak(struct roce_responder *in, uint8_t syndrome)
{
	acknowledge(in, syndrome);
}

void respond_with_ack(struct roce_responder *in)
{
	if (list_empty(&in->delayed_ack))
		list_append(&in->lane->delayed_acks, &in->delayed_ack);
	else /* more has come before any reply, or the requester is asking again */
		in->ack_waits = ACKS_ALL;
}

/*
 * A program that answers writes spins on its memory, and only the service thread can place one
 * then. If the ACK comes with the answer, the peer's poll for its own completion places that.
 */
void roce_add_ack_to_reply(struct roce_responder *in)
{
	if (in->written_at && clock_now() - in->written_at < PROMPT_ANSWER)
		in->ack_waits = ACKS_AFTER_WAKEUP;
	else if (in->received)
		in->ack_waits = ACKS_AFTER_POLL;
	else if (!in->written_at)
		return;
	in->received = false;
	in->written_at = 0;
	if (!list_empty(&in->delayed_ack))
		acknowledge(in, AETH_ACK);
}

void roce_flush_acks(struct roce_lane *lane, enum ack_flush when)
{
	struct roce_responder *in, *following;

	list_for_each_safe(in, following, &lane->delayed_acks, delayed_ack) {
		if (when && when <= in->ack_waits)
			continue;
		in->ack_waits = ACKS_ALL;
		acknowledge(in, AETH_ACK);
	}
	tx_flush(lane);
	lane->read_bytes = 0;
}

static struct responder_resource *resource_at(const struct roce_responder *in, uint64_t index)
{
	return &in->resources[index % MAX_RD_ATOMIC];
}

static uint32_t psns_of(const struct responder_resource *resource)
{
	return packets_for(resource->length, resource->mtu);
}

/* Returns false, with a NAK sent, if the key has gone since the request was accepted. */
static bool stage(struct roce_responder *in, const struct responder_resource *read, uint32_t offset,
		  uint32_t length)
{
	uint8_t *staging = in->lane->buffers->staging;
	/* The program may well have deregistered what a late duplicate asks for. */
	uint32_t response = responder_read(in->transport, in->lane->lane, read->pd, read->rkey,
					   read->address + offset, length, staging, read->answered);

	if (unlikely(response))
		add_aeth(in, in->due_psn, aeth_syndrome(response));
	return !response;
}

/* Sends up to @count packets from @position on. Returns how many are done with. */
static uint32_t add_read_responses(struct roce_responder *in, const struct responder_resource *read,
				   uint32_t position, uint32_t count)
{
	uint32_t mtu = mtu_bytes(read->mtu), offset = position * mtu;
	uint32_t now = min(count, sizeof(in->lane->buffers->staging) / mtu);
	uint32_t length = min(read->length - offset, now * mtu);

	if (length && !stage(in, read, offset, length))
		return count;
	for (uint32_t i = 0; i < now; i++) {
		struct roce_packet packet = { .opcode = OPCODE_READ_RESPONSE,
					      .psn = psn_add(in->due_psn, i),
					      .length = min(length - i * mtu, mtu) };

		packet.flags = (!i && (!position || in->due_is_first) ? PACKET_FIRST : 0) |
			       (i + 1 == count ? PACKET_LAST : 0);
		memcpy(add_response(in, packet), in->lane->buffers->staging + i * mtu,
		       packet.length);
	}
	in->lane->read_bytes += length;
	return now;
}

static void add_next_responses(struct roce_responder *in)
{
	struct responder_resource *resource = resource_at(in, in->due_resource);
	uint32_t position = psn_distance(resource->psn, in->due_psn);
	uint32_t count = min(psns_of(resource) - position, psn_distance(in->due_psn, in->due_end));

	if (opcode_in(resource->opcode, ATOMIC_OPCODES))
		add_response(in, (struct roce_packet){ .opcode = OPCODE_ATOMIC_ACK,
						       .flags = PACKET_ONLY,
						       .psn = resource->psn,
						       .operands = { resource->address } });
	else
		count = add_read_responses(in, resource, position, count);
	in->due_is_first = false;
	in->due_psn = psn_add(in->due_psn, count);
	if (position + count < psns_of(resource))
		return;
	resource->answered = true;
	if (is_anything_due(in))
		in->due_psn = resource_at(in, ++in->due_resource)->psn;
}

static void send_what_is_due(struct roce_responder *in)
{
	uint32_t limit = min(in->lane->read_bytes + READ_BYTES_PER_TURN, READ_BYTES_PER_LANE);

	while (is_anything_due(in) && in->lane->read_bytes < limit) {
		if (in->transport->qpc->state == IBV_QPS_ERR) {
			in->due_psn = in->due_end;
			in->held_syndrome = 0;
			return;
		}
		add_next_responses(in);
	}
	if (is_anything_due(in))
		timer_start(in->lane->lane, &in->timer, 0);
	else if (in->held_syndrome)
		acknowledge(in, in->held_syndrome);
}

void response_timer_expired(struct lane *lane, struct timer *timer)
{
	struct roce_responder *in = container_of(timer, struct roce_responder, timer);

	in->lane->read_bytes = 0;
	send_what_is_due(in);
	tx_flush(in->lane);
}

/* Makes @count responses due, from @psn of the resource @index on. */
static void respond(struct roce_responder *in, uint64_t index, uint32_t psn, uint32_t count)
{
	bool busy = is_anything_due(in);

	/* A requester that has gone back will ask for all later ones again. */
	if (!busy || index <= in->due_resource) {
		in->due_resource = index;
		in->due_psn = psn;
		in->due_is_first = true;
	}
	in->due_end = psn_add(psn, count);
	if (!busy)
		send_what_is_due(in);
}

struct responder_resource *response_reserve(struct roce_responder *in)
{
	if (!in->resources)
		in->resources = calloc(MAX_RD_ATOMIC, sizeof(*in->resources));
	if (!in->resources ||
	    (is_anything_due(in) && in->resource_count - in->due_resource == MAX_RD_ATOMIC))
		return NULL;
	return resource_at(in, in->resource_count);
}

void respond_to_new(struct roce_responder *in)
{
	const struct responder_resource *resource = resource_at(in, in->resource_count);

	/* Its response acknowledges what came before it too. */
	list_remove(&in->delayed_ack);
	respond(in, in->resource_count++, resource->psn, psns_of(resource));
}

void respond_to_duplicate(struct roce_responder *in, const struct roce_packet *packet)
{
	for (uint64_t age = 1; age <= min(in->resource_count, MAX_RD_ATOMIC); age++) {
		const struct responder_resource *resource =
			resource_at(in, in->resource_count - age);
		uint32_t position = psn_distance(resource->psn, packet->psn);
		uint32_t asked = packet->opcode == IBV_WR_RDMA_READ
					 ? packets_for(packet->dma_length, resource->mtu)
					 : 1;

		if (position >= psns_of(resource))
			continue;
		if (resource->opcode == packet->opcode && asked)
			respond(in, in->resource_count - age, packet->psn,
				min(asked, psns_of(resource) - position));
		return;
	}
}
