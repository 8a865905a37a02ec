// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "providers/soft/memory/vma.h"

#define QUERY_VMA _IOWR('f', 17, struct vma)
#define QUERY_COVERING_OR_NEXT 0x10

/* Lines are "start-end rwxs offset major:minor inode name", ascending. */
static bool parse_vma(struct vma_reader *reader, uintptr_t address)
{
	struct vma *vma = &reader->vma;
	char *line = NULL, *rest;
	size_t capacity = 0;
	bool found = false;

	while (!found && reader->lines_left-- > 0 && getline(&line, &capacity, reader->file) > 0) {
		*vma = (struct vma){ .start = strtoull(line, &rest, 16) };
		vma->end = strtoull(rest + 1, &rest, 16);
		found = vma->end > address;
	}
	if (found) {
		vma->flags = (rest[1] == 'r' ? VMA_READ : 0) | (rest[2] == 'w' ? VMA_WRITE : 0) |
			     (rest[3] == 'x' ? VMA_EXECUTE : 0) | (rest[4] == 's' ? VMA_SHARED : 0);
		vma->offset = strtoull(rest + 5, &rest, 16);
		vma->major = strtoul(rest, &rest, 16);
		vma->minor = strtoul(rest + 1, &rest, 16);
		vma->inode = strtoull(rest, &rest, 10);
		rest += strspn(rest, " ");
		snprintf(reader->name, sizeof(reader->name), "%.*s", (int)strcspn(rest, "\n"),
			 rest);
	}
	free(line);
	return found;
}

static bool query_vma(struct vma_reader *reader, uintptr_t address)
{
	reader->name[0] = '\0';
	reader->vma = (struct vma){ .size = sizeof(reader->vma),
				    .query_flags = QUERY_COVERING_OR_NEXT,
				    .query_address = address,
				    .name_size = sizeof(reader->name),
				    .name_address = (uintptr_t)reader->name };
	return !ioctl(fileno(reader->file), QUERY_VMA, &reader->vma);
}

void vma_reader_open(struct vma_reader *reader, uintptr_t first)
{
	reader->vma = (struct vma){ 0 };
	reader->lines_left = LONG_MAX;
	reader->file = fopen("/proc/thread-self/maps", "rce");
	reader->can_query = reader->file && (query_vma(reader, first) || errno == ENOENT);
}

void vma_reader_close(struct vma_reader *reader)
{
	if (reader->file)
		fclose(reader->file);
}

bool vma_find_from(struct vma_reader *reader, uintptr_t address)
{
	if (address < reader->vma.end)
		return true;
	if (reader->can_query)
		return query_vma(reader, address);
	return reader->file && parse_vma(reader, address);
}

bool vma_find(struct vma_reader *reader, uintptr_t address)
{
	return vma_find_from(reader, address) && reader->vma.start <= address;
}

bool vma_is_named(const struct vma_reader *reader, const char *prefix)
{
	return !strncmp(reader->name, prefix, strlen(prefix));
}
