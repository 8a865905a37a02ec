// SPDX-License-Identifier: BSD-2-Clause
/*
 * Multicast between the nodes of one host. A node that is in a group, or sends to it, holds an
 * abstract socket whose name says so, and the kernel's list of sockets is the register. A node
 * that joins leaves a note in each sender's socket, upon which that reads the register again.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/local/local.h"

#define NAME_BYTES 96

enum role {
	MEMBER,
	SENDER
};

struct group {
	struct list member;
	union ibv_gid gid;
	int sockets[2]; /* by role, or -1 */
	struct qp *qps[MAX_GROUP_QPS];
	uint32_t qp_count;
	uint16_t nodes[MAX_NODES]; /* the members, as a sender last saw them */
	uint32_t node_count;
};

/* A socket's name, up to its node's number. */
static void name_of(char *name, const union ibv_gid *gid, enum role role)
{
	snprintf(name, NAME_BYTES, SOCKET_PREFIX "%s/%.46s/", role == MEMBER ? "member" : "sender",
		 anyverbs_gid_text(gid).text);
}

/* Returns how many nodes have that role. */
static uint32_t read_register(const union ibv_gid *gid, enum role role, uint16_t *numbers)
{
	FILE *sockets = fopen("/proc/thread-self/net/unix", "rce");
	bool seen[MAX_NODES] = { false };
	char name[NAME_BYTES + 2] = " @", line[256];
	uint32_t count = 0;

	if (!sockets) {
		anyverbs_log(ANYVERBS_LOG_WARN, "soft0 needs /proc for multicast: %m");
		return 0;
	}
	name_of(name + 2, gid, role);
	while (fgets(line, sizeof(line), sockets)) {
		const char *found = strstr(line, name);
		unsigned long number = found ? strtoul(found + strlen(name), NULL, 10) : MAX_NODES;

		if (number < MAX_NODES && !seen[number]) {
			seen[number] = true;
			numbers[count++] = number;
		}
	}
	fclose(sockets);
	return count;
}

static socklen_t address_of(struct sockaddr_un *address, const union ibv_gid *gid, enum role role,
			    uint32_t number)
{
	char name[NAME_BYTES];

	name_of(name, gid, role);
	return socket_address(address, "%s%u", name, number);
}

static bool take_role(struct node *node, struct group *group, enum role role)
{
	struct sockaddr_un address;
	socklen_t length = address_of(&address, &group->gid, role, node->number);
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0 && bind(fd, (struct sockaddr *)&address, length)) {
		close_uncancelled(fd);
		return false;
	}
	group->sockets[role] = fd;
	return fd >= 0;
}

/* Frees the group with its last role. */
static void drop_role(struct group *group, enum role role)
{
	if (group->sockets[role] >= 0)
		close_uncancelled(group->sockets[role]);
	group->sockets[role] = -1;
	if (group->sockets[!role] >= 0)
		return;
	list_remove(&group->member);
	free(group);
}

static void tell_senders(const struct group *group)
{
	uint16_t senders[MAX_NODES];
	uint32_t count = read_register(&group->gid, SENDER, senders);

	for (uint32_t i = 0; i < count; i++) {
		struct sockaddr_un address;
		socklen_t length = address_of(&address, &group->gid, SENDER, senders[i]);

		/* A socket that is full has notes enough. */
		sendto(group->sockets[MEMBER], "", 1, MSG_DONTWAIT, (struct sockaddr *)&address,
		       length);
	}
}

static struct group *group_find(struct node *node, const void *gid)
{
	struct group *group;

	list_for_each(group, &node->groups, member)
		if (!memcmp(&group->gid, gid, sizeof(group->gid)))
			break;
	return group;
}

static struct group *group_get(struct node *node, const union ibv_gid *gid)
{
	struct group *group = group_find(node, gid);

	if (group)
		return group;
	group = calloc(1, sizeof(*group));
	if (!group)
		return NULL;
	group->gid = *gid;
	group->sockets[MEMBER] = group->sockets[SENDER] = -1;
	list_append(&node->groups, &group->member);
	return group;
}

static uint32_t count_role(struct node *node, enum role role, struct group **oldest)
{
	struct group *group;
	uint32_t count = 0;

	list_for_each(group, &node->groups, member)
		if (group->sockets[role] >= 0 && !count++)
			*oldest = group;
	return count;
}

static int attach(struct node *node, struct qp *qp, const union ibv_gid *gid)
{
	struct group *group = group_get(node, gid), *oldest;
	int error;

	if (!group)
		return anyverbs_fail(ENOMEM, "no memory for a multicast group");
	if (group->qp_count == MAX_GROUP_QPS)
		return anyverbs_fail(ENOMEM, "the group has %d QPs, which is max_mcast_qp_attach",
				     MAX_GROUP_QPS);
	if (!group->qp_count) {
		if (count_role(node, MEMBER, &oldest) == MAX_GROUPS)
			error = anyverbs_fail(
				ENOMEM, "%d groups are joined, which is max_mcast_grp", MAX_GROUPS);
		else
			error = take_role(node, group, MEMBER) ? 0 : fail_system("join the group");
		if (error) {
			drop_role(group, MEMBER);
			return error;
		}
		tell_senders(group);
	}
	group->qps[group->qp_count++] = qp;
	return 0;
}

int multicast_attach(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
	struct qp *qp = (struct qp *)ibv;
	struct seat *seat = node_enter(qp->node);
	int error = node_check_owner(qp->node) ?: attach(qp->node, qp, gid);

	node_leave(qp->node, seat);
	return error;
}

int multicast_detach(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
	struct qp *qp = (struct qp *)ibv;
	struct seat *seat = node_enter(qp->node);
	struct group *group = group_find(qp->node, gid);

	for (uint32_t i = 0; group && i < group->qp_count; i++) {
		if (group->qps[i] == qp) {
			group->qps[i] = group->qps[--group->qp_count];
			break;
		}
	}
	/* Senders go on sending until they next look, and we drop what they send. */
	if (group && !group->qp_count)
		drop_role(group, MEMBER);
	node_leave(qp->node, seat);
	return 0;
}

/* The group with its members up to date, or NULL. */
static struct group *group_to_send_to(struct node *node, const union ibv_gid *gid)
{
	struct group *group = group_get(node, gid), *oldest = NULL;
	bool changed = false;
	char note;

	if (!group)
		return NULL;
	if (group->sockets[SENDER] < 0) {
		if (count_role(node, SENDER, &oldest) == MAX_GROUPS && oldest)
			drop_role(oldest, SENDER);
		if (!take_role(node, group, SENDER)) {
			drop_role(group, SENDER);
			return NULL;
		}
		changed = true;
	}
	for (int i = 0; i < MAX_NODES; i++) {
		if (syscall(SYS_recvfrom, group->sockets[SENDER], &note, 1, 0, NULL, NULL) < 0)
			break;
		changed = true;
	}
	if (changed)
		group->node_count = read_register(gid, MEMBER, group->nodes);
	return group;
}

void multicast_send(struct qp *qp, struct send_wqe *wqe)
{
	const struct group *group = group_to_send_to(qp->node, &wqe->datagram.path.gid);
	struct span span;

	if (!send_resolve(qp, wqe, 0, wqe->length, &span))
		send_fail(qp, IBV_WC_LOC_PROT_ERR);
	for (uint32_t i = 0; group && i < group->node_count && !wqe->status; i++)
		datagram_send(qp, wqe, group->nodes[i], false);
}

void multicast_deliver(struct node *node, const struct packet *packet, uint32_t source,
		       void *payload)
{
	const struct group *group = group_find(node, packet->datagram.group);

	for (uint32_t i = 0; group && i < group->qp_count; i++) {
		struct qp *qp = group->qps[i];

		if (qp->number != source || !qp->block_own_multicast)
			respond(qp, packet, source, payload);
	}
}

void multicast_close(struct node *node)
{
	struct group *group, *following;

	list_for_each_safe(group, following, &node->groups, member) {
		if (group->sockets[SENDER] >= 0)
			close(group->sockets[SENDER]);
		group->sockets[SENDER] = -1;
		drop_role(group, MEMBER);
	}
}
