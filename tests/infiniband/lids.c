// SPDX-License-Identifier: BSD-2-Clause
/* Addressing by LID, with no GRH unless a test says so. The near end is at 198.51.100.1. */
#include <infiniband/anyverbs.h>

#include "tests/conformance/harness/suite.h"

#define OTHER_RANK 0x1000

static struct ibv_ah_attr path_to(uint16_t lid)
{
	return (struct ibv_ah_attr){ .dlid = lid, .port_num = 1 };
}

static void connect_over(struct qp *qp, const struct qp *peer, struct ibv_ah_attr path)
{
	struct ibv_qp_attr attr;
	int mask;

	qp_advance(qp, peer, IBV_QPS_INIT);
	mask = qp_step_attributes(qp, peer, IBV_QPS_RTR, &attr);
	attr.ah_attr = path;
	OK(try_modify(end_of(*qp), qp->ibv, attr, mask));
	qp_advance(qp, peer, IBV_QPS_RTS);
}

TEST(port_has_one_gid_and_one_partition, RC)
{
	struct ibv_gid_entry entry;
	struct ibv_qp_attr attr;
	struct qp a = qp_new(near);
	int mask = qp_step_attributes(&a, &a, IBV_QPS_INIT, &attr);
	__be16 pkey;

	EQUAL(near->port.lid, 0x1401);
	MUST(near->port.sm_lid && near->port.sm_lid != near->port.lid);
	OK(ibv_query_gid_ex(near->context, 1, 0, &entry, 0));
	EQUAL(entry.gid_type, IBV_GID_TYPE_IB);
	EQUAL(be64toh(entry.gid.global.subnet_prefix) >> 32, 0xfe800000);
	EQUAL(ibv_query_gid_ex(near->context, 1, 1, &entry, 0), ENODATA);
	OK(ibv_query_pkey(near->context, 1, 1, &pkey));
	EQUAL(pkey, 0);
	attr.pkey_index = 1;
	REFUSED(ibv_modify_qp(a.ibv, &attr, mask), EINVAL, "empty slot");
}

TEST(connection_needs_no_grh, RC | UC | XRC)
{
	struct qp a = qp_new(near), b = qp_new(far);

	connect_over(&a, &b, path_to(far->port.lid));
	connect_over(&b, &a, path_to(near->port.lid));
	expect_delivery(&a, &b);
}

TEST(completion_tells_how_a_datagram_came, UD)
{
	struct buffer inbox = inbox_new(near, 8), source = buffer_filled(far, 8, 1);
	struct qp a, b;

	connect_pair(&a, &b);
	/* Several of each, since a datagram that is like the last may take a shorter way. */
	for (int i = 0; i < 9; i++) {
		struct ibv_ah_attr path = path_between(far, near), back;
		struct ibv_grh header;
		struct ibv_wc wc;

		path.is_global = i / 3 % 2;
		path.sl = 15 - i / 2;
		b.ah = ah_new(far, path);
		post_recv(&a, 1, inbox);
		succeed(&b, send_of(1, source));
		wc = received(&a, 1);
		EQUAL(wc.byte_len, GRH_SIZE + 8);
		EQUAL(wc.wc_flags, path.is_global ? IBV_WC_GRH : 0);
		EQUAL(wc.slid, far->port.lid);
		EQUAL(wc.sl, path.sl);
		expect_pattern(payload(inbox), 1);
		peek(slice(inbox, 0, GRH_SIZE), &header);
		EQUAL(header.next_hdr, path.is_global ? 0x1b : 0);
		EQUAL(be16toh(header.paylen), path.is_global ? 12 + 8 + 8 + 4 : 0);
		OK(ibv_init_ah_from_wc(near->context, 1, &wc, &header, &back));
		EQUAL(back.is_global, path.is_global);
		a.ah = KEEP(ibv_create_ah_from_wc(near->pd, &wc, &header, 1));
		a.peer_number = wc.src_qp;
		expect_delivery(&a, &b);
	}
}

static void expect_silence(struct ibv_ah_attr path, const char *words)
{
	struct qp a = qp_new(near), b = qp_new(far);

	connect_over(&a, &b, path);
	qp_advance(&b, &a, IBV_QPS_RTS);
	post_recv(&b, 1, buffer_new(far, 8));
	perform(&a, send_of(1, buffer_filled(near, 8, 1)), IBV_WC_RETRY_EXC_ERR);
	MUST(strstr(anyverbs_qp_last_error(a.ibv), words));
	expect_nothing(far, b.recv_cq);
}

TEST(wrong_lid_runs_out_of_retries, RC | XRC)
{
	const uint16_t wrong[] = { 0, 1, 0xc001, 0xffff, near->port.lid + OTHER_RANK, 0x1001 };
	struct ibv_ah_attr path = path_between(near, far);

	plan.timeout = 1;
	plan.retry_count = 1;
	for (size_t i = 0; i < sizeof(wrong) / sizeof(*wrong); i++)
		expect_silence(path_to(wrong[i]), "no port has that LID");
	path.grh.dgid.raw[15] ^= 0x40;
	expect_silence(path, "grh.dgid and dlid");
	expect_silence(path_to(0x1463), "LID 5219 (198.51.100.99");
}

TEST(datagram_to_a_wrong_lid_is_lost, UD)
{
	struct buffer inbox = inbox_new(far, 8), source = buffer_filled(near, 8, 1);
	struct ibv_ah *right;
	struct qp a, b;

	connect_pair(&a, &b);
	right = a.ah;
	post_recv(&b, 1, inbox);
	a.ah = ah_new(near, path_to(0));
	succeed(&a, send_of(1, source));
	a.ah = right;
	succeed(&a, send_of(2, slice(source, 0, 4)));
	EQUAL(received(&b, 1).byte_len, GRH_SIZE + 4);
}

TEST(group_has_a_multicast_lid_and_shows_its_gid, UD)
{
	struct buffer inbox = inbox_new(far, 8);
	union ibv_gid gid = group_gid();
	struct ibv_grh header;
	struct qp a, b;

	connect_pair(&a, &b);
	REFUSED(ibv_attach_mcast(a.ibv, &gid, near->port.lid), EINVAL, "0xc000");
	post_recv(&b, 1, inbox);
	OK(set_member(far, b.ibv, gid, true));
	send_to_group(&a, far, gid);
	succeed(&a, send_of(1, buffer_filled(near, 8, 1)));
	EQUAL(received(&b, 1).slid, near->port.lid);
	peek(slice(inbox, 0, GRH_SIZE), &header);
	MUST(!memcmp(header.dgid.raw, gid.raw, 16) && !memcmp(header.sgid.raw, near->gid.raw, 16));
	OK(set_member(far, b.ibv, gid, false));
}
