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

#define CALLS 256
#define CHAIN 16
#define MESSAGE_BYTES 8

static char buffer[2 * MESSAGE_BYTES];
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_qp *sender, *receiver;
static bool warming_up;

static void check(bool succeeded, const char *what)
{
	if (!succeeded)
		err(1, "%s", what);
}

static struct ibv_qp_init_attr prepare(struct ibv_context *context)
{
	pd = ibv_alloc_pd(context);
	check(pd, "ibv_alloc_pd");
	mr = ibv_reg_mr(pd, buffer, sizeof(buffer),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	check(mr, "ibv_reg_mr");
	send_cq = ibv_create_cq(context, 2 * CALLS, NULL, NULL, 0);
	recv_cq = ibv_create_cq(context, 2 * CALLS, NULL, NULL, 0);
	check(send_cq && recv_cq, "ibv_create_cq");
	return (struct ibv_qp_init_attr){
		.qp_type = IBV_QPT_RC,
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = { 2 * CALLS, 2 * CALLS, 1, 1, MESSAGE_BYTES },
	};
}

static void connect_to(struct ibv_qp *qp, const struct ibv_qp *peer, int gid_index)
{
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.ah_attr = { .port_num = 1, .grh = { .sgid_index = gid_index, .hop_limit = 1 } },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 20,
		.retry_cnt = 6,
		.rnr_retry = 6,
	};
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_port_attr port;

	check(!ibv_query_port(qp->context, 1, &port), "ibv_query_port");
	check(!ibv_query_gid(qp->context, 1, gid_index, &attr.ah_attr.grh.dgid), "ibv_query_gid");
	attr.ah_attr.dlid = port.lid;
	attr.ah_attr.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		check(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]),
		      "ibv_modify_qp");
}

static void connect_directly(const char *name, int gid_index)
{
	struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
	struct ibv_context *context;
	struct ibv_qp_init_attr attr, sender_attr;

	check(list, "ibv_get_device_list");
	while (*device && strcmp(ibv_get_device_name(*device), name) != 0)
		device++;
	if (!*device)
		errx(1, "there is no device %s", name);
	context = ibv_open_device(*device);
	check(context, "ibv_open_device");
	ibv_free_device_list(list);

	attr = sender_attr = prepare(context);
	sender = ibv_create_qp(pd, &sender_attr);
	receiver = ibv_create_qp(pd, &attr);
	check(sender && receiver, "ibv_create_qp");
	connect_to(sender, receiver, gid_index);
	connect_to(receiver, sender, gid_index);
}

static struct rdma_cm_id *await_event(struct rdma_event_channel *channel,
				      enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	check(!rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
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
	check(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) &&
		      !rdma_create_id(channel, &client, NULL, RDMA_PS_TCP),
	      "rdma_create_id");
	check(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1),
	      "rdma_listen");
	address.sin_port = rdma_get_src_port(listener);
	check(!rdma_resolve_addr(client, NULL, (struct sockaddr *)&address, 10000),
	      "rdma_resolve_addr");
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	check(!rdma_resolve_route(client, 10000), "rdma_resolve_route");
	await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);

	attr = client_attr = prepare(client->verbs);
	check(!rdma_create_qp(client, pd, &client_attr) && !rdma_connect(client, &param),
	      "rdma_connect");
	server = await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	check(!rdma_create_qp(server, pd, &attr) && !rdma_accept(server, &param), "rdma_accept");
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

	check(!ibv_post_send(sender, &read, &bad), "ibv_post_send");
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
		check(!ibv_post_recv(rx, recv, &bad_recv), "ibv_post_recv");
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
