/* SPDX-License-Identifier: BSD-2-Clause */
/* What the rest of soft0 sees of the link to other hosts. All of it runs under the node's lock. */
#ifndef SOFT_WIRE_LINK_H
#define SOFT_WIRE_LINK_H

#include "providers/soft/soft.h"

/* The first three return 0 or a negative errno. This one reads the settings. */
int wire_open(struct node *node);
/* Makes ready to talk to @path's host, and starts listening. */
int wire_route(struct node *node, const struct path *path, const struct link_ops **link);
/* For node->manager, which sends as QP 1 and gets a copy of all that the host receives for it. */
int wire_prepare_manager(struct node *node);

/* Both are for a node with wire_busy set. The first is for ibv_poll_cq(). */
void wire_poll(struct node *node);
/* Takes in what has arrived, and expects no more polls. */
void wire_progress(struct node *node);

/* For a node with a capture file: writes what RoCE would have sent for a local @packet. */
void capture_local(struct qp *qp, const struct packet *packet, uint32_t source, const void *payload,
		   uint32_t answer);

#endif
