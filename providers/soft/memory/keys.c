// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "providers/soft/memory/keys.h"

/* A slot is used again only when this many others are free, so a stale key stays recognisable. */
#define QUARANTINED_SLOTS 256

void key_table_init(struct key_table *table)
{
	pthread_mutex_init(&table->window_lock, NULL);
}

void key_table_free(struct key_table *table)
{
	pthread_mutex_destroy(&table->window_lock);
	free(table->slots);
}

static int take_slot(struct key_table *table)
{
	uint32_t slot = table->oldest_free;

	if (table->free_count > QUARANTINED_SLOTS) {
		table->oldest_free = table->slots[slot].next_free;
		table->free_count--;
		return slot;
	}
	if (table->used == table->capacity) {
		uint32_t capacity = 2 * table->capacity + 16;
		struct key_private *slots = realloc(table->slots, capacity * sizeof(*slots));

		if (!slots)
			return anyverbs_fail(ENOMEM, "no memory for another key");
		table->slots = slots;
		table->capacity = capacity;
	}
	table->slots[table->used].value = 0;
	return table->used++;
}

int key_allocate(struct hca *hca, uint32_t *value)
{
	int slot = take_slot(hca->keys);

	if (slot < 0)
		return slot;
	/* Never 0, not even after a bind has chosen the low byte. */
	do
		*value = (hca_random(hca) & ~((MAX_KEYS - 1U) << 8)) | slot << 8;
	while (!(*value >> 8) || *value == hca->keys->slots[slot].value);
	hca->keys->slots[slot] = (struct key_private){ .value = *value };
	return 0;
}

void key_publish(struct hca *hca, uint32_t value, const struct key *content)
{
	struct key *key = key_at(hca, value);

	memcpy(&key->pd, &content->pd, sizeof(*key) - offsetof(struct key, pd));
	key_private(hca, value)->value = value;
	/* Release: pairs with the acquire in key_find(). */
	atomic_store_explicit(&key->value, value, memory_order_release);
}

void key_free(struct hca *hca, uint32_t value)
{
	struct key_private *private = key_private(hca, value);
	struct key_table *table = hca->keys;

	if (private->mapping)
		munmap(private->mapping, private->mapping_size);
	*private = (struct key_private){ .value = private->value };
	if (table->free_count++)
		table->slots[table->newest_free].next_free = key_slot(value);
	else
		table->oldest_free = key_slot(value);
	table->newest_free = key_slot(value);
}

struct anyverbs_text key_explain(const struct hca *hca, const char *field, uint32_t value,
				 uint32_t pd, uint32_t access, uint64_t address, uint64_t length)
{
	const struct key_private *private = key_private(hca, value);
	const struct key *key = key_at(hca, value);
	uint32_t missing = access & ~key->access;
	struct anyverbs_text text;
	int used = snprintf(text.text, sizeof(text.text), "%s %#x ", field, value);
	size_t room = sizeof(text.text) - used;
	char *end = text.text + used;

	if (!value || atomic_load(&key->value) != value)
		snprintf(end, room, "%s",
			 !private || private->value != value ? "is not a key of this context"
			 : private->window_pd		     ? "is a window that is not bound"
					      : "is retired: it has been deregistered");
	else if (key->pd != pd)
		snprintf(end, room, "belongs to another PD than the queue");
	else if (missing & KEY_LOCAL)
		snprintf(end, room, "is a window's, which serves only as an rkey");
	else if (missing)
		snprintf(end, room, "lacks %.200s",
			 anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, missing & KEY_RIGHTS).text);
	else
		snprintf(end, room,
			 "covers %" PRIu64 " bytes at %#" PRIx64 ", so %" PRIu64
			 " bytes at %#" PRIx64 " are out of range",
			 key->length, key->iova, length, address);
	return text;
}
