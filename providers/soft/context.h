/* SPDX-License-Identifier: BSD-2-Clause */
/* An open context: its adapter, its links, its quotas, and its life through fork() and exit(). */
#ifndef SOFT_CONTEXT_H
#define SOFT_CONTEXT_H

#include "providers/soft/abi/control.h"
#include "providers/soft/faults/faults.h"
#include "providers/soft/memory/keys.h"
#include "providers/soft/verbs/placement.h"
#include "providers/soft/verbs/qp_number.h"

/* Objects whose number ibv_query_device() limits. */
enum quota {
	QUOTA_PD,
	QUOTA_KEY,
	QUOTA_CQ,
	QUOTA_QP,
	QUOTA_SRQ,
	QUOTA_AH,
	QUOTAS
};

struct context;

/* What a context does for the checker, a layer above it. The first two exclude fork(). */
struct checker_ops {
	/* Sets context->checker if checking is on. The others are called only then. */
	int (*open)(struct context *context);
	void (*close)(struct context *context);
	/* Under @lane: the process is exiting. */
	void (*exit)(struct context *context, struct lane *lane);
	/* Only our threads are left. */
	void (*stop_threads)(void);
};

/* All of it is used with all lanes locked. */
struct context {
	struct hca hca;
	struct key_table keys;
	struct faults faults;
	struct placement placement;
	struct control *control;
	struct checker *checker;
	const struct checker_ops *checker_ops;
	struct port_counters *counters; /* for each port */
	struct list xrcds;
	pthread_t opener;
	struct timer last_thread_check; /* pending once the opener has ended */
	bool failed;			/* since its lanes are lost */
	bool locked_for_fork;		/* under contexts_lock */
	struct list member;		/* of the process's contexts */
	uint32_t counts[QUOTAS];
	struct qp_numbers qp_numbers;
	uint32_t last_pd;
	uint64_t device_memory;
	struct traffic destroyed_qps;
};

static inline struct context *to_context(struct ibv_context *context)
{
	return (struct context *)context;
}

static inline struct context *context_of(struct hca *hca)
{
	return container_of(hca, struct context, hca);
}

/* For struct anyverbs_ops. */
int context_open(struct ibv_context *ibv, const struct checker_ops *checker_ops);
void context_close(struct ibv_context *ibv);

/* Returns 0 or a negative errno. */
int quota_take(struct hca *hca, enum quota quota);

static inline void quota_put(struct hca *hca, enum quota quota)
{
	context_of(hca)->counts[quota]--;
}

/*
 * Waits until no peer is copying by itself with @rkey or, if that is 0, through the QP @qp_num.
 * It unlocks meanwhile. @verb is for saying who waits.
 */
void context_wait_for_peers(struct hca *hca, uint32_t qp_num, uint32_t rkey, const char *verb);

#endif
