/* SPDX-License-Identifier: BSD-2-Clause */
/* Assertions that read the reason, and small things that tests on any device share. */
#ifndef TESTS_CORE_CHECKS_H
#define TESTS_CORE_CHECKS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>
#include <infiniband/anyverbs.h>

#include "util/compiler.h"

/* Fails unless @text has each of the words, which end with NULL. */
void check_says(const char *file, int line, const char *text, ...);

#define assert_says(text, ...) check_says(__FILE__, __LINE__, text, __VA_ARGS__, NULL)

/* @failed is true of a call's result, errno is @error, and the reason has each of the words. */
#define assert_fails(failed, error, ...)                         \
	do {                                                     \
		errno = 0;                                       \
		assert_true(failed);                             \
		assert_int_equal(errno, error);                  \
		assert_says(anyverbs_last_error(), __VA_ARGS__); \
	} while (0)

/* For verbs that return errno, and a pointer. */
#define assert_errno(call, error, ...) assert_fails((call) == (error), error, __VA_ARGS__)
#define assert_no(call, error, ...) assert_fails(!(call), error, __VA_ARGS__)

/* Fails the test, quoting @call and the reason. */
__attribute__((noreturn)) void call_failed(const char *call);

#define assert_ok(call) ((call) ? call_failed(#call) : (void)0)

/* Returns @object, or fails the test with the reason. */
__attribute__((returns_nonnull)) void *made(void *object);

#define MUST_FAILED(file, line, text) call_failed(text)
#include "tests/harness/setup.h"

#define MASK_INIT setup_mask(IBV_QPT_RC, IBV_QPS_INIT)
#define MASK_RTR setup_mask(IBV_QPT_RC, IBV_QPS_RTR)
#define MASK_RTS setup_mask(IBV_QPT_RC, IBV_QPS_RTS)

/* One of each common object. */
struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

void rig_open(struct rig *rig, const char *name);
/* Destroys whatever is not NULL. */
void rig_close(struct rig *rig);
struct ibv_qp_init_attr rig_qp_attr(const struct rig *rig, enum ibv_qp_type type);

/* Good for every step, towards QP 77 at 192.0.2.2. */
struct ibv_qp_attr path_attr(uint8_t sgid_index);
int move_qp(struct ibv_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state state, int mask);

int count_descriptors(void);
bool is_readable(int fd);

/* Runs @body in a forked child, where a failed assertion aborts. Returns its standard error. */
const char *in_child(void (*body)(void *argument), void *argument);

/* Gives up CAP_IPC_LOCK, and sets the limit. */
void limit_locked_memory(size_t bytes);

#endif
