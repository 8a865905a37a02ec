// SPDX-License-Identifier: BSD-2-Clause
/* Makes up a chain of requests, works out what it must do, and posts it. */
#include "walk.h"

/* Room that each later request of a burst can count on. */
#define RESERVE 512

enum fault {
	NO_FAULT,
	BAD_LKEY,
	BAD_RKEY,
	OUT_OF_BOUNDS,
	SHORT_RECEIVE,
	FAULTS,
	/* What follows a fault. */
	FLUSHED = FAULTS,
};

static const enum ibv_wc_status statuses[] = {
	[NO_FAULT] = IBV_WC_SUCCESS,
	[BAD_LKEY] = IBV_WC_LOC_PROT_ERR,
	[BAD_RKEY] = IBV_WC_REM_ACCESS_ERR,
	[OUT_OF_BOUNDS] = IBV_WC_REM_ACCESS_ERR,
	[SHORT_RECEIVE] = IBV_WC_REM_INV_REQ_ERR,
	[FLUSHED] = IBV_WC_WR_FLUSH_ERR,
};

struct burst {
	int count;
	struct work works[BURST];
};

/* One request in the making. */
struct request {
	struct stream *stream;
	enum fault fault;
	struct work work;
	struct expected completion;
};

static size_t random_size(const struct request *request, const struct arena *results)
{
	static const size_t scales[] = { 9, 65, 65, 300, 300, 5000, 5000, 20000, 100000 };
	const struct pair *pair = request->stream->pair;
	size_t size = below(scales[below(ARRAY_SIZE(scales))]);

	if (pair->transport == UD)
		size %= pair->mtu + 1;
	if (pair->transport == UC)
		size %= 10000;
	if (results && results->used + size > HALF - BURST * RESERVE)
		size %= RESERVE / 2;
	/* An empty request checks no key, and fits any receive. */
	return request->fault ? max(size, 2) : size;
}

/* Often near the start, so that requests overlap and their order shows. */
static struct buffer any_part(const struct arena *arena, size_t size)
{
	return slice(arena->real, below(one_in(2) ? 64 : HALF - size), size);
}

static struct buffer fresh_part(struct arena *arena, size_t size)
{
	struct buffer part = slice(arena->real, HALF + arena->used + below(8), size);

	arena->used += size + 8;
	return part;
}

/* Cuts @whole into up to three pieces, whose order in memory is the reverse of the list's. */
static int cut(struct buffer whole, struct buffer *pieces)
{
	int count = min(whole.length, 1 + (whole.length + walker->serial) % 3);

	for (int i = 0; i < count; i++) {
		size_t later = count - 1 - i;
		size_t size = later ? 1 + below(whole.length - later) : whole.length;

		whole.length -= size;
		pieces[i] = slice(whole, whole.length, size);
	}
	return count;
}

static void gather(const struct arena *arena, const struct buffer *pieces, int count, uint8_t *to)
{
	for (int i = 0; i < count; to += pieces[i++].length)
		memcpy(to, shadow_of(arena, pieces[i]), pieces[i].length);
}

static void scatter(const struct arena *arena, const struct buffer *pieces, int count,
		    const uint8_t *from, size_t size)
{
	for (int i = 0; i < count; i++) {
		size_t part = min(size, pieces[i].length);

		memcpy(shadow_of(arena, pieces[i]), from, part);
		from += part;
		size -= part;
	}
}

static struct buffer remote_part(const struct request *request, struct buffer part)
{
	const struct stream *stream = request->stream;
	/* A region may keep its key when it is registered again. */
	bool is_dead = stream->stale_rkey && stream->stale_rkey != stream->rkey &&
		       stream->stale_rkey != stream->remote.real.rkey;

	part.rkey = stream->rkey;
	if (request->fault == BAD_RKEY)
		part.rkey = is_dead ? stream->stale_rkey : stream->rkey ^ 1;
	if (request->fault == OUT_OF_BOUNDS)
		part.address =
			align_up(stream->remote.real.address + 2 * HALF - part.length + 1, 8);
	return part;
}

/* Takes the data of a send or a write from the local arena, and copies it to @message. */
static void add_source(struct request *request, size_t size, uint8_t *message)
{
	struct stream *stream = request->stream;
	struct buffer pieces[3];
	int count = cut(any_part(&stream->local, size), pieces);

	gather(&stream->local, pieces, count, message);
	request->work = with_pieces(request->work, pieces, count);
	if (count && size <= stream->from->cap.max_inline_data && one_in(2) && !request->fault) {
		request->work.wr.send_flags |= IBV_SEND_INLINE;
		for (int i = 0; i < count; i++)
			request->work.sge[i].addr = (uintptr_t)pieces[i].data;
	}
}

/* Returns the receive, or NULL if there is none to post. */
static struct receive *add_receive(struct request *request, struct expected expected)
{
	struct stream *stream = request->stream;
	struct receive *receive = &stream->late[stream->late_count];

	if (expected.has_immediate) {
		expected.immediate = nrand48(walker->random_state);
		request->work = with_immediate(request->work, expected.immediate);
	}
	if (request->fault == SHORT_RECEIVE)
		expected.status = IBV_WC_LOC_LEN_ERR;
	else if (request->fault == BAD_RKEY || request->fault == OUT_OF_BOUNDS)
		expected.status = IBV_WC_LOC_ACCESS_ERR;
	else if (request->fault)
		expected.status = IBV_WC_WR_FLUSH_ERR;
	/* An SRQ would keep it for the next message. */
	if (expected.status == IBV_WC_WR_FLUSH_ERR && stream->to->srq)
		return NULL;
	expected.has_length = true;
	*receive = (struct receive){ .id = predict(stream, &stream->receives, expected) };
	stream->late_count++;
	return receive;
}

static void make_send(struct request *request)
{
	static _Thread_local uint8_t message[HALF];
	struct stream *stream = request->stream;
	size_t size = random_size(request, &stream->remote), header = header_size();
	size_t room = request->fault == SHORT_RECEIVE ? size - 1 : size + below(2) * below(64);
	struct buffer inbox = fresh_part(&stream->remote, room);
	struct receive *receive;

	request->work = send_of(0, inbox);
	request->completion.opcode = IBV_WC_SEND;
	add_source(request, size, message);
	receive = add_receive(request, (struct expected){ .opcode = IBV_WC_RECV,
							  .length = header + size,
							  .has_immediate = one_in(3) });
	if (!receive)
		return;
	receive->count = cut(inbox, receive->pieces + !!header);
	if (!request->fault)
		scatter(&stream->remote, receive->pieces + !!header, receive->count, message, size);
	if (header) {
		receive->pieces[0] = fresh_part(&stream->remote, header);
		receive->count++;
	}
	if (header || request->fault == SHORT_RECEIVE)
		stream->undefined[stream->undefined_count++] = header ? receive->pieces[0] : inbox;
}

static void make_write(struct request *request)
{
	static _Thread_local uint8_t message[HALF];
	struct stream *stream = request->stream;
	struct buffer target = any_part(&stream->remote, random_size(request, NULL));

	request->work = write_of(0, target, remote_part(request, target));
	request->completion.opcode = IBV_WC_RDMA_WRITE;
	add_source(request, target.length, message);
	if (!request->fault)
		scatter(&stream->remote, &target, 1, message, target.length);
	if (one_in(3))
		add_receive(request, (struct expected){ .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
							.length = target.length,
							.has_immediate = true });
}

static void make_read(struct request *request)
{
	struct stream *stream = request->stream;
	struct buffer source = any_part(&stream->remote, random_size(request, &stream->local));
	struct buffer pieces[3];
	int count = cut(fresh_part(&stream->local, source.length), pieces);

	request->work =
		with_pieces(read_of(0, source, remote_part(request, source)), pieces, count);
	request->completion = (struct expected){ .opcode = IBV_WC_RDMA_READ,
						 .has_length = true,
						 .length = source.length };
	if (!request->fault)
		scatter(&stream->local, pieces, count, shadow_of(&stream->remote, source),
			source.length);
}

static void make_atomic(struct request *request)
{
	struct stream *stream = request->stream;
	struct buffer word = any_part(&stream->remote, 16), result = fresh_part(&stream->local, 8);
	uint64_t operand = (uint64_t)nrand48(walker->random_state) * 0x200000005, before, after;

	word = slice(word, -word.address % 8, 8);
	memcpy(&before, shadow_of(&stream->remote, word), 8);
	if (one_in(2)) {
		request->work = add_of(0, result, remote_part(request, word), operand);
		request->completion.opcode = IBV_WC_FETCH_ADD;
		after = before + operand;
	} else {
		uint64_t guess = before + below(2);

		request->work = swap_of(0, result, remote_part(request, word), guess, operand);
		request->completion.opcode = IBV_WC_COMP_SWAP;
		after = guess == before ? operand : before;
	}
	if (request->fault)
		return;
	memcpy(shadow_of(&stream->local, result), &before, 8);
	memcpy(shadow_of(&stream->remote, word), &after, 8);
}

static void make_atomic_write(struct request *request)
{
	struct stream *stream = request->stream;
	struct buffer word = any_part(&stream->remote, 16);
	uint64_t value = (uint64_t)nrand48(walker->random_state) * 0x200000007;

	word = slice(word, -word.address % 8, 8);
	request->work = add_of(0, word, remote_part(request, word), value);
	request->work.wr.opcode = IBV_WR_ATOMIC_WRITE;
	request->work.wr.num_sge = 0;
	request->completion.opcode = IBV_WC_ATOMIC_WRITE;
	if (!request->fault)
		memcpy(shadow_of(&stream->remote, word), &value, 8);
}

/* With the region's own key: a window has no right to flush. */
static void make_flush(struct request *request)
{
	struct buffer range = any_part(&request->stream->remote, 1 + random_size(request, NULL));

	request->work = rdma_of(IBV_WR_FLUSH, 0, range, range);
	request->work.wr.num_sge = 0;
	request->completion.opcode = IBV_WC_FLUSH;
}

static void make_any(struct request *request, bool is_last)
{
	/* A transport has a prefix of this list, and each fault suits a run of it. */
	static void (*const makers[])(struct request *) = { make_send,	       make_write,
							    make_read,	       make_atomic,
							    make_atomic_write, make_flush };
	size_t kinds = transport == UD		       ? 1
		       : transport == UC	       ? 2
		       : request->stream->pair->places ? 6
						       : 4;

	/* Only a receive shows that the unreliable writes before it have landed. */
	if (request->fault == SHORT_RECEIVE || (transport == UC && is_last))
		make_send(request);
	else if (request->fault == BAD_LKEY)
		makers[below(2)](request);
	else if (request->fault == BAD_RKEY || request->fault == OUT_OF_BOUNDS)
		makers[1 + below(3)](request);
	else
		makers[below(kinds)](request);
}

static REMOTE(int, try_post_burst, struct qp, qp, struct burst, burst)
{
	return try_post_all(&qp, burst.works, burst.count);
}

void post_burst(struct stream *stream, bool with_fault)
{
	struct burst burst = { .count = 1 + below(BURST) };
	int faulty = with_fault ? (int)below(burst.count) : BURST;
	bool needs_fence = false;

	complete_srq_users(stream);
	for (int i = 0; i < burst.count; i++) {
		struct request request = { .stream = stream };
		struct ibv_send_wr *wr = &request.work.wr;
		bool is_last = i == burst.count - 1;

		request.fault = i < faulty   ? NO_FAULT
				: i > faulty ? FLUSHED
					     : 1 + below(FAULTS - 1);
		make_any(&request, is_last);
		if (request.fault == BAD_LKEY)
			request.work.sge[0].lkey ^= 1;
		/* Without a fence, a read may see what a later request stores. */
		if (needs_fence && (wr->opcode != IBV_WR_RDMA_READ || request.fault)) {
			wr->send_flags |= IBV_SEND_FENCE;
			needs_fence = false;
		}
		needs_fence |= wr->opcode == IBV_WR_RDMA_READ ||
			       (with_fault && wr->opcode > IBV_WR_RDMA_READ);
		if (!is_last && one_in(2))
			wr->send_flags &= ~IBV_SEND_SIGNALED;
		request.completion.status = statuses[request.fault];
		if (wr->send_flags & IBV_SEND_SIGNALED || stream->pair->signal_all || request.fault)
			wr->wr_id = predict(stream, &stream->sends, request.completion);
		for (int piece = 0; !request.fault && piece < wr->num_sge; piece++)
			walker->totals.bytes += request.work.sge[piece].length;
		burst.works[i] = request.work;
	}
	if (transport == UC || transport == UD || with_fault || lenient || !one_in(4))
		post_late_receives(stream);
	OK(try_post_burst(end_of(*stream->from), *stream->from, burst));
	stream->busy = true;
	stream->pair->broken = with_fault;
	walker->totals.requests += burst.count;
	walker->totals.faults += with_fault;
}

void post_round_trip(struct stream *stream, struct buffer region)
{
	struct buffer source = any_part(&stream->local, region.length);
	struct buffer copy = fresh_part(&stream->local, region.length);
	uint64_t write =
		predict(stream, &stream->sends, (struct expected){ .opcode = IBV_WC_RDMA_WRITE });
	uint64_t read =
		predict(stream, &stream->sends, (struct expected){ .opcode = IBV_WC_RDMA_READ });
	struct burst burst = { 2,
			       { write_of(write, source, region), read_of(read, copy, region) } };

	scatter(&stream->local, &copy, 1, shadow_of(&stream->local, source), source.length);
	OK(try_post_burst(end_of(*stream->from), *stream->from, burst));
	stream->busy = true;
}
