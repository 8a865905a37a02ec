// SPDX-License-Identifier: BSD-2-Clause
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "providers/soft/check/marks.h"
#include "providers/soft/os/clock.h"
#include "util/cancel.h"

/* A short test has each access checked, and a long run a sample. */
#define FIRST_SHARE SECOND
#define LATER_SHARE_DIVISOR 10

enum marking {
	UNKNOWN,
	MARKED,
	UNMARKED,
};

/* Reading goes on while this lies less than FIRST_SHARE * LATER_SHARE_DIVISOR ahead. */
static _Atomic uint64_t paid_until;

/* A mapping's lines begin with "start-end", and its last one is "VmFlags: rd wr ...". */
static enum marking read_marking(struct page_range range)
{
	FILE *file = fopen("/proc/thread-self/smaps", "rce");
	enum marking marking = UNKNOWN;
	struct page_range vma = { 0 };
	size_t capacity = 0;
	char *line = NULL;

	if (!file)
		return UNKNOWN;
	while (marking != UNMARKED && vma.start < range.end &&
	       getline(&line, &capacity, file) > 0) {
		char *rest;
		uintptr_t start = strtoull(line, &rest, 16);

		if (*rest == '-')
			vma = (struct page_range){ start, strtoull(rest + 1, NULL, 16) };
		else if (!strncmp(line, "VmFlags:", 8) && ranges_overlap(vma, range))
			marking = strstr(line, " rr") ? MARKED : UNMARKED;
	}
	free(line);
	fclose(file);
	return marking;
}

bool mark_set(struct page_range range)
{
	return !madvise((void *)range.start, range.end - range.start, MADV_RANDOM);
}

void mark_clear(struct page_range range)
{
	madvise((void *)range.start, range.end - range.start, MADV_NORMAL);
}

bool marks_are_shown(void)
{
	size_t size = sysconf(_SC_PAGESIZE);
	void *page = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct page_range range = { (uintptr_t)page, (uintptr_t)page + size };
	bool shown;

	if (page == MAP_FAILED)
		return false;
	shown = mark_set(range) && read_marking(range) == MARKED;
	munmap(page, size);
	return shown;
}

bool mark_is_missing(struct page_range range)
{
	uint64_t start = clock_now(), paid = paid_until;
	int saved = errno;
	bool missing;

	if (paid > start + FIRST_SHARE * LATER_SHARE_DIVISOR)
		return false;
	missing = NOCANCEL((int)read_marking(range)) == UNMARKED;
	paid_until = max(paid, start) + (clock_now() - start) * LATER_SHARE_DIVISOR;
	errno = saved;
	return missing;
}
