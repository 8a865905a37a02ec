/* SPDX-License-Identifier: BSD-2-Clause */
/* Set-up that the programs of this folder share. It exits on failure, and runs on any library. */
#ifndef MLX5_RIG_H
#define MLX5_RIG_H

#include <err.h>
#include <stdbool.h>

#include <infiniband/verbs.h>

#include "model/control.h"
#include "tests/harness/setup.h"
#include "util/compiler.h"

#define RIG_BYTES 65536
/* What requests call the rig's memory, wherever it really is. Every byte of this differs. */
#define RIG_IOVA UINT64_C(0x1122334455660000)
#define RIG_QKEY 0x12345678

struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	uint8_t *memory;
	struct ibv_port_attr port;
};

void rig_open(struct rig *rig, const char *device);
void rig_close(struct rig *rig);
/* Takes @qp from RESET to RTS. */
void rig_connect(const struct rig *rig, struct ibv_qp *qp, uint32_t peer);
void rig_set_state(struct ibv_qp *qp, enum ibv_qp_state state);

static inline struct ibv_sge rig_sge(const struct rig *rig, uint32_t offset, uint32_t length)
{
	return (struct ibv_sge){ .addr = RIG_IOVA + offset,
				 .length = length,
				 .lkey = rig->mr->lkey };
}

#endif
