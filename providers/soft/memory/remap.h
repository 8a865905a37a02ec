/* SPDX-License-Identifier: BSD-2-Clause */
/* Replaces the program's pages with a memfd's, and those with private ones, keeping the bytes. */
#ifndef SOFT_MEMORY_REMAP_H
#define SOFT_MEMORY_REMAP_H

#include <sys/types.h>

#include "providers/soft/memory/vma.h"

#define MOVED_FILE_NAME "anyverbs-moved"

struct moved_range {
	uintptr_t start; /* where the program had it at that time */
	size_t size;
	dev_t device;
	ino_t inode;
	uint64_t offset; /* of its margin in that file: see MOVED_MARGIN */
	/* Our own mapping from there on, which the program neither protects nor closes. */
	char *view;
	size_t view_size;
	/* The mapping that it had, emptied and elsewhere. Only it rejoins its neighbours. */
	void *original;
};

/* One mapping of a range. The program can split it, move it, and make it grow. */
struct piece {
	uintptr_t start;
	size_t size;
	size_t offset; /* in the range */
	int protection;
};

struct piece_search {
	const struct moved_range *range;
	struct vma_reader maps;
	uintptr_t next;
	bool in_place;	  /* else all mappings are looked at */
	bool is_complete; /* once pieces_next() has failed: none has been missed */
};

void pieces_open(struct piece_search *search, const struct moved_range *range);
bool pieces_next(struct piece_search *search, struct piece *piece);
void pieces_close(struct piece_search *search);

/* Both return NULL, or why the pages are as they were. The first fills in what follows offset. */
const char *remap_to_file(struct moved_range *range, int fd);
const char *remap_to_private(struct moved_range *range, const struct piece *piece);
/* Frees the file's pages, once there is no piece left. */
void moved_range_free(const struct moved_range *range);

/* A private copy of a piece, for a child. It begins with this header, in a page of its own. */
struct snapshot {
	struct snapshot *next;
	struct piece piece;
};

/* Once more, since the program may have asked for the opposite. */
void piece_keep_from_child(const struct piece *piece);
/* NULL for lack of memory. */
struct snapshot *snapshot_take(struct moved_range *range, const struct piece *piece);
void snapshot_free(struct snapshot *snapshot);
/* In the child. The first puts the copy in place and frees the rest. */
void snapshot_install(struct snapshot *snapshot);
void moved_range_forget(const struct moved_range *range);

#endif
