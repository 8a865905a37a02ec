// SPDX-License-Identifier: BSD-2-Clause
/*
 * Many QPs between this host and others, whose network namespaces are the last arguments.
 *
 *   cluster write|read QPS SECONDS NAMESPACE...   all write to this host, or it reads from all
 *   cluster neighbours NAMESPACE                  a stopped process and dead QPs beside a live one
 *   cluster xrc NAMESPACE                         an SRQ in a process that has addressed nobody
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/soft/rig.h"

#define STOCK_RMEM_MAX 212992
#define MAX_HOSTS 8
#define MAX_QPS_PER_HOST 256
#define LENGTH (64 << 10)
#define DEPTH 2
#define MOST_GROWTH_KIB (32 << 10)

/* What Linux's default rmem_max and wmem_max do. A namespace cannot have its own. */
int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	static const int most = STOCK_RMEM_MAX;

	if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) &&
	    *(const int *)value > most)
		value = &most;
	return syscall(SYS_setsockopt, fd, level, name, value, size);
}

struct host {
	const char *namespace;
	int index;
	struct child child;
	struct connection conns[MAX_QPS_PER_HOST];
	double messages;
};

static struct host hosts[MAX_HOSTS];
static int host_count, qps = MAX_QPS_PER_HOST;
static enum ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE;
static double seconds;

static void enter(const struct host *host)
{
	MUST(!setns(open(host->namespace, O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
}

static void open_end(struct end *end)
{
	end_open(end, MAX_HOSTS * LENGTH, false);
	MUST(!ibv_resize_cq(end->cq, MAX_HOSTS * MAX_QPS_PER_HOST * DEPTH));
}

/* The rig connects to end->gid. */
static void aim_at_peer(struct end *end, int socket)
{
	MUST(!ibv_query_gid(end->context, 1, 0, &end->gid));
	socket_send(socket, &end->gid, sizeof(end->gid));
	socket_receive(socket, &end->gid, sizeof(end->gid));
}

static void connect_host(struct end *end, struct host *host, int socket)
{
	aim_at_peer(end, socket);
	for (int i = 0; i < qps; i++)
		host->conns[i] = connect_over(end, socket, DEPTH);
}

/* Keeps all QPs of @count hosts busy, and counts what completes in time. Each has its own bytes. */
static void stream(struct end *end, struct host *first, int count)
{
	static const struct connection *by_index[1 << 14];
	double finish = seconds_now() + seconds;
	long memory = own_status("VmRSS:");
	int outstanding = count * qps * DEPTH;

	for (int i = 0; i < outstanding; i++) {
		const struct host *host = &first[i % count];
		const struct connection *conn = &host->conns[i / count % qps];

		by_index[conn->qp->qp_num % ARRAY_SIZE(by_index)] = conn;
		post_work(conn, opcode, host->index * LENGTH, LENGTH);
	}
	while (outstanding) {
		struct ibv_wc wc;

		/* Eight writers that spin would mostly measure the scheduler. */
		if (!ibv_poll_cq(end->cq, 1, &wc)) {
			if (opcode == IBV_WR_RDMA_WRITE)
				usleep(200);
			continue;
		}
		MUST(wc.status == IBV_WC_SUCCESS);
		if (seconds_now() > finish) {
			outstanding--;
			continue;
		}
		hosts[wc.wr_id / LENGTH].messages++;
		post_work(by_index[wc.qp_num % ARRAY_SIZE(by_index)], opcode, wc.wr_id, LENGTH);
	}
	MUST(own_status("VmRSS:") - memory < MOST_GROWTH_KIB);
}

static void run_incast_peer(int socket, void *argument)
{
	struct host *host = argument;
	struct end end;

	enter(host);
	open_end(&end);
	memset(end.memory, host->index + 1, end.size);
	connect_host(&end, host, socket);
	socket_barrier(socket);
	if (opcode == IBV_WR_RDMA_WRITE)
		stream(&end, host, 1);
	socket_send(socket, &host->messages, sizeof(host->messages));
	socket_barrier(socket);
}

static void incast(void)
{
	double total = 0, least = 1e18, most = 0, theirs;
	struct end end;

	for (int i = 0; i < host_count; i++)
		hosts[i].child = child_start(run_incast_peer, &hosts[i]);
	open_end(&end);
	for (int i = 0; i < host_count; i++)
		connect_host(&end, &hosts[i], hosts[i].child.socket);
	for (int i = 0; i < host_count; i++)
		socket_barrier(hosts[i].child.socket);
	if (opcode == IBV_WR_RDMA_READ)
		stream(&end, hosts, host_count);
	for (int i = 0; i < host_count; i++) {
		socket_receive(hosts[i].child.socket, &theirs, sizeof(theirs));
		socket_barrier(hosts[i].child.socket);
		child_finish(hosts[i].child);
		theirs += hosts[i].messages;
		total += theirs;
		least = theirs < least ? theirs : least;
		most = theirs > most ? theirs : most;
	}
	/* This takes the lock that the service thread placed the bytes under. */
	MUST(!ibv_dereg_mr(end.mr));
	for (int i = 0; i < host_count; i++)
		MUST(is_all(end.memory + i * LENGTH, LENGTH, i + 1));
	end_close(&end);
	printf("%.2f Gbit/s, and the slowest host has %.2f of the fastest\n",
	       total * LENGTH * 8e-9 / seconds, most > 0 ? least / most : 0);
}

/* The second destroys all its QPs but the last. */
static void run_neighbour(int socket, void *argument)
{
	struct host *host = argument;
	struct end end;

	enter(host);
	open_end(&end);
	connect_host(&end, host, socket);
	for (int i = 0; host->index && i < qps - 1; i++)
		MUST(!ibv_destroy_qp(host->conns[i].qp));
	socket_barrier(socket);
	socket_barrier(socket);
}

/* The one healthy QP is the last of 512 to ask for a turn. */
static void neighbours(void)
{
	struct host *stopped = &hosts[0], *live = &hosts[1];
	struct end end;

	*live = (struct host){ .namespace = stopped->namespace, .index = 1 };
	for (int i = 0; i < 2; i++)
		hosts[i].child = child_start(run_neighbour, &hosts[i]);
	open_end(&end);
	for (int i = 0; i < 2; i++) {
		connect_host(&end, &hosts[i], hosts[i].child.socket);
		socket_barrier(hosts[i].child.socket);
	}
	MUST(!kill(stopped->child.pid, SIGSTOP));
	MUST(waitpid(stopped->child.pid, NULL, WUNTRACED) > 0);
	for (int i = 0; i < 2 * qps; i++)
		post_work(&hosts[i / qps].conns[i % qps], IBV_WR_RDMA_WRITE, 0, LENGTH);
	for (int i = 0; i < 2 * qps; i++) {
		struct ibv_wc wc = next_completion(&end);
		bool healthy = wc.qp_num == live->conns[qps - 1].qp->qp_num;

		MUST(wc.status == (healthy ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
	}
	succeed(&live->conns[qps - 1], IBV_WR_RDMA_READ, 0, LENGTH);
	child_kill(stopped->child);
	child_kill(live->child);
	end_close(&end);
}

static struct ibv_xrcd *open_domain(struct end *end, FILE *file)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
					   fileno(file), O_CREAT };

	enter(hosts);
	open_end(end);
	return MUST(ibv_open_xrcd(end->context, &attr));
}

static void hold_srq(int socket, void *file)
{
	struct ibv_srq_init_attr_ex attr = { .attr = { 1, 1 }, .srq_type = IBV_SRQT_XRC };
	struct ibv_recv_wr *bad, wr = { .num_sge = 1 };
	struct ibv_srq *srq;
	struct end end;
	uint32_t number;

	attr.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			 IBV_SRQ_INIT_ATTR_CQ;
	socket_barrier(socket);
	attr.xrcd = open_domain(&end, file);
	attr.pd = end.pd;
	attr.cq = end.cq;
	srq = MUST(ibv_create_srq_ex(end.context, &attr));
	wr.sg_list = &(struct ibv_sge){ (uintptr_t)end.memory, LENGTH, end.mr->lkey };
	MUST(!ibv_post_srq_recv(srq, &wr, &bad) && !ibv_get_srq_num(srq, &number));
	socket_send(socket, &number, sizeof(number));
	MUST(!next_completion(&end).status && is_all(end.memory, LENGTH, 7));
	socket_barrier(socket);
}

/* Returns the peer's number. Its patience is for members that have yet to take the UDP port. */
static uint32_t connect_xrc(struct end *end, struct ibv_qp *qp, int socket)
{
	struct ibv_ah_attr path = setup_path(end->context, 0);
	struct ibv_qp_attr attr;
	uint32_t number;

	aim_at_peer(end, socket);
	socket_send(socket, &qp->qp_num, sizeof(qp->qp_num));
	socket_receive(socket, &number, sizeof(number));
	path.grh.dgid = end->gid;
	attr = setup_attr(path, number);
	attr.timeout = 20;
	setup_connect(qp, attr);
	socket_barrier(socket);
	return number;
}

static void hold_receive_qp(int socket, void *file)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD };
	struct end end;

	attr.xrcd = open_domain(&end, file);
	connect_xrc(&end, MUST(ibv_create_qp_ex(end.context, &attr)), socket);
	socket_barrier(socket);
}

/* One SRQ is there before the QP is connected, and one comes after. */
static void xrc(void)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_SEND,
					    .cap = { 2, 0, 1 },
					    .sq_sig_all = 1,
					    .comp_mask = IBV_QP_INIT_ATTR_PD };
	struct ibv_send_wr *bad, wr = { .num_sge = 1, .opcode = IBV_WR_SEND };
	struct child srqs[2], target;
	FILE *file = MUST(tmpfile());
	uint32_t numbers[2], no_srq;
	struct ibv_qp *qp;
	struct end end;

	for (int i = 0; i < 2; i++)
		srqs[i] = child_start(hold_srq, file);
	socket_barrier(srqs[0].socket);
	socket_receive(srqs[0].socket, &numbers[0], sizeof(numbers[0]));
	target = child_start(hold_receive_qp, file);
	open_end(&end);
	attr.pd = end.pd;
	attr.send_cq = end.cq;
	qp = MUST(ibv_create_qp_ex(end.context, &attr));
	no_srq = connect_xrc(&end, qp, target.socket);
	socket_barrier(srqs[1].socket);
	socket_receive(srqs[1].socket, &numbers[1], sizeof(numbers[1]));
	memset(end.memory, 7, LENGTH);
	wr.sg_list = &(struct ibv_sge){ (uintptr_t)end.memory, LENGTH, end.mr->lkey };
	for (int i = 0; i < 2; i++) {
		wr.qp_type.xrc.remote_srqn = numbers[i];
		MUST(!ibv_post_send(qp, &wr, &bad));
	}
	for (int i = 0; i < 2; i++)
		MUST(!next_completion(&end).status);
	wr.qp_type.xrc.remote_srqn = no_srq;
	MUST(!ibv_post_send(qp, &wr, &bad));
	MUST(next_completion(&end).status == IBV_WC_REM_INV_REQ_ERR);
	for (int i = 0; i < 3; i++) {
		socket_barrier((i < 2 ? srqs[i] : target).socket);
		child_finish(i < 2 ? srqs[i] : target);
	}
	end_close(&end);
	fclose(file);
}

int main(int argc, char **argv)
{
	bool streams = argc > 4 && (!strcmp(argv[1], "write") || !strcmp(argv[1], "read"));

	MUST(argc > 2);
	for (int i = streams ? 4 : 2; i < argc && host_count < MAX_HOSTS; i++, host_count++)
		hosts[host_count] = (struct host){ .namespace = argv[i], .index = host_count };
	if (!streams) {
		MUST(!strcmp(argv[1], "xrc") || !strcmp(argv[1], "neighbours"));
		(argv[1][0] == 'x' ? xrc : neighbours)();
		return 0;
	}
	opcode = argv[1][0] == 'r' ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
	qps = strtol(argv[2], NULL, 10);
	seconds = strtod(argv[3], NULL);
	MUST(qps > 0 && qps <= MAX_QPS_PER_HOST && seconds > 0);
	incast();
	return 0;
}
