/* SPDX-License-Identifier: BSD-2-Clause */
/* One request and its replies over libnl. */
#ifndef LIBIBVERBS_UVERBS_NETLINK_H
#define LIBIBVERBS_UVERBS_NETLINK_H

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

/* A connected socket, or NULL. */
static inline struct nl_sock *netlink_open(int protocol)
{
	struct nl_sock *socket = nl_socket_alloc();

	if (socket && nl_connect(socket, protocol)) {
		nl_socket_free(socket);
		return NULL;
	}
	if (socket)
		nl_socket_disable_auto_ack(socket);
	return socket;
}

/* Sends and frees @request, which may be NULL. Returns 0 or libnl's negative error. */
static inline int netlink_ask(struct nl_sock *socket, struct nl_msg *request,
			      nl_recvmsg_msg_cb_t on_reply, void *argument)
{
	int result = request ? nl_send_auto(socket, request) : -NLE_NOMEM;

	nlmsg_free(request);
	if (result < 0)
		return result;
	nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, on_reply, argument);
	return nl_recvmsgs_default(socket);
}

/* The attribute of @type after a header of @header_size, if it has at least @size bytes. */
static inline struct nlattr *netlink_find(struct nl_msg *reply, int header_size, int type,
					  size_t size)
{
	struct nlattr *attribute = nlmsg_find_attr(nlmsg_hdr(reply), header_size, type);

	return attribute && (size_t)nla_len(attribute) >= size ? attribute : NULL;
}

#endif
