/* SPDX-License-Identifier: BSD-2-Clause */
/* Two contexts of one process, with completion channels, for tests that count and never time. */
#ifndef TESTS_SOFT_SIDES_H
#define TESTS_SOFT_SIDES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/soft/rig.h"

#define PATIENCE 60 /* seconds */
#define DEPTH 8

/* Repeats its statement until @condition holds. */
#define UNTIL(condition) \
	for (double until_ = seconds_now() + PATIENCE; !(condition); MUST(seconds_now() < until_))

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_sides, close_sides)

struct side {
	struct end end;
	struct ibv_comp_channel *channel;
	struct connection conn;
};

/* They are connected, and have DEPTH receives each. */
extern struct side near, far;

void open_side(struct side *side);
void connect_pair(const struct connection *one, const struct connection *other);
int open_sides(void **state);
int close_sides(void **state);
void reopen_sides(void);
bool is_readable(const struct side *side, int seconds);
void arm(const struct side *side);
/* Returns 0 or errno. */
int get_event(const struct side *side);
void send_from(const struct connection *conn);
void expect_completion(struct side *side, enum ibv_wc_opcode opcode);
void finish_message(struct side *from, struct side *to);
void send_from_far(void);

#endif
