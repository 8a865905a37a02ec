/* SPDX-License-Identifier: BSD-2-Clause */
/* Which listener a request from another host finds, and what it hears if there is none. */
#include <fcntl.h>
#include <net/if.h>
#include <sys/mman.h>

#include <infiniband/anyverbs.h>

#include "tests/deaths/hosts.h"
#include "tests/harness/timing.h"

static void expect_no_listener(const char *host, const char *reason)
{
	double start = seconds_now();

	request(at(host, PORT), RDMA_PS_TCP);
	await_failure(RDMA_CM_EVENT_REJECTED, REJ_INVALID_SERVICE_ID, reason);
	MUST(seconds_now() - start > 0.25);
	request(at(host, PORT), RDMA_PS_UDP);
	await_failure(RDMA_CM_EVENT_UNREACHABLE, SIDR_UNSUPPORTED, "nobody listens");
}

/* Twice over IPv4, which uses up the burst of ICMP errors. */
static void port_is_closed(void)
{
	expect_no_listener(FAR, "port unreachable");
	expect_no_listener(FAR, "port unreachable");
	expect_no_listener("2001:db8::2", "port unreachable");
}

static void host_has_no_cm(void)
{
	start_on(2, use_verbs_only);
	expect_no_listener(FAR, "nobody listens on that host");
}

static void address_is_unreachable(void)
{
	shell("far sysctl -qw net.ipv4.ip_forward=1; far ip route add unreachable 203.0.113.0/24;"
	      "ip route add 203.0.113.0/24 via " FAR ";"
	      "sysctl -qw net.ipv4.neigh.eth0.retrans_time_ms=200");
	request(at("203.0.113.1", PORT), RDMA_PS_TCP);
	await_failure(RDMA_CM_EVENT_UNREACHABLE, -EHOSTUNREACH, "no host answers");
	request(at("198.51.100.9", PORT), RDMA_PS_TCP);
	await_failure(RDMA_CM_EVENT_UNREACHABLE, -EHOSTUNREACH, "no host answers");
}

static void listen_on_any_port(void)
{
	listen_at(at(FAR, 0));
	ready();
}

static void listen_without_network(void)
{
	setenv("ANYVERBS_NET", "off", 1);
	serve();
}

static void listen_on_loopback(void)
{
	MUST(!listen_at(at("127.0.0.1", PORT + 1))->verbs);
	ready();
}

static void listener_is_local(void)
{
	start_on(2, listen_on_any_port);
	start_on(2, listen_without_network);
	start_on(2, listen_on_loopback);
	expect_no_listener(FAR, "hears only its own host");
	request(at(FAR, PORT + 1), RDMA_PS_TCP);
	await_failure(RDMA_CM_EVENT_REJECTED, REJ_CONSUMER_DEFINED, "another address");
}

static void port_is_held(void)
{
	int holder = socket(AF_INET, SOCK_DGRAM, 0), log = memfd_create("log", 0), saved = dup(2);
	char text[512] = "";

	MUST(!bind(holder, at("0.0.0.0", 4791), sizeof(struct sockaddr_in)) && dup2(log, 2) == 2);
	listen_at(at("0.0.0.0", PORT));
	MUST(dup2(saved, 2) == 2 && pread(log, text, sizeof(text) - 1, 0) > 0);
	MUST(strstr(text, "only this host can connect") && strstr(text, "4791 is held"));
	MUST(!rdma_resolve_addr(new_id(channel, RDMA_PS_TCP), NULL, at(FAR, PORT), WAIT_MS));
	await_failure(RDMA_CM_EVENT_ADDR_ERROR, -EADDRINUSE, "4791 is held");
}

static void request_second_address(void)
{
	request(at("198.51.100.11", PORT), RDMA_PS_TCP);
	ready();
}

/* No rejection can leave from an address that has no GID, so only the listener can tell. */
static void request_cannot_be_answered(void)
{
	int log = memfd_create("log", 0), saved = dup(2);
	struct rdma_cm_event *event;
	char text[512] = "";

	shell("ip route add local 198.51.100.11 dev eth0");
	listen_at(at("0.0.0.0", PORT));
	start_on(2, request_second_address);
	MUST(!fcntl(channel->fd, F_SETFL, O_NONBLOCK) && is_readable(channel->fd, WAIT_MS));
	MUST(dup2(log, 2) == 2 && rdma_get_cm_event(channel, &event));
	MUST(dup2(saved, 2) == 2 && pread(log, text, sizeof(text) - 1, 0) > 0);
	MUST(strstr(text, "request from " FAR) && strstr(text, "198.51.100.11:7000 reaches only"));
}

static int count_mads(int tap, enum mad_kind kind, struct mad *last)
{
	uint8_t bytes[MAD_SIZE];
	struct mad message;
	int count = 0;

	while (tap_next(tap, 300, bytes)) {
		if (mad_decode(bytes, &message) && message.kind == kind) {
			*last = message;
			count++;
		}
	}
	return count;
}

static void one_process_answers(void)
{
	struct rdma_cm_id *id;
	struct mad drep;
	int tap;

	for (int i = 0; i < 3; i++)
		start_on(2, listen_on_any_port);
	start_on(2, serve);
	id = connect_to(at(FAR, PORT));
	tap = open_tap();
	MUST(!rdma_disconnect(id) && await(channel, RDMA_CM_EVENT_DISCONNECTED));
	MUST(count_mads(tap, MAD_DREP, &drep) == 1 && drep.remote_comm_id);
}

static void request_with_short_timeout(void)
{
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

	MUST(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ 8 }, 1));
	/* Which stands for any address. */
	MUST(!rdma_resolve_addr(id, at("127.0.0.1", 0), at(NEAR, PORT), WAIT_MS));
	await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(id, WAIT_MS));
	await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	MUST(!rdma_connect(id, NULL));
	ready();
}

static void request_has_the_kernels_values(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	struct ibv_device_attr device;
	int tap = open_tap(), mask;
	struct rdma_cm_id *id;
	struct mad req;

	shell("far sysctl -qw net.ipv4.ip_default_ttl=99");
	listen_at(at(NEAR, PORT));
	start_on(2, request_with_short_timeout);
	id = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	MUST(!ibv_query_device(id->verbs, &device) && !rdma_init_qp_attr(id, &attr, &mask));
	MUST(attr.timeout == device.local_ca_ack_delay && id->route.path_rec->hop_limit == 99);
	MUST(count_mads(tap, MAD_REQ, &req) && req.guid && req.guid != be64toh(device.node_guid));
}

static struct sockaddr *link_local(const char *host, const char *interface)
{
	struct sockaddr *address = at(host, PORT);

	((struct sockaddr_in6 *)address)->sin6_scope_id = MUST(if_nametoindex(interface));
	return address;
}

static void serve_on_eth0(void)
{
	listen_at(link_local("fe80::2", "eth0"));
	accept_all();
}

static void serve_on_eth1(void)
{
	listen_at(link_local("fe80::2", "eth1"));
	accept_all();
}

static void link_local_has_a_scope(void)
{
	pid_t first;

	shell("ip link add eth1 type veth peer name eth1 netns $TMPDIR/host2;"
	      "for link in eth0 eth1; do ip address add fe80::1/64 dev $link nodad;"
	      "far ip address add fe80::2/64 dev $link nodad;"
	      "ip link set $link up; far ip link set $link up; done;"
	      "until ip link show eth1 | grep -q 'state UP' &&"
	      "far ip link show eth1 | grep -q 'state UP'; do sleep 0.05; done");
	first = start_on(2, serve_on_eth0);
	request(link_local("fe80::2", "eth1"), RDMA_PS_TCP);
	await_failure(RDMA_CM_EVENT_REJECTED, REJ_INVALID_SERVICE_ID, "nobody listens");
	start_on(2, serve_on_eth1);
	connect_to(link_local("fe80::2", "eth1"));
	connect_to(link_local("fe80::2", "eth0"));
	send_signal(first, SIGKILL);
	await(channel, RDMA_CM_EVENT_DISCONNECTED);
	/* The link of the first address is no more to the other than any link. */
	shell("ip link set eth0 down");
	connect_to(link_local("fe80::2", "eth1"));
}

static void listener_outlives_its_link(void)
{
	shell("far ip link set eth0 down");
	start_on(2, serve);
	shell("far ip link set eth0 up; until far ss -Hlun | grep -q :4791; do sleep 0.05; done");
	connect_to(at(FAR, PORT));
	shell("far ip address flush dev eth0; far ip address add 198.51.100.3/24 dev eth0;"
	      "far ip address add " FAR "/24 dev eth0");
	connect_to(at("198.51.100.3", PORT));
	connect_to(at(FAR, PORT));
}

static void assert_group_source(const char *group, const char *source)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_UDP);
	union address wanted = address_from(at(source, 0)), found;

	MUST(!rdma_resolve_addr(id, NULL, at(group, 0), WAIT_MS));
	found = address_from(rdma_get_local_addr(id));
	MUST(address_same_host(&found, &wanted));
	drop(id);
}

static void group_takes_its_route(void)
{
	shell("ip link add eth1 type veth peer name eth2; ip link set eth1 up; ip link set eth2 up;"
	      "ip address add 203.0.113.1/24 dev eth1; ip route add 239.1.0.0/16 dev eth1");
	assert_group_source("239.1.2.3", "203.0.113.1");
	assert_group_source("239.2.2.3", NEAR);
}

static void request_and_withdraw(void)
{
	ready();
	for (int i = 0; i < 300; i++) {
		struct rdma_cm_id *id = new_client(channel, RDMA_PS_TCP, NEAR, PORT);

		MUST(!rdma_connect(id, &(struct rdma_conn_param){ .qp_num = i + 2 }));
		drop(id);
	}
}

static void withdrawals_keep_their_order(void)
{
	struct rdma_cm_event *event;

	listen_at(at(NEAR, PORT));
	start_on(2, request_and_withdraw);
	for (int closed = 0; closed < 300; closed++) {
		struct rdma_cm_id *id;
		bool open;

		event = next_event(channel);
		id = event->id;
		open = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
		MUST(open || event->event == RDMA_CM_EVENT_REJECTED);
		rdma_ack_cm_event(event);
		if (open && !rdma_accept(id, &(struct rdma_conn_param){ .qp_num = 2 }))
			closed--;
		else
			drop(id);
	}
}

const struct test_case listener_cases[] = {
	TEST_CASE(port_is_closed),
	TEST_CASE(host_has_no_cm),
	TEST_CASE(address_is_unreachable),
	TEST_CASE(listener_is_local),
	TEST_CASE(port_is_held),
	TEST_CASE(request_cannot_be_answered),
	TEST_CASE(one_process_answers),
	TEST_CASE(request_has_the_kernels_values),
	TEST_CASE(link_local_has_a_scope),
	TEST_CASE(listener_outlives_its_link),
	TEST_CASE(group_takes_its_route),
	TEST_CASE(withdrawals_keep_their_order),
	{ 0 },
};
