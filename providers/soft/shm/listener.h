/* SPDX-License-Identifier: BSD-2-Clause */
/* The socket whose name is a context's number, and by which peers reach it. */
#ifndef SOFT_SHM_LISTENER_H
#define SOFT_SHM_LISTENER_H

#include "providers/soft/shm/shm.h"

/* All of this needs all lanes locked. The first sets hca->number, or returns a negative errno. */
int listener_open(struct shm *shm);
void listener_close(struct shm *shm);
/* Takes in those who are waiting. */
void listener_accept(struct shm *shm);

#endif
