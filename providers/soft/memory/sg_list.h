/* SPDX-License-Identifier: BSD-2-Clause */
/* Copying to and from the memory that a scatter/gather list names. */
#ifndef SOFT_MEMORY_SG_LIST_H
#define SOFT_MEMORY_SG_LIST_H

#include "providers/soft/hca/hca.h"

/* Part of a list, with its keys checked. */
struct iov_list {
	struct iovec iov[MAX_SGES + 1]; /* one spare, to split off the last byte */
	int count;
	bool on_demand; /* may fault, so only the kernel may touch it */
};

/*
 * Finds @length bytes at @offset of @list, which must be long enough. Returns NULL, or the entry
 * whose key is unfit.
 */
const struct ibv_sge *sg_list_resolve(struct iov_list *iovs, const struct lane *lane, uint32_t pd,
				      uint32_t access, const struct ibv_sge *list, uint32_t offset,
				      uint32_t length);
/* These return false if memory was not there. */
bool iov_list_gather(struct lane *lane, const struct iov_list *iovs, void *target);
bool iov_list_scatter(struct lane *lane, const struct iov_list *iovs, const void *source);

#endif
