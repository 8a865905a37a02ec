/* SPDX-License-Identifier: BSD-2-Clause */
/* The carrier to other hosts: standard MADs on QP 1. All but the first two run under cm_lock(). */
#ifndef LIBRDMACM_SOFT_WIRE_H
#define LIBRDMACM_SOFT_WIRE_H

#include "librdmacm/soft/carrier.h"

/*
 * Makes @context listen to the network, and checks that it can send from its address of @gid_index
 * to @remote. Returns 0, or a negative errno that anyverbs_last_error() explains.
 */
int wire_prepare(struct ibv_context *context, uint8_t gid_index, const union address *remote);

/* The largest MTU up to @most whose packets fit the route to @remote. */
enum ibv_mtu wire_mtu(const union address *remote, enum ibv_mtu most);

/* Lets other hosts' requests for @service in, if it is not for loopback alone and the network can
 * be had. *@door is for wire_carrier.close(), and NULL if they stay out. */
void wire_listen(const struct service *service, void **door);

int wire_reach(const union address *source, const union address *destination, struct peer **peer);

/* Has no open() and no reach(). */
extern const struct carrier wire_carrier;

#endif
