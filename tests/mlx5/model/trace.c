// SPDX-License-Identifier: BSD-2-Clause
/* A transcript of all that a provider shows to the card, for comparing one with another. */
#include "transport.h"

FILE *trace_file;

void trace_bytes(const char *what, uint32_t number, const void *bytes, size_t length)
{
	char text[MAX_SEND_WQE_BYTES * 9 / 4];
	char *end = text;

	if (!trace_file)
		return;
	for (size_t i = 0; i < length; i++) {
		uint8_t byte = ((const uint8_t *)bytes)[i];

		if (i % 4 == 0)
			*end++ = ' ';
		*end++ = "0123456789abcdef"[byte >> 4];
		*end++ = "0123456789abcdef"[byte & 15];
	}
	fprintf(trace_file, "%s %x:%.*s\n", what, number, (int)(end - text), text);
}

/*
 * Blanks the three places that the card ignores, and where the vendor's provider leaves what the
 * ring held before: an unused immediate, an addition's compare value, and inline data's padding.
 */
void trace_send_wqe(const struct qp *qp, uint8_t *entry, size_t length)
{
	struct mlx5_wqe_ctrl_seg *control = (void *)entry;
	uint8_t opcode = be32toh(control->opmod_idx_opcode);
	size_t data = sizeof(*control) + max(header_bytes(qp->type, opcode), 0);
	uint32_t count = data < length ? be32toh(*(uint32_t *)(entry + data)) : 0;
	size_t padding = data + sizeof(count) + (count & ~MLX5_INLINE_SEG);

	if (opcode != MLX5_OPCODE_SEND_IMM && opcode != MLX5_OPCODE_RDMA_WRITE_IMM &&
	    opcode != MLX5_OPCODE_SEND_INVAL)
		control->imm = 0;
	if (opcode == MLX5_OPCODE_ATOMIC_FA)
		((struct mlx5_wqe_atomic_seg *)(entry + data))[-1].compare = 0;
	if (count & MLX5_INLINE_SEG && padding < length)
		memset(entry + padding, 0, length - padding);
	trace_bytes("send-wqe", qp->object.number, entry, length);
}

static void trace_dbrec(const char *what, const struct object *owner, const uint32_t *dbrec,
			uint32_t *traced)
{
	if (*dbrec != *traced)
		trace_bytes(what, owner->number, dbrec, sizeof(*dbrec));
	*traced = *dbrec;
}

static bool touched(const uint8_t *bytes, size_t length)
{
	return bytes[0] != UAR_UNTOUCHED || memcmp(bytes, bytes + 1, length - 1) != 0;
}

/*
 * A plain doorbell is the first 8 bytes of an entry. BlueFlame is the whole entry, in WQEBBs; the
 * card may use either that copy or the ring's, so the two have to agree.
 */
static void trace_send_doorbell(struct context *context, uint32_t where, uint8_t *written)
{
	const struct mlx5_wqe_ctrl_seg *control = (void *)written;
	struct qp *qp = object_by_number(context->device, KIND_QP, be32toh(control->qpn_ds) >> 8);
	_Alignas(16) uint8_t entry[MAX_SEND_WQE_BYTES];
	const size_t room = BFREG_BYTES / 2;
	bool blueflame = touched(written + 8, room - 8);
	size_t length;

	if (!qp || !qp->sq_wqebbs)
		return;
	length = send_wqe_read(qp, be32toh(control->opmod_idx_opcode) >> 8, entry);
	length = blueflame ? align_up(length, MLX5_SEND_WQE_BB) : 8;
	if (length > room || memcmp(entry, written, length) != 0)
		return;
	trace_bytes(blueflame ? "blueflame" : "doorbell", where, written, 8);
	memset(written, UAR_UNTOUCHED, length);
}

static void trace_uar(struct context *context, unsigned int number)
{
	uint8_t *uar = context_uar(context, number);

	if (!uar || !touched(uar, UAR_BYTES))
		return;
	if (touched(uar + MLX5_CQ_DOORBELL, 8)) {
		trace_bytes("arm-doorbell", number * UAR_BYTES + MLX5_CQ_DOORBELL,
			    uar + MLX5_CQ_DOORBELL, 8);
		memset(uar + MLX5_CQ_DOORBELL, UAR_UNTOUCHED, 8);
	}
	for (size_t at = BF_OFFSET; at < UAR_BYTES; at += BFREG_BYTES / 2)
		if (touched(uar + at, 8))
			trace_send_doorbell(context, number * UAR_BYTES + at, uar + at);

	/* Whatever is left is something that the card would not understand. */
	for (size_t at = 0; at < UAR_BYTES; at += 64)
		if (touched(uar + at, 64))
			trace_bytes("stray-write", number * UAR_BYTES + at, uar + at, 64);
	memset(uar, UAR_UNTOUCHED, UAR_BYTES);
}

void trace_doorbells(void)
{
	struct context *context;
	struct srq *srq;
	struct cq *cq;
	struct qp *qp;

	if (!trace_file)
		return;
	list_for_each(cq, &objects[KIND_CQ], object.link)
		trace_dbrec("cq-dbrec", &cq->object, cq->dbrec, &cq->traced_consumed);
	list_for_each(srq, &objects[KIND_SRQ], object.link)
		trace_dbrec("srq-dbrec", &srq->object, srq->ring.dbrec, &srq->ring.traced_dbrec);
	list_for_each(qp, &objects[KIND_QP], object.link) {
		trace_dbrec("recv-dbrec", &qp->object, qp->recv.dbrec, &qp->recv.traced_dbrec);
		trace_dbrec("send-dbrec", &qp->object, qp->send_dbrec, &qp->traced_dbrec);
	}
	list_for_each(context, &contexts, link)
		for (unsigned int uar = 0;
		     uar < (context->bfregs + DYNAMIC_BFREGS) / NON_FP_BFREGS_PER_UAR; uar++)
			trace_uar(context, uar);
}
