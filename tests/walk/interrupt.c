// SPDX-License-Identifier: BSD-2-Clause
/*
 * soft0's faults, made to strike among long messages. When they strike is not known, so the model
 * here says only what must hold whenever they do: each request and each receive ends once, a
 * reliable QP loses nothing that it reported done, and whatever arrives is whole and in order.
 */
#include "walk.h"

#include "tests/soft/inject.h"

#define MESSAGES 4
/* Several times what a ring holds. */
#define LONGEST ((size_t)768 << 10)
#define SEED 77
/* The immediate of an empty message that uses up a receive. Others have their index. */
#define FILLER MESSAGES

struct transfer {
	struct stream *stream;
	enum ibv_wr_opcode opcode;
	bool fatal;
	size_t lengths[MESSAGES];
	struct buffer source; /* message i begins at its byte i */
	struct buffer target; /* a slot for each receive, or each one-sided request */
	size_t slot;
	int receives;
	int ended;     /* of those */
	int delivered; /* messages, fillers apart */
	int next;      /* no earlier message may arrive */
};

static struct buffer slot_of(const struct transfer *transfer, int index)
{
	return slice(transfer->target, index * transfer->slot, transfer->slot);
}

static bool is_reliable(void)
{
	return transport == RC || transport == XRC;
}

static void inject_some(const struct qp *qp, bool fatal)
{
	char setting[MAX_SETTING];
	size_t at = below(300);
	int length =
		sprintf(setting, "seed=%zu,lose=%d%%,lose-ack=%d%%,delay=0us-%zuus", below(1000),
			one_in(3) ? 10 : 0, one_in(3) ? 10 : 0, one_in(4) ? below(200) : 0);

	/* All flaps together are fewer than a QP's retries. */
	for (size_t flaps = below(2); flaps--; at += below(400)) {
		length += sprintf(setting + length, ",port=down@%zuus", ++at);
		at += 1 + below(200);
		length += sprintf(setting + length, ",port=up@%zuus", at);
	}
	if (fatal)
		sprintf(setting + length, ",qp=%u@%zuus", qp->number, 1 + below(1000));
	inject_faults(qp->number, setting);
}

static void flap_now(const struct qp *qp)
{
	char setting[64];

	sprintf(setting, "port=down,port=up@%zuus", 500 + below(2000));
	inject_faults(qp->number, setting);
}

static void post_message(const struct transfer *transfer, int index)
{
	struct buffer source = slice(transfer->source, index, transfer->lengths[index]);
	struct buffer target = slice(slot_of(transfer, index), 0, source.length);
	struct work work = transfer->opcode == IBV_WR_SEND	  ? send_of(index, source)
			   : transfer->opcode == IBV_WR_RDMA_READ ? read_of(index, target, source)
								  : write_of(index, source, target);

	post(transfer->stream->from, transfer->receives ? with_immediate(work, index) : work);
}

/* Returns how many succeeded, which are the first so many. */
static int complete_requests(const struct transfer *transfer)
{
	const struct qp *from = transfer->stream->from;
	int succeeded = 0;

	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_wc wc = next_completion(end_of(*from), from->send_cq);

		EQUAL(wc.wr_id, i);
		if (!transfer->fatal)
			EQUAL(wc.status, IBV_WC_SUCCESS);
		if (!wc.status)
			EQUAL(succeeded++, i);
	}
	return succeeded;
}

/* Returns whether it was a filler's. */
static bool check_receive(struct transfer *transfer, struct ibv_wc wc)
{
	int index = be32toh(wc.imm_data);
	struct buffer landed;

	EQUAL(wc.wr_id, transfer->ended++);
	if (transfer->fatal && wc.status == IBV_WC_WR_FLUSH_ERR)
		return false;
	EQUAL(wc.status, IBV_WC_SUCCESS);
	if (index == FILLER)
		return true;
	MUST(index >= transfer->next && index < MESSAGES);
	MUST(!is_reliable() || index == transfer->delivered);
	EQUAL(wc.byte_len, header_size() + transfer->lengths[index]);
	landed = slot_of(transfer, transfer->opcode == IBV_WR_SEND ? (int)wc.wr_id : index);
	expect_part(slice(landed, header_size(), transfer->lengths[index]), SEED, index);
	transfer->next = index + 1;
	transfer->delivered++;
	return false;
}

static REMOTE(struct ibv_wc, poll_once, struct ibv_cq *, cq)
{
	struct ibv_wc wc;

	return try_poll(cq, &wc) ? wc : (struct ibv_wc){ 0 };
}

static void flush_and_reconnect(struct transfer *transfer)
{
	const struct qp *to = transfer->stream->to;
	struct ibv_wc wc;

	qp_force(transfer->stream->from, IBV_QPS_ERR);
	qp_force(to, IBV_QPS_ERR);
	while ((wc = poll_once(end_of(*to), to->recv_cq)).qp_num)
		check_receive(transfer, wc);
	/* An SRQ keeps those that no message had begun on. */
	MUST(to->srq || transfer->ended == transfer->receives);
	step_reconnect(transfer->stream);
}

/* The first also shows that all before it have arrived, or never will. */
static void use_up_receives(struct transfer *transfer)
{
	const struct qp *from = transfer->stream->from, *to = transfer->stream->to;
	struct work filler = with_immediate(send_of(FILLER, slice(transfer->source, 0, 0)), FILLER);

	filler.wr.num_sge = 0;
	while (transfer->ended < transfer->receives) {
		succeed(from, filler);
		while (!check_receive(transfer, next_completion(end_of(*to), to->recv_cq)))
			;
	}
}

static struct transfer plan_transfer(struct stream *stream)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ };
	struct transfer transfer = {
		.stream = stream,
		.opcode = opcodes[below(is_reliable() ? 3 : 1 + (transport == UC))],
		.fatal = is_reliable() && one_in(4)
	};
	size_t longest = transport == UD ? stream->pair->mtu : LONGEST;
	bool read = transfer.opcode == IBV_WR_RDMA_READ;

	for (int i = 0; i < MESSAGES; i++)
		transfer.lengths[i] = 1 + below(longest);
	transfer.slot = header_size() + longest;
	transfer.source = buffer_filled(end_of(*(read ? stream->to : stream->from)),
					longest + MESSAGES, SEED);
	transfer.target = buffer_new(end_of(*(read ? stream->from : stream->to)),
				     (MESSAGES + 1) * transfer.slot);
	/* Only a receive shows which unreliable messages have arrived. */
	if (transfer.opcode == IBV_WR_SEND || (!read && (!is_reliable() || one_in(2))))
		transfer.receives = MESSAGES + 1;
	return transfer;
}

void step_interrupt(struct stream *stream)
{
	struct transfer transfer;
	int succeeded, victim;

	/* Completions of both kinds would have to be told apart, after errors too. */
	if (stream->from->side == stream->to->side && stream->from->send_cq == stream->to->recv_cq)
		return;
	for (struct pair *pair = walker->pairs; pair < walker->pairs + PAIRS; pair++)
		if (pair->transport)
			complete_pair(pair);
	transfer = plan_transfer(stream);
	for (int i = 0; i < transfer.receives; i++)
		post_recv(stream->to, i, slot_of(&transfer, i));
	victim = transfer.fatal ? (int)below(2) : -1;
	inject_some(stream->from, victim == 0);
	inject_some(stream->to, victim == 1);
	for (size_t i = 0, flap = below(MESSAGES + 1); i < MESSAGES; i++) {
		post_message(&transfer, i);
		if (i == flap)
			flap_now(one_in(2) ? stream->from : stream->to);
	}
	succeeded = complete_requests(&transfer);
	inject_faults(stream->from->number, "clear");
	inject_faults(stream->to->number, "clear");

	if (transfer.fatal)
		flush_and_reconnect(&transfer);
	use_up_receives(&transfer);
	MUST(!is_reliable() || !transfer.receives || transfer.delivered >= succeeded);
	for (int i = 0; !transfer.receives && i < succeeded; i++)
		expect_part(slice(slot_of(&transfer, i), 0, transfer.lengths[i]), SEED, i);
	buffer_destroy(transfer.source);
	buffer_destroy(transfer.target);
	walker->totals.requests += MESSAGES;
	walker->totals.faults++;
}
