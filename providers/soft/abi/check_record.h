/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The findings of a run. anyverbs run --check shares one record with its processes as a System V
 * segment, which keeps what a killed process wrote. Without it, each process has its own. Pages
 * are touched only as findings come. A process may have written anything, so a reader bounds all.
 */
#ifndef SOFT_ABI_CHECK_RECORD_H
#define SOFT_ABI_CHECK_RECORD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#include "providers/soft/abi/backtrace.h"
#include "providers/soft/abi/check_rules.h"

#define CHECK_VARIABLE "ANYVERBS_CHECK"
#define CHECK_SEED_VARIABLE "ANYVERBS_CHECK_SEED"
#define CHECK_SUPPRESS_VARIABLE "ANYVERBS_CHECK_SUPPRESS"
/* "ID.COOKIE," in decimal. */
#define CHECK_RECORD_VARIABLE "ANYVERBS_CHECK_RECORD"

#define CHECK_RECORD_VERSION 1
#define CHECK_FINDINGS 4096
#define CHECK_FINDINGS_WITH_STACKS 128
#define FINDING_STACKS 3

enum recorded_state {
	RECORDED_CLAIMED, /* its process may have been killed before it said more */
	RECORDED_STATED,  /* all but the stacks are there */
	RECORDED_SUPPRESSED,
};

struct recorded_finding {
	_Atomic uint64_t count; /* 0 for one that is not in use */
	_Atomic uint64_t key;
	_Atomic uint32_t state;
	_Atomic uint32_t stacks; /* 1 + its index in the record's, or 0 */
	/* Of the first occurrence. */
	struct finding_facts {
		uint32_t rule, pid, qp_num, has_wr_id;
		uint64_t wr_id, address, length, seed;
		char program[64], message[512];
	} facts;
};

struct recorded_stacks {
	struct recorded_stack {
		char what[64]; /* "" after the last */
		struct frames frames;
	} stack[FINDING_STACKS];
};

struct check_record {
	uint32_t version;
	uint64_t cookie; /* in another IPC namespace, the id is another segment's */
	_Atomic uint32_t contexts, findings_used, stacks_used;
	_Atomic uint64_t unlisted;		    /* occurrences that found the record full */
	_Atomic uint32_t index[2 * CHECK_FINDINGS]; /* by key: 1 + the index of a finding */
	struct recorded_finding findings[CHECK_FINDINGS]; /* in the order of their coming */
	struct recorded_stacks stacks[CHECK_FINDINGS_WITH_STACKS];
};

/* The record that @name, a value of CHECK_RECORD_VARIABLE, leads to, or NULL. */
struct check_record *check_record_attach(const char *name);

/* Counts an occurrence. Returns the finding, to be stated, if it is the first with @key. */
struct recorded_finding *check_record_count(struct check_record *record, uint64_t key,
					    uint64_t count);
void check_record_add_stacks(struct check_record *record, struct recorded_finding *finding,
			     const struct recorded_stacks *stacks);

/* A finding as a reader may use it: every string ends, and every number is in range. */
struct finding_copy {
	uint64_t key, count;
	bool suppressed;
	const char *rule, *harm;
	struct finding_facts facts;
	struct recorded_stacks stacks;
};

/* Copies the next finding from *@at on, which begins as 0. Returns false if there is none. */
bool check_record_next(const struct check_record *record, uint32_t *at, struct finding_copy *copy);

void check_print_finding(FILE *stream, const char *prefix, const struct finding_facts *facts,
			 const struct recorded_stacks *stacks);
/* A line for each finding, and their sum. Returns how many there are, but for suppressed ones. */
uint64_t check_print_summary(FILE *stream, const char *prefix, const struct check_record *record,
			     uint64_t seed);

/* Takes a whole number, or "random". Returns false for other text. */
bool check_parse_seed(const char *text, uint64_t *seed);
#define CHECK_SEED_VALID "a whole number below 2^64, or random"

#endif
