/* SPDX-License-Identifier: BSD-2-Clause */
/* The GSI agent: a UD QP that stands for QP 1. */
#include <fcntl.h>
#include <sys/epoll.h>

#include "librdmacm/soft/gsi.h"

#define GSI_QPN 1
#define GSI_QKEY 0x80010000
#define SEND_DEPTH 16
#define RECV_DEPTH 1024

struct mad_buffer {
	struct ibv_grh grh;
	uint8_t mad[MAD_SIZE];
};

/*
 * In a context of its own, so that waiting for events here does not slow the program's. The device
 * may have a card's limits, which need not allow a MAD inline, or as many receives.
 */
struct gsi_agent {
	struct soft_port *port;
	gsi_receive_fn *receive;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *recv_cq;
	struct ibv_cq *send_cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct watch watch;
	int send_depth;
	int recv_depth;
	uint64_t sends_posted;
	uint64_t sends_completed;
	struct {
		uint8_t sends[SEND_DEPTH][MAD_SIZE];
		struct mad_buffer receives[RECV_DEPTH];
	} buffers;
};

/* The agent's context has a GID table of its own, whose indices may differ from the port's. */
struct ibv_ah *gsi_create_ah(const struct gsi_agent *agent, const union address *local,
			     const union address *remote)
{
	int index = soft_port_gid_index(agent->port, agent->context, local);
	union ibv_gid gid = address_to_gid(remote);
	struct ibv_ah_attr attr = soft_port_ah_attr(agent->port, index, &gid);

	attr.grh.hop_limit = UINT8_MAX;
	return index < 0 ? NULL : ibv_create_ah(agent->pd, &attr);
}

/* Returns whether there is room for another. */
static bool gsi_reap_sends(struct gsi_agent *agent)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(agent->send_cq, 1, &wc) > 0)
		agent->sends_completed++;
	return agent->sends_posted - agent->sends_completed < (uint64_t)agent->send_depth;
}

void gsi_send(struct gsi_agent *agent, struct ibv_ah *ah, const uint8_t mad[MAD_SIZE])
{
	uint8_t *buffer = agent->buffers.sends[agent->sends_posted % agent->send_depth];
	struct ibv_sge sge = { (uintptr_t)buffer, MAD_SIZE, agent->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.ud = { ah, GSI_QPN, GSI_QKEY } };

	/* A MAD that finds the queue full is lost, and sent again as any other. */
	if (!gsi_reap_sends(agent))
		return;
	memcpy(buffer, mad, MAD_SIZE);
	agent->sends_posted += !ibv_post_send(agent->qp, &wr, &bad);
	gsi_reap_sends(agent);
}

static int gsi_post_recv(struct gsi_agent *agent, uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)&agent->buffers.receives[index],
			       sizeof(struct mad_buffer), agent->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 };

	return -ibv_post_recv(agent->qp, &wr, &bad);
}

static void gsi_deliver(const struct gsi_agent *agent, const struct ibv_wc *wc)
{
	const struct mad_buffer *buffer = &agent->buffers.receives[wc->wr_id];
	union ibv_gid remote = buffer->grh.sgid, local = buffer->grh.dgid;
	uint32_t scope = wc->wc_flags & IBV_WC_WITH_IMM ? ntohl(wc->imm_data) : 0;
	union address from, to;

	/* IPv4's header ends in its two addresses. */
	if (ntohl(buffer->grh.version_tclass_flow) >> 28 != 6) {
		remote = local = (union ibv_gid){ .raw = { [10] = 0xff, 0xff } };
		memcpy(&remote.raw[12], &buffer->grh.dgid.raw[8], 4);
		memcpy(&local.raw[12], &buffer->grh.dgid.raw[12], 4);
	}
	from = address_from_gid(&remote);
	to = address_from_gid(&local);
	address_set_scope(&from, scope);
	address_set_scope(&to, scope);
	agent->receive(agent->port, &to, &from, buffer->mad);
}

static void gsi_poll(struct watch *watch)
{
	struct gsi_agent *agent = container_of(watch, struct gsi_agent, watch);
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *unused;

	if (ibv_get_cq_event(agent->channel, &cq, &unused))
		return;
	ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(cq, 0);
	/* Whatever lies beyond this many came after the arming, and has an event of its own. */
	for (int i = 0; i < RECV_DEPTH && ibv_poll_cq(cq, 1, &wc) > 0 && !wc.status; i++) {
		if (wc.byte_len == sizeof(struct mad_buffer) && wc.src_qp == GSI_QPN)
			gsi_deliver(agent, &wc);
		gsi_post_recv(agent, wc.wr_id);
	}
}

static int gsi_create_objects(struct gsi_agent *agent)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.create_flags = IBV_QP_CREATE_SOURCE_QPN,
		.source_qpn = GSI_QPN,
	};
	struct ibv_device_attr limits;
	int error;

	agent->context = ibv_open_device(agent->port->device->cm->context->device);
	agent->channel = agent->context ? ibv_create_comp_channel(agent->context) : NULL;
	attr.pd = agent->pd = agent->channel ? ibv_alloc_pd(agent->context) : NULL;
	if (!agent->pd)
		return -errno;
	error = ibv_query_device(agent->context, &limits);
	if (error)
		return -error;
	agent->recv_depth = min(limits.max_qp_wr, limits.max_cqe);
	agent->recv_depth = min(agent->recv_depth, RECV_DEPTH);
	agent->send_depth = min(agent->recv_depth, SEND_DEPTH);
	attr.cap = (struct ibv_qp_cap){ agent->send_depth, agent->recv_depth, 1, 1, 0 };
	attr.recv_cq = agent->recv_cq =
		ibv_create_cq(agent->context, agent->recv_depth, NULL, agent->channel, 0);
	attr.send_cq = agent->send_cq =
		ibv_create_cq(agent->context, agent->send_depth, NULL, NULL, 0);
	if (agent->recv_cq && agent->send_cq)
		agent->qp = ibv_create_qp_ex(agent->context, &attr);
	if (agent->qp)
		agent->mr = ibv_reg_mr(agent->pd, &agent->buffers, sizeof(agent->buffers),
				       IBV_ACCESS_LOCAL_WRITE);
	return agent->mr ? 0 : -errno;
}

static int gsi_start(struct gsi_agent *agent)
{
	static const int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
				     [IBV_QPS_RTS] = IBV_QP_SQ_PSN };
	struct ibv_qp_attr attr = { .qkey = GSI_QKEY, .port_num = agent->port->number };
	int error = -ibv_req_notify_cq(agent->recv_cq, 0);

	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS && !error; state++) {
		attr.qp_state = state;
		error = -ibv_modify_qp(agent->qp, &attr, IBV_QP_STATE | masks[state]);
	}
	for (int i = 0; i < agent->recv_depth && !error; i++)
		error = gsi_post_recv(agent, i);
	agent->watch = (struct watch){ .borrowed = true, .ready = gsi_poll };
	fcntl(agent->channel->fd, F_SETFL, O_NONBLOCK);
	return error ?: loop_watch(&agent->watch, agent->channel->fd, EPOLLIN);
}

int gsi_open(struct soft_port *port, gsi_receive_fn *receive)
{
	struct gsi_agent *agent;
	int error;

	if (port->gsi)
		return 0;
	agent = calloc(1, sizeof(*agent));
	if (!agent)
		return -ENOMEM;
	agent->port = port;
	agent->receive = receive;
	error = gsi_create_objects(agent);
	if (agent->mr)
		error = gsi_start(agent);
	if (!error) {
		port->gsi = agent;
		return 0;
	}
	/* Closing the context destroys its objects. */
	if (agent->context)
		ibv_close_device(agent->context);
	free(agent);
	return error;
}
