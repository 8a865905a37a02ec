// SPDX-License-Identifier: BSD-2-Clause
/* Addresses and links that come and go, link-local scopes, and what tells hosts apart. */
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

#include "tests/networks/rig.h"

#define PHYS_STATE_POLLING 2
#define UP                                                              \
	"ip link set eth0 up; ip address replace " NEAR "/24 dev eth0;" \
	"ip address replace " NEAR6 "/64 dev eth0 nodad;"               \
	"ip route replace default via 10.0.1.254; ip route replace default via 2001:db8:1::fe"

static struct end end;

/* Others may come before it. */
static void await_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	alarm(60);
	do {
		MUST(!ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	alarm(0);
}

static void watch_while_stopped(int socket, void *argument)
{
	struct ibv_context *context = MUST(setup_open("soft0"));

	raise(SIGSTOP);
	await_event(context, IBV_EVENT_PORT_ERR);
	await_event(context, IBV_EVENT_PORT_ACTIVE);
	MUST(!ibv_close_device(context));
}

static void post_on_both(const struct pair *pairs)
{
	post_work(&pairs[0].near, IBV_WR_RDMA_WRITE, 0, MEMORY);
	post_work(&pairs[1].near, IBV_WR_RDMA_READ, 0, MEMORY);
}

void flap(void)
{
	struct child watcher = child_start(watch_while_stopped, NULL);
	struct pair pairs[2], meanwhile;
	struct ibv_port_attr port;
	int index6;

	MUST(waitpid(watcher.pid, NULL, WUNTRACED) == watcher.pid);
	end_open(&end, MEMORY, false);
	pairs[0] = pair_connect(&end, NEAR, FAR, 20);
	pairs[1] = pair_connect(&end, NEAR6, FAR6, 20);
	index6 = gid_index(&end, NEAR6);

	/* Linux keeps the IPv4 address, and drops the other. */
	ON(1, "ip link set eth0 down");
	await_event(end.context, IBV_EVENT_PORT_ERR);
	MUST(!ibv_query_port(end.context, 1, &port) && port.phys_state == PHYS_STATE_POLLING);
	AWAIT(gid_index(&end, NEAR6) < 0);
	MUST(gid_index(&end, NEAR) == 0);
	post_on_both(pairs);
	ON(1, "ip address add 2001:db8:7::1/128 dev lo");
	AWAIT(gid_index(&end, "2001:db8:7::1") >= 0);
	ON(1, UP);
	await_event(end.context, IBV_EVENT_PORT_ACTIVE);
	MUST(!next_completion(&end).status && !next_completion(&end).status);
	AWAIT(gid_index(&end, NEAR6) == index6);
	MUST(!kill(watcher.pid, SIGCONT));
	child_finish(watcher);

	/* Another address has index 0 for a time. A QP keeps whichever it was given. */
	ON(1, "ip address delete " NEAR "/24 dev eth0; ip address add 10.0.1.2/24 dev eth0;"
	      "ip route replace default via 10.0.1.254");
	AWAIT(gid_index(&end, "10.0.1.2") == 0);
	meanwhile = pair_connect(&end, "10.0.1.2", FAR, 20);
	post_on_both(pairs);
	ON(1, UP);
	MUST(!next_completion(&end).status && !next_completion(&end).status);
	AWAIT(gid_index(&end, NEAR) == 0);
	succeed(&meanwhile.near, IBV_WR_RDMA_WRITE, 0, 8);
	child_kill(meanwhile.far);
	child_kill(pairs[0].far);
	child_kill(pairs[1].far);
	end_close(&end);
}

void scopes(void)
{
	struct pair on_a, on_b, crossed;
	struct connection astray;

	ON(1,
	   "for link in va vb; do ip link add $link type veth peer name $link netns $TMPDIR/host2;"
	   "ip link set $link addrgenmode none up; ip address add fe80::1/64 dev $link nodad;"
	   "done; ip address add fe80::3/64 dev va nodad");
	ON(2, "for link in va vb; do ip link set $link addrgenmode none up;"
	      "ip address add fe80::2/64 dev $link nodad; done; ip address add fe80::3/64 dev vb "
	      "nodad");
	end_open(&end, MEMORY, false);
	on_a = pair_connect(&end, "fe80::1%va", "fe80::2%va", 18);
	on_b = pair_connect(&end, "fe80::1%vb", "fe80::2%vb", 18);

	/* Everything about its packet is right, but for the link. */
	astray = connect_to(&end, qp_make(&end, IBV_QPT_RC, 4),
			    path_from(&end, "fe80::1%vb", "fe80::2"), on_a.near.peer, 14);
	succeed(&on_b.near, IBV_WR_RDMA_WRITE, 0, 8);
	memset(end.memory, 1, 8);
	expect_silence(&astray, 8, "firewall");
	succeed(&on_a.near, IBV_WR_RDMA_READ, 0, 8);
	MUST(is_all(end.memory, 8, 0));

	/* The peer's address is ours too, on the other link. */
	crossed = pair_connect(&end, "fe80::1%vb", "fe80::3%vb", 18);
	succeed(&crossed.near, IBV_WR_RDMA_WRITE, 0, 8);
	child_kill(crossed.far);
	child_kill(on_a.far);
	child_kill(on_b.far);
	end_close(&end);
}

/* Two links in one subnet, where the table prefers the first; and a source that is on no link. */
void interfaces(void)
{
	static const char *const ends[][2] = {
		{ "10.7.0.1", "10.7.0.2" },
		{ "10.7.0.3", "10.7.0.4" },
		{ "2001:db8:7::1", "2001:db8:7::2" },
		{ "2001:db8:7::3", "2001:db8:7::4" },
		{ "10.8.0.1", FAR },
		{ "2001:db8:8::1", FAR6 },
	};

	ON(1,
	   "for link in va vb; do ip link add $link type veth peer name $link netns $TMPDIR/host2;"
	   "done; ip address add 10.8.0.1/32 dev lo; ip address add 2001:db8:8::1/128 dev lo");
	/* Neighbour discovery needs this for a source of another interface. */
	ON(1, "ip address add fe80::1/64 dev eth0 nodad");
	ON(ROUTER, "ip route add 10.8.0.1 via " NEAR "; ip route add 2001:db8:8::1 via " NEAR6);
	for (int host = 1; host <= 2; host++) {
		char command[512];

		snprintf(command, sizeof(command),
			 "sysctl -qw net.ipv4.conf.all.arp_ignore=1; n=%d; for link in va vb; do "
			 "sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.$link.rp_filter=0;"
			 "ip link set $link up; ip address add 10.7.0.$n/24 dev $link;"
			 "ip address add 2001:db8:7::$n/64 dev $link nodad; n=$((n + 2)); done",
			 host);
		ON(host, command);
	}
	end_open(&end, MEMORY, false);
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		struct pair pair = pair_connect(&end, ends[i][0], ends[i][1], 18);

		succeed(&pair.near, IBV_WR_RDMA_WRITE, 0, 8);
		child_kill(pair.far);
	}
	end_close(&end);
}

/* The source's own link loses its route, and another link has one. */
void reroute(void)
{
	struct pair pair;

	ON(1, "ip link add eth1 type veth peer name eth1 netns $TMPDIR/host2; ip link set eth1 up;"
	      "ip address add 10.7.0.1/24 dev eth1");
	ON(2, "ip link set eth1 up; ip address add 10.7.0.2/24 dev eth1");
	/* The answers keep to the old way. */
	for (int host = 1; host <= 2; host++)
		ON(host, "for link in all eth0 eth1; do sysctl -qw "
			 "net.ipv4.conf.$link.rp_filter=0; done");
	end_open(&end, MEMORY, false);
	pair = pair_connect(&end, NEAR, FAR, 19);
	succeed(&pair.near, IBV_WR_RDMA_WRITE, 0, 8);
	ON(1, "ip route replace default via 10.7.0.2");
	succeed(&pair.near, IBV_WR_RDMA_WRITE, 0, 8);
	child_kill(pair.far);
	end_close(&end);
}

static void tell_guid(int socket, void *host)
{
	struct ibv_device_attr attr;
	struct ibv_context *context;

	if (*(int *)host < 0)
		MUST(!unshare(CLONE_NEWNET));
	else if (*(int *)host != 1)
		enter_host(*(int *)host);
	context = MUST(setup_open("soft0"));
	MUST(!ibv_query_device(context, &attr));
	MUST(attr.node_guid == ibv_get_device_guid(context->device));
	MUST(attr.sys_image_guid == attr.node_guid);
	socket_send(socket, &attr.node_guid, sizeof(attr.node_guid));
	MUST(!ibv_close_device(context));
}

/* Of a new and empty namespace, if @host is negative. */
static uint64_t guid_of(int host)
{
	struct child child = child_start(tell_guid, &host);
	uint64_t value;

	socket_receive(child.socket, &value, sizeof(value));
	child_finish(child);
	return value;
}

void guid(void)
{
	const uint64_t guids[] = { guid_of(0), guid_of(1), guid_of(2), guid_of(-1) };

	for (size_t i = 0; i < ARRAY_SIZE(guids); i++)
		for (size_t j = 0; j < i; j++)
			MUST(guids[i] != guids[j]);
	ON(2, "ip link delete eth0");
	MUST(guid_of(1) == guids[1] && guid_of(2) == guids[2]);
}
