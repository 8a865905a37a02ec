// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/roce/mad_ring.h"
#include "util/checksum.h"

/* A member that has got no further for so long counts as stopped. */
#define STALL_TIMEOUT (100 * MILLISECOND)

static bool has_stalled(struct mad_wait *wait, uint32_t value)
{
	uint64_t now = clock_now();

	if (!wait->since || wait->value != value)
		*wait = (struct mad_wait){ value, now };
	return now - wait->since >= STALL_TIMEOUT;
}

static bool change_lease(struct mad_ring *ring, uint32_t from, uint32_t to)
{
	uint64_t state = ring->state;

	while (state >> 32 == from)
		if (atomic_compare_exchange_weak(&ring->state, &state,
						 (uint64_t)to << 32 | (uint32_t)state))
			return true;
	return false;
}

bool mad_ring_take_lease(struct mad_ring *ring, struct mad_cursor *cursor)
{
	uint32_t lease = ring->state >> 32, next = (lease + 1) | 1;

	if ((lease & 1 && !has_stalled(&cursor->lease_wait, lease)) ||
	    !change_lease(ring, lease, next))
		return false;
	cursor->lease = next;
	return true;
}

bool mad_ring_renew_lease(struct mad_ring *ring, struct mad_cursor *cursor)
{
	if (!change_lease(ring, cursor->lease, cursor->lease + 2))
		return false;
	cursor->lease += 2;
	return true;
}

void mad_ring_end_lease(struct mad_ring *ring, struct mad_cursor *cursor)
{
	change_lease(ring, cursor->lease, cursor->lease + 1);
	cursor->lease = 0;
}

void mad_ring_post(struct mad_ring *ring, uint32_t lease, const struct received_mad *mad)
{
	uint64_t state = ring->state;
	struct mad_entry *entry;
	uint32_t sequence;

	do {
		if (lease && state >> 32 != lease)
			return;
		sequence = state + 1;
	} while (!atomic_compare_exchange_weak(&ring->state, &state, state >> 32 << 32 | sequence));
	entry = &ring->entries[state % MAD_RING_ENTRIES];
	/* Acquire and release: both pair with mad_ring_read(). */
	atomic_exchange(&entry->sequence, 0);
	memcpy(&entry->mad, mad, sizeof(*mad));
	entry->checksum = internet_checksum(mad, sizeof(*mad));
	atomic_store(&entry->sequence, sequence);
}

void mad_ring_skip_all(const struct mad_ring *ring, struct mad_cursor *cursor)
{
	cursor->next = ring->state;
}

bool mad_ring_has_unread(const struct mad_ring *ring, const struct mad_cursor *cursor)
{
	return cursor->next != (uint32_t)ring->state;
}

bool mad_ring_read(struct mad_ring *ring, struct mad_cursor *cursor, struct received_mad *mad)
{
	while (mad_ring_has_unread(ring, cursor)) {
		uint32_t begun = ring->state;
		struct mad_entry *entry;
		bool intact;

		if (begun - cursor->next > MAD_RING_ENTRIES)
			cursor->next = begun - MAD_RING_ENTRIES;
		entry = &ring->entries[cursor->next % MAD_RING_ENTRIES];
		if (atomic_load(&entry->sequence) != cursor->next + 1) {
			/* Its writer has left it in the socket, so it comes again. */
			if (!has_stalled(&cursor->entry_wait, cursor->next))
				return false;
			cursor->next++;
			continue;
		}
		memcpy(mad, &entry->mad, sizeof(*mad));
		intact = entry->checksum == internet_checksum(mad, sizeof(*mad));
		/* The copy counts only if nobody began to overwrite the entry meanwhile. */
		if (atomic_fetch_add(&entry->sequence, 0) == ++cursor->next && intact)
			return true;
	}
	return false;
}
