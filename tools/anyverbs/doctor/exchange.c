// SPDX-License-Identifier: BSD-2-Clause
/* One side of the connection between --to and --serve. */
#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "exchange.h"

#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
/* 268 ms, so that a request fails after two seconds of silence. */
#define ACK_TIMEOUT 16

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

bool await_fd(int fd, short events, int64_t deadline)
{
	struct pollfd wanted = { .fd = fd, .events = events };
	int count;

	do {
		int64_t left = deadline - now_ms();

		count = poll(&wanted, 1, left > 0 ? (int)left : 0);
	} while (count < 0 && errno == EINTR);
	return count > 0;
}

bool endpoint_open(struct endpoint *end, struct greeting *greeting)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = QUEUE_DEPTH,
			 .max_recv_wr = 2,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct ibv_context *context = end->id->verbs;
	uint8_t timeout = ACK_TIMEOUT;

	/* An old kernel refuses this, and its own timeout serves. */
	rdma_set_option(end->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1);
	end->memory = calloc(1, sizeof(*end->memory));
	if (!end->memory)
		return !anyverbs_set_error("calloc", ENOMEM, "there is no memory for the buffers");
	end->pd = ibv_alloc_pd(context);
	end->mr = end->pd ? ibv_reg_mr(end->pd, end->memory, sizeof(*end->memory), RIGHTS) : NULL;
	end->channel = end->mr ? ibv_create_comp_channel(context) : NULL;
	end->cq = end->channel ? ibv_create_cq(context, QUEUE_DEPTH + 2, NULL, end->channel, 0)
			       : NULL;
	attr.send_cq = attr.recv_cq = end->cq;
	if (!end->cq || ibv_req_notify_cq(end->cq, 0) || rdma_create_qp(end->id, end->pd, &attr))
		return false;
	memcpy(greeting->magic, MAGIC, sizeof(greeting->magic));
	greeting->address = htobe64((uintptr_t)end->memory);
	greeting->rkey = htobe32(end->mr->rkey);
	return true;
}

void endpoint_close(struct endpoint *end)
{
	if (end->id && end->id->qp) {
		rdma_disconnect(end->id);
		rdma_destroy_qp(end->id);
	}
	if (end->cq)
		ibv_destroy_cq(end->cq);
	if (end->channel)
		ibv_destroy_comp_channel(end->channel);
	if (end->mr)
		ibv_dereg_mr(end->mr);
	if (end->pd)
		ibv_dealloc_pd(end->pd);
	if (end->id)
		rdma_destroy_id(end->id);
	free(end->memory);
	*end = (struct endpoint){ 0 };
}

bool endpoint_take_greeting(struct endpoint *end, const struct rdma_cm_event *event)
{
	if (event->param.conn.private_data_len < sizeof(end->peer))
		return false;
	memcpy(&end->peer, event->param.conn.private_data, sizeof(end->peer));
	return !memcmp(end->peer.magic, MAGIC, sizeof(end->peer.magic));
}

bool endpoint_receive(struct endpoint *end, void *into, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)into, length, end->mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *bad;

	return !ibv_post_recv(end->id->qp, &request, &bad);
}

bool endpoint_post(struct endpoint *end, enum ibv_wr_opcode opcode, void *local, uint32_t length,
		   enum area remote)
{
	struct ibv_sge sge = { (uintptr_t)local, length, end->mr->lkey };
	struct ibv_send_wr *bad, request = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.wr.rdma = { be64toh(end->peer.address) + (uint64_t)remote * AREA_BYTES,
			     be32toh(end->peer.rkey) },
	};

	return !ibv_post_send(end->id->qp, &request, &bad);
}

bool endpoint_rearm(struct endpoint *end)
{
	struct ibv_cq *cq;
	void *unused;

	if (ibv_get_cq_event(end->channel, &cq, &unused))
		return false;
	ibv_ack_cq_events(cq, 1);
	return !ibv_req_notify_cq(cq, 0);
}

struct anyverbs_text endpoint_failure(const struct endpoint *end, const struct ibv_wc *wc)
{
	const char *reason = anyverbs_qp_last_error(end->id->qp);

	return text_of("%s%s%s", ibv_wc_status_str(wc->status), *reason ? ": " : "", reason);
}
