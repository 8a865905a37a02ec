/* SPDX-License-Identifier: BSD-2-Clause */
/* What a program sees of a port: its state and LID, and its tables of GIDs and P_Keys. */
#ifndef SOFT_VERBS_PORT_H
#define SOFT_VERBS_PORT_H

#include "providers/soft/hca/port.h"

int soft_query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr);
int soft_query_gid(struct ibv_context *context, uint8_t number, uint32_t index,
		   struct ibv_gid_entry *entry);
int soft_query_pkey(struct ibv_context *context, uint8_t number, uint32_t index, __be16 *pkey);

/* These return 0 or a negative errno. @number is 0 for a QP that has no port yet. */
int port_check_pkey(const struct hca *hca, unsigned int index);
int port_check_group(const struct hca *hca, unsigned int number, const union ibv_gid *mgid,
		     uint16_t lid);

#endif
