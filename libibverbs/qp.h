/* SPDX-License-Identifier: BSD-2-Clause */
/* What the core keeps about a queue pair. */
#ifndef LIBIBVERBS_QP_H
#define LIBIBVERBS_QP_H

#include "libibverbs/core.h"

struct hidden_qp {
	struct change_lock change_lock; /* serialises modify, query, attach and detach */
	void *groups; /* a tsearch() tree of multicast groups; under change_lock */
	bool extended;
	int sq_sig_all;

	/* Under state_lock; attr is written with change_lock held too. */
	uint32_t number;	 /* its key in qps_by_number */
	struct ibv_qp_attr attr; /* what the program last set */
	char *error;		 /* why it last completed a request in error */

	struct object object;
};

static inline struct hidden_qp *to_hidden_qp(const struct ibv_qp *qp)
{
	return container_of(to_object(qp), struct hidden_qp, object);
}

static inline const char *qp_state_name(enum ibv_qp_state state)
{
	return anyverbs_name(ANYVERBS_NAMES_QP_STATE, state);
}

static inline const char *qp_type_name(enum ibv_qp_type type)
{
	return anyverbs_name(ANYVERBS_NAMES_QP_TYPE, type);
}

/* qp.c */

int qp_check_type(enum ibv_qp_type type);
int qp_check_cap(struct ibv_context *context, const struct ibv_qp_cap *cap);

/* completion.c: under state_lock, these keep a QP where a failed completion can find it. */

void qp_number_add(struct ibv_qp *qp);
void qp_number_remove(struct ibv_qp *qp);

/* qp_modify.c */

/* Gives a reason to the kernel's @error, if that is about privilege or the route. */
void qp_explain_error(struct ibv_context *context, const struct ibv_qp_attr *attr, int mask,
		      int error);

/* qp_rules.c */

/* Takes out the bits that a QP of this type accepts and has no use for. */
int qp_useful_mask(enum ibv_qp_type type, int mask);
/* Whether @mask suits the move from attr->cur_qp_state to attr->qp_state. */
int qp_check_transition(const struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
/* Whether the values that @mask selects suit the device. @port is the QP's so far, or 0. */
int qp_check_values(struct ibv_context *context, uint8_t port, const struct ibv_qp_attr *attr,
		    int mask);
/* Copies the fields that @mask selects. */
void qp_attr_merge(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask);
void qp_attr_trace(const struct ibv_qp_attr *attr, int mask);

/* mcast.c */

int mcast_check(const struct ibv_qp *qp, const union ibv_gid *gid);
int mcast_fail_detached(const struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
/* Before a destroy: EBUSY while the QP is in a group, unless its device is closed or gone. */
int qp_leave_groups(struct ibv_qp *qp);

#endif
