/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fork(). An older kernel lets a parent lose a pinned page to copy-on-write, unless the page is
 * kept from the child. Newer kernels copy it for the child, and then nothing here is needed.
 */
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libibverbs/core.h"

/* What callers asked to have protected. */
struct range {
	const void *addr;
	size_t length;
	size_t users;
	uintptr_t start; /* in whole pages */
	uintptr_t end;
};

/* Pages that the same ranges cover. No two spans overlap. */
struct span {
	uintptr_t start;
	uintptr_t end;
	size_t users;
};

unsigned int fork_generation;

static pthread_mutex_t ranges_lock = PTHREAD_MUTEX_INITIALIZER;
static void *ranges, *spans; /* tsearch() trees */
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
	fork_generation++;
	/* The child has none of those pages, and may get others at their addresses. */
	tdestroy(ranges, free);
	tdestroy(spans, free);
	ranges = spans = NULL;
	devices_after_fork();
	after_fork();
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
	requested = secure_getenv("RDMAV_FORK_SAFE") || secure_getenv("IBV_FORK_SAFE");
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

/* fork() cannot wait for these, under which providers run. So a child frees each at first use. */
void change_lock(struct change_lock *lock)
{
	if (lock->generation != fork_generation) {
		pthread_mutex_lock(&state_lock);
		if (lock->generation != fork_generation)
			pthread_mutex_init(&lock->mutex, NULL);
		lock->generation = fork_generation;
		pthread_mutex_unlock(&state_lock);
	}
	pthread_mutex_lock(&lock->mutex);
}

void change_unlock(struct change_lock *lock)
{
	pthread_mutex_unlock(&lock->mutex);
}

static int fork_init(void)
{
	if (!requested && pinned_unprotected && !kernel_copies_on_fork())
		return fail(EINVAL, "memory has been pinned already, and this kernel does not copy "
				    "it on fork(); call this first, or set RDMAV_FORK_SAFE=1");
	requested = true;
	return system_fork_init();
}

bool fork_protection_is_requested(void)
{
	return requested;
}

int ibv_fork_init(void)
{
	/* It has read RDMAV_FORK_SAFE, as we have; and its calls about ranges come to us too. */
	if (system_is_calling)
		return 0;
	return VERB_ERRNO(__func__, fork_init());
}

static enum ibv_fork_status fork_status(void)
{
	struct kernel_devices found = { 0 };
	bool unneeded = kernel_copies_on_fork() ||
			(!pinned_unprotected && !kernel_devices_find(&found) && !found.count);

	free(found.devices);
	if (unneeded)
		return IBV_FORK_UNNEEDED;
	return requested ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return VERB_NEGATIVE(__func__, fork_status());
}

/* Spans that overlap count as equal. */
static int compare_spans(const void *a, const void *b)
{
	const struct span *left = a, *right = b;

	return (left->start >= right->end) - (left->end <= right->start);
}

/* The lowest span that has pages from @start to @end, or NULL. */
static struct span *first_span(uintptr_t start, uintptr_t end)
{
	struct span wanted = { start, end, 0 }, *first = NULL, **found;

	while (wanted.start < wanted.end && (found = tfind(&wanted, &spans, compare_spans))) {
		first = *found;
		wanted.end = first->start;
	}
	return first;
}

static struct span *add_span(uintptr_t start, uintptr_t end, size_t users)
{
	struct span *span = malloc(sizeof(*span));

	if (!span)
		return NULL;
	*span = (struct span){ start, end, users };
	if (tsearch(span, &spans, compare_spans))
		return span;
	free(span);
	return NULL;
}

/* Sees that no span reaches across @address. */
static int split_at(uintptr_t address)
{
	struct span *span = first_span(address, address + 1);
	uintptr_t end;

	if (!span || span->start == address)
		return 0;
	end = span->end;
	span->end = address;
	if (add_span(address, end, span->users))
		return 0;
	span->end = end;
	return -ENOMEM;
}

/* Undoes hold_pages(), and gives children back the pages that no other range covers. */
static void release_pages(uintptr_t start, uintptr_t end)
{
	/* Neighbours go back in one call, since their border may lie inside a huge page. */
	uintptr_t unused = start;

	while (start < end) {
		struct span *span = first_span(start, end);

		start = span->end;
		if (--span->users) {
			if (unused < span->start)
				madvise((void *)unused, span->start - unused, MADV_DOFORK);
			unused = start;
		} else {
			tdelete(span, &spans, compare_spans);
			free(span);
		}
	}
	if (unused < end)
		madvise((void *)unused, end - unused, MADV_DOFORK);
}

static int hold_pages(uintptr_t start, uintptr_t end)
{
	if (split_at(start) || split_at(end))
		return -ENOMEM;
	for (uintptr_t next = start; next < end;) {
		struct span *span = first_span(next, end);

		if (!span || span->start > next)
			span = add_span(next, span ? span->start : end, 0);
		if (!span) {
			release_pages(start, next);
			return -ENOMEM;
		}
		span->users++;
		next = span->end;
	}
	return 0;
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
		if (hold_pages(range->start, range->end))
			return -ENOMEM;
		if (!madvise((void *)range->start, range->end - range->start, MADV_DONTFORK))
			return 0;
		error = errno;
		release_pages(range->start, range->end);
	}
	/* madvise() says ENOMEM for a hole, where registering would say EFAULT. */
	return anyverbs_check_range(range->addr, range->length, false)
		       ?: fail(error,
			       "cannot keep %zu bytes at %p from children with madvise(): %s",
			       range->length, range->addr, strerror(error));
}

static int compare_ranges(const void *a, const void *b)
{
	const struct range *left = a, *right = b;

	if (left->addr != right->addr)
		return (uintptr_t)left->addr < (uintptr_t)right->addr ? -1 : 1;
	return (left->length > right->length) - (left->length < right->length);
}

static void forget_range(struct range *range)
{
	tdelete(range, &ranges, compare_ranges);
	free(range);
}

/* The range that others have asked for already, or else a new one with no users, or NULL. */
static struct range *get_range(const void *addr, size_t length)
{
	struct range *range = malloc(sizeof(*range)), **found;

	if (!range)
		return NULL;
	*range = (struct range){ .addr = addr, .length = length };
	found = tsearch(range, &ranges, compare_ranges);
	if (!found || *found != range)
		free(range);
	return found ? *found : NULL;
}

static int add_range(const void *addr, size_t length)
{
	struct range *range = get_range(addr, length), again;
	int error;

	if (!range)
		return -ENOMEM;
	/* Even a known range is advised anew, as the program may have mapped other pages there. */
	again = *range;
	error = protect(&again);
	if (error && !range->users)
		forget_range(range);
	if (error)
		return error;
	if (range->users++)
		release_pages(range->start, range->end);
	range->start = again.start;
	range->end = again.end;
	return 0;
}

int anyverbs_dontfork_range(void *addr, size_t length)
{
	uintptr_t page = sysconf(_SC_PAGESIZE);
	int error;

	call_pinning(align_up((uintptr_t)addr % page + length, page));
	if (!requested)
		pinned_unprotected = true;
	if (!requested || !length || kernel_copies_on_fork())
		return 0;
	pthread_mutex_lock(&ranges_lock);
	error = add_range(addr, length);
	pthread_mutex_unlock(&ranges_lock);
	return error;
}

void anyverbs_dofork_range(void *addr, size_t length)
{
	const struct range wanted = { .addr = addr, .length = length };
	struct range **found;

	if (!requested)
		return;
	pthread_mutex_lock(&ranges_lock);
	found = tfind(&wanted, &ranges, compare_ranges);
	if (found && !--(*found)->users) {
		release_pages((*found)->start, (*found)->end);
		forget_range(*found);
	}
	pthread_mutex_unlock(&ranges_lock);
}
