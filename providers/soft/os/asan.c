// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/os/asan.h"
#include "util/compiler.h"

#define GRANULE 8
/* What its reports call "poisoned by user". */
#define USER_POISON 0xf7

/* As <sanitizer/asan_interface.h> has them, which not every compiler brings. */
#define OF_ASAN(name) __asm__("__asan_" name) __attribute__((weak, visibility("default")))
void *asan_first_poisoned(const void *address, size_t length) OF_ASAN("region_is_poisoned");
void asan_poison_region(const void *address, size_t length) OF_ASAN("poison_memory_region");
void asan_unpoison_region(const void *address, size_t length) OF_ASAN("unpoison_memory_region");
void asan_shadow_mapping(size_t *scale, size_t *offset) OF_ASAN("get_shadow_mapping");
void asan_report(void *pc, void *bp, void *sp, const void *address, int write, size_t length)
	OF_ASAN("report_error");

bool asan_is_running(void)
{
	return asan_report;
}

/* How many bytes from @address on, up to @length, have USER_POISON. */
static __attribute__((no_sanitize_address)) size_t user_poison_at(const char *address,
								  size_t length)
{
	uintptr_t start = (uintptr_t)address, at = start;
	size_t scale, offset;

	asan_shadow_mapping(&scale, &offset);
	while (at - start < length && *(const uint8_t *)((at >> scale) + offset) == USER_POISON)
		at = (at | (GRANULE - 1)) + 1;
	return min(at - start, length);
}

/* The first byte that has any other poison, or NULL. */
static const char *first_invalid(const char *at, const char *end)
{
	while (at < end && (at = asan_first_poisoned(at, end - at))) {
		size_t skipped = user_poison_at(at, end - at);

		if (!skipped)
			return at;
		at += skipped;
	}
	return NULL;
}

NOINLINE void asan_check(const void *address, size_t length, bool write)
{
	const char *bad = first_invalid(address, (const char *)address + length);

	if (bad)
		asan_report(__builtin_return_address(0), __builtin_frame_address(0), &bad, bad,
			    write, length);
}

static void change(const char *start, size_t length, void (*how)(const void *, size_t))
{
	const char *end = first_invalid(start, start + length) ?: start + length;

	start += -(uintptr_t)start % GRANULE;
	end -= (uintptr_t)end % GRANULE;
	if (start < end)
		how(start, end - start);
}

void asan_poison(const void *address, size_t length)
{
	change(address, length, asan_poison_region);
}

void asan_unpoison(const void *address, size_t length)
{
	change(address, length, asan_unpoison_region);
}
