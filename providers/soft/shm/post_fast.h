/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The commonest requests on an RC or UD QP with nothing waiting, straight from the program to the
 * peer.
 */
#ifndef SOFT_SHM_POST_FAST_H
#define SOFT_SHM_POST_FAST_H

#include "providers/soft/shm/shm.h"

/* Sets qp->post_fast if that is allowed. @packet has just gone to its tx_peer. */
void post_fast_enable(struct qp *qp, const struct packet *packet);
/* For struct link_ops. */
bool shm_post_built(struct qp *qp, const struct send_wqe *wqe);

#endif
