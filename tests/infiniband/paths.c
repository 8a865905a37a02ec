// SPDX-License-Identifier: BSD-2-Clause
/* What librdmacm says of a route and a group on InfiniBand. */
#include <arpa/inet.h>

#include <rdma/rdma_cma.h>

#include "tests/conformance/harness/suite.h"

/* With no channel, each call waits for its event. */
static struct rdma_cm_id *id_new(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(NULL, &id, NULL, space));
	return keep(OBJECT_CM_ID, id);
}

static struct sockaddr_in address_of(const struct end *end)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(7471) };

	memcpy(&address.sin_addr, end->gid.raw + 12, 4);
	return address;
}

TEST(route_has_a_path_record, RC)
{
	struct sockaddr_in to = address_of(far);
	struct rdma_cm_id *id = id_new(RDMA_PS_TCP);
	const struct ibv_sa_path_rec *path;

	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 1000));
	OK(rdma_resolve_route(id, 1000));
	EQUAL(id->route.num_paths, 1);
	path = id->route.path_rec;
	EQUAL(ntohs(path->slid), near->port.lid);
	EQUAL(ntohs(path->dlid), far->port.lid);
	EQUAL(ntohs(path->pkey), 0xffff);
	EQUAL(path->hop_limit, 0);
	MUST(!memcmp(path->sgid.raw, near->gid.raw, 16));
	MUST(!memcmp(path->dgid.raw, far->gid.raw, 16));
	MUST(!memcmp(id->route.addr.addr.ibaddr.dgid.raw, far->gid.raw, 16));
}

TEST(joined_group_carries_datagrams, UD)
{
	struct sockaddr_in own = address_of(near), group = { .sin_family = AF_INET };
	struct buffer inbox = inbox_new(far, 8);
	struct rdma_cm_id *id = id_new(RDMA_PS_UDP);
	union ibv_gid expected;
	struct ibv_ah_attr path;
	struct qp a, b;

	MUST(inet_pton(AF_INET, "239.1.2.3", &group.sin_addr));
	MUST(inet_pton(AF_INET6, "ff12:401b:ffff:1::f01:203", expected.raw));
	OK(rdma_bind_addr(id, (struct sockaddr *)&own));
	OK(rdma_join_multicast(id, (struct sockaddr *)&group, NULL));
	path = id->event->param.ud.ah_attr;
	MUST(path.is_global && !memcmp(path.grh.dgid.raw, expected.raw, 16));
	MUST(path.dlid >= 0xc000 && path.dlid != 0xffff);
	connect_pair(&a, &b);
	post_recv(&b, 1, inbox);
	OK(set_member(far, b.ibv, expected, true));
	a.ah = ah_new(near, path);
	a.peer_number = id->event->param.ud.qp_num;
	succeed(&a, send_of(1, buffer_filled(near, 8, 1)));
	MUST(received(&b, 1).wc_flags & IBV_WC_GRH);
	OK(set_member(far, b.ibv, expected, false));
}
