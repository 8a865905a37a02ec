/* SPDX-License-Identifier: BSD-2-Clause */
/* Which id has which port number, among all processes of a network namespace. Under cm_lock(). */
#ifndef LIBRDMACM_SOFT_PORT_SPACE_H
#define LIBRDMACM_SOFT_PORT_SPACE_H

#include "librdmacm/soft/link.h"

/* The bytes that an id has locked. All zeros is none. */
struct bind_lock {
	unsigned int count;
	int64_t offsets[6]; /* three, and three more while it changes its use */
};

/* Takes @service's port by the kernel's rules, with its errors. Chooses one in place of port 0. */
int port_space_bind(struct bind_lock *bind_lock, struct service *service, bool shared);

/* Marks the port as a listener's, which ends any sharing. */
int port_space_listen(struct bind_lock *bind_lock, const struct service *service);

/* Whether anybody listens on @port, at whatever address. */
bool port_space_has_listener(uint16_t space, uint16_t port);

/* Every process sees another host's request. This tells the others that a listener has taken it. */
void port_space_lock_request(struct bind_lock *bind_lock, const union address *sender, uint32_t id);

/* Marks a listener as one that other hosts reach. */
int port_space_lock_network(struct bind_lock *bind_lock, const struct service *service);

/* Whether somebody has taken the request, or is such a listener and still may. */
bool port_space_request_has_owner(uint16_t space, const union address *destination,
				  const union address *sender, uint32_t id);

/* Whether anybody listens at @address, if only to this host. */
bool port_space_has_listener_at(uint16_t space, const union address *address);

/* Whether a living process makes communication IDs like this one. */
bool port_space_comm_id_has_owner(uint32_t comm_id);

/* For a MAD that is nobody's: false if another process has locked it. Only the latest are kept. */
bool port_space_lock_answer(struct bind_lock *bind_lock, const union address *sender, uint32_t id);

/* Chooses this process's ID, and locks it for good. See util/probe.h. */
uint32_t port_space_lock_process(void);

/* Harmless on a lock that holds nothing. */
void port_space_release(struct bind_lock *bind_lock);

void port_space_after_fork(void);

#endif
