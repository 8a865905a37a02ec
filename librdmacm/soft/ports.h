/* SPDX-License-Identifier: BSD-2-Clause */
/* Who has which port, among all the processes of a network namespace. Runs under cm_lock(). */
#ifndef LIBRDMACM_SOFT_PORTS_H
#define LIBRDMACM_SOFT_PORTS_H

#include "librdmacm/soft/carrier.h"

/* The node must be initialised, as a list is. */
struct claim {
	struct list node;
	int64_t offset;
};

/* Takes @service's port by the kernel's rules, with its errors. Draws one in place of port 0. */
int port_claim(struct claim *claim, struct service *service, bool shared);

/* Marks a claim as a listener's, which ends any sharing. */
int port_listen(struct claim *claim, const struct service *service);

/* Whether anybody listens on @port, at whatever address. */
bool port_has_listener(uint16_t space, uint16_t port);

/* Every process sees another host's request. This tells the others that a listener has taken it. */
void port_take_request(struct claim *claim, const union address *sender, uint32_t id);

/* Whether somebody has done so, or still may. */
bool port_request_is_awaited(uint16_t space, uint16_t port, const union address *sender,
			     uint32_t id);

/* Harmless on a claim that holds nothing. */
void port_release(struct claim *claim);

void ports_forget(void);

#endif
