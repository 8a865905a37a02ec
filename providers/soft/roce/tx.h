/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending packets. The ICRC covers IPv4's identification, so we must know it. The kernel gives 0
 * to what an unconnected socket sends unfragmented, and counts up from there when it segments.
 */
#ifndef SOFT_ROCE_TX_H
#define SOFT_ROCE_TX_H

#include "providers/soft/format/roce_packet.h"
#include "providers/soft/roce/closed_port.h"
#include "providers/soft/roce/tx_socket.h"

/* What one system call can carry, on every kernel that can segment. */
#define GSO_MAX_BYTES 65000
#define GSO_MAX_PACKETS 64
#define TX_SOCKETS 16

struct qp;
struct roce_lane;

/* Packets on one route that leave in one call: all as long as the first, but for the last. */
struct gso_batch {
	struct route route;
	uint32_t count;
	uint32_t size;
	uint32_t stride;
	uint8_t bytes[GSO_MAX_BYTES];
};

struct roce_tx {
	struct tx_socket sockets[2][TX_SOCKETS]; /* IPv6, then IPv4 */
	bool may_segment;
	struct remote_hosts hosts;
	struct closed_port closed_port;
	/* A socket that UC or UD has filled, and that has been replaced. */
	struct {
		int fd;
		uint64_t stalled_at;
	} full;
	uint32_t fragmented; /* counts batches that were too big for their route */
	struct gso_batch batch;
};

struct route route_of(const struct hca *hca, const struct path *path, uint32_t qp_num);
void tx_init(struct roce_tx *tx, bool may_segment);
void tx_close(struct roce_tx *tx);
/* NULL, with errno set, if there is none and none can be made. */
struct tx_socket *tx_socket_for(struct roce_tx *tx, const struct route *route);
/* Adds @packet to the batch, and returns where its payload belongs. */
uint8_t *tx_add(struct roce_lane *lane, const struct route *route,
		const struct roce_packet *packet);
/* Takes the last one out again. */
void tx_remove_last(struct roce_tx *tx, const struct roce_packet *packet);
void tx_flush(struct roce_lane *lane);
/* To our own UDP port, past the batch. */
void tx_send_to_this_host(struct roce_lane *lane, struct iovec *parts, int count) COLD;
/* While there is a full socket: whether @qp must wait for the interface, and so has been paused. */
bool tx_hold_back(struct roce_lane *lane, struct qp *qp);

#endif
