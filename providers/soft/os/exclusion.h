/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps the program's other threads, and its signal handlers, from storing to a range of pages.
 * With a userfaultfd they wait in their page faults. Without one, there must be no such thread.
 */
#ifndef SOFT_OS_EXCLUSION_H
#define SOFT_OS_EXCLUSION_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct exclusion {
	uintptr_t start;
	size_t size;
	int fd; /* the userfaultfd, or -1 */
	sigset_t signals;
};

/*
 * Private pages must be present. Returns NULL, or why it cannot be done. Until exclusion_end(), the
 * caller may neither store to the range nor wait for another thread, as malloc() can.
 */
const char *exclusion_begin(struct exclusion *exclusion, uintptr_t start, size_t size);
/* From now on a load waits too, if its page is missing. */
bool exclusion_cover_missing(const struct exclusion *exclusion);
/* False if another thread has replaced the mapping meanwhile. */
bool exclusion_holds(const struct exclusion *exclusion);
/* Those who waited try again, in whatever is mapped there now. */
void exclusion_end(const struct exclusion *exclusion);

#endif
