/* SPDX-License-Identifier: BSD-2-Clause */
/* A channel of /dev/infiniband/rdma_cm that a lender holds for us. See util/lend_cm.h. */
#ifndef LIBRDMACM_RELAY_H
#define LIBRDMACM_RELAY_H

#include "kernel-headers/ucma.h"
#include "util/lend_cm.h"
#include "util/list.h"

struct cm_channel;

struct relay_channel {
	struct relay_session *session; /* NULL if the channel is not relayed */
	uint32_t number;
	struct list ids;    /* under cm_lock() */
	_Atomic bool ended; /* the lender has gone, and the ids have been told */
};

/* Under cm_lock(). */
struct relay_id {
	struct list node;
	struct cm_id *id;
	bool has_options;
	struct lend_cm_snapshot snapshot; /* of its latest event */
};

/* Whether this process borrows its devices. */
bool relay_is_wanted(void);
void relay_after_fork(void);

/* Returns the socket of its events, which the caller closes. A failure has a cause. */
int relay_open(struct relay_channel *channel);
void relay_close(struct relay_channel *channel);

/* As a write() of the command to the kernel, which would follow the pointers in @body. */
int relay_submit(const struct relay_channel *channel, uint32_t command, const void *body,
		 size_t size, size_t response_size);

/* Returns when each relay_submit() that has sent its command has stored its response. */
void relay_await_replies(void);

/* Each gives the answer in the id's snapshot, if that has one. */
bool relay_recall_route(const struct relay_id *entry, struct ucma_route *route);
bool relay_recall_qp_attr(const struct relay_id *entry, uint32_t qp_state,
			  struct ib_uverbs_qp_attr *attr);
/* Before a @command that changes the attributes of the id's QP, or must see them as they are. */
void relay_outdate(struct relay_id *entry, uint32_t command);

/* The rest are called under cm_lock(). */

/* Makes @id one that is told when the lender goes. list_remove() of @entry undoes that. */
void relay_add_id(struct relay_channel *channel, struct relay_id *entry, struct cm_id *id);

/* As GET_EVENT, on the @socket of @channel, which belongs to @owner. */
int relay_get_event(struct cm_channel *owner, struct relay_channel *channel, int socket,
		    struct lend_cm_event *event);

#endif
