// SPDX-License-Identifier: BSD-2-Clause
/* The reason for silence says what is known, and blames a firewall only if nothing is. */
#include "tests/networks/rig.h"

static struct end end;

static struct connection aim(const char *from, const char *to)
{
	return connect_to(&end, qp_make(&end, IBV_QPT_RC, 4), path_from(&end, from, to),
			  (struct qp_address){ .qp_num = 0x123456 }, 14);
}

static void expect(const char *from, const char *to, const char *words)
{
	struct connection conn = aim(from, to);

	expect_silence(&conn, 8, words);
}

void silence_here(void)
{
	struct connection first, second;

	end_open(&end, MEMORY, false);
	expect(NEAR, "10.0.1.77", "10.0.1.77 is unresolved: it does not answer ARP");
	expect(NEAR6, "2001:db8:1::77", "2001:db8:1::77 is unresolved");
	ON(1, "ip route add 10.0.9.0/24 via 10.0.1.78");
	expect(NEAR, "10.0.9.1", "10.0.1.78 is unresolved: that router");
	expect("::1", FAR6, "a loopback address");

	ON(1, "ip address add 10.0.1.2/24 dev eth0");
	first = aim("10.0.1.2", FAR);
	ON(1, "ip address delete 10.0.1.2/24 dev eth0");
	AWAIT(gid_index(&end, "10.0.1.2") < 0);
	expect_silence(&first, 8, "10.0.1.2 is no longer");

	first = aim(NEAR, FAR);
	second = aim(NEAR, FAR);
	ON(ROUTER, "ip link set port1 down");
	AWAIT(succeeds_on(1, "ip link show eth0 | grep -q NO-CARRIER"));
	expect_silence(&first, 8, "the link of eth0 is down");
	ON(1, "ip link set eth0 down");
	expect_silence(&second, 8, "the link of eth0 is down");
	end_close(&end);
}

void silence_icmp(void)
{
	struct pair healthy;

	end_open(&end, MEMORY, false);
	expect(NEAR, FAR, FAR " sent ICMP port unreachable");
	expect(NEAR6, FAR6, FAR6 " sent ICMP port unreachable");
	ON(ROUTER, "ip route add prohibit 10.0.3.0/24; ip route add prohibit 2001:db8:3::/64;"
		   "ip route add blackhole 10.0.4.0/24");
	expect(NEAR, "10.0.3.1", "10.0.1.254 sent ICMP administratively prohibited");
	expect(NEAR6, "2001:db8:3::1", "2001:db8:1::fe sent ICMP administratively prohibited");
	expect(NEAR, "10.0.4.1", "firewall");
	ON(ROUTER, "ip route add 10.0.5.0/24 dev port2; ip route add 2001:db8:5::/64 dev port2");
	ON(1, "ip route add 10.0.5.0/24 via 10.0.1.254 hoplimit 1;"
	      "ip route add 2001:db8:5::/64 via 2001:db8:1::fe hoplimit 1");
	expect(NEAR, "10.0.5.1", "10.0.1.254 sent ICMP time exceeded");
	expect(NEAR6, "2001:db8:5::1", "2001:db8:1::fe sent ICMP time exceeded");

	/* An error is forgotten once its host has answered. */
	healthy = pair_connect(&end, NEAR, FAR, 18);
	succeed(&healthy.near, IBV_WR_RDMA_WRITE, 0, 8);
	healthy.near =
		connect_to(&end, qp_make(&end, IBV_QPT_RC, 4), path_from(&end, NEAR, FAR),
			   (struct qp_address){ .qp_num = healthy.near.peer.qp_num + 1 }, 14);
	expect_silence(&healthy.near, 8, "firewall");
	child_kill(healthy.far);
	end_close(&end);
}

void silence_long(void)
{
	struct pair pair;

	end_open(&end, MEMORY, false);
	pair = pair_connect(&end, NEAR, FAR, 15);
	ON(2, "ip link set eth0 mtu 1280");
	succeed(&pair.near, IBV_WR_RDMA_WRITE, 0, 8);
	expect_silence(&pair.near, 4096, "short packets pass, and those with 4096 bytes");
	child_kill(pair.far);

	/* The router's fragments are still too long for the last link. */
	ON(ROUTER, "ip link set port2 mtu 2000");
	pair = pair_connect(&end, NEAR, FAR, 14);
	expect_silence(&pair.near, 4096,
		       "10.0.1.254 sent ICMP fragmentation needed, for an MTU of 2000");
	child_kill(pair.far);
	end_close(&end);
}
