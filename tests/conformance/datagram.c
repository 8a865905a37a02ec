// SPDX-License-Identifier: BSD-2-Clause
/* Unreliable datagrams: addresses, the 40-byte header, Q_Keys and multicast. */
#include <netinet/ip.h>

#include "harness/suite.h"

TEST(header_names_both_ends, UD)
{
	struct buffer inbox = inbox_new(far, 8);
	struct ibv_grh header;
	struct iphdr ip;
	struct ibv_wc wc;
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, inbox);
	succeed(&a, send_of(1, buffer_filled(near, 8, 1)));
	wc = received(&b, 1);
	MUST(wc.wc_flags & IBV_WC_GRH);
	EQUAL(wc.src_qp, a.number);
	if (uses_ipv4_header()) {
		peek(slice(inbox, GRH_SIZE - sizeof(ip), sizeof(ip)), &ip);
		MUST(ip.version == 4 && ip.ihl == 5 && ip.protocol == IPPROTO_UDP);
		MUST(!memcmp(&ip.saddr, near->gid.raw + 12, 4));
		MUST(!memcmp(&ip.daddr, far->gid.raw + 12, 4));
	} else {
		peek(slice(inbox, 0, GRH_SIZE), &header);
		EQUAL(be32toh(header.version_tclass_flow) >> 28, 6);
		MUST(!memcmp(header.sgid.raw, near->gid.raw, 16));
		MUST(!memcmp(header.dgid.raw, far->gid.raw, 16));
	}
}

TEST(header_in_pieces_of_its_own, UD)
{
	struct buffer pieces[] = { buffer_new(far, 25), buffer_new(far, 15), buffer_new(far, 30) };
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_post_recv(&b, 1, pieces, 3));
	succeed(&a, send_of(1, buffer_filled(near, 30, 1)));
	EQUAL(received(&b, 1).byte_len, 70);
	expect_pattern(pieces[2], 1);
}

TEST(reply_to_a_completion, UD)
{
	struct buffer inbox = inbox_new(near, 8);
	struct ibv_ah_attr path;
	struct ibv_grh header;
	struct ibv_wc wc;
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&a, 1, inbox);
	succeed(&b, send_of(1, buffer_filled(far, 8, 1)));
	wc = received(&a, 1);
	peek(slice(inbox, 0, GRH_SIZE), &header);
	OK(ibv_init_ah_from_wc(near->context, options.port, &wc, &header, &path));
	MUST(path.is_global && !memcmp(path.grh.dgid.raw, far->gid.raw, 16));
	EQUAL(path.grh.sgid_index, near->gid_index);
	a.ah = KEEP(ibv_create_ah_from_wc(near->pd, &wc, &header, options.port));
	a.peer_number = wc.src_qp;
	expect_delivery(&a, &b);
}

TEST(address_handle, UD)
{
	struct ibv_ah_attr good = path_between(near, far), path = good;
	struct ibv_pd *pd = pd_new(near);
	struct ibv_ah *ah = KEEP(ibv_create_ah(pd, &path));

	MUST(ah->context == near->context && ah->pd == pd);
	REFUSED(try_destroy(near, pd), EBUSY, "AH|address");
	path.port_num = near->device.phys_port_cnt + 1;
	REFUSED_NULL(ibv_create_ah(pd, &path), EINVAL, "port");
	path = good;
	path.grh.sgid_index = 250;
	REFUSED_NULL(ibv_create_ah(pd, &path), ANY_ERROR, "gid");
	path = good;
	path.is_global = 0;
	if (near->port.link_layer == IBV_LINK_LAYER_ETHERNET)
		REFUSED_NULL(ibv_create_ah(pd, &path), EINVAL, "is_global|GRH");
}

static struct work with_qkey(struct work work, uint32_t qkey)
{
	work.wr.wr.ud.remote_qkey = qkey;
	return work;
}

TEST(wrong_qkey_is_dropped, UD)
{
	struct buffer inbox = inbox_new(far, 8), source = buffer_filled(near, 8, 1);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .qkey = 0x77 };
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, inbox);
	succeed(&a, with_qkey(send_of(1, source), 0x77));
	expect_nothing(far, b.recv_cq);
	expect_blank(inbox);
	/* Only a later one shows that the first is no longer on its way. */
	succeed(&a, send_of(2, slice(source, 0, 3)));
	EQUAL(received(&b, 1).byte_len, GRH_SIZE + 3);
	post_recv(&b, 2, inbox);
	OK(try_modify(far, b.ibv, attr, IBV_QP_STATE | IBV_QP_QKEY));
	succeed(&a, with_qkey(send_of(3, slice(source, 0, 5)), 0x77));
	EQUAL(received(&b, 2).byte_len, GRH_SIZE + 5);
}

TEST(high_qkey_bit_means_the_senders_own, UD)
{
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, inbox_new(far, 8));
	succeed(&a, with_qkey(send_of(1, buffer_filled(near, 8, 1)), 0x80000000));
	received(&b, 1);
}

TEST(one_qp_talks_to_many, UD)
{
	struct buffer source = buffer_filled(far, 8, 1), inbox = inbox_new(near, 8);
	struct qp a = qp_new(near), peers[4];

	for (int i = 0; i < 4; i++) {
		peers[i] = qp_new(far);
		qp_connect(&a, &peers[i]);
		expect_delivery(&a, &peers[i]);
		post_recv(&a, i, inbox);
	}
	for (int i = 0; i < 4; i++) {
		succeed(&peers[3 - i], send_of(1, source));
		EQUAL(received(&a, i).src_qp, peers[3 - i].number);
	}
}

TEST(absent_destination_is_no_error, UD)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct qp a, b, gone = qp_new(far);

	connect_pair(&a, &b);
	a.peer_number = gone.number;
	succeed(&a, send_of(1, source));
	OK(try_destroy(far, gone.ibv));
	succeed(&a, send_of(2, source));
	a.peer_number = b.number;
	expect_delivery(&a, &b);
}

/* The specification drops it in silence; hardware reports it. Nothing may arrive either way. */
TEST(longer_than_the_mtu, UD)
{
	size_t size = ((size_t)128 << near->port.active_mtu) + 1;
	struct buffer inbox = inbox_new(far, size);
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, inbox);
	if (!try_post(&a, send_of(1, buffer_filled(near, size, 1)))) {
		enum ibv_wc_status status = next_completion(near, a.send_cq).status;

		MUST(status == IBV_WC_SUCCESS || status == IBV_WC_LOC_LEN_ERR);
	}
	expect_nothing(far, b.recv_cq);
	expect_blank(inbox);
}

TEST(multicast_reaches_each_member_once, UD)
{
	union ibv_gid gid = group_gid();
	struct qp sender = qp_new(near), members[] = { qp_new(far), qp_new(far), qp_new(near) };
	struct buffer source = buffer_filled(near, 100, 1), inboxes[3];

	for (int i = 0; i < 3; i++) {
		qp_connect(&sender, &members[i]);
		inboxes[i] = inbox_new(end_of(members[i]), 100);
		post_recv(&members[i], 1, inboxes[i]);
		post_recv(&members[i], 2, inboxes[i]);
		OK(set_member(end_of(members[i]), members[i].ibv, gid, true));
	}
	OK(set_member(far, members[0].ibv, gid, true));
	send_to_group(&sender, far, gid);
	succeed(&sender, send_of(1, source));
	for (int i = 0; i < 3; i++) {
		EQUAL(received(&members[i], 1).src_qp, sender.number);
		expect_pattern(payload(inboxes[i]), 1);
	}
	OK(set_member(far, members[0].ibv, gid, false));
	succeed(&sender, send_of(2, slice(source, 0, 50)));
	for (int i = 1; i < 3; i++) {
		EQUAL(received(&members[i], 2).byte_len, GRH_SIZE + 50);
		OK(set_member(end_of(members[i]), members[i].ibv, gid, false));
	}
	expect_nothing(far, members[0].recv_cq);
}

TEST(multicast_membership, UD)
{
	union ibv_gid gid = group_gid();
	struct qp a, b;

	connect_pair(&a, &b);
	REFUSED(ibv_attach_mcast(a.ibv, &near->gid, group_lid(near)), EINVAL, "multicast");
	REFUSED(ibv_detach_mcast(a.ibv, &gid, group_lid(near)), EINVAL, "attach|member|group");
	OK(ibv_attach_mcast(a.ibv, &gid, group_lid(near)));
	REFUSED(try_destroy(near, a.ibv), EBUSY, "multicast|group");
	expect_delivery(&b, &a);
	OK(ibv_detach_mcast(a.ibv, &gid, group_lid(near)));
}

TEST(multicast_needs_a_datagram_qp, IB)
{
	union ibv_gid gid = group_gid();

	REFUSED(ibv_attach_mcast(qp_new(near).ibv, &gid, group_lid(near)), EINVAL, "UD");
}
