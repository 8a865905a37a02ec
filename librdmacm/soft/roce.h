/* SPDX-License-Identifier: BSD-2-Clause */
/* What the back end asks about other hosts, beyond roce_link. None of it needs the lock. */
#ifndef LIBRDMACM_SOFT_ROCE_H
#define LIBRDMACM_SOFT_ROCE_H

#include "librdmacm/soft/link.h"

/*
 * Makes the program's context listen to the network, and checks that @port can send from its
 * address of @gid_index to @remote. anyverbs_last_error() explains a failure.
 */
int roce_check_route(const struct soft_port *port, uint8_t gid_index, const union address *remote);
/* Has the program's context use @group on the network of that address, unless it is loopback. */
int roce_join(const struct soft_port *port, uint8_t gid_index, const union address *group);

/* The largest MTU up to @most whose packets fit the route to @remote. */
enum ibv_mtu roce_path_mtu(const union address *remote, enum ibv_mtu most);

/* What the kernel gives packets to @remote. */
uint8_t roce_hop_limit(const union address *remote);

#endif
