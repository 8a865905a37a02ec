/* SPDX-License-Identifier: BSD-2-Clause */
/* What a context does on QP 1 for the connection managers of its host, living or dead. */
#ifndef SOFT_ROCE_PROBE_H
#define SOFT_ROCE_PROBE_H

#include "providers/soft/format/roce_packet.h"

struct roce;
struct roce_lane;

/* Without the file of the processes' locks, no process is said to be absent. */
void roce_open_process_locks(struct roce *roce);

/* Answers a probe, and shows any other MAD to every context. */
void roce_take_mad(struct roce_lane *lane, const struct ip_udp *ip,
		   const struct roce_packet *packet);

/*
 * An ICMP @error for a packet to @remote came at @arrived. A host sends only one a second, to
 * whichever process, so all are told.
 */
void roce_report_unreachable(struct roce_lane *lane, const union ibv_gid *remote, uint32_t scope,
			     int error, uint64_t arrived);

#endif
