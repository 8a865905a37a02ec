/* SPDX-License-Identifier: BSD-2-Clause */
/* XRC requests from other hosts. The filter steers each to the context of the SRQ that it names. */
#ifndef SOFT_ROCE_XRC_H
#define SOFT_ROCE_XRC_H

#include "providers/soft/roce/roce.h"

/* False if the request at @bth is for a domain that another lane has. */
bool roce_serves_xrc(const struct roce_lane *lane, const uint8_t *bth);
/* Returns false if it is for no QP that is ready and connected to its sender, or is malformed. */
bool roce_take_xrc_request(struct roce_lane *lane, const struct ip_udp *ip,
			   const struct roce_packet *packet);

#endif
