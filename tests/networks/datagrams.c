// SPDX-License-Identifier: BSD-2-Clause
/* Datagrams are not sent again, so they show each packet that goes astray. */
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include "kernel-headers/udp.h"
#include "providers/soft/format/roce_packet.h"
#include "tests/networks/rig.h"

#define DEFAULT_WMEM_MAX 212992
#define QKEY 7
#define CONTEXTS 40
#define DEPTH 64

/* Contexts on host 2, each with a UD QP. */
struct receivers {
	struct child child;
	int count;
	uint32_t qp_nums[CONTEXTS];
};

/* Asks them to wait for @count more datagrams at one. They reply with the last one's hop limit. */
struct question {
	int context, count;
};

static struct end end;
static struct ibv_qp *sender;

/* As on a machine that nobody has tuned. */
int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	static const int most = DEFAULT_WMEM_MAX;

	if (level == SOL_SOCKET && name == SO_SNDBUF)
		value = &most;
	return (int)syscall(SYS_setsockopt, fd, level, name, value, size);
}

static struct ibv_qp *datagram_qp(struct end *owner)
{
	struct ibv_qp *qp = qp_make(owner, IBV_QPT_UD, DEPTH);
	struct ibv_qp_attr attr = setup_attr(setup_path(owner->context, 0), 0);

	attr.qkey = QKEY;
	setup_connect(qp, attr);
	return qp;
}

static void receive(int socket, void *argument)
{
	struct receivers *all = argument;
	static struct end ends[CONTEXTS];
	struct question question;

	enter_host(2);
	setenv("ANYVERBS_NET", "listen", 1);
	for (int i = 0; i < all->count; i++) {
		struct connection conn = { .end = &ends[i] };

		end_open(&ends[i], MEMORY, false);
		conn.qp = datagram_qp(&ends[i]);
		for (int j = 0; j < DEPTH; j++)
			post_receive(&conn, 0, MEMORY);
		all->qp_nums[i] = conn.qp->qp_num;
	}
	socket_send(socket, all->qp_nums, sizeof(all->qp_nums));
	while (read(socket, &question, sizeof(question)) == sizeof(question)) {
		const uint8_t *grh = ends[question.context].memory;

		while (question.count--)
			MUST(!next_completion(&ends[question.context]).status);
		socket_send(socket, &grh[grh[0] >> 4 == 6 ? 7 : 28], 1);
	}
}

static struct receivers start(int count)
{
	struct receivers all = { .count = count };

	all.child = child_start(receive, &all);
	socket_receive(all.child.socket, all.qp_nums, sizeof(all.qp_nums));
	return all;
}

static uint8_t arrived(const struct receivers *all, int context, int count)
{
	uint8_t limit;

	socket_send(all->child.socket, &(struct question){ context, count },
		    sizeof(struct question));
	socket_receive(all->child.socket, &limit, 1);
	return limit;
}

static void open_sender(void)
{
	end_open(&end, MEMORY, false);
	sender = datagram_qp(&end);
}

static struct ibv_ah *address(const char *to)
{
	struct ibv_ah_attr path = path_from(&end, strchr(to, ':') ? NEAR6 : NEAR, to);

	return MUST(ibv_create_ah(end.pd, &path));
}

static void send_to(struct ibv_ah *ah, uint32_t qp_num, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end.memory, length, end.mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.ud = { ah, qp_num, QKEY } };

	MUST(!ibv_post_send(sender, &wr, &bad));
	MUST(!next_completion(&end).status);
}

static void finish(const struct receivers *all)
{
	child_kill(all->child);
	MUST(!ibv_close_device(end.context));
}

void hop_limit(void)
{
	struct receivers all = start(1);

	ON(1, "sysctl -qw net.ipv4.ip_default_ttl=40;"
	      "ip route add 2001:db8:2::/64 via 2001:db8:1::fe hoplimit 9");
	open_sender();
	send_to(address(FAR), all.qp_nums[0], 8);
	MUST(arrived(&all, 0, 1) == 39);
	send_to(address(FAR6), all.qp_nums[0], 8);
	MUST(arrived(&all, 0, 1) == 8);
	finish(&all);
}

static void await_refusal(int count)
{
	char command[128];

	snprintf(command, sizeof(command),
		 "nstat -asz IcmpInDestUnreachs | grep -q 'Unreachs  *%d '", count);
	AWAIT(succeeds_on(1, command));
}

void closed_port(void)
{
	struct receivers all = start(1);
	int errors = dup(STDERR_FILENO);
	struct ibv_ah *ah, *closed;
	struct pair late;
	char log[256];

	snprintf(log, sizeof(log), "%s/log", getenv("TMPDIR"));
	unsetenv("ANYVERBS_LOG");
	MUST(dup2(open(log, O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO) >= 0);

	/* A peer that has ended. Closing would bring the message at once. */
	open_sender();
	ah = address(FAR);
	send_to(ah, all.qp_nums[0], 8);
	arrived(&all, 0, 1);
	child_kill(all.child);
	send_to(ah, all.qp_nums[0], 8);
	await_refusal(1);
	send_to(ah, all.qp_nums[0], 8);
	MUST(!ibv_close_device(end.context));

	/* One that was heard from before it ended. */
	open_sender();
	late = pair_connect(&end, NEAR, FAR, 18);
	succeed(&late.near, IBV_WR_RDMA_WRITE, 0, 8);
	child_kill(late.far);
	ah = address(FAR);
	send_to(ah, 2, 8);
	await_refusal(3);
	send_to(ah, 2, 8);
	MUST(!ibv_close_device(end.context));
	MUST(dup2(errors, STDERR_FILENO) >= 0 && !count_lines(log, "anyverbs"));

	/* One that never listened, while the program makes no call. */
	all = start(1);
	open_sender();
	closed = address("10.0.1.254");
	MUST(dup2(open(log, O_WRONLY | O_APPEND), STDERR_FILENO) >= 0);
	send_to(closed, 2, 8);
	AWAIT(count_lines(log, "anyverbs run --listen"));
	send_to(address("2001:db8:1::fe"), 2, 8);

	/* Each error is pending on the socket that the next datagram takes. */
	ah = address(FAR);
	for (int i = 0; i < DEPTH; i++) {
		send_to(closed, 2, 8);
		send_to(ah, all.qp_nums[0], 8);
	}
	arrived(&all, 0, DEPTH);
	finish(&all);
	MUST(dup2(errors, STDERR_FILENO) >= 0 && count_lines(log, "anyverbs") == 1);
}

static int count_descriptors(void)
{
	DIR *folder = MUST(opendir("/proc/self/fd"));
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

/* As another implementation might: from one port, to QP 1 and three contexts in turn. */
static void send_as_stranger(const struct receivers *all, int rounds)
{
	struct sockaddr_in name = { AF_INET, htons(50000), { inet_addr(NEAR) }, { 0 } };
	struct ip_udp ip = { gid_from(NEAR), gid_from(FAR), .source_port = 50000 };
	struct roce_packet packet = { .transport = IBV_QPT_UD,
				      .opcode = IBV_WR_SEND,
				      .flags = PACKET_ONLY,
				      .qkey = QKEY,
				      .length = 256 };
	int fd = socket(AF_INET, SOCK_DGRAM, 0), size = (int)roce_packet_size(&packet);
	uint8_t bytes[4 * 512] = { 0 };

	MUST(!bind(fd, (struct sockaddr *)&name, sizeof(name)));
	MUST(!setsockopt(fd, IPPROTO_IP, IP_MTU_DISCOVER, &(int){ IP_PMTUDISC_DO }, sizeof(int)));
	MUST(!setsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &size, sizeof(size)));
	name = (struct sockaddr_in){ AF_INET, htons(ROCE_PORT), { inet_addr(FAR) }, { 0 } };
	for (int round = 0; round < rounds; round++) {
		for (int i = 0; i < 4; i++) {
			int turn = (round + i) % 4;

			packet.qp_num = turn < 3 ? all->qp_nums[turn] : GSI_QP_NUM;
			roce_packet_write(&packet, bytes + i * size);
			icrc_write(&ip, i, bytes + i * size, size);
		}
		MUST(sendto(fd, bytes, 4 * size, 0, (struct sockaddr *)&name, sizeof(name)) > 0);
	}
	close(fd);
}

void gro(void)
{
	const char *const hosts[] = { FAR, FAR6 };
	struct receivers all = start(CONTEXTS);
	int descriptors;

	send_as_stranger(&all, 8);
	for (int i = 0; i < 3; i++)
		arrived(&all, i, 8);

	ON(ROUTER, "ethtool -K port2 tso off >/dev/null");
	ON(2, "ethtool -K eth0 gro on; unshare --mount sh -ec \"mount -t sysfs sysfs /sys;"
	      "echo 2000000 >/sys/class/net/eth0/gro_flush_timeout\"");
	/* So what is steered wrongly cannot be passed on. */
	ON(2, "ip link set lo down");
	open_sender();
	for (size_t host = 0; host < ARRAY_SIZE(hosts); host++) {
		struct ibv_ah *ah = address(hosts[host]);

		descriptors = count_descriptors();
		for (int i = 0; i < CONTEXTS; i++)
			send_to(ah, all.qp_nums[i], 256);
		for (int i = 0; i < CONTEXTS; i++) {
			send_to(ah, GSI_QP_NUM, 256);
			send_to(ah, all.qp_nums[i], 256);
			send_to(ah, all.qp_nums[(i + 16) % CONTEXTS], 256);
		}
		for (int i = 0; i < CONTEXTS; i++)
			arrived(&all, i, 3);
		MUST(count_descriptors() < descriptors + CONTEXTS / 2);
	}
	finish(&all);
}

void full_socket(void)
{
	struct receivers all = start(1);
	struct ibv_ah *ah, *nobody[4];
	char text[32];

	open_sender();
	ah = address(FAR);
	/* Each unresolved neighbour can hold half of the socket's buffer. */
	for (size_t i = 0; i < ARRAY_SIZE(nobody); i++) {
		snprintf(text, sizeof(text), "10.0.1.%zu", 70 + i);
		nobody[i] = address(text);
	}
	for (int i = 0; i < DEPTH; i++) {
		for (size_t j = 0; j < ARRAY_SIZE(nobody); j++)
			send_to(nobody[j], all.qp_nums[0], 4096);
		send_to(ah, all.qp_nums[0], 8);
	}
	arrived(&all, 0, DEPTH);

	/* An interface that is merely slow slows the sender, and its queue does not overflow. */
	ON(1, "tc qdisc add dev eth0 root tbf rate 150mbit burst 32kb limit 4mb");
	for (int i = 0; i < 4000; i++)
		send_to(ah, all.qp_nums[0], 4096);
	ON(1, "tc -s qdisc show dev eth0 | grep 'dropped 0,'");
	finish(&all);
}
