/* SPDX-License-Identifier: BSD-2-Clause */
/* The kernel's back end's part of each object, and what its files share. */
#ifndef LIBRDMACM_KERNEL_KERNEL_H
#define LIBRDMACM_KERNEL_KERNEL_H

#include "librdmacm/cm.h"
#include "librdmacm/kernel/relay.h"
#include "librdmacm/loop.h"

extern const struct cm_backend kernel_backend;

/* libibverbs exports these for us, and declares them in no installed header. */
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, struct ib_user_path_rec *from);

struct kernel_channel {
	struct cm_channel *channel;
	/*
	 * Of the node, or if a lender holds that, of the socket of its events. The loop has it,
	 * unless it is the channel's own descriptor.
	 */
	struct watch watch;
	struct relay_channel relay;
	bool waking; /* see kernel_set_readable() */
	uint32_t wake_handle;
};

/* A handle is the kernel's name for it. */
struct kernel_id {
	uint32_t handle;
	uint32_t events; /* how many have come from the kernel, under the lock */
	struct relay_id relayed;
};

struct kernel_group {
	uint32_t handle;
	uint32_t events;
};

static inline struct kernel_channel *to_kernel_channel(const struct cm_channel *channel)
{
	return channel->priv[CM_BACKEND_KERNEL];
}

static inline struct kernel_id *to_kernel_id(const struct cm_id *id)
{
	return id->priv[CM_BACKEND_KERNEL];
}

static inline struct kernel_group *to_kernel_group(struct cm_group *group)
{
	return (void *)group->priv;
}

static inline struct kernel_channel *channel_of(const struct cm_id *id)
{
	return to_kernel_channel(to_channel(id->public.channel));
}

static inline uint32_t handle_of(const struct cm_id *id)
{
	return to_kernel_id(id)->handle;
}

#define SUBMIT(channel, name, body, reply_size)                                         \
	({                                                                              \
		_Static_assert(sizeof(body) <= sizeof(struct ucma_accept), "too long"); \
		ucma_submit(channel, RDMA_USER_CM_CMD_##name, &(body), sizeof(body),    \
			    (reply_size));                                              \
	})

/* NULL unless a lender holds @id. */
static inline struct relay_id *relayed(const struct cm_id *id)
{
	return channel_of(id)->relay.session ? &to_kernel_id(id)->relayed : NULL;
}

/* channel.c */

/* A reply comes through a pointer in @body. Callers zero it, for an older kernel and valgrind. */
int ucma_submit(const struct kernel_channel *channel, uint32_t command, const void *body,
		size_t size, size_t reply_size);

/* Makes an id whose events carry @subject. */
int ucma_create(const struct kernel_channel *channel, const void *subject,
		enum rdma_port_space space, enum ibv_qp_type type, uint32_t *handle);

/* DESTROY_ID or LEAVE_MCAST. Returns how many events of @handle the kernel has given out. */
uint32_t ucma_destroy(const struct kernel_channel *channel, uint32_t operation, uint32_t handle);

/* Moves the id of @handle. */
int ucma_migrate(const struct kernel_channel *from, const struct kernel_channel *to,
		 uint32_t handle);

int kernel_open_channel(struct cm_channel *channel, bool has_devices);
void kernel_close_channel(struct cm_channel *channel);

/* event.c */

bool kernel_has_event(const struct cm_channel *channel);
int kernel_fetch_event(struct cm_channel *channel, struct cm_event **event);
int kernel_wait_event(struct cm_channel *channel, struct cm_event **event);
int kernel_set_readable(struct cm_channel *channel, bool readable);

/*
 * Under the lock. The kernel drops or moves the events of what is destroyed or migrated, but
 * some may be on their way from a lender. In the channel's queue, the front does the same to them.
 */
void kernel_queue_relayed_events(const struct cm_id *id);

#endif
