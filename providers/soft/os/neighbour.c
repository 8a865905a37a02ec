// SPDX-License-Identifier: BSD-2-Clause
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

#include "providers/soft/os/neighbour.h"
#include "util/cancel.h"

/* A request, and then its reply. */
struct message {
	struct nlmsghdr header;
	union {
		struct rtmsg route;
		struct ndmsg neighbour;
		struct ifinfomsg link;
		char bytes[4096];
	};
};

static void start(struct message *message, int type, size_t size)
{
	*message = (struct message){ .header = { .nlmsg_len = NLMSG_LENGTH(size),
						 .nlmsg_type = type,
						 .nlmsg_flags = NLM_F_REQUEST } };
}

static void add_attribute(struct message *message, int type, const void *data, size_t size)
{
	struct rtattr *at = (void *)((char *)message + message->header.nlmsg_len);

	*at = (struct rtattr){ RTA_LENGTH(size), type };
	memcpy(RTA_DATA(at), data, size);
	message->header.nlmsg_len += RTA_SPACE(size);
}

static void copy_attribute(const struct message *message, size_t start, int type, void *data,
			   size_t most)
{
	const struct rtattr *at = (const void *)(message->bytes + start);
	int left = (int)(message->header.nlmsg_len - NLMSG_LENGTH(start));

	for (; RTA_OK(at, left); at = RTA_NEXT(at, left))
		if (at->rta_type == type && RTA_PAYLOAD(at) <= most)
			memcpy(data, RTA_DATA(at), RTA_PAYLOAD(at));
}

/* The kernel has replied by the time that send() returns. */
static bool ask(struct message *message)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	ssize_t size = -1;

	if (fd < 0)
		return false;
	if (NOCANCEL(send(fd, message, message->header.nlmsg_len, 0)) > 0)
		size = NOCANCEL(recv(fd, message, sizeof(*message), MSG_DONTWAIT));
	close_nocancel(fd);
	if (size > 0)
		message->header.nlmsg_len = size;
	return size > 0 && message->header.nlmsg_type != NLMSG_ERROR;
}

static bool ask_route(struct message *message, int family, const uint8_t *from, const uint8_t *to,
		      uint32_t ifindex, unsigned int flags)
{
	size_t size = family == AF_INET ? 4 : 16;

	start(message, RTM_GETROUTE, sizeof(message->route));
	message->route.rtm_family = family;
	message->route.rtm_src_len = message->route.rtm_dst_len = size * 8;
	message->route.rtm_flags = flags;
	add_attribute(message, RTA_SRC, from, size);
	add_attribute(message, RTA_DST, to, size);
	add_attribute(message, RTA_OIF, &ifindex, sizeof(ifindex));
	return ask(message);
}

bool interface_has_ipv4_route(uint32_t ifindex, const uint8_t *from, const uint8_t *to)
{
	struct message message;

	return ask_route(&message, AF_INET, from, to, ifindex, RTM_F_FIB_MATCH);
}

bool next_hop_find(int family, const uint8_t *from, const uint8_t *to, uint32_t ifindex,
		   struct next_hop *hop)
{
	size_t size = family == AF_INET ? 4 : 16;
	struct message message;

	if (!ask_route(&message, family, from, to, ifindex, 0))
		return false;
	*hop = (struct next_hop){ 0 };
	memcpy(hop->address, to, size);
	copy_attribute(&message, sizeof(message.route), RTA_GATEWAY, hop->address, size);
	copy_attribute(&message, sizeof(message.route), RTA_OIF, &hop->ifindex, sizeof(uint32_t));

	start(&message, RTM_GETNEIGH, sizeof(message.neighbour));
	message.neighbour.ndm_family = family;
	message.neighbour.ndm_ifindex = (int)hop->ifindex;
	add_attribute(&message, NDA_DST, hop->address, size);
	hop->unresolved =
		ask(&message) && message.neighbour.ndm_state & (NUD_INCOMPLETE | NUD_FAILED);
	return true;
}

bool interface_is_down(uint32_t ifindex, char name[IF_NAMESIZE])
{
	struct message message;

	start(&message, RTM_GETLINK, sizeof(message.link));
	message.link.ifi_index = (int)ifindex;
	if (!ask(&message))
		return false;
	*name = '\0';
	copy_attribute(&message, sizeof(message.link), IFLA_IFNAME, name, IF_NAMESIZE);
	return !(message.link.ifi_flags & IFF_RUNNING);
}
