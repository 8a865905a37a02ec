/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * MADs for QP 1, in memory that the host's contexts share: one receives each, and all read it.
 * To keep their order, only the holder of a lease receives. A lease that is not renewed is taken
 * over, and its holder can post no more.
 */
#ifndef SOFT_ROCE_MAD_RING_H
#define SOFT_ROCE_MAD_RING_H

#include "providers/soft/format/roce_packet.h"
#include "providers/soft/hca/hca.h"

#define MAD_BYTES 256
/* More than the socket holds. */
#define MAD_RING_ENTRIES 8192

struct received_mad {
	uint32_t qkey;
	uint32_t source_qp;
	struct ip_udp ip;
	uint8_t bytes[MAD_BYTES];
};

struct mad_ring {
	/* The lease, which is odd while it is held; then 32 bits that count the entries begun. */
	_Atomic uint64_t state;
	struct mad_entry {
		_Atomic uint32_t sequence; /* its number plus 1; 0 while it is being written */
		uint16_t checksum;	   /* for a writer that was stopped for a whole round */
		struct received_mad mad;
	} entries[MAD_RING_ENTRIES];
};

/* Something that another member holds up, and since when we have known. */
struct mad_wait {
	uint32_t value;
	uint64_t since;
};

/* A member's own view. */
struct mad_cursor {
	uint32_t next;	/* to read */
	uint32_t lease; /* 0 unless we hold it */
	struct mad_wait lease_wait;
	struct mad_wait entry_wait;
};

/* False if another member holds it: try again soon. */
bool mad_ring_take_lease(struct mad_ring *ring, struct mad_cursor *cursor);
/* False if it has been taken over. */
bool mad_ring_renew_lease(struct mad_ring *ring, struct mad_cursor *cursor);
void mad_ring_end_lease(struct mad_ring *ring, struct mad_cursor *cursor);
/* Posts nothing if @lease is neither 0 nor the one in force. */
void mad_ring_post(struct mad_ring *ring, uint32_t lease, const struct received_mad *mad);

/* The reader will see only what is posted from now on. */
void mad_ring_skip_all(const struct mad_ring *ring, struct mad_cursor *cursor);
bool mad_ring_has_unread(const struct mad_ring *ring, const struct mad_cursor *cursor);
/* False if there is none, or if the next is still being written. */
bool mad_ring_read(struct mad_ring *ring, struct mad_cursor *cursor, struct received_mad *mad);

#endif
