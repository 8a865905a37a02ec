/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The objects of the connection manager's front, and the functions that it and the back ends use.
 * A function that can fail returns a negative errno. An export converts that with cm_result().
 */
#ifndef LIBRDMACM_CM_H
#define LIBRDMACM_CM_H

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/anyverbs.h>
#include <rdma/rdma_cma.h>

#include "librdmacm/backend.h"
#include "util/hash.h"
#include "util/list.h"

/* Opened when an id first needs it, and never closed: programs keep objects on it between ids. */
struct cm_device {
	struct list node;
	const struct cm_backend *backend;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd;
	__be64 guid;
	int index;	      /* the kernel's, or -1 */
	_Atomic bool removed; /* set by its back end; the device may then be opened anew */
	_Atomic bool lacks_ece;
	uint8_t port_count;
	uint8_t max_responder_resources;
	uint8_t max_initiator_depth;
};

/* Its descriptor is readable while an event waits, in @queue or in a back end. */
struct cm_channel {
	struct rdma_event_channel public;
	struct list queue;
	const struct cm_backend *owner; /* of the descriptor; if NULL, that is an eventfd */
	bool readable;			/* the eventfd is */
	sem_t wake;			/* where threads wait for that */
	unsigned int backends;
	unsigned int with_devices;
	void *priv[CM_BACKENDS];
	unsigned int users; /* the program, ids, and threads that wait */
	unsigned int generation;
};

/* The last call that the program has made, whether or not its event has come. */
enum cm_id_state {
	ID_IDLE,
	ID_BOUND,
	ID_LISTENING,
	ID_ADDR_QUERY,
	ID_ROUTE_QUERY,
	ID_CONNECTING,
	ID_REQ_RECEIVED, /* made for a connection request */
};

struct cm_id {
	struct rdma_cm_id public;
	/* All of the channel's until an address chooses one, and for good on a wildcard. */
	unsigned int backends;
	const struct cm_backend *backend; /* the last of them */
	void *priv[CM_BACKENDS];

	struct cm_device *device;
	struct list queued;  /* its events in the channel's queue */
	struct list unacked; /* those that the program has fetched */
	bool closing;	     /* no more are handed out */
	struct list groups;
	_Atomic enum cm_id_state state;
	unsigned int generation;
	bool synchronous;
	bool srq_owns_cq;
	_Atomic bool ended; /* the connection's last event was fetched */

	/* What the connection request asked of this side. */
	uint8_t responder_resources;
	uint8_t initiator_depth;
	struct ibv_ece local_ece;
	struct ibv_ece remote_ece;
	struct ibv_sa_path_rec paths[2];

	struct ibv_qp_init_attr *request_qp; /* of a listening endpoint, for each new id */
	void *connect_data;		     /* ai_connect, which precedes the private data */
	size_t connect_data_length;
	struct cm_lookup *lookup;
};

struct cm_group {
	struct list node;
	struct cm_id *id;
	bool closing; /* as an id's */
	union address address;
	void *context;
	bool send_only;
	bool attached;
	union ibv_gid gid;
	uint16_t lid;
	_Alignas(max_align_t) char priv[];
};

struct cm_event {
	struct rdma_cm_event public;
	struct list node;
	struct list owner_node;
	struct hash_node address_node;
	struct cm_id *owner;	/* whose destruction waits for it: for a request, the listener */
	struct cm_group *group; /* of a join */
	const char *cause;	/* what the back end knows beyond the status, or NULL */
	struct ibv_ece ece;
	uint8_t private_data[UINT8_MAX + 1];
};

static inline struct cm_id *to_id(struct rdma_cm_id *id)
{
	return (struct cm_id *)id;
}

static inline struct cm_channel *to_channel(struct rdma_event_channel *channel)
{
	return (struct cm_channel *)channel;
}

static inline struct cm_event *to_event(struct rdma_cm_event *event)
{
	return (struct cm_event *)event;
}

static inline bool id_is_datagram(const struct cm_id *id)
{
	return id->public.qp_type == IBV_QPT_UD;
}

/* What an export returns for @error: 0, or -1 with errno set. */
static inline int cm_result(int error)
{
	if (!error)
		return 0;
	errno = -error;
	return -1;
}

/* process.c */

/* Counts the forks between the first process and this one. */
extern unsigned int cm_generation;

/*
 * One lock guards queues, counts of events and the whole software back end. Nothing under it waits,
 * its only verbs are a software device's, and its holder cannot be cancelled.
 */
void cm_lock(void);
void cm_unlock(void);
/*
 * Before the first use of the lock, and after providers have loaded: fork() then takes our lock
 * before theirs, as we do.
 */
void cm_register_atfork(void);

/* Whether this thread holds the lock or is about to, which a signal handler may find. */
bool cm_is_locked_here(void);

/*
 * Under the lock, which a wait lets go. The second is a cancellation point, and gives false once
 * @deadline, which may be NULL, has passed. A thread that is cancelled there has the lock.
 */
void cm_wait(void);
bool cm_wait_cancellable(const struct timespec *deadline);
void cm_wake_waiters(void);

/* Names the call that the reasons of this thread now belong to. */
void cm_enter(const char *verb);
const char *cm_current_verb(void);

/* The same, and refuses an id that is NULL or belongs to the parent process. */
int cm_enter_id(const char *verb, struct rdma_cm_id *id);

/* Leaves a reason, and returns the negative of @error, which is positive. */
int cm_fail(int error, const char *format, ...) PRINTF(2, 3) __attribute__((cold));

/*
 * For a back end that knows more than its errno: if this call fails with @error, which is positive,
 * its reason ends in @cause. Returns the negative of @error.
 */
int cm_set_cause(int error, const char *cause) __attribute__((cold));

/* As cm_fail(), for a negative @error, where there is no more to say than which @action failed. */
int cm_fail_action(int error, const char *action) __attribute__((cold));

/* The same for the positive @error of a verb, which has left its own reason. */
int cm_fail_verb(int error) __attribute__((cold));

/* device.c */

/* Gives the set of back ends that have devices. Fails, with a reason, if it is empty. */
int cm_devices_present(unsigned int *backends);

/* Both give the device that is open already, if there is one. A negative @index is none. */
int cm_device_open(struct ibv_device *listed, struct cm_device **device);
int cm_device_find(const struct cm_backend *backend, int index, __be64 guid,
		   struct cm_device **device);

/* Gives the contexts of all devices that can be opened, and a NULL. Returns their number. */
int cm_devices_open_all(struct ibv_context ***contexts);
int cm_device_xrcd(struct cm_device *device, struct ibv_xrcd **xrcd);
int cm_device_attach(struct cm_id *id, struct cm_device *device, uint8_t port);

/* ack.c */

/* Under the lock: makes @event unacknowledged. */
void cm_event_hand_out(struct cm_event *event);

/* Frees the unacknowledged event at @address. False if there is none, or none of that @owner. */
bool cm_event_ack(struct rdma_cm_event *address, const struct cm_id *owner);

/*
 * Waits until the events of @id, or only those of its @group, are acknowledged. Sets *@closing
 * first, unless that is NULL. If it has to wait it is a cancellation point, which clears it again.
 */
void cm_await_acks(const struct cm_id *id, const struct cm_group *group, bool *closing);

/* channel.c */

int cm_channel_create(struct cm_channel **channel);
int cm_channel_check(const struct cm_channel *channel);
void cm_channel_release(struct cm_channel *channel);

/* Waits for an event, which is then counted as unacknowledged. */
int cm_channel_get_event(struct cm_channel *channel, struct cm_event **event);

/* Moves @id and its waiting events to @channel. */
int cm_channel_move_id(struct cm_channel *channel, struct cm_id *id);

/* Throws away the waiting events of @id, or only those of its @group. */
void cm_channel_purge(struct cm_id *id, const struct cm_group *group);

/* NULL if memory has run out. */
struct cm_event *cm_event_new(struct cm_id *id, enum rdma_cm_event_type type, int status);

/* Under the lock. The second gives the event up if the channel cannot be made readable. */
void cm_event_post(struct cm_event *event);
int cm_event_post_or_free(struct cm_event *event);

/* Under the lock: makes the descriptor show whether an event waits. */
int cm_channel_update(struct cm_channel *channel);

/* Takes the lock: queues an event that carries nothing. */
int cm_event_raise(struct cm_id *id, enum rdma_cm_event_type type, int status, const char *cause);

/* event.c */

/* Makes the reason that this thread has just left the cause of @event, in place of private data. */
void cm_event_set_last_error(struct cm_event *event);

/* Finishes a call on a synchronous id: waits for its event, and turns that into a result. */
int cm_complete(struct cm_id *id);
void cm_drop_last_event(struct cm_id *id);

/* id.c */

int cm_id_create(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		 enum rdma_port_space space, enum ibv_qp_type type);
void cm_id_destroy(struct cm_id *id);
int cm_id_migrate(struct cm_id *id, struct cm_channel *channel);
int cm_id_set_option(struct cm_id *id, int level, int name, const void *value, size_t size);

/*
 * Under the lock: the event for a request to @listener, with a new id that @backend then fills.
 * NULL if memory has run out.
 */
struct cm_event *cm_request_new(struct cm_id *listener, const struct cm_backend *backend);

/* Leaves the id to @backend alone. */
void cm_id_choose(struct cm_id *id, const struct cm_backend *backend);

/* Moves the id from state @from to @to, or fails, saying that the call @needs something else. */
int cm_id_change_state(struct cm_id *id, enum cm_id_state from, enum cm_id_state to,
		       const char *needs);
int cm_id_wrong_state(const struct cm_id *id, const char *needs);
int cm_id_need_device(const struct cm_id *id);

/* route.c */

int cm_bind_addr(struct cm_id *id, const struct sockaddr *address);
int cm_resolve_addr(struct cm_id *id, const struct sockaddr *source,
		    const struct sockaddr *destination, int timeout_ms);
int cm_resolve_route(struct cm_id *id, int timeout_ms);

/* qp.c */

int cm_qp_create(struct cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attributes);

/* Takes the id's QP to RTS. @param, if any, has the numbers of reads that this side will state. */
int cm_qp_connect(struct cm_id *id, const struct rdma_conn_param *param);
int cm_qp_stop(struct cm_id *id);

/* multicast.c */

int cm_group_joined(struct cm_event *event);
void cm_groups_detach(struct cm_id *id);
void cm_groups_free(struct cm_id *id);

/* addrinfo.c, lookup.c */

/* Adds an entry like @hints to the end of @list. Either address may be NULL. */
int cm_addrinfo_append(struct rdma_addrinfo **list, const struct rdma_addrinfo *hints,
		       const union address *source, const union address *destination);
int cm_addrinfo_check(const char *node, const char *service, const struct rdma_addrinfo *hints);

/* Leaves no reason, but the resolver's EAI_* code in *@eai_code. */
int cm_addrinfo_resolve(const char *node, const char *service, const struct rdma_addrinfo *hints,
			struct rdma_addrinfo **result, int *eai_code);

/* Asks the subnet administrator of each InfiniBand port in turn, until one knows @service. */
int cm_lookup_on_any_port(const char *service, const struct rdma_addrinfo *hints,
			  struct rdma_addrinfo **result);
int cm_lookup_complete(struct cm_event *event);
void cm_lookup_cancel(struct cm_id *id);

#endif
