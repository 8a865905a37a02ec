/* SPDX-License-Identifier: BSD-2-Clause */
/* What the parts of the harness share, and tests do not see. */
#ifndef CONFORMANCE_RUNNER_H
#define CONFORMANCE_RUNNER_H

#include "suite.h"

enum expectation {
	PASSES,
	FAILS,
	INEXACT,
	VARIES,
	HARMS,
};

/* One test on one transport. It lives in memory that the test's process shares with the runner. */
struct run {
	const struct test *test;
	unsigned int transport;
	char name[96];
	enum expectation expectation;
	char lacking[48];
	bool inexact;
	pid_t pid;
	int log;
	uint64_t started_us;
};

int run_in_cmocka(struct run *run);
/* Reads an option's value, or exits. */
int number_in(const char *text, int lowest, int highest);
int run_all(struct run *runs, int count);

void known_add_tag(const char *tag);
bool known_load(const char *path);
enum expectation known_expectation(const char *name);
bool known_to_lack(const char *capability);

extern bool in_agent;

struct ibv_device *find_device(struct ibv_device **list);
void end_open(struct end *end);
/* The near end goes last. */
void end_close(struct end *end);

#define STACK_MEMORY (3 << 20)
void memory_use_stack(char *stack);
void allocation_free(struct allocation *allocation);

void plan_reset(void);
void need_transport(void);
void cm_connect(struct qp *a, struct qp *b);

#endif
