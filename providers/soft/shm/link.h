/* SPDX-License-Identifier: BSD-2-Clause */
/* The link between the contexts of one host: rings in shared memory. */
#ifndef SOFT_SHM_LINK_H
#define SOFT_SHM_LINK_H

#include "providers/soft/link.h"

extern const struct link_ops shm_link_ops;

#endif
