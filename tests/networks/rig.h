/* SPDX-License-Identifier: BSD-2-Clause */
/* The cases run on host 1 of tests/wire/hosts.sh's routed_hosts, and change that network. */
#ifndef TESTS_NETWORKS_RIG_H
#define TESTS_NETWORKS_RIG_H

#include "tests/soft/rig.h"

#define NEAR "10.0.1.1"
#define FAR "10.0.2.1"
#define NEAR6 "2001:db8:1::1"
#define FAR6 "2001:db8:2::1"
#define ROUTER 0
#define MEMORY 8192

/* Gives up after a minute. */
#define AWAIT(condition)                                                   \
	for (double end_ = seconds_now() + 60; !(condition); usleep(2000)) \
	MUST(seconds_now() < end_)

/* An RC connection to a process on host 2. */
struct pair {
	struct connection near;
	struct child far;
};

void enter_host(int host);
bool succeeds_on(int host, const char *command);
#define ON(host, command) MUST(succeeds_on(host, command))

union ibv_gid gid_from(const char *address);
/* A link-local @address ends in %INTERFACE. -1 if it is not in the table. */
int gid_index(const struct end *end, const char *address);
/* With a hop limit of 1, as the pingpongs ask for. */
struct ibv_ah_attr path_from(const struct end *end, const char *from, const char *to);
/* With a @timeout of 14, it gives up after two attempts; with any other, after eight. */
struct connection connect_to(struct end *end, struct ibv_qp *qp, struct ibv_ah_attr path,
			     struct qp_address peer, uint8_t timeout);
struct pair pair_connect(struct end *end, const char *near, const char *far, uint8_t timeout);
/* A write of @length fails, for a reason that has @words. */
void expect_silence(const struct connection *conn, uint32_t length, const char *words);

void silence_here(void);
void silence_icmp(void);
void silence_long(void);
void flap(void);
void scopes(void);
void interfaces(void);
void reroute(void);
void guid(void);
void hop_limit(void);
void closed_port(void);
void gro(void);
void full_socket(void);

#endif
