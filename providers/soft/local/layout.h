/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What two nodes of one host share. Each makes a ring for its own requests, and hands it to the
 * other over a Unix socket, which then serves as doorbell and as sign of life.
 *
 * A responder answers in place: in the cell, and in the data area that the requester set aside.
 * So it never waits for room, and keeps no state for a requester that has stopped.
 */
#ifndef SOFT_LOCAL_LAYOUT_H
#define SOFT_LOCAL_LAYOUT_H

#include "providers/soft/directory.h"
#include "providers/soft/packet.h"

/* Covers this file, packet.h and directory.h. */
#define LAYOUT_VERSION 1
#define GREETING_MAGIC 0x74666f73 /* "soft" */

/* Abstract socket names begin with this, whatever the version. */
#define SOCKET_PREFIX "anyverbs/soft0/"

#define RING_CELLS 256
#define RING_DATA_BYTES (256 << 10)
#define PIECE_BYTES (32 << 10)

/*
 * The first message each way. The caller's comes with its ring; the reply comes with the
 * directory, if both are one user's. The first two fields never move.
 */
struct greeting {
	uint32_t magic;
	uint32_t version;
	uint32_t node;
};

struct cell {
	_Atomic uint32_t stamp; /* its position plus 1, written last */
	union {
		uint32_t taken;	 /* of the opposite ring, so that a reply acknowledges too */
		uint32_t answer; /* the responder's, with ANSWERED in place */
	};
	uint32_t place; /* where the payload is: an offset into data, or PLACE_CELL */
	struct packet packet;
};

_Static_assert(sizeof(struct cell) == CACHE_LINE, "a cell is one cache line");

#define PLACE_CELL UINT32_MAX
/* The responder leaves this in place when it writes an answer. Success writes nothing. */
#define PLACE_ANSWERED (UINT32_MAX - 1)

/* A call word asks the other side to ring the doorbell. It rings once for each value. */
enum call_bits {
	CALL_WANTED = 1 << 0,
	CALL_EXACT = 1 << 1, /* CALL_WANTED may come at any moment: fence before looking */
	CALL_STEP = 1 << 2,  /* the rest counts the rings that were heard */
};

/* Adjacent lines are fetched in pairs, so what one side writes is a pair away from the rest. */
#define APART _Alignas(2 * CACHE_LINE)

struct ring {
	APART _Atomic uint32_t taken;	       /* cells that the responder has finished */
	APART _Atomic uint32_t responder_call; /* about new cells */
	_Atomic uint32_t responder_left;       /* it said goodbye, and did not just die */
	APART _Atomic uint32_t requester_call; /* about taken cells */
	_Atomic uint32_t requester_left;
	/* While the requester is copying: the key, and above it the target QP's number. */
	APART _Atomic uint64_t claim;
	APART struct cell cells[RING_CELLS];
	uint8_t gap[65536 - 8 * CACHE_LINE - RING_CELLS * sizeof(struct cell)];
	uint8_t data[RING_DATA_BYTES];
};

_Static_assert(offsetof(struct ring, data) == 65536, "data is whole pages, of any size");

/* Where a payload in the cell itself lies, and how long it may be. */
static inline uint8_t *cell_payload(struct packet *packet, bool send)
{
	return send ? packet->small : (uint8_t *)packet->remote.operands;
}

static inline uint32_t cell_room(bool send)
{
	return send ? 32 : 16;
}

#endif
