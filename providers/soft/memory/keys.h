/* SPDX-License-Identifier: BSD-2-Clause */
/* The keys of regions and windows. Those that peers may see are in the directory. */
#ifndef SOFT_MEMORY_KEYS_H
#define SOFT_MEMORY_KEYS_H

#include "providers/soft/memory/backing.h"

#define KEY_RIGHTS 0x3ffU /* of enum ibv_access_flags, without the optional ones */
#define KEY_REMOTE_RIGHTS \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* What only the owner knows of a slot. */
struct key_private {
	struct backing *backing;
	struct registration *registration; /* NULL unless the context shares memory */
	void *mapping;			   /* made for a region that was registered by descriptor */
	size_t mapping_size;
	/* A bound window of type 2 is on its QP's list, whose links are keys, and 0 at the ends. */
	uint32_t *qp_windows;
	uint32_t next_window;
	uint32_t previous_window;
	uint32_t next_free;
	uint32_t value;	    /* its key, also while it is not valid */
	uint32_t windows;   /* bound to this region */
	uint32_t region;    /* the key of the region that this window is bound to, or 0 */
	uint32_t window_pd; /* 0 unless this is a window */
	uint8_t window_type;
};

struct key_table {
	struct key_private *slots; /* one for each in use so far */
	uint32_t used;
	uint32_t capacity;
	uint32_t oldest_free;
	uint32_t newest_free;
	uint32_t free_count;
	bool shares_memory; /* see share.h */
	uint64_t last_file_serial;
	struct backing backings[MAX_SHARED_FILES];
	/* Any lane may bind a window, so their keys are used and changed under this as well. */
	pthread_mutex_t window_lock;
};

static inline struct key *key_at(const struct hca *hca, uint32_t value)
{
	return &hca->directory->keys[key_slot(value)];
}

/* NULL for a slot that has never been used. */
static inline struct key_private *key_private(const struct hca *hca, uint32_t value)
{
	return key_slot(value) < hca->keys->used ? &hca->keys->slots[key_slot(value)] : NULL;
}

void key_table_init(struct key_table *table);
void key_table_free(struct key_table *table);

/* These need all lanes locked. The first returns 0 or a negative errno. */
int key_allocate(struct hca *hca, uint32_t *value);
void key_free(struct hca *hca, uint32_t value);
/* The same, or for a window the window lock. */
void key_publish(struct hca *hca, uint32_t value, const struct key *content);

/* Says why key_find() finds nothing. @field is "lkey" or "rkey". */
struct anyverbs_text key_explain(const struct hca *hca, const char *field, uint32_t value,
				 uint32_t pd, uint32_t access, uint64_t address, uint64_t length);

#endif
