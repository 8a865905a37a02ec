// SPDX-License-Identifier: BSD-2-Clause
/* Copying long pieces into and out of memory that another processor has been using. */
#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

#include "providers/soft/os/clock.h"
#include "providers/soft/os/copy.h"

#if defined(__x86_64__)
#define MIN_PREFETCH_BYTES 2048
#define MIN_STREAMING_BYTES 16384
#define COPIES_PER_TRIAL 64

#define AMD_FAMILY_ZEN5 0x1a

/* From Zen 5 on they beat the loops below, whether or not the cores share a cache. */
static bool string_moves_are_fastest(void)
{
	static _Atomic unsigned int known_family;
	unsigned int family = atomic_load_explicit(&known_family, memory_order_relaxed);

	if (unlikely(!family)) {
		unsigned int signature = 0, unused;

		__get_cpuid(1, &signature, &unused, &unused, &unused);
		family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
		atomic_store_explicit(&known_family, family, memory_order_relaxed);
	}
	return family >= AMD_FAMILY_ZEN5 && __builtin_cpu_is("amd");
}

/* The C library's memcpy() is that only in some versions. */
static void copy_string(void *target, const void *source, size_t length)
{
	__asm__ volatile("rep movsb" : "+D"(target), "+S"(source), "+c"(length) : : "memory");
}

/* This beats memcpy() by a quarter. */
static __attribute__((target("avx2"))) void copy_prefetching(char *target, const char *source,
							     size_t length, bool from_remote)
{
	size_t ahead = from_remote ? 2048 : 1024, done;

	/* Past the end lie lines that the other side is still at work on. */
	for (done = 0; done < ahead; done += CACHE_LINE) {
		if (from_remote)
			_mm_prefetch(source + done, _MM_HINT_T1);
		else
			__builtin_prefetch(target + done, 1);
	}
	for (done = 0; done + CACHE_LINE <= length; done += CACHE_LINE) {
		const __m256i *from = (const void *)(source + done);
		__m256i *to = (void *)(target + done);

		if (done + ahead < length && from_remote)
			_mm_prefetch(source + done + ahead, _MM_HINT_T1);
		else if (done + ahead < length)
			__builtin_prefetch(target + done + ahead, 1);
		_mm256_storeu_si256(to, _mm256_loadu_si256(from));
		_mm256_storeu_si256(to + 1, _mm256_loadu_si256(from + 1));
	}
	memcpy(target + done, source + done, length - done);
}

static __attribute__((target("avx2"))) void copy_streaming(char *target, const char *source,
							   size_t length)
{
	size_t done;

	for (done = 0; done + sizeof(__m256i) <= length; done += sizeof(__m256i))
		_mm256_stream_si256((void *)(target + done),
				    _mm256_loadu_si256((const void *)(source + done)));
	memcpy(target + done, source + done, length - done);
	/* Non-temporal stores are unordered, and the release in ring_publish() must cover them. */
	_mm_sfence();
}

/*
 * Between processors that share no cache, going through memory is quicker than taking each line
 * from the other side. The reader then has more to do, so that way must win by a third.
 */
static void copy_adaptive(struct copier *copier, char *target, const char *source, size_t length)
{
	bool stream = 3 * copier->streaming_cost < 2 * copier->cached_cost;
	uint64_t start = cycles_now(), *cost, sample;

	if (++copier->copies % COPIES_PER_TRIAL == 0)
		stream = !stream;
	if (stream)
		copy_streaming(target, source, length);
	else
		copy_prefetching(target, source, length, false);
	cost = stream ? &copier->streaming_cost : &copier->cached_cost;
	sample = (cycles_now() - start) / (length / 1024);
	/* A page fault or an interrupt must not decide it. */
	*cost = *cost ? (3 * *cost + min(sample, 2 * *cost)) / 4 : sample;
}
#endif

void copy_from_remote(void *target, const void *source, size_t length)
{
#if defined(__x86_64__)
	if (length >= MIN_PREFETCH_BYTES && __builtin_cpu_supports("avx2")) {
		if (string_moves_are_fastest())
			copy_string(target, source, length);
		else
			copy_prefetching(target, source, length, true);
		return;
	}
#endif
	memcpy(target, source, length);
}

void copy_to_remote(struct copier *copier, void *target, const void *source, size_t length)
{
#if defined(__x86_64__)
	if (length >= MIN_PREFETCH_BYTES && __builtin_cpu_supports("avx2")) {
		if (string_moves_are_fastest())
			copy_string(target, source, length);
		else if (length >= MIN_STREAMING_BYTES && !((uintptr_t)target % CACHE_LINE))
			copy_adaptive(copier, target, source, length);
		else
			copy_prefetching(target, source, length, false);
		return;
	}
#endif
	memcpy(target, source, length);
}
