/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Preloaded into both sides of a program that has a race of its own, by run_ordered_pair. $ORDER
 * says which order to impose. The sides tell each other on descriptors 8 and 9.
 */
#include <stdbool.h>
#include <stdlib.h>

#include <rdma/rdma_cma.h>

#include "tests/harness/must.h"

#define TO_SERVER 8
#define TO_CLIENT 9

#define EXPORT __attribute__((visibility("default")))
#define NEXT(function) ((__typeof__(&(function)))MUST(dlsym(RTLD_NEXT, #function)))

static struct rdma_cm_id *connecting;

static bool is_wanted(const char *order)
{
	return !strcmp(MUST(getenv("ORDER")), order);
}

static void tell_peer(void)
{
	MUST(write(getenv("ORDER_SERVER") ? TO_CLIENT : TO_SERVER, "", 1) == 1);
}

static void await_peer(void)
{
	int fd = getenv("ORDER_SERVER") ? TO_SERVER : TO_CLIENT;
	char told;

	MUST(TEMP_FAILURE_RETRY(read(fd, &told, 1)) == 1);
}

EXPORT int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	int result = NEXT(rdma_listen)(id, backlog);

	if (is_wanted("connect") && !result)
		tell_peer();
	return result;
}

EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	if (is_wanted("connect")) {
		await_peer();
		connecting = id;
	}
	return NEXT(rdma_connect)(id, conn_param);
}

/*
 * siw sends its MPA reply before it hands the socket to the QP, and a message that comes in between
 * lies unread. So the client learns of the connection only once rdma_accept() has returned.
 */
EXPORT int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	int result = NEXT(rdma_accept)(id, conn_param);

	if (is_wanted("connect") && !result)
		tell_peer();
	return result;
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	int result = NEXT(rdma_get_cm_event)(channel, event);

	if (!result && (*event)->event == RDMA_CM_EVENT_ESTABLISHED && (*event)->id == connecting) {
		connecting = NULL;
		await_peer();
	}
	return result;
}

EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	if (is_wanted("close") && id->qp && id->route.addr.dst_sin.sin_port) {
		tell_peer();
		await_peer();
	}
	NEXT(rdma_destroy_ep)(id);
}
