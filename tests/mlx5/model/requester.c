// SPDX-License-Identifier: BSD-2-Clause
/* The sending half of the card: decodes send WQEs, retries them, and completes them. */
#include "transport.h"

#define RETRY_FOR_EVER 7
/* Stands for the firmware's own code for a fault, so that a test can see it come through. */
#define VENDOR_SYNDROME(syndrome) ((syndrome) | 0x80)

static uint8_t planned_syndrome;

void mlx5_model_fail_send(unsigned char syndrome)
{
	pthread_mutex_lock(&model_lock);
	planned_syndrome = syndrome;
	pthread_mutex_unlock(&model_lock);
}

size_t send_wqe_read(const struct qp *qp, uint16_t index, uint8_t entry[MAX_SEND_WQE_BYTES])
{
	size_t length = MLX5_SEND_WQE_BB;

	for (size_t at = 0; at < length; at += MLX5_SEND_WQE_BB, index++) {
		memcpy(entry + at, qp->send_ring + (index & (qp->sq_wqebbs - 1)) * MLX5_SEND_WQE_BB,
		       MLX5_SEND_WQE_BB);
		length = (be32toh(((struct mlx5_wqe_ctrl_seg *)entry)->qpn_ds) & 0x3f) * 16;
	}
	return length;
}

/* @cqe has its opcode, counter and details. A @syndrome turns it into an error entry. */
void complete(struct qp *qp, struct cq *cq, struct mlx5_cqe64 *cqe, uint8_t syndrome,
	      bool solicited)
{
	bool sent = cqe->op_own >> 4 == MLX5_CQE_REQ;

	cqe->sop_drop_qpn |= htobe32(qp->object.number);
	if (qp->object.context->cqe_version)
		cqe->srqn_uidx = htobe32(qp->user_index);
	else if (qp->srq && !sent)
		cqe->srqn_uidx = htobe32(qp->srq->object.number);
	cqe->timestamp = htobe64(engine_now());

	if (syndrome) {
		const struct mlx5_err_cqe error = {
			.srqn = cqe->srqn_uidx,
			.vendor_err_synd = VENDOR_SYNDROME(syndrome),
			.syndrome = syndrome,
			.s_wqe_opcode_qpn = cqe->sop_drop_qpn,
			.wqe_counter = cqe->wqe_counter,
			.op_own = (sent ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR) << 4,
		};

		memcpy(cqe, &error, sizeof(error));
	}
	if (!cq_push(cq, cqe, solicited || syndrome) && qp->attr.qp_state != IBV_QPS_ERR) {
		object_raise(&qp->object, IBV_EVENT_QP_FATAL);
		qp_enter_error(qp);
	}
}

int header_bytes(enum ibv_qp_type type, uint8_t opcode)
{
	const int remote = sizeof(struct mlx5_wqe_raddr_seg);

	switch (opcode) {
	case MLX5_OPCODE_SEND:
	case MLX5_OPCODE_SEND_IMM:
		return type == IBV_QPT_UD ? sizeof(struct mlx5_wqe_datagram_seg) : 0;
	case MLX5_OPCODE_SEND_INVAL:
		return type == IBV_QPT_RC ? 0 : -1;
	case MLX5_OPCODE_RDMA_WRITE:
	case MLX5_OPCODE_RDMA_WRITE_IMM:
		return type == IBV_QPT_UD ? -1 : remote;
	case MLX5_OPCODE_RDMA_READ:
		return type == IBV_QPT_RC ? remote : -1;
	case MLX5_OPCODE_ATOMIC_CS:
	case MLX5_OPCODE_ATOMIC_FA:
		return type == IBV_QPT_RC ? remote + (int)sizeof(struct mlx5_wqe_atomic_seg) : -1;
	default:
		return -1;
	}
}

static uint8_t decode_data(struct message *message, uint8_t *at, const uint8_t *end)
{
	bool inbound = is_rd_atomic(message->opcode);

	while (at < end) {
		const struct mlx5_wqe_data_seg *segment = (void *)at;
		uint32_t count = be32toh(segment->byte_count);
		uint8_t *bytes = at + sizeof(struct mlx5_wqe_inl_data_seg);

		if (count & MLX5_INLINE_SEG) {
			count &= ~MLX5_INLINE_SEG;
			if (inbound || count > end - bytes)
				return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
			at += align_up(bytes + count - at, 16);
		} else {
			count = segment_length(segment);
			if (message->local.length + count > MAX_MESSAGE)
				return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
			bytes = translate(message->sender->pd, be32toh(segment->lkey),
					  be64toh(segment->addr), count,
					  inbound ? IBV_ACCESS_LOCAL_WRITE : 0);
			if (!bytes)
				return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
			at += sizeof(*segment);
		}
		sg_add(&message->local, bytes, count);
	}
	return 0;
}

static uint8_t decode(struct message *message, uint8_t *entry, size_t length)
{
	const struct mlx5_wqe_ctrl_seg *control = (void *)entry;
	const struct mlx5_wqe_raddr_seg *remote = (void *)(entry + sizeof(*control));
	const struct mlx5_wqe_atomic_seg *atomic = (const void *)(remote + 1);
	const struct qp *qp = message->sender;
	int header = header_bytes(qp->type, message->opcode);

	if (be32toh(control->opmod_idx_opcode) >> 8 != qp->send_next ||
	    be32toh(control->qpn_ds) >> 8 != qp->object.number || header < 0 ||
	    sizeof(*control) + header > length)
		return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;

	message->solicited = control->fm_ce_se & MLX5_WQE_CTRL_SOLICITED;
	message->immediate = control->imm;
	/* Each operation looks only at what its own header holds. */
	message->remote_address = be64toh(remote->raddr);
	message->rkey = be32toh(remote->rkey);
	message->swap_add = be64toh(atomic->swap_add);
	message->compare = be64toh(atomic->compare);
	memcpy(&message->address, entry + sizeof(*control), sizeof(message->address));
	if (qp->type == IBV_QPT_UD && !(be32toh(message->address.dqp_dct) & MLX5_EXTENDED_UD_AV))
		return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	return decode_data(message, entry + sizeof(*control) + header, entry + length);
}

/* The QP that receives what @qp sends, if any does. */
static struct qp *peer_of(const struct qp *qp)
{
	const struct device *device = qp->object.context->device;
	const struct ib_uverbs_qp_dest *path = &qp->attr.dest;
	struct qp *peer = object_by_number(device, KIND_QP, qp->attr.dest_qp_num);

	if ((!device->ethernet && path->dlid != device->lid) ||
	    (path->is_global && !device_has_gid(device, path->dgid)))
		return NULL;
	return peer && peer->type == qp->type ? peer : NULL;
}

/* The specification's table of RNR delays alternates steps of 3/2 and 4/3, from 0.01 ms. */
static uint64_t rnr_delay_ns(unsigned int code)
{
	if (code == 1)
		return 10000;
	if (!code)
		code = 32;
	return (code % 2 ? UINT64_C(15000) : UINT64_C(10000)) << (code / 2);
}

/* Returns a syndrome, or a negative number if the entry is to be tried again later. */
static int transmit_reliably(struct qp *qp, const struct message *message)
{
	struct qp *peer = peer_of(qp);
	int response = RESPONSE_NONE;

	/* The last wait for a response has run out. */
	if (qp->retries > qp->attr.retry_cnt)
		return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;

	/* A peer that is connected elsewhere sends its acknowledgements there. */
	if (peer && peer_of(peer) == qp)
		response = respond_connected(peer, message);
	if (response == RESPONSE_NONE) {
		/* A timeout of zero waits for ever. */
		qp->retries += !!qp->attr.timeout;
		qp->resume_at = engine_now() + (UINT64_C(4096) << qp->attr.timeout);
	} else if (response == RESPONSE_RNR_NAK) {
		if (qp->attr.rnr_retry != RETRY_FOR_EVER && qp->rnr_retries++ >= qp->attr.rnr_retry)
			return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
		qp->resume_at = engine_now() + rnr_delay_ns(peer->attr.min_rnr_timer);
	}
	return response;
}

static int transmit(struct qp *qp, const struct message *message)
{
	uint64_t length = message->local.length;
	uint32_t mtu = mtu_bytes(qp->type == IBV_QPT_UD ? PORT_MTU : qp->attr.path_mtu);
	bool atomic = is_rd_atomic(message->opcode) && message->opcode != MLX5_OPCODE_RDMA_READ;
	int response = RESPONSE_ACK;

	if (planned_syndrome) {
		response = planned_syndrome;
		planned_syndrome = 0;
		return response;
	}
	if (atomic && qp->object.context->quirks & MLX5_MODEL_NO_ATOMICS)
		return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	if ((qp->type == IBV_QPT_UD && length > mtu) || (atomic && length != sizeof(uint64_t)))
		return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;

	if (qp->type == IBV_QPT_UD)
		deliver_datagram(message);
	else if (qp->type == IBV_QPT_RC)
		response = transmit_reliably(qp, message);
	else if (peer_of(qp))
		respond_connected(peer_of(qp), message);

	if (response == RESPONSE_ACK)
		qp->attr.sq_psn = (qp->attr.sq_psn + packets(length, mtu)) & PSN_MASK;
	return response;
}

/* False if the entry has to wait. */
static bool run_wqe(struct qp *qp, uint16_t wqebbs_posted)
{
	_Alignas(16) uint8_t entry[MAX_SEND_WQE_BYTES];
	const struct mlx5_wqe_ctrl_seg *control = (void *)entry;
	size_t length = send_wqe_read(qp, qp->send_next, entry);
	size_t wqebbs = max(align_up(length, MLX5_SEND_WQE_BB) / MLX5_SEND_WQE_BB, 1);
	struct message message = { .sender = qp, .opcode = be32toh(control->opmod_idx_opcode) };
	int syndrome = decode(&message, entry, length);
	struct mlx5_cqe64 cqe = { .op_own = MLX5_CQE_REQ << 4 };

	if (qp->attr.qp_state != IBV_QPS_RTS)
		syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
	else if (wqebbs > wqebbs_posted || wqebbs_posted > qp->sq_wqebbs)
		syndrome = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	else if (!syndrome)
		syndrome = transmit(qp, &message);
	if (syndrome < 0)
		return false;
	trace_send_wqe(qp, entry, length);

	/* An error on an unreliable QP stops only its send queue. */
	if (syndrome && qp->attr.qp_state == IBV_QPS_RTS) {
		if (qp->type == IBV_QPT_RC)
			qp_enter_error(qp);
		else
			qp->attr.qp_state = IBV_QPS_SQE;
	}
	if (syndrome || control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) {
		cqe.sop_drop_qpn = htobe32((uint32_t)message.opcode << 24);
		cqe.wqe_counter = htobe16(qp->send_next);
		cqe.byte_cnt = htobe32(message.local.length);
		complete(qp, qp->send_cq, &cqe, syndrome, false);
	}
	qp->send_next += min(wqebbs, wqebbs_posted);
	qp->retries = 0;
	qp->rnr_retries = 0;
	return true;
}

bool requester_run(struct qp *qp)
{
	enum ibv_qp_state state = qp->attr.qp_state;
	uint16_t first = qp->send_next;
	uint16_t posted;

	if (!qp->sq_wqebbs || state < IBV_QPS_RTS ||
	    (state == IBV_QPS_RTS && qp->resume_at && qp->resume_at > engine_now()))
		return false;
	qp->resume_at = 0;

	posted = dbrec_read(qp->send_dbrec);
	while (qp->send_next != posted && run_wqe(qp, posted - qp->send_next))
		;
	return qp->send_next != first;
}
