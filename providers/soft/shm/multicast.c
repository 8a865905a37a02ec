// SPDX-License-Identifier: BSD-2-Clause
/*
 * A context that is in a group, or sends to it, holds an abstract socket whose name says so, and
 * is found by trying that name with every context number. One that joins sends a byte to each
 * sender, which then looks for the members again.
 */
#include <endian.h>
#include <stdlib.h>

#include "providers/soft/hca/like.h"
#include "providers/soft/shm/multicast.h"
#include "providers/soft/shm/requester.h"
#include "util/descriptor.h"

enum role {
	MEMBER,
	SENDER
};

struct mcast_group {
	struct list member;
	union ibv_gid mgid;
	int sockets[2]; /* by role, or -1 */
	struct qp *qps[MAX_MCAST_QP_ATTACH];
	uint32_t qp_count;
	uint16_t contexts[MAX_CONTEXTS]; /* the members, as a sender last saw them */
	uint32_t context_count;
};

static struct unix_address address_of(const union ibv_gid *mgid, enum role role, uint32_t number)
{
	return unix_address(SOCKET_PREFIX "%s/%016llx%016llx/%u",
			    role == MEMBER ? "member" : "sender",
			    (unsigned long long)be64toh(mgid->global.subnet_prefix),
			    (unsigned long long)be64toh(mgid->global.interface_id), number);
}

static ssize_t send_byte(int fd, const struct mcast_group *group, enum role to, uint32_t number)
{
	struct unix_address address = address_of(&group->mgid, to, number);

	return NOCANCEL(sendto(fd, "", 1, MSG_NOSIGNAL, &address.any, address.size));
}

/* A member's socket takes no messages, so one that is there gives EPIPE. */
static void find_members(struct mcast_group *group)
{
	int fd = fd_checked(group->sockets[SENDER]);

	group->context_count = 0;
	for (uint32_t number = 0; number < MAX_CONTEXTS; number++)
		if (send_byte(fd, group, MEMBER, number) == -EPIPE)
			group->contexts[group->context_count++] = number;
}

static bool take_role(const struct hca *hca, struct mcast_group *group, enum role role)
{
	struct unix_address address = address_of(&group->mgid, role, hca->number);

	group->sockets[role] = fd_own(unix_bind(SOCK_DGRAM | SOCK_NONBLOCK, &address));
	if (group->sockets[role] < 0)
		return false;
	return role == SENDER || !shutdown(group->sockets[role], SHUT_RD);
}

/* Frees the group with its last role. */
static void drop_role(struct mcast_group *group, enum role role)
{
	fd_close(group->sockets[role]);
	group->sockets[role] = -1;
	if (group->sockets[!role] >= 0)
		return;
	list_remove(&group->member);
	free(group);
}

static void notify_senders(const struct mcast_group *group)
{
	/* A socket that is full has been told often enough. */
	for (uint32_t number = 0; number < MAX_CONTEXTS; number++)
		send_byte(group->sockets[MEMBER], group, SENDER, number);
}

static struct mcast_group *group_find(struct shm *shm, const void *mgid)
{
	struct mcast_group *group;

	list_for_each(group, &shm->mcast_groups, member)
		if (!memcmp(&group->mgid, mgid, sizeof(group->mgid)))
			break;
	return group;
}

static struct mcast_group *group_get(struct shm *shm, const union ibv_gid *mgid)
{
	struct mcast_group *group = group_find(shm, mgid);

	if (group)
		return group;
	group = calloc(1, sizeof(*group));
	if (!group)
		return NULL;
	group->mgid = *mgid;
	group->sockets[MEMBER] = group->sockets[SENDER] = -1;
	list_append(&shm->mcast_groups, &group->member);
	return group;
}

/* If the context has that role in as many groups as it may, the oldest of them; else NULL. */
static struct mcast_group *oldest_if_full(struct shm *shm, enum role role)
{
	struct mcast_group *group, *oldest = NULL;
	int count = 0;

	list_for_each(group, &shm->mcast_groups, member)
		if (group->sockets[role] >= 0 && !count++)
			oldest = group;
	return count == hca_limits(shm->link.hca)->max_mcast_grp ? oldest : NULL;
}

int multicast_attach(struct link *link, struct qp *qp, const union ibv_gid *mgid)
{
	const struct ibv_device_attr *limits = hca_limits(link->hca);
	struct mcast_group *group = group_get(to_shm(link), mgid);
	int error;

	if (!group)
		return anyverbs_fail(ENOMEM, "no memory for a multicast group");
	if ((int)group->qp_count == limits->max_mcast_qp_attach)
		return anyverbs_fail(
			ENOMEM, "the group has %d QPs, which is max_mcast_qp_attach%s",
			limits->max_mcast_qp_attach,
			profile_cite(link->hca->profile, "max_mcast_qp_attach", 0).text);
	if (!group->qp_count) {
		if (oldest_if_full(to_shm(link), MEMBER))
			error = anyverbs_fail(
				ENOMEM, "%d groups are joined, which is max_mcast_grp%s",
				limits->max_mcast_grp,
				profile_cite(link->hca->profile, "max_mcast_grp", 0).text);
		else if (!take_role(link->hca, group, MEMBER))
			error = hca_fail(link->hca, "join the group");
		else
			error = 0;
		if (error) {
			drop_role(group, MEMBER);
			return error;
		}
		notify_senders(group);
	}
	group->qps[group->qp_count++] = qp;
	return 0;
}

void multicast_detach(struct link *link, struct qp *qp, const union ibv_gid *mgid)
{
	struct mcast_group *group = group_find(to_shm(link), mgid);

	for (uint32_t i = 0; group && i < group->qp_count; i++) {
		if (group->qps[i] == qp) {
			group->qps[i] = group->qps[--group->qp_count];
			break;
		}
	}
	/* Senders go on sending until they next look, and we drop what they send. */
	if (group && !group->qp_count)
		drop_role(group, MEMBER);
}

/* The group with its members up to date, or NULL. */
static struct mcast_group *group_to_send_to(struct shm *shm, const union ibv_gid *mgid)
{
	struct mcast_group *group = group_get(shm, mgid), *oldest;
	bool changed = false;
	char byte;

	if (!group)
		return NULL;
	if (group->sockets[SENDER] < 0) {
		oldest = oldest_if_full(shm, SENDER);
		if (oldest)
			drop_role(oldest, SENDER);
		if (!take_role(shm->link.hca, group, SENDER)) {
			drop_role(group, SENDER);
			return NULL;
		}
		changed = true;
	}
	for (int i = 0; i < MAX_CONTEXTS &&
			NOCANCEL(recv(fd_checked(group->sockets[SENDER]), &byte, 1, 0)) >= 0;
	     i++)
		changed = true;
	if (changed)
		find_members(group);
	return group;
}

void multicast_send(struct shm *shm, struct qp *qp, struct send_wqe *wqe)
{
	const struct mcast_group *group;
	struct link *link;

	/* Checks its memory, though there may be no member. */
	shm_send_datagram(qp, wqe, NULL);
	pthread_mutex_lock(&shm->mcast_lock);
	group = group_to_send_to(shm, &wqe->ud.path.dgid);
	for (uint32_t i = 0; group && i < group->context_count && !wqe->status; i++)
		shm_send_datagram(qp, wqe, peer_connect(shm_lane_of(qp), group->contexts[i], 0));
	pthread_mutex_unlock(&shm->mcast_lock);
	for_each_link(link, shm->link.hca) {
		if (!wqe->status && link->ops->send_to_group)
			link->ops->send_to_group(link, qp, wqe);
	}
}

bool multicast_deliver(struct shm_lane *shm_lane, const struct packet *packet, uint32_t source,
		       void *payload)
{
	const struct mcast_group *group;
	uint32_t count;

	pthread_mutex_lock(&shm_lane->shm->mcast_lock);
	group = group_find(shm_lane->shm, packet->deth.mgid);
	/* No sender frees a group that has QPs, and those change only with all lanes locked. */
	count = group ? group->qp_count : 0;
	pthread_mutex_unlock(&shm_lane->shm->mcast_lock);
	for (uint32_t i = 0; i < count; i++)
		if (!lane_need(shm_lane->lane, group->qps[i]->lane))
			return false;
	for (uint32_t i = 0; i < count; i++) {
		struct qp *qp = group->qps[i];

		if (qp->qpc.number != source || !qp->block_own_multicast)
			responder_receive(&qp->responder, packet, source, payload);
	}
	return true;
}

void multicast_close(struct shm *shm)
{
	struct mcast_group *group, *following;

	list_for_each_safe(group, following, &shm->mcast_groups, member) {
		fd_close(group->sockets[SENDER]);
		group->sockets[SENDER] = -1;
		drop_role(group, MEMBER);
	}
}
