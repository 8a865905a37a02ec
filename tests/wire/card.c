// SPDX-License-Identifier: BSD-2-Clause
/* A peer that is not soft0. The far host plays an adapter, packet by packet, on a plain socket. */
#include <arpa/inet.h>

#include <infiniband/anyverbs.h>

/* The harness has a function of this name too. */
#define mtu_bytes bytes_of_mtu
#include "providers/soft/format/roce_packet.h"
#undef mtu_bytes
#include "tests/conformance/harness/suite.h"

#define CARD_QP_NUM 0x11
#define MTU 1024

static int card;
static struct qp own;

static REMOTE(int, open_card, int, size)
{
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = htons(ROCE_PORT) };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	OK(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size)));
	OK(bind(fd, (struct sockaddr *)&name, sizeof(name)));
	return fd;
}

static REMOTE(int, send_from_card, int, fd, union ibv_gid, to, struct roce_packet, packet)
{
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = htons(ROCE_PORT) };
	struct ip_udp ip = { end->gid, to, .source_port = ROCE_PORT };
	bool cnp = packet.opcode == OPCODE_CNP;
	uint8_t bytes[64] = { 0 };
	size_t size;

	/* The BTH and 16 bytes of zeros. */
	packet.opcode = cnp ? IBV_WR_RDMA_READ : packet.opcode;
	size = roce_packet_size(&packet);
	memset(roce_packet_write(&packet, bytes), 1, packet.length);
	bytes[0] = cnp ? BTH_OPCODE_CNP : bytes[0];
	icrc_write(&ip, 0, bytes, size);
	memcpy(&name.sin_addr, &to.raw[12], 4);
	return sendto(fd, bytes, size, 0, (struct sockaddr *)&name, sizeof(name)) < 0;
}

static REMOTE(struct roce_packet, receive_at_card, int, fd)
{
	uint8_t bytes[2 * MTU];
	struct roce_packet packet;

	MUST(readable_by(fd, deadline()));
	MUST(roce_packet_read(&packet, bytes, recv(fd, bytes, sizeof(bytes), 0)));
	packet.payload = NULL;
	return packet;
}

static void start(void)
{
	struct qp peer = { .side = 1, .number = CARD_QP_NUM };

	card = open_card(far, 4 << 20);
	plan.mtu = IBV_MTU_1024;
	plan.send_psn = plan.recv_psn = 0;
	plan.timeout = 22;
	own = qp_new(near);
	qp_advance(&own, &peer, IBV_QPS_RTS);
}

static void card_send(struct roce_packet packet)
{
	packet.transport = IBV_QPT_RC;
	packet.flags = PACKET_ONLY;
	packet.qp_num = own.number;
	packet.ack_request = packet.opcode < OPCODE_ACK;
	OK(send_from_card(far, card, near->gid, packet));
}

static void card_rdma(enum ibv_wr_opcode opcode, uint32_t psn, struct buffer remote)
{
	card_send(
		(struct roce_packet){ .opcode = opcode,
				      .psn = psn,
				      .address = remote.address,
				      .rkey = remote.rkey,
				      .dma_length = remote.length,
				      .length = opcode == IBV_WR_RDMA_WRITE ? remote.length : 0 });
}

static void expect_ack(uint32_t psn)
{
	struct roce_packet packet = receive_at_card(far, card);

	EQUAL(packet.opcode, OPCODE_ACK);
	EQUAL(packet.syndrome, AETH_ACK);
	EQUAL(packet.psn, psn);
}

static void expect_read_responses(uint32_t psn, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		struct roce_packet packet = receive_at_card(far, card);

		EQUAL(packet.opcode, OPCODE_READ_RESPONSE);
		EQUAL(packet.psn, psn + i);
		EQUAL(packet.flags, (i ? 0 : PACKET_FIRST) | (i + 1 < count ? 0 : PACKET_LAST));
	}
}

static REMOTE(int, socket_size, int, fd)
{
	int size;

	OK(getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &(socklen_t){ sizeof(size) }));
	return size;
}

/* A card asks for a whole read at once. Each of these takes more than one turn. */
TEST(repeated_requests_are_answered_in_order, RC)
{
	enum {
		PACKETS = 300
	};
	struct buffer region = buffer_filled(near, PACKETS * MTU, 1);

	start();
	need("a-large-rmem_max", socket_size(far, card) > 2 * PACKETS * 3 * MTU);
	for (int round = 0; round < 2; round++) {
		card_rdma(IBV_WR_RDMA_READ, 0, region);
		card_rdma(IBV_WR_RDMA_READ, PACKETS, region);
		card_rdma(IBV_WR_RDMA_WRITE, 2 * PACKETS, slice(region, 0, 4));
		expect_read_responses(0, PACKETS);
		expect_read_responses(PACKETS, PACKETS);
		expect_ack(2 * PACKETS);
	}
	card_rdma(IBV_WR_RDMA_READ, 10, slice(region, 10 * MTU, 3 * MTU));
	expect_read_responses(10, 3);
}

TEST(only_what_was_asked_for_is_repeated, RC)
{
	struct buffer region = buffer_filled(near, 8 * MTU, 1);

	start();
	card_rdma(IBV_WR_RDMA_READ, 0, slice(region, 0, MTU));
	expect_read_responses(0, 1);
	card_rdma(IBV_WR_RDMA_WRITE, 1, slice(region, 0, 4));
	expect_ack(1);
	card_rdma(IBV_WR_RDMA_READ, PSN_MASK - 100, region);
	card_rdma(IBV_WR_RDMA_READ, 1, slice(region, 0, MTU));
	card_rdma(IBV_WR_RDMA_READ, 0, region);
	card_rdma(IBV_WR_RDMA_WRITE, 2, slice(region, 0, 4));
	expect_read_responses(0, 1);
	expect_ack(2);
}

TEST(a_late_duplicate_of_a_read_harms_no_qp, RC)
{
	struct buffer gone = buffer_filled(near, MTU, 1), kept = buffer_new(near, 4);

	start();
	card_rdma(IBV_WR_RDMA_READ, 0, gone);
	expect_read_responses(0, 1);
	OK(try_destroy(near, gone.mr));
	card_rdma(IBV_WR_RDMA_READ, 0, gone);
	EQUAL(receive_at_card(far, card).syndrome, AETH_NAK_REMOTE_ACCESS);
	card_rdma(IBV_WR_RDMA_WRITE, 1, kept);
	expect_ack(1);
	expect_state(&own, IBV_QPS_RTS);
}

/* Takes packets from @psn on until one is a probe, and returns how many came before that. */
static uint32_t take_window(uint32_t psn)
{
	uint32_t count = 0;

	for (;;) {
		uint32_t got = receive_at_card(far, card).psn;

		if (got == psn + count)
			count++;
		else if (got == psn && count)
			return count;
	}
}

static void card_acknowledge(uint32_t psn, bool becn)
{
	card_send((struct roce_packet){
		.opcode = OPCODE_ACK, .psn = psn, .syndrome = AETH_ACK, .becn = becn });
}

TEST(congestion_notifications_shrink_the_window, RC)
{
	struct buffer source = buffer_filled(near, 1 << 20, 1);
	uint32_t first, second, third;

	start();
	post(&own, write_of(1, source, source));
	first = take_window(0);
	card_send((struct roce_packet){ .opcode = OPCODE_CNP, .becn = true });
	card_acknowledge(first - 1, false);
	second = take_window(first);
	card_acknowledge(first + second - 1, true);
	third = take_window(first + second);
	MUST(third < second && second < first);
}
