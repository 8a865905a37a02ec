/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the checker's rules reach the user. Everything here is for the whole process, may be called
 * by any thread under any of our locks, keeps errno, and is no cancellation point.
 */
#ifndef SOFT_CHECK_FINDINGS_H
#define SOFT_CHECK_FINDINGS_H

#include <stdbool.h>

#include "providers/soft/abi/check_record.h"
#include "util/compiler.h"

struct check_setting {
	bool on;
	bool shuffle; /* a message's bytes may also be placed in any order */
	uint64_t seed;
};

/*
 * Reads ANYVERBS_CHECK and its relatives, for a new context. Returns 0 or fails with a reason. The
 * caller excludes other openings and fork(). The rest may be called once one has been on.
 */
int findings_open(struct check_setting *setting);

/*
 * The calling thread's stack. Equal stacks give one pointer, which is never freed, and only the
 * first time is slow. It may be NULL.
 */
const struct backtrace *backtrace_save(void);

struct finding {
	enum check_rule rule;
	uint32_t qp_num; /* 0 for none */
	bool has_wr_id;
	uint64_t wr_id;
	uint64_t address, length; /* the bytes concerned, unless @length is 0 */
	/* The one most to blame comes first. One without a backtrace is left out. */
	struct finding_stack {
		const char *what; /* such as "posted" or "registered" */
		const struct backtrace *backtrace;
	} stacks[FINDING_STACKS];
};

/*
 * @format says what happened, in a clause. A finding with the rule and the stacks of an earlier
 * one is only counted, which is quick.
 */
void finding_raise(const struct finding *finding, const char *format, ...) PRINTF(2, 3);

#endif
