// SPDX-License-Identifier: BSD-2-Clause
/* Abstract Unix sockets, and the greetings that carry descriptors over them. */
#include <stdio.h>

#include "providers/soft/local/local.h"

socklen_t socket_address(struct sockaddr_un *address, const char *format, ...)
{
	va_list arguments;
	int length;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	va_start(arguments, format);
	length = vsnprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, format, arguments);
	va_end(arguments);
	return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

int packet_socket(void)
{
	return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

bool credentials_of(int fd, struct ucred *credentials)
{
	socklen_t size = sizeof(*credentials);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, credentials, &size);
}

union one_descriptor {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

bool greeting_send(const struct node *node, int socket_fd, int passed_fd)
{
	struct greeting greeting = { GREETING_MAGIC, LAYOUT_VERSION, node->number };
	struct iovec data = { &greeting, sizeof(greeting) };
	struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1 };
	union one_descriptor control = { .room = { 0 } };

	if (passed_fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &passed_fd, sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return sendmsg(socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

ssize_t greeting_receive(int socket_fd, struct greeting *greeting, int *passed_fd)
{
	struct iovec data = { greeting, sizeof(*greeting) };
	union one_descriptor control;
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(sizeof(int)) };
	ssize_t length = recvmsg(socket_fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	*passed_fd = -1;
	if (length >= 0 && message.msg_controllen >= CMSG_LEN(sizeof(int)) &&
	    control.header.cmsg_type == SCM_RIGHTS)
		memcpy(passed_fd, CMSG_DATA(&control.header), sizeof(int));
	return length;
}

bool is_greeting(const struct greeting *greeting, ssize_t length)
{
	return length >= (ssize_t)offsetof(struct greeting, node) &&
	       greeting->magic == GREETING_MAGIC;
}
