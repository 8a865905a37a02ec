// SPDX-License-Identifier: BSD-2-Clause
/* libFuzzer's target. Whatever a parser accepts must mean the same when it is written again. */
#include <stdlib.h>

#include "librdmacm/mad.h"
#include "providers/soft/format/roce_packet.h"

/* libFuzzer keeps the input that led to a signal. */
#define MUST_FAILED(file, line, text) abort()
#include "tests/harness/must.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_message(const uint8_t *bytes)
{
	uint8_t once[MAD_SIZE], twice[MAD_SIZE];
	union address source, destination;
	struct mad message;

	if (!mad_decode(bytes, &message))
		return;
	MUST(mad_private_size(message.kind) <= sizeof(message.private_data));
	if (mad_get_addresses(&message, &source, &destination))
		MUST(address_size(&source) && address_size(&destination));
	mad_encode(&message, once);
	MUST(mad_decode(once, &message));
	mad_encode(&message, twice);
	MUST(!memcmp(once, twice, MAD_SIZE));
}

static void try_packet(const struct roce_packet *packet, const uint8_t *bytes, size_t size)
{
	static const struct ip_udp ip = { .source.raw = { [10] = 0xff, 0xff },
					  .destination.raw = { [10] = 0xff, 0xff } };
	uint8_t *copy = malloc(size);
	struct roce_packet again;

	MUST(copy && packet->length <= ROCE_MAX_PAYLOAD && roce_packet_size(packet) == size);
	MUST(packet->payload > bytes &&
	     packet->payload + packet->length + ICRC_BYTES <= bytes + size);
	memcpy(roce_packet_write(packet, copy), packet->payload, packet->length);
	icrc_write(&ip, packet->psn, copy, size);
	MUST(icrc_check(&ip, 0, copy, size) == (uint16_t)packet->psn);
	MUST(roce_packet_read(&again, copy, size));
	MUST(again.opcode == packet->opcode && again.flags == packet->flags &&
	     again.psn == packet->psn && again.qp_num == packet->qp_num &&
	     again.address == packet->address && again.rkey == packet->rkey &&
	     again.dma_length == packet->dma_length && again.immediate == packet->immediate &&
	     again.srq_num == packet->srq_num && again.mtu == packet->mtu &&
	     again.becn == packet->becn && again.operands[0] == packet->operands[0] &&
	     again.length == packet->length);
	free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct roce_packet packet;

	/* We never write a CNP. */
	if (!roce_packet_read(&packet, (uint8_t *)data, size) || packet.opcode == OPCODE_CNP)
		return 0;
	try_packet(&packet, data, size);
	if (packet.length == MAD_SIZE)
		try_message(packet.payload);
	return 0;
}
