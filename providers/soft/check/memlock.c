// SPDX-License-Identifier: BSD-2-Clause
#include <inttypes.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "providers/soft/check/findings.h"
#include "providers/soft/check/memlock.h"
#include "util/memlock.h"

/* As in the kernel, a page counts once for each region that it is in. */
static _Atomic size_t pinned_pages;

static void forget_parents(void)
{
	pinned_pages = 0;
}

static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parents);
}

/*
 * The registration succeeds, so that the program goes on to its other mistakes. It is not counted,
 * since on a card a smaller one could still follow it.
 */
static void raise_exceeded(const struct ibv_mr *mr, uint64_t bytes, uint64_t pinned, uint64_t limit)
{
	finding_raise(&(struct finding){ .rule = RULE_MEMLOCK,
					 .address = (uintptr_t)mr->addr,
					 .length = mr->length,
					 .stacks = { { "registered", backtrace_save() } } },
		      "the region pins %" PRIu64 " bytes and %" PRIu64
		      " are pinned already, but RLIMIT_MEMLOCK is %" PRIu64
		      "; register less, or raise \"ulimit -l\" here and on the cluster",
		      bytes, pinned, limit);
}

void memlock_charge(struct memlock_charge *charge, const struct anyverbs_mr *mr)
{
	uint64_t page = sysconf(_SC_PAGESIZE);
	size_t pages = ((uintptr_t)mr->ibv.addr % page + mr->ibv.length + page - 1) / page, before;
	struct rlimit limit;

	memlock_release(charge);
	if (mr->access & IBV_ACCESS_ON_DEMAND || !mr->ibv.length)
		return;
	if (getrlimit(RLIMIT_MEMLOCK, &limit))
		limit.rlim_cur = RLIM_INFINITY;
	before = pinned_pages;
	do {
		if (before + pages > limit.rlim_cur / page && !memlock_may_be_exceeded()) {
			raise_exceeded(&mr->ibv, pages * page, before * page, limit.rlim_cur);
			return;
		}
	} while (!atomic_compare_exchange_strong(&pinned_pages, &before, before + pages));
	*charge = (struct memlock_charge){ pages, getpid() };
}

void memlock_release(struct memlock_charge *charge)
{
	if (charge->pages && charge->pid == getpid())
		pinned_pages -= charge->pages;
	charge->pages = 0;
}
