/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Telling a registered mapping from its replacement where there is no userfaultfd, as in Docker.
 * The mapping gets MADV_RANDOM, which a new one lacks and /proc/self/smaps shows.
 */
#ifndef SOFT_CHECK_MARKS_H
#define SOFT_CHECK_MARKS_H

#include "providers/soft/check/mappings.h"

/* Whether the kernel shows marks. It allocates. */
bool marks_are_shown(void);
bool mark_set(struct page_range range);
void mark_clear(struct page_range range);
/* It allocates, and is slow. So once it has had its share of the time, it finds nothing. */
bool mark_is_missing(struct page_range range);

#endif
