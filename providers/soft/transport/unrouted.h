/* SPDX-License-Identifier: BSD-2-Clause */
/* The link for a path that leads to no port. As a switch does, it drops all in silence. */
#ifndef SOFT_TRANSPORT_UNROUTED_H
#define SOFT_TRANSPORT_UNROUTED_H

#include "providers/soft/link.h"

extern const struct link_ops unrouted_link_ops;

#endif
