/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What soft0's checker asks of tools/backtrace/. That is a library of its own, so that only a
 * process that is checked loads an unwinder and libdw. It takes no lock of its own.
 */
#ifndef SOFT_ABI_BACKTRACE_H
#define SOFT_ABI_BACKTRACE_H

#include <stdint.h>

#define BACKTRACE_LIBRARY "libanyverbs-backtrace.so"
/* The name changes with these layouts. */
#define BACKTRACE_ENTRY anyverbs_backtrace_1
#define BACKTRACE_FRAMES 32

/* Innermost first, from the program's call of a verb. It never changes, and is never freed. */
struct backtrace {
	struct backtrace *next;
	uint64_t hash; /* the same in every process that runs these files */
	uint32_t count;
	struct return_address {
		const char *object; /* the path of a program or a library, or "" */
		uint64_t offset;    /* from where that was loaded */
	} addresses[];
};

/* What is not known is "" or 0. */
struct frame {
	char function[512], file[256], object[256];
	uint32_t line;
	uint64_t offset;
};

/* An inlined call is a frame too, so there may be more than the backtrace has addresses. */
struct frames {
	uint32_t count;
	struct frame frame[BACKTRACE_FRAMES];
};

struct backtrace_ops {
	const struct backtrace *(*save)(void);
	/* Slow, and needs a large stack. It keeps no descriptor. */
	void (*describe)(const struct backtrace *backtrace, struct frames *frames);
};

/* Backtraces leave out their first frames in the files that hold these two addresses. */
const struct backtrace_ops *BACKTRACE_ENTRY(const void *provider, const void *core);

#endif
