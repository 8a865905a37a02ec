/* SPDX-License-Identifier: BSD-2-Clause */
/* Placing many writes with one system call, which reads them from the ring's file. */
#ifndef SOFT_SHM_WRITE_BATCH_H
#define SOFT_SHM_WRITE_BATCH_H

#include "providers/soft/shm/peer.h"

static inline bool write_batch_is_possible(const struct peer *peer)
{
	return IOVECS_LAND_IN_ORDER && peer->in_file.address && !peer->lane->hca->capture;
}

/*
 * Carries out up to @most entries from in.position on, and returns how many. It stops at one that
 * is anything but a write which succeeds, and leaves that to responder_receive().
 */
uint32_t write_batch_place(struct peer *peer, uint32_t most);

#endif
