/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A GSI agent sends and receives MADs on QP 1 of one port. The provider lets a UD QP with
 * source_qpn 1 send as QP 1, and gives each such QP of the host a copy of all that arrives there,
 * with the interface of a link-local one as immediate data. Everything runs under cm_lock().
 */
#ifndef LIBRDMACM_SOFT_GSI_H
#define LIBRDMACM_SOFT_GSI_H

#include "librdmacm/mad.h"
#include "librdmacm/soft/device.h"

typedef void gsi_receive_fn(struct soft_port *port, const union address *local,
			    const union address *remote, const uint8_t mad[MAD_SIZE]);

/*
 * Sets port->gsi, unless it is set. An agent stays open, since a peer may retransmit its last MAD
 * long after our id has gone.
 */
int gsi_open(struct soft_port *port, gsi_receive_fn *receive);

/* NULL if the port no longer has @local, or cannot reach @remote. */
struct ibv_ah *gsi_create_ah(const struct gsi_agent *agent, const union address *local,
			     const union address *remote);

void gsi_send(struct gsi_agent *agent, struct ibv_ah *ah, const uint8_t mad[MAD_SIZE]);

#endif
