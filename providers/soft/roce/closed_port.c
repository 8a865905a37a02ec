// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/roce/roce.h"

#define TIME_TO_BE_HEARD SECOND
#define HEARD_BITS 12

/* By a hash of the address. A collision costs only the message. */
static atomic_bool heard[1 << HEARD_BITS];
static atomic_bool told;

static atomic_bool *heard_from(const union ibv_gid *gid)
{
	return &heard[gid_hash(gid) >> (64 - HEARD_BITS)];
}

void closed_port_note_heard(const union ibv_gid *gid)
{
	if (unlikely(!atomic_load_explicit(heard_from(gid), memory_order_relaxed)))
		*heard_from(gid) = true;
}

void closed_port_note_sent(struct remote_host *host, const uint8_t *bth)
{
	/* The connection manager has events for this. */
	if ((bth[0] & 0xe0) != IBV_OPCODE_UD || bth_dest_qp(bth) == GSI_QP_NUM)
		return;
	host->has_had_datagram = true;
	memcpy(host->first_datagram, bth, BTH_BYTES);
}

static void tell(const struct closed_port *closed)
{
	if (!*heard_from(&closed->gid) && !atomic_exchange(&told, true))
		anyverbs_log_unasked(
			"a datagram to %s was lost: UDP port 4791 is closed there. A "
			"program that must receive before it sends needs `anyverbs run "
			"--listen`, or ANYVERBS_NET=listen, on that host",
			anyverbs_gid_text(&closed->gid).text);
}

static void time_is_up(struct lane *lane, struct timer *timer)
{
	struct roce_lane *part = container_of(timer, struct roce_lane, tx.closed_port.timer);

	tell(&part->tx.closed_port);
}

void closed_port_take_refusal(struct roce_lane *lane, const struct remote_host *host,
			      const uint8_t *bth)
{
	struct closed_port *closed = &lane->tx.closed_port;

	if (!host->has_had_datagram || memcmp(bth, host->first_datagram, BTH_BYTES) != 0 ||
	    *heard_from(&host->gid) ||
	    (timer_pending(&closed->timer) && !*heard_from(&closed->gid)))
		return;
	closed->gid = host->gid;
	timer_stop(&closed->timer);
	timer_init(&closed->timer, time_is_up);
	timer_start(lane->lane, &closed->timer, TIME_TO_BE_HEARD);
}

void closed_port_finish(struct roce_lane *lane)
{
	struct closed_port *closed = &lane->tx.closed_port;

	if (timer_pending(&closed->timer) && !hca_is_inherited(lane->lane->hca))
		tell(closed);
	timer_stop(&closed->timer);
}
