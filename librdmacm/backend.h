/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The table through which the front of the connection manager reaches a back end.
 *
 * The front checks arguments and the order of calls, moves QPs, and gives the reasons. A back end
 * returns a bare negative errno, the one that the kernel would give.
 *
 * Once a back end has started something, its event can reach another thread, which may destroy the
 * id. So a call sets the id's fields first, and afterwards touches only a synchronous id.
 */
#ifndef LIBRDMACM_BACKEND_H
#define LIBRDMACM_BACKEND_H

#include <rdma/rdma_cma.h>

#include "librdmacm/address.h"

struct cm_channel;
struct cm_event;
struct cm_group;
struct cm_id;

/*
 * In order of precedence: a local address goes to the first that has it, or else to the last.
 * A wildcard goes to all, from last to first, so the first never has a step to undo.
 */
enum cm_backend_index {
	CM_BACKEND_KERNEL,
	CM_BACKEND_SOFT,
	CM_BACKENDS
};

struct cm_backend {
	enum cm_backend_index index;
	/* The front allocates these, zeroed, as priv[index] of an id and priv of a group. */
	size_t id_size;
	size_t group_size;

	bool (*owns_device)(struct ibv_device *device);
	/* Optional. In a forked child: lets go of what belongs to the parent. */
	void (*after_fork)(void);

	/*
	 * May set the channel's priv[index]. If it finds the channel with no other back end, it may
	 * make itself the owner, and set public.fd. With @has_devices, a failure leaves
	 * a reason.
	 */
	int (*open_channel)(struct cm_channel *channel, bool has_devices);
	void (*close_channel)(struct cm_channel *channel); /* optional */
	/*
	 * Optional as a pair, and under the lock: for events that wait in the back end. When one
	 * comes, it calls cm_channel_update(), unless it owns the channel. The second gives -EAGAIN
	 * if there is none. It may succeed and give no @event.
	 */
	bool (*has_event)(const struct cm_channel *channel);
	int (*fetch_event)(struct cm_channel *channel, struct cm_event **event);
	/*
	 * Of an owner, under the lock. The first is as fetch_event(), but lets go of the lock and
	 * waits, unless public.fd has O_NONBLOCK. If it is cancelled, it posts what it had got. The
	 * second says whether the channel's queue has events, which must end such a wait.
	 */
	int (*wait_event)(struct cm_channel *channel, struct cm_event **event);
	int (*set_readable)(struct cm_channel *channel, bool readable);
	/* Optional, under the lock. A request to @listener has left the channel's queue. */
	void (*request_dequeued)(struct cm_id *listener);

	/* Not called for the id of a request, which the back end has filled already. */
	int (*create_id)(struct cm_id *id);
	void (*destroy_id)(struct cm_id *id);
	/* Optional, under the lock. The id is about to move to @channel. */
	int (*migrate_id)(struct cm_id *id, struct cm_channel *channel);
	int (*set_option)(struct cm_id *id, int level, int name, const void *value, size_t size);

	/* Of all but the last back end. */
	bool (*has_address)(const struct cm_id *id, const union address *local);
	int (*bind)(struct cm_id *id, const union address *address);
	int (*listen)(struct cm_id *id, int backlog);
	/* Of all but the first. They undo the two above, when another back end has refused. */
	void (*unbind)(struct cm_id *id);
	void (*unlisten)(struct cm_id *id);

	/* @source may be AF_UNSPEC. */
	int (*resolve_address)(struct cm_id *id, const union address *source,
			       const union address *destination, int timeout_ms);
	int (*resolve_route)(struct cm_id *id, int timeout_ms);
	/* Brings the id's route, device and port up to date. */
	int (*query)(struct cm_id *id);
	int (*qp_attributes)(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask);
	/* Optional. Makes the above answer as of now, and not as of the id's latest event. */
	void (*forget_qp_attributes)(struct cm_id *id);

	int (*connect)(struct cm_id *id, const struct rdma_conn_param *param);
	/* With no @param, this is the active side sending its RTU. */
	int (*accept)(struct cm_id *id, const struct rdma_conn_param *param);
	int (*reject)(struct cm_id *id, uint8_t reason, const void *data, uint8_t length);
	int (*notify)(struct cm_id *id, enum ibv_event_type event);
	int (*disconnect)(struct cm_id *id);

	int (*join)(struct cm_group *group);
	void (*leave)(struct cm_group *group); /* optional */

	/* Optional, as a pair. Ask the subnet administrator, and fetch its records. */
	int (*resolve_service)(struct cm_id *id, const char *service);
	int (*query_services)(struct cm_id *id, const struct rdma_addrinfo *hints,
			      struct rdma_addrinfo **list);
};

extern const struct cm_backend *const cm_backends[CM_BACKENDS];

/* A set of back ends is a bit mask. */
#define CM_ALL_BACKENDS ((1U << CM_BACKENDS) - 1)

static inline unsigned int cm_backend_bit(const struct cm_backend *backend)
{
	return 1U << backend->index;
}

/* These two give NULL for the empty set. */
static inline const struct cm_backend *cm_backend_first(unsigned int set)
{
	return set ? cm_backends[__builtin_ctz(set)] : NULL;
}

static inline const struct cm_backend *cm_backend_last(unsigned int set)
{
	return set ? cm_backends[31 - __builtin_clz(set)] : NULL;
}

/* From last to first. @set is read once. */
#define for_each_backend(backend, set)                                         \
	for (unsigned int left_ = (set); ((backend) = cm_backend_last(left_)); \
	     left_ &= ~cm_backend_bit(backend))

#endif
