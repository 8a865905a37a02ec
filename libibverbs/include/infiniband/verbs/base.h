/* SPDX-License-Identifier: BSD-2-Clause */
/* What every chapter of <infiniband/verbs.h> needs. */
#ifndef INFINIBAND_VERBS_BASE_H
#define INFINIBAND_VERBS_BASE_H

#include <errno.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include <linux/types.h>

#include <infiniband/verbs_api.h>

struct _compat_ibv_port_attr;
struct ibv_ah;
struct ibv_buf;
struct ibv_context;
struct ibv_counters;
struct ibv_cq;
struct ibv_device;
struct ibv_dmah;
struct ibv_pd;
struct ibv_qp;
struct ibv_recv_wr;
struct ibv_rwq_ind_table;
struct ibv_sge;
struct ibv_srq;
struct ibv_wc;
struct ibv_wq;
struct ibv_xrcd;

#endif
