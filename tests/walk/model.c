// SPDX-License-Identifier: BSD-2-Clause
/* The model's two checks: completions against those predicted, and memory against its shadow. */
#include "walk.h"

void arena_create(struct arena *arena, struct end *end)
{
	unsigned int seed = 1 + below(1000000);

	arena->real = memory_new(end, 2 * HALF, below(MEMORY_KINDS));
	arena->shadow = memory_new(near, 2 * HALF, MEMORY_HEAP);
	fill(arena->real, seed);
	fill(arena->shadow, seed);
}

void buffer_destroy(struct buffer buffer)
{
	OK(try_destroy(end_of(buffer), buffer.mr));
	OK(try_destroy(end_of(buffer), buffer.allocation));
}

void arena_destroy(struct arena *arena)
{
	buffer_destroy(arena->real);
	OK(try_destroy(near, arena->shadow.allocation));
}

uint8_t *shadow_of(const struct arena *arena, struct buffer part)
{
	return arena->shadow.data + (part.data - arena->real.data);
}

static void compare(const struct arena *arena, const char *name)
{
	size_t offset = 0, length = 2 * HALF;

	if (digest(arena->real) == digest(arena->shadow))
		return;
	while (length /= 2)
		if (digest(slice(arena->real, offset, length)) ==
		    digest(slice(arena->shadow, offset, length)))
			offset += length;
	give_up("byte %zu of the %s's memory differs from the model", offset, name);
}

static const char *transport_name(unsigned int kind)
{
	return kind == RC ? "RC" : kind == UC ? "UC" : kind == UD ? "UD" : "XRC";
}

/* A wr_id holds a serial number above the index of its work queue. */
#define QUEUES (PAIRS * 4)

static struct stream *stream_at(size_t index)
{
	return &walker->pairs[index / 4].streams[index / 2 % 2];
}

uint64_t predict(struct stream *stream, struct pending *pending, struct expected expected)
{
	size_t index = (stream->pair - walker->pairs) * 4 + (stream - stream->pair->streams) * 2 +
		       (pending == &stream->receives);

	MUST(pending->count < BURST);
	expected.id = ++walker->serial * QUEUES + index;
	pending->entries[(pending->first + pending->count++) % BURST] = expected;
	return expected.id;
}

void check_completion(const struct ibv_wc *wc, const struct ibv_cq *cq)
{
	struct stream *stream = stream_at(wc->wr_id % QUEUES);
	bool is_receive = wc->wr_id % 2;
	struct pending *pending = is_receive ? &stream->receives : &stream->sends;
	const struct expected *expected = &pending->entries[pending->first];

	if (!wc->wr_id || !pending->count)
		give_up("an unexpected completion came, with \"%s\"",
			ibv_wc_status_str(wc->status));
	EQUAL(wc->wr_id, expected->id);
	if (wc->status != expected->status)
		give_up("opcode %d on %s completed with \"%s\", not \"%s\"", expected->opcode,
			transport_name(stream->pair->transport), ibv_wc_status_str(wc->status),
			ibv_wc_status_str(expected->status));
	EQUAL(wc->qp_num, (is_receive ? stream->to : stream->from)->number);
	MUST(cq == (is_receive ? stream->to->recv_cq : stream->from->send_cq));
	pending->first = (pending->first + 1) % BURST;
	pending->count--;
	if (wc->status != IBV_WC_SUCCESS)
		return;
	EQUAL(wc->opcode, expected->opcode);
	if (expected->has_length)
		EQUAL(wc->byte_len, expected->length);
	if (is_receive)
		EQUAL(!!(wc->wc_flags & IBV_WC_WITH_IMM), expected->has_immediate);
	if (expected->has_immediate)
		EQUAL(be32toh(wc->imm_data), expected->immediate);
}

/* The loop that the manual prescribes. A lost wake-up makes it time out. */
static REMOTE(struct ibv_wc, sleep_for_completion, struct walker_cq, own)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	while (!try_poll(own.cq, &wc)) {
		OK(ibv_req_notify_cq(own.cq, 0));
		if (try_poll(own.cq, &wc))
			break;
		MUST(readable_by(own.channel->fd, deadline()));
		OK(ibv_get_cq_event(own.channel, &cq, &context));
		MUST(cq == own.cq);
		ibv_ack_cq_events(cq, 1);
	}
	return wc;
}

const struct walker_cq *find_cq(const struct qp *qp, const struct ibv_cq *cq)
{
	const struct walker_cq *cqs = walker->ends[qp->side].cqs;
	int i = 0;

	while (cqs[i].cq != cq)
		MUST(++i < CQS);
	return &cqs[i];
}

/* Completions of the walker's other streams turn up on the way, and are checked as they do. */
void collect(const struct pending *pending, const struct qp *qp, struct ibv_cq *cq, bool asleep)
{
	while (pending->count) {
		const struct expected *next = &pending->entries[pending->first];
		struct ibv_wc wc;

		note("walker %d, step %zu, awaiting opcode %d of %u bytes on %s", walker->number,
		     walker->totals.steps, next->opcode, next->length, transport_name(transport));
		wc = asleep ? sleep_for_completion(end_of(*qp), *find_cq(qp, cq))
			    : next_completion(end_of(*qp), cq);
		check_completion(&wc, cq);
	}
}

void post_late_receives(struct stream *stream)
{
	for (int i = 0; i < stream->late_count; i++)
		OK(try_post_recv(stream->to, stream->late[i].id, stream->late[i].pieces,
				 stream->late[i].count));
	stream->late_count = 0;
}

void complete_stream(struct stream *stream)
{
	bool asleep = one_in(3), receives_first = one_in(2);

	if (!stream->busy)
		return;
	post_late_receives(stream);
	if (receives_first && !stream->pair->broken)
		collect(&stream->receives, stream->to, stream->to->recv_cq, asleep);
	collect(&stream->sends, stream->from, stream->from->send_cq, asleep);
	/* After a local fault the receiver knows nothing, and its receives must be flushed. */
	if (stream->pair->broken)
		qp_force(stream->to, IBV_QPS_ERR);
	collect(&stream->receives, stream->to, stream->to->recv_cq, asleep);
	for (int i = 0; i < stream->undefined_count; i++) {
		fill(stream->undefined[i], 0);
		memset(shadow_of(&stream->remote, stream->undefined[i]), BLANK,
		       stream->undefined[i].length);
	}
	compare(&stream->local, "requester");
	compare(&stream->remote, "responder");
	stream->undefined_count = 0;
	stream->local.used = stream->remote.used = 0;
	stream->busy = false;
}

void complete_pair(struct pair *pair)
{
	for (int i = 0; i < pair->stream_count; i++)
		complete_stream(&pair->streams[i]);
}

void complete_srq_users(const struct stream *stream)
{
	for (size_t i = 0; stream->to->srq && i < QUEUES; i += 2) {
		struct stream *other = stream_at(i);

		if (other != stream && other->busy && other->to->side == stream->to->side &&
		    other->to->srq == stream->to->srq)
			complete_stream(other);
	}
}
