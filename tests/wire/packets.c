// SPDX-License-Identifier: BSD-2-Clause
/* Our packets against those that the kernel's rxe sent, from the file that is the argument. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "providers/soft/format/roce_packet.h"

#include <cmocka.h>

static struct sample {
	uint8_t bytes[400];
	uint8_t *roce;
	size_t size;
	struct ip_udp ip;
	uint16_t id;
} samples[6];

static void describe(struct sample *sample, size_t size)
{
	struct ip_udp *ip = &sample->ip;
	const uint8_t *bytes = sample->bytes;
	bool ipv4 = bytes[0] >> 4 == 4;

	sample->roce = sample->bytes + (ipv4 ? 20 : 40) + 8;
	sample->size = bytes + size - sample->roce;
	ip->source_port = sample->roce[-8] << 8 | sample->roce[-7];
	ip->hop_limit = bytes[ipv4 ? 8 : 7];
	if (ipv4) {
		ip->source = ip->destination = (union ibv_gid){ .raw = { [10] = 0xff, 0xff } };
		memcpy(&ip->source.raw[12], bytes + 12, 4);
		memcpy(&ip->destination.raw[12], bytes + 16, 4);
		sample->id = bytes[4] << 8 | bytes[5];
	} else {
		memcpy(&ip->source, bytes + 8, 16);
		memcpy(&ip->destination, bytes + 24, 16);
	}
}

static bool load(const char *name)
{
	FILE *file = fopen(name, "r");
	char line[2 * sizeof(samples->bytes)];
	int count = 0;

	while (file && count < 6 && fgets(line, sizeof(line), file)) {
		size_t size = strspn(line, "0123456789abcdef") / 2;

		for (size_t i = 0; i < size; i++)
			samples[count].bytes[i] =
				strtol((char[]){ line[2 * i], line[2 * i + 1], 0 }, NULL, 16);
		if (size)
			describe(&samples[count++], size);
	}
	return file && !fclose(file) && count == 6;
}

static struct roce_packet packet_in(struct sample *sample)
{
	struct roce_packet packet;

	assert_true(roce_packet_read(&packet, sample->roce, sample->size));
	return packet;
}

static void fields_are_read(void **state)
{
	struct roce_packet send = packet_in(&samples[0]), write = packet_in(&samples[1]);
	struct roce_packet ack = packet_in(&samples[2]), datagram = packet_in(&samples[3]);

	assert_true(send.opcode == IBV_WR_SEND && send.qp_num == 0x123 && send.psn == 500);
	assert_true(send.ack_request && send.length == 13 && send.payload[12] == 12);
	assert_true(write.opcode == IBV_WR_RDMA_WRITE && write.address == 0x1122334455667788);
	assert_true(write.rkey == 0xaabbccdd && write.dma_length == 16 && write.length == 16);
	assert_true(ack.opcode == OPCODE_ACK && ack.syndrome == AETH_ACK && ack.msn == 1);
	assert_true(datagram.transport == IBV_QPT_UD && datagram.qkey == 0x11111111);
	assert_true(datagram.source_qp == 0x2d && datagram.length == 10);
}

static void the_same_bytes_are_written(void **state)
{
	for (struct sample *sample = samples; sample < samples + 6; sample++) {
		struct roce_packet packet = packet_in(sample);
		uint8_t bytes[sizeof(sample->bytes)];
		size_t front = ip_udp_write(&sample->ip, sample->id, sample->size, bytes);

		assert_int_equal(roce_packet_size(&packet), sample->size);
		memcpy(roce_packet_write(&packet, bytes + front), packet.payload, packet.length);
		icrc_write(&sample->ip, sample->id, bytes + front, sample->size);
		assert_memory_equal(bytes, sample->bytes, front + sample->size);
	}
}

static void the_identification_is_recovered(void **state)
{
	for (struct sample *sample = samples; sample < samples + 6; sample++)
		assert_int_equal(icrc_check(&sample->ip, 0, sample->roce, sample->size),
				 sample->id);
}

/* Byte 4 is the one that switches may change. */
static void a_flipped_bit_is_noticed(void **state)
{
	for (struct sample *sample = samples; sample < samples + 6; sample++) {
		for (size_t bit = 0; bit < 8 * sample->size; bit++) {
			sample->roce[bit / 8] ^= 1 << bit % 8;
			assert_int_equal(icrc_check(&sample->ip, 0, sample->roce, sample->size),
					 bit / 8 == 4 ? sample->id : -1);
			sample->roce[bit / 8] ^= 1 << bit % 8;
		}
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fields_are_read),
		cmocka_unit_test(the_same_bytes_are_written),
		cmocka_unit_test(the_identification_is_recovered),
		cmocka_unit_test(a_flipped_bit_is_noticed),
	};

	if (argc != 2 || !load(argv[1])) {
		fputs("usage: wire_packets FILE, with six packets in it\n", stderr);
		return 2;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
