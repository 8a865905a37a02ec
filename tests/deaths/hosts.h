/* SPDX-License-Identifier: BSD-2-Clause */
/* A case runs on host 1, and starts processes on either. */
#ifndef TESTS_DEATHS_HOSTS_H
#define TESTS_DEATHS_HOSTS_H

#include <signal.h>
#include <stdlib.h>

#include "librdmacm/mad.h"
#include "tests/cm/common.h"

#define NEAR "198.51.100.1"
#define FAR "198.51.100.2"
#define PORT 7000

struct test_case {
	const char *name;
	void (*run)(void);
};

#define TEST_CASE(function)         \
	{                           \
#function, function \
	}

/* Each ends with an empty entry. */
extern const struct test_case death_cases[], listener_cases[];

/* Every process has its own. */
extern struct rdma_event_channel *channel;

/* Starts @body on @host, and returns once that has called ready(). It lives until it is killed. */
pid_t start_on(int host, void (*body)(void));
void ready(void);
/* Returns when @signal has taken effect. */
void send_signal(pid_t process, int signal);

/* Runs a shell command, in which `far` runs another on host 2. */
void shell(const char *command);

struct rdma_cm_id *listen_at(struct sockaddr *address);
/* Bodies: the first accepts whatever comes to PORT, and the second has the UDP port but no CM. */
void serve(void);
void use_verbs_only(void);
/* What serve() does after it has begun to listen. */
void accept_all(void);

struct rdma_cm_id *request(struct sockaddr *address, enum rdma_port_space space);
struct rdma_cm_id *connect_to(struct sockaddr *address);
/* The next event must be this one, and its reason must contain @reason. */
void await_failure(enum rdma_cm_event_type type, int status, const char *reason);

/* Sees the MADs that come to this host from now on. The second is false after a quiet time. */
int open_tap(void);
bool tap_next(int tap, int quiet_ms, uint8_t mad[MAD_SIZE]);

#endif
