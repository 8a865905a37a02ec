// SPDX-License-Identifier: BSD-2-Clause
/* Far more writes than a burst has, with no pause between them. */
#include "walk.h"

/* They all lie in this much of each arena, so that they overlap and their order shows. */
#define SPAN 512

struct writes {
	uint64_t last_id;
	struct {
		uint16_t from, to, length;
	} each[WRITE_STREAM];
};

static REMOTE(int, post_writes, struct qp, qp, struct buffer, local, struct buffer, remote,
	      struct writes, writes)
{
	for (int i = 0; i < WRITE_STREAM; i++) {
		size_t length = writes.each[i].length;
		struct work work =
			write_of(writes.last_id, slice(local, writes.each[i].from, length),
				 slice(remote, writes.each[i].to, length));

		if (i < WRITE_STREAM - 1)
			work = unsignalled(work);
		OK(try_post_all(&qp, &work, 1));
	}
	return 0;
}

void step_write_stream(struct stream *stream)
{
	struct buffer remote = stream->remote.real;
	struct writes writes;

	if (transport != RC || injecting || stream->pair->signal_all ||
	    stream->from->cap.max_send_wr < WRITE_STREAM)
		return;
	complete_stream(stream);
	for (int i = 0; i < WRITE_STREAM; i++) {
		size_t from = below(SPAN), to = below(SPAN),
		       length = 1 + below(one_in(8) ? SPAN : 16);

		writes.each[i].from = from;
		writes.each[i].to = to;
		writes.each[i].length = length;
		memcpy(shadow_of(&stream->remote, slice(remote, to, length)),
		       shadow_of(&stream->local, slice(stream->local.real, from, length)), length);
		walker->totals.bytes += length;
	}
	writes.last_id =
		predict(stream, &stream->sends, (struct expected){ .opcode = IBV_WC_RDMA_WRITE });
	remote.rkey = stream->rkey;
	post_writes(end_of(*stream->from), *stream->from, stream->local.real, remote, writes);
	stream->busy = true;
	walker->totals.requests += WRITE_STREAM;
}
