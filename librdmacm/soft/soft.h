/* SPDX-License-Identifier: BSD-2-Clause */
/* The software back end's part of an id, and what its files share. */
#ifndef LIBRDMACM_SOFT_SOFT_H
#define LIBRDMACM_SOFT_SOFT_H

#include "librdmacm/soft/device.h"
#include "librdmacm/soft/handshake.h"
#include "librdmacm/soft/port_space.h"

/* How long a request that finds no listener is sent again. */
#define AWAIT_LISTENER_MS 300

extern const struct cm_backend soft_backend;

struct soft_id {
	struct cm_id *id;
	struct service local;
	union address remote;
	struct bind_lock bind_lock;

	/* Set once the local address is a port's. */
	struct soft_port *port;
	struct list device_node;
	uint8_t gid_index;

	const struct link_ops *link; /* the one that reaches @remote */
	bool other_host;
	bool routed; /* @path is filled */
	struct ibv_sa_path_rec path;

	/* Options. */
	bool reuse_address;
	bool afonly_set; /* local.afonly is the program's choice */
	bool timeout_set;
	uint8_t timeout;
	uint8_t tos;

	/* Of a listener. */
	struct hash_node listener_node;
	struct list awaiting_node;
	void *unix_listener;
	void *roce_listener; /* NULL if only this host can connect */
	int backlog_left;

	/* Of the active side: see schedule_retry(). */
	struct mad request;
	struct timer retry_timer;
	unsigned int waited_ms;
	uint64_t connected_at; /* when the program called, in loop_now_ns() */
	bool refused;	       /* by another host that has no connection manager yet */

	struct connection connection;
	uint32_t psn;
	bool silent; /* a request that is not accepted yet has no events */
};

static inline struct soft_id *to_soft(const struct cm_id *id)
{
	return id->priv[CM_BACKEND_SOFT];
}

static inline bool soft_is_removed(const struct soft_id *soft)
{
	return soft->port && soft->port->device->cm->removed;
}

/* backend.c */
struct soft_id *soft_id_init(struct cm_id *id);
struct ibv_ah_attr soft_ah_attr(const struct soft_id *soft, const union ibv_gid *to);
void soft_fill_path(struct soft_id *soft, enum ibv_mtu mtu, uint32_t flow_label);

/* listen.c */
int soft_listen(struct cm_id *id, int backlog);
void soft_unlisten(struct cm_id *id);
void soft_listeners_after_fork(void);
/* These three run under the lock. The last fails as handshake_new_request() does. */
void soft_close_listeners(struct soft_id *soft);
void soft_request_dequeued(struct cm_id *listener);
struct soft_id *soft_find_listener(const struct mad *request, const union address *destination,
				   uint32_t *rej_reason);

/* connect.c */
void soft_retry_connect(struct timer *timer);
/* Under the lock: ends all that the id does, and tells its peer. */
void soft_id_shutdown(struct soft_id *soft);

void soft_after_fork(void);
int soft_connect(struct cm_id *id, const struct rdma_conn_param *param);
int soft_accept(struct cm_id *id, const struct rdma_conn_param *param);
int soft_reject(struct cm_id *id, uint8_t reason, const void *data, uint8_t length);
int soft_notify(struct cm_id *id, enum ibv_event_type event);
int soft_disconnect(struct cm_id *id);
int soft_qp_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask);

#endif
