/* SPDX-License-Identifier: BSD-2-Clause */
/* The least that a process needs to use soft0. Whatever fails ends the process, saying where. */
#ifndef TESTS_SOFT_RIG_H
#define TESTS_SOFT_RIG_H

#include <sys/types.h>

#include <infiniband/anyverbs.h>

#include "util/compiler.h"

#define MUST(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))

#define ALL_ACCESS                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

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
struct link {
	struct end *end;
	struct ibv_qp *qp;
	struct card {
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

_Noreturn void give_up(const char *file, int line, const char *condition);
double seconds_now(void);

/* @shared puts the memory in a memfd, which peers then map. */
void end_open(struct end *end, size_t size, bool shared);
void end_close(struct end *end);

struct ibv_qp *qp_make(struct end *end, enum ibv_qp_type type, uint32_t depth);
/* Takes @qp to RTS. A UD QP has no use for @peer_qp_num. */
void qp_join(struct end *end, struct ibv_qp *qp, uint32_t peer_qp_num);
/* An RC link to whoever calls this at the other end of @socket. Both are ready on return. */
struct link link_over(struct end *end, int socket, uint32_t depth);

/* Signalled. The same offset is used at both ends. */
void post_work(const struct link *link, enum ibv_wr_opcode opcode, size_t offset, uint32_t length);
void post_receive(const struct link *link, size_t offset, uint32_t length);
/* Gives up after a minute. */
struct ibv_wc next_completion(struct end *end);
void succeed(const struct link *link, enum ibv_wr_opcode opcode, size_t offset, uint32_t length);

/* Runs @body in a child, which dies with its parent. */
struct child child_start(void (*body)(int socket, void *argument), void *argument);
/* It must end with status 0. */
void child_finish(struct child child);
void child_kill(struct child child);
void tell(int socket, const void *data, size_t size);
void learn(int socket, void *data, size_t size);
/* Returns once the other end has called it too. */
void meet(int socket);

bool is_all(const uint8_t *bytes, size_t length, uint8_t value);
/* How many lines of a file hold @word. */
int count_lines(const char *path, const char *word);
/* The number after @label in /proc/self/status. */
long own_status(const char *label);

#endif
