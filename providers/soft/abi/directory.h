/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A context's keys and QPs, in memory that peers of the same user map read-only. With it they
 * check and carry out one-sided work themselves.
 */
#ifndef SOFT_ABI_DIRECTORY_H
#define SOFT_ABI_DIRECTORY_H

#include <stdatomic.h>
#include <stdbool.h>

#include "providers/soft/abi/limits.h"
#include "util/compiler.h"

/* A key is 7 random bits, its slot, and 8 more that are random until a window is bound. */
#define KEY_SLOT_BITS 17
#define MAX_KEYS (1 << KEY_SLOT_BITS)

/* These share a word with enum ibv_access_flags. */
enum key_flags {
	KEY_LOCAL = 1 << 12,   /* a region, so also good as an lkey */
	KEY_PRESENT = 1 << 13, /* an access cannot fault, so the kernel need not make it */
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
	uint64_t file_serial; /* 0 unless peers can map it */
	uint64_t file;	      /* then, which of directory->files it is in */
};

_Static_assert(sizeof(struct key) == CACHE_LINE, "a key is one cache line");

/* A line to itself: each message changes expected_psn, and the next QP may be another lane's. */
struct directory_qp {
	/* See qp_grant(). 0 while one-sided work must go through the responder. */
	_Alignas(CACHE_LINE) _Atomic uint64_t grant;
	_Atomic uint32_t expected_psn;
	_Atomic uint32_t pd;
};

#define GRANT_ACCESS_MASK 0xffU

/* Gives @access to the QP @source, if that has the same type and MTU. */
static inline uint64_t qp_grant(uint32_t source, unsigned int transport, unsigned int mtu,
				unsigned int access)
{
	return (uint64_t)source << 32 | transport << 16 | mtu << 8 | (access & GRANT_ACCESS_MASK);
}

/* First come the program's own files, each of which takes a descriptor, then the moved ranges. */
#define MAX_SHARED_FILES 1024
#define MAX_PROGRAM_FILES 128
#define MAX_MOVED_RANGES (MAX_SHARED_FILES - MAX_PROGRAM_FILES)

/* Moved ranges lie this far apart in their file, so that a mapping which grows finds zeros. */
#define MOVED_STRIDE (UINT64_C(1) << (sizeof(void *) == 8 ? 40 : 32))
/* Each is preceded by this much, which every mapping of it takes in but the program's own. */
#define MOVED_MARGIN 65536

/*
 * A memfd that cannot shrink, or a range of the one that came with the directory. It stays as it
 * is while a live key names it.
 */
struct shared_file {
	_Atomic uint64_t serial; /* never repeats; 0 while the entry is free */
	uint64_t inode;
	uint64_t offset; /* of a range's margin */
	uint64_t size;	 /* of a range */
	int32_t fd;	 /* the owner's, of a whole file */
};

/* In the owner's private memory: see shm/guard.h. */
struct guard_page {
	uint64_t cookie;
	char written; /* by peers, and never read */
};

struct directory {
	/* Of the owner's first service thread: its id, which the kernel marks when it dies. */
	_Atomic uint32_t robust_futex;
	uint64_t address; /* of the guard page, or 0 */
	uint64_t cookie;  /* which that holds */
	struct shared_file files[MAX_SHARED_FILES];
	struct directory_qp qps[MAX_QPS];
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

/* Whether key_find() would give @key again, for the same PD and access, if no key has changed. */
static ALWAYS_INLINE bool key_serves_again(const struct key *key, uint32_t value, uint64_t address,
					   uint64_t length)
{
	return likely(key && atomic_load_explicit(&key->value, memory_order_relaxed) == value &&
		      key_covers(key, address, length));
}

/* The key @value, if it is live, of @pd, has all of @access and covers the range; else NULL. */
static ALWAYS_INLINE const struct key *key_find(const struct directory *directory, uint32_t value,
						uint32_t pd, uint32_t access, uint64_t address,
						uint64_t length)
{
	const struct key *key = &directory->keys[key_slot(value)];

	OPAQUE(key);
	/* Acquire: pairs with key_publish(). Free slots have no PD, so 0 matches nothing. */
	if (likely(atomic_load_explicit(&key->value, memory_order_acquire) == value &&
		   key->pd == pd && (key->access & access) == access &&
		   key_covers(key, address, length)))
		return key;
	return NULL;
}

#endif
