// SPDX-License-Identifier: BSD-2-Clause
/*
 * Takes a backtrace at every post. Unwinding costs microseconds, so each thread remembers where on
 * its stack the return addresses of recent backtraces lay. While they are still there, below the
 * same stack pointer, the backtrace is the same.
 */
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

#include "util/compiler.h"
#include "util/text_hash.h"

#include "describe.h"

/* With room for the frames of our own that are left out. */
#define WALK_FRAMES (BACKTRACE_FRAMES + 16)
/* A longer step is one to another stack, as from a signal's. */
#define LARGEST_FRAME (1 << 20)
#define CACHE_SETS 8
#define CACHE_WAYS 8

/* Other functions' frames are read, between a sanitizer's red zones. */
#define READS_STACK __attribute__((no_sanitize_address))

struct walk {
	const uintptr_t *base; /* the frame of save(); NULL if the walk cannot be repeated */
	const struct backtrace *backtrace;
	uint32_t count;
	uint32_t slots[WALK_FRAMES]; /* in words above @base */
	uintptr_t addresses[WALK_FRAMES];
};

struct walker {
	struct walk *walk;
	const uintptr_t *start, *reached;
};

static __thread struct cache_set {
	unsigned int oldest;
	struct walk ways[CACHE_WAYS];
} cache[CACHE_SETS];

static struct backtrace *_Atomic backtraces[1024];
static char program[PATH_MAX];
static uintptr_t own_addresses[2];

/* x86 has a return address at the top of a frame. Others have it low, among the saved registers. */
static READS_STACK const uintptr_t *find_slot(const uintptr_t *low, const uintptr_t *high,
					      uintptr_t address)
{
#if defined(__x86_64__) || defined(__i386__)
	return high[-1] == address ? high - 1 : NULL;
#else
	while (low < high && *low != address)
		low++;
	return low < high ? low : NULL;
#endif
}

static _Unwind_Reason_Code take_frame(struct _Unwind_Context *context, void *argument)
{
	/* The stack pointer of this frame, which is where the one that it has called ends. */
	const uintptr_t *end = (const uintptr_t *)_Unwind_GetCFA(context), *slot = NULL;
	uintptr_t address = _Unwind_GetIP(context);
	struct walker *walker = argument;
	struct walk *walk = walker->walk;

	if (!address)
		return _URC_END_OF_STACK;
	if (!walk->count && end <= walker->start)
		return _URC_NO_REASON;
	if (walk->base && (uintptr_t)end - (uintptr_t)walker->reached - 1 < LARGEST_FRAME)
		slot = find_slot(walker->reached, end, address);
	if (slot)
		walk->slots[walk->count] = slot - walk->base;
	else
		walk->base = NULL;
	walker->reached = end;
	walk->addresses[walk->count++] = address;
	return walk->count == WALK_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

struct placing {
	const struct walk *walk;
	struct return_address addresses[WALK_FRAMES];
	bool own[WALK_FRAMES];
};

static bool object_holds(const struct dl_phdr_info *object, uintptr_t address)
{
	for (unsigned int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return true;
	}
	return false;
}

static int place_in_object(struct dl_phdr_info *object, size_t size, void *argument)
{
	bool library = object->dlpi_name && object->dlpi_name[0];
	struct placing *placing = argument;

	for (uint32_t i = 0; i < placing->walk->count; i++) {
		if (!object_holds(object, placing->walk->addresses[i]))
			continue;
		placing->addresses[i].object = library ? object->dlpi_name : program;
		placing->addresses[i].offset -= object->dlpi_addr;
		/* A program that is linked to libibverbs.a holds them as well. */
		placing->own[i] = library && (object_holds(object, own_addresses[0]) ||
					      object_holds(object, own_addresses[1]));
	}
	return 0;
}

/* With copies of the paths, since a library may be unloaded before its finding. */
static struct backtrace *backtrace_new(const struct return_address *addresses, uint32_t count)
{
	size_t size = sizeof(struct backtrace) + count * sizeof(*addresses);
	struct backtrace *backtrace;
	char *text;

	for (uint32_t i = 0; i < count; i++)
		if (!i || addresses[i].object != addresses[i - 1].object)
			size += strlen(addresses[i].object) + 1;
	backtrace = malloc(size);
	if (!backtrace)
		return NULL;
	backtrace->count = count;
	text = (char *)&backtrace->addresses[count];
	for (uint32_t i = 0; i < count; i++) {
		backtrace->addresses[i].offset = addresses[i].offset;
		if (i && addresses[i].object == addresses[i - 1].object) {
			backtrace->addresses[i].object = backtrace->addresses[i - 1].object;
		} else {
			backtrace->addresses[i].object = text;
			text = stpcpy(text, addresses[i].object) + 1;
		}
	}
	return backtrace;
}

static const struct backtrace *intern(const struct return_address *addresses, uint32_t count)
{
	struct backtrace *_Atomic *bucket, *first, *made = NULL;
	uint64_t hash = 0;

	for (uint32_t i = 0; i < count; i++)
		hash = hash_number(hash_text(hash, addresses[i].object), addresses[i].offset);
	bucket = &backtraces[hash % ARRAY_SIZE(backtraces)];
	first = *bucket;
	do {
		for (struct backtrace *known = first; known; known = known->next) {
			if (known->hash == hash) {
				free(made);
				return known;
			}
		}
		made = made ?: backtrace_new(addresses, count);
		if (!made)
			return NULL;
		made->hash = hash;
		made->next = first;
	} while (!atomic_compare_exchange_strong(bucket, &first, made));
	return made;
}

static NOINLINE const struct backtrace *unwind(struct walk *walk, const uintptr_t *base)
{
	struct walker walker = { walk, base, base };
	struct placing placing = { .walk = walk };
	uint32_t first = 0;

	walk->base = base;
	walk->count = 0;
	_Unwind_Backtrace(take_frame, &walker);
	for (uint32_t i = 0; i < walk->count; i++)
		placing.addresses[i] = (struct return_address){ "", walk->addresses[i] };
	dl_iterate_phdr(place_in_object, &placing);
	while (first < walk->count && placing.own[first])
		first++;
	walk->backtrace = first == walk->count ? NULL
					       : intern(&placing.addresses[first],
							min(walk->count - first, BACKTRACE_FRAMES));
	return walk->backtrace;
}

/* Innermost first: a slot is known to be on the stack only once those before it have matched. */
static READS_STACK bool is_on_stack(const struct walk *walk)
{
	for (uint32_t i = 0; i < walk->count; i++)
		if (walk->base[walk->slots[i]] != walk->addresses[i])
			return false;
	return true;
}

static const struct backtrace *save(void)
{
	const uintptr_t *base = __builtin_frame_address(0);
	struct cache_set *set = &cache[hash_number(0, (uintptr_t)base) % CACHE_SETS];
	const struct backtrace *backtrace;

	for (unsigned int i = 0; i < CACHE_WAYS; i++)
		if (set->ways[i].base == base && is_on_stack(&set->ways[i]))
			return set->ways[i].backtrace;
	backtrace = unwind(&set->ways[set->oldest], base);
	/* After the call, so that this frame stays on the stack for it. */
	set->oldest = (set->oldest + 1) % CACHE_WAYS;
	return backtrace;
}

__attribute__((visibility("default"))) const struct backtrace_ops *
BACKTRACE_ENTRY(const void *provider, const void *core)
{
	static const struct backtrace_ops ops = { save, describe };

	own_addresses[0] = (uintptr_t)provider;
	own_addresses[1] = (uintptr_t)core;
	if (readlink("/proc/thread-self/exe", program, sizeof(program) - 1) < 0)
		program[0] = '\0';
	describe_init();
	return &ops;
}
