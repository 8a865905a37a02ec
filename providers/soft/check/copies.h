/* SPDX-License-Identifier: BSD-2-Clause */
/* The checker's copies of requests' bytes. A CQ keeps some spare while its QPs are busy. */
#ifndef SOFT_CHECK_COPIES_H
#define SOFT_CHECK_COPIES_H

#include <stddef.h>
#include <stdint.h>

struct copy {
	struct copy *next;
	size_t size;
	uint8_t bytes[];
};

struct spare_copies {
	struct copy *first;
	size_t bytes;
};

/* NULL if memory is short. */
struct copy *copy_get(struct spare_copies *spares, size_t size);
/* @copy may be NULL. */
void copy_put(struct spare_copies *spares, struct copy *copy);
void copies_free_spares(struct spare_copies *spares);

#endif
