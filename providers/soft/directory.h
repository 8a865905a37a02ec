/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A node's keys and QPs, in memory that peers of the same user map read-only. With it they check
 * and carry out one-sided work themselves. A change here needs a new LAYOUT_VERSION.
 */
#ifndef SOFT_DIRECTORY_H
#define SOFT_DIRECTORY_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/compiler.h"

/* A QP's number is its node's number, then its index there. */
#define QP_INDEX_BITS 14
#define MAX_QPS (1 << QP_INDEX_BITS)
#define MAX_NODES (1 << (24 - QP_INDEX_BITS))

/* A key is 7 random bits, its slot, and 8 more that are random until a window is bound. */
#define KEY_SLOT_BITS 17
#define MAX_KEYS (1 << KEY_SLOT_BITS)

/* These share a word with enum ibv_access_flags. */
enum key_flags {
	KEY_LOCAL = 1 << 12,  /* a region, so also good as an lkey */
	KEY_STEADY = 1 << 13, /* its pages were there when it was registered: no on-demand paging */
	KEY_SHARED = 1 << 14, /* peers can map it, through fd */
};

struct key {
	/* 0 while the slot is free. The rest changes only then, and after peers have left. */
	_Atomic uint32_t value;
	uint32_t pd;
	uint32_t access;
	uint32_t qp_num; /* the one QP that a window of type 2 serves, else 0 */
	uint64_t iova;
	uint64_t length;
	uint64_t host; /* where its first byte is in the owner's memory */
	uint64_t file_offset;
	uint64_t inode;
	int32_t fd;
	uint32_t serial; /* differs each time that the slot is filled */
};

_Static_assert(sizeof(struct key) == CACHE_LINE, "a key is one cache line");

struct gate {
	/* See gate_value(). 0 while one-sided work must go through the responder. */
	_Atomic uint64_t value;
	_Atomic uint32_t psn; /* the next that the responder expects */
	_Atomic uint32_t pd;
};

#define GATE_ACCESS_MASK 0xffU

/* Open to the QP @source, if that has the same type and MTU. */
static inline uint64_t gate_value(uint32_t source, unsigned int transport, unsigned int mtu,
				  unsigned int access)
{
	return (uint64_t)source << 32 | transport << 16 | mtu << 8 | (access & GATE_ACCESS_MASK);
}

struct directory {
	/* A robust futex of the owner's service thread: the kernel marks it when that dies. */
	_Atomic uint32_t life;
	uint64_t address; /* of this structure in its owner, */
	uint64_t cookie;  /* and a number by which to know that a process id names that owner */
	_Alignas(CACHE_LINE) struct gate gates[MAX_QPS];
	struct key keys[MAX_KEYS];
};

static inline uint32_t key_slot(uint32_t key)
{
	return key >> 8 & (MAX_KEYS - 1);
}

static inline bool key_covers(const struct key *key, uint64_t address, uint64_t length)
{
	uint64_t offset = address - key->iova;

	return offset <= key->length && length <= key->length - offset;
}

static inline void *key_host(const struct key *key, uint64_t address)
{
	return (void *)(uintptr_t)(key->host + (address - key->iova));
}

/* The key @value, if it is live, of @pd, has all of @access and covers the range; else NULL. */
static ALWAYS_INLINE const struct key *key_find(const struct directory *directory, uint32_t value,
						uint32_t pd, uint32_t access, uint64_t address,
						uint64_t length)
{
	const struct key *key = &directory->keys[key_slot(value)];

	/* Acquire: pairs with key_publish(). Free slots have no PD, so 0 matches nothing. */
	if (likely(atomic_load_explicit(&key->value, memory_order_acquire) == value &&
		   key->pd == pd && (key->access & access) == access &&
		   key_covers(key, address, length)))
		return key;
	return NULL;
}

#endif
