/* SPDX-License-Identifier: BSD-2-Clause */
/* From return addresses to frames with names. */
#ifndef TOOLS_BACKTRACE_DESCRIBE_H
#define TOOLS_BACKTRACE_DESCRIBE_H

#include "providers/soft/abi/backtrace.h"

/* describe.c */

void describe_init(void);
void describe(const struct backtrace *backtrace, struct frames *frames);
/* @symbol and @file may be NULL. */
void frames_add(struct frames *frames, const struct return_address *address, const char *symbol,
		const char *file, unsigned int line);

/* symbols.c, or symbols_absent.c */

/* NULL if @object cannot be read. */
struct symbols *symbols_open(const char *object);
/* Adds at least one frame. */
void symbols_describe(struct symbols *symbols, const struct return_address *address,
		      struct frames *frames);
void symbols_close(struct symbols *symbols);

#endif
