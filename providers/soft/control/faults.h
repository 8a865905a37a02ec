/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Faults on demand. node->faults is NULL unless one is in force or waiting, so the rest of the
 * provider tests that and no more. All of this runs under the node's lock.
 */
#ifndef SOFT_CONTROL_FAULTS_H
#define SOFT_CONTROL_FAULTS_H

#include "providers/soft/control/setting.h"
#include "providers/soft/soft.h"

/* What a fault can wait for. */
enum cue {
	CUE_TIME,
	CUE_REQUEST,
	CUE_DOOMED_REQUEST, /* these two are its victim, and not its start */
	CUE_DOOMED_ALLOCATION,
};

struct waiting_fault {
	struct fault fault;
	enum cue cue;
	uint64_t due; /* a reading of the clock or of a count */
};

struct faults {
	struct fault standing[FAULT_UNPLUG + 1]; /* by kind; text is empty unless it is in force */
	struct waiting_fault waiting[MAX_FAULTS];
	unsigned int waiting_count;
	uint64_t requests;
	uint64_t allocations;
	uint64_t random;
	bool link_was_down;
	struct timer timer;
	struct extension extension;
};

static inline bool fault_stands(const struct faults *faults, enum fault_kind kind)
{
	return faults->standing[kind].text[0];
}

/* Whether a fault keeps all traffic from entering or leaving @node. */
static inline bool faults_cut_port(const struct node *node)
{
	return unlikely(node->faults) &&
	       (fault_stands(node->faults, FAULT_PORT) || fault_stands(node->faults, FAULT_UNPLUG));
}

/* faults.c */
/* Sets those of the environment. Returns 0 or a negative errno. */
int faults_open(struct node *node);
/* Sets all of @text, or none of it and returns false with @complaint. */
bool faults_set(struct node *node, const char *text, struct anyverbs_text *complaint);
/*
 * For the node of QP 1, which takes no faults from then on. It stands for the kernel, and the
 * connection manager follows the state of the program's own context.
 */
void faults_lift(struct node *node);
/* Those that are in force or waiting, with commas between. */
void faults_describe(const struct node *node, char *text, size_t size);
/* The next three need node->faults. This one returns 0, or -ENOMEM with a reason. */
int faults_count_allocation(struct node *node);
/* A request is about to leave for the first time. Returns whether @doom is for it. */
bool faults_count_request(struct qp *qp, const struct send_wqe *wqe, struct fault *doom);

/* intercept.c */
enum interception {
	REQUEST_PASSES,
	REQUEST_TAKEN, /* the queue has changed, and wants another look */
	REQUEST_WAITS,
};

/* For the request at sq.next, before each attempt to send it. */
enum interception faults_intercept(struct qp *qp, struct send_wqe *wqe);

#endif
