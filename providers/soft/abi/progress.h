/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How far the processes of anyverbs run --expect-traffic have come. The record is a System V
 * segment: it needs no descriptor, path or user id, keeps what a killed process wrote, and goes
 * with its last user. The audit library includes this, so nothing here calls the C library.
 */
#ifndef SOFT_ABI_PROGRESS_H
#define SOFT_ABI_PROGRESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* "ID.COOKIE," in decimal for each launcher, the innermost first. */
#define PROGRESS_VARIABLE "ANYVERBS_EXPECT_TRAFFIC"
#define PROGRESS_MAX_LAUNCHERS 8
#define PROGRESS_VERSION 1
#define PROGRESS_MAX_FILES 256

enum progress_stage {
	PROGRESS_LOADED = 1 << 0,
	PROGRESS_LISTED = 1 << 1,
	PROGRESS_OPENED = 1 << 2,
	PROGRESS_MADE_QP = 1 << 3,
	PROGRESS_CONNECTED = 1 << 4,
	PROGRESS_POSTED = 1 << 5,
	PROGRESS_MOVED = 1 << 6,
};

/* A process takes one by setting its hash. Any user can write here, so the reader trusts none. */
struct progress_file {
	_Atomic uint32_t hash;
	char path[508];
};

struct progress {
	uint32_t version;
	_Atomic uint32_t stages;
	uint64_t cookie;		 /* in another IPC namespace, the id is another segment's */
	struct progress_file other_copy; /* a libibverbs that is not ours */
	struct progress_file programs[PROGRESS_MAX_FILES];
};

/* Reads the decimal number at *@text, and moves past it. */
static inline uint64_t take_decimal(const char **text)
{
	uint64_t number = 0;

	while (**text >= '0' && **text <= '9')
		number = number * 10 + (*(*text)++ - '0');
	return number;
}

/* Reads an entry of the variable, and moves past it. Returns false if there is none. */
static inline bool progress_next(const char **list, int *id, uint64_t *cookie)
{
	*id = (int)take_decimal(list);
	if (**list != '.')
		return false;
	++*list;
	*cookie = take_decimal(list);
	return **list && *(*list)++ == ',';
}

#endif
