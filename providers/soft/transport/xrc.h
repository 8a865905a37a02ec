/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * XRC's receiving side. A requester sends straight to the context of the SRQ, which has a responder
 * for each receive QP that it has met. That QP's state is in the domain's table.
 */
#ifndef SOFT_TRANSPORT_XRC_H
#define SOFT_TRANSPORT_XRC_H

#include "providers/soft/transport/responder.h"

/* All its SRQs are in its queue set, so one lane serves its responders. */
struct xrcd {
	struct anyverbs_xrcd base;
	struct set_member member;
	struct xrc_table *table;	 /* NULL in a forked child */
	struct xrc_responder **by_index; /* NULL until there is one */
	struct list responders;
};

/* A context's hold on a receive QP. */
struct xrc_handle {
	struct list member;
	struct ibv_qp *qp;
	struct xrcd *xrcd; /* NULL for any other type of QP */
};

/* What a link keeps for one of the responders. */
struct xrc_link_state {
	void (*move)(struct xrc_link_state *state, struct lane *lane);
	void (*close)(struct xrc_link_state *state);
};

struct xrc_responder {
	struct responder responder;
	struct xrc_link_state *link_state; /* NULL at first, and after each reset of the QP */
	struct list member;
	struct list srq_member;
	struct list handles;
	uint32_t resets; /* the target's, when it was last used */
};

/* A context's XRC SRQs, and the domain of each receive QP that it has a handle on. */
struct srq_table {
	uint32_t next_index;
	struct srq *by_index[MAX_QPS];
	struct xrcd *domains[MAX_QPS];
};

static inline struct srq *xrc_find_srq(const struct hca *hca, uint32_t index)
{
	return hca->xrc_srqs ? hca->xrc_srqs->by_index[qp_num_index(index)] : NULL;
}

/* The domain that has the receive QP @qp_num: that of @srq, which may be NULL, or another. */
struct xrcd *xrc_find_domain(const struct hca *hca, const struct srq *srq, uint32_t qp_num);

/* These three run under the domain's lane. The first returns NULL if memory is short. */
struct xrc_responder *xrc_responder_at(struct xrcd *xrcd, uint32_t index);
/* For the next packet. Each message names its SRQ, which brings the CQ and the PD. */
void xrc_use_srq(struct xrc_responder *xrc, struct srq *srq);
/* All that and responder_receive(), for a packet from this host. */
uint32_t xrc_receive(struct srq *srq, const struct packet *packet, uint32_t source, void *payload);

/* The rest need all lanes locked. An int is 0 or a negative errno. */
void xrcd_init(struct xrcd *xrcd);
int xrc_add_srq(struct hca *hca, struct srq *srq);
void xrc_remove_srq(struct hca *hca, struct srq *srq);
/* Events and reasons go to the oldest handle on a QP. */
int xrc_add_handle(struct xrc_handle *handle, uint32_t qp_num);
void xrc_remove_handle(struct xrc_handle *handle);
/* The QP is about to stop, so a message that it is in the middle of will never end. */
void xrc_abort_message(struct xrc_handle *handle);
void xrc_close_link_states(struct xrcd *xrcd);
void xrc_free_responders(struct xrcd *xrcd);

#endif
