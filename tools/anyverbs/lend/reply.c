/* SPDX-License-Identifier: BSD-2-Clause */
/* Replies. A failure to send one means that the borrower has gone, which its socket reports. */
#include "lend.h"

static void send_reply(int connection, int error, const void *body, size_t size, int fd)
{
	static struct lend_reply reply;

	reply.status = (struct lend_status){ LEND_VERSION, error };
	if (size)
		memcpy(&reply.list, body, size);
	unix_send(connection, &reply, sizeof(reply.status) + size, &fd, fd >= 0, 0);
}

void lend_refuse(int connection, int error, const char *format, ...)
{
	char reason[LEND_REASON_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	send_reply(connection, error, reason, strlen(reason), -1);
}

void lend_answer(int connection, const void *answer, size_t size, int fd)
{
	send_reply(connection, 0, answer, size, fd);
}
