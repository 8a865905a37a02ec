/* SPDX-License-Identifier: BSD-2-Clause */
/* Each test of the mlx5 provider gets an open card and a CQ, and must leave nothing on the card. */
#ifndef TESTS_MLX5_PROVIDER_FIXTURE_H
#define TESTS_MLX5_PROVIDER_FIXTURE_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>
#include <infiniband/anyverbs.h>

#include "tests/mlx5/rig.h"

#define assert_reason(text) assert_contains(anyverbs_last_error(), text)
#define assert_contains(whole, part)                                  \
	do {                                                          \
		if (!strstr(whole, part))                             \
			fail_msg("\"%s\" lacks \"%s\"", whole, part); \
	} while (0)

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

extern struct rig rig;
extern struct ibv_cq *cq;

int set_up(void **state);
int tear_down(void **state);

struct ibv_qp_init_attr_ex qp_request(enum ibv_qp_type type);
/* A QP that is its own peer. */
struct ibv_qp *looped_qp(struct ibv_qp_init_attr_ex *attr);
int post_write(struct ibv_qp *qp, uint64_t id, struct ibv_sge sge, unsigned int flags);
void expect_completion(struct ibv_cq *from, uint64_t id, enum ibv_wc_status status);
void expect_working(struct ibv_qp *qp);
void expect_batch_refused(struct ibv_qp_ex *qp, const char *reason);

/* A thread domain, with a looped QP in it. */
struct domain {
	struct ibv_td *td;
	struct ibv_pd *pd;
	struct ibv_qp *qp;
};

struct domain domain_new(void);
void domain_free(struct domain *domain);

/* Each returns how many tests failed. */
int run_posting_tests(void);
int run_objects_tests(void);
int run_device_tests(void);
int run_slow_tests(void);

#endif
