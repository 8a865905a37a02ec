/* SPDX-License-Identifier: BSD-2-Clause */
/* Reaching this user's open contexts of soft0, in this network namespace or on every host. */
#ifndef TOOLS_ANYVERBS_CONTEXTS_H
#define TOOLS_ANYVERBS_CONTEXTS_H

#include <sys/types.h>

#include "providers/soft/abi/control.h"

#include "hosts/hosts.h"

struct context {
	unsigned int host; /* 0 outside anyverbs run --hosts */
	uint32_t number;
	pid_t pid;
	const char *trouble; /* why it has not answered, or NULL */
	struct context_summary summary;
	struct qp_summary *qps; /* in order of their numbers */
	size_t qp_count;
};

struct snapshot {
	struct context *contexts; /* in order of their hosts and process ids */
	size_t count;
	double seconds; /* as seconds_now() had it */
};

/*
 * Of the process @only, or with 0 of all, on @hosts, or with NULL on any. No process can make this
 * wait for long.
 */
struct snapshot snapshot_take(pid_t only, const struct host_set *hosts);
/* Where that looks, such as "in this network namespace". */
const char *snapshot_scope(void);
void snapshot_free(struct snapshot *snapshot);

/* Returns NULL once @context has the faults, or else why not, until the next call. */
const char *context_send_faults(const struct context *context, enum control_command command,
				const char *setting);

/* NULL if there is none. */
const struct qp_summary *context_find_qp(const struct context *context, uint32_t number);

double seconds_now(void);

/* A process id, or 0 if @text is none. */
pid_t parse_pid(const char *text);

#endif
