/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writes that need no system call: those of no bytes, and those into a file that we map for
 * ourselves. Entries that follow each other to one QP share all the checks but those of the key.
 */
#ifndef SOFT_SHM_WRITE_MAPPED_H
#define SOFT_SHM_WRITE_MAPPED_H

#include "providers/soft/shm/peer.h"

/* Returns how many entries it has carried out, from @entry on and at @most. */
uint32_t write_mapped_place(struct peer *peer, struct ring_entry *entry, uint32_t most);

#endif
