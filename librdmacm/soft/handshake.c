/* SPDX-License-Identifier: BSD-2-Clause */
/* The state machine. Times, retry counts and statuses are those of Linux's connection manager. */
#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "librdmacm/soft/handshake.h"

#define RESPONSE_TIMEOUT 20 /* 4 seconds */
#define PROGRAM_TIMEOUT 24  /* a minute, which an MRA asks for */
#define CM_RETRIES 15

static uint64_t to_ms(unsigned int exponent)
{
	return UINT64_C(1) << (exponent > 8 ? exponent - 8 : 0);
}

static bool is_lookup(const struct connection *connection)
{
	return connection->request.kind == MAD_SIDR_REQ;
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

/* Random, so that a late message for an earlier process finds nothing. */
static uint32_t new_id(const struct peer *peer)
{
	static uint32_t fallback;
	const struct connection *other;
	uint32_t id;

	do {
		if (getrandom(&id, sizeof(id), GRND_NONBLOCK) != sizeof(id))
			id = ++fallback;
		list_for_each(other, &peer->connections, node)
			if (other->local_id == id)
				break;
	} while (!id || other);
	return id;
}

static void send_to(struct peer *peer, const struct mad *message, bool expendable)
{
	uint8_t wire[MAD_SIZE];

	if (!peer || handshake_is_cut_off())
		return;
	mad_encode(message, wire);
	peer->carrier->send(peer, wire, expendable);
}

static void address(const struct connection *connection, struct mad *message)
{
	message->transaction = connection->transaction;
	message->sender = connection->local_id;
	message->receiver = connection->remote_id;
}

static void send_plain(const struct connection *connection, enum mad_kind kind, bool again)
{
	struct mad message = { .kind = kind, .qpn = handshake_remote_qpn(connection) };

	address(connection, &message);
	send_to(connection->peer, &message, again);
}

static void send_mra(const struct connection *connection, uint32_t answers)
{
	struct mad mra = { .kind = MAD_MRA, .answers = answers, .sender_timeout = PROGRAM_TIMEOUT };

	address(connection, &mra);
	send_to(connection->peer, &mra, true);
}

/* Answers a message that has no connection here. */
static void answer(struct peer *peer, const struct mad *message, enum mad_kind kind,
		   uint32_t status)
{
	struct mad response = {
		.kind = kind,
		.transaction = message->transaction,
		.service = message->service,
		.sender = message->receiver,
		.receiver = message->sender,
		.answers = message->kind == MAD_REP ? ANSWERS_REP : ANSWERS_REQ,
		.status = status,
	};

	send_to(peer, &response, true);
}

static void enter(struct connection *connection, enum connection_state state)
{
	connection->state = state;
	timer_cancel(&connection->timer);
	if (state == TIMEWAIT)
		timer_set(&connection->timer, to_ms(connection->request.ack_timeout));
}

/* Sends the message that the state awaits an answer to. */
static void transmit(struct connection *connection, bool again)
{
	if (connection->state == DREQ_SENT)
		send_plain(connection, MAD_DREQ, again);
	else
		send_to(connection->peer,
			connection->state == REQ_SENT ? &connection->request : &connection->reply,
			again);
	timer_set(&connection->timer, connection->patience_ms);
}

static void ask(struct connection *connection, enum connection_state state)
{
	const struct mad *request = &connection->request;

	connection->state = state;
	connection->retries_left = request->cm_retries;
	connection->patience_ms =
		to_ms(connection->passive ? request->sender_timeout : request->receiver_timeout) +
		to_ms(request->ack_timeout);
	transmit(connection, false);
}

static void expired(struct timer *timer)
{
	struct connection *connection = container_of(timer, struct connection, timer);

	if (connection->state == TIMEWAIT) {
		enter(connection, CLOSED);
		handshake_report(connection, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0, NULL, NULL);
	} else if (connection->retries_left) {
		connection->retries_left--;
		transmit(connection, true);
	} else if (connection->state == DREQ_SENT) {
		enter(connection, TIMEWAIT);
		handshake_report(connection, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT, NULL, NULL);
	} else {
		enter(connection, CLOSED);
		handshake_report(connection, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT, NULL, NULL);
	}
}

void handshake_init(struct connection *connection)
{
	memset(connection, 0, sizeof(*connection));
	list_init(&connection->node);
	list_init(&connection->timer.node);
	connection->timer.expired = expired;
}

static void attach(struct connection *connection, struct peer *peer, const struct mad *request)
{
	connection->request = *request;
	connection->local_id = new_id(peer);
	connection->peer = peer;
	/* Newest first, since those are the ones with messages on the way. */
	list_append(peer->connections.next, &connection->node);
}

void handshake_request(struct connection *connection, struct peer *peer, const struct mad *request)
{
	attach(connection, peer, request);
	connection->transaction = connection->local_id;
	address(connection, &connection->request);
	connection->request.receiver_timeout = RESPONSE_TIMEOUT;
	connection->request.sender_timeout = RESPONSE_TIMEOUT;
	connection->request.cm_retries = CM_RETRIES;
	ask(connection, REQ_SENT);
}

int handshake_reply(struct connection *connection, const struct mad *reply)
{
	if (connection->state != REQ_RECEIVED)
		return -EINVAL;
	connection->reply = *reply;
	connection->reply.service = connection->request.service;
	address(connection, &connection->reply);
	if (reply->kind == MAD_REP) {
		ask(connection, REP_SENT);
	} else {
		send_to(connection->peer, &connection->reply, false);
		enter(connection, CLOSED);
	}
	return 0;
}

int handshake_confirm(struct connection *connection)
{
	if (connection->state != REP_RECEIVED)
		return -EINVAL;
	send_plain(connection, MAD_RTU, false);
	enter(connection, ESTABLISHED);
	return 0;
}

int handshake_reject(struct connection *connection, uint32_t status, const void *data, size_t size)
{
	struct mad rejection = { .kind = MAD_REJ, .status = status, .answers = ANSWERS_OTHER };
	enum connection_state state = connection->state;

	if (is_lookup(connection)) {
		rejection.kind = MAD_SIDR_REP;
		rejection.status = LOOKUP_REJECTED;
	}
	if (size > mad_private_size(rejection.kind))
		return -EINVAL;
	if (size)
		memcpy(rejection.private_data, data, size);
	if (state == REQ_RECEIVED || is_lookup(connection)) {
		rejection.answers = ANSWERS_REQ;
		return handshake_reply(connection, &rejection);
	}
	if (state != REQ_SENT && state != REP_SENT && state != REP_RECEIVED)
		return -EINVAL;
	if (state == REP_RECEIVED)
		rejection.answers = ANSWERS_REP;
	if (status == REJECT_TIMEOUT) {
		rejection.guid = connection->request.guid;
		rejection.information_size = sizeof(rejection.guid);
	}
	address(connection, &rejection);
	send_to(connection->peer, &rejection, false);
	enter(connection, CLOSED);
	return 0;
}

int handshake_assume_established(struct connection *connection)
{
	if (connection->state != REP_SENT)
		return connection->state == ESTABLISHED ? -EISCONN : -EINVAL;
	enter(connection, ESTABLISHED);
	handshake_report(connection, RDMA_CM_EVENT_ESTABLISHED, 0, NULL, NULL);
	return 0;
}

void handshake_disconnect(struct connection *connection)
{
	if (connection->state == ESTABLISHED) {
		connection->transaction = (uint64_t)MAD_DREQ << 32 | connection->local_id;
		ask(connection, DREQ_SENT);
	} else if (connection->state == DREQ_RECEIVED) {
		send_plain(connection, MAD_DREP, false);
		enter(connection, TIMEWAIT);
	}
}

void handshake_destroy(struct connection *connection)
{
	struct peer *peer = connection->peer;

	/* At most one of these suits the state. */
	handshake_disconnect(connection);
	handshake_reject(connection,
			 connection->state == REQ_SENT ? REJECT_TIMEOUT : REJECT_BY_PROGRAM, NULL,
			 0);
	enter(connection, CLOSED);
	list_remove(&connection->node);
	connection->peer = NULL;
	if (peer && list_empty(&peer->connections))
		peer->carrier->release(peer);
}

static void on_repeated_request(struct connection *connection)
{
	if (connection->state == REQ_RECEIVED && !is_lookup(connection))
		send_mra(connection, ANSWERS_REQ);
	else if (connection->state == REP_SENT ||
		 (connection->reply.kind && connection->reply.kind != MAD_REP))
		send_to(connection->peer, &connection->reply, true);
}

/* A QP has one connection. If the peer offers it again, it has forgotten the first. */
static bool end_stale(struct peer *peer, uint32_t qpn)
{
	struct connection *other;

	list_for_each(other, &peer->connections, node) {
		if (other->state >= REQ_RECEIVED && other->state <= ESTABLISHED &&
		    !is_lookup(other) && handshake_remote_qpn(other) == qpn) {
			handshake_disconnect(other);
			return true;
		}
	}
	return false;
}

static void on_request(struct peer *peer, const struct mad *request)
{
	uint32_t refusal = REJECT_STALE;
	struct connection *connection;

	list_for_each(connection, &peer->connections, node) {
		if (connection->passive && connection->remote_id == request->sender) {
			on_repeated_request(connection);
			return;
		}
	}
	if (request->kind == MAD_SIDR_REQ || !end_stale(peer, request->qpn))
		connection = handshake_admit(request, &refusal);
	if (connection) {
		attach(connection, peer, request);
		connection->passive = true;
		connection->remote_id = request->sender;
		connection->transaction = request->transaction;
		enter(connection, REQ_RECEIVED);
	} else if (request->kind == MAD_REQ) {
		if (refusal)
			answer(peer, request, MAD_REJ, refusal);
	} else {
		answer(peer, request, MAD_SIDR_REP,
		       refusal == REJECT_NO_SERVICE ? LOOKUP_NO_SERVICE : LOOKUP_REJECTED);
	}
}

static void on_reply(struct connection *connection, const struct mad *reply)
{
	if (connection->passive)
		return;
	if (connection->state == REQ_SENT) {
		connection->reply = *reply;
		connection->remote_id = reply->sender;
		enter(connection, REP_RECEIVED);
		handshake_report(connection, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, reply, NULL);
	} else if (connection->state == REP_RECEIVED) {
		send_mra(connection, ANSWERS_REP);
	} else if (connection->state == ESTABLISHED || connection->state == DREQ_SENT) {
		send_plain(connection, MAD_RTU, true);
	} else if (connection->state == CLOSED) {
		answer(connection->peer, reply, MAD_REJ, REJECT_BY_PROGRAM);
	}
}

static void on_wait(struct connection *connection, const struct mad *mra)
{
	if (connection->state != (mra->answers == ANSWERS_REQ ? REQ_SENT : REP_SENT))
		return;
	/* Only once, and only so long: the peer does not get to put the end off for ever. */
	if (connection->patience_ms >= to_ms(min(mra->sender_timeout, PROGRAM_TIMEOUT)))
		return;
	connection->patience_ms = to_ms(min(mra->sender_timeout, PROGRAM_TIMEOUT));
	timer_set(&connection->timer, connection->patience_ms);
}

static void on_rejection(struct connection *connection, const struct mad *rej, const char *cause)
{
	if (connection->state == CLOSED || connection->state > DREQ_SENT)
		return;
	enter(connection, CLOSED);
	handshake_report(connection, RDMA_CM_EVENT_REJECTED, rej->status, rej, cause);
}

static void on_lookup_reply(struct connection *connection, const struct mad *reply,
			    const char *cause)
{
	if (connection->state != REQ_SENT)
		return;
	enter(connection, CLOSED);
	handshake_report(connection,
			 reply->status ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_ESTABLISHED,
			 reply->status, reply, cause);
}

static void on_disconnect(struct connection *connection, const struct mad *dreq)
{
	enum connection_state state = connection->state;

	if (dreq->qpn != local_qpn(connection))
		return;
	if (state == TIMEWAIT || state == CLOSED) {
		answer(connection->peer, dreq, MAD_DREP, 0);
	} else if (state == REP_SENT || state == ESTABLISHED || state == DREQ_SENT) {
		/* The program sends the DREP, by disconnecting in its turn. */
		connection->transaction = dreq->transaction;
		enter(connection, DREQ_RECEIVED);
		handshake_report(connection, RDMA_CM_EVENT_DISCONNECTED, 0, NULL, NULL);
	}
}

static void on_disconnected(struct connection *connection)
{
	enum connection_state state = connection->state;

	if (state != DREQ_SENT && state != DREQ_RECEIVED)
		return;
	enter(connection, TIMEWAIT);
	if (state == DREQ_SENT)
		handshake_report(connection, RDMA_CM_EVENT_DISCONNECTED, 0, NULL, NULL);
}

static bool is_for(const struct connection *connection, const struct mad *message)
{
	if (is_lookup(connection) != (message->kind == MAD_SIDR_REP))
		return false;
	/* Whoever gives up before the reply has not learnt our ID. */
	if (message->kind == MAD_REJ && !message->receiver)
		return connection->passive && connection->remote_id == message->sender;
	return connection->local_id == message->receiver &&
	       (!connection->remote_id || connection->remote_id == message->sender);
}

void handshake_receive(struct peer *peer, const uint8_t mad[MAD_SIZE])
{
	struct connection *connection;
	struct mad message;

	if (!mad_decode(mad, &message) || handshake_is_cut_off())
		return;
	if (message.kind == MAD_REQ || message.kind == MAD_SIDR_REQ) {
		on_request(peer, &message);
		return;
	}
	list_for_each(connection, &peer->connections, node)
		if (is_for(connection, &message))
			break;
	if (!connection) {
		if (message.kind == MAD_DREQ)
			answer(peer, &message, MAD_DREP, 0);
		return;
	}
	switch (message.kind) {
	case MAD_MRA:
		on_wait(connection, &message);
		break;
	case MAD_REJ:
		on_rejection(connection, &message, NULL);
		break;
	case MAD_REP:
		on_reply(connection, &message);
		break;
	case MAD_RTU:
		handshake_assume_established(connection);
		break;
	case MAD_DREQ:
		on_disconnect(connection, &message);
		break;
	case MAD_DREP:
		on_disconnected(connection);
		break;
	default:
		on_lookup_reply(connection, &message, NULL);
		break;
	}
}

/* Acts out what a kernel would have sent on behalf of the dead process. */
static void bereave(struct connection *connection, bool incompatible)
{
	const char *cause = incompatible
				    ? "the peer runs a release of anyverbs that speaks another "
				      "version of the local protocol"
				    : "the peer closed its id or its process ended";
	struct mad last = { .kind = MAD_REJ, .qpn = local_qpn(connection) };

	if (is_lookup(connection)) {
		last.kind = MAD_SIDR_REP;
		last.status = incompatible ? LOOKUP_VERSION : LOOKUP_REJECTED;
		on_lookup_reply(connection, &last, cause);
	} else if (connection->state == ESTABLISHED) {
		on_disconnect(connection, &last);
	} else if (connection->state == DREQ_SENT) {
		on_disconnected(connection);
	} else {
		last.status = incompatible ? REJECT_VERSION : REJECT_BY_PROGRAM;
		on_rejection(connection, &last, cause);
	}
}

void handshake_peer_lost(struct peer *peer, bool incompatible)
{
	struct connection *connection, *following;

	list_for_each_safe(connection, following, &peer->connections, node) {
		list_remove(&connection->node);
		connection->peer = NULL;
		bereave(connection, incompatible);
	}
}
