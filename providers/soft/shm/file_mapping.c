// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>
#include <sys/mman.h>

#include "providers/soft/os/memfd.h"
#include "providers/soft/os/peer_file.h"
#include "providers/soft/shm/file_mapping.h"
#include "util/descriptor.h"

/* A child has none of these mappings, and the addresses may be in other use. */
static void mapping_drop(struct file_mappings *mappings, struct mapping *mapping, bool inherited)
{
	if (mapping->size && !inherited)
		munmap(mapping->address - mapping->margin, mapping->margin + mapping->size);
	mappings->count -= !!mapping->serial;
	*mapping = (struct mapping){ 0 };
}

static void map_program_file(struct file_owner owner, const struct shared_file *file,
			     struct mapping *mapping)
{
	size_t size;

	mapping->address = peer_file_map(owner.task, file->fd, file->inode, &size);
	mapping->size = mapping->address ? size : 0;
}

static void map_moved_range(struct file_owner owner, const struct shared_file *file,
			    struct mapping *mapping)
{
	uint64_t size = file->size;
	int fd = fd_checked(owner.moved_fd);
	struct stat status;
	char *margin;

	/* A process that has closed our descriptors starts another file. */
	if (size > SIZE_MAX - MOVED_MARGIN || fstat(fd, &status) || status.st_ino != file->inode)
		return;
	margin = memfd_map_sparse(fd, file->offset, MOVED_MARGIN + size);
	if (margin)
		*mapping = (struct mapping){ mapping->serial, margin + MOVED_MARGIN, size,
					     MOVED_MARGIN };
}

char *map_and_find(struct file_mappings *mappings, struct file_owner owner, const struct key *key,
		   uint64_t address, uint32_t length)
{
	const struct shared_file *file = &owner.directory->files[key->file % MAX_SHARED_FILES];
	bool moved = key->file % MAX_SHARED_FILES >= MAX_PROGRAM_FILES;
	struct mapping *mapping;

	if (!mappings->table)
		mappings->table = calloc(MAX_SHARED_FILES, sizeof(*mappings->table));
	if (!mappings->table)
		return NULL;
	mapping = &mappings->table[key->file % MAX_SHARED_FILES];
	/* A moved range never grows, and need not hold all of its region. */
	if (mapping->serial == key->file_serial && (moved || !mapping->size))
		return NULL;
	mapping_drop(mappings, mapping, false);
	mapping->serial = key->file_serial;
	mappings->count++;
	(moved ? map_moved_range : map_program_file)(owner, file, mapping);
	return find_mapped(mappings, key, address, length);
}

void file_mappings_trim(struct file_mappings *mappings, const struct hca *hca,
			const struct directory *directory)
{
	for (uint32_t i = 0, left = mappings->count; left; i++) {
		struct mapping *mapping = &mappings->table[i];

		if (!mapping->serial)
			continue;
		left--;
		if (mapping->serial != atomic_load(&directory->files[i].serial))
			mapping_drop(mappings, mapping, hca_is_inherited(hca));
	}
}

void file_mappings_free(struct file_mappings *mappings, const struct hca *hca)
{
	for (uint32_t i = 0; mappings->count; i++)
		mapping_drop(mappings, &mappings->table[i], hca_is_inherited(hca));
	free(mappings->table);
	mappings->table = NULL;
}
