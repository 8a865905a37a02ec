/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two processes connect a pair of reliable QPs, exchange messages, and one writes into the
 * other's memory. Usage: two_processes [DEVICE]
 *
 *	cc two_processes.c $(pkg-config --cflags --libs libibverbs)
 */
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <infiniband/anyverbs.h>

#define PORT 1
#define BLOCK_WORDS 8192 /* 64 KiB */
#define SECONDS 0.5	 /* for each measurement */
#define LAST_MESSAGE 0

/* Work requests can name only memory that has been registered. */
static struct {
	uint64_t outbox;
	uint64_t inbox;
	uint64_t block[BLOCK_WORDS];
} memory;

/* What each side must learn of the other. It travels outside RDMA: here, over a socket. */
struct address {
	union ibv_gid gid;
	uint64_t block;
	uint32_t rkey;
	uint32_t qp_num;
	uint32_t lid;
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct address peer;

/* Every failing verb leaves a sentence that says why. */
static void check(bool succeeded)
{
	if (!succeeded)
		errx(1, "%s", anyverbs_last_error());
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void open_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL), **device = list;

	check(list);
	while (*device && name && strcmp(name, ibv_get_device_name(*device)) != 0)
		device++;
	if (!*device)
		errx(1, "there is no device %s; ibv_devices lists them", name ? name : "at all");
	context = ibv_open_device(*device);
	check(context);
	ibv_free_device_list(list);
}

static void create_qp(void)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};

	pd = ibv_alloc_pd(context);
	check(pd);
	mr = ibv_reg_mr(pd, &memory, sizeof(memory),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	check(mr);
	cq = ibv_create_cq(context, 4, NULL, NULL, 0);
	check(cq);
	attr.send_cq = attr.recv_cq = cq;
	qp = ibv_create_qp(pd, &attr);
	check(qp);
}

static void close_device(void)
{
	check(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_dereg_mr(mr) &&
	      !ibv_dealloc_pd(pd) && !ibv_close_device(context));
}

/* A port has a GID for each of its addresses. This takes the first IPv4 one, or else index 0. */
static int choose_gid(const struct ibv_port_attr *port, union ibv_gid *gid)
{
	for (int index = 0; index < port->gid_tbl_len; index++) {
		check(!ibv_query_gid(context, PORT, index, gid));
		if (!memcmp(gid->raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12))
			return index;
	}
	check(!ibv_query_gid(context, PORT, 0, gid));
	return 0;
}

static void swap_addresses(int link, const struct address *own)
{
	if (send(link, own, sizeof(*own), MSG_NOSIGNAL) < 0 ||
	    recv(link, &peer, sizeof(peer), 0) != sizeof(peer))
		errx(1, "the other process has gone");
}

static void post_receive(void)
{
	struct ibv_sge sge = { (uintptr_t)&memory.inbox, sizeof(memory.inbox), mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *refused;

	check(!ibv_post_recv(qp, &request, &refused));
}

/* Takes the QP through its three states: initialised, ready to receive, ready to send. */
static void connect_qp(int link)
{
	static struct address own;
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .port_num = PORT, .is_global = 1, .grh.hop_limit = 64 },
		.min_rnr_timer = 12, /* 0.64 ms */
		.timeout = 18,	     /* 1.07 s */
		.retry_cnt = 6,
		.rnr_retry = 6,
	};

	check(!ibv_query_port(context, PORT, &port));
	attr.ah_attr.grh.sgid_index = choose_gid(&port, &own.gid);
	own.block = (uintptr_t)memory.block;
	own.rkey = mr->rkey;
	own.qp_num = qp->qp_num;
	own.lid = port.lid;
	swap_addresses(link, &own);
	attr.ah_attr.grh.dgid = peer.gid;
	attr.ah_attr.dlid = peer.lid;
	attr.dest_qp_num = peer.qp_num;
	attr.path_mtu = port.active_mtu;

	attr.qp_state = IBV_QPS_INIT;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS));
	post_receive();
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));

	/* Neither may send until the other is ready to receive. */
	swap_addresses(link, &own);
}

static void post_send(enum ibv_wr_opcode opcode, const void *data, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)data, length, mr->lkey };
	struct ibv_send_wr *refused, request = {
		.opcode = opcode,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { .remote_addr = peer.block, .rkey = peer.rkey },
	};

	check(!ibv_post_send(qp, &request, &refused));
}

static void await_completions(int wanted, int link)
{
	for (unsigned int polls = 1; wanted; polls++) {
		struct ibv_wc completion;
		int count = ibv_poll_cq(cq, 1, &completion);
		char byte;

		check(count >= 0);
		if (count && completion.status != IBV_WC_SUCCESS)
			errx(1, "%s", anyverbs_qp_last_error(qp));
		wanted -= count;
		/* Now and then, yield to the peer, and see that it is still there. */
		if (polls % 4096 == 0 && !sched_yield() &&
		    !recv(link, &byte, 1, MSG_DONTWAIT | MSG_PEEK))
			errx(1, "the other process has gone");
	}
}

/* Answers each message with itself. Writes need no part from this side: they just land. */
static void serve(int link)
{
	await_completions(1, link);
	while (memory.inbox != LAST_MESSAGE) {
		memory.outbox = memory.inbox;
		post_receive();
		post_send(IBV_WR_SEND, &memory.outbox, sizeof(memory.outbox));
		await_completions(2, link);
	}
	/* A message arrives after the writes that were posted before it. */
	for (size_t i = 0; i < BLOCK_WORDS; i++)
		if (memory.block[i] != ~i)
			errx(1, "word %zu of the block is wrong", i);
}

static void measure(int link)
{
	double start = now();
	uint64_t count;

	for (count = 0; count % 64 || now() - start < SECONDS; count++) {
		memory.outbox = count + 1;
		post_send(IBV_WR_SEND, &memory.outbox, sizeof(memory.outbox));
		await_completions(2, link);
		if (memory.inbox != memory.outbox)
			errx(1, "a message came back changed");
		post_receive();
	}
	printf("latency:   %8.2f us one way, for 8-byte sends\n",
	       (now() - start) * 1e6 / count / 2);

	for (size_t i = 0; i < BLOCK_WORDS; i++)
		memory.block[i] = ~i;
	start = now();
	for (count = 0; !count || now() - start < SECONDS; count++) {
		post_send(IBV_WR_RDMA_WRITE, memory.block, sizeof(memory.block));
		await_completions(1, link);
	}
	printf("bandwidth: %8.0f MB/s, for 64 KiB RDMA writes\n",
	       count * sizeof(memory.block) / (now() - start) / 1e6);

	memory.outbox = LAST_MESSAGE;
	post_send(IBV_WR_SEND, &memory.outbox, sizeof(memory.outbox));
	await_completions(1, link);
}

int main(int argc, char **argv)
{
	int links[2], link, status;
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, links))
		err(1, "socketpair");
	child = fork();
	if (child < 0)
		err(1, "fork");
	link = links[!child];
	close(links[!!child]);

	open_device(argc > 1 ? argv[1] : NULL);
	create_qp();
	connect_qp(link);
	if (child) {
		printf("device:    %8s\n", ibv_get_device_name(context->device));
		measure(link);
	} else {
		serve(link);
	}
	/* Neither may take its QP away while the other still awaits a completion. */
	swap_addresses(link, &peer);
	close_device();

	if (child && (wait(&status) < 0 || status))
		errx(1, "the other process failed");
	if (child)
		puts("The data arrived intact.");
	return 0;
}
