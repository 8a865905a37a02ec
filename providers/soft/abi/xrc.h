/* SPDX-License-Identifier: BSD-2-Clause */
/* An XRC domain: the table of its receive QPs, which all of its members map. */
#ifndef SOFT_ABI_XRC_H
#define SOFT_ABI_XRC_H

#include <stdatomic.h>
#include <stdbool.h>

#include "providers/soft/abi/limits.h"

/*
 * The part of a QP's context that its responder goes by. Any member of a domain may change an XRC
 * receive QP's, so each field is atomic.
 */
struct qp_context {
	_Atomic uint32_t number;
	_Atomic uint32_t dest_qp_num;
	_Atomic uint32_t access;
	_Atomic uint8_t state; /* written last */
	_Atomic uint8_t mtu;
	_Atomic uint8_t min_rnr_timer;
	_Atomic uint8_t max_dest_rd_atomic;
	_Atomic uint8_t established; /* the responder has accepted a packet */
};

/* One context at a time serves it: a requester turns to another only when it is idle. */
struct xrc_target {
	struct qp_context qpc; /* number is 0 while the slot is free */
	_Atomic uint32_t expected_psn;
	_Atomic uint32_t handles;
	_Atomic uint32_t resets;
	/* Its address vector, which is set before the state is. */
	uint8_t dgid[16];
	uint32_t ifindex; /* of its source */
	uint8_t traffic_class;
	bool is_remote; /* that is another host's */
};

/* A QP has the same index here as in its number. */
struct xrc_table {
	atomic_bool has_remote; /* some QP has been, so every member must listen */
	struct xrc_target targets[MAX_QPS];
};

#endif
