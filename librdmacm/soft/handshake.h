/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * InfiniBand's connection protocol, over any link. It knows nothing of ids, channels or QPs.
 * Everything runs under cm_lock().
 */
#ifndef LIBRDMACM_SOFT_HANDSHAKE_H
#define LIBRDMACM_SOFT_HANDSHAKE_H

#include <rdma/rdma_cma.h>

#include "librdmacm/soft/link.h"
#include "librdmacm/loop.h"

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

/* A SIDR exchange passes through the first two states, and then closes. */
struct connection {
	struct list node;
	struct hash_node local_id_node;
	struct hash_node remote_id_node;
	struct hash_node remote_qpn_node;
	struct peer *peer; /* NULL once it is lost */
	struct timer timer;
	enum connection_state state;
	bool passive;
	bool orphaned; /* it is part of no id, and only repeats its last message */
	uint32_t local_comm_id;
	uint32_t remote_comm_id;
	uint64_t transaction;
	uint64_t timeout_ms;
	uint64_t waited_ms; /* of the peer's wait_ms */
	unsigned int retries_left;
	struct mad request; /* REQ or SIDR_REQ */
	struct mad reply;   /* REP, SIDR_REP, or the REJ of a request */
};

void handshake_init(struct connection *connection);
uint32_t handshake_remote_qpn(const struct connection *connection);

/* The ID of the process that a live connection depends on, or 0 if none is known. */
uint32_t handshake_remote_process(const struct connection *connection);

/* The connection that @peer's request of that communication ID has begun, or NULL. */
struct connection *handshake_find_passive(struct peer *peer, uint32_t remote_comm_id);

/* The caller fills what is about QPs and paths; IDs and timeouts are added here. */
void handshake_request(struct connection *connection, struct peer *peer, const struct mad *request);

/* In REQ_SENT. The first uses up no retry. With an @error of 0, the second finds no listener. */
void handshake_repeat_request(struct connection *connection);
void handshake_end_request(struct connection *connection, int error, const char *cause);

/* The peer's host lives on, and is sent nothing more for this connection. */
void handshake_process_died(struct connection *connection);

/* These give -EINVAL in a state where they make no sense. */
int handshake_reply(struct connection *connection, const struct mad *reply);
int handshake_confirm(struct connection *connection);
int handshake_reject(struct connection *connection, uint32_t status, const void *data, size_t size);

/* Data has come, which shows that the peer is ready although its RTU is missing. */
int handshake_assume_established(struct connection *connection);

void handshake_disconnect(struct connection *connection);

/* Tells the peer, and lets go of it. */
void handshake_destroy(struct connection *connection);

/* The layer above supplies these four. */

/*
 * While this holds, every MAD of the connection that @request began is lost, in and out. With no
 * @request, it asks about all ports.
 */
bool handshake_port_is_down(const struct mad *request, bool passive);

/* Whether a fault takes the MAD that is about to leave. */
bool handshake_mad_is_lost(void);

/*
 * Returns a closed connection for a new @request, or NULL and the status of the REJ. A status of 0
 * means that there is no room yet: a REQ then gets no answer, so that it comes again.
 */
struct connection *handshake_new_request(const struct mad *request, uint32_t *rej_reason);

/* @message and @cause may be NULL. A request is not reported again. */
void handshake_report(struct connection *connection, enum rdma_cm_event_type type, int status,
		      const struct mad *message, const char *cause);

#endif
