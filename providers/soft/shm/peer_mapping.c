// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>
#include <sys/mman.h>

#include "providers/soft/os/memfd.h"
#include "providers/soft/os/peer_file.h"
#include "providers/soft/shm/peer_mapping.h"
#include "util/descriptor.h"

static void mapping_drop(struct peer *peer, struct mapping *mapping)
{
	/* A child has none of these mappings, and the addresses may be in other use. */
	if (mapping->size && !hca_is_inherited(peer->lane->hca))
		munmap(mapping->address - mapping->margin, mapping->margin + mapping->size);
	peer->mapping_count -= !!mapping->serial;
	*mapping = (struct mapping){ 0 };
}

static void map_program_file(const struct peer *peer, const struct shared_file *file,
			     struct mapping *mapping)
{
	size_t size;

	mapping->address = peer_file_map(peer->task, file->fd, file->inode, &size);
	mapping->size = mapping->address ? size : 0;
}

static void map_moved_range(const struct peer *peer, const struct shared_file *file,
			    struct mapping *mapping)
{
	uint64_t size = file->size;
	int fd = fd_checked(peer->moved_fd);
	struct stat status;
	char *margin;

	/* A process that has closed our descriptors starts another file. */
	if (size > SIZE_MAX - MOVED_MARGIN || fstat(fd, &status) || status.st_ino != file->inode)
		return;
	margin = memfd_map_part(fd, file->offset, MOVED_MARGIN + size, PROT_READ | PROT_WRITE);
	if (margin)
		*mapping = (struct mapping){ mapping->serial, margin + MOVED_MARGIN, size,
					     MOVED_MARGIN };
}

char *map_and_find(struct peer *peer, const struct key *key, uint64_t address, uint32_t length)
{
	const struct shared_file *file = &peer->directory->files[key->file % MAX_SHARED_FILES];
	bool moved = key->file % MAX_SHARED_FILES >= MAX_PROGRAM_FILES;
	struct mapping *mapping;

	if (!peer->mappings)
		peer->mappings = calloc(MAX_SHARED_FILES, sizeof(*peer->mappings));
	if (!peer->mappings)
		return NULL;
	mapping = &peer->mappings[key->file % MAX_SHARED_FILES];
	/* A moved range never grows, and need not hold all of its region. */
	if (mapping->serial == key->file_serial && (moved || !mapping->size))
		return NULL;
	mapping_drop(peer, mapping);
	mapping->serial = key->file_serial;
	peer->mapping_count++;
	(moved ? map_moved_range : map_program_file)(peer, file, mapping);
	return find_mapped(peer, key, address, length);
}

void direct_unmap_stale(struct peer *peer)
{
	for (uint32_t i = 0, left = peer->mapping_count; left; i++) {
		struct mapping *mapping = &peer->mappings[i];

		if (!mapping->serial)
			continue;
		left--;
		if (mapping->serial != atomic_load(&peer->directory->files[i].serial))
			mapping_drop(peer, mapping);
	}
}

void peer_unmap_all(struct peer *peer)
{
	for (uint32_t i = 0; peer->mapping_count; i++)
		mapping_drop(peer, &peer->mappings[i]);
	free(peer->mappings);
	peer->mappings = NULL;
	fd_close(peer->moved_fd);
	peer->moved_fd = -1;
}
