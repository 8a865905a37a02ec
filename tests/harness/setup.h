/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens a device, makes QPs and takes them to RTS, for every test and benchmark. It works on any
 * verbs library. The parameters are the verbs' own structures, which a caller changes at will.
 *
 * It is inline, so that a failure is reported in the way that the program chose for MUST().
 */
#ifndef TESTS_HARNESS_SETUP_H
#define TESTS_HARNESS_SETUP_H

#include <stdbool.h>

#include <infiniband/verbs.h>

#include "tests/harness/must.h"

#define SETUP_REMOTE_ACCESS \
	(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

/* Returns NULL, with errno set, if the device is absent or does not open. */
static inline struct ibv_context *setup_open(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
	struct ibv_context *context;
	int error;

	if (!list)
		return NULL;
	while (*device && strcmp(ibv_get_device_name(*device), name) != 0)
		device++;
	context = *device ? ibv_open_device(*device) : NULL;
	error = *device ? errno : ENODEV;
	ibv_free_device_list(list);
	errno = error;
	return context;
}

static inline struct ibv_qp *setup_qp(struct ibv_pd *pd, enum ibv_qp_type type,
				      struct ibv_cq *send_cq, struct ibv_cq *recv_cq,
				      struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = send_cq, .recv_cq = recv_cq, .cap = cap, .qp_type = type
	};

	return MUST(ibv_create_qp(pd, &attr));
}

/* From port 1 of @context to itself, with a GRH only where the link layer needs one. */
static inline struct ibv_ah_attr setup_path(struct ibv_context *context, int gid_index)
{
	struct ibv_ah_attr path = { .grh = { .sgid_index = gid_index, .hop_limit = 64 },
				    .port_num = 1 };
	struct ibv_port_attr port;

	MUST(!ibv_query_port(context, 1, &port));
	MUST(!ibv_query_gid(context, 1, gid_index, &path.grh.dgid));
	path.dlid = port.lid;
	path.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	return path;
}

/* Ordinary values for every transition of every transport. */
static inline struct ibv_qp_attr setup_attr(struct ibv_ah_attr path, uint32_t dest_qp_num)
{
	return (struct ibv_qp_attr){
		.port_num = path.port_num,
		.qp_access_flags = SETUP_REMOTE_ACCESS,
		.ah_attr = path,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = dest_qp_num,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

/* The attributes that are required to enter @state on the way from RESET to RTS. */
static inline int setup_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
	int mask = IBV_QP_STATE;

	if (state == IBV_QPS_INIT) {
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT;
		mask |= type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	} else if (state == IBV_QPS_RTR) {
		if (type != IBV_QPT_UD)
			mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
		if (responds)
			mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	} else if (state == IBV_QPS_RTS) {
		mask |= IBV_QP_SQ_PSN;
		if (requests || responds)
			mask |= IBV_QP_TIMEOUT;
		if (requests)
			mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	}
	return mask;
}

/* Takes @qp from RESET to RTS. */
static inline void setup_connect(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		MUST(!ibv_modify_qp(qp, &attr, setup_mask(qp->qp_type, attr.qp_state)));
}

#endif
