/* SPDX-License-Identifier: BSD-2-Clause */
/* Our mappings of the files that lie behind a peer's regions. */
#ifndef SOFT_SHM_PEER_MAPPING_H
#define SOFT_SHM_PEER_MAPPING_H

#include "providers/soft/shm/peer.h"

/* All of an entry of the peer's directory->files, mapped here. */
struct mapping {
	uint64_t serial; /* 0 while there is none */
	char *address;
	size_t size;   /* 0 if it could not be mapped */
	size_t margin; /* that is mapped before it */
};

/* Where @length bytes at @address of the region are in this process, or NULL. */
static ALWAYS_INLINE char *find_mapped(const struct peer *peer, const struct key *key,
				       uint64_t address, uint32_t length)
{
	const struct mapping *mapping = &peer->mappings[key->file % MAX_SHARED_FILES];
	uint64_t offset = key->file_offset + (address - key->iova);

	if (likely(mapping->serial == key->file_serial && offset < mapping->size &&
		   length <= mapping->size - offset))
		return mapping->address + offset;
	return NULL;
}

/* For a file that is new to us, or has grown. Then as find_mapped(). */
char *map_and_find(struct peer *peer, const struct key *key, uint64_t address,
		   uint32_t length) COLD;

static ALWAYS_INLINE char *find_or_map(struct peer *peer, const struct key *key, uint64_t address,
				       uint32_t length)
{
	char *mapped;

	if (!key->file_serial)
		return NULL;
	mapped = likely(peer->mappings) ? find_mapped(peer, key, address, length) : NULL;
	return likely(mapped) ? mapped : map_and_find(peer, key, address, length);
}

/* Unmaps files in which the peer has no region any more. */
void direct_unmap_stale(struct peer *peer);
void peer_unmap_all(struct peer *peer);

#endif
