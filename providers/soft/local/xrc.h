/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * XRC on one host. A domain is a table of its receive QPs, in memory that all its members map. A
 * requester sends straight to the node of the SRQ, which finds the receive QP's state in the table.
 */
#ifndef SOFT_LOCAL_XRC_H
#define SOFT_LOCAL_XRC_H

#include "providers/soft/local/local.h"

/* A receive QP. One node at a time serves it: a requester turns to another only when it is idle. */
struct xrc_target {
	_Atomic uint32_t handles;
	_Atomic uint32_t number; /* 0 while the slot is free */
	_Atomic uint32_t state;	 /* written last */
	_Atomic uint32_t dest_qp_num;
	_Atomic uint32_t access;
	_Atomic uint8_t mtu;
	_Atomic uint8_t min_rnr_timer;
	_Atomic uint8_t max_dest_reads;
	_Atomic uint8_t established;
	_Atomic uint32_t resets;
	struct gate gate;
};

/* Under LAYOUT_VERSION. A QP has the same index here as in its number. */
struct xrc_table {

	struct xrc_target targets[MAX_QPS];
};

struct xrcd {
	struct anyverbs_xrcd base;
	struct xrc_table *table; /* NULL in a forked child */
	int table_fd;
	int file_fd;	       /* keeps the inode's number from being used again */
	struct watch listener; /* all members hold this one socket, and any of them answers */
	struct extension extension;
	struct list proxies;
	struct list handles;
};

/* xrc_domain.c */
int xrcd_open(struct ibv_xrcd *xrcd, int fd, int oflags);
int xrcd_close(struct ibv_xrcd *xrcd);

/* xrc_target.c. The first five take the lock. */
int xrc_target_create(struct qp *qp, struct ibv_xrcd *xrcd);
int xrc_target_open(struct ibv_qp *qp, const struct ibv_qp_open_attr *attr);
int xrc_target_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask);
int xrc_target_query(struct qp *qp, struct ibv_qp_attr *attr);
int xrc_target_destroy(struct qp *qp);
int xrc_srq_add(struct node *node, struct srq *srq);
void xrc_srq_remove(struct node *node, struct srq *srq);
uint32_t xrc_deliver(struct node *node, const struct packet *packet, uint32_t source,
		     void *payload);

#endif
