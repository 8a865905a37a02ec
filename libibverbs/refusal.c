/* SPDX-License-Identifier: BSD-2-Clause */
/* Failures of the fast path, worded once for every provider. */
#include <inttypes.h>

#include "libibverbs/qp.h"

/* How messages speak of one kind of queue. */
struct queue_words {
	const char *verb;
	const char *queue;
	const char *depth;
	const char *sges;
	const char *states;
};

static const struct queue_words send_words = {
	"ibv_post_send", "send queue", "cap.max_send_wr", "cap.max_send_sge", "IBV_QPS_RTS",
};
static const struct queue_words recv_words = {
	"ibv_post_recv",
	"receive queue",
	"cap.max_recv_wr",
	"cap.max_recv_sge",
	"IBV_QPS_INIT or a later state",
};
static const struct queue_words srq_words = {
	"ibv_post_srq_recv", "queue", "attr.max_wr", "attr.max_sge", "another state",
};

static struct anyverbs_text describe(const struct queue_words *words, const struct ibv_qp *qp,
				     enum anyverbs_refusal why, uint64_t value, uint64_t limit)
{
	const char *opcode = anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, value);
	const char *type = qp ? qp_type_name(qp->qp_type) : "unknown";
	struct anyverbs_text text = { "" };

	switch (why) {
	case ANYVERBS_QUEUE_FULL:
		text_append(&text,
			    "the %s is full (%s is %" PRIu64
			    "); poll completions to free its slots",
			    words->queue, words->depth, limit);
		break;
	case ANYVERBS_ONLY_UNSIGNALED:
		text_append(&text,
			    "the %s is full (%s is %" PRIu64
			    ") of unsignalled requests, whose slots only a later completion frees; "
			    "set IBV_SEND_SIGNALED on some, or sq_sig_all",
			    words->queue, words->depth, limit);
		break;
	case ANYVERBS_TOO_MANY_SGES:
		text_append(&text,
			    "num_sge is %" PRId64 ", but the limit is %" PRIu64
			    " (%s, or less for some opcodes)",
			    (int64_t)value, limit, words->sges);
		break;
	case ANYVERBS_INLINE_TOO_LONG:
		text_append(&text,
			    "IBV_SEND_INLINE with %" PRIu64
			    " bytes, but cap.max_inline_data is %" PRIu64,
			    value, limit);
		break;
	case ANYVERBS_WRONG_STATE:
		text_append(&text, "it is in %s, but must be in %s", qp_state_name(value),
			    words->states);
		break;
	case ANYVERBS_BAD_OPCODE:
		text_append(&text, "opcode is %s (%d), which an %s QP cannot do on this device",
			    opcode, (int)value, type);
		if (qp && qp->qp_type == IBV_QPT_RC &&
		    (value == IBV_WR_ATOMIC_CMP_AND_SWP || value == IBV_WR_ATOMIC_FETCH_AND_ADD))
			text_append(&text, "%s", cite(qp->context, "atomic_cap", 0).text);
		break;
	case ANYVERBS_BAD_INLINE:
		text_append(&text, "%s cannot have IBV_SEND_INLINE, which is for sends and writes",
			    opcode);
		break;
	case ANYVERBS_MESSAGE_TOO_LONG:
		text_append(&text, "the message has %" PRIu64 " bytes, but the limit is %" PRIu64,
			    value, limit);
		if (qp)
			text_append(&text, "%s",
				    cite(qp->context, "max_msg_sz", to_hidden_qp(qp)->attr.port_num)
					    .text);
		break;
	case ANYVERBS_BAD_ATOMIC:
		text_append(&text,
			    "an atomic request needs 8 bytes at a remote_addr that is a multiple "
			    "of 8, not %" PRIu64 " at %#" PRIx64,
			    limit, value);
		break;
	case ANYVERBS_NO_AH:
		text_append(&text, "wr.ud.ah is NULL, but a datagram needs an address handle");
		break;
	case ANYVERBS_NO_QUEUE:
		if (qp && qp->srq && words == &recv_words)
			text_append(&text, "it receives through an SRQ; use ibv_post_srq_recv()");
		else
			text_append(&text, "this %s QP has no %s", type, words->queue);
		break;
	default:
		text_append(&text, "refused for a reason (%d) that this library has no words for",
			    why);
	}
	return text;
}

static int refuse(const struct queue_words *words, const void *public, const struct ibv_qp *qp,
		  enum anyverbs_refusal why, uint64_t value, uint64_t limit)
{
	int error = why == ANYVERBS_QUEUE_FULL || why == ANYVERBS_ONLY_UNSIGNALED ? ENOMEM : EINVAL;
	struct anyverbs_text reason = object_name(public);

	text_append(&reason, ": %s", describe(words, qp, why, value, limit).text);
	/* To top up a working receive queue until it is full loses nothing. */
	if (why == ANYVERBS_QUEUE_FULL && words != &send_words && value)
		return probe_refused(words->verb, error, reason.text);
	return anyverbs_set_error(words->verb, error, "%s", reason.text);
}

int anyverbs_refuse_send(struct ibv_qp *qp, enum anyverbs_refusal why, uint64_t value,
			 uint64_t limit)
{
	return refuse(&send_words, qp, qp, why, value, limit);
}

int anyverbs_refuse_recv(struct ibv_qp *qp, enum anyverbs_refusal why, uint64_t value,
			 uint64_t limit)
{
	return refuse(&recv_words, qp, qp, why, value, limit);
}

int anyverbs_refuse_srq_recv(struct ibv_srq *srq, enum anyverbs_refusal why, uint64_t value,
			     uint64_t limit)
{
	return refuse(&srq_words, srq, NULL, why, value, limit);
}

/* For a verb that the provider lacks, or whose context is closed. */
static int absent(const char *verb, struct ibv_context *context)
{
	return VERB_ERRNO(verb, context_check_open(context)
					?: fail_unsupported(context, verb + strlen("ibv_")));
}

static int no_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	*bad_wr = wr;
	return absent("ibv_post_send", qp->context);
}

static int no_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	*bad_wr = wr;
	return absent("ibv_post_recv", qp->context);
}

static int no_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			    struct ibv_recv_wr **bad_wr)
{
	*bad_wr = wr;
	return absent("ibv_post_srq_recv", srq->context);
}

static int no_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	return -absent("ibv_poll_cq", cq->context);
}

static int no_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return absent("ibv_req_notify_cq", cq->context);
}

void fast_path_fill(struct ibv_context *context)
{
	struct ibv_context_ops *ops = &context->ops;
	bool all = to_context(context)->closed;

	if (all || !ops->post_send)
		ops->post_send = no_post_send;
	if (all || !ops->post_recv)
		ops->post_recv = no_post_recv;
	if (all || !ops->post_srq_recv)
		ops->post_srq_recv = no_post_srq_recv;
	if (all || !ops->poll_cq)
		ops->poll_cq = no_poll_cq;
	if (all || !ops->req_notify_cq)
		ops->req_notify_cq = no_req_notify_cq;
}

static int no_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return absent("ibv_start_poll", cq->context);
}

void fast_path_close_cq(struct ibv_cq_ex *cq)
{
	cq->start_poll = no_start_poll;
}

static void ignore(void)
{
}

static int no_wr_complete(struct ibv_qp_ex *qp)
{
	return absent("ibv_wr_complete", qp->qp_base.context);
}

void fast_path_close_qp(struct ibv_qp_ex *qp)
{
	void (*const nothing)(void) = ignore;

	/* All but one return nothing, and on Linux a function may be passed more than it takes. */
	for (size_t at = offsetof(struct ibv_qp_ex, wr_atomic_cmp_swp); at < sizeof(*qp);
	     at += sizeof(nothing))
		memcpy((char *)qp + at, &nothing, sizeof(nothing));
	qp->wr_complete = no_wr_complete;
}
