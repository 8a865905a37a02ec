/* SPDX-License-Identifier: BSD-2-Clause */
/* Common steps of the tests of the connection manager. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cm/common.h"

struct sockaddr *at(const char *host, uint16_t port)
{
	static _Thread_local struct sockaddr_storage slots[8];
	static _Thread_local unsigned int used;
	struct sockaddr_storage *address = &slots[used++ % 8];
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };

	if (inet_pton(AF_INET, host, &v4.sin_addr) == 1)
		return memcpy(address, &v4, sizeof(v4));
	MUST(inet_pton(AF_INET6, host, &v6.sin6_addr) == 1);
	return memcpy(address, &v6, sizeof(v6));
}

uint16_t port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

struct rdma_cm_event *next_event(struct rdma_event_channel *channel)
{
	for (;;) {
		struct rdma_cm_event *event;

		MUST(is_readable(channel->fd, WAIT_MS));
		MUST(!rdma_get_cm_event(channel, &event));
		if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
			return event;
		rdma_ack_cm_event(event);
	}
}

struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_event(channel);
	struct rdma_cm_id *id = event->id;

	if (event->event != type)
		fprintf(stderr, "%s (status %d) came in place of %s\n",
			rdma_event_str(event->event), event->status, rdma_event_str(type));
	MUST(event->event == type);
	rdma_ack_cm_event(event);
	return id;
}

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	MUST(!rdma_create_id(channel, &id, NULL, space));
	return id;
}

struct rdma_cm_id *new_listener(struct rdma_event_channel *channel, enum rdma_port_space space,
				const char *host, int backlog)
{
	struct rdma_cm_id *id = new_id(channel, space);

	MUST(!rdma_bind_addr(id, at(host, 0)));
	MUST(!rdma_listen(id, backlog));
	return id;
}

struct rdma_cm_id *new_client(struct rdma_event_channel *channel, enum rdma_port_space space,
			      const char *host, uint16_t port)
{
	struct rdma_cm_id *id = new_id(channel, space);

	MUST(!rdma_resolve_addr(id, NULL, at(host, port), WAIT_MS));
	if (channel)
		await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(id, WAIT_MS));
	if (channel)
		await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

struct ibv_qp_init_attr small_qp(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){
		.cap = { .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = type,
		.sq_sig_all = 1,
	};
}

void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = small_qp(id->qp_type);

	MUST(!rdma_create_qp(id, NULL, &attributes));
}

void drop(struct rdma_cm_id *id)
{
	if (!id)
		return;
	if (id->qp)
		rdma_destroy_qp(id);
	MUST(!rdma_destroy_id(id));
}
