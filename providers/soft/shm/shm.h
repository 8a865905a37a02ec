/* SPDX-License-Identifier: BSD-2-Clause */
/* The state of the link within a host: for a context, for each lane, and for each QP. */
#ifndef SOFT_SHM_SHM_H
#define SOFT_SHM_SHM_H

#include "providers/soft/shm/file_mapping.h"
#include "providers/soft/shm/link.h"
#include "providers/soft/transport/qp.h"

#define MAX_ACCEPTED 256

struct shm_lane {
	struct poller poller;
	struct list busy_peers; /* polls look at these; the others send a doorbell */
	struct lane *lane;
	struct shm *shm;
	struct list peers;
	struct file_mappings own_files;
	struct peer *by_number[MAX_CONTEXTS]; /* each begins a chain, a peer for each remote lane */
};

struct shm {
	struct link link;
	struct shm_lane *lanes[MAX_LANES];
	/* For a context that has redirected us: the lane of each QP, and then of each XRC SRQ. */
	_Atomic uint8_t *_Atomic remote_lanes[MAX_CONTEXTS];

	struct guard_page *guard; /* NULL if there is none */

	struct watch listener;
	struct watch accepted[MAX_ACCEPTED]; /* whose hello has yet to come */
	uint32_t next_evicted;
	struct timer resume_listening; /* runs while descriptors or memory are short */
	bool shortage_reported;
	struct timer fail_orphans;

	struct list mcast_groups;
	pthread_mutex_t mcast_lock; /* for the list, and what senders keep in it */
};

struct shm_qp {
	struct peer *tx_peer; /* of its own lane, unless it is migrating */
	/* The packet_prefix() of its sends, for the fast path. */
	uint64_t tx_prefix;
	/* The peer and prefix of the last whole send, while another like it needs no checks. */
	struct peer *rx_peer;
	uint64_t rx_prefix;
	struct cqe rx_cqe;   /* its completion, but for the fields of each message */
	struct list blocked; /* waits for room in tx_peer's ring */
	uint32_t last_entry; /* follows the last that it filled there, the fast path's apart */
	uint16_t ud_target;  /* the index of the QP that this entry was for */
	bool rx_solicited;
	uint8_t peer_gone;  /* an enum response_code, once its peer's context is no more */
	bool peer_met;	    /* it has been in touch with that context */
	bool direct_failed; /* the last attempt did */
	/* It has changed lanes, and sends nothing until its entries in the old ring end. */
	bool migrating;
	bool forgotten; /* the responses to those entries are no longer wanted */
};

_Static_assert(sizeof(struct shm_qp) <= LINK_DATA_BYTES, "a QP has room for it");

static inline struct shm *to_shm(struct link *link)
{
	return container_of(link, struct shm, link);
}

/* Only for a QP that is connected to this link. */
static inline struct shm_qp *shm_qp(struct qp *qp)
{
	return (void *)qp->link_data;
}

static inline struct shm_lane *shm_lane_of(const struct qp *qp)
{
	return to_shm(qp->link)->lanes[qp->lane->index];
}

#define for_each_shm_lane(shm_lane, shm)                   \
	for (int index_ = 0; index_ < MAX_LANES; index_++) \
		if (((shm_lane) = (shm)->lanes[index_]))

#endif
