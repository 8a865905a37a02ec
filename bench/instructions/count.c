/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Calls each fast-path verb in a loop on two connected RC QPs, for callgrind to count. It uses
 * only what every verbs library has. Each loop leaves a dump labelled "NAME CALLS".
 *
 *	count DEVICE [GID_INDEX]	connects the QPs itself
 *	count --cm IPV4_ADDRESS		connects them through librdmacm
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rdma/rdma_cma.h>
#include <valgrind/callgrind.h>

#include "tests/harness/setup.h"

#define CALLS 256
#define CHAIN 16
#define MESSAGE_BYTES 8

static char buffer[2 * MESSAGE_BYTES];
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_qp *sender, *receiver;
static bool warming_up;

static struct ibv_qp_init_attr prepare(struct ibv_context *context)
{
	pd = ibv_alloc_pd(context);
	MUST(pd);
	mr = ibv_reg_mr(pd, buffer, sizeof(buffer),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	MUST(mr);
	send_cq = ibv_create_cq(context, 2 * CALLS, NULL, NULL, 0);
	recv_cq = ibv_create_cq(context, 2 * CALLS, NULL, NULL, 0);
	MUST(send_cq && recv_cq);
	return (struct ibv_qp_init_attr){
		.qp_type = IBV_QPT_RC,
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = { 2 * CALLS, 2 * CALLS, 1, 1, MESSAGE_BYTES },
	};
}

static void connect_to(struct ibv_qp *qp, const struct ibv_qp *peer, int gid_index)
{
	struct ibv_qp_attr attr = setup_attr(setup_path(qp->context, gid_index), peer->qp_num);

	/* Under callgrind, a response can take seconds. */
	attr.timeout = 20;
	attr.retry_cnt = attr.rnr_retry = 6;
	setup_connect(qp, attr);
}

static void connect_directly(const char *name, int gid_index)
{
	struct ibv_context *context = setup_open(name);
	struct ibv_qp_init_attr attr, sender_attr;

	if (!context)
		err(1, "cannot open %s", name);
	attr = sender_attr = prepare(context);
	sender = ibv_create_qp(pd, &sender_attr);
	receiver = ibv_create_qp(pd, &attr);
	MUST(sender && receiver);
	connect_to(sender, receiver, gid_index);
	connect_to(receiver, sender, gid_index);
}

static struct rdma_cm_id *await_event(struct rdma_event_channel *channel,
				      enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	MUST(!rdma_get_cm_event(channel, &event));
	if (event->event != type)
		errx(1, "got %s, not %s", rdma_event_str(event->event), rdma_event_str(type));
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void connect_through_cm(const char *text)
{
	struct rdma_conn_param param = { .initiator_depth = 1,
					 .responder_resources = 1,
					 .retry_count = 6,
					 .rnr_retry_count = 6 };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_in address = { .sin_family = AF_INET };
	struct rdma_cm_id *listener, *client, *server;
	struct ibv_qp_init_attr attr, client_attr;

	if (inet_pton(AF_INET, text, &address.sin_addr) != 1)
		errx(2, "'%s' is not an IPv4 address", text);
	MUST(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) &&
	     !rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
	address.sin_port = rdma_get_src_port(listener);
	MUST(!rdma_resolve_addr(client, NULL, (struct sockaddr *)&address, 10000));
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(client, 10000));
	await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);

	attr = client_attr = prepare(client->verbs);
	MUST(!rdma_create_qp(client, pd, &client_attr) && !rdma_connect(client, &param));
	server = await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	MUST(!rdma_create_qp(server, pd, &attr) && !rdma_accept(server, &param));
	await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
	await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
	sender = client->qp;
	receiver = server->qp;
}

static void report(const char *name, int failures)
{
	char label[64];

	if (failures)
		errx(1, "%s did not give what was expected", name);
	snprintf(label, sizeof(label), "%s %d", name, CALLS);
	if (warming_up)
		CALLGRIND_ZERO_STATS;
	else
		CALLGRIND_DUMP_STATS_AT(label);
}

/* @failed does @step requests or completions, and is true if that went wrong. */
#define MEASURE(name, step, failed)                     \
	do {                                            \
		int failures = 0;                       \
                                                        \
		CALLGRIND_TOGGLE_COLLECT;               \
		for (int i = 0; i < CALLS; i += (step)) \
			failures |= (failed);           \
		CALLGRIND_TOGGLE_COLLECT;               \
		report(name, failures);                 \
	} while (0)

/* A read is answered only after the sends before it, so their receives have completed by then. */
static void settle(void)
{
	struct ibv_sge sge = { (uintptr_t)buffer + MESSAGE_BYTES, MESSAGE_BYTES, mr->lkey };
	struct ibv_send_wr *bad, read = {
		.opcode = IBV_WR_RDMA_READ,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { (uintptr_t)buffer, mr->rkey },
	};
	time_t deadline = time(NULL) + 120;
	struct ibv_wc wc;

	MUST(!ibv_post_send(sender, &read, &bad));
	do {
		nanosleep(&(struct timespec){ .tv_nsec = 1000000 }, NULL);
		if (time(NULL) > deadline)
			errx(1, "the read never completed");
	} while (!ibv_poll_cq(send_cq, 1, &wc));
	if (wc.status != IBV_WC_SUCCESS)
		errx(1, "a request failed: %s", ibv_wc_status_str(wc.status));
}

static void measure_all(void)
{
	struct ibv_sge from = { (uintptr_t)buffer, MESSAGE_BYTES, mr->lkey };
	struct ibv_sge to = { (uintptr_t)buffer + MESSAGE_BYTES, MESSAGE_BYTES, mr->lkey };
	struct ibv_send_wr sends[CHAIN], *send = &sends[CHAIN - 1], *bad_send;
	struct ibv_recv_wr recvs[CHAIN], *recv = &recvs[CHAIN - 1], *bad_recv;
	struct ibv_qp *const tx = sender, *const rx = receiver;
	struct ibv_cq *const cq = recv_cq;
	struct ibv_wc wc[CHAIN];

	for (int i = 0; i < CHAIN; i++) {
		sends[i] = (struct ibv_send_wr){
			.next = &sends[i + 1], .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND
		};
		recvs[i] =
			(struct ibv_recv_wr){ .next = &recvs[i + 1], .sg_list = &to, .num_sge = 1 };
	}
	send->next = NULL;
	recv->next = NULL;

	MEASURE("empty_poll", 1, ibv_poll_cq(cq, 1, wc));
	MEASURE("post_recv", 1, ibv_post_recv(rx, recv, &bad_recv));
	MEASURE("post_send", 1, ibv_post_send(tx, send, &bad_send));
	settle();
	MEASURE("poll_one", 1, ibv_poll_cq(cq, 1, wc) - 1);

	MEASURE("post_recv_by_16", CHAIN, ibv_post_recv(rx, recvs, &bad_recv));
	MEASURE("post_send_by_16", CHAIN, ibv_post_send(tx, sends, &bad_send));
	settle();
	MEASURE("poll_by_16", CHAIN, ibv_poll_cq(cq, CHAIN, wc) - CHAIN);

	for (int i = 0; i < CALLS; i++)
		MUST(!ibv_post_recv(rx, recv, &bad_recv));
	send->send_flags = IBV_SEND_INLINE;
	MEASURE("post_send_inline", 1, ibv_post_send(tx, send, &bad_send));
	settle();
	for (int i = 0; i < CALLS; i++)
		if (ibv_poll_cq(cq, 1, wc) != 1 || wc->status != IBV_WC_SUCCESS)
			errx(1, "an inline send did not arrive");
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "--cm"))
		connect_through_cm(argv[2]);
	else if ((argc == 2 || argc == 3) && argv[1][0] != '-')
		connect_directly(argv[1], argc == 3 ? atoi(argv[2]) : 0);
	else
		errx(2, "usage: count DEVICE [GID_INDEX], or count --cm IPV4_ADDRESS");

	/* The first pass pays for the loader's lazy binding. */
	warming_up = true;
	measure_all();
	warming_up = false;
	measure_all();
	return 0;
}
