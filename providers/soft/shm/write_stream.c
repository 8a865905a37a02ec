// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/shm/write_stream.h"

#define WRITES_BEFORE_OFFER 16
/* Each offer wakes the peer, so they come ever further apart until a stream has paid. */
#define MAX_BACKOFF 8

static void offer_stream(struct peer *peer)
{
	struct write_stream *stream = &peer->stream;

	stream->offer += STREAM_OFFER_STEP;
	stream->offered = true;
	stream->writes = 0;
	stream->backoff = min(stream->backoff + 1, MAX_BACKOFF);
	atomic_store(&peer->out.ring->stream_offer, stream->offer);
	write_wake_responder(peer);
	/* That call was no pause of the program's. */
	stream->last_write = cycles_now();
}

enum direct_result write_directly(struct qp *qp, const struct send_wqe *wqe)
{
	struct peer *peer = shm_qp(qp)->tx_peer;
	struct write_stream *stream = &peer->stream;
	enum direct_result result;
	uint64_t began, pause;

	if (write_takes_ring(peer, wqe->remote.rkey, wqe->length))
		return DIRECT_NO;
	/* A program that waits for each completion would make batches of one. */
	if (!peer->directory || rkey_is_mappable(peer, wqe->remote.rkey) ||
	    wqe->length > STREAM_MAX_WRITE || qp->sq.tail - qp->sq.freed == 1)
		return direct_transmit(qp, wqe);
	began = cycles_now();
	result = direct_transmit(qp, wqe);
	if (result != DIRECT_DONE)
		return result;
	pause = began - stream->last_write;
	stream->last_write = cycles_now();
	stream->offered &= pause < STREAM_MAX_PAUSE_CYCLES;
	/* In a ping-pong the pause holds the peer's call, and is as long as ours. */
	if (pause > (stream->last_write - began) / 2)
		stream->writes -= min(stream->writes, WRITES_BEFORE_OFFER);
	else if (++stream->writes >= WRITES_BEFORE_OFFER << stream->backoff)
		offer_stream(peer);
	return DIRECT_DONE;
}
