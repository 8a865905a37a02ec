/* SPDX-License-Identifier: BSD-2-Clause */
/* PortPhysicalState, for which <infiniband/verbs.h> has no names. */
#ifndef UTIL_PHYS_STATE_H
#define UTIL_PHYS_STATE_H

#define PHYS_STATE_POLLING 2
#define PHYS_STATE_DISABLED 3 /* on a software port, by a fault */
#define PHYS_STATE_LINK_UP 5

#endif
