// SPDX-License-Identifier: BSD-2-Clause
/* The cost of all this is bounded by the range's own size, whatever else the process has. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <infiniband/provider.h>

#include "providers/soft/memory/range.h"
#include "providers/soft/memory/remap.h"
#include "providers/soft/os/copy.h"
#include "providers/soft/os/memfd.h"
#include "util/cancel.h"

/* Without queries, up to this much is faulted in. More takes longer than to read all of maps. */
#define MAX_PROBED_BYTES (64 << 20)
/* Of maps, when it is read only to find a faster way. */
#define MAX_OPTIONAL_LINES 256
/* How many descriptors are looked at in each of three places. */
#define SEARCHED_DESCRIPTORS 64
#define MIN_HUGE_PAGE (2 << 20)

#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_FILE_OR_SHARED (1ULL << 61)

struct inspection {
	uintptr_t start;
	uintptr_t end;
	bool write;
	bool share;
	struct range_info *info;
	struct vma_reader maps;
};

static bool is_behind(int fd, const struct vma *vma)
{
	struct stat status;

	/*
	 * Only shared memory has seals, and fstat() of another file could wait for a server. The
	 * call is raw, or ThreadSanitizer would take this look for a race with the descriptor's
	 * owner.
	 */
	return fcntl(fd, F_GET_SEALS) >= 0 && !syscall(SYS_fstat, fd, &status) &&
	       status.st_ino == vma->inode && status.st_dev == makedev(vma->major, vma->minor);
}

/*
 * Without privilege no call gives a mapping's file. So look where the program's descriptor of it is
 * likely to be: from the last that was found, below the first free one, and among the lowest.
 */
static int find_memfd(const struct inspection *job)
{
	static _Atomic int last_found;
	int last = atomic_load_explicit(&last_found, memory_order_relaxed);

	for (int i = 0; i < SEARCHED_DESCRIPTORS; i++) {
		const int candidates[] = { last + i, fileno(job->maps.file) - 1 - i, i };

		for (size_t j = 0; j < ARRAY_SIZE(candidates); j++) {
			if (is_behind(candidates[j], &job->maps.vma)) {
				atomic_store_explicit(&last_found, candidates[j],
						      memory_order_relaxed);
				return candidates[j];
			}
		}
	}
	return -1;
}

void range_of_file(int fd, uint64_t offset, bool share, struct range_info *info)
{
	char path[48];

	*info = (struct range_info){ .present = memfd_cannot_shrink(fd),
				     .fd = -1,
				     .offset = offset };
	if (!info->present || !share)
		return;
	/* Closing any other kind of descriptor would drop the program's locks on the file. */
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	info->fd = NOCANCEL(open(path, O_PATH | O_CLOEXEC));
}

/* Whoever can open a shared mapping's file can cut it short, and its disk can be full. */
static void inspect_shared(struct inspection *job)
{
	const struct vma *vma = &job->maps.vma;
	bool whole = vma->start <= job->start && job->end <= vma->end;
	struct range_info part;

	if (vma_is_named(&job->maps, "/dev/zero") || vma_is_named(&job->maps, "[anon_shmem") ||
	    vma_is_named(&job->maps, "/SYSV") || vma_is_named(&job->maps, "/anon_hugepage") ||
	    vma_is_named(&job->maps, "/memfd:" MOVED_FILE_NAME " "))
		return;
	range_of_file(vma_is_named(&job->maps, "/memfd:") ? find_memfd(job) : -1,
		      vma->offset + (job->start - vma->start), job->share && whole, &part);
	if (whole)
		*job->info = part;
	job->info->present &= part.present;
}

/* Pages of a file can be mapped, and yet not be there. */
static int check_file_pages(const struct inspection *job, uintptr_t start, uintptr_t end)
{
	bool huge = job->maps.vma.page_size >= MIN_HUGE_PAGE ||
		    vma_is_named(&job->maps, "/anon_hugepage");

	if (!huge && !word_is_accessible((void *)((end - 1) & ~3UL), false))
		return anyverbs_fail(EFAULT,
				     "address %p is mapped, but lies past the end of its file, or "
				     "that file's disk is full",
				     (void *)(end - 1));
	for (uintptr_t at = start & ~3UL; huge && at < end; at = align_up(at + 1, MIN_HUGE_PAGE))
		if (!word_is_accessible((void *)at, false))
			return anyverbs_fail(EFAULT,
					     "address %p is in a mapping of huge pages, but the "
					     "kernel has none for it; see vm.nr_hugepages",
					     (void *)at);
	return 0;
}

static int walk_vmas(struct inspection *job)
{
	uint64_t needed = VMA_READ | (job->write ? VMA_WRITE : 0);
	const struct vma *vma = &job->maps.vma;

	for (uintptr_t next = job->start; next < job->end; next = vma->end) {
		int error;

		if (!vma_find(&job->maps, next) || (vma->flags & needed) != needed)
			return -EFAULT;
		error = vma->inode ? check_file_pages(job, next, min(job->end, vma->end)) : 0;
		if (error)
			return error;
		if (vma->flags & VMA_SHARED)
			inspect_shared(job);
	}
	return 0;
}

/* As the kernel does for a card. Returns whether every page came. */
static bool fault_in(const struct inspection *job)
{
	size_t page = sysconf(_SC_PAGESIZE);
	uintptr_t at = job->start & ~(page - 1);

	if (!madvise((void *)at, job->end - at, job->write ? POPULATE_WRITE : POPULATE_READ))
		return true;
	while (at < job->end && word_is_accessible((void *)at, job->write))
		at += page;
	return at >= job->end;
}

/* Of a range that has been faulted in. False if that cannot be told. */
static bool is_anonymous(const struct inspection *job)
{
	int fd = NOCANCEL(open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC));
	size_t page = sysconf(_SC_PAGESIZE);
	uintptr_t next = job->start / page, end = (job->end - 1) / page + 1;
	bool anonymous = fd >= 0;
	uint64_t entries[512];

	while (anonymous && next < end) {
		size_t count = min(end - next, ARRAY_SIZE(entries));
		ssize_t size = count * sizeof(*entries);

		anonymous = NOCANCEL(pread(fd, entries, size, next * sizeof(*entries))) == size;
		for (size_t i = 0; anonymous && i < count; i++)
			anonymous = (entries[i] & (PAGEMAP_PRESENT | PAGEMAP_FILE_OR_SHARED)) ==
				    PAGEMAP_PRESENT;
		next += count;
	}
	if (fd >= 0)
		close_nocancel(fd);
	return anonymous;
}

/* For older kernels, whose maps can only be read from the start, and for lack of /proc. */
static int inspect_by_probing(struct inspection *job)
{
	if (!fault_in(job))
		return (job->maps.file ? walk_vmas(job) : -EFAULT)
			       ?: anyverbs_fail(EFAULT,
						"a page of the range is mapped, but cannot "
						"be brought in; its file's disk may be full");
	if (is_anonymous(job))
		return 0;
	job->maps.lines_left = MAX_OPTIONAL_LINES;
	if (!job->maps.file || walk_vmas(job))
		job->info->present = false;
	return 0;
}

int range_inspect(const void *address, size_t length, bool write, bool share,
		  struct range_info *info)
{
	struct inspection job = { .start = (uintptr_t)address,
				  .end = (uintptr_t)address + length,
				  .write = write,
				  .share = share,
				  .info = info };
	int error = 0;

	*info = (struct range_info){ .present = true, .fd = -1 };
	if (job.end <= job.start)
		return length ? -EFAULT : 0;
	vma_reader_open(&job.maps, job.start);
	if (!job.maps.can_query && length <= MAX_PROBED_BYTES)
		error = inspect_by_probing(&job);
	else if (job.maps.file)
		error = walk_vmas(&job);
	else
		info->present = false;
	vma_reader_close(&job.maps);
	return error;
}
