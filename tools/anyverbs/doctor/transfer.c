// SPDX-License-Identifier: BSD-2-Clause
/* A real transfer between two QPs of one port. All but the last function run in a probe. */
#include <errno.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#include "doctor.h"

/* Several packets at any MTU, and little enough for the old default RLIMIT_MEMLOCK of 64 KiB. */
#define BYTES 8192
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define RESOLVE_MS 5000

static struct end {
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	unsigned char bytes[BYTES];
} near, far;

static void require(bool succeeded)
{
	if (!succeeded)
		probe_fail("%s", anyverbs_last_error());
}

/* With @id, the QP is the connection manager's. */
static void create_end(struct end *end, struct ibv_context *context, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct ibv_pd *pd;

	require(context);
	pd = ibv_alloc_pd(context);
	require(pd);
	end->mr = ibv_reg_mr(pd, end->bytes, BYTES, RIGHTS);
	require(end->mr);
	attr.send_cq = attr.recv_cq = ibv_create_cq(context, 2, NULL, NULL, 0);
	require(attr.send_cq);
	if (id)
		require(!rdma_create_qp(id, pd, &attr));
	end->qp = id ? id->qp : ibv_create_qp(pd, &attr);
	require(end->qp);
}

static void connect_by_verbs(const struct loop *loop, struct ibv_qp *qp, uint32_t peer)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = loop->port,
		.qp_access_flags = RIGHTS,
		.path_mtu = loop->attr.active_mtu,
		.dest_qp_num = peer,
		.ah_attr = { .port_num = loop->port,
			     .dlid = loop->attr.lid,
			     .is_global = loop->attr.link_layer == IBV_LINK_LAYER_ETHERNET ||
					  loop->attr.flags & IBV_QPF_GRH_REQUIRED,
			     .grh = { .dgid = loop->gid.gid,
				      .sgid_index = loop->gid.gid_index,
				      .hop_limit = 64 } },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.timeout = 15, /* 134 ms */
		.retry_cnt = 7,
		.rnr_retry = 6,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

static struct rdma_cm_id *await_event(struct rdma_event_channel *channel,
				      enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	require(!rdma_get_cm_event(channel, &event));
	if (event->event != type)
		probe_fail("the connection manager gave %s (status %d) in place of %s",
			   rdma_event_str(event->event), event->status, rdma_event_str(type));
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_cm_id *listen_on(struct ibv_device *device, struct rdma_event_channel *channel)
{
	struct ifaddrs *entries;
	struct rdma_cm_id *id;

	if (getifaddrs(&entries))
		probe_fail("getifaddrs(): %s", strerror(errno));
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		require(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		if (entry->ifa_addr && !rdma_bind_addr(id, entry->ifa_addr) && id->verbs &&
		    id->verbs->device == device) {
			require(!rdma_listen(id, 1));
			return id;
		}
		rdma_destroy_id(id);
	}
	probe_fail("no IP address of this host belongs to the device");
}

/* An iWARP QP has no other way to its peer. */
static void connect_by_manager(const struct loop *loop)
{
	struct rdma_conn_param depths = { .responder_resources = 1, .initiator_depth = 1 };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener, *caller, *callee;

	require(channel);
	listener = listen_on(loop->device, channel);
	require(!rdma_create_id(channel, &caller, NULL, RDMA_PS_TCP));
	require(!rdma_resolve_addr(caller, NULL, rdma_get_local_addr(listener), RESOLVE_MS));
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	require(!rdma_resolve_route(caller, RESOLVE_MS));
	await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	create_end(&near, caller->verbs, caller);
	require(!rdma_connect(caller, &depths));
	callee = await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	create_end(&far, callee->verbs, callee);
	require(!rdma_accept(callee, &depths));
	await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
	await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
}

static void await_completion(struct ibv_qp *qp)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(qp->send_cq, 1, &wc)))
		usleep(200);
	require(count > 0);
	if (wc.status)
		probe_fail("%s%s%s", ibv_wc_status_str(wc.status),
			   *anyverbs_qp_last_error(qp) ? ": " : "", anyverbs_qp_last_error(qp));
}

static void move(enum ibv_wr_opcode opcode)
{
	struct ibv_sge here = { (uintptr_t)near.bytes, BYTES, near.mr->lkey };
	struct ibv_sge there = { (uintptr_t)far.bytes, BYTES, far.mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &there, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad, request = {
		.sg_list = &here,
		.num_sge = 1,
		.opcode = opcode,
		.wr.rdma = { there.addr, far.mr->rkey },
	};
	struct end *source = opcode == IBV_WR_RDMA_READ ? &far : &near;
	struct end *target = opcode == IBV_WR_RDMA_READ ? &near : &far;
	unsigned char wanted[BYTES];

	for (int i = 0; i < BYTES; i++)
		wanted[i] = i % 251 + opcode;
	memcpy(source->bytes, wanted, BYTES);
	memset(target->bytes, 0, BYTES);
	if (opcode == IBV_WR_SEND)
		require(!ibv_post_recv(far.qp, &receive, &bad_receive));
	require(!ibv_post_send(near.qp, &request, &bad));
	await_completion(near.qp);
	if (opcode == IBV_WR_SEND)
		await_completion(far.qp);
	/* On iWARP a write completes when it has left. A read that follows finds it in place. */
	if (opcode == IBV_WR_RDMA_WRITE) {
		request.opcode = IBV_WR_RDMA_READ;
		here.length = 1;
		require(!ibv_post_send(near.qp, &request, &bad));
		await_completion(near.qp);
	}
	if (memcmp(target->bytes, wanted, BYTES) != 0)
		probe_fail("%s completed, but its bytes did not arrive intact",
			   anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, opcode));
}

static void transfer(const void *argument)
{
	const struct loop *loop = argument;

	if (loop->device->transport_type == IBV_TRANSPORT_IWARP) {
		connect_by_manager(loop);
	} else {
		create_end(&near, ibv_open_device(loop->device), NULL);
		create_end(&far, ibv_open_device(loop->device), NULL);
		connect_by_verbs(loop, near.qp, far.qp->qp_num);
		connect_by_verbs(loop, far.qp, near.qp->qp_num);
	}
	move(IBV_WR_SEND);
	move(IBV_WR_RDMA_WRITE);
	move(IBV_WR_RDMA_READ);
}

void check_transfer(const struct loop *loop)
{
	struct anyverbs_text reason = probe_run(transfer, loop);

	if (reason.text[0])
		finding(LEVEL_FAILURE, "transfer", "", "%s", reason.text);
	else
		finding(LEVEL_OK, "transfer", "",
			"a send, a write and a read of %d bytes arrived intact", BYTES);
}
