/* SPDX-License-Identifier: BSD-2-Clause */
/* The link to other hosts: RoCE v2 through UDP sockets. */
#ifndef SOFT_ROCE_LINK_H
#define SOFT_ROCE_LINK_H

#include "providers/soft/link.h"

extern const struct link_ops roce_link_ops;

#endif
