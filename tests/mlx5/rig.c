// SPDX-License-Identifier: BSD-2-Clause
/* Set-up that the programs of this folder share. */
#include <stdlib.h>
#include <string.h>

#include "rig.h"

void rig_open(struct rig *rig, const char *device)
{
	rig->context = MUST(setup_open(device));
	rig->pd = MUST(ibv_alloc_pd(rig->context));
	rig->memory = memset(MUST(aligned_alloc(RIG_BYTES, RIG_BYTES)), 0, RIG_BYTES);
	rig->mr = MUST(ibv_reg_mr_iova(rig->pd, rig->memory, RIG_BYTES, RIG_IOVA,
				       IBV_ACCESS_LOCAL_WRITE | SETUP_REMOTE_ACCESS));
	MUST(!ibv_query_port(rig->context, 1, &rig->port));
}

void rig_close(struct rig *rig)
{
	MUST(!ibv_dereg_mr(rig->mr));
	MUST(!ibv_dealloc_pd(rig->pd));
	MUST(!ibv_close_device(rig->context));
	free(rig->memory);
}

void rig_connect(const struct rig *rig, struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = setup_attr(setup_path(rig->context, 0), peer);

	attr.qkey = RIG_QKEY;
	attr.max_rd_atomic = attr.max_dest_rd_atomic = 4;
	attr.min_rnr_timer = 1;
	setup_connect(qp, attr);
}

void rig_set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	MUST(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}
