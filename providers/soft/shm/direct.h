/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One-sided work that the requester does itself, in a peer of the same user. It takes only what is
 * sure to succeed. Anything else goes through the ring, so the responder alone judges errors.
 */
#ifndef SOFT_SHM_DIRECT_H
#define SOFT_SHM_DIRECT_H

#include "providers/soft/shm/peer.h"

enum direct_result {
	DIRECT_DONE,
	DIRECT_PARTLY, /* as far as requester.copied */
	DIRECT_LATER,  /* once the ring has drained */
	DIRECT_NO,
};

enum direct_result direct_transmit(struct qp *qp, const struct send_wqe *wqe);
/* Copies @source for a write of one SGE, if it is into a file that is mapped already. */
bool direct_write_mapped(struct qp *qp, const struct ibv_send_wr *wr, const void *source);

void direct_open(struct peer *peer, int directory_fd);
void direct_close(struct peer *peer);

/* The owner's side, for struct link_ops. */
void shm_update(struct qp *qp);
bool shm_is_accessing(struct link *link, uint32_t qp_num, uint32_t rkey, pid_t *pid);
void shm_shared_key_gone(struct link *link);

#endif
