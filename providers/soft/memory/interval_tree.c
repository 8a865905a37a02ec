// SPDX-License-Identifier: BSD-2-Clause
/* A treap: in order of start from left to right, and of a hash from the top down. */
#include <stddef.h>

#include "providers/soft/memory/interval_tree.h"
#include "util/compiler.h"

/* Nodes lie at regular distances, which one multiplication would not hide. */
static uint64_t priority(const struct interval *node)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15), mixed = (uintptr_t)node * odd;

	return (mixed ^ mixed >> 32) * odd;
}

static bool precedes(const struct interval *one, const struct interval *other)
{
	return one->start != other->start ? one->start < other->start
					  : (uintptr_t)one < (uintptr_t)other;
}

static uintptr_t last_end(const struct interval *tree)
{
	return tree ? tree->last_end : 0;
}

static struct interval *update(struct interval *node)
{
	uintptr_t below = max(last_end(node->left), last_end(node->right));

	node->last_end = max(node->end, below);
	return node;
}

/* All of @low precedes all of @high. */
static struct interval *join(struct interval *low, struct interval *high)
{
	if (!low || !high)
		return low ?: high;
	if (priority(low) > priority(high)) {
		low->right = join(low->right, high);
		return update(low);
	}
	high->left = join(low, high->left);
	return update(high);
}

/* Into what precedes @at and what follows it. Neither has @at itself. */
static void split(struct interval *tree, const struct interval *at, struct interval **low,
		  struct interval **high)
{
	if (!tree || tree == at) {
		*low = tree ? tree->left : NULL;
		*high = tree ? tree->right : NULL;
	} else if (precedes(tree, at)) {
		split(tree->right, at, &tree->right, high);
		*low = update(tree);
	} else {
		split(tree->left, at, low, &tree->left);
		*high = update(tree);
	}
}

void interval_insert(struct interval **tree, struct interval *interval)
{
	struct interval *low, *high;

	/* It overlaps nothing, and removing it will find nothing. */
	if (interval->start == interval->end)
		return;
	split(*tree, interval, &low, &high);
	interval->left = interval->right = NULL;
	*tree = join(join(low, update(interval)), high);
}

void interval_remove(struct interval **tree, const struct interval *interval)
{
	struct interval *low, *high;

	split(*tree, interval, &low, &high);
	*tree = join(low, high);
}

bool intervals_overlap(const struct interval *tree, uintptr_t start, uintptr_t end)
{
	/* If one on the left ends late enough and yet misses, it and the rest start too late. */
	while (tree && (tree->start >= end || tree->end <= start))
		tree = last_end(tree->left) > start ? tree->left : tree->right;
	return tree;
}
