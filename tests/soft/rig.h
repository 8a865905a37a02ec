/* SPDX-License-Identifier: BSD-2-Clause */
/* The least that a process needs to use soft0. Whatever fails ends the process, saying where. */
#ifndef TESTS_SOFT_RIG_H
#define TESTS_SOFT_RIG_H

#include <sys/types.h>

#include <infiniband/anyverbs.h>

#include "tests/harness/timing.h"
#include "tests/harness/setup.h"
#include "util/compiler.h"

#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | SETUP_REMOTE_ACCESS)

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t *memory;
	size_t size;
	union ibv_gid gid;
};

/* A QP, and what it knows of its peer. */
struct connection {
	struct end *end;
	struct ibv_qp *qp;
	struct qp_address {
		uint32_t qp_num;
		uint32_t rkey;
		uint64_t address;
	} peer;
};

/* A process, and a socket to it. */
struct child {
	pid_t pid;
	int socket;
};

/* @shared puts the memory in a sealed memfd, which peers then map. */
void end_open_on(struct end *end, const char *device, size_t size, bool shared);
/* The same, on soft0. */
void end_open(struct end *end, size_t size, bool shared);
void end_close(struct end *end);
/* Before it has a QP: gives its CQ a completion channel. */
struct ibv_comp_channel *end_use_channel(struct end *end);

struct ibv_qp *qp_make(struct end *end, enum ibv_qp_type type, uint32_t depth);
/* Takes @qp to RTS. A UD QP has no use for @peer_qp_num. */
void qp_connect(struct end *end, struct ibv_qp *qp, uint32_t peer_qp_num);
/* An RC connection to whoever calls this at the other end of @socket. Both are ready on return. */
struct connection connect_over(struct end *end, int socket, uint32_t depth);

/* Signalled. The same offset is used at both ends. */
void post_work(const struct connection *conn, enum ibv_wr_opcode opcode, size_t offset,
	       uint32_t length);
void post_receive(const struct connection *conn, size_t offset, uint32_t length);
/* Gives up after a minute. */
struct ibv_wc next_completion(struct end *end);
void succeed(const struct connection *conn, enum ibv_wr_opcode opcode, size_t offset,
	     uint32_t length);

/* Runs @body in a child, which dies with its parent. */
struct child child_start(void (*body)(int socket, void *argument), void *argument);
/* It must end with status 0. */
void child_finish(struct child child);
void child_kill(struct child child);
void socket_send(int socket, const void *data, size_t size);
void socket_receive(int socket, void *data, size_t size);
/* Returns once the other end has called it too. */
void socket_barrier(int socket);

/* The calling thread, and those that it makes. */
void pin_to(int processor);
bool is_all(const uint8_t *bytes, size_t length, uint8_t value);
/* How many lines of a file hold @word. */
int count_lines(const char *path, const char *word);
/* The number after @label in /proc/self/status. */
long own_status(const char *label);

#endif
