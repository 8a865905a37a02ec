// SPDX-License-Identifier: BSD-2-Clause
/* The link's life: settings, the first use that starts it, routes, and the QPs that take it. */
#include <stdlib.h>
#include <sys/mman.h>

#include "kernel-headers/udp.h"
#include "providers/soft/os/memfd.h"
#include "providers/soft/os/setting.h"
#include "providers/soft/roce/probe.h"
#include "providers/soft/roce/roce.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"
#include "util/net_wait.h"
#include "util/route.h"

static int roce_lane_open(struct roce *roce, struct lane *lane)
{
	struct file_buffer *file = &lane->copier.buffer;
	struct roce_lane *part;
	int error;

	if (roce->lanes[lane->index])
		return 0;
	part = calloc(1, sizeof(*part));
	if (!part)
		return anyverbs_fail(ENOMEM, "no memory for the buffers of the network");
	part->buffers = memfd_create_mapped("anyverbs-packets", sizeof(*part->buffers), &file->fd);
	if (!part->buffers) {
		free(part);
		return hca_fail(lane->hca, "make the buffers of the network");
	}
	file->address = part->buffers;
	file->size = sizeof(*part->buffers);
	part->lane = lane;
	part->roce = roce;
	list_init(&part->delayed_acks);
	peers_init(&part->peers);
	rx_init(part);
	roce->lanes[lane->index] = part;
	error = reuseport_add_lane(part);
	rx_size_buffer(part);
	/* A kernel that lacks the option would send a batch as one packet. */
	tx_init(&part->tx,
		roce->may_offload && !setsockopt(fd_checked(roce->port.common.fd), IPPROTO_UDP,
						 UDP_SEGMENT, &(int){ 0 }, sizeof(int)));
	/* Any other lane can do without a socket of its own. */
	return lane->index ? 0 : error;
}

static void roce_lane_close(struct roce_lane *part)
{
	struct lane *lane = part->lane;

	list_remove(&part->poller.member);
	timer_stop(&part->rx.tick);
	watch_close(lane, &part->rx.socket);
	peers_free(&part->peers);
	tx_close(&part->tx);
	if (!hca_is_inherited(lane->hca))
		munmap(part->buffers, sizeof(*part->buffers));
	fd_close(lane->copier.buffer.fd);
	lane->copier.buffer = (struct file_buffer){ 0 };
	free(part);
}

static void roce_stop(struct roce *roce)
{
	for (int i = 0; i < MAX_LANES; i++)
		if (roce->lanes[i])
			roce_lane_close(atomic_exchange(&roce->lanes[i], NULL));
	reuseport_leave(roce);
	fd_close(roce->process_locks_fd);
	roce->started = false;
}

static int roce_start(struct roce *roce)
{
	struct hca *hca = roce->link.hca;
	int error;

	if (roce->started)
		return 0;
	if (!ICRC_AVAILABLE)
		return anyverbs_fail(ENETUNREACH,
				     "%s reaches no other host: " ICRC_UNAVAILABLE_REASON,
				     hca_name(hca));
	if (roce->forbidden)
		return anyverbs_fail(ENETUNREACH,
				     "ANYVERBS_NET is off, so %s reaches no other host",
				     hca_name(hca));
	roce->started = true;
	roce_open_process_locks(roce);
	error = reuseport_join(roce);
	for (unsigned int i = 0; i < hca->lanes.count && !error; i++)
		error = roce_lane_open(roce, hca->lanes.lane[i]);
	if (error)
		roce_stop(roce);
	else
		roce_groups_open(roce);
	return error;
}

static int roce_link_open(struct hca *hca, struct link **link)
{
	enum {
		ON,
		OFF,
		LISTEN
	};
	static const char *const words[] = {
		[ON] = "on", [OFF] = "off", [LISTEN] = "listen", NULL
	};
	int net = setting_choice("ANYVERBS_NET", words, "on, off or listen"), error;
	struct roce *roce;

	if (net < 0)
		return net;
	roce = calloc(1, sizeof(*roce));
	if (!roce)
		return anyverbs_fail(ENOMEM, "no memory for the link to other hosts");
	roce->link = (struct link){ &roce_link_ops, hca };
	roce->forbidden = net == OFF;
	list_init(&roce->multicast.groups);
	roce->wait_ms = net_wait_ms();
	*link = &roce->link;
	if (roce->wait_ms < 0)
		return anyverbs_fail(EINVAL,
				     NET_WAIT_NAME " is \"%.40s\", but must be " NET_WAIT_VALUES,
				     getenv(NET_WAIT_NAME));
	error = setting_switch("ANYVERBS_NET_OFFLOAD", &roce->may_offload);
	return error ?: net == LISTEN && ICRC_AVAILABLE ? roce_start(roce) : 0;
}

static void roce_link_close(struct link *link)
{
	roce_groups_free(to_roce(link));
	if (to_roce(link)->started)
		roce_stop(to_roce(link));
	free(to_roce(link));
}

static int roce_open_lane(struct link *link, struct lane *lane)
{
	return to_roce(link)->started ? roce_lane_open(to_roce(link), lane) : 0;
}

/* A program may exit as soon as it has its last message, whose ACK is still delayed. */
static void roce_exit(struct link *link, struct lane *lane, bool interrupted)
{
	struct roce_lane *part = to_roce(link)->lanes[lane->index];

	if (!part || interrupted)
		return;
	roce_flush_acks(part, ACKS_ALL);
	closed_port_finish(part);
}

/* Returns the room for a payload, or a negative errno. */
static int payload_room(const struct hca *hca, const struct path *path)
{
	struct route route = route_of(hca, path, 0);
	int ip_header = gid_is_ipv4(&path->dgid) ? IPV4_HEADER_BYTES : IPV6_HEADER_BYTES, mtu;
	union inet_address from, to;

	inet_address_of(&from, &route.ip.source, 0, route.ifindex);
	inet_address_of(&to, &path->dgid, ROCE_PORT, route.ifindex);
	mtu = route_query_mtu(&from.any, &to.any, NULL);
	if (mtu == -EMFILE || mtu == -ENFILE)
		return hca_fail(hca, "make a UDP socket");
	if (mtu < 0)
		return anyverbs_fail(
			ENETUNREACH,
			"there is no route to ah_attr.grh.dgid %s from sgid_index %u (%s%s): %m",
			anyverbs_gid_text(&path->dgid).text, path->sgid_index,
			anyverbs_gid_text(&route.ip.source).text,
			gid_is_loopback(&route.ip.source) ? ", a loopback address" : "");
	return max(mtu - ip_header - UDP_HEADER_BYTES - ROCE_MAX_OVERHEAD, 0);
}

static enum ibv_mtu mtu_within(int room, enum ibv_mtu mtu)
{
	while (room >= 0 && mtu > IBV_MTU_256 && mtu_bytes(mtu) > (uint32_t)room)
		mtu--;
	return mtu;
}

enum ibv_mtu roce_route_mtu(const struct hca *hca, const struct path *path, enum ibv_mtu most)
{
	return mtu_within(payload_room(hca, path), most);
}

static bool roce_reaches(const struct link *link, const struct path *path)
{
	return true;
}

static int open_tx_socket(struct roce_lane *part, const struct path *path, uint32_t qp_num)
{
	struct route route = route_of(part->lane->hca, path, qp_num);

	return tx_socket_for(&part->tx, &route) ? 0
						: hca_fail(part->lane->hca, "make a UDP socket");
}

static int roce_open_path(struct link *link, const struct path *path)
{
	struct roce *roce = to_roce(link);
	int error = roce->forbidden || !ICRC_AVAILABLE ? 0 : min(payload_room(link->hca, path), 0);

	error = error ?: roce_start(roce);
	for (int i = 0; i < MAX_LANES && !error; i++)
		if (roce->lanes[i])
			error = open_tx_socket(roce->lanes[i], path, 0);
	return error;
}

static int roce_listen(struct link *link)
{
	return roce_start(to_roce(link));
}

static struct roce_peer *peer_of(const struct qp *qp, const struct lane *lane)
{
	return peer_find(to_roce(qp->link)->lanes[lane->index], &qp->path.dgid,
			 qp->qpc.dest_qp_num);
}

static int roce_connect(struct qp *qp)
{
	int room = payload_room(qp_hca(qp), &qp->path);
	/* The port shows the MTU within a host. */
	enum ibv_mtu mtu = mtu_within(room, qp->qpc.mtu);
	struct roce_peer *peer;
	struct roce_qp *state;

	if (room < 0)
		return room;
	peer = peer_of(qp, qp->lane);
	state = peer ? calloc(1, sizeof(*state)) : NULL;
	if (!state)
		return anyverbs_fail(ENOMEM, "no memory for the connection");
	memcpy(qp->link_data, &state, sizeof(state));
	state->qp = qp;
	state->lane = peer->lane;
	roce_requester_init(state, peer, mtu);
	roce_responder_init(&state->responder, &qp->responder, state->lane, &qp->path, mtu);
	return 0;
}

/* The verb's hca_lock() has flushed its delayed ACK. */
static void roce_disconnect(struct qp *qp)
{
	struct roce_qp *state = roce_qp(qp);

	roce_forget(qp);
	flow_leave(&state->requester.flow);
	roce_responder_close(&state->responder);
	free(state);
}

static int roce_prepare_move(struct qp *qp, struct lane *lane)
{
	if (!peer_of(qp, lane))
		return anyverbs_fail(ENOMEM, "no memory for the connection");
	return open_tx_socket(to_roce(qp->link)->lanes[lane->index], &qp->path,
			      qp->qpc.dest_qp_num);
}

/* Its packets still come to the old lane, which then has them steered. */
static void roce_move(struct qp *qp, struct lane *from)
{
	struct roce_qp *state = roce_qp(qp);

	state->lane = to_roce(qp->link)->lanes[qp->lane->index];
	roce_responder_move(&state->responder, state->lane);
	roce_requester_move(state, peer_of(qp, qp->lane));
	rx_expect(state->lane);
}

const struct link_ops roce_link_ops = {
	.open = roce_link_open,
	.close = roce_link_close,
	.open_lane = roce_open_lane,
	.reaches = roce_reaches,
	.open_path = roce_open_path,
	.listen = roce_listen,
	.gids_changed = roce_rejoin_groups,
	.attach_mcast = roce_attach_mcast,
	.detach_mcast = roce_detach_mcast,
	.address_group = roce_address_group,
	.send_to_group = roce_send_to_group,
	.exit = roce_exit,
	.connect = roce_connect,
	.disconnect = roce_disconnect,
	.prepare_move = roce_prepare_move,
	.move = roce_move,
	.transmit = roce_transmit,
	.forget = roce_forget,
};
