// SPDX-License-Identifier: BSD-2-Clause
/* QP 1's datagrams: from the common socket to the MAD ring, and from there to each GSI QP. */
#include <sys/eventfd.h>

#include "providers/soft/roce/reuseport_table.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

#define READS_PER_TURN 64
#define RETRY_INTERVAL MILLISECOND
/* A GSI QP may have no receives for good. */
#define SLOW_RETRY_INTERVAL (10 * MILLISECOND)

void reuseport_post_mad(struct roce *roce, const struct ip_udp *ip,
			const struct roce_packet *packet)
{
	struct reuseport *port = &roce->port;
	/* The lease is that lane's, and only for what comes from the common socket. */
	bool from_first_lane = biased_is_held_by_caller(&roce->lanes[0]->lane->lock);
	struct received_mad mad;

	if (!port->table)
		return;
	/* The checksum covers the padding. */
	memset(&mad, 0, sizeof(mad));
	mad.qkey = packet->qkey;
	mad.source_qp = packet->source_qp;
	mad.ip = *ip;
	memcpy(mad.bytes, packet->payload, MAD_BYTES);
	mad_ring_post(&port->table->mads, from_first_lane ? port->mads.lease : 0, &mad);
	NOCANCEL(eventfd_write(fd_checked(port->mad_event.fd), 1));
}

/*
 * A datagram leaves the socket only once it is in the ring. So a member that stops or dies loses
 * none, and at worst one comes twice in a row, as the CM's own retries do. Returns whether the
 * socket is empty.
 */
static bool receive_under_lease(struct roce *roce)
{
	struct reuseport *port = &roce->port;

	for (int i = 0; i < READS_PER_TURN; i++) {
		int result = rx_receive_from(roce->lanes[0], port->common.fd, MSG_PEEK);

		if (result)
			return result != -EBUSY;
		if (!mad_ring_renew_lease(&port->table->mads, &port->mads))
			return false;
		NOCANCEL(recv(port->common.fd, NULL, 0, MSG_DONTWAIT));
	}
	return false;
}

void gsi_common_ready(struct lane *lane, struct watch *watch)
{
	struct roce *roce = container_of(watch, struct roce, port.common);
	struct reuseport *port = &roce->port;
	uint64_t delay = RETRY_INTERVAL;

	if (mad_ring_take_lease(&port->table->mads, &port->mads)) {
		bool empty = receive_under_lease(roce);

		mad_ring_end_lease(&port->table->mads, &port->mads);
		if (empty)
			return;
		delay = 0;
	}
	timer_start(lane, &port->common_retry, delay);
}

void gsi_common_retry(struct lane *lane, struct timer *timer)
{
	gsi_common_ready(lane, &container_of(timer, struct reuseport, common_retry)->common);
}

static bool has_receive(const struct qp *qp)
{
	return qp->responder.rq->head != qp->responder.rq->tail;
}

/* What the QP has no receive for stays in the ring. */
static void deliver_mads(struct roce *roce, struct lane *lane)
{
	struct reuseport *port = &roce->port;
	struct mad_ring *ring = &port->table->mads;
	struct qp *qp = lane->hca->gsi_qp;
	struct received_mad mad;

	if (!qp) {
		mad_ring_skip_all(ring, &port->mads);
		return;
	}
	while (has_receive(qp) && mad_ring_read(ring, &port->mads, &mad))
		roce_take_datagram(
			roce->lanes[0], qp, &mad.ip,
			&(struct roce_packet){ /* The interface, which no header tells. */
					       .opcode = mad.ip.scope ? IBV_WR_SEND_WITH_IMM
								      : IBV_WR_SEND,
					       .immediate = htonl(mad.ip.scope),
					       .flags = PACKET_ONLY,
					       .qkey = mad.qkey,
					       .source_qp = mad.source_qp,
					       .length = MAD_BYTES,
					       .payload = mad.bytes });
	if (mad_ring_has_unread(ring, &port->mads))
		timer_start(lane, &port->mad_retry, SLOW_RETRY_INTERVAL);
}

void gsi_mad_event_ready(struct lane *lane, struct watch *watch)
{
	if (!lane->hca->gsi_qp || watch_need_all(lane, watch))
		deliver_mads(container_of(watch, struct roce, port.mad_event), lane);
}

void gsi_mad_retry(struct lane *lane, struct timer *timer)
{
	if (timer_need_all(lane, timer))
		deliver_mads(container_of(timer, struct roce, port.mad_retry), lane);
}
