/* SPDX-License-Identifier: BSD-2-Clause */
/* The packets of a capture, from either link. */
#ifndef SOFT_CAPTURE_CAPTURE_H
#define SOFT_CAPTURE_CAPTURE_H

#include "providers/soft/capture/file.h"
#include "providers/soft/transport/qp.h"

/* These two need hca->capture. @bytes run from the BTH to the ICRC; @id is IPv4's. */
void capture_packet(struct hca *hca, const struct ip_udp *ip, uint16_t id, const uint8_t *bytes,
		    size_t size);
/* Writes what RoCE would have sent for a @packet that came another way, and for its @response. */
void capture_as_roce(struct qp *qp, const struct packet *packet, uint32_t source,
		     const void *payload, uint32_t response);

#endif
