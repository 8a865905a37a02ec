/* SPDX-License-Identifier: BSD-2-Clause */
/* The software back end's part of an id, and what its files share. */
#ifndef LIBRDMACM_SOFT_SOFT_H
#define LIBRDMACM_SOFT_SOFT_H

#include "librdmacm/cm.h"
#include "librdmacm/soft/handshake.h"
#include "librdmacm/soft/ports.h"

#define SOFT_PORT 1
#define SOFT_PKEY 0xffff
#define SOFT_HOP_LIMIT 64

struct soft_id {
	struct cm_id *id;
	struct service local;
	union address remote;
	struct claim claim;

	/* Set once the address is the device's. */
	struct cm_device *device;
	struct list user_node;
	uint8_t gid_index;
	bool far;    /* @remote is another host's */
	bool routed; /* @path is filled */
	struct ibv_sa_path_rec path;

	/* Options. */
	bool reuse_address;
	bool family_chosen; /* local.one_family is the program's choice */
	bool timeout_chosen;
	uint8_t timeout;
	uint8_t type_of_service;

	/* Of a listener. */
	struct list listener_node;
	void *door;
	void *wire_door;
	int backlog_left;

	/* Of a request: see will_redial(). */
	struct mad request;
	struct timer redial;
	unsigned int redials;

	struct connection connection;
	uint32_t psn;
	bool silent; /* a request that is not accepted yet has no events */
};

static inline bool soft_is_removed(const struct soft_id *soft)
{
	return soft->device && soft->device->removed;
}

/* backend.c */
struct soft_id *soft_id_new(struct cm_id *id);
struct ibv_ah_attr soft_address_handle(const struct soft_id *soft, const union ibv_gid *to);
void soft_fill_path(struct soft_id *soft, enum ibv_mtu mtu, uint32_t flow_label);

/* presence.c. The first two take the lock, and set or clear soft->device. */
int presence_join(struct soft_id *soft, struct cm_device *device);
void presence_leave(struct soft_id *soft);
void presence_forget(void);

/* connect.c */
void soft_redial(struct timer *timer);
/* Under the lock: ends all that the id does, and tells its peer. */
void soft_hang_up(struct soft_id *soft);
bool service_hears(const struct service *service, const union address *address);
int soft_listen(struct cm_id *id, int backlog);
int soft_connect(struct cm_id *id, const struct rdma_conn_param *offer);
int soft_accept(struct cm_id *id, const struct rdma_conn_param *offer);
int soft_reject(struct cm_id *id, uint8_t reason, const void *data, uint8_t length);
int soft_notify(struct cm_id *id, enum ibv_event_type event);
int soft_disconnect(struct cm_id *id);
int soft_qp_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask);

#endif
