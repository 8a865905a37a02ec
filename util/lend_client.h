/* SPDX-License-Identifier: BSD-2-Clause */
/* A borrower's request to the lender that ANYVERBS_BORROW names. This needs nothing but libc. */
#ifndef UTIL_LEND_CLIENT_H
#define UTIL_LEND_CLIENT_H

#include <ctype.h>
#include <stdlib.h>
#include <sys/time.h>

#include "util/lend_protocol.h"

#define LEND_VARIABLE "ANYVERBS_BORROW"
#define LEND_TIMEOUT_SECONDS 20

/* The socket's path, from its first character that is no space; or NULL if nothing is borrowed. */
static inline const char *lend_setting(void)
{
	const char *path = secure_getenv(LEND_VARIABLE);

	while (path && isspace((unsigned char)*path))
		path++;
	return path && *path ? path : NULL;
}

static inline PRINTF(3, 4) int lend_fail(struct lend_reply *reply, int error, const char *format,
					 ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reply->reason, sizeof(reply->reason), format, arguments);
	va_end(arguments);
	return -error;
}

static inline int lend_connect(struct lend_reply *reply)
{
	const char *path = lend_setting() ?: "", *advice = "";
	size_t length = strlen(path);
	struct unix_address address;
	int fd;

	while (length && isspace((unsigned char)path[length - 1]))
		length--;
	address = lend_address(path, length);
	if (!address.size)
		return lend_fail(reply, EINVAL, LEND_VARIABLE " must be a path of 1 to %zu bytes",
				 sizeof(address.un.sun_path) - 1);
	do
		fd = unix_connect(SOCK_SEQPACKET, &address);
	while (fd == -EINTR);
	if (fd >= 0)
		return fd;
	if (fd == -ENOENT || fd == -ECONNREFUSED)
		advice = "; \"anyverbs lend\" must be running on that socket";
	else if (fd == -EACCES)
		advice = "; this user needs the lender's --allow, and access to the folder";
	return lend_fail(reply, -fd, "cannot reach the lender at %s: %s%s", address.un.sun_path,
			 strerror(-fd), advice);
}

/* 0 is no limit. */
static inline void lend_set_timeout(int connection, int seconds)
{
	struct timeval limit = { .tv_sec = seconds };

	setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
}

/* Refuses an answer whose counts or strings run past its @size bytes. */
static inline bool lend_answer_is_whole(enum lend_type type, const struct lend_reply *reply,
					size_t size)
{
	const struct lend_list *list = &reply->list;
	const struct lend_file *file = &reply->file;

	switch (type) {
	case LEND_LIST:
		return size >= offsetof(struct lend_list, devices) &&
		       size == offsetof(struct lend_list, devices) +
				       (uint64_t)list->count * sizeof(list->devices[0]);
	case LEND_READ:
		return size >= offsetof(struct lend_file, data) && file->size < LEND_FILE_SIZE &&
		       size == offsetof(struct lend_file, data) + file->size;
	case LEND_RESOLVE_L2:
		return size == sizeof(reply->l2);
	default:
		return !size;
	}
}

static inline int lend_check_reply(enum lend_type type, struct lend_reply *reply, ssize_t length)
{
	size_t size = length - sizeof(reply->status);

	if (length == -EAGAIN)
		return lend_fail(reply, ETIMEDOUT, "the lender did not answer within %d seconds",
				 LEND_TIMEOUT_SECONDS);
	if (length <= 0)
		return lend_fail(reply, length ? -length : ECONNRESET,
				 "cannot get the lender's answer: %s",
				 length ? strerror(-length) : "it closed the connection");
	if ((size_t)length >= sizeof(reply->status)) {
		if (reply->status.version != LEND_VERSION)
			return lend_fail(reply, EPROTONOSUPPORT,
					 "the lender speaks version %u of the protocol, and this "
					 "library version %d; use the same release for both",
					 reply->status.version, LEND_VERSION);
		if (reply->status.error > 0) {
			reply->reason[min(size, sizeof(reply->reason) - 1)] = '\0';
			return -reply->status.error;
		}
		if (!reply->status.error && lend_answer_is_whole(type, reply, size))
			return 0;
	}
	return lend_fail(reply, EPROTO, "the lender's answer is malformed");
}

/*
 * Returns the uverbs descriptor of LEND_OPEN, the connection of LEND_CM, and otherwise 0; or a
 * negative errno with @reply->reason.
 */
static inline int lend_ask(struct lend_request *request, struct lend_reply *reply)
{
	int connection = lend_connect(reply), passed = -1, resets = 0, error;
	ssize_t length;

	if (connection < 0)
		return connection;
	request->version = LEND_VERSION;
	lend_set_timeout(connection, LEND_TIMEOUT_SECONDS);
	/* A lender that refuses us may close before reading this. Its reason follows the reset. */
	unix_send(connection, request, sizeof(*request), NULL, 0, 0);
	do
		length = unix_receive(connection, reply, sizeof(*reply), &passed,
				      request->type == LEND_OPEN, 0);
	while (length == -EINTR || (length == -ECONNRESET && !resets++));
	error = lend_check_reply(request->type, reply, length);
	if (!error && request->type == LEND_CM) {
		lend_set_timeout(connection, 0);
		return connection;
	}
	close_nocancel(connection);
	if (!error && request->type == LEND_OPEN)
		return passed >= 0 ? passed
				   : lend_fail(reply, EPROTO, "the lender sent no descriptor");
	if (passed >= 0)
		close_nocancel(passed);
	return error;
}

/* Asks for a file or folder. Its data then ends in a NUL, which its size does not count. */
static inline int lend_read(const char *path, struct lend_reply *reply)
{
	struct lend_request request = { .type = LEND_READ };
	int error;

	if (strlen(path) >= sizeof(request.name))
		return lend_fail(reply, ENAMETOOLONG, "the path is too long for the lender");
	memcpy(request.name, path, strlen(path));
	error = lend_ask(&request, reply);
	if (!error)
		reply->file.data[reply->file.size] = '\0';
	return error;
}

#endif
