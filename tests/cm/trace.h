/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the scenarios share. A scenario prints what it sees, leaving out whatever differs by
 * device, so that every library and device can be held to one trace.
 */
#ifndef TESTS_CM_TRACE_H
#define TESTS_CM_TRACE_H

#include <stdio.h>
#include <string.h>

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "tests/cm/common.h"

struct scenario {
	const char *name;
	void (*run)(void);
};

/* Each ends with an empty entry. */
extern const struct scenario connection_scenarios[], address_scenarios[], death_scenarios[],
	service_scenarios[];

/* The device's two addresses, as given on the command line. */
extern const char *host4, *host6;

/* One channel for each side, new for each scenario. */
extern struct rdma_event_channel *server_channel, *client_channel;

/* A pattern for private data. */
extern uint8_t pattern[UINT8_MAX];

struct pair {
	struct rdma_cm_id *listener, *server, *client;
};

/* Prints the call and how it ended. */
#define SHOW(call) show_result(#call, call)
int show_result(const char *call, int result);
void show_id(const char *name, struct rdma_cm_id *id);
void show_event(const char *side, const struct rdma_cm_event *event);

/* Prints and acknowledges the next event of a side, and returns its id. */
struct rdma_cm_id *server_sees(void);
struct rdma_cm_id *client_sees(void);

/* Prints whether an event waits. */
void show_pending(const char *side, struct rdma_event_channel *channel);

/* A listener, and a client with a route to it. */
struct pair prepare_pair(const char *host, enum rdma_port_space space);
void destroy_pair(struct pair *pair);

/* Sends a message each way, and prints what came. */
void exchange(const struct pair *pair);

/* The other process of a scenario about deaths. */
int act_as_peer(const char *role, int steps, uint16_t port);

#endif
