/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which way a write to a peer's private memory takes. One by itself is quickest with
 * process_vm_writev(). A stream of short ones is many times quicker through the ring, from which
 * the responder places them in batches.
 *
 * So a requester that spends its time in that call offers the stream, and goes on as before. Only a
 * service thread that polls the ring accepts, and a peer that is stopped or has no processor to
 * spare does not hold up the writes.
 */
#ifndef SOFT_SHM_WRITE_STREAM_H
#define SOFT_SHM_WRITE_STREAM_H

#include "providers/soft/shm/direct.h"
#include "providers/soft/shm/doorbell.h"

#define STREAM_MAX_WRITE RING_MAX_PAYLOAD
/* After a longer pause the peer may have been stopped, and must accept again. */
#define STREAM_MAX_PAUSE_CYCLES 65536
/* So many save far more time than their offer took. */
#define STREAM_PAID_WRITES 64

/* Only a hint, so it needs no hazard pointer. */
static ALWAYS_INLINE bool rkey_is_mappable(const struct peer *peer, uint32_t rkey)
{
	return peer->directory->keys[key_slot(rkey)].file_serial;
}

static ALWAYS_INLINE uint32_t responder_polling(const struct peer *peer)
{
	return atomic_load_explicit(&peer->out.ring->responder_polling, memory_order_relaxed);
}

/* For IBV_WR_RDMA_WRITE. After false, direct_transmit() decides. */
static ALWAYS_INLINE bool write_takes_ring(struct peer *peer, uint32_t rkey, uint32_t length)
{
	struct write_stream *stream = &peer->stream;
	uint64_t now;

	if (!peer->directory)
		return peer->hello_received;
	if (rkey_is_mappable(peer, rkey))
		return false;
	if (peer->process_vm_denied)
		return true;
	if (!stream->offered || length > STREAM_MAX_WRITE ||
	    responder_polling(peer) != (stream->offer | RESPONDER_POLLING))
		return false;
	now = cycles_now();
	stream->offered = now - stream->last_write < STREAM_MAX_PAUSE_CYCLES;
	stream->last_write = now;
	if (unlikely(++stream->writes == STREAM_PAID_WRITES))
		stream->backoff = 0;
	return stream->offered;
}

/* Follows a plain write's entry: its target has no reason to call ibv_poll_cq(). */
static ALWAYS_INLINE void write_wake_responder(struct peer *peer)
{
	if (!responder_polling(peer))
		doorbell_wake_responder(peer);
}

/* In place of direct_transmit(), for IBV_WR_RDMA_WRITE. */
enum direct_result write_directly(struct qp *qp, const struct send_wqe *wqe);

#endif
