/* SPDX-License-Identifier: BSD-2-Clause */
/* Checking received packets, and handing each to its QP. */
#ifndef SOFT_ROCE_DEMUX_H
#define SOFT_ROCE_DEMUX_H

#include "providers/soft/roce/roce.h"

/* Whether a packet of @batch, which lies in the lane's buffer, is for another lane's QP. */
bool demux_is_for_other_lane(const struct roce_lane *lane, const struct gro_batch *batch);
void demux_batch(struct roce_lane *lane, struct gro_batch *batch);

#endif
