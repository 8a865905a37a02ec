// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/roce/xrc.h"
#include "providers/soft/transport/xrc.h"

struct roce_xrc {
	struct xrc_link_state base;
	struct roce_responder responder;
	struct path path;
};

static struct srq *find_srq(const struct hca *hca, uint32_t srq_num)
{
	return qp_num_context(srq_num) == hca->number ? xrc_find_srq(hca, srq_num) : NULL;
}

bool roce_serves_xrc(const struct roce_lane *lane, const uint8_t *bth)
{
	const struct hca *hca = lane->lane->hca;
	const struct xrcd *xrcd =
		xrc_find_domain(hca, find_srq(hca, xrceth_srq_num(bth)), bth_dest_qp(bth));

	return !xrcd || xrcd->member.lane == lane->lane;
}

static void move_state(struct xrc_link_state *base, struct lane *lane)
{
	struct roce_responder *in = &container_of(base, struct roce_xrc, base)->responder;

	roce_responder_move(in, in->lane->roce->lanes[lane->index]);
}

static void close_state(struct xrc_link_state *base)
{
	struct roce_xrc *state = container_of(base, struct roce_xrc, base);

	roce_responder_close(&state->responder);
	free(state);
}

/* Each context has GID indices of its own, so responses leave from where the request went. */
static bool find_source(const struct hca *hca, const struct ip_udp *ip, struct path *path)
{
	for (int number = 1; number <= hca_limits(hca)->phys_port_cnt; number++) {
		for (int i = 0; i < MAX_GIDS; i++) {
			path->port_num = number;
			path->sgid_index = i;
			if (gid_equal(&path_source(hca, path)->gid, &ip->destination) &&
			    ip_udp_may_come_by(ip, path_source(hca, path)->ifindex))
				return true;
		}
	}
	return false;
}

static struct xrc_link_state *new_state(struct roce_lane *lane, struct xrc_responder *xrc,
					const struct xrc_target *target, const struct ip_udp *ip)
{
	struct path path = { .dgid = ip->source, .traffic_class = target->traffic_class };
	const struct hca *hca = lane->lane->hca;
	struct roce_xrc *state = find_source(hca, ip, &path) ? malloc(sizeof(*state)) : NULL;

	if (!state)
		return NULL;
	state->base = (struct xrc_link_state){ move_state, close_state };
	state->path = path;
	roce_responder_init(&state->responder, &xrc->responder, lane, &state->path,
			    roce_route_mtu(hca, &path, target->qpc.mtu));
	return &state->base;
}

bool roce_take_xrc_request(struct roce_lane *lane, const struct ip_udp *ip,
			   const struct roce_packet *packet)
{
	struct srq *srq = find_srq(lane->lane->hca, packet->srq_num);
	struct xrcd *xrcd = xrc_find_domain(lane->lane->hca, srq, packet->qp_num);
	uint32_t index = qp_num_index(packet->qp_num);
	const struct xrc_target *target = xrcd ? &xrcd->table->targets[index] : NULL;
	struct roce_responder *in;
	struct xrc_responder *xrc;

	/* Another member may have just made the QP, in a domain of another lane's. */
	if (!target || (xrcd->member.lane != lane->lane && !lane->lane->lanes->all_locked))
		return false;
	if (target->qpc.state < IBV_QPS_RTR || target->qpc.state == IBV_QPS_ERR ||
	    !target->is_remote || memcmp(target->dgid, &ip->source, sizeof(target->dgid)) != 0 ||
	    !ip_udp_may_come_by(ip, target->ifindex))
		return false;
	xrc = xrc_responder_at(xrcd, index);
	if (xrc && !xrc->link_state)
		xrc->link_state =
			new_state(lane->roce->lanes[xrcd->member.lane->index], xrc, target, ip);
	if (!xrc || !xrc->link_state)
		return true;
	in = &container_of(xrc->link_state, struct roce_xrc, base)->responder;
	/* A duplicate must not end the message that another SRQ is in the middle of. */
	if (packet->psn != responder_psn(&xrc->responder)) {
		roce_take_out_of_order(in, packet);
		return true;
	}
	if (!srq || srq->base.xrcd != &xrcd->base.ibv) {
		respond_with_nak(in, AETH_NAK_INVALID_REQUEST);
		return true;
	}
	xrc_use_srq(xrc, srq);
	return roce_take_request(in, packet, 1, packet->length);
}
