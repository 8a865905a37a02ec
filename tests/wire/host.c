// SPDX-License-Identifier: BSD-2-Clause
/* The host's end of the network: when it listens, to whom, and how processes share the port. */
#include <arpa/inet.h>
#include <signal.h>
#include <sys/wait.h>

#include <infiniband/anyverbs.h>

/* The harness has a function of this name too. */
#define mtu_bytes bytes_of_mtu
#include "providers/soft/format/roce_packet.h"
#undef mtu_bytes
#include "tests/conformance/harness/suite.h"

static bool is_listening(void)
{
	return !system("grep -qs ':12B7 ' /proc/net/udp /proc/net/udp6");
}

/* From a context of its own. NULL if that is refused. */
static struct ibv_ah *address_far_end(void)
{
	struct ibv_ah_attr path = path_between(near, far);

	return ibv_create_ah(MUST(ibv_alloc_pd(context_open())), &path);
}

static int udp_socket(const char *address, uint16_t port)
{
	struct sockaddr_in name = { AF_INET, htons(port), { inet_addr(address) }, { 0 } };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	OK(setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)));
	OK(bind(fd, (struct sockaddr *)&name, sizeof(name)));
	return fd;
}

TEST(listens_only_once_another_host_is_addressed, RC)
{
	struct qp a = qp_new(near), b = qp_new(near);
	struct ibv_ah *ah;

	qp_connect(&a, &b);
	expect_delivery(&a, &b);
	MUST(!is_listening());
	ah = MUST(address_far_end());
	MUST(is_listening());
	OK(ibv_close_device(ah->context));
	AWAIT(!is_listening());
	setenv("ANYVERBS_NET", "listen", 1);
	context_open();
	MUST(is_listening());
}

TEST(the_network_can_be_forbidden, RC)
{
	setenv("ANYVERBS_NET", "off", 1);
	REFUSED_NULL(address_far_end(), ENETUNREACH, "ANYVERBS_NET");
	MUST(!is_listening());
	setenv("ANYVERBS_NET", "maybe", 1);
	REFUSED_NULL(ibv_open_device(near->context->device), EINVAL, "on, off or listen");
}

TEST(no_route_is_explained, RC)
{
	struct ibv_ah_attr path = path_between(near, far);

	path.grh.dgid.raw[14]++;
	REFUSED_NULL(ibv_create_ah(near->pd, &path), ENETUNREACH, "no route");
}

TEST(another_program_on_the_port_is_explained, RC)
{
	int fd = udp_socket("0.0.0.0", ROCE_PORT);

	REFUSED_NULL(address_far_end(), EADDRINUSE, "rxe");
	close(fd);
	MUST(address_far_end());
}

/* A process that takes a share of the port as @user, and then sleeps. 0 if it cannot be @user. */
static pid_t member_new(uid_t user)
{
	int ready[2];
	pid_t pid;
	char byte;

	OK(pipe(ready));
	pid = fork();
	if (!pid) {
		if (setuid(user))
			_exit(0);
		if (!address_far_end() || write(ready[1], "", 1) != 1)
			_exit(1);
		sleep(60);
		_exit(0);
	}
	close(ready[1]);
	if (read(ready[0], &byte, 1) != 1) {
		int status;

		waitpid(pid, &status, 0);
		EQUAL(status, 0);
		pid = 0;
	}
	close(ready[0]);
	return pid;
}

static void member_kill(pid_t pid)
{
	MUST(pid > 0);
	OK(kill(pid, SIGKILL));
	EQUAL(waitpid(pid, NULL, 0), pid);
}

TEST(another_user_on_the_port_is_explained, RC)
{
	pid_t other = member_new(65534);

	need("a-second-user", other);
	REFUSED_NULL(address_far_end(), EADDRINUSE, "user 65534");
	member_kill(other);
	MUST(address_far_end());
}

/* Datagrams are not sent again, so one that was steered wrongly would be missed. */
TEST(any_member_may_be_killed, UD)
{
	pid_t first = member_new(getuid()), second = member_new(getuid()), last, successor;
	struct qp a, b;

	connect_pair(&a, &b);
	last = member_new(getuid());
	expect_delivery(&b, &a);
	member_kill(first);
	expect_delivery(&b, &a);
	/* One that is stopped lets nobody in, but another does. */
	OK(kill(second, SIGSTOP));
	successor = member_new(getuid());
	expect_delivery(&b, &a);
	member_kill(second);
	member_kill(last);
	expect_delivery(&b, &a);
	member_kill(successor);
	expect_delivery(&b, &a);
}

/* Sends @packet to the near end from an address of its own host, less @cut bytes. */
static void inject(const char *from, const struct roce_packet *packet, size_t cut)
{
	struct sockaddr_in to = { AF_INET, htons(ROCE_PORT), { 0 }, { 0 } };
	struct ip_udp ip = { near->gid, near->gid, .source_port = 50000 };
	int fd = udp_socket(from, ip.source_port);
	size_t size = roce_packet_size(packet);
	uint8_t bytes[64];

	inet_pton(AF_INET, from, &ip.source.raw[12]);
	memcpy(&to.sin_addr, &near->gid.raw[12], 4);
	memset(roce_packet_write(packet, bytes), 1, packet->length);
	icrc_write(&ip, 0, bytes, size);
	EQUAL(sendto(fd, bytes, size - cut, 0, (struct sockaddr *)&to, sizeof(to)), size - cut);
	close(fd);
}

/* The first is the control: such packets are good enough for a QP that takes anybody's. */
TEST(only_the_peer_is_heard, UD | RC)
{
	struct roce_packet packet = { .transport = qp_type(),
				      .opcode = IBV_WR_SEND,
				      .flags = PACKET_ONLY,
				      .psn = plan.recv_psn,
				      .qkey = QKEY,
				      .length = 8 };
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&a, 1, inbox_new(near, 8));
	packet.qp_num = a.number;
	for (size_t cut = 1; cut <= roce_packet_size(&packet); cut++)
		inject("198.51.100.1", &packet, cut);
	expect_nothing(near, a.recv_cq);
	inject("198.51.100.1", &packet, 0);
	if (transport == RC) {
		expect_nothing(near, a.recv_cq);
		succeed(&b, send_of(1, buffer_filled(far, 8, 1)));
	}
	received(&a, 1);
}
