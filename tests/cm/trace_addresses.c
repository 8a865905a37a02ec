/* SPDX-License-Identifier: BSD-2-Clause */
/* Scenarios about addresses, ports, options and calls out of turn. */
#include "tests/cm/trace.h"

static int set_flag(struct rdma_cm_id *id, int name, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

static void stages(void)
{
	struct rdma_cm_id *id = new_id(client_channel, RDMA_PS_TCP);
	struct ibv_qp_init_attr qp = small_qp(IBV_QPT_RC);

	show_id("new", id);
	SHOW(rdma_reject(id, NULL, 0));
	SHOW(rdma_bind_addr(id, at("0.0.0.0", 0)));
	show_id("bound to the wildcard", id);
	SHOW(rdma_bind_addr(id, at(host4, 0)));
	SHOW(rdma_resolve_addr(id, NULL, at(host6, 9), WAIT_MS));
	SHOW(rdma_resolve_addr(id, NULL, at(host4, 9), WAIT_MS));
	client_sees();
	show_id("resolved", id);
	SHOW(rdma_resolve_addr(id, NULL, at(host4, 9), WAIT_MS));
	SHOW(rdma_connect(id, NULL));
	SHOW(rdma_listen(id, 0));
	SHOW(rdma_disconnect(id));
	SHOW(rdma_resolve_route(id, 0));
	SHOW(rdma_resolve_route(id, WAIT_MS));
	client_sees();
	show_id("routed", id);
	SHOW(rdma_create_qp(id, NULL, &qp));
	SHOW(rdma_create_qp(id, NULL, &qp));
	SHOW(rdma_establish(id));
	drop(id);

	id = new_id(client_channel, RDMA_PS_UDP);
	SHOW(rdma_bind_addr(id, at("198.51.100.1", 0)));
	SHOW(rdma_bind_addr(id, at("fe80::1", 0)));
	SHOW(rdma_bind_addr(id, at(host4, 0)));
	show_id("bound", id);
	drop(id);

	id = new_id(client_channel, RDMA_PS_TCP);
	SHOW(rdma_listen(id, -1));
	show_id("listening unbound", id);
	SHOW(rdma_listen(id, 1));
	drop(id);

	id = new_id(client_channel, RDMA_PS_TCP);
	SHOW(rdma_resolve_addr(id, NULL, at("198.51.100.1", 9), WAIT_MS));
	drop(id);
	SHOW(rdma_create_id(client_channel, &id, NULL, 0x999));
}

static void port_conflicts(void)
{
	const struct {
		const char *name, *host;
		int one_family;
	} ends[] = {
		{ "HOST4", host4, -1 }, { "0.0.0.0", "0.0.0.0", -1 }, { "HOST6", host6, -1 },
		{ "::", "::", -1 },	{ ":: alone", "::", 1 },
	};

	for (int first = 0; first < 5; first++) {
		printf("  after %s:", ends[first].name);
		for (int second = 0; second < 5; second++) {
			struct rdma_cm_id *a = new_id(server_channel, RDMA_PS_TCP);
			struct rdma_cm_id *b = new_id(server_channel, RDMA_PS_TCP);

			MUST(ends[first].one_family < 0 || !set_flag(a, RDMA_OPTION_ID_AFONLY, 1));
			MUST(ends[second].one_family < 0 || !set_flag(b, RDMA_OPTION_ID_AFONLY, 1));
			MUST(!rdma_bind_addr(a, at(ends[first].host, 0)));
			printf(" %d",
			       rdma_bind_addr(b, at(ends[second].host, port_of(a))) ? errno : 0);
			drop(a);
			drop(b);
		}
		printf("\n");
	}
}

static void shared_ports(void)
{
	struct rdma_cm_id *a = new_id(server_channel, RDMA_PS_TCP);
	struct rdma_cm_id *b = new_id(server_channel, RDMA_PS_TCP);
	struct rdma_cm_id *datagram = new_id(server_channel, RDMA_PS_UDP);

	MUST(!set_flag(a, RDMA_OPTION_ID_REUSEADDR, 1) && !rdma_bind_addr(a, at(host4, 0)));
	SHOW(rdma_bind_addr(datagram, at(host4, port_of(a))));
	SHOW(rdma_bind_addr(b, at(host4, port_of(a))));
	SHOW(set_flag(b, RDMA_OPTION_ID_REUSEADDR, 1));
	SHOW(rdma_bind_addr(b, at(host4, port_of(a))));
	SHOW(set_flag(b, RDMA_OPTION_ID_REUSEADDR, 0));
	SHOW(rdma_listen(a, 0));
	drop(b);
	SHOW(rdma_listen(a, 0));
	b = new_id(server_channel, RDMA_PS_TCP);
	MUST(!set_flag(b, RDMA_OPTION_ID_REUSEADDR, 1));
	SHOW(rdma_bind_addr(b, at(host4, port_of(a))));
	SHOW(set_flag(a, RDMA_OPTION_ID_REUSEADDR, 1));
	SHOW(set_flag(a, RDMA_OPTION_ID_AFONLY, 1));
	SHOW(set_flag(b, RDMA_OPTION_ID_TOS, 1));
	SHOW(set_flag(b, 99, 1));
	SHOW(rdma_set_option(b, 99, 0, pattern, 1));
	SHOW(rdma_set_option(datagram, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, pattern, 1));
	drop(a);
	drop(b);
	drop(datagram);
}

static void wildcards(void)
{
	const char *listeners[] = { "0.0.0.0", "::" }, *hosts[] = { host4, host6 };

	for (int i = 0; i < 4; i++) {
		struct pair pair = { new_listener(server_channel, RDMA_PS_TCP, listeners[i / 2], 0),
				     NULL, NULL };

		printf("  IPv%d to %s:\n", i % 2 ? 6 : 4, listeners[i / 2]);
		pair.client = new_client(client_channel, RDMA_PS_TCP, hosts[i % 2],
					 port_of(pair.listener));
		MUST(!rdma_connect(pair.client, &(struct rdma_conn_param){ .qp_num = 50 + i }));
		if (i == 1) {
			client_sees();
		} else {
			pair.server = server_sees();
			show_id("server", pair.server);
		}
		destroy_pair(&pair);
	}
}

static void own_path(void)
{
	struct rdma_cm_id *id = new_id(client_channel, RDMA_PS_TCP);
	struct ibv_path_data data = { .path = { .mtu = 0x80 | IBV_MTU_512, .pkey = 0xffff } };

	MUST(!rdma_resolve_addr(id, NULL, at(host4, 9), WAIT_MS));
	client_sees();
	data.path.sgid = id->route.addr.addr.ibaddr.sgid;
	data.path.dgid = id->route.addr.addr.ibaddr.dgid;
	SHOW(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)));
	data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	SHOW(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data) - 1));
	SHOW(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)));
	client_sees();
	printf("  mtu=%d\n", id->route.path_rec->mtu);
	drop(id);
}

static void show_lookup(const char *name, const char *node, const char *service,
			struct rdma_addrinfo *hints)
{
	struct rdma_addrinfo *info;
	int status = rdma_getaddrinfo(node, service, hints, &info);

	printf("  %s: %d", name, status);
	if (!status) {
		printf(" flags=%d family=%d type=%d space=%#x source=%u destination=%u",
		       info->ai_flags, info->ai_family, info->ai_qp_type, info->ai_port_space,
		       info->ai_src_len, info->ai_dst_len);
		rdma_freeaddrinfo(info);
	}
	printf("\n");
}

static void names(void)
{
	show_lookup("no hints", host4, "7471", NULL);
	show_lookup("IPv6", host6, "7471", &(struct rdma_addrinfo){ .ai_port_space = RDMA_PS_TCP });
	show_lookup(
		"passive", NULL, "7471",
		&(struct rdma_addrinfo){ .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP });
	show_lookup("datagram", host4, "7471", &(struct rdma_addrinfo){ .ai_qp_type = IBV_QPT_UD });
	show_lookup("UDP", host4, NULL, &(struct rdma_addrinfo){ .ai_port_space = RDMA_PS_UDP });
	show_lookup("source", host4, "7471",
		    &(struct rdma_addrinfo){ .ai_src_addr = at(host4, 0), .ai_src_len = 16 });
	show_lookup("only hints", NULL, NULL,
		    &(struct rdma_addrinfo){ .ai_family = AF_INET,
					     .ai_qp_type = IBV_QPT_RC,
					     .ai_port_space = RDMA_PS_TCP,
					     .ai_dst_addr = at(host4, 1),
					     .ai_dst_len = 16 });
	show_lookup("not a number", "no address", "7471",
		    &(struct rdma_addrinfo){ .ai_flags = RAI_NUMERICHOST });
	show_lookup("nothing", NULL, NULL, NULL);
	printf("  %s, %s\n", rdma_event_str(RDMA_CM_EVENT_ADDR_CHANGE), rdma_event_str(99));
}

const struct scenario address_scenarios[] = {
	{ "calls in and out of turn", stages },
	{ "two ids, one port", port_conflicts },
	{ "shared ports, and options", shared_ports },
	{ "wildcard listeners", wildcards },
	{ "the program's own path", own_path },
	{ "names", names },
	{ 0 },
};
