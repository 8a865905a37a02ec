// SPDX-License-Identifier: BSD-2-Clause
/* libFuzzer's target. Whatever a parser accepts must mean the same when it is written again. */
#include <stdlib.h>

#include "librdmacm/soft/mad.h"
#include "providers/soft/wire/roce.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void try_message(const uint8_t *bytes)
{
	uint8_t once[MAD_SIZE], twice[MAD_SIZE];
	union address source, destination;
	struct mad message;

	if (!mad_decode(bytes, &message))
		return;
	require(mad_private_size(message.kind) <= sizeof(message.private_data));
	if (mad_get_addresses(&message, &source, &destination))
		require(address_size(&source) && address_size(&destination));
	mad_encode(&message, once);
	require(mad_decode(once, &message));
	mad_encode(&message, twice);
	require(!memcmp(once, twice, MAD_SIZE));
}

static void try_frame(const struct frame *frame, const uint8_t *bytes, size_t size)
{
	static const struct envelope envelope = { .source.raw = { [10] = 0xff, 0xff },
						  .destination.raw = { [10] = 0xff, 0xff } };
	uint8_t *copy = malloc(size);
	struct frame again;

	require(copy && frame->length <= MOST_PAYLOAD && frame_size(frame) == size);
	require(frame->payload > bytes &&
		frame->payload + frame->length + ICRC_BYTES <= bytes + size);
	memcpy(frame_write(frame, copy), frame->payload, frame->length);
	icrc_seal(&envelope, frame->psn, copy, size);
	require(icrc_check(&envelope, 0, copy, size) == (uint16_t)frame->psn);
	require(frame_read(&again, copy, size));
	require(again.opcode == frame->opcode && again.flags == frame->flags &&
		again.psn == frame->psn && again.qp_num == frame->qp_num &&
		again.address == frame->address && again.rkey == frame->rkey &&
		again.total == frame->total && again.immediate == frame->immediate &&
		again.operands[0] == frame->operands[0] && again.length == frame->length);
	free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct frame frame;

	if (!frame_read(&frame, (uint8_t *)data, size))
		return 0;
	try_frame(&frame, data, size);
	if (frame.length == MAD_SIZE)
		try_message(frame.payload);
	return 0;
}
