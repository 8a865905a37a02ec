/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the front of the connection manager and its two back ends share.
 *
 * The front checks arguments and the order of calls, moves QPs, and words every reason. A back end
 * returns a bare negative errno, the one that the kernel would give.
 *
 * Once a back end has started something, its event can reach another thread, which may destroy the
 * id. So a call sets the id's fields first, and afterwards touches only a synchronous id.
 */
#ifndef LIBRDMACM_CM_H
#define LIBRDMACM_CM_H

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/anyverbs.h>
#include <rdma/rdma_cma.h>

#include "librdmacm/address.h"
#include "util/list.h"

/* Opened when an id first needs it, and never closed: programs keep objects on it between ids. */
struct cm_device {
	struct list node;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd;
	__be64 guid;
	int index;     /* the kernel's, or -1 */
	int gid_count; /* of a software device's one port */
	bool software;
	_Atomic bool removed; /* a software device that was unplugged; the next id opens it anew */
	_Atomic bool lacks_ece;
	uint8_t max_responder_resources;
	uint8_t max_initiator_depth;
};

/*
 * The program's descriptor is the bell, an eventfd that is readable while the queue has events.
 * Where the kernel takes part it is an epoll set of the bell and the kernel's descriptor.
 */
struct cm_channel {
	struct rdma_event_channel public;
	struct list queue;
	int bell;
	int kernel; /* or -1 */
	bool software;
	unsigned int users; /* the program, ids, and threads that wait */
	unsigned int generation;
};

/* Of something that has events: an id or a multicast group. */
struct cm_tally {
	unsigned int unacknowledged;
	bool closing; /* no more are handed out */
};

enum cm_stage {
	STAGE_IDLE,
	STAGE_BOUND,
	STAGE_LISTENING,
	STAGE_ADDRESS,
	STAGE_ROUTE,
	STAGE_CONNECTING, /* rdma_connect() was called */
	STAGE_REQUESTED,  /* born of a connection request */
};

struct cm_id {
	struct rdma_cm_id public;
	/* Both serve the id until an address chooses, and a wildcard listener for good. */
	const struct cm_backend *backend;
	const struct cm_backend *second;
	uint32_t kernel_handle;
	struct soft_id *soft;

	struct cm_device *device;
	struct cm_tally tally;
	struct list groups;
	_Atomic enum cm_stage stage;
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
	void *prefix;			     /* ai_connect */
	size_t prefix_length;
	struct cm_lookup *lookup;
};

struct cm_group {
	struct list node;
	struct cm_id *id;
	struct cm_tally tally;
	union address address;
	void *context;
	uint32_t kernel_handle;
	bool send_only;
	bool attached;
	union ibv_gid gid;
	uint16_t lid;
};

struct cm_event {
	struct rdma_cm_event public;
	struct list node;
	struct cm_id *owner;	/* whose destruction waits for it: for a request, the listener */
	struct cm_group *group; /* of a join */
	const char *cause;	/* what the back end knows beyond the status, or NULL */
	struct ibv_ece ece;
	uint8_t private_data[UINT8_MAX + 1];
};

struct cm_backend {
	int (*open)(struct cm_id *id);
	void (*close)(struct cm_id *id);
	int (*set_option)(struct cm_id *id, int level, int name, const void *value, size_t size);
	int (*bind)(struct cm_id *id, const union address *address);
	/* @source may be AF_UNSPEC. */
	int (*resolve_address)(struct cm_id *id, const union address *source,
			       const union address *destination, int timeout_ms);
	int (*resolve_route)(struct cm_id *id, int timeout_ms);
	/* Brings the id's route, device and port up to date. */
	int (*query)(struct cm_id *id);
	int (*qp_attributes)(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask);
	int (*listen)(struct cm_id *id, int backlog);
	int (*connect)(struct cm_id *id, const struct rdma_conn_param *offer);
	/* With no @offer, this is the connecting side taking the reply. */
	int (*accept)(struct cm_id *id, const struct rdma_conn_param *offer);
	int (*reject)(struct cm_id *id, uint8_t reason, const void *data, uint8_t length);
	int (*notify)(struct cm_id *id, enum ibv_event_type event);
	int (*disconnect)(struct cm_id *id);
	int (*join)(struct cm_group *group);
	void (*leave)(struct cm_group *group); /* optional */
};

extern const struct cm_backend kernel_backend;
extern const struct cm_backend soft_backend;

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

static inline bool id_uses(const struct cm_id *id, const struct cm_backend *backend)
{
	return id->backend == backend || id->second == backend;
}

static inline bool id_is_datagram(const struct cm_id *id)
{
	return id->public.qp_type == IBV_QPT_UD;
}

/* process.c */

/* Counts the forks between the first process and this one. */
extern unsigned int cm_generation;

/*
 * One lock guards queues, tallies and the whole software back end. Nothing under it waits, its only
 * verbs are the software device's, and its holder cannot be cancelled.
 */
void cm_lock(void);
void cm_unlock(void);
/*
 * Before the first use of the lock, and after providers have loaded: fork() then takes our lock
 * before theirs, as we do.
 */
void cm_watch_forks(void);

/* Under the lock, which the wait lets go. To close is to hand out no more events, and wait. */
void cm_tally_await(const struct cm_tally *tally, const char *what, const void *object);
void cm_tally_close(struct cm_tally *tally, const char *what, const void *object);
void cm_tally_acknowledge(struct cm_tally *tally);

/* Starts a detached thread that takes no signal. */
int cm_start_thread(void *(*run)(void *), void *argument);

/* Names the call that the reasons of this thread now belong to. */
void cm_enter(const char *verb);

/* The same, and refuses an id that is NULL or belongs to the parent process. */
int cm_enter_id(const char *verb, struct rdma_cm_id *id);

/* Leaves a reason, sets errno to the positive @error, and returns -1. */
int cm_fail(int error, const char *format, ...) PRINTF(2, 3) __attribute__((cold));

/* The same for a back end's negative @error, where there is no more to say than @action. */
int cm_refused(int error, const char *action) __attribute__((cold));

/* The same for a verb that has failed and left its own reason. */
int cm_verb_failed(int error) __attribute__((cold));

/* device.c */

/* Says whether software devices and kernel devices exist. Fails if neither does. */
int cm_devices_present(bool *software, bool *kernel);

/* These return NULL with errno set. A negative @index means that the kernel gave none. */
struct cm_device *cm_kernel_device(int index, __be64 guid);
struct cm_device *cm_software_device(void);
struct ibv_xrcd *cm_device_xrcd(struct cm_device *device);
int cm_device_attach(struct cm_id *id, struct cm_device *device, uint8_t port);

/* channel.c */

struct cm_channel *cm_channel_create(void);
void cm_channel_release(struct cm_channel *channel);

/* Waits for an event, which is then counted as unacknowledged. Returns NULL with errno set. */
struct cm_event *cm_channel_take(struct cm_channel *channel);

/* Under the lock. */
struct cm_event *cm_event_new(struct cm_id *id, enum rdma_cm_event_type type, int status);
void cm_event_post(struct cm_event *event);

/* Takes the lock: queues an event that carries nothing. */
int cm_event_raise(struct cm_id *id, enum rdma_cm_event_type type, int status, const char *cause);
/* Makes the reason that this thread has just left the cause of @event, in place of private data. */
void cm_event_blame_last_error(struct cm_event *event);

/* Moves @id and its waiting events to @channel. */
int cm_channel_adopt(struct cm_channel *channel, struct cm_id *id);

/* Throws away the waiting events of @id, or only those of its @group. */
void cm_channel_purge(struct cm_id *id, const struct cm_group *group);

/* event.c */

/* Finishes a call on a synchronous id: waits for its event, and turns that into a result. */
int cm_complete(struct cm_id *id);
void cm_drop_last_event(struct cm_id *id);

/* id.c */

int cm_id_create(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		 enum rdma_port_space space, enum ibv_qp_type type);
void cm_id_destroy(struct cm_id *id);
int cm_id_migrate(struct cm_id *id, struct cm_channel *channel);

/* Under the lock: the event for a request to @listener, with a new id that @backend then fills. */
struct cm_event *cm_request_new(struct cm_id *listener, const struct cm_backend *backend);

/* Leaves the id to @backend alone. */
void cm_id_choose(struct cm_id *id, const struct cm_backend *backend);

/* Moves the id from stage @from to @to, or fails, saying that the call @needs something else. */
int cm_id_advance(struct cm_id *id, enum cm_stage from, enum cm_stage to, const char *needs);
int cm_id_out_of_turn(const struct cm_id *id, const char *needs);
int cm_id_need_device(const struct cm_id *id);

/* qp.c */

/* Takes the id's QP to RTS. @offer, if any, has the numbers of reads that this side will state. */
int cm_qp_connect(struct cm_id *id, const struct rdma_conn_param *offer);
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

/* Returns an EAI_* code, and leaves no reason. The next function gives that code's errno. */
int cm_addrinfo_resolve(const char *node, const char *service, const struct rdma_addrinfo *hints,
			struct rdma_addrinfo **result);
int cm_addrinfo_errno(int status);

/* Asks the subnet administrator of each InfiniBand port in turn, until one knows @service. */
int cm_lookup_on_any_port(const char *service, const struct rdma_addrinfo *hints,
			  struct rdma_addrinfo **result);
int cm_lookup_answered(struct cm_event *event);
void cm_lookup_abandon(struct cm_id *id);

/* kernel.c */

int kernel_open_channel(void);

/* Under the lock: moves one event, if there is one, to the queue. Gives -EAGAIN if not. */
int kernel_fetch(struct cm_channel *channel);
int kernel_migrate(struct cm_id *id, struct cm_channel *channel);

/* Whether a device of the kernel has @address. */
bool kernel_serves(const struct cm_id *id, const union address *address);
int kernel_resolve_service(struct cm_id *id, const char *service);
int kernel_query_services(struct cm_id *id, const struct rdma_addrinfo *hints,
			  struct rdma_addrinfo **list);

/* soft/ */

/* Under the lock: a request to @listener has left the queue, which makes room in its backlog. */
void soft_request_taken(struct cm_id *listener);

/* These undo a step of a wildcard id, which the kernel has then refused. */
void soft_unbind(struct cm_id *id);
void soft_stop_listening(struct cm_id *id);

/* In a forked child: lets go of what belongs to the parent. */
void soft_forget(void);

#endif
