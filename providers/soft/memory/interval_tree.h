/* SPDX-License-Identifier: BSD-2-Clause */
/* Ranges of addresses, which may overlap. A call takes logarithmic time, and allocates nothing. */
#ifndef SOFT_MEMORY_INTERVAL_TREE_H
#define SOFT_MEMORY_INTERVAL_TREE_H

#include <stdbool.h>
#include <stdint.h>

/* A tree is a pointer to its root, or NULL. */
struct interval {
	uintptr_t start;
	uintptr_t end;
	uintptr_t last_end; /* of it and all below it */
	struct interval *left;
	struct interval *right;
};

void interval_insert(struct interval **tree, struct interval *interval);
void interval_remove(struct interval **tree, const struct interval *interval);
bool intervals_overlap(const struct interval *tree, uintptr_t start, uintptr_t end);

#endif
