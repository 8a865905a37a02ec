// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/check/copies.h"

/* Without spares, malloc() gives pages back after each round and faults them in again. */
#define MAX_SPARE_BYTES (16 << 20)

static struct copy *take_spare(struct spare_copies *spares)
{
	struct copy *copy = spares->first;

	spares->first = copy->next;
	spares->bytes -= sizeof(*copy) + copy->size;
	return copy;
}

struct copy *copy_get(struct spare_copies *spares, size_t size)
{
	struct copy *copy = spares->first ? take_spare(spares) : NULL;

	if (copy && size <= copy->size && size >= copy->size / 2)
		return copy;
	free(copy);
	copy = malloc(sizeof(*copy) + size);
	if (copy)
		copy->size = size;
	return copy;
}

void copy_put(struct spare_copies *spares, struct copy *copy)
{
	if (!copy || spares->bytes + copy->size > MAX_SPARE_BYTES) {
		free(copy);
		return;
	}
	copy->next = spares->first;
	spares->first = copy;
	spares->bytes += sizeof(*copy) + copy->size;
}

void copies_free_spares(struct spare_copies *spares)
{
	while (spares->first)
		free(take_spare(spares));
}
