// SPDX-License-Identifier: BSD-2-Clause
/*
 * Registration caches hook munmap(), mremap() and madvise(), and would drop the very region that is
 * being made. To the program nothing changes, so these calls go straight to the kernel.
 */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "providers/soft/abi/directory.h"
#include "providers/soft/memory/remap.h"
#include "providers/soft/os/copy.h"
#include "providers/soft/os/exclusion.h"

/* Of Linux 5.7. */
#define REMAP_KEEP_SOURCE 4

#define NO_ROOM "the process has no room for another mapping"

static void unmap(void *address, size_t size)
{
	syscall(SYS_munmap, address, size);
}

static void advise(void *address, size_t size, long advice)
{
	syscall(SYS_madvise, address, size, advice);
}

static void *remap(void *from, size_t size, size_t new_size, long flags, uintptr_t to)
{
	long address = syscall(SYS_mremap, from, size, new_size, MREMAP_MAYMOVE | flags, to);

	return address == -1 ? NULL : (void *)address;
}

/* In one step, so that no thread finds nothing at @to. */
static bool replace(uintptr_t to, void *from, size_t size)
{
	return remap(from, size, size, MREMAP_FIXED, to);
}

/* Anonymous memory, if @fd is -1. */
static void *map(size_t size, int fd, uint64_t offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, offset);

	if (memory == MAP_FAILED)
		return NULL;
	if (fd >= 0)
		advise(memory, size, MADV_DONTFORK);
	return memory;
}

/* Not by memcpy(): a sanitizer would judge the program's bytes, which may be freed or in use. */
static NOINLINE __attribute__((no_sanitize_address, no_sanitize_thread)) void
copy_pages(void *target, const void *source, size_t size)
{
	const volatile unsigned long *from = source;
	volatile unsigned long *to = target;

	for (size_t i = 0; i < size / sizeof(*to); i++)
		to[i] = from[i];
}

/* On success *@pages has become the program's mapping. Otherwise it may have gone, and is NULL. */
static const char *swap_in(struct moved_range *range, void **pages)
{
	void *start = (void *)range->start;
	struct exclusion exclusion;
	const char *problem;

	/* A mapping that was never written forgets where it was, and would join no neighbour. */
	word_is_accessible(start, true);
	if (syscall(SYS_madvise, start, range->size, (long)POPULATE_READ))
		return "its pages cannot be brought in, which needs Linux 5.14";
	problem = exclusion_begin(&exclusion, range->start, range->size);
	if (problem)
		return problem;
	copy_pages(*pages, start, range->size);
	range->original = exclusion_cover_missing(&exclusion)
				  ? remap(start, range->size, range->size, REMAP_KEEP_SOURCE, 0)
				  : NULL;
	if (!range->original) {
		problem = "the kernel does not move its mapping";
	} else if (!replace(range->start, *pages, range->size)) {
		problem = NO_ROOM;
		/* That leaves as many mappings as when the kernel last agreed. */
		unmap(*pages, range->size);
		*pages = NULL;
		replace(range->start, range->original, range->size);
		range->original = NULL;
	}
	exclusion_end(&exclusion);
	return problem;
}

const char *remap_to_file(struct moved_range *range, int fd)
{
	const char *problem;
	void *pages;

	range->original = NULL;
	range->view_size = MOVED_MARGIN + range->size;
	range->view = map(range->view_size, fd, range->offset);
	if (!range->view)
		return NO_ROOM;
	pages = map(range->size, fd, range->offset + MOVED_MARGIN);
	if (!pages)
		problem = NO_ROOM;
	/* MADV_DONTNEED cannot zero shared pages. On locked ones it fails, and does not pretend. */
	else if (syscall(SYS_mlock, pages, range->size))
		problem = "it cannot be locked; see ulimit -l";
	else
		problem = swap_in(range, &pages);
	if (!problem) {
		advise(range->original, range->size, MADV_DONTNEED);
		/* The core undoes ibv_fork_init()'s advice only where it finds the mapping. */
		advise(range->original, range->size, MADV_DOFORK);
		return NULL;
	}
	if (pages)
		unmap(pages, range->size);
	moved_range_free(range);
	return problem;
}

static bool is_of_range(const struct vma *vma, const struct moved_range *range)
{
	uint64_t offset = vma->offset - range->offset;

	return vma->inode == range->inode && makedev(vma->major, vma->minor) == range->device &&
	       offset >= MOVED_MARGIN && offset < MOVED_STRIDE;
}

void pieces_open(struct piece_search *search, const struct moved_range *range)
{
	const struct vma *vma = &search->maps.vma;

	search->range = range;
	search->is_complete = false;
	vma_reader_open(&search->maps, range->start);
	search->in_place = vma_find(&search->maps, range->start) && is_of_range(vma, range) &&
			   vma->start == range->start && vma->end - vma->start >= range->size &&
			   vma->offset == range->offset + MOVED_MARGIN;
	search->next = search->in_place ? range->start : 0;
	if (search->in_place)
		return;
	vma_reader_close(&search->maps);
	vma_reader_open(&search->maps, 0);
}

bool pieces_next(struct piece_search *search, struct piece *piece)
{
	struct vma_reader *maps = &search->maps;
	const struct vma *vma = &maps->vma;

	do {
		if (!vma_find_from(maps, search->next)) {
			search->is_complete =
				maps->can_query ? errno == ENOENT : maps->file && feof(maps->file);
			return false;
		}
		search->next = vma->end;
	} while (!search->in_place && !is_of_range(vma, search->range));
	search->is_complete = !is_of_range(vma, search->range);
	*piece = (struct piece){
		.start = vma->start,
		.size = vma->end - vma->start,
		.offset = vma->offset - search->range->offset - MOVED_MARGIN,
		.protection = (vma->flags & VMA_READ ? PROT_READ : 0) |
			      (vma->flags & VMA_WRITE ? PROT_WRITE : 0) |
			      (vma->flags & VMA_EXECUTE ? PROT_EXEC : 0),
	};
	return !search->is_complete;
}

void pieces_close(struct piece_search *search)
{
	vma_reader_close(&search->maps);
}

/* Where we can read @piece, or NULL. */
static const char *view_of(struct moved_range *range, const struct piece *piece)
{
	size_t needed = MOVED_MARGIN + piece->offset + piece->size;

	if (needed > range->view_size) {
		char *grown = remap(range->view, range->view_size, needed, 0, 0);

		if (!grown)
			return NULL;
		range->view = grown;
		range->view_size = needed;
	}
	return range->view + MOVED_MARGIN + piece->offset;
}

static const char *swap_out(const struct piece *piece, void *pages, const char *source)
{
	struct exclusion exclusion;
	const char *problem = exclusion_begin(&exclusion, piece->start, piece->size);

	if (problem)
		return problem;
	advise(pages, piece->size, POPULATE_WRITE);
	copy_pages(pages, source, piece->size);
	if (!exclusion_holds(&exclusion))
		problem = "another thread is unmapping it";
	else if (syscall(SYS_mprotect, pages, piece->size, (long)piece->protection) ||
		 !replace(piece->start, pages, piece->size))
		problem = NO_ROOM;
	exclusion_end(&exclusion);
	return problem;
}

const char *remap_to_private(struct moved_range *range, const struct piece *piece)
{
	bool whole = range->original && !piece->offset && piece->size == range->size;
	const char *source = view_of(range, piece), *problem;
	void *pages = !source ? NULL : whole ? range->original : map(piece->size, -1, 0);

	if (!pages)
		return NO_ROOM;
	problem = swap_out(piece, pages, source);
	if (whole && !problem)
		range->original = NULL;
	else if (whole)
		syscall(SYS_mprotect, pages, piece->size, (long)(PROT_READ | PROT_WRITE));
	else if (problem)
		unmap(pages, piece->size);
	return problem;
}

void moved_range_forget(const struct moved_range *range)
{
	if (range->original)
		unmap(range->original, range->size);
}

void moved_range_free(const struct moved_range *range)
{
	/* The program may have called mlockall(), and locked pages cannot be removed. */
	syscall(SYS_munlock, range->view, range->view_size);
	advise(range->view, range->view_size, MADV_REMOVE);
	unmap(range->view, range->view_size);
	moved_range_forget(range);
}

static size_t header_size(void)
{
	return sysconf(_SC_PAGESIZE);
}

void piece_keep_from_child(const struct piece *piece)
{
	advise((void *)piece->start, piece->size, MADV_DONTFORK);
}

struct snapshot *snapshot_take(struct moved_range *range, const struct piece *piece)
{
	const char *source = view_of(range, piece);
	struct snapshot *snapshot = source ? map(header_size() + piece->size, -1, 0) : NULL;

	if (!snapshot)
		return NULL;
	advise(snapshot, header_size() + piece->size, POPULATE_WRITE);
	snapshot->piece = *piece;
	copy_pages((char *)snapshot + header_size(), source, piece->size);
	return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
	unmap(snapshot, header_size() + snapshot->piece.size);
}

static bool is_mapped(uintptr_t page)
{
	return !syscall(SYS_msync, page, 1L, (long)MS_ASYNC);
}

void snapshot_install(struct snapshot *snapshot)
{
	const struct piece *piece = &snapshot->piece;
	char *pages = (char *)snapshot + header_size();

	syscall(SYS_mprotect, pages, piece->size, (long)piece->protection);
	/* If the child has inherited something there, that was no piece. */
	if (!is_mapped(piece->start) && replace(piece->start, pages, piece->size))
		unmap(snapshot, header_size());
	else
		snapshot_free(snapshot);
}
