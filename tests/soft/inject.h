/* SPDX-License-Identifier: BSD-2-Clause */
/* What "anyverbs fault" does, for one context and with no process to start. */
#ifndef TESTS_SOFT_INJECT_H
#define TESTS_SOFT_INJECT_H

#include "providers/soft/abi/control.h"
#include "providers/soft/abi/limits.h"
#include "tests/harness/must.h"
#include "util/unix_socket.h"

/* Into the context that has the QP @qp_num. */
static inline void inject_faults(uint32_t qp_num, const char *setting)
{
	struct unix_address address = unix_address(CONTROL_SOCKET, qp_num_context(qp_num));
	struct control_request request = { .header = { CONTROL_MAGIC, CONTROL_VERSION },
					   .command = CONTROL_FAULT };
	int fd = unix_connect(SOCK_SEQPACKET, &address);
	struct control_reply reply;

	snprintf(request.setting, sizeof(request.setting), "%s", setting);
	MUST(fd >= 0 && send(fd, &request, sizeof(request), MSG_NOSIGNAL) > 0);
	MUST(recv(fd, &reply, sizeof(reply), 0) >= (ssize_t)offsetof(struct control_reply, qps));
	MUST(!reply.refusal[0]);
	close(fd);
}

#endif
