// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "providers/soft/memory/movable.h"
#include "providers/soft/memory/vma.h"
#include "util/cancel.h"

/* Reserved address space, as allocators keep, is larger. */
#define MAX_STACK_GUARD (1 << 20)

#define NO_PROC "/proc cannot be read"

/* A card or an io_uring would go on using the old pages, and nothing tells which it has. */
static const char *pinned_pages(void)
{
	FILE *status = fopen("/proc/thread-self/status", "rce");
	bool pinned = false;
	char line[256];

	if (!status)
		return NO_PROC;
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, "VmPin:", 6))
			pinned = strtol(line + 6, NULL, 10);
	fclose(status);
	return pinned ? "the process has pinned pages, for a card or an io_uring" : NULL;
}

static bool holds_own_stack(uintptr_t start, uintptr_t end)
{
	return (uintptr_t)__builtin_frame_address(0) - start < end - start;
}

/* Only the main thread's stack has a name. Another's has a guard below it. */
static bool is_above_guard(uintptr_t start)
{
	struct vma_reader maps;
	bool guard;

	vma_reader_open(&maps, start - 1);
	guard = vma_find(&maps, start - 1) && !maps.vma.flags && !maps.vma.inode &&
		maps.vma.end - maps.vma.start <= MAX_STACK_GUARD;
	vma_reader_close(&maps);
	return guard;
}

static const char *judge_mapping(struct vma_reader *maps, uintptr_t start, uintptr_t end)
{
	const struct vma *vma = &maps->vma;

	if (!maps->file)
		return NO_PROC;
	if (!vma_find(maps, start) || vma->end < end)
		return "it is not within one mapping";
	if (vma->inode || vma->flags & VMA_SHARED)
		return "it is shared, or a file's";
	if (vma->flags != (VMA_READ | VMA_WRITE))
		return "it is read-only or executable";
	if (vma_is_named(maps, "[stack") || holds_own_stack(vma->start, vma->end) ||
	    is_above_guard(vma->start))
		return "its mapping is a stack";
	return NULL;
}

const char *obstacle_to_moving(uintptr_t start, uintptr_t end)
{
	struct vma_reader maps;
	const char *obstacle;

	/* The copy makes every page real, and for a moment twice. */
	if ((end - start) / sysconf(_SC_PAGESIZE) > (uintptr_t)sysconf(_SC_PHYS_PAGES) / 4)
		return "it is larger than a quarter of the machine's memory";
	vma_reader_open(&maps, start);
	obstacle = judge_mapping(&maps, start, end);
	vma_reader_close(&maps);
	/* That does nothing to anonymous memory, but to say whether it is locked. */
	if (!obstacle && NOCANCEL(msync((void *)start, end - start, MS_INVALIDATE)))
		return "the program has locked it";
	return obstacle ?: pinned_pages();
}

const char *obstacle_to_moving_back(uintptr_t start, uintptr_t end)
{
	return holds_own_stack(start, end) ? "it has become a stack" : pinned_pages();
}
