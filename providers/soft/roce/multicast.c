// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/hca/infiniband.h"
#include "providers/soft/roce/roce.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

#define MULTICAST_QP_NUM 0xffffff
#define MAX_GROUP_INTERFACES 8
#define READS_PER_TURN 64
#define BIND_TO_INTERFACE_OPTION 62 /* SO_BINDTOIFINDEX, which older headers do not name */

struct roce_group {
	struct list member;
	struct roce *roce;
	const struct port *port;
	union ibv_gid mgid;
	union ibv_gid address; /* on the network */
	struct membership {
		struct roce_group *group;
		const struct gid_entry *source; /* a slot of the port's */
		uint32_t ifindex;		/* where that address was last seen */
		struct watch socket; /* none unless QPs are attached and the context listens */
	} memberships[MAX_GROUP_INTERFACES];
	uint32_t membership_count;
	struct qp *qps[MAX_MCAST_QP_ATTACH];
	uint32_t qp_count;
};

static bool can_be_source(const struct port *port, const struct gid_entry *entry,
			  const union ibv_gid *mgid)
{
	return !gid_entry_is_empty(entry) && !gid_is_loopback(&entry->gid) &&
	       gid_is_ipv4(&entry->gid) == (gid_is_ipv4(mgid) || port_is_infiniband(port));
}

/* The port's first address of the group's family, or NULL if it has none on a network. */
static const struct gid_entry *default_source(const struct port *port, const union ibv_gid *mgid)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (can_be_source(port, &port->gids[port_slot(port, i)], mgid))
			return &port->gids[port_slot(port, i)];
	return NULL;
}

/* Only where there is a network to miss. */
static void say_local(struct roce *roce, unsigned int port_num, const union ibv_gid *mgid,
		      const char *why)
{
	const struct hca *hca = roce->link.hca;

	if (roce->multicast.said_local || !default_source(hca_port(hca, port_num), mgid))
		return;
	roce->multicast.said_local = true;
	anyverbs_log(ANYVERBS_LOG_WARN, "%s keeps multicast group %s within this host: %s",
		     hca_name(hca), anyverbs_gid_text(mgid).text, why);
}

static const char *why_not_listening(const struct roce *roce)
{
	return roce->forbidden ? "ANYVERBS_NET is off"
			       : "the context does not listen to other hosts; set "
				 "ANYVERBS_NET=listen, or join through librdmacm";
}

bool roce_take_multicast(struct roce_lane *lane, const struct ip_udp *ip,
			 const struct roce_packet *packet)
{
	const struct roce_group *group;
	struct ip_udp to_group = *ip;

	if (packet->qp_num != MULTICAST_QP_NUM || packet->transport != IBV_QPT_UD ||
	    packet->opcode >= OPCODE_ACK || lane->lane->index)
		return false;
	group = lane->roce->multicast.receiving;
	if (!group || !gid_equal(&ip->destination, &group->address))
		return false;
	to_group.destination = group->mgid;
	/* This host's own can come back through another interface. */
	if (path_is_local(lane->lane->hca, &(struct path){ .dgid = ip->source, .port_num = 1 }))
		return true;
	for (uint32_t i = 0; i < group->qp_count; i++) {
		struct qp *qp = group->qps[i];

		if (qp->qpc.state >= IBV_QPS_RTR && qp->qpc.state != IBV_QPS_ERR)
			roce_take_datagram(lane, qp, &to_group, packet);
	}
	return true;
}

static void group_socket_ready(struct lane *lane, struct watch *socket)
{
	const struct roce_group *group = container_of(socket, struct membership, socket)->group;
	struct roce *roce = group->roce;

	if (!watch_need_all(lane, socket))
		return;
	roce->multicast.receiving = group;
	for (int i = 0; i < READS_PER_TURN && !rx_receive_from(roce->lanes[0], socket->fd, 0); i++)
		;
	roce->multicast.receiving = NULL;
}

/* Returns 0 or a negative errno. */
static int membership_open(struct membership *membership)
{
	const union ibv_gid *mgid = &membership->group->address;
	struct hca *hca = membership->group->roce->link.hca;
	struct group_req request = { .gr_interface = membership->ifindex };
	union inet_address address;
	socklen_t size = inet_address_of(&address, mgid, ROCE_PORT, membership->ifindex);
	int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd >= 0) {
		memcpy(&request.gr_group, &address, size);
		prepare_to_receive(fd);
		/* IPv6 would let it hear every interface on which anybody has joined. */
		set_option(fd, SOL_SOCKET, BIND_TO_INTERFACE_OPTION, (int)membership->ifindex);
		if (bind(fd, &address.any, size) ||
		    setsockopt(fd, gid_is_ipv4(mgid) ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP,
			       &request, sizeof(request)))
			close_nocancel(fd);
		else if (!watch_start(hca_first_lane(hca), &membership->socket, fd,
				      group_socket_ready))
			return 0;
	}
	return hca_fail(hca, "join the multicast group on the network");
}

static int group_open(struct roce_group *group)
{
	int error = 0;

	for (uint32_t i = 0; i < group->membership_count && group->qp_count && !error; i++)
		if (group->memberships[i].socket.fd < 0 &&
		    !gid_entry_is_empty(group->memberships[i].source))
			error = membership_open(&group->memberships[i]);
	return error;
}

/* Where no verb can fail for it. */
static void group_open_or_say(struct roce_group *group)
{
	int error = group_open(group);

	if (error)
		anyverbs_log_unasked("%s hears multicast group %s from this host only: %s",
				     hca_name(group->roce->link.hca),
				     anyverbs_gid_text(&group->mgid).text, strerror(-error));
}

static void group_close(struct roce_group *group)
{
	for (uint32_t i = 0; i < group->membership_count; i++)
		watch_close(hca_first_lane(group->roce->link.hca), &group->memberships[i].socket);
}

static void group_free(struct roce_group *group)
{
	group_close(group);
	list_remove(&group->member);
	free(group);
}

static struct roce_group *group_find(struct roce *roce, const union ibv_gid *mgid)
{
	struct roce_group *group;

	list_for_each(group, &roce->multicast.groups, member)
		if (gid_equal(&group->mgid, mgid))
			break;
	return group;
}

/* Of those that librdmacm has joined and no QP is attached to, the newest are kept. */
static struct roce_group *group_get(struct roce *roce, const struct port *port,
				    const union ibv_gid *mgid)
{
	struct roce_group *group = group_find(roce, mgid), *oldest = NULL;
	int unused = 0;

	if (group)
		return group;
	list_for_each(group, &roce->multicast.groups, member)
		if (!group->qp_count && !unused++)
			oldest = group;
	if (oldest && unused > hca_limits(roce->link.hca)->max_mcast_grp)
		group_free(oldest);
	group = calloc(1, sizeof(*group));
	if (!group)
		return NULL;
	group->roce = roce;
	group->port = port;
	group->mgid = *mgid;
	group->address = port_is_infiniband(port) ? infiniband_group_address(mgid) : *mgid;
	list_append(&roce->multicast.groups, &group->member);
	return group;
}

/* Returns false if there is no room. */
static bool group_add_interface(struct roce_group *group, const struct gid_entry *source)
{
	for (uint32_t i = 0; i < group->membership_count; i++)
		if (group->memberships[i].ifindex == source->ifindex)
			return true;
	if (group->membership_count == MAX_GROUP_INTERFACES)
		return false;
	group->memberships[group->membership_count++] =
		(struct membership){ group, source, source->ifindex, .socket.fd = -1 };
	return true;
}

/* For a group that librdmacm has not joined. */
static void group_add_default_interface(struct roce_group *group)
{
	const struct gid_entry *source = default_source(group->port, &group->mgid);

	if (!group->membership_count && source)
		group_add_interface(group, source);
}

/* The first link has checked the limits. */
int roce_attach_mcast(struct link *link, struct qp *qp, const union ibv_gid *mgid)
{
	const struct port *port = hca_port(link->hca, qp->path.port_num ?: 1);
	struct roce *roce = to_roce(link);
	struct roce_group *group = group_get(roce, port, mgid);

	if (!group)
		return anyverbs_fail(ENOMEM, "no memory for a multicast group");
	group_add_default_interface(group);
	group->qps[group->qp_count++] = qp;
	if (roce->port.table)
		return group_open(group);
	say_local(roce, port->number, mgid, why_not_listening(roce));
	return 0;
}

void roce_detach_mcast(struct link *link, struct qp *qp, const union ibv_gid *mgid)
{
	struct roce_group *group = group_find(to_roce(link), mgid);

	for (uint32_t i = 0; group && i < group->qp_count; i++) {
		if (group->qps[i] != qp)
			continue;
		group->qps[i] = group->qps[--group->qp_count];
		if (!group->qp_count)
			group_free(group);
		return;
	}
}

int roce_address_group(struct link *link, const struct path *path, bool joined)
{
	const struct port *port = hca_port(link->hca, path->port_num);
	const struct gid_entry *source = path_source(link->hca, path);
	struct roce *roce = to_roce(link);
	struct roce_group *group;

	if (!can_be_source(port, source, &path->dgid)) {
		say_local(roce, path->port_num, &path->dgid,
			  "its source GID is a loopback address, or of the other family");
		return 0;
	}
	if (!joined || roce->forbidden) {
		if (!roce->started)
			say_local(roce, path->port_num, &path->dgid, why_not_listening(roce));
		return 0;
	}
	if (link->ops->listen(link)) {
		roce->multicast.said_local = true;
		anyverbs_log_unasked("multicast group %s stays within this host: %s",
				     anyverbs_gid_text(&path->dgid).text, anyverbs_last_error());
	}
	group = group_get(roce, port, &path->dgid);
	if (!group)
		return anyverbs_fail(ENOMEM, "no memory for a multicast group");
	if (!group_add_interface(group, source))
		return anyverbs_fail(ENOBUFS, "a context can join a group on at most %d interfaces",
				     MAX_GROUP_INTERFACES);
	return roce->port.table ? group_open(group) : 0;
}

void roce_send_to_group(struct link *link, struct qp *qp, const struct send_wqe *wqe)
{
	struct roce_lane *lane = to_roce(link)->lanes[qp->lane->index];
	const struct path *path = &wqe->ud.path;

	if (!lane || !can_be_source(hca_port(link->hca, path->port_num),
				    path_source(link->hca, path), &path->dgid))
		return;
	roce_add_datagram(lane, qp, wqe, MULTICAST_QP_NUM);
	tx_flush(lane);
}

/* An address can move, or come back on an interface that has been made anew. */
static void group_follow_sources(struct roce_group *group)
{
	uint32_t count = group->membership_count, i = 0;

	while (i < count && group->memberships[i].ifindex == group->memberships[i].source->ifindex)
		i++;
	if (i == count)
		return;
	group_close(group);
	group->membership_count = 0;
	for (i = 0; i < count; i++)
		group_add_interface(group, group->memberships[i].source);
}

void roce_rejoin_groups(struct link *link)
{
	struct roce *roce = to_roce(link);
	struct roce_group *group;

	list_for_each(group, &roce->multicast.groups, member) {
		group_follow_sources(group);
		group_add_default_interface(group);
	}
	if (roce->port.table)
		roce_groups_open(roce);
}

void roce_groups_open(struct roce *roce)
{
	struct roce_group *group;

	list_for_each(group, &roce->multicast.groups, member)
		group_open_or_say(group);
}

void roce_groups_close(struct roce *roce)
{
	struct roce_group *group;

	list_for_each(group, &roce->multicast.groups, member)
		group_close(group);
}

void roce_groups_free(struct roce *roce)
{
	struct roce_group *group, *following;

	list_for_each_safe(group, following, &roce->multicast.groups, member)
		group_free(group);
}
