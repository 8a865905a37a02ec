/* SPDX-License-Identifier: BSD-2-Clause */
/* What the core keeps about a queue pair. */
#ifndef LIBIBVERBS_QP_H
#define LIBIBVERBS_QP_H

#include "libibverbs/core.h"

struct hidden_qp {
	pthread_mutex_t change_lock; /* serialises modify, query, attach and detach */
	struct list groups;	     /* multicast; under change_lock */
	bool extended;
	int sq_sig_all;

	/* Under state_lock; attr is written with change_lock held too. */
	struct list by_number;
	struct ibv_qp_attr attr; /* what the program last set */
	char *error;		 /* why it last completed a request in error */

	struct object object;
};

static inline struct hidden_qp *to_hidden_qp(const struct ibv_qp *qp)
{
	return container_of(to_object(qp), struct hidden_qp, object);
}

static inline struct list *qp_bucket(struct ibv_context *context, uint32_t qp_num)
{
	return &to_context(context)->qps_by_number[qp_num % QP_BUCKETS];
}

static inline const char *qp_state_name(enum ibv_qp_state state)
{
	return anyverbs_name(ANYVERBS_NAMES_QP_STATE, state);
}

static inline const char *qp_type_name(enum ibv_qp_type type)
{
	return anyverbs_name(ANYVERBS_NAMES_QP_TYPE, type);
}

/* qp_rules.c */

/* Takes out the bits that a QP of this type accepts and has no use for. */
int qp_useful_mask(enum ibv_qp_type type, int mask);
/* Whether @mask suits the move from attr->cur_qp_state to attr->qp_state. */
int qp_check_transition(const struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
/* Whether the values that @mask selects suit the device. */
int qp_check_values(const struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
/* Copies the fields that @mask selects. */
void qp_attr_merge(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask);
void qp_attr_trace(const struct ibv_qp_attr *attr, int mask);

/* mcast.c */

/* Before a destroy: EBUSY while the QP is in a group, unless its device is closed or gone. */
int qp_leave_groups(struct ibv_qp *qp);

#endif
