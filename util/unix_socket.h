/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Unix sockets in the abstract namespace. A failure is a negative errno, which is in errno as
 * well, and leaves no descriptor open. Nothing here is a cancellation point or raises SIGPIPE,
 * and every descriptor is closed on exec.
 */
#ifndef UTIL_UNIX_SOCKET_H
#define UTIL_UNIX_SOCKET_H

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "util/cancel.h"
#include "util/compiler.h"

/* The most descriptors in one message. */
#define UNIX_MAX_FDS 16

struct unix_address {
	union {
		struct sockaddr any;
		struct sockaddr_un un;
	};
	socklen_t size;
};

/* A name that is too long is not cut: it gives an address that the kernel refuses with EINVAL. */
static inline PRINTF(1, 2) struct unix_address unix_address(const char *format, ...)
{
	struct unix_address address = { .un = { .sun_family = AF_UNIX } };
	const int room = sizeof(address.un.sun_path) - 1;
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = vsnprintf(address.un.sun_path + 1, room, format, arguments);
	va_end(arguments);
	if (length >= 0 && length < room)
		address.size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
	return address;
}

/* These four return a descriptor. @type is as for socket(2), and may include SOCK_NONBLOCK. */

static inline int unix_bind(int type, const struct unix_address *address)
{
	int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

	if (fd >= 0 && !bind(fd, &address->any, address->size))
		return fd;
	if (fd >= 0)
		close_nocancel(fd);
	return -errno;
}

static inline int unix_listen(int type, const struct unix_address *address)
{
	int fd = unix_bind(type, address);

	if (fd < 0 || !listen(fd, SOMAXCONN))
		return fd;
	close_nocancel(fd);
	return -errno;
}

static inline int unix_connect(int type, const struct unix_address *address)
{
	int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

	if (fd >= 0 && !NOCANCEL(connect(fd, &address->any, address->size)))
		return fd;
	if (fd >= 0)
		close_nocancel(fd);
	return -errno;
}

/* @flags is 0 or SOCK_NONBLOCK. */
static inline int unix_accept(int listener, int flags)
{
	return NOCANCEL(accept4(listener, NULL, NULL, flags | SOCK_CLOEXEC));
}

/* As they were when the peer connected or listened. A failure gives the ids of nobody. */
static inline int unix_peer_credentials(int fd, struct ucred *credentials)
{
	socklen_t size = sizeof(*credentials);

	*credentials = (struct ucred){ .pid = 0, .uid = (uid_t)-1, .gid = (gid_t)-1 };
	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, credentials, &size) ? -errno : 0;
}

union unix_rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(UNIX_MAX_FDS * sizeof(int))];
};

/* Sends @count descriptors, perhaps none, with the data. Returns how many bytes have gone. */
static inline ssize_t unix_send(int fd, const void *data, size_t size, const int *fds, size_t count,
				int flags)
{
	struct iovec vector = { (void *)data, size };
	struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
	union unix_rights rights = { .room = { 0 } };

	if (count > UNIX_MAX_FDS)
		return -(errno = EINVAL);
	if (count) {
		rights.header.cmsg_len = CMSG_LEN(count * sizeof(int));
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(rights.room + CMSG_LEN(0), fds, count * sizeof(int));
		message.msg_control = &rights;
		message.msg_controllen = CMSG_SPACE(count * sizeof(int));
	}
	return NOCANCEL(sendmsg(fd, &message, flags | MSG_NOSIGNAL));
}

/*
 * Returns how many bytes have come, and fills all @count of @fds: with the descriptors that came,
 * then with -1. The kernel closes any beyond @count. If this process has no room for one that was
 * asked for, the result is -EMFILE and the message is consumed, though @data has been filled.
 */
static inline ssize_t unix_receive(int fd, void *data, size_t size, int *fds, size_t count,
				   int flags)
{
	union unix_rights rights = { .room = { 0 } };
	struct iovec vector = { data, size };
	struct msghdr message = { .msg_iov = &vector,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = CMSG_LEN(count * sizeof(int)) };
	size_t received = 0;
	ssize_t length;

	for (size_t i = 0; i < count; i++)
		fds[i] = -1;
	if (count > UNIX_MAX_FDS)
		return -(errno = EINVAL);
	length = NOCANCEL(recvmsg(fd, &message, flags | MSG_CMSG_CLOEXEC));
	if (length < 0 || !count)
		return length;
	if (message.msg_controllen >= CMSG_LEN(0) && rights.header.cmsg_type == SCM_RIGHTS)
		received = min((rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int), count);
	memcpy(fds, rights.room + CMSG_LEN(0), received * sizeof(int));
	if (received == count || !(message.msg_flags & MSG_CTRUNC))
		return length;
	while (received--) {
		close_nocancel(fds[received]);
		fds[received] = -1;
	}
	return -(errno = EMFILE);
}

#endif
