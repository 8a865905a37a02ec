/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What two lanes of one host share. Each makes a ring for its own requests, and passes it to the
 * other over a Unix socket, which then serves as doorbell and shows when the peer has gone.
 *
 * A responder responds in place: in the entry, and in the data area that the requester set aside.
 * So it never waits for room, and keeps no state for a requester that has stopped.
 */
#ifndef SOFT_ABI_RING_H
#define SOFT_ABI_RING_H

#include <stdatomic.h>
#include <stdbool.h>

#include "providers/soft/abi/packet.h"
#include "providers/soft/abi/wake.h"
#include "util/compiler.h"

#define RING_ENTRIES 256
#define RING_DATA_BYTES (256 << 10)
#define RING_PACKED_BYTES 1024
#define RING_MAX_PAYLOAD (32 << 10)

struct ring_entry {
	_Atomic uint32_t sequence; /* its position plus 1, written last */
	union {
		uint32_t consumed; /* of the opposite ring, so that a reply acknowledges too */
		uint32_t response; /* the responder's, if it has changed place */
	};
	uint32_t place; /* where the payload is: an offset into data, or PLACE_INLINE */
	struct packet packet;
};

_Static_assert(sizeof(struct ring_entry) == CACHE_LINE, "an entry is one cache line");

#define PLACE_INLINE UINT32_MAX
/* The responder leaves one of these in place. For a plain success it writes nothing. */
#define PLACE_FAILED (UINT32_MAX - 1)
#define PLACE_REDIRECTED                                                         \
	(UINT32_MAX - 2) /* it succeeded; response is the lane that the QP is in \
			  */

static inline bool place_has_response(uint32_t place)
{
	return place - PLACE_REDIRECTED <= PLACE_FAILED - PLACE_REDIRECTED;
}

/* A notify word asks the other side for a doorbell. That sends one for each value. */
enum notify_bits {
	NOTIFY_WANTED = 1 << 0,
	NOTIFY_FENCE = 1 << 1, /* NOTIFY_WANTED may come at any moment: fence before looking */
	NOTIFY_STEP = 1 << 2,  /* the rest counts the doorbells that have arrived */
};

/*
 * In responder_polling, while a service thread polls the ring and needs no doorbell. The bits above
 * it repeat the stream_offer that the thread accepts.
 */
#define RESPONDER_POLLING 1
#define STREAM_OFFER_STEP 2

/* Adjacent lines are fetched in pairs, so what one side writes is a pair away from the rest. */
#define APART _Alignas(2 * CACHE_LINE)

struct ring {
	APART _Atomic uint32_t consumed;	 /* entries that the responder has finished */
	APART _Atomic uint32_t responder_notify; /* about new entries */
	_Atomic uint32_t responder_closed;	 /* it closed or exited, and did not just die */
	_Atomic uint32_t responder_polling;
	struct wake_words responder_wake;
	_Atomic uint32_t last_response;		 /* the sequence of the last entry that has one */
	APART _Atomic uint32_t requester_notify; /* about consumed entries */
	_Atomic uint32_t requester_closed;
	_Atomic uint32_t stream_offer; /* see shm/write_stream.h */
	/* A hazard pointer. While the requester copies: the rkey, and above it the QP's number. */
	APART _Atomic uint64_t hazard;
	APART struct ring_entry entries[RING_ENTRIES];
	uint8_t packed[RING_PACKED_BYTES]; /* the responder's: see shm/write_batch.c */
	uint8_t gap[65536 - 8 * CACHE_LINE - RING_ENTRIES * sizeof(struct ring_entry) -
		    RING_PACKED_BYTES];
	uint8_t data[RING_DATA_BYTES];
};

_Static_assert(offsetof(struct ring, data) == 65536, "data is whole pages, of any size");

/* Where a payload in the entry itself lies, and how long it may be. */
static inline uint8_t *inline_payload(struct packet *packet, bool send)
{
	return send ? packet->small : (uint8_t *)packet->reth.operands;
}

static inline uint32_t inline_room(bool send)
{
	return send ? 32 : 16;
}

#endif
