/* SPDX-License-Identifier: BSD-2-Clause */
/* Multicast between the contexts of one host. */
#ifndef SOFT_SHM_MULTICAST_H
#define SOFT_SHM_MULTICAST_H

#include "providers/soft/shm/shm.h"

/* For struct link_ops. */
int multicast_attach(struct link *link, struct qp *qp, const union ibv_gid *mgid);
void multicast_detach(struct link *link, struct qp *qp, const union ibv_gid *mgid);
void multicast_close(struct shm *shm);

void multicast_send(struct shm *shm, struct qp *qp, struct send_wqe *wqe);
/* Returns false if that must wait for all lanes. */
bool multicast_deliver(struct shm_lane *shm_lane, const struct packet *packet, uint32_t source,
		       void *payload);

#endif
