/* SPDX-License-Identifier: BSD-2-Clause */
/* Reaching this user's open contexts of soft0, in this network namespace. */
#ifndef TOOLS_ANYVERBS_CONTEXTS_H
#define TOOLS_ANYVERBS_CONTEXTS_H

#include <sys/types.h>

#include "providers/soft/control/protocol.h"

struct context {
	uint32_t number;
	pid_t pid;
	const char *trouble; /* why it has not answered, or NULL */
	struct node_summary node;
	struct qp_summary *qps; /* in order of their numbers */
	size_t qp_count;
};

struct census {
	struct context *contexts; /* in order of their process ids */
	size_t count;
	double seconds; /* as seconds_now() had it */
};

/* Of the process @only, or with 0 of all. No process can make this wait for long. */
struct census census_take(pid_t only);
void census_free(struct census *census);

/* Returns NULL once @context has the faults, or else why not, until the next call. */
const char *context_set_faults(const struct context *context, const char *setting);

/* NULL if there is none. */
const struct qp_summary *context_find_qp(const struct context *context, uint32_t number);

double seconds_now(void);

/* A process id, or 0 if @text is none. */
pid_t parse_pid(const char *text);

#endif
