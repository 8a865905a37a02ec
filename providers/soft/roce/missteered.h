/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A GRO batch goes whole to the context of its first packet. We send nothing that can be merged
 * wrongly, but another implementation may. Such a packet is passed on over loopback, where it is
 * steered by itself, with a trailer that holds its first headers.
 */
#ifndef SOFT_ROCE_MISSTEERED_H
#define SOFT_ROCE_MISSTEERED_H

#include "providers/soft/roce/roce.h"

/* For a packet of the lane's buffer that is not the first. Returns whether it was another's. */
bool missteered_pass_on(struct roce_lane *lane, const struct ip_udp *ip, uint8_t *bytes,
			size_t size);
/* If a member has passed @batch on, makes it what that member received. */
void missteered_unwrap(const struct roce_lane *lane, struct gro_batch *batch) COLD;

#endif
