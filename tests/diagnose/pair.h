/* SPDX-License-Identifier: BSD-2-Clause */
/* Two QPs in two contexts of one device, made with nothing but the standard verbs. */
#ifndef TESTS_DIAGNOSE_PAIR_H
#define TESTS_DIAGNOSE_PAIR_H

#include <err.h>
#include <stdbool.h>

#include <infiniband/verbs.h>

/* Apart from any status that a script expects. */
#define MUST_STATUS 99
#include "tests/harness/timing.h"
#include "tests/harness/setup.h"

#define DEPTH 16
#define BYTES 4096
#define QKEY 0x1234
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct side {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	struct ibv_mr *mr;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr; /* for every transition */
	char bytes[2 * BYTES];
};

void side_open(struct side *side, const char *device, enum ibv_qp_type type);
void side_close(struct side *side);
int side_move(struct side *side, enum ibv_qp_state state, int mask);
/* From RESET to RTS. */
void side_connect(struct side *side, uint32_t peer);
void pair_connect(struct side *a, struct side *b);

void side_receive(struct side *side);
/* A signalled request between the two sides' bytes. @sge must last as long as the result. */
struct ibv_send_wr request_for(struct side *from, const struct side *to, enum ibv_wr_opcode opcode,
			       struct ibv_sge *sge);
void side_post(struct side *from, const struct side *to, enum ibv_wr_opcode opcode);
/* The status of the next completion, or -1 if none comes in time. */
int side_wait(struct side *side);

#endif
