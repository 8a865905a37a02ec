/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memfd of a peer's ring. Only the kernel may touch the target of one-sided work, which the
 * program may have unmapped, and to read a file is its cheapest way to copy: that pins no pages.
 */
#ifndef SOFT_SHM_RING_FILE_H
#define SOFT_SHM_RING_FILE_H

#include "providers/soft/shm/peer.h"

/* @fd is among the lowest that were free. Mere speed must not take the program's last ones. */
bool descriptors_are_plentiful(int fd);
/* Keeps a duplicate of @fd, or else leaves peer->in_file empty, which is no error. */
void ring_file_open(struct peer *peer, int fd);
void ring_file_close(struct peer *peer);

#endif
