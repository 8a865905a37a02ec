/* SPDX-License-Identifier: BSD-2-Clause */
/* The devices of the provider "soft", their ports, and which port has an address. */
#ifndef LIBRDMACM_SOFT_DEVICE_H
#define LIBRDMACM_SOFT_DEVICE_H

#include "librdmacm/cm.h"
#include "librdmacm/loop.h"
#include "util/soft_lid.h"

#define SOFT_HOP_LIMIT 64

struct soft_port {
	struct soft_device *device;
	uint8_t number;
	uint16_t pkey; /* at index 0 */
	uint8_t ack_delay;
	bool infiniband;
	struct port_id id; /* if it is */
	int gid_count;
	struct gsi_agent *gsi; /* opened when another host is first involved */
};

/* Never freed, as ids point to it after its removal. */
struct soft_device {
	struct list node;
	struct cm_device *cm;
	struct watch async_events;
	struct list ids;
	struct soft_port ports[];
};

/* @to is the IP address of a host or a group, in the form of a GID. */
struct ibv_ah_attr soft_port_ah_attr(const struct soft_port *port, uint8_t gid_index,
				     const union ibv_gid *to);

bool soft_owns_device(struct ibv_device *device);

/* Takes the lock. Opens the devices that are not open, and fails if there is then none. */
int soft_devices_open(void);

/* The rest run under the lock, and know only devices that are open and not removed. */

/* NULL gives the first, and follows the last. */
struct soft_port *soft_port_next(const struct soft_port *port);

#define for_each_soft_port(port) \
	for ((port) = soft_port_next(NULL); port; (port) = soft_port_next(port))

/* The slot that has @address in @context's table of @port, or -1. */
int soft_port_gid_index(const struct soft_port *port, struct ibv_context *context,
			const union address *address);

/* An address belongs to the first active port that has it, or else the first. NULL if none has. */
struct soft_port *soft_port_find(const union address *address, uint8_t *gid_index);

/* For an address that no port has. NULL if there is no port. */
struct soft_port *soft_port_default(void);

/* The first address of @family that any port has. */
bool soft_first_address(int family, union address *address);

void soft_devices_after_fork(void);

#endif
