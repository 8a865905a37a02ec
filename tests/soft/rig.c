// SPDX-License-Identifier: BSD-2-Clause
/* The least that a process needs to use soft0. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/soft/rig.h"

void end_open_on(struct end *end, const char *device, size_t size, bool shared)
{
	int fd = shared ? memfd_create("rig", MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;

	*end = (struct end){ .context = MUST(setup_open(device)), .size = size };
	MUST(!ibv_query_gid(end->context, 1, 0, &end->gid));
	end->pd = ibv_alloc_pd(end->context);
	end->cq = ibv_create_cq(end->context, 1024, NULL, NULL, 0);
	MUST(end->pd && end->cq);
	MUST(!shared || (!ftruncate(fd, (off_t)size) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK)));
	end->memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
	MUST(end->memory != MAP_FAILED);
	end->mr = ibv_reg_mr(end->pd, end->memory, size, ALL_ACCESS);
	MUST(end->mr);
	if (shared)
		close(fd);
}

void end_open(struct end *end, size_t size, bool shared)
{
	end_open_on(end, "soft0", size, shared);
}

void end_close(struct end *end)
{
	MUST(!ibv_close_device(end->context));
	munmap(end->memory, end->size);
}

struct ibv_comp_channel *end_use_channel(struct end *end)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(end->context));
	int depth = end->cq->cqe;

	MUST(!ibv_destroy_cq(end->cq));
	end->cq = MUST(ibv_create_cq(end->context, depth, NULL, channel, 0));
	return channel;
}

struct ibv_qp *qp_make(struct end *end, enum ibv_qp_type type, uint32_t depth)
{
	return setup_qp(end->pd, type, end->cq, end->cq,
			(struct ibv_qp_cap){ depth, depth, 1, 1, 0 });
}

void qp_connect(struct end *end, struct ibv_qp *qp, uint32_t peer_qp_num)
{
	struct ibv_ah_attr path = { .is_global = 1, .port_num = 1, .grh.dgid = end->gid };
	struct ibv_qp_attr attr = setup_attr(path, peer_qp_num);

	attr.path_mtu = IBV_MTU_4096;
	attr.max_rd_atomic = attr.max_dest_rd_atomic = 16;
	setup_connect(qp, attr);
}

struct connection connect_over(struct end *end, int socket, uint32_t depth)
{
	struct connection conn = { .end = end, .qp = qp_make(end, IBV_QPT_RC, depth) };
	struct qp_address own = { conn.qp->qp_num, end->mr->rkey, (uintptr_t)end->memory };

	socket_send(socket, &own, sizeof(own));
	socket_receive(socket, &conn.peer, sizeof(conn.peer));
	qp_connect(end, conn.qp, conn.peer.qp_num);
	socket_barrier(socket);
	return conn;
}

void post_work(const struct connection *conn, enum ibv_wr_opcode opcode, size_t offset,
	       uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)conn->end->memory + offset, length, conn->end->mr->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = offset,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.send_flags = IBV_SEND_SIGNALED };

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = conn->peer.address + offset;
		wr.wr.atomic.rkey = conn->peer.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = conn->peer.address + offset;
		wr.wr.rdma.rkey = conn->peer.rkey;
	}
	MUST(!ibv_post_send(conn->qp, &wr, &bad));
}

void post_receive(const struct connection *conn, size_t offset, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)conn->end->memory + offset, length, conn->end->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = offset, .sg_list = &sge, .num_sge = 1 };

	MUST(!ibv_post_recv(conn->qp, &wr, &bad));
}

struct ibv_wc next_completion(struct end *end)
{
	double deadline = 0;
	struct ibv_wc wc;

	for (unsigned int i = 1;; i++) {
		int count = ibv_poll_cq(end->cq, 1, &wc);

		MUST(count >= 0);
		if (count)
			return wc;
		if (i % 65536)
			continue;
		deadline = deadline > 0 ? deadline : seconds_now() + 60;
		MUST(seconds_now() < deadline);
	}
}

void succeed(const struct connection *conn, enum ibv_wr_opcode opcode, size_t offset,
	     uint32_t length)
{
	post_work(conn, opcode, offset, length);
	MUST(next_completion(conn->end).status == IBV_WC_SUCCESS);
}

struct child child_start(void (*body)(int socket, void *argument), void *argument)
{
	struct child child;
	int sockets[2];

	MUST(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
	fflush(NULL);
	child.pid = fork();
	MUST(child.pid >= 0);
	close(sockets[!!child.pid]);
	child.socket = sockets[!child.pid];
	if (child.pid)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* cmocka's handler would go on to the next test, in the child. */
	signal(SIGSEGV, SIG_DFL);
	body(child.socket, argument);
	fflush(NULL);
	_exit(0);
}

void child_finish(struct child child)
{
	int status;

	MUST(waitpid(child.pid, &status, 0) == child.pid && !status);
	close(child.socket);
}

void child_kill(struct child child)
{
	int status;

	MUST(!kill(child.pid, SIGKILL) && waitpid(child.pid, &status, 0) == child.pid);
	MUST(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	close(child.socket);
}

void socket_send(int socket, const void *data, size_t size)
{
	MUST(send(socket, data, size, MSG_NOSIGNAL) == (ssize_t)size);
}

void socket_receive(int socket, void *data, size_t size)
{
	MUST(recv(socket, data, size, MSG_WAITALL) == (ssize_t)size);
}

void socket_barrier(int socket)
{
	char byte = 0;

	socket_send(socket, &byte, 1);
	socket_receive(socket, &byte, 1);
}

long own_status(const char *label)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	long value = -1;

	MUST(status);
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, label, strlen(label)))
			value = strtol(line + strlen(label), NULL, 10);
	fclose(status);
	MUST(value >= 0);
	return value;
}

void pin_to(int processor)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(processor, &set);
	MUST(!sched_setaffinity(0, sizeof(set), &set));
}

bool is_all(const uint8_t *bytes, size_t length, uint8_t value)
{
	return !length || (bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1));
}

int count_lines(const char *path, const char *word)
{
	FILE *file = fopen(path, "re");
	char line[512];
	int count = 0;

	MUST(file);
	while (fgets(line, sizeof(line), file))
		count += !!strstr(line, word);
	fclose(file);
	return count;
}
