/* SPDX-License-Identifier: BSD-2-Clause */
/* The state machine. Times, retry counts and statuses are those of Linux's connection manager. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "librdmacm/soft/handshake.h"

#define RESPONSE_TIMEOUT 20    /* 4 seconds */
#define MRA_SERVICE_TIMEOUT 24 /* a minute, which an MRA asks for */
#define CM_RETRIES 15
/* Time to read what has queued up, and for a requester of ours to ask twice more. */
#define KEEP_LAST_WORD_MS 2000

static uint64_t to_ms(unsigned int exponent)
{
	return UINT64_C(1) << (exponent > 8 ? exponent - 8 : 0);
}

static bool is_sidr(const struct connection *connection)
{
	return connection->request.kind == MAD_SIDR_REQ;
}

/* It has answered its request with a REJ or a SIDR_REP, which nothing acknowledges. */
static bool has_had_last_word(const struct connection *connection)
{
	return connection->reply.kind && connection->reply.kind != MAD_REP;
}

static uint32_t reply_qpn(const struct connection *connection)
{
	return connection->request.transport == TRANSPORT_EXTENDED ? connection->reply.xrc_qpn
								   : connection->reply.qpn;
}

static uint32_t local_qpn(const struct connection *connection)
{
	return connection->passive ? reply_qpn(connection) : connection->request.qpn;
}

uint32_t handshake_remote_qpn(const struct connection *connection)
{
	return connection->passive ? connection->request.qpn : reply_qpn(connection);
}

uint32_t handshake_remote_process(const struct connection *connection)
{
	if (connection->state == CLOSED || connection->state > DREQ_SENT)
		return 0;
	return connection->passive ? connection->request.process : connection->reply.process;
}

static struct connection *find_local(struct peer *peer, uint32_t local_comm_id)
{
	return hash_find(&peer->by_local_id, local_comm_id, struct connection, local_id_node);
}

struct connection *handshake_find_passive(struct peer *peer, uint32_t remote_comm_id)
{
	return hash_find(&peer->by_remote_id, remote_comm_id, struct connection, remote_id_node);
}

/* Random, so that a late message for an earlier process finds nothing. */
static uint32_t new_comm_id(struct peer *peer)
{
	static uint32_t fallback;
	uint32_t id;

	do {
		if (getrandom(&id, sizeof(id), GRND_NONBLOCK) != sizeof(id))
			id = ++fallback;
		if (peer->local_process)
			id ^= (id ^ peer->local_process) & PROCESS_PREFIX_MASK;
	} while (!id || find_local(peer, id));
	return id;
}

static void send_to_peer(struct peer *peer, const struct mad *message, bool droppable)
{
	uint8_t bytes[MAD_SIZE];

	if (handshake_mad_is_lost())
		return;
	mad_encode(message, bytes);
	peer->link->send(peer, bytes, droppable);
}

static bool is_port_down(const struct connection *connection)
{
	return handshake_port_is_down(&connection->request, connection->passive);
}

static void send_mad(const struct connection *connection, const struct mad *message, bool droppable)
{
	if (connection->peer && !is_port_down(connection))
		send_to_peer(connection->peer, message, droppable);
}

static void set_comm_ids(const struct connection *connection, struct mad *message)
{
	message->transaction = connection->transaction;
	message->local_comm_id = connection->local_comm_id;
	message->remote_comm_id = connection->remote_comm_id;
}

static void send_simple(const struct connection *connection, enum mad_kind kind, bool droppable)
{
	struct mad message = { .kind = kind, .qpn = handshake_remote_qpn(connection) };

	set_comm_ids(connection, &message);
	send_mad(connection, &message, droppable);
}

static void send_mra(const struct connection *connection, uint32_t response_to)
{
	struct mad mra = { .kind = MAD_MRA,
			   .response_to = response_to,
			   .service_timeout = MRA_SERVICE_TIMEOUT };

	set_comm_ids(connection, &mra);
	send_mad(connection, &mra, true);
}

/* Answers a message that has no connection here. */
static void respond_stateless(struct peer *peer, const struct mad *message, enum mad_kind kind,
			      uint32_t status)
{
	struct mad response = {
		.kind = kind,
		.transaction = message->transaction,
		.service_id = message->service_id,
		.local_comm_id = message->remote_comm_id,
		.remote_comm_id = message->local_comm_id,
		.response_to = message->kind == MAD_REP ? RESPONSE_TO_REP : RESPONSE_TO_REQ,
		.status = status,
	};

	if (peer)
		send_to_peer(peer, &response, true);
}

static void set_state(struct connection *connection, enum connection_state state)
{
	connection->state = state;
	timer_cancel(&connection->timer);
	if (state == TIMEWAIT)
		timer_set(&connection->timer, to_ms(connection->request.ack_timeout));
}

/* Any event ends an orphan. Its timer frees it, since a link may still be using its peer. */
static void report(struct connection *connection, enum rdma_cm_event_type type, int status,
		   const struct mad *message, const char *cause)
{
	if (connection->orphaned)
		timer_set(&connection->timer, 0);
	else
		handshake_report(connection, type, status, message, cause);
}

/* Sends the message that the state awaits an answer to. */
static void send_awaited(struct connection *connection, bool droppable)
{
	if (connection->state == DREQ_SENT)
		send_simple(connection, MAD_DREQ, droppable);
	else
		send_mad(connection,
			 connection->state == REQ_SENT ? &connection->request : &connection->reply,
			 droppable);
	timer_set(&connection->timer, connection->timeout_ms);
}

static void send_and_await(struct connection *connection, enum connection_state state)
{
	const struct mad *request = &connection->request;

	connection->state = state;
	connection->retries_left = request->cm_retries;
	connection->waited_ms = 0;
	connection->timeout_ms = to_ms(connection->passive ? request->local_cm_timeout
							   : request->remote_cm_timeout) +
				 to_ms(request->ack_timeout);
	send_awaited(connection, false);
}

static void on_timeout(struct timer *timer)
{
	struct connection *connection = container_of(timer, struct connection, timer);

	if (connection->state == TIMEWAIT) {
		set_state(connection, CLOSED);
		report(connection, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0, NULL, NULL);
	} else if (connection->peer && connection->waited_ms < connection->peer->wait_ms) {
		connection->waited_ms += connection->timeout_ms;
		send_awaited(connection, true);
	} else if (connection->retries_left) {
		connection->retries_left--;
		send_awaited(connection, true);
	} else if (connection->state == DREQ_SENT) {
		set_state(connection, TIMEWAIT);
		report(connection, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT, NULL, NULL);
	} else {
		set_state(connection, CLOSED);
		report(connection, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT, NULL, NULL);
	}
}

void handshake_init(struct connection *connection)
{
	memset(connection, 0, sizeof(*connection));
	list_init(&connection->node);
	list_init(&connection->timer.node);
	connection->timer.expired = on_timeout;
}

static void attach_to_peer(struct connection *connection, struct peer *peer,
			   const struct mad *request)
{
	connection->request = *request;
	connection->local_comm_id = new_comm_id(peer);
	connection->peer = peer;
	list_append(&peer->connections, &connection->node);
	hash_add(&peer->by_local_id, &connection->local_id_node, connection->local_comm_id);
}

static void detach_from_peer(struct connection *connection)
{
	list_remove(&connection->node);
	hash_remove(&connection->peer->by_local_id, &connection->local_id_node);
	hash_remove(&connection->peer->by_remote_id, &connection->remote_id_node);
	hash_remove(&connection->peer->by_remote_qpn, &connection->remote_qpn_node);
	connection->peer = NULL;
}

void handshake_request(struct connection *connection, struct peer *peer, const struct mad *request)
{
	attach_to_peer(connection, peer, request);
	connection->transaction = connection->local_comm_id;
	set_comm_ids(connection, &connection->request);
	connection->request.process = peer->local_process;
	connection->request.remote_cm_timeout = RESPONSE_TIMEOUT;
	connection->request.local_cm_timeout = RESPONSE_TIMEOUT;
	connection->request.cm_retries = CM_RETRIES;
	send_and_await(connection, REQ_SENT);
}

void handshake_repeat_request(struct connection *connection)
{
	send_mad(connection, &connection->request, true);
}

int handshake_reply(struct connection *connection, const struct mad *reply)
{
	if (connection->state != REQ_RECEIVED)
		return -EINVAL;
	connection->reply = *reply;
	connection->reply.service_id = connection->request.service_id;
	set_comm_ids(connection, &connection->reply);
	if (reply->kind == MAD_REP) {
		connection->reply.process = connection->peer->local_process;
		send_and_await(connection, REP_SENT);
	} else {
		send_mad(connection, &connection->reply, false);
		set_state(connection, CLOSED);
	}
	return 0;
}

int handshake_confirm(struct connection *connection)
{
	if (connection->state != REP_RECEIVED)
		return -EINVAL;
	send_simple(connection, MAD_RTU, false);
	set_state(connection, ESTABLISHED);
	return 0;
}

int handshake_reject(struct connection *connection, uint32_t status, const void *data, size_t size)
{
	struct mad rej = { .kind = MAD_REJ, .status = status, .response_to = RESPONSE_TO_OTHER };
	enum connection_state state = connection->state;

	if (is_sidr(connection)) {
		rej.kind = MAD_SIDR_REP;
		rej.status = SIDR_REJECT;
	}
	if (size > mad_private_size(rej.kind))
		return -EINVAL;
	if (size)
		memcpy(rej.private_data, data, size);
	if (state == REQ_RECEIVED || is_sidr(connection)) {
		rej.response_to = RESPONSE_TO_REQ;
		return handshake_reply(connection, &rej);
	}
	if (state != REQ_SENT && state != REP_SENT && state != REP_RECEIVED)
		return -EINVAL;
	if (state == REP_RECEIVED)
		rej.response_to = RESPONSE_TO_REP;
	if (status == REJ_TIMEOUT) {
		rej.guid = connection->request.guid;
		rej.ari_length = sizeof(rej.guid);
	}
	set_comm_ids(connection, &rej);
	send_mad(connection, &rej, false);
	set_state(connection, CLOSED);
	return 0;
}

int handshake_assume_established(struct connection *connection)
{
	if (connection->state != REP_SENT)
		return connection->state == ESTABLISHED ? -EISCONN : -EINVAL;
	set_state(connection, ESTABLISHED);
	report(connection, RDMA_CM_EVENT_ESTABLISHED, 0, NULL, NULL);
	return 0;
}

void handshake_disconnect(struct connection *connection)
{
	if (connection->state == ESTABLISHED) {
		connection->transaction = (uint64_t)MAD_DREQ << 32 | connection->local_comm_id;
		send_and_await(connection, DREQ_SENT);
	} else if (connection->state == DREQ_RECEIVED) {
		send_simple(connection, MAD_DREP, false);
		set_state(connection, TIMEWAIT);
	}
}

static void on_orphan_timeout(struct timer *timer)
{
	struct connection *orphan = container_of(timer, struct connection, timer);

	if (orphan->state == DREQ_SENT) {
		on_timeout(timer);
	} else {
		handshake_destroy(orphan);
		free(orphan);
	}
}

/*
 * A kernel says nothing more for an id that has gone. But a kernel always receives. A process that
 * is busy or stopped loses a DREQ that its socket has no room for, and reads a request's duplicates
 * after its program has answered the first.
 */
static void leave_orphan(const struct connection *connection, uint64_t delay_ms)
{
	struct peer *peer = connection->peer;
	struct connection *orphan;

	if (!peer || !peer->link->lossy || connection->orphaned)
		return;
	orphan = malloc(sizeof(*orphan));
	if (!orphan)
		return;
	*orphan = *connection;
	orphan->orphaned = true;
	orphan->local_id_node = orphan->remote_id_node = orphan->remote_qpn_node =
		(struct hash_node){ 0 };
	orphan->timer = (struct timer){ LIST_INIT(orphan->timer.node), 0, on_orphan_timeout };
	list_append(&peer->connections, &orphan->node);
	hash_add(&peer->by_local_id, &orphan->local_id_node, orphan->local_comm_id);
	if (orphan->passive)
		hash_add(&peer->by_remote_id, &orphan->remote_id_node, orphan->remote_comm_id);
	timer_set(&orphan->timer, delay_ms);
}

void handshake_destroy(struct connection *connection)
{
	struct peer *peer = connection->peer;

	/* At most one of these suits the state. */
	handshake_disconnect(connection);
	if (connection->state == DREQ_SENT)
		leave_orphan(connection, connection->timeout_ms);
	else if (has_had_last_word(connection))
		leave_orphan(connection, KEEP_LAST_WORD_MS);
	handshake_reject(connection,
			 connection->state == REQ_SENT ? REJ_TIMEOUT : REJ_CONSUMER_DEFINED, NULL,
			 0);
	set_state(connection, CLOSED);
	if (!peer)
		return;
	detach_from_peer(connection);
	if (list_empty(&peer->connections))
		peer->link->release(peer);
}

static void on_duplicate_req(struct connection *connection)
{
	if (connection->state == REQ_RECEIVED && !is_sidr(connection))
		send_mra(connection, RESPONSE_TO_REQ);
	else if (connection->state == REP_SENT || has_had_last_word(connection))
		send_mad(connection, &connection->reply, true);
}

/*
 * A QP has one connection. If the peer offers it again, it has forgotten the first. If another
 * process does, the first has died, and the request is as good as any.
 */
static bool disconnect_stale(struct peer *peer, const struct mad *request)
{
	struct connection *other;

	hash_for_each(other, &peer->by_remote_qpn, request->qpn, remote_qpn_node)
	{
		if (other->state < REQ_RECEIVED || other->state > ESTABLISHED)
			continue;
		if (handshake_remote_process(other) != request->process) {
			handshake_process_died(other);
			return false;
		}
		handshake_disconnect(other);
		return true;
	}
	return false;
}

static void on_req(struct peer *peer, const struct mad *request)
{
	struct connection *connection = handshake_find_passive(peer, request->local_comm_id);
	uint32_t rej_reason = REJ_STALE_CONN;

	if (connection) {
		on_duplicate_req(connection);
		return;
	}
	if (request->kind == MAD_SIDR_REQ || !disconnect_stale(peer, request))
		connection = handshake_new_request(request, &rej_reason);
	if (connection) {
		attach_to_peer(connection, peer, request);
		connection->passive = true;
		connection->remote_comm_id = request->local_comm_id;
		connection->transaction = request->transaction;
		hash_add(&peer->by_remote_id, &connection->remote_id_node, request->local_comm_id);
		if (!is_sidr(connection))
			hash_add(&peer->by_remote_qpn, &connection->remote_qpn_node, request->qpn);
		set_state(connection, REQ_RECEIVED);
	} else if (request->kind == MAD_REQ) {
		if (rej_reason)
			respond_stateless(peer, request, MAD_REJ, rej_reason);
	} else {
		respond_stateless(peer, request, MAD_SIDR_REP,
				  rej_reason == REJ_INVALID_SERVICE_ID ? SIDR_UNSUPPORTED
								       : SIDR_REJECT);
	}
}

static void on_rep(struct connection *connection, const struct mad *reply)
{
	if (connection->passive)
		return;
	if (connection->state == REQ_SENT) {
		connection->reply = *reply;
		connection->remote_comm_id = reply->local_comm_id;
		hash_add(&connection->peer->by_remote_qpn, &connection->remote_qpn_node,
			 reply_qpn(connection));
		set_state(connection, REP_RECEIVED);
		report(connection, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, reply, NULL);
	} else if (connection->state == REP_RECEIVED) {
		send_mra(connection, RESPONSE_TO_REP);
	} else if (connection->state == ESTABLISHED || connection->state == DREQ_SENT) {
		send_simple(connection, MAD_RTU, true);
	} else if (connection->state == CLOSED) {
		respond_stateless(connection->peer, reply, MAD_REJ, REJ_CONSUMER_DEFINED);
	}
}

static void on_mra(struct connection *connection, const struct mad *mra)
{
	if (connection->state != (mra->response_to == RESPONSE_TO_REQ ? REQ_SENT : REP_SENT))
		return;
	/* Only once, and only so long: the peer does not get to put the end off for ever. */
	if (connection->timeout_ms >= to_ms(min(mra->service_timeout, MRA_SERVICE_TIMEOUT)))
		return;
	connection->timeout_ms = to_ms(min(mra->service_timeout, MRA_SERVICE_TIMEOUT));
	timer_set(&connection->timer, connection->timeout_ms);
}

static void on_rej(struct connection *connection, const struct mad *rej, const char *cause)
{
	if (connection->state == CLOSED || connection->state > DREQ_SENT)
		return;
	set_state(connection, CLOSED);
	report(connection, RDMA_CM_EVENT_REJECTED, rej->status, rej, cause);
}

static void on_sidr_rep(struct connection *connection, const struct mad *reply, const char *cause)
{
	if (connection->state != REQ_SENT)
		return;
	set_state(connection, CLOSED);
	report(connection, reply->status ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_ESTABLISHED,
	       reply->status, reply, cause);
}

static void on_dreq(struct connection *connection, const struct mad *dreq)
{
	enum connection_state state = connection->state;

	if (dreq->qpn != local_qpn(connection))
		return;
	if (state == TIMEWAIT || state == CLOSED) {
		respond_stateless(connection->peer, dreq, MAD_DREP, 0);
	} else if (state == REP_SENT || state == ESTABLISHED || state == DREQ_SENT) {
		/* The program sends the DREP, by disconnecting in its turn. */
		connection->transaction = dreq->transaction;
		set_state(connection, DREQ_RECEIVED);
		report(connection, RDMA_CM_EVENT_DISCONNECTED, 0, NULL, NULL);
	}
}

static void on_drep(struct connection *connection)
{
	enum connection_state state = connection->state;

	if (state != DREQ_SENT && state != DREQ_RECEIVED)
		return;
	set_state(connection, TIMEWAIT);
	if (state == DREQ_SENT)
		report(connection, RDMA_CM_EVENT_DISCONNECTED, 0, NULL, NULL);
}

static struct connection *find_connection(struct peer *peer, const struct mad *message)
{
	/* Whoever gives up before the reply has not learnt our ID. */
	struct connection *connection =
		message->kind == MAD_REJ && !message->remote_comm_id
			? handshake_find_passive(peer, message->local_comm_id)
			: find_local(peer, message->remote_comm_id);

	if (!connection || is_sidr(connection) != (message->kind == MAD_SIDR_REP) ||
	    (connection->remote_comm_id && connection->remote_comm_id != message->local_comm_id))
		return NULL;
	return connection;
}

void handshake_receive(struct peer *peer, const uint8_t mad[MAD_SIZE])
{
	struct connection *connection;
	struct mad message;

	if (!mad_decode(mad, &message))
		return;
	message.scope = peer->scope;
	if (message.kind == MAD_REQ || message.kind == MAD_SIDR_REQ) {
		if (!handshake_port_is_down(&message, true))
			on_req(peer, &message);
		return;
	}
	connection = find_connection(peer, &message);
	if (!connection) {
		if (message.kind == MAD_DREQ && !handshake_port_is_down(NULL, false))
			respond_stateless(peer, &message, MAD_DREP, 0);
		return;
	}
	if (is_port_down(connection))
		return;
	switch (message.kind) {
	case MAD_MRA:
		on_mra(connection, &message);
		break;
	case MAD_REJ:
		on_rej(connection, &message, NULL);
		break;
	case MAD_REP:
		on_rep(connection, &message);
		break;
	case MAD_RTU:
		handshake_assume_established(connection);
		break;
	case MAD_DREQ:
		on_dreq(connection, &message);
		break;
	case MAD_DREP:
		on_drep(connection);
		break;
	default:
		on_sidr_rep(connection, &message, NULL);
		break;
	}
}

/* Behaves as if the MAD had come that a kernel sends for a dead process. */
static void on_peer_died(struct connection *connection, bool incompatible)
{
	const char *cause = incompatible
				    ? "the peer runs a release of anyverbs that speaks another "
				      "version of the local protocol"
				    : "the peer closed its id or its process ended";
	struct mad last = { .kind = MAD_REJ, .qpn = local_qpn(connection) };

	if (is_sidr(connection)) {
		last.kind = MAD_SIDR_REP;
		last.status = incompatible ? SIDR_UNSUPPORTED_VERSION : SIDR_REJECT;
		on_sidr_rep(connection, &last, cause);
	} else if (connection->state == ESTABLISHED) {
		on_dreq(connection, &last);
	} else if (connection->state == DREQ_SENT) {
		on_drep(connection);
	} else {
		last.status = incompatible ? REJ_INVALID_CLASS_VERSION : REJ_CONSUMER_DEFINED;
		on_rej(connection, &last, cause);
	}
}

void handshake_process_died(struct connection *connection)
{
	detach_from_peer(connection);
	on_peer_died(connection, false);
}

void handshake_end_request(struct connection *connection, int error, const char *cause)
{
	if (error) {
		set_state(connection, CLOSED);
		report(connection, RDMA_CM_EVENT_UNREACHABLE, error, NULL, cause);
	} else if (is_sidr(connection)) {
		on_sidr_rep(connection,
			    &(struct mad){ .kind = MAD_SIDR_REP, .status = SIDR_UNSUPPORTED },
			    cause);
	} else {
		on_rej(connection,
		       &(struct mad){ .kind = MAD_REJ, .status = REJ_INVALID_SERVICE_ID }, cause);
	}
}

void handshake_peer_lost(struct peer *peer, bool incompatible)
{
	struct connection *connection, *following;

	list_for_each_safe(connection, following, &peer->connections, node) {
		detach_from_peer(connection);
		on_peer_died(connection, incompatible);
	}
}
