/* SPDX-License-Identifier: BSD-2-Clause */
/* What the parts of the thread benchmark share. */
#ifndef BENCH_THREADS_H
#define BENCH_THREADS_H

#include <stdatomic.h>

#include "tests/harness/timing.h"
#include "tests/harness/setup.h"
#include "util/compiler.h"

#define MAX_THREADS 2
#define MAX_WINDOW 32

/* Where the client's and the server's end of each connection are. */
enum placement {
	ONE_CONTEXT,
	TWO_CONTEXTS,
	TWO_HOSTS,
	PLACEMENTS
};

/* Who makes the CQs and QPs, and in what order. */
enum order {
	MAIN_BY_WORKER,
	MAIN_CQS_FIRST,
	MAIN_SEND_CQS_FIRST,
	EACH_THREAD,
};

/* What the threads have in common. Each value includes those before it. */
enum sharing {
	SHARE_NOTHING,
	SHARE_CONTEXT,
	SHARE_CQ,
	SHARE_QP,
};

struct scenario {
	const char *name;
	int threads;
	enum sharing sharing;
	enum order order;
	bool two_cqs; /* sends and receives complete apart */
	/* The scenario to compare with, and the least ratio that is good enough. */
	const char *baseline;
	double target;
	/* One thread's further connections, with a CQ for each QP, and whether they stay silent. */
	int extra_connections;
	bool extras_idle;
};

/* One QP. */
struct endpoint {
	_Alignas(CACHE_LINE) int side;
	struct ibv_qp *qp;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_mr *mr;
	_Alignas(CACHE_LINE) uint64_t slots[MAX_THREADS * MAX_WINDOW];
};

/* What one polling thread has seen of a stream. Only that thread writes it. */
struct progress {
	_Alignas(CACHE_LINE) _Atomic uint64_t completed;
	_Atomic uint64_t received;
	uint64_t next_sequence;
	uint64_t sequence_sum;
};

/* The messages that one thread sends on one QP. */
struct stream {
	struct endpoint *from;
	struct endpoint *to;
	uint64_t window;
	_Alignas(CACHE_LINE) uint64_t posted;
	struct progress seen_by[MAX_THREADS];
};

/* One measurement. Thread N has the Nth run of @per_thread endpoints and streams. */
struct trial {
	const struct scenario *scenario;
	enum placement placement;
	int per_thread;
	struct ibv_pd *pds[MAX_THREADS][2];
	struct endpoint *endpoints;
	struct stream *streams;
};

/* hosts.c: side 0 is the network namespace that the program starts in, and side 1 is another. */
struct host_counters {
	uint64_t sent_bytes[2];
	uint64_t loopback_bytes;
};

void hosts_open(const char *other_namespace);
/* Moves the calling thread, if @trial is between hosts. */
void hosts_enter(const struct trial *trial, int side);
struct host_counters hosts_count(const struct trial *trial);

/* objects.c */
void objects_create(struct trial *trial, const char *device);
/* Makes what the main thread has left to thread @index. */
void objects_create_in_thread(struct trial *trial, int index);
void objects_destroy(struct trial *trial);

/* traffic.c */
void traffic_post_receive(const struct trial *trial, struct endpoint *endpoint, size_t slot);
/* Runs for @seconds, or a fixed count if that is 0. Returns the messages a second. */
double traffic_run(struct trial *trial, double seconds);

#endif
