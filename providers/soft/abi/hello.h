/* SPDX-License-Identifier: BSD-2-Clause */
/* The names of the contexts' abstract Unix sockets, and the first message on one. */
#ifndef SOFT_ABI_HELLO_H
#define SOFT_ABI_HELLO_H

#include <stdbool.h>
#include <stddef.h>

#include "providers/soft/abi/limits.h"
#include "util/unix_socket.h"

/* The same in every version and for every device: they all share one space of QP numbers. */
#define SOCKET_PREFIX "anyverbs/soft0/"
/* Whoever binds this has the context number. */
#define CONTEXT_SOCKET SOCKET_PREFIX "node/%u"

#define HELLO_MAGIC 0x74666f73 /* "soft" */

/* It may bring descriptors. The first two fields never move. */
struct hello {
	uint32_t magic;
	uint32_t version;
	uint32_t context_number; /* the sender's */
	uint16_t from_lane;
	uint16_t to_lane;
};

/* What the reply to a ring's hello may bring. */
enum reply_file {
	REPLY_DIRECTORY,
	REPLY_MOVED_FILE,
	REPLY_FILES
};

/* Passes those of @fds that come before the first -1. */
static inline bool hello_send_files(int fd, struct hello hello, const int *fds, size_t most)
{
	size_t count = 0;

	while (count < most && fds[count] >= 0)
		count++;
	hello.magic = HELLO_MAGIC;
	hello.version = LAYOUT_VERSION;
	return unix_send(fd, &hello, sizeof(hello), fds, count, MSG_DONTWAIT) > 0;
}

static inline bool hello_send(int fd, struct hello hello, int passed_fd)
{
	return hello_send_files(fd, hello, &passed_fd, 1);
}

/* Returns its length, or a negative errno. Each of @fds is -1, or the caller's to close. */
static inline ssize_t hello_receive_files(int fd, struct hello *hello, int *fds, size_t count)
{
	ssize_t length = unix_receive(fd, hello, sizeof(*hello), fds, count, MSG_DONTWAIT);

	return length == -EMFILE ? (ssize_t)sizeof(*hello) : length;
}

static inline ssize_t hello_receive(int fd, struct hello *hello, int *passed_fd)
{
	return hello_receive_files(fd, hello, passed_fd, 1);
}

/* As hello_receive(), but it stays queued, and -EMFILE means that its descriptor found no room. */
static inline ssize_t hello_peek(int fd, struct hello *hello, int *passed_fd)
{
	return unix_receive(fd, hello, sizeof(*hello), passed_fd, 1, MSG_DONTWAIT | MSG_PEEK);
}

static inline void hello_discard(int fd)
{
	struct hello hello;

	NOCANCEL(recv(fd, &hello, sizeof(hello), MSG_DONTWAIT));
}

/* Of any version. */
static inline bool is_hello(const struct hello *hello, ssize_t length)
{
	return length >= (ssize_t)offsetof(struct hello, context_number) &&
	       hello->magic == HELLO_MAGIC;
}

#endif
