/* SPDX-License-Identifier: BSD-2-Clause */
/* An intrusive, circular, doubly linked list. A node that is on no list points at itself. */
#ifndef UTIL_LIST_H
#define UTIL_LIST_H

#include <stdbool.h>

#include "util/compiler.h"

struct list {
	struct list *next;
	struct list *prev;
};

#define LIST_INIT(name)          \
	{                        \
		&(name), &(name) \
	}

static inline void list_init(struct list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
	return list->next == list;
}

static inline void list_append(struct list *list, struct list *node)
{
	node->next = list;
	node->prev = list->prev;
	list->prev->next = node;
	list->prev = node;
}

/* Harmless on a node that is on no list. */
static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

/* The entry that holds @node, or NULL when @node is the head of @list. */
static inline void *list_entry_at(const struct list *list, struct list *node, size_t offset)
{
	return node == list ? NULL : (char *)node - offset;
}

#define list_first(list, type, member) \
	((type *)list_entry_at(list, (list)->next, offsetof(type, member)))

#define list_next(list, entry, member)                                \
	((__typeof__(entry))list_entry_at(list, (entry)->member.next, \
					  offsetof(__typeof__(*(entry)), member)))

#define list_for_each(entry, list, member)                                    \
	for ((entry) = list_first(list, __typeof__(*(entry)), member); entry; \
	     (entry) = list_next(list, entry, member))

/* The body may remove @entry, and no other. */
#define list_for_each_safe(entry, following, list, member)                    \
	for ((entry) = list_first(list, __typeof__(*(entry)), member);        \
	     (entry) && ((following) = list_next(list, entry, member), true); \
	     (entry) = (following))

#endif
