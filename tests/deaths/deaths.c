/* SPDX-License-Identifier: BSD-2-Clause */
/* A process of another host dies, or is stopped. */
#include <infiniband/anyverbs.h>

#include "tests/deaths/hosts.h"
#include "tests/harness/setup.h"
#include "tests/harness/timing.h"
#include "util/net_wait.h"
#include "util/probe.h"

static void listen_elsewhere(void)
{
	listen_at(at("::", PORT + 1));
	accept_all();
}

static void kill_server_of(const char *host)
{
	pid_t server = start_on(2, serve);
	struct rdma_cm_id *idle = connect_to(at(host, PORT)), *leaving = connect_to(at(host, PORT));

	send_signal(server, SIGKILL);
	MUST(!rdma_disconnect(leaving));
	for (int i = 0; i < 2; i++) {
		struct rdma_cm_id *id = await(channel, RDMA_CM_EVENT_DISCONNECTED);

		MUST((id == idle || id == leaving) && !id->context);
		id->context = id;
	}
	MUST(!rdma_disconnect(idle));
}

static void killed_alone(void)
{
	kill_server_of(FAR);
	kill_server_of("2001:db8::2");
}

static void killed_beside_verbs(void)
{
	start_on(2, use_verbs_only);
	kill_server_of(FAR);
}

static void killed_beside_a_peer(void)
{
	struct rdma_cm_id *other;

	start_on(2, listen_elsewhere);
	other = connect_to(at(FAR, PORT + 1));
	kill_server_of(FAR);
	MUST(!rdma_disconnect(other) && await(channel, RDMA_CM_EVENT_DISCONNECTED) == other);
}

static void killed_and_replaced(void)
{
	pid_t server = start_on(2, serve);
	struct rdma_cm_id *id = connect_to(at(FAR, PORT));

	shell("far nft 'add table ip t; add chain ip t o { type filter hook output priority 0; };"
	      "add rule ip t o ip protocol icmp drop'");
	send_signal(server, SIGKILL);
	start_on(2, serve);
	MUST(await(channel, RDMA_CM_EVENT_DISCONNECTED) == id);
	connect_to(at(FAR, PORT));
}

static void take_one_request(void)
{
	listen_at(at(FAR, PORT));
	ready();
	await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	_exit(0);
}

static void exits_before_its_reply(void)
{
	start_on(2, take_one_request);
	request(at(FAR, PORT), RDMA_PS_TCP);
	await_failure(RDMA_CM_EVENT_REJECTED, REJ_INVALID_SERVICE_ID, "nobody listens");
}

static void only_request(void)
{
	request(at(NEAR, PORT), RDMA_PS_TCP);
	ready();
}

static void killed_before_its_rtu(void)
{
	struct rdma_cm_id *id;
	pid_t client;

	listen_at(at(NEAR, PORT));
	client = start_on(2, only_request);
	id = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(id);
	MUST(!rdma_accept(id, NULL));
	send_signal(client, SIGKILL);
	await_failure(RDMA_CM_EVENT_REJECTED, REJ_CONSUMER_DEFINED, "its process ended");
}

/* Counts the probes that come here, until that many have. */
static void await_probes(int count)
{
	uint8_t mad[MAD_SIZE];
	struct probe probe;
	int tap = open_tap();

	while (count) {
		MUST(tap_next(tap, WAIT_MS, mad));
		count -= probe_decode(mad, &probe) && !probe.is_response;
	}
	close(tap);
}

static void stopped_is_not_dead(void)
{
	pid_t server = start_on(2, serve);
	struct rdma_cm_id *id = connect_to(at(FAR, PORT));

	/* The neighbour's probes measure the time. */
	start_on(2, listen_elsewhere);
	connect_to(at(FAR, PORT + 1));
	send_signal(server, SIGSTOP);
	await_probes(3);
	shell("ip link set eth0 down; ip link set eth0 up");
	await_probes(2);
	MUST(!is_readable(channel->fd, 0));
	send_signal(server, SIGCONT);
	MUST(!rdma_disconnect(id) && await(channel, RDMA_CM_EVENT_DISCONNECTED) == id);
}

/* One probe a round stands for all connections, and none follows the last of them. */
static void probes_are_few(void)
{
	struct rdma_cm_id *ids[20];
	uint64_t times[2];
	uint8_t mad[MAD_SIZE];
	struct probe probe;
	int tap;

	start_on(2, serve);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		ids[i] = connect_to(at(FAR, PORT));
	tap = open_tap();
	for (int i = 0; i < 2;)
		if (MUST(tap_next(tap, WAIT_MS, mad)) && probe_decode(mad, &probe) &&
		    !probe.is_response)
			times[i++] = probe.time;
	MUST(times[1] - times[0] > 250000000);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		MUST(!rdma_disconnect(ids[i]) && await(channel, RDMA_CM_EVENT_DISCONNECTED));
	close(tap);
	MUST(!tap_next(open_tap(), 1600, mad));
}

/* A peer that is stopped loses it too, once its socket is full. */
static void dreq_outlives_its_id(void)
{
	struct rdma_cm_id *id;
	uint8_t bytes[MAD_SIZE];
	struct mad message;
	int tap;

	start_on(2, serve);
	id = connect_to(at(FAR, PORT));
	shell("nft 'add table ip t; add chain ip t o { type filter hook output priority 0; };"
	      "add rule ip t o udp dport 4791 drop'");
	drop(id);
	tap = open_tap();
	shell("nft delete table ip t");
	for (double end = seconds_now() + 30;;) {
		MUST(seconds_now() < end && tap_next(tap, WAIT_MS, bytes));
		if (mad_decode(bytes, &message) && message.kind == MAD_DREP)
			break;
	}
	MUST(!is_readable(channel->fd, 0));
}

static void reconnects_to_a_vanished_host(void)
{
	struct rdma_cm_id *id;

	start_on(2, serve);
	id = connect_to(at(FAR, PORT));
	shell("far ip address flush dev eth0; ip neighbour flush dev eth0;"
	      "sysctl -qw net.ipv4.neigh.eth0.retrans_time_ms=200");
	drop(id);
	request(at(FAR, PORT), RDMA_PS_TCP);
	await_failure(RDMA_CM_EVENT_UNREACHABLE, -EHOSTUNREACH, "no host answers");
}

/* The QP's eight attempts take half a second. */
static struct rdma_cm_id *write_to_stopped(pid_t server)
{
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE };

	MUST(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ 14 }, 1));
	MUST(!rdma_resolve_addr(id, NULL, at(FAR, PORT), WAIT_MS));
	await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(id, WAIT_MS));
	await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	MUST(!rdma_connect(id, NULL));
	await(channel, RDMA_CM_EVENT_ESTABLISHED);
	send_signal(server, SIGSTOP);
	MUST(!ibv_req_notify_cq(id->send_cq, 0) && !ibv_post_send(id->qp, &wr, &bad));
	return id;
}

static void await_completion(struct rdma_cm_id *id, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	MUST(is_readable(id->send_cq_channel->fd, WAIT_MS));
	MUST(ibv_poll_cq(id->send_cq, 1, &wc) == 1 && wc.status == status);
}

static void waits_for_the_stopped_only(void)
{
	pid_t server = start_on(2, serve);
	struct rdma_cm_id *id;

	setenv(NET_WAIT_NAME, " Forever ", 1);
	id = write_to_stopped(server);
	MUST(!is_readable(id->send_cq_channel->fd, 2000));
	send_signal(server, SIGCONT);
	await_completion(id, IBV_WC_SUCCESS);
	id = write_to_stopped(server);
	send_signal(server, SIGKILL);
	await_completion(id, IBV_WC_RETRY_EXC_ERR);
}

static void waits_for_a_time(void)
{
	static const struct {
		const char *text;
		int64_t ms;
	} values[] = {
		{ "", 0 },	   { "OFF", 0 },	 { "90", 90000 },   { " 2 Min ", 120000 },
		{ "1h", 3600000 }, { "1234567890", -1 }, { "-1", -1 },	    { "1 s s", -1 },
		{ "s", -1 },	   { "1.5s", -1 },	 { "foreverr", -1 }
	};
	pid_t server = start_on(2, serve);
	double start = seconds_now();

	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		MUST(!setenv(NET_WAIT_NAME, values[i].text, 1) && net_wait_ms() == values[i].ms);
	MUST(!setup_open("soft0") && errno == EINVAL && strstr(anyverbs_last_error(), "foreverr"));
	setenv(NET_WAIT_NAME, "1500ms", 1);
	await_completion(write_to_stopped(server), IBV_WC_RETRY_EXC_ERR);
	MUST(seconds_now() - start > 1.5);
}

const struct test_case death_cases[] = {
	TEST_CASE(killed_alone),
	TEST_CASE(killed_beside_verbs),
	TEST_CASE(killed_beside_a_peer),
	TEST_CASE(killed_and_replaced),
	TEST_CASE(exits_before_its_reply),
	TEST_CASE(killed_before_its_rtu),
	TEST_CASE(stopped_is_not_dead),
	TEST_CASE(probes_are_few),
	TEST_CASE(dreq_outlives_its_id),
	TEST_CASE(reconnects_to_a_vanished_host),
	TEST_CASE(waits_for_the_stopped_only),
	TEST_CASE(waits_for_a_time),
	{ 0 },
};
