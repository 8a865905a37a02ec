/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting and polling through the kernel, and the doorbell for queues that are mapped. */
#include "libibverbs/qp.h"
#include "libibverbs/uverbs/uverbs.h"

#define BATCH_BYTES 4096
#define POLL_BATCH 16

/* The three post commands share this header, and differ only in their requests. */
struct post_header {
	uint64_t response;
	uint32_t handle;
	uint32_t wr_count;
	uint32_t sge_count;
	uint32_t wqe_size;
};

_Static_assert(sizeof(struct post_header) == sizeof(struct ib_uverbs_post_send), "POST_SEND");
_Static_assert(sizeof(struct post_header) == sizeof(struct ib_uverbs_post_recv), "POST_RECV");
_Static_assert(sizeof(struct ibv_sge) == sizeof(struct ib_uverbs_sge), "scatter entry");

/* As many requests as fit one command. Their scatter entries follow all of them. */
struct batch {
	struct post_header header;
	char requests[BATCH_BYTES];
	struct ibv_sge sges[BATCH_BYTES / sizeof(struct ibv_sge)];
};

#define BATCH_MAX_SGES ((BATCH_BYTES - sizeof(struct ib_uverbs_send_wr)) / sizeof(struct ibv_sge))

static int publish(const char *verb, int error)
{
	return error ? anyverbs_set_error(verb, -error, "%s", reason_pending()) : 0;
}

/* Returns false if it does not fit. */
static bool batch_add(struct batch *batch, const void *request, const struct ibv_sge *sg_list,
		      int num_sge)
{
	struct post_header *header = &batch->header;
	size_t used = header->wr_count * header->wqe_size;

	if ((size_t)num_sge > BATCH_MAX_SGES ||
	    used + header->wqe_size + (header->sge_count + num_sge) * sizeof(*sg_list) >
		    BATCH_BYTES)
		return false;
	memcpy(batch->requests + used, request, header->wqe_size);
	for (int i = 0; i < num_sge; i++)
		batch->sges[header->sge_count++] = sg_list[i];
	header->wr_count++;
	return true;
}

/* Sets @posted to the number of requests that the kernel took. */
static int batch_post(struct batch *batch, struct ibv_context *context, const char *name,
		      uint32_t number, uint32_t *posted)
{
	size_t used = batch->header.wr_count * batch->header.wqe_size;
	size_t sge_bytes = batch->header.sge_count * sizeof(struct ibv_sge);
	struct ib_uverbs_post_send_resp reply = { 0 };
	struct command command = { name,   number,
				   batch,  sizeof(batch->header) + used + sge_bytes,
				   &reply, sizeof(reply),
				   NULL };
	int error;

	memcpy(batch->requests + used, batch->sges, sge_bytes);
	error = command_run(context, &command);
	/* The kernel counts the bad request from 1, and says 0 if it got to none. */
	*posted = error ? min(max(reply.bad_wr, 1), batch->header.wr_count) - 1
			: batch->header.wr_count;
	return error;
}

/* Returns 0, or why the kernel's command cannot carry @wr, as anyverbs_refuse_send() does. */
static int check_send(struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	if (wr->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD && wr->opcode != IBV_WR_SEND_WITH_INV)
		return anyverbs_refuse_send(qp, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	if (qp->qp_type == IBV_QPT_UD && !wr->wr.ud.ah)
		return anyverbs_refuse_send(qp, ANYVERBS_NO_AH, 0, 0);
	if ((size_t)wr->num_sge > BATCH_MAX_SGES)
		return anyverbs_refuse_send(qp, ANYVERBS_TOO_MANY_SGES, wr->num_sge,
					    to_hidden_qp(qp)->attr.cap.max_send_sge);
	return 0;
}

static bool add_send(struct batch *batch, const struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	struct ib_uverbs_send_wr request;

	memset(&request, 0, sizeof(request));
	request.wr_id = wr->wr_id;
	request.num_sge = wr->num_sge;
	request.opcode = wr->opcode;
	request.send_flags = wr->send_flags;
	if (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
	    wr->opcode == IBV_WR_SEND_WITH_INV)
		request.ex.imm_data = wr->imm_data;
	if (qp->qp_type == IBV_QPT_UD) {
		request.wr.ud.ah = wr->wr.ud.ah->handle;
		request.wr.ud.remote_qpn = wr->wr.ud.remote_qpn;
		request.wr.ud.remote_qkey = wr->wr.ud.remote_qkey;
	} else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		   wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.remote_addr = wr->wr.atomic.remote_addr;
		request.wr.atomic.compare_add = wr->wr.atomic.compare_add;
		request.wr.atomic.swap = wr->wr.atomic.swap;
		request.wr.atomic.rkey = wr->wr.atomic.rkey;
	} else if (wr->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM || wr->opcode == IBV_WR_RDMA_READ) {
		request.wr.rdma.remote_addr = wr->wr.rdma.remote_addr;
		request.wr.rdma.rkey = wr->wr.rdma.rkey;
	}
	return batch_add(batch, &request, wr->sg_list, wr->num_sge);
}

int anyverbs_cmd_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	int refused = 0, error = 0;
	struct batch batch;

	while (wr && !refused && !error) {
		uint32_t posted = 0;

		batch.header = (struct post_header){
			.handle = qp->handle,
			.wqe_size = sizeof(struct ib_uverbs_send_wr),
		};
		for (const struct ibv_send_wr *next = wr; next; next = next->next) {
			refused = check_send(qp, next);
			if (refused || !add_send(&batch, qp, next))
				break;
		}
		if (batch.header.wr_count)
			error = batch_post(&batch, qp->context, "POST_SEND",
					   IB_USER_VERBS_CMD_POST_SEND, &posted);
		for (; wr && posted; posted--)
			wr = wr->next;
	}
	if (!error && !refused)
		return 0;
	*bad_wr = wr;
	if (error == -ENOMEM)
		return anyverbs_refuse_send(qp, ANYVERBS_QUEUE_FULL, 0,
					    to_hidden_qp(qp)->attr.cap.max_send_wr);
	return error ? publish("ibv_post_send", error) : (errno = refused);
}

/* Returns a negative errno with a pending reason. */
static int post_receives(struct ibv_context *context, const char *name, uint32_t number,
			 uint32_t handle, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct batch batch;
	int error = 0;

	while (wr && !error) {
		uint32_t posted = 0;

		batch.header = (struct post_header){
			.handle = handle,
			.wqe_size = sizeof(struct ib_uverbs_recv_wr),
		};
		for (const struct ibv_recv_wr *next = wr; next; next = next->next) {
			struct ib_uverbs_recv_wr request = { next->wr_id, next->num_sge, 0 };

			if (!batch_add(&batch, &request, next->sg_list, next->num_sge))
				break;
		}
		if (batch.header.wr_count)
			error = batch_post(&batch, context, name, number, &posted);
		else
			error = fail(EINVAL, "num_sge is %d, more than any queue takes",
				     wr->num_sge);
		for (; wr && posted; posted--)
			wr = wr->next;
	}
	if (error)
		*bad_wr = wr;
	return error;
}

int anyverbs_cmd_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int error = post_receives(qp->context, "POST_RECV", IB_USER_VERBS_CMD_POST_RECV, qp->handle,
				  wr, bad_wr);

	if (error == -ENOMEM)
		return anyverbs_refuse_recv(qp, ANYVERBS_QUEUE_FULL, 0,
					    to_hidden_qp(qp)->attr.cap.max_recv_wr);
	return publish("ibv_post_recv", error);
}

int anyverbs_cmd_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			       struct ibv_recv_wr **bad_wr)
{
	int error = post_receives(srq->context, "POST_SRQ_RECV", IB_USER_VERBS_CMD_POST_SRQ_RECV,
				  srq->handle, wr, bad_wr);

	if (error == -ENOMEM)
		return anyverbs_refuse_srq_recv(srq, ANYVERBS_QUEUE_FULL, 0, srq_depth(srq));
	return publish("ibv_post_srq_recv", error);
}

static void read_wc(struct ibv_context *context, struct ibv_wc *wc, const struct ib_uverbs_wc *raw)
{
	*wc = (struct ibv_wc){
		.wr_id = raw->wr_id,
		.status = raw->status,
		.opcode = raw->opcode,
		.vendor_err = raw->vendor_err,
		.byte_len = raw->byte_len,
		.imm_data = raw->ex.imm_data,
		.qp_num = raw->qp_num,
		.src_qp = raw->src_qp,
		.wc_flags = raw->wc_flags,
		.pkey_index = raw->pkey_index,
		.slid = raw->slid,
		.sl = raw->sl,
		.dlid_path_bits = raw->dlid_path_bits,
	};
	if (wc->status != IBV_WC_SUCCESS)
		anyverbs_explain_completion(context, wc->qp_num, wc->status, wc->vendor_err);
}

int anyverbs_cmd_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	int total = 0;

	while (total < num_entries) {
		struct ib_uverbs_poll_cq request = {
			.cq_handle = cq->handle,
			.ne = min(num_entries - total, POLL_BATCH),
		};
		struct {
			uint32_t count;
			uint32_t reserved;
			struct ib_uverbs_wc wc[POLL_BATCH];
		} reply;
		int error = command_run(cq->context, COMMAND(POLL_CQ, &request, &reply, NULL));

		/* Completions that were taken must not be lost; a lasting error shows next time. */
		if (error)
			return total ?: -publish("ibv_poll_cq", error);
		for (uint32_t i = 0; i < min(reply.count, request.ne); i++)
			read_wc(cq->context, &wc[total++], &reply.wc[i]);
		if (reply.count < request.ne)
			break;
	}
	return total;
}

int anyverbs_cmd_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	struct ib_uverbs_req_notify_cq request = { cq->handle, !!solicited_only };

	return publish("ibv_req_notify_cq",
		       command_run(cq->context, COMMAND_NO_REPLY(REQ_NOTIFY_CQ, &request, NULL)));
}

/* The kernel allocates wqe_size bytes even for no request, and refuses less than one's size. */
static struct post_header doorbell_request(struct anyverbs_doorbell *doorbell)
{
	return (struct post_header){
		.response = (uintptr_t)&doorbell->reply,
		.handle = doorbell->qp->handle,
		.wqe_size = sizeof(struct ib_uverbs_send_wr),
	};
}

void anyverbs_doorbell_init(struct anyverbs_doorbell *doorbell, struct ibv_qp *qp)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct post_header request;
	} frame = { .header = { IB_USER_VERBS_CMD_POST_SEND, sizeof(frame) / 4,
				sizeof(doorbell->reply) / 4 } };

	_Static_assert(sizeof(frame) == sizeof(doorbell->command), "doorbell");
	doorbell->qp = qp;
	doorbell->fd = qp->context->cmd_fd;
	doorbell->reply = 0;
	frame.request = doorbell_request(doorbell);
	memcpy(doorbell->command, &frame, sizeof(frame));
}

int anyverbs_doorbell_retry(struct anyverbs_doorbell *doorbell, int error)
{
	struct post_header request = doorbell_request(doorbell);
	struct ibv_context *context = doorbell->qp->context;
	struct ib_uverbs_post_send_resp reply;

	if (error == EACCES)
		return publish("ibv_post_send",
			       command_run(context, COMMAND(POST_SEND, &request, &reply, NULL)));
	return publish("ibv_post_send", fail_refused(context, "POST_SEND", error));
}
