/* SPDX-License-Identifier: BSD-2-Clause */
/* Work that reaches most of soft0, for a process to do in each of the states that it can be in. */
#ifndef TESTS_PROCESS_WORK_H
#define TESTS_PROCESS_WORK_H

#include "tests/soft/rig.h"

#define WORK_BYTES (256 << 10)
#define PATIENCE 30 /* seconds */

/* Waits for a condition that nothing announces. */
#define AWAIT(condition)                                                          \
	for (double limit_ = seconds_now() + PATIENCE; !(condition); usleep(200)) \
	MUST(seconds_now() < limit_ || (condition))

struct work {
	int peer; /* a socket to serve_peer() */
	struct end end;
	struct connection rc;
	struct ibv_comp_channel *channel;
	struct ibv_cq *event_cq;
	struct ibv_qp *ud;
	struct ibv_ah *ah;
	struct ibv_srq *srq;
	struct ibv_xrcd *xrcd;
	struct ibv_dm *dm;
	struct ibv_mw *mw;
};

/* Runs the peer, in the network namespace $FAR_HOST if that is set, until its socket is closed. */
struct child peer_start(void);
/* An RC connection to it, with receives posted there. */
struct connection peer_connect(struct end *end, int peer);
/* It posts a send on its last connection. */
void peer_send(int peer);
/* Once its last connection has failed, returns how many have. */
int peer_await_failure(int peer);

/* Apart from work_await_event(), none of these has a cancellation point outside the verbs. */
void work_open(struct work *work, int peer);
void work_run(struct work *work);
void work_await_event(struct work *work);
void work_close(struct work *work);
/* All four. */
void work_once(int peer);
/* Makes and ends a connection with librdmacm, within this process. */
void work_with_cm(const char *address);

/* Calls @visit with the /proc/PID/task/TID/status of each thread of ours. Returns their number. */
int library_threads(void (*visit)(const char *status, void *argument), void *argument);

/* The cases, apart from those in life.c. */
void test_closefrom(void);
void test_replaced_descriptor(void);
void test_closed_standard_descriptors(void);
void test_broken_standard_error(void);
void test_many_addresses(void);
void test_timers(void);

#endif
