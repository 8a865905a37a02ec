// SPDX-License-Identifier: BSD-2-Clause
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>

#include "tests/networks/rig.h"

struct far_setup {
	const char *near, *far;
};

void enter_host(int host)
{
	char path[256];
	int fd;

	snprintf(path, sizeof(path), "%s/host%d", getenv("TMPDIR"), host);
	fd = open(path, O_RDONLY);
	MUST(fd >= 0 && !setns(fd, CLONE_NEWNET));
	close(fd);
}

bool succeeds_on(int host, const char *command)
{
	char line[1024];

	snprintf(line, sizeof(line), "nsenter --net=$TMPDIR/host%d sh -ec '%s'", host, command);
	return !system(host == 1 ? command : line);
}

union ibv_gid gid_from(const char *address)
{
	union ibv_gid gid;
	char text[64];

	snprintf(text, sizeof(text), "%s%.*s",
		 strchr(address, ':') ? "" : "::ffff:", (int)strcspn(address, "%"), address);
	MUST(inet_pton(AF_INET6, text, &gid) == 1);
	return gid;
}

int gid_index(const struct end *end, const char *address)
{
	const char *scope = strchr(address, '%');
	union ibv_gid gid = gid_from(address);
	struct ibv_gid_entry entry;

	for (int index = 0; index < 32; index++)
		if (!ibv_query_gid_ex(end->context, 1, index, &entry, 0) &&
		    !memcmp(entry.gid.raw, gid.raw, sizeof(gid)) &&
		    (!scope || entry.ndev_ifindex == if_nametoindex(scope + 1)))
			return index;
	return -1;
}

struct ibv_ah_attr path_from(const struct end *end, const char *from, const char *to)
{
	AWAIT(gid_index(end, from) >= 0);
	return (struct ibv_ah_attr){
		.grh = { .dgid = gid_from(to), .sgid_index = gid_index(end, from), .hop_limit = 1 },
		.is_global = 1,
		.port_num = 1,
	};
}

struct connection connect_to(struct end *end, struct ibv_qp *qp, struct ibv_ah_attr path,
			     struct qp_address peer, uint8_t timeout)
{
	struct ibv_qp_attr attr = setup_attr(path, peer.qp_num);

	attr.path_mtu = IBV_MTU_4096;
	attr.timeout = timeout;
	attr.retry_cnt = timeout == 14 ? 1 : 7;
	setup_connect(qp, attr);
	return (struct connection){ end, qp, peer };
}

static struct connection meet(struct end *end, int socket, const char *own, const char *other,
			      uint8_t timeout)
{
	struct ibv_qp *qp = qp_make(end, IBV_QPT_RC, 4);
	struct qp_address address = { qp->qp_num, end->mr->rkey, (uintptr_t)end->memory };
	struct connection conn;

	socket_send(socket, &address, sizeof(address));
	socket_receive(socket, &address, sizeof(address));
	conn = connect_to(end, qp, path_from(end, own, other), address, timeout);
	socket_barrier(socket);
	return conn;
}

static void serve(int socket, void *argument)
{
	const struct far_setup *setup = argument;
	struct end end;

	enter_host(2);
	end_open(&end, MEMORY, false);
	meet(&end, socket, setup->far, setup->near, 14);
	pause();
}

struct pair pair_connect(struct end *end, const char *near, const char *far, uint8_t timeout)
{
	struct pair pair = { .far = child_start(serve, &(struct far_setup){ near, far }) };

	pair.near = meet(end, pair.far.socket, near, far, timeout);
	return pair;
}

void expect_silence(const struct connection *conn, uint32_t length, const char *words)
{
	const char *reason;

	post_work(conn, IBV_WR_RDMA_WRITE, 0, length);
	MUST(next_completion(conn->end).status == IBV_WC_RETRY_EXC_ERR);
	reason = anyverbs_qp_last_error(conn->qp);
	printf("%s\n", reason);
	MUST(strstr(reason, words));
	MUST(!strstr(reason, "firewall") == !strstr(words, "firewall"));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "silence.here", silence_here },
		{ "silence.icmp", silence_icmp },
		{ "silence.long", silence_long },
		{ "flap", flap },
		{ "scopes", scopes },
		{ "interfaces", interfaces },
		{ "reroute", reroute },
		{ "guid", guid },
		{ "hop-limit", hop_limit },
		{ "closed-port", closed_port },
		{ "gro", gro },
		{ "full-socket", full_socket },
	};
	size_t i = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	while (strcmp(cases[i].name, argc > 1 ? argv[1] : "") != 0)
		MUST(++i < ARRAY_SIZE(cases));
	cases[i].run();
	return 0;
}
