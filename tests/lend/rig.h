/* SPDX-License-Identifier: BSD-2-Clause */
/* A lender of the test's own, and a borrower that speaks the protocol with no library between. */
#ifndef TESTS_LEND_RIG_H
#define TESTS_LEND_RIG_H

#include "kernel-headers/ucma.h"
#include "tests/harness/must.h"
#include "util/lend_client.h"
#include "util/lend_cm.h"

#define SKIPPED 77

struct scenario {
	const char *name;
	void (*run)(void);
};

#define SCENARIO(name)      \
	{                   \
#name, name \
	}

/*
 * Runs each scenario that @names has, or all of them, in a process of its own with
 * ANYVERBS_BORROW set. Returns the exit status.
 */
int run_scenarios(const struct scenario *scenarios, size_t count, char **names);

/* Ends the test unless @condition comes to hold within a minute. */
#define EVENTUALLY(condition)                                      \
	for (int tries_ = 0; !(condition); tries_++, usleep(5000)) \
	MUST(tries_ < 12000 && "in time: " #condition)

/* Whether the devices and channels that this process opens from now on are borrowed. */
void borrow(bool borrowing);

/* Starts $BUILD_DIR/bin/anyverbs lend, with @option unless that is NULL, and waits for it. */
void lender_start(const char *option);
void lender_signal(int signal);
/* With SIGTERM, also checks that it was well. */
void lender_stop(int signal);

/* One of its workers, or 0. */
pid_t lender_worker(void);
/* Waits until it has no worker, and as many descriptors as when it started. */
void lender_await_rest(void);
/* What it has written to, in KiB. */
long lender_memory(void);

/* The latest reply to any of what follows. */
extern struct lend_reply answer;

int raw_connect(void);
/* Sends a message, and returns the positive error in the reply. @fd may be NULL. */
int raw_exchange(int connection, const void *message, size_t size, int *fd);
/* As lend_ask(). */
int raw_ask(enum lend_type type, const char *name);
bool reason_has(const char *words);

/* Repeats from run to run. */
uint32_t random_below(uint32_t limit);
/* Changes a few bytes or words. */
void mutate(void *message, size_t size);

#endif
