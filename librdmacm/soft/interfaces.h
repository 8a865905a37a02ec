/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether this host has a network, and news of its changes. */
#ifndef LIBRDMACM_SOFT_INTERFACES_H
#define LIBRDMACM_SOFT_INTERFACES_H

#include <stdbool.h>

/* Whether any but loopback is up. In doubt the answer is yes. */
bool interfaces_have_network(void);

/* Under cm_lock(). From now on the loop calls @changed after any has changed. NULL ends that. */
void interfaces_watch(void (*changed)(void));

#endif
