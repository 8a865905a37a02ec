/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * traffic WORK [requester | responder [NAMESPACE]]
 *
 * Two processes do WORK on soft0, and then kill themselves. If one is named, --expect-traffic
 * hears only of that one. The responder runs in the network namespace, if one is given.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "providers/soft/abi/progress.h"
#include "tests/harness/setup.h"

#define BUFFER_BYTES 65536
#define QKEY 7

static const struct work {
	const char *name;
	enum progress_stage last_stage;
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
	uint32_t length;
	int empty_sends;   /* come first, and so open the fast paths */
	rlim_t file_limit; /* is set before the last step */
} works[] = {
	{ "load", PROGRESS_LOADED, 0, 0, 0, 0, 0 },
	{ "list", PROGRESS_LISTED, 0, 0, 0, 0, 0 },
	{ "open", PROGRESS_OPENED, 0, 0, 0, 0, 0 },
	{ "open-limited", PROGRESS_OPENED, 0, 0, 0, 0, 1 },
	{ "create", PROGRESS_MADE_QP, IBV_QPT_RC, 0, 0, 0, 0 },
	{ "connect", PROGRESS_CONNECTED, IBV_QPT_RC, 0, 0, 0, 0 },
	{ "empty", PROGRESS_POSTED, IBV_QPT_RC, IBV_WR_SEND, 0, 2, 0 },
	{ "refused", PROGRESS_POSTED, IBV_QPT_RC, IBV_WR_RDMA_WRITE, BUFFER_BYTES, 0, 0 },
	{ "send", PROGRESS_MOVED, IBV_QPT_RC, IBV_WR_SEND, 1, 2, 0 },
	{ "uc", PROGRESS_MOVED, IBV_QPT_UC, IBV_WR_SEND, 1, 2, 0 },
	{ "ud", PROGRESS_MOVED, IBV_QPT_UD, IBV_WR_SEND, 1, 2, 0 },
	{ "write", PROGRESS_MOVED, IBV_QPT_RC, IBV_WR_RDMA_WRITE, 1, 0, 0 },
	{ "read", PROGRESS_MOVED, IBV_QPT_RC, IBV_WR_RDMA_READ, 1, 0, 0 },
	{ "atomic", PROGRESS_MOVED, IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0, 0 },
	{ "direct", PROGRESS_MOVED, IBV_QPT_RC, IBV_WR_RDMA_WRITE, 1, 2, 0 },
	{ "long", PROGRESS_MOVED, IBV_QPT_RC, IBV_WR_SEND, BUFFER_BYTES, 2, 0 },
	{ "limited", PROGRESS_MOVED, IBV_QPT_RC, IBV_WR_SEND, BUFFER_BYTES, 2, 10000 },
};

struct end {
	union ibv_gid gid;
	uint64_t address;
	uint32_t qp_num, rkey;
};

static const struct work *work;
static int peer;

static void reach(enum progress_stage stage)
{
	if (stage == work->last_stage)
		raise(SIGKILL);
}

static void limit_files(void)
{
	struct rlimit limit = { work->file_limit, work->file_limit };

	MUST(!work->file_limit || !setrlimit(RLIMIT_FSIZE, &limit));
}

static void exchange(const void *own, void *theirs, ssize_t size)
{
	MUST(write(peer, own, size) == size);
	MUST(read(peer, theirs, size) == size);
}

static void meet(void)
{
	char byte = 0;

	exchange(&byte, &byte, 1);
}

static enum ibv_wc_status complete(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		sched_yield();
	return wc.status;
}

static void request(struct ibv_qp *qp, struct ibv_send_wr wr, const struct end *far)
{
	struct ibv_send_wr *bad;

	if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = far->address;
		wr.wr.atomic.rkey = far->rkey;
	} else if (wr.opcode != IBV_WR_SEND) {
		/* One of the buffer's whole length goes past its end. */
		wr.wr.rdma.remote_addr = far->address + 1;
		wr.wr.rdma.rkey = far->rkey;
	}
	MUST(!ibv_post_send(qp, &wr, &bad));
	MUST(complete(qp->send_cq) ==
	     (wr.opcode != IBV_WR_SEND && wr.sg_list->length == BUFFER_BYTES ? IBV_WC_REM_ACCESS_ERR
									     : IBV_WC_SUCCESS));
}

static void transfer(struct ibv_qp *qp, struct ibv_mr *mr, struct ibv_ah_attr *path,
		     const struct end *far, bool requester)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, requester ? 0 : BUFFER_BYTES, mr->lkey };
	struct ibv_recv_wr *bad, receive = { .sg_list = &sge, .num_sge = 1 };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.ud = { MUST(ibv_create_ah(qp->pd, path)), far->qp_num,
					     QKEY } };

	for (int i = 0; i <= work->empty_sends; i++) {
		if (i == work->empty_sends) {
			limit_files();
			wr.opcode = work->opcode;
			sge.length = requester ? work->length : BUFFER_BYTES;
		}
		MUST(requester || !ibv_post_recv(qp, &receive, &bad));
		meet();
		if (requester)
			request(qp, wr, far);
		else if (wr.opcode == IBV_WR_SEND)
			MUST(!complete(qp->recv_cq));
		meet();
	}
}

static void run(bool requester)
{
	static _Alignas(8) char buffer[BUFFER_BYTES];
	struct ibv_context *context;
	struct ibv_qp_attr attr;
	struct ibv_ah_attr path;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct end far;

	reach(PROGRESS_LOADED);
	MUST(ibv_get_device_list(NULL));
	reach(PROGRESS_LISTED);
	if (work->last_stage == PROGRESS_OPENED)
		limit_files();
	context = MUST(setup_open("soft0"));
	reach(PROGRESS_OPENED);
	pd = MUST(ibv_alloc_pd(context));
	cq = MUST(ibv_create_cq(context, 8, NULL, NULL, 0));
	mr = MUST(ibv_reg_mr(pd, buffer, sizeof(buffer),
			     IBV_ACCESS_LOCAL_WRITE | SETUP_REMOTE_ACCESS));
	qp = setup_qp(pd, work->type, cq, cq, (struct ibv_qp_cap){ 4, 4, 1, 1, 0 });
	reach(PROGRESS_MADE_QP);
	path = setup_path(context, 0);
	exchange(&(struct end){ path.grh.dgid, (uintptr_t)buffer, qp->qp_num, mr->rkey }, &far,
		 sizeof(far));
	path.grh.dgid = far.gid;
	attr = setup_attr(path, far.qp_num);
	attr.qkey = QKEY;
	/* For ever, since a busy machine may keep the peer waiting. */
	attr.timeout = 0;
	setup_connect(qp, attr);
	meet();
	reach(PROGRESS_CONNECTED);
	transfer(qp, mr, &path, &far, requester);
	raise(SIGKILL);
}

int main(int argc, char **argv)
{
	int sockets[2], status;

	for (size_t i = 0; argc > 1 && i < sizeof(works) / sizeof(works[0]); i++)
		if (!strcmp(argv[1], works[i].name))
			work = &works[i];
	MUST(work && !socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	for (int i = 0; i < 2; i++) {
		if (fork())
			continue;
		peer = sockets[i];
		close(sockets[!i]);
		if (argc > 2 && strcmp(argv[2], i ? "requester" : "responder") != 0)
			unsetenv(PROGRESS_VARIABLE);
		MUST(argc < 4 || i || !setns(open(argv[3], O_RDONLY), CLONE_NEWNET));
		run(i);
	}
	close(sockets[0]);
	close(sockets[1]);
	while (wait(&status) > 0)
		MUST(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	return 0;
}
