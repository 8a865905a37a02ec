/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Our mappings of the files that lie behind a context's regions: a peer's, or our own. The program
 * cannot unmap or protect these, so a copy needs no system call.
 */
#ifndef SOFT_SHM_FILE_MAPPING_H
#define SOFT_SHM_FILE_MAPPING_H

#include "providers/soft/abi/directory.h"
#include "providers/soft/hca/hca.h"

/* All of an entry of directory->files, mapped here. */
struct mapping {
	uint64_t serial; /* 0 while there is none */
	char *address;
	size_t size;   /* 0 if it could not be mapped */
	size_t margin; /* that is mapped before it */
};

/* It starts as zeros, and belongs to one lane. */
struct file_mappings {
	struct mapping *table; /* one for each of directory->files, or NULL */
	uint32_t count;
};

/* The context whose files they are. */
struct file_owner {
	const struct directory *directory;
	pid_t task;
	int moved_fd; /* our descriptor of the file that it has moved ranges to, or -1 */
};

/* Where @length bytes at @address of the region are in this process, or NULL. */
static ALWAYS_INLINE char *find_mapped(const struct file_mappings *mappings, const struct key *key,
				       uint64_t address, uint32_t length)
{
	uint64_t offset = key->file_offset + (address - key->iova);
	const struct mapping *mapping;

	if (unlikely(!mappings->table))
		return NULL;
	mapping = &mappings->table[key->file % MAX_SHARED_FILES];
	if (likely(mapping->serial == key->file_serial && offset < mapping->size &&
		   length <= mapping->size - offset))
		return mapping->address + offset;
	return NULL;
}

/* For a key with a file that is new to us, or has grown. Then as find_mapped(). */
char *map_and_find(struct file_mappings *mappings, struct file_owner owner, const struct key *key,
		   uint64_t address, uint32_t length) COLD;
/* Unmaps files in which the owner of @directory has no region any more. */
void file_mappings_trim(struct file_mappings *mappings, const struct hca *hca,
			const struct directory *directory);
void file_mappings_free(struct file_mappings *mappings, const struct hca *hca);

#endif
