/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fork(). An older kernel lets a parent lose a pinned page to copy-on-write, unless the page is
 * kept from the child. Newer kernels copy it for the child, and then nothing here is needed.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libibverbs/core.h"

struct range {
	struct list node; /* in ascending order of start */
	const void *addr; /* as the caller knows it */
	size_t length;
	uintptr_t start; /* in whole pages */
	uintptr_t end;
};

unsigned int fork_generation;

static pthread_mutex_t ranges_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list ranges = LIST_INIT(ranges);
static atomic_bool requested;
static atomic_bool pinned_unprotected;

static void before_fork(void)
{
	pthread_mutex_lock(&ranges_lock);
	pthread_mutex_lock(&state_lock);
}

static void after_fork(void)
{
	pthread_mutex_unlock(&state_lock);
	pthread_mutex_unlock(&ranges_lock);
}

static void after_fork_in_child(void)
{
	struct range *range, *following;

	fork_generation++;
	/* The child has none of those pages, and may get others at their addresses. */
	list_for_each_safe(range, following, &ranges, node)
		free(range);
	list_init(&ranges);
	devices_after_fork();
	after_fork();
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
	requested = secure_getenv("RDMAV_FORK_SAFE") || secure_getenv("IBV_FORK_SAFE");
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static int fork_init(void)
{
	if (!requested && pinned_unprotected && !kernel_copies_on_fork())
		return fail(EINVAL, "memory has been pinned already, and this kernel does not copy "
				    "it on fork(); call this first, or set RDMAV_FORK_SAFE=1");
	requested = true;
	return 0;
}

int ibv_fork_init(void)
{
	return VERB_ERRNO(__func__, fork_init());
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	struct kernel_devices found = { 0 };
	bool unneeded = kernel_copies_on_fork() ||
			(!pinned_unprotected && !kernel_devices_find(&found) && !found.count);

	free(found.devices);
	if (unneeded)
		return IBV_FORK_UNNEEDED;
	return requested ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

/* Gives children back the pages of @gone that no listed range covers. */
static void restore(const struct range *gone)
{
	uintptr_t next = gone->start;
	struct range *range;

	list_for_each(range, &ranges, node) {
		if (range->start >= gone->end)
			break;
		if (range->start > next)
			madvise((void *)next, range->start - next, MADV_DOFORK);
		next = max(next, range->end);
	}
	if (next < gone->end)
		madvise((void *)next, gone->end - next, MADV_DOFORK);
}

static int protect(struct range *range)
{
	/* A mapping of huge pages cannot be split inside one, and says EINVAL. */
	const uintptr_t page_sizes[] = { sysconf(_SC_PAGESIZE), 2 << 20, 32 << 20, 512 << 20,
					 1 << 30 };
	int error = EINVAL;

	for (size_t i = 0; error == EINVAL && i < ARRAY_SIZE(page_sizes); i++) {
		range->start = (uintptr_t)range->addr & ~(page_sizes[i] - 1);
		range->end = align_up((uintptr_t)range->addr + range->length, page_sizes[i]);
		if (range->end <= range->start)
			break;
		if (!madvise((void *)range->start, range->end - range->start, MADV_DONTFORK))
			return 0;
		error = errno;
		restore(range);
	}
	/* madvise() says ENOMEM for a hole, where registering would say EFAULT. */
	return anyverbs_check_range(range->addr, range->length, false)
		       ?: fail(error,
			       "cannot keep %zu bytes at %p from children with madvise(): %s",
			       range->length, range->addr, strerror(error));
}

int anyverbs_dontfork_range(void *addr, size_t length)
{
	uintptr_t page = sysconf(_SC_PAGESIZE);
	struct range *range, *later;
	int error;

	call_pinning(align_up((uintptr_t)addr % page + length, page));
	if (!requested)
		pinned_unprotected = true;
	if (!requested || !length || kernel_copies_on_fork())
		return 0;
	range = calloc(1, sizeof(*range));
	if (!range)
		return -ENOMEM;
	range->addr = addr;
	range->length = length;

	pthread_mutex_lock(&ranges_lock);
	error = protect(range);
	if (error) {
		free(range);
	} else {
		list_for_each(later, &ranges, node)
			if (later->start > range->start)
				break;
		list_append(later ? &later->node : &ranges, &range->node);
	}
	pthread_mutex_unlock(&ranges_lock);
	return error;
}

void anyverbs_dofork_range(void *addr, size_t length)
{
	struct range *range;

	if (!requested)
		return;
	pthread_mutex_lock(&ranges_lock);
	list_for_each(range, &ranges, node)
		if (range->addr == addr && range->length == length)
			break;
	if (range) {
		list_remove(&range->node);
		restore(range);
		free(range);
	}
	pthread_mutex_unlock(&ranges_lock);
}
