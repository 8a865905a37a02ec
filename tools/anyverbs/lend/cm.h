/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker that relays the connection manager for one process. All state is that process's. */
#ifndef TOOLS_ANYVERBS_LEND_CM_H
#define TOOLS_ANYVERBS_LEND_CM_H

#include "kernel-headers/ucma.h"
#include "util/lend_cm.h"
#include "util/list.h"

#include "lend.h"

struct relay_channel {
	int kernel;
	int events;   /* our end of its event socket, or -1 once the lender has gone */
	bool blocked; /* that socket is full, so events stay in the kernel */
	struct list ids;
};

/* An id or a multicast group. The kernel numbers them apart. */
struct relay_id {
	uint32_t handle;
	bool is_group;
	bool on_lent_device;
	bool listening;
	bool connected;
	struct relay_channel *channel; /* of an id */
	struct relay_id *owner;	       /* of a group */
	struct list node;	       /* in its channel's ids, or its owner's groups */
	struct list groups;
};

/* cm_id.c */

/* Writes a command to the kernel. Returns 0 or a negative errno. */
int ucma_write(const struct relay_channel *channel, uint32_t command, const void *body, size_t size,
	       size_t response_size);
/* Destroys what the kernel calls @handle, by DESTROY_ID or LEAVE_MCAST. */
void ucma_destroy(const struct relay_channel *channel, uint32_t command, uint32_t handle);

bool relay_ids_are_full(void);
/* Records a new id, or with @owner a group. If that cannot be, destroys it and returns NULL. */
struct relay_id *relay_id_add(struct relay_channel *channel, struct relay_id *owner,
			      uint32_t handle);
/* NULL unless it is this borrower's, and on @channel if that is given. */
struct relay_id *relay_id_find(const struct relay_channel *channel, bool is_group, uint32_t handle);
/* For one that the kernel no longer has. */
void relay_id_forget(struct relay_id *id);
void relay_id_destroy(struct relay_id *id);

int ucma_query_route(const struct relay_channel *channel, uint32_t handle,
		     struct ucma_route *route);

/* Without --device, every id counts as on a lent device. */
enum id_device {
	ON_NO_DEVICE,
	ON_LENT_DEVICE,
	ON_OTHER_DEVICE,
};

enum id_device relay_id_device(struct relay_id *id);
/* Whether a bind to @address would put an id on a device that is not lent. */
bool address_is_withheld(const struct relay_channel *channel,
			 const struct __kernel_sockaddr_storage *address);

/* cm_event.c */

/* Sends the borrower the kernel's next event on @channel, whose socket has room. */
void relay_event(struct relay_channel *channel);

/* cm_command.c */

/* Checks, runs and answers the command in @request, of which header.in bytes have come. */
void relay_command(int connection, struct relay_channel *channel,
		   const struct lend_cm_request *request, bool lender_gone);

#endif
