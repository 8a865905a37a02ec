/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * InfiniBand's connection protocol, over any carrier. It knows nothing of ids, channels or QPs.
 * Everything runs under cm_lock().
 */
#ifndef LIBRDMACM_SOFT_HANDSHAKE_H
#define LIBRDMACM_SOFT_HANDSHAKE_H

#include <rdma/rdma_cma.h>

#include "librdmacm/soft/carrier.h"
#include "librdmacm/soft/loop.h"

enum connection_state {
	CLOSED, /* before the start, and after the end */
	REQ_SENT,
	REQ_RECEIVED,
	REP_SENT,
	REP_RECEIVED,
	ESTABLISHED,
	DREQ_SENT,
	DREQ_RECEIVED,
	TIMEWAIT,
};

/* The lookup of a datagram service passes through the first two states, and then closes. */
struct connection {
	struct list node;
	struct peer *peer; /* NULL once it is lost */
	struct timer timer;
	enum connection_state state;
	bool passive;
	uint32_t local_id;
	uint32_t remote_id;
	uint64_t transaction;
	uint64_t patience_ms;
	unsigned int retries_left;
	struct mad request; /* REQ or SIDR_REQ */
	struct mad reply;   /* REP, SIDR_REP, or the REJ of a request */
};

void handshake_init(struct connection *connection);
uint32_t handshake_remote_qpn(const struct connection *connection);

/* The caller fills what is about QPs and paths; IDs and timeouts are added here. */
void handshake_request(struct connection *connection, struct peer *peer, const struct mad *request);

/* These give -EINVAL in a state where they make no sense. */
int handshake_reply(struct connection *connection, const struct mad *reply);
int handshake_confirm(struct connection *connection);
int handshake_reject(struct connection *connection, uint32_t status, const void *data, size_t size);

/* Data has come, which shows that the peer is ready although its RTU is missing. */
int handshake_assume_established(struct connection *connection);

void handshake_disconnect(struct connection *connection);

/* Tells the peer, and lets go of it. */
void handshake_destroy(struct connection *connection);

/* The layer above supplies these three. */

/* While this holds, every message is lost, in and out. */
bool handshake_is_cut_off(void);

/*
 * Returns a closed connection for a new @request, or NULL and the status of the REJ. A status of 0
 * means that there is no room yet: a REQ then gets no answer, so that it comes again.
 */
struct connection *handshake_admit(const struct mad *request, uint32_t *refusal);

/* @message and @cause may be NULL. A request is not reported again. */
void handshake_report(struct connection *connection, enum rdma_cm_event_type type, int status,
		      const struct mad *message, const char *cause);

#endif
