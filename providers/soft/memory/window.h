/* SPDX-License-Identifier: BSD-2-Clause */
/* Binding and invalidating memory windows. Peers never use one directly, so nothing waits. */
#ifndef SOFT_MEMORY_WINDOW_H
#define SOFT_MEMORY_WINDOW_H

#include "providers/soft/memory/keys.h"

struct window_bind {
	uint64_t address;
	uint64_t length;
	uint32_t window; /* a key of its slot */
	uint32_t rkey;
	uint32_t lkey;
	uint32_t access;
};

/*
 * For the QP @qp_num of @pd. Both return NULL, or what is wrong. *@qp_windows starts as 0, and
 * heads the list of the windows of type 2 that are bound on that QP.
 */
const char *window_bind(struct hca *hca, uint32_t pd, uint32_t qp_num, uint32_t *qp_windows,
			const struct window_bind *bind);
const char *window_invalidate(struct hca *hca, uint32_t pd, uint32_t qp_num, uint32_t rkey);

/* These two need all lanes locked. */
void window_unbind(struct hca *hca, uint32_t rkey);
void windows_unbind_from_qp(struct hca *hca, const uint32_t *qp_windows);

/* Keeps @rkey as it is, if it is a window's. The result is for rkey_unlock(). */
static inline bool rkey_lock(struct hca *hca, uint32_t rkey)
{
	const struct key_private *private = key_private(hca, rkey);

	return private && unlikely(private->window_pd) &&
	       !pthread_mutex_lock(&hca->keys->window_lock);
}

static inline void rkey_unlock(struct hca *hca, bool locked)
{
	if (unlikely(locked))
		pthread_mutex_unlock(&hca->keys->window_lock);
}

#endif
