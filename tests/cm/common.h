/* SPDX-License-Identifier: BSD-2-Clause */
/* Common steps of the tests of the connection manager. Each ends the process if it fails. */
#ifndef TESTS_CM_COMMON_H
#define TESTS_CM_COMMON_H

#include <stdbool.h>

#include <rdma/rdma_cma.h>

#include "tests/harness/must.h"

#define WAIT_MS 20000

/* The result lasts for the next seven calls. */
struct sockaddr *at(const char *host, uint16_t port);

uint16_t port_of(struct rdma_cm_id *id);
bool is_readable(int fd, int timeout_ms);

/* Passes over RDMA_CM_EVENT_TIMEWAIT_EXIT, whose place depends on the clock. */
struct rdma_cm_event *next_event(struct rdma_event_channel *channel);

/* Acknowledges the next event, which must be of @type, and returns its id. */
struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type);

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space);
struct rdma_cm_id *new_listener(struct rdma_event_channel *channel, enum rdma_port_space space,
				const char *host, int backlog);

/* An id whose route is resolved. */
struct rdma_cm_id *new_client(struct rdma_event_channel *channel, enum rdma_port_space space,
			      const char *host, uint16_t port);

struct ibv_qp_init_attr small_qp(enum ibv_qp_type type);
void give_qp(struct rdma_cm_id *id);

/* Destroys the id, if there is one, and its QP. */
void drop(struct rdma_cm_id *id);

#endif
