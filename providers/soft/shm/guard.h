/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies to and from a peer's private memory, which reach no other program.
 *
 * A task's id outlives exec(), and is given out again after its death, so no check before the
 * system call holds during it. But that call takes the address space once, and stops at the first
 * iovec that faults. So its first iovec is in the guard page, which a context maps at a random
 * address and keeps from its children. And the id is that of the owner's service thread, which ends
 * before exec() replaces the address space.
 */
#ifndef SOFT_SHM_GUARD_H
#define SOFT_SHM_GUARD_H

#include "providers/soft/shm/peer.h"

/* Without a page, which is no error, peers take the ring. */
void guard_map(struct shm *shm);
void guard_unmap(struct shm *shm);

/* Finds the task of a peer whose directory has come, and whether the kernel lets us reach it. */
void guard_find_task(struct peer *peer);
/* Both return whether all of @remote was copied. The last byte lands last. */
bool guarded_read(struct peer *peer, const struct iov_list *local, struct iovec remote);
bool guarded_write(struct peer *peer, const struct iov_list *local, struct iovec remote);

#endif
