/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the contexts of one run of anyverbs sweep have counted. The record is a System V segment,
 * for the reasons that progress.h gives.
 */
#ifndef SOFT_ABI_SWEEP_H
#define SOFT_ABI_SWEEP_H

#include "providers/soft/abi/progress.h"

/* One entry in the form of PROGRESS_VARIABLE's. */
#define SWEEP_VARIABLE "ANYVERBS_SWEEP"
#define SWEEP_VERSION 1
#define SWEEP_MAX_CONTEXTS 4096

/* The faults that a sweep sets. */
enum sweep_kind {
	SWEEP_ALLOC,
	SWEEP_REQUEST,
	SWEEP_KINDS,
};

struct sweep_context {
	uint64_t counts[SWEEP_KINDS];
	bool struck[SWEEP_KINDS];
};

struct sweep_record {
	uint32_t version;
	uint32_t only; /* unless 0, the one context that takes faults, counted from 1 */
	uint64_t cookie;
	_Atomic uint32_t opened;
	struct sweep_context contexts[SWEEP_MAX_CONTEXTS]; /* in the order of their opening */
};

#endif
