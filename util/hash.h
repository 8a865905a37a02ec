/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An intrusive hash table with 64-bit keys, which may repeat. All zeros is an empty table, and a
 * node that is in none. An empty table holds no memory, and one that is not empty must not move.
 */
#ifndef UTIL_HASH_H
#define UTIL_HASH_H

#include <stdlib.h>

#include "util/compiler.h"

struct hash_node {
	struct hash_node *next;
	struct hash_node **link; /* what points to this node */
	uint64_t key;
};

struct hash {
	struct hash_node **buckets; /* NULL while @only serves */
	struct hash_node *only;
	unsigned int bits;
	size_t count;
};

static inline struct hash_node **hash_bucket(struct hash *table, uint64_t key)
{
	if (!table->buckets)
		return &table->only;
	return &table->buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - table->bits)];
}

static inline void hash_link(struct hash *table, struct hash_node *node)
{
	node->link = hash_bucket(table, node->key);
	node->next = *node->link;
	if (node->next)
		node->next->link = &node->next;
	*node->link = node;
}

/* With no memory the chains get longer, and that is all. */
static inline void hash_grow(struct hash *table)
{
	struct hash old = *table;
	struct hash_node **buckets = calloc((size_t)4 << old.bits, sizeof(struct hash_node *));

	if (!buckets)
		return;
	*table = (struct hash){ .buckets = buckets, .bits = old.bits + 2, .count = old.count };
	for (size_t i = 0; i < (size_t)1 << old.bits; i++) {
		struct hash_node *node = old.buckets ? old.buckets[i] : old.only, *next;

		for (; node; node = next) {
			next = node->next;
			hash_link(table, node);
		}
	}
	free(old.buckets);
}

static inline void hash_add(struct hash *table, struct hash_node *node, uint64_t key)
{
	if (++table->count > (size_t)2 << table->bits)
		hash_grow(table);
	node->key = key;
	hash_link(table, node);
}

/* Harmless on a node that is in no table. */
static inline void hash_remove(struct hash *table, struct hash_node *node)
{
	if (!node->link)
		return;
	*node->link = node->next;
	if (node->next)
		node->next->link = node->link;
	node->link = NULL;
	if (!--table->count) {
		free(table->buckets);
		*table = (struct hash){ 0 };
	}
}

/* The entry of the first node from @node on that has @key, or NULL. */
static inline void *hash_entry_from(struct hash_node *node, uint64_t key, size_t offset)
{
	while (node && node->key != key)
		node = node->next;
	return node ? (char *)node - offset : NULL;
}

/* These evaluate @wanted, a key, more than once. */
#define hash_find(table, wanted, type, member) \
	((type *)hash_entry_from(*hash_bucket(table, wanted), wanted, offsetof(type, member)))

#define hash_for_each(entry, table, wanted, member)                                   \
	for ((entry) = hash_find(table, wanted, __typeof__(*(entry)), member); entry; \
	     (entry) = hash_entry_from((entry)->member.next, wanted,                  \
				       offsetof(__typeof__(*(entry)), member)))

#endif
