// SPDX-License-Identifier: BSD-2-Clause
/* A datagram that leaves out its headers must arrive with the ones that it would have carried. */
#include <netinet/ip.h>

#include "tests/runs/warm_up.h"
#include "util/checksum.h"

/* UDP's header, BTH, DETH and ICRC. */
#define OVERHEAD (8 + 12 + 8 + 4)

static void check_header(struct buffer inbox, const struct ibv_ah_attr *path, size_t length,
			 const struct ibv_wc *wc)
{
	const union ibv_gid *gid = &path->grh.dgid;
	size_t size = align_up(length, 4) + OVERHEAD;
	struct ibv_grh header;
	struct iphdr ip;

	if (IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)gid->raw)) {
		peek(slice(inbox, GRH_SIZE - sizeof(ip), sizeof(ip)), &ip);
		EQUAL(wc->sl, 2);
		EQUAL(be16toh(ip.tot_len), sizeof(ip) + size);
		EQUAL(ip.tos, path->grh.traffic_class);
		EQUAL(internet_checksum(&ip, sizeof(ip)), 0);
		MUST(!memcmp(&ip.saddr, gid->raw + 12, 4) && !memcmp(&ip.daddr, gid->raw + 12, 4));
		return;
	}
	peek(slice(inbox, 0, GRH_SIZE), &header);
	EQUAL(wc->sl, 1);
	EQUAL(be16toh(header.paylen), size);
	EQUAL(be32toh(header.version_tclass_flow),
	      6U << 28 | path->grh.traffic_class << 20 | path->grh.flow_label);
	MUST(!memcmp(header.sgid.raw, gid->raw, 16) && !memcmp(header.dgid.raw, gid->raw, 16));
}

static void send_each_length(struct qp *a, const struct qp *b, struct ibv_ah_attr path)
{
	const size_t lengths[] = { 8, 8, 8, 1, 32, 0, 33, mtu_bytes(), 5 };
	struct buffer source = buffer_filled(near, mtu_bytes(), 1);
	struct buffer inbox = inbox_new(far, mtu_bytes());

	a->ah = ah_new(near, path);
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct ibv_wc wc;

		note("GID %u, message %zu", path.grh.sgid_index, i);
		fill(inbox, 0);
		post_recv(b, i, inbox);
		succeed(a, send_of(i, slice(source, 0, lengths[i])));
		wc = received(b, i);
		EQUAL(wc.byte_len, GRH_SIZE + lengths[i]);
		expect_pattern(slice(inbox, GRH_SIZE, lengths[i]), 1);
		check_header(inbox, &path, lengths[i], &wc);
	}
}

TEST(follow_path_and_length, UD)
{
	struct ibv_ah_attr path = path_between(near, far);
	int addresses = 0;
	struct qp a, b;

	warm_up(&a, &b);
	for (int index = 0; index < near->port.gid_tbl_len; index++) {
		struct ibv_gid_entry entry;

		if (ibv_query_gid_ex(near->context, options.port, index, &entry, 0))
			continue;
		addresses++;
		path.grh.sgid_index = index;
		path.grh.dgid = entry.gid;
		send_each_length(&a, &b, path);
		path.grh.traffic_class += 4;
		send_each_length(&a, &b, path);
		path.grh.flow_label++;
		send_each_length(&a, &b, path);
	}
	MUST(addresses);
}

TEST(wrong_qkey_is_dropped_every_time, UD)
{
	struct work wrong = send_of(1, buffer_filled(near, 8, 1));
	struct buffer inbox = inbox_new(far, 8);
	struct qp a, b;

	warm_up(&a, &b);
	post_recv(&b, 1, inbox);
	wrong.wr.wr.ud.remote_qkey = QKEY + 1;
	for (int i = 0; i < 3; i++)
		succeed(&a, wrong);
	succeed(&a, send_of(2, buffer_filled(near, 5, 2)));
	EQUAL(received(&b, 1).byte_len, GRH_SIZE + 5);
}

TEST(come_with_a_datagram_that_nobody_takes, UD)
{
	struct ibv_ah_attr path = path_between(near, far);
	struct qp a, b, idle = qp_new(far);

	warm_up(&a, &b);
	path.grh.traffic_class = 8;
	a.ah = ah_new(near, path);
	a.peer_number = idle.number;
	for (int i = 0; i < 3; i++)
		succeed(&a, send_of(1, buffer_filled(near, 8, 1)));
	a.peer_number = b.number;
	send_each_length(&a, &b, path);
}
