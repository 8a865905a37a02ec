/* SPDX-License-Identifier: BSD-2-Clause */
/* This process's mappings, as the kernel describes them. */
#ifndef SOFT_MEMORY_VMA_H
#define SOFT_MEMORY_VMA_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* For madvise(), of Linux 5.14. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23

/* The kernel's struct procmap_query, of Linux 6.11. */
struct vma {
	uint64_t size;
	uint64_t query_flags;
	uint64_t query_address;
	uint64_t start;
	uint64_t end;
	uint64_t flags;
	uint64_t page_size;
	uint64_t offset;
	uint64_t inode;
	uint32_t major;
	uint32_t minor;
	uint32_t name_size;
	uint32_t build_id_size;
	uint64_t name_address;
	uint64_t build_id_address;
};

enum vma_flags {
	VMA_READ = 1,
	VMA_WRITE = 2,
	VMA_EXECUTE = 4,
	VMA_SHARED = 8
};

struct vma_reader {
	FILE *file;	     /* NULL without /proc */
	bool can_query;	     /* else the file is read line by line, */
	long lines_left;     /* and no further than this */
	struct vma vma;	     /* the last that was found, */
	char name[PATH_MAX]; /* and its name */
};

/* @first is the address that will be looked up first. Later ones must ascend. */
void vma_reader_open(struct vma_reader *reader, uintptr_t first);
void vma_reader_close(struct vma_reader *reader);

/* Finds the mapping that holds @address. */
bool vma_find(struct vma_reader *reader, uintptr_t address);
/* The same, or else the next one above. */
bool vma_find_from(struct vma_reader *reader, uintptr_t address);
bool vma_is_named(const struct vma_reader *reader, const char *prefix);

#endif
