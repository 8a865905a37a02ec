// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/memory/sg_list.h"

const struct ibv_sge *sg_list_resolve(struct iov_list *iovs, const struct lane *lane, uint32_t pd,
				      uint32_t access, const struct ibv_sge *list, uint32_t offset,
				      uint32_t length)
{
	iovs->count = 0;
	iovs->on_demand = false;
	for (const struct ibv_sge *sge = list; length; sge++) {
		const struct key *key;
		uint32_t part;

		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		part = min(length, sge->length - offset);
		key = key_find(lane->directory, sge->lkey, pd, access | KEY_LOCAL,
			       sge->addr + offset, part);
		if (unlikely(!key))
			return sge;
		iovs->on_demand |= !(key->access & KEY_PRESENT);
		iovs->iov[iovs->count++] =
			(struct iovec){ key_host(key, sge->addr + offset), part };
		length -= part;
		offset = 0;
	}
	return NULL;
}

static ALWAYS_INLINE bool iov_list_copy(struct lane *lane, const struct iov_list *iovs, char *flat,
					bool scatter)
{
	for (int i = 0; i < iovs->count; i++) {
		const struct iovec *iov = &iovs->iov[i];
		void *target = scatter ? iov->iov_base : flat;
		const void *source = scatter ? flat : iov->iov_base;

		if (likely(!iovs->on_demand) && scatter)
			copy_from_remote(target, source, iov->iov_len);
		else if (likely(!iovs->on_demand))
			copy_to_remote(&lane->copier, target, source, iov->iov_len);
		else if (!copy_checked(&lane->copier, target, source, iov->iov_len))
			return false;
		flat += iov->iov_len;
	}
	return true;
}

bool iov_list_gather(struct lane *lane, const struct iov_list *iovs, void *target)
{
	return iov_list_copy(lane, iovs, target, false);
}

bool iov_list_scatter(struct lane *lane, const struct iov_list *iovs, const void *source)
{
	return iov_list_copy(lane, iovs, (char *)source, true);
}
