/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the soak's processes share, in memory that outlives each of them. Every worker connects to
 * every worker of another host, and is the requester of that connection.
 */
#ifndef TESTS_SOAK_SOAK_H
#define TESTS_SOAK_SOAK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "tests/harness/must.h"
#include "tests/harness/timing.h"

#define HOSTS 8
#define WORKERS (2 * HOSTS)
/* A round is a write, a read of what it wrote, and a send. So many can be outstanding. */
#define DEPTH 4
#define MAX_BYTES 16384

enum side {
	REQUESTER,
	RESPONDER,
	SIDES
};

/* The responder's registered memory. Round N uses slot N % DEPTH. */
struct target {
	uint8_t written[DEPTH][MAX_BYTES];
	uint8_t received[DEPTH][MAX_BYTES];
};

struct connection {
	/* Set before `started`. */
	int worker[SIDES];
	unsigned int life[SIDES];
	unsigned int flaps[SIDES];
	atomic_bool started;

	atomic_bool requested;
	atomic_bool open[SIDES];		 /* between ESTABLISHED and DISCONNECTED */
	atomic_uint posted, completed, received; /* rounds */
};

struct shared {
	uint32_t seed;
	uint32_t capacity;
	atomic_uint count;
	atomic_bool draining; /* no more rounds, once a connection has completed one since */
	atomic_uint disconnections;
	atomic_uint flaps[HOSTS + 1]; /* odd while the link is down */
	struct {
		atomic_uint life;      /* raised just before each kill */
		atomic_uint listening; /* the life that does */
		atomic_uint rounds;
		atomic_uint drained; /* connections */
	} workers[WORKERS];
	struct connection connections[];
};

extern struct shared *shared;
extern struct target *targets; /* one for each connection */

static inline int host_of(int worker)
{
	return worker / 2 + 1;
}

static inline bool is_alive(const struct connection *connection, enum side side)
{
	return shared->workers[connection->worker[side]].life == connection->life[side];
}

_Noreturn void work(int worker);

#endif
