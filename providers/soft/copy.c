// SPDX-License-Identifier: BSD-2-Clause
/* Copying long pieces into and out of memory that another processor has been using. */
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "providers/soft/soft.h"

#if defined(__x86_64__)
#define LEAST_TO_PREFETCH 2048
#define LEAST_TO_BYPASS 16384
#define COPIES_PER_TRIAL 64

/* This beats memcpy() by a quarter. */
static __attribute__((target("avx2"))) void copy_prefetching(char *target, const char *source,
							     size_t length, bool inward)
{
	size_t ahead = inward ? 2048 : 1024, done;

	/* Past the end lie lines that the other side is still at work on. */
	for (done = 0; done < ahead; done += CACHE_LINE) {
		if (inward)
			_mm_prefetch(source + done, _MM_HINT_T1);
		else
			__builtin_prefetch(target + done, 1);
	}
	for (done = 0; done + CACHE_LINE <= length; done += CACHE_LINE) {
		const __m256i *from = (const void *)(source + done);
		__m256i *to = (void *)(target + done);

		if (done + ahead < length && inward)
			_mm_prefetch(source + done + ahead, _MM_HINT_T1);
		else if (done + ahead < length)
			__builtin_prefetch(target + done + ahead, 1);
		_mm256_storeu_si256(to, _mm256_loadu_si256(from));
		_mm256_storeu_si256(to + 1, _mm256_loadu_si256(from + 1));
	}
	memcpy(target + done, source + done, length - done);
}

static __attribute__((target("avx2"))) void copy_bypassing(char *target, const char *source,
							   size_t length)
{
	size_t done;

	for (done = 0; done + sizeof(__m256i) <= length; done += sizeof(__m256i))
		_mm256_stream_si256((void *)(target + done),
				    _mm256_loadu_si256((const void *)(source + done)));
	memcpy(target + done, source + done, length - done);
	/* Such stores are not ordered, and the release in cell_stamp() must cover them. */
	_mm_sfence();
}

/*
 * Between processors that share no cache, going through memory is quicker than taking each line
 * from the other side. The reader then has more to do, so that way must win by a third.
 */
static void copy_the_quicker_way(struct copy_costs *costs, char *target, const char *source,
				 size_t length)
{
	bool bypass = 3 * costs->bypassing < 2 * costs->cached;
	uint64_t start = cycles_now(), *cost, sample;

	if (++costs->copies % COPIES_PER_TRIAL == 0)
		bypass = !bypass;
	if (bypass)
		copy_bypassing(target, source, length);
	else
		copy_prefetching(target, source, length, false);
	cost = bypass ? &costs->bypassing : &costs->cached;
	sample = (cycles_now() - start) / (length / 1024);
	/* A page fault or an interrupt must not decide it. */
	*cost = *cost ? (3 * *cost + min(sample, 2 * *cost)) / 4 : sample;
}
#endif

void copy_inward(void *target, const void *source, size_t length)
{
#if defined(__x86_64__)
	if (length >= LEAST_TO_PREFETCH && __builtin_cpu_supports("avx2")) {
		copy_prefetching(target, source, length, true);
		return;
	}
#endif
	memcpy(target, source, length);
}

void copy_outward(struct node *node, void *target, const void *source, size_t length)
{
#if defined(__x86_64__)
	if (length >= LEAST_TO_PREFETCH && __builtin_cpu_supports("avx2")) {
		if (length >= LEAST_TO_BYPASS && !((uintptr_t)target % CACHE_LINE))
			copy_the_quicker_way(&node->copy_costs, target, source, length);
		else
			copy_prefetching(target, source, length, false);
		return;
	}
#endif
	memcpy(target, source, length);
}
