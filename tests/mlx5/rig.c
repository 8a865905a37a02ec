// SPDX-License-Identifier: BSD-2-Clause
/* Set-up that the programs of this folder share. */
#include <stdlib.h>
#include <string.h>

#include "rig.h"

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

struct ibv_context *rig_open_device(const char *name)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context;
	int i = 0;

	while (list[i] && strcmp(ibv_get_device_name(list[i]), name) != 0)
		i++;
	if (!list[i])
		errx(1, "no device %s; is SYSFS_PATH the model's?", name);
	context = ibv_open_device(list[i]);
	ibv_free_device_list(list);
	return context;
}

void rig_open(struct rig *rig, const char *device)
{
	rig->context = MUST(rig_open_device(device));
	rig->pd = MUST(ibv_alloc_pd(rig->context));
	rig->memory = memset(MUST(aligned_alloc(RIG_BYTES, RIG_BYTES)), 0, RIG_BYTES);
	rig->mr = MUST(ibv_reg_mr_iova(rig->pd, rig->memory, RIG_BYTES, RIG_IOVA,
				       IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS));
	MUST(!ibv_query_port(rig->context, 1, &rig->port));
}

void rig_close(struct rig *rig)
{
	MUST(!ibv_dereg_mr(rig->mr));
	MUST(!ibv_dealloc_pd(rig->pd));
	MUST(!ibv_close_device(rig->context));
	free(rig->memory);
}

struct ibv_ah_attr rig_path(const struct rig *rig, int gid_index)
{
	struct ibv_ah_attr path = {
		.grh = { .sgid_index = gid_index, .hop_limit = 64 },
		.dlid = rig->port.lid,
		.is_global = rig->port.link_layer == IBV_LINK_LAYER_ETHERNET,
		.port_num = 1,
	};

	MUST(!ibv_query_gid(rig->context, 1, gid_index, &path.grh.dgid));
	return path;
}

void rig_connect(const struct rig *rig, struct ibv_qp *qp, uint32_t peer)
{
	bool connected = qp->qp_type != IBV_QPT_UD;
	bool reliable = qp->qp_type == IBV_QPT_RC;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.path_mtu = IBV_MTU_1024,
		.qkey = RIG_QKEY,
		.dest_qp_num = peer,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr = rig_path(rig, 0),
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 1,
		.port_num = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int mask;

	mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));

	attr.qp_state = IBV_QPS_RTR;
	mask = connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0;
	mask |= reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));

	attr.qp_state = IBV_QPS_RTS;
	mask = reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				  IBV_QP_MAX_QP_RD_ATOMIC
			: 0;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | mask));
}

void rig_set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	MUST(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}
