// SPDX-License-Identifier: BSD-2-Clause
/* The least that a process needs to use soft0. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/soft/rig.h"

void give_up(const char *file, int line, const char *condition)
{
	fprintf(stderr,
		"%s:%d: in process %d, this does not hold: %s\n(errno: %s; last error: %s)\n", file,
		line, getpid(), condition, strerror(errno), anyverbs_last_error());
	_exit(1);
}

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void end_open(struct end *end, size_t size, bool shared)
{
	int fd = shared ? memfd_create("rig", MFD_CLOEXEC) : -1;
	struct ibv_device **devices = ibv_get_device_list(NULL);

	*end = (struct end){ .size = size };
	for (int i = 0; devices && devices[i]; i++)
		if (!strcmp(ibv_get_device_name(devices[i]), "soft0"))
			end->context = ibv_open_device(devices[i]);
	MUST(end->context);
	ibv_free_device_list(devices);
	MUST(!ibv_query_gid(end->context, 1, 0, &end->gid));
	end->pd = ibv_alloc_pd(end->context);
	end->cq = ibv_create_cq(end->context, 1024, NULL, NULL, 0);
	MUST(end->pd && end->cq && (!shared || !ftruncate(fd, (off_t)size)));
	end->memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
	MUST(end->memory != MAP_FAILED);
	end->mr = ibv_reg_mr(end->pd, end->memory, size, ALL_ACCESS);
	MUST(end->mr);
	if (shared)
		close(fd);
}

void end_close(struct end *end)
{
	MUST(!ibv_close_device(end->context));
	munmap(end->memory, end->size);
}

struct ibv_qp *qp_make(struct end *end, enum ibv_qp_type type, uint32_t depth)
{
	struct ibv_qp_init_attr init = { .send_cq = end->cq,
					 .recv_cq = end->cq,
					 .cap = { depth, depth, 1, 1 },
					 .qp_type = type };
	struct ibv_qp *qp = ibv_create_qp(end->pd, &init);

	MUST(qp);
	return qp;
}

void qp_join(struct end *end, struct ibv_qp *qp, uint32_t peer_qp_num)
{
	bool connected = qp->qp_type != IBV_QPT_UD;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = ALL_ACCESS,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer_qp_num,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.dgid = end->gid },
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	MUST(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				    (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY)));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE |
				    (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) *
					    connected));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN |
				    (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_MAX_QP_RD_ATOMIC) *
					    connected));
}

struct link link_over(struct end *end, int socket, uint32_t depth)
{
	struct link link = { .end = end, .qp = qp_make(end, IBV_QPT_RC, depth) };
	struct card own = { link.qp->qp_num, end->mr->rkey, (uintptr_t)end->memory };

	tell(socket, &own, sizeof(own));
	learn(socket, &link.peer, sizeof(link.peer));
	qp_join(end, link.qp, link.peer.qp_num);
	meet(socket);
	return link;
}

void post_work(const struct link *link, enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)link->end->memory + offset, length, link->end->mr->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = offset,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.send_flags = IBV_SEND_SIGNALED };

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = link->peer.address + offset;
		wr.wr.atomic.rkey = link->peer.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = link->peer.address + offset;
		wr.wr.rdma.rkey = link->peer.rkey;
	}
	MUST(!ibv_post_send(link->qp, &wr, &bad));
}

void post_receive(const struct link *link, size_t offset, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)link->end->memory + offset, length, link->end->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = offset, .sg_list = &sge, .num_sge = 1 };

	MUST(!ibv_post_recv(link->qp, &wr, &bad));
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

void succeed(const struct link *link, enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	post_work(link, opcode, offset, length);
	MUST(next_completion(link->end).status == IBV_WC_SUCCESS);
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

void tell(int socket, const void *data, size_t size)
{
	MUST(send(socket, data, size, MSG_NOSIGNAL) == (ssize_t)size);
}

void learn(int socket, void *data, size_t size)
{
	MUST(recv(socket, data, size, MSG_WAITALL) == (ssize_t)size);
}

void meet(int socket)
{
	char byte = 0;

	tell(socket, &byte, 1);
	learn(socket, &byte, 1);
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
