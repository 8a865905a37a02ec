// SPDX-License-Identifier: BSD-2-Clause
/* The view's port counters follow all processes, and never go back. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "tests/harness/setup.h"

#define COUNTERS "/sys/class/infiniband/soft0/ports/1/counters/"
#define LENGTH 8192
#define PACKETS (LENGTH / 1024)

struct pair {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp[2];
};

static char memory[2][LENGTH];

static long read_number(FILE *file)
{
	char text[32];

	return strtol(MUST(fgets(text, sizeof(text), file)), NULL, 10);
}

static long counter(const char *path)
{
	FILE *file = MUST(fopen(path, "r"));
	long value = read_number(file);

	fclose(file);
	return value;
}

static void expect_messages(long count)
{
	MUST(counter(COUNTERS "port_xmit_data") == count * LENGTH / 4);
	MUST(counter(COUNTERS "port_rcv_data") == count * LENGTH / 4);
	MUST(counter(COUNTERS "port_xmit_packets") == count * PACKETS);
	MUST(counter(COUNTERS "port_rcv_packets") == count * PACKETS);
}

static struct pair pair_open(void)
{
	struct pair pair = { .context = MUST(setup_open("soft0")) };

	pair.pd = MUST(ibv_alloc_pd(pair.context));
	pair.cq = MUST(ibv_create_cq(pair.context, 4, NULL, NULL, 0));
	pair.mr = MUST(ibv_reg_mr(pair.pd, memory, sizeof(memory),
				  IBV_ACCESS_LOCAL_WRITE | SETUP_REMOTE_ACCESS));
	for (int i = 0; i < 2; i++)
		pair.qp[i] = setup_qp(pair.pd, IBV_QPT_RC, pair.cq, pair.cq,
				      (struct ibv_qp_cap){ 1, 1, 1, 1, 0 });
	for (int i = 0; i < 2; i++)
		setup_connect(pair.qp[i],
			      setup_attr(setup_path(pair.context, 0), pair.qp[!i]->qp_num));
	return pair;
}

static void pair_close(const struct pair *pair)
{
	MUST(!ibv_destroy_qp(pair->qp[0]) && !ibv_destroy_qp(pair->qp[1]));
	MUST(!ibv_destroy_cq(pair->cq) && !ibv_dereg_mr(pair->mr) && !ibv_dealloc_pd(pair->pd));
	MUST(!ibv_close_device(pair->context));
}

static void transfer(const struct pair *pair, enum ibv_wr_opcode opcode)
{
	struct ibv_sge near = { (uintptr_t)memory[0], LENGTH, pair->mr->lkey };
	struct ibv_sge far = { (uintptr_t)memory[1], LENGTH, pair->mr->lkey };
	struct ibv_recv_wr *bad_receive, receive = { .sg_list = &far, .num_sge = 1 };
	struct ibv_send_wr *bad, send = { .sg_list = &near,
					  .num_sge = 1,
					  .opcode = opcode,
					  .send_flags = IBV_SEND_SIGNALED,
					  .wr.rdma = { far.addr, pair->mr->rkey } };
	struct ibv_wc completion;

	MUST(opcode != IBV_WR_SEND || !ibv_post_recv(pair->qp[1], &receive, &bad_receive));
	MUST(!ibv_post_send(pair->qp[0], &send, &bad));
	for (int left = opcode == IBV_WR_SEND ? 2 : 1; left; left--) {
		while (!ibv_poll_cq(pair->cq, 1, &completion))
			;
		MUST(completion.status == IBV_WC_SUCCESS);
	}
}

/* A child sends one message, and has then stopped or ended. */
static pid_t send_in_child(bool stop)
{
	static struct pair pair;
	pid_t child = fork();
	int status;

	if (!child) {
		pair = pair_open();
		transfer(&pair, IBV_WR_SEND);
		if (stop && !raise(SIGSTOP))
			pause();
		exit(0);
	}
	MUST(waitpid(child, &status, WUNTRACED) == child && (stop ? WIFSTOPPED(status) : !status));
	return child;
}

int main(void)
{
	FILE *kept = MUST(fopen(COUNTERS "port_xmit_packets", "r"));
	int fd = open(COUNTERS "port_rcv_packets", O_RDONLY);
	struct pair pair;
	char text[32] = "";
	pid_t child;

	expect_messages(0);
	send_in_child(false);
	expect_messages(1);

	child = send_in_child(true);
	MUST(!kill(child, SIGCONT));
	expect_messages(2);
	MUST(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
	expect_messages(2);

	/* The responder takes no part in the last two. */
	pair = pair_open();
	transfer(&pair, IBV_WR_SEND);
	expect_messages(3);
	transfer(&pair, IBV_WR_RDMA_WRITE);
	transfer(&pair, IBV_WR_RDMA_READ);
	expect_messages(5);
	transfer(&pair, IBV_WR_RDMA_WRITE);
	pair_close(&pair);
	expect_messages(6);

	/* Monitors keep the file open, and read it again from the start. */
	MUST(read_number(kept) == 0);
	rewind(kept);
	MUST(read_number(kept) == 6L * PACKETS && !fclose(kept));
	MUST(pread(fd, text, sizeof(text) - 1, 0) > 0 && strtol(text, NULL, 10) == 6L * PACKETS);
	return 0;
}
