/* SPDX-License-Identifier: BSD-2-Clause */
/* Two connected RC QPs in one context, and a region for them to move data in. */
#ifndef TESTS_SYSTEM_LOOP_H
#define TESTS_SYSTEM_LOOP_H

#include <infiniband/anyverbs.h>

#include "tests/harness/setup.h"

#define LOOP_BYTES 4096
#define LOOP_CAP ((struct ibv_qp_cap){ 4, 4, 1, 1, 0 })

struct loop {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp[2];
	uint8_t bytes[2][LOOP_BYTES]; /* the source, and the target */
};

/* All but the QPs. */
void loop_prepare(struct loop *loop, struct ibv_context *context);
void loop_connect(struct loop *loop, int gid_index);
/* Posts a receive and a send of bytes that depend on @seed. */
void loop_post(struct loop *loop, uint8_t seed);
/* Waits for both completions, and checks the bytes. */
void loop_finish(struct loop *loop);
/* Leaves the context open. */
void loop_destroy(struct loop *loop);

/* @failed, and the reason has @words. */
#define REFUSED(failed, words) MUST((failed) && strstr(anyverbs_last_error(), words))

#endif
