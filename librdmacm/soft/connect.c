/* SPDX-License-Identifier: BSD-2-Clause */
/* Between the software back end's ids and the handshake: calls become messages, and back events. */
#include "librdmacm/soft/soft.h"
#include "librdmacm/soft/wire.h"

#define LONGEST_BACKLOG 1024
#define MOST_RETRIES 7
#define PERMISSIVE_LIDS 0xffffffff
#define QPN_MASK 0xffffff
#define MOST_REDIALS 10 /* after 1, 2, 4 ... ms: a second in all */

/* The operations that take up responder resources. */
#define ANSWERED_ACCESS                                                                \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_FLUSH_GLOBAL | \
	 IBV_ACCESS_FLUSH_PERSISTENT)

static struct list listeners = LIST_INIT(listeners);
static union address last_reached;

void soft_forget(void)
{
	list_remove(&listeners);
	local_carrier.forget();
	wire_carrier.forget();
	ports_forget();
	presence_forget();
	loop_forget();
}

int soft_listen(struct cm_id *id, int backlog)
{
	struct soft_id *soft = id->soft;
	int error;

	cm_lock();
	error = soft_is_removed(soft) ? -ENODEV : loop_start();
	if (!error)
		error = port_listen(&soft->claim, &soft->local);
	if (!error)
		error = local_carrier.open(&soft->local, &soft->door);
	if (!error) {
		wire_listen(&soft->local, &soft->wire_door);
		soft->backlog_left = backlog > 0 ? min(backlog, LONGEST_BACKLOG) : LONGEST_BACKLOG;
		list_append(&listeners, &soft->listener_node);
	}
	cm_unlock();
	return error;
}

static void close_doors(struct soft_id *soft)
{
	if (!soft->door)
		return;
	list_remove(&soft->listener_node);
	local_carrier.close(soft->door);
	wire_carrier.close(soft->wire_door);
	soft->door = NULL;
}

void soft_stop_listening(struct cm_id *id)
{
	if (!id->soft)
		return;
	cm_lock();
	close_doors(id->soft);
	cm_unlock();
}

void soft_hang_up(struct soft_id *soft)
{
	list_remove(&soft->user_node);
	timer_cancel(&soft->redial);
	close_doors(soft);
	/* The port goes first, so that it is free by the time that the peer hears. */
	port_release(&soft->claim);
	handshake_destroy(&soft->connection);
}

void soft_request_taken(struct cm_id *listener)
{
	listener->soft->backlog_left++;
}

/* The type of QP that can answer @request, or 0. */
static enum ibv_qp_type answering_type(const struct mad *request)
{
	if (request->kind == MAD_SIDR_REQ)
		return IBV_QPT_UD;
	if (request->transport == TRANSPORT_EXTENDED)
		return request->extended_transport == EXTENDED_XRC ? IBV_QPT_XRC_RECV : 0;
	if (request->transport == TRANSPORT_UC)
		return IBV_QPT_UC;
	return request->transport == TRANSPORT_RC ? IBV_QPT_RC : 0;
}

bool service_hears(const struct service *service, const union address *address)
{
	if (!address_is_wildcard(&service->address))
		return address_same_host(&service->address, address);
	return !service->one_family || service->address.any.sa_family == address->any.sa_family;
}

static struct soft_id *find_listener(const struct mad *request, const union address *destination,
				     uint32_t *refusal)
{
	struct soft_id *listener;

	*refusal = REJECT_NO_SERVICE;
	list_for_each(listener, &listeners, listener_node) {
		const struct service *service = &listener->local;

		if (request->service !=
		    ((uint64_t)service->space << 16 | address_port(&service->address)))
			continue;
		*refusal = REJECT_BY_PROGRAM;
		if (service_hears(service, destination))
			break;
	}
	if (!listener || listener->id->public.qp_type != answering_type(request))
		return NULL;
	if (request->kind == MAD_REQ &&
	    (request->mtu < IBV_MTU_256 || request->mtu > IBV_MTU_4096)) {
		*refusal = REJECT_MTU;
		return NULL;
	}
	*refusal = 0;
	return listener->backlog_left ? listener : NULL;
}

/* Puts what @message says into @event, as the receiver sees it. */
static void describe(struct cm_event *event, const struct soft_id *soft, const struct mad *message)
{
	bool request = message->kind == MAD_REQ || message->kind == MAD_SIDR_REQ;
	size_t skipped = request ? MAD_IP_HEADER_SIZE : 0;
	struct rdma_conn_param *conn = &event->public.param.conn;
	struct rdma_ud_param *ud = &event->public.param.ud;

	/* Both forms of the parameters start with the private data. */
	conn->private_data_len = mad_private_size(message->kind) - skipped;
	conn->private_data = memcpy(event->private_data, message->private_data + skipped,
				    conn->private_data_len);
	if (message->kind == MAD_SIDR_REP && message->status == LOOKUP_FOUND) {
		ud->ah_attr = soft_address_handle(soft, &soft->path.dgid);
		ud->qp_num = message->qpn;
		ud->qkey = message->qkey;
	} else if (message->kind == MAD_REQ || message->kind == MAD_REP) {
		conn->responder_resources = message->initiator_depth;
		conn->initiator_depth = message->responder_resources;
		conn->flow_control = message->flow_control;
		conn->retry_count = message->retry_count;
		conn->rnr_retry_count = message->rnr_retry_count;
		conn->srq = message->srq;
		conn->qp_num = request ? message->qpn : handshake_remote_qpn(&soft->connection);
		event->ece.vendor_id = message->vendor;
		event->ece.options = message->vendor_options;
	}
}

struct connection *handshake_admit(const struct mad *request, uint32_t *refusal)
{
	union address source, destination;
	struct soft_id *listener, *soft;
	struct cm_event *event;

	*refusal = REJECT_BY_PROGRAM;
	if (!mad_get_addresses(request, &source, &destination))
		return NULL;
	listener = find_listener(request, &destination, refusal);
	if (!listener)
		return NULL;
	soft = soft_id_new(NULL);
	event = soft ? cm_request_new(listener->id, &soft_backend) : NULL;
	if (!event) {
		free(soft);
		*refusal = REJECT_NO_RESOURCES;
		return NULL;
	}
	soft->id = to_id(event->public.id);
	soft->id->soft = soft;
	soft->local = (struct service){ .space = listener->local.space, .address = destination };
	soft->remote = source;
	soft->silent = true;
	/* The path's GIDs come from the addresses, which are checked, and not from the request. */
	if (request->kind == MAD_REQ) {
		soft->type_of_service = request->traffic_class;
		soft_fill_path(soft, request->mtu, request->flow_label);
		soft->path.packet_life_time = request->ack_timeout - (request->ack_timeout > 0);
	}
	listener->backlog_left--;
	describe(event, soft, request);
	cm_event_post(event);
	return &soft->connection;
}

/*
 * A server may close its listener and open another, while its client comes back with no signal to
 * wait for. A card's slow set-up hides that race, so the service last reached gets some time.
 */
static bool will_redial(struct soft_id *soft)
{
	if (address_port(&soft->remote) != address_port(&last_reached) ||
	    !address_same_host(&soft->remote, &last_reached))
		return false;
	if (soft->redials == MOST_REDIALS) {
		last_reached = address_from(NULL);
		return false;
	}
	timer_set(&soft->redial, 1U << soft->redials++);
	return true;
}

void handshake_report(struct connection *connection, enum rdma_cm_event_type type, int status,
		      const struct mad *message, const char *cause)
{
	struct soft_id *soft = container_of(connection, struct soft_id, connection);
	struct cm_event *event;

	if (type == RDMA_CM_EVENT_CONNECT_RESPONSE)
		last_reached = soft->remote;
	if (soft->silent || (type == RDMA_CM_EVENT_REJECTED && status == REJECT_NO_SERVICE &&
			     !connection->passive && will_redial(soft)))
		return;
	event = cm_event_new(soft->id, type, status);
	if (!event) {
		anyverbs_log(ANYVERBS_LOG_WARN, "librdmacm: %s is lost: out of memory",
			     rdma_event_str(type));
		return;
	}
	event->cause = cause;
	if (message)
		describe(event, soft, message);
	cm_event_post(event);
}

/* What REQ and REP have in common, with the private data from @skipped on. */
static int compose(struct mad *message, const struct cm_id *id, const struct rdma_conn_param *offer,
		   size_t skipped)
{
	if (skipped + offer->private_data_len > mad_private_size(message->kind))
		return -EINVAL;
	if (offer->private_data_len)
		memcpy(message->private_data + skipped, offer->private_data,
		       offer->private_data_len);
	message->guid = be64toh(id->device->guid);
	message->qpn = offer->qp_num & QPN_MASK;
	message->psn = id->soft->psn;
	message->responder_resources = offer->responder_resources;
	message->initiator_depth = offer->initiator_depth;
	message->flow_control = offer->flow_control;
	message->rnr_retry_count = min(offer->rnr_retry_count, MOST_RETRIES);
	message->srq = offer->srq != 0;
	message->vendor = id->local_ece.vendor_id;
	message->vendor_options = id->local_ece.options;
	return 0;
}

static int compose_request(struct mad *request, const struct cm_id *id,
			   const struct rdma_conn_param *offer)
{
	const struct soft_id *soft = id->soft;
	const struct ibv_sa_path_rec *path = &soft->path;

	*request = (struct mad){
		.kind = id_is_datagram(id) ? MAD_SIDR_REQ : MAD_REQ,
		.retry_count = min(offer->retry_count, MOST_RETRIES),
		.pkey = SOFT_PKEY,
		.mtu = path->mtu,
		.lids = PERMISSIVE_LIDS,
		.sender_gid = path->sgid,
		.receiver_gid = path->dgid,
		.flow_label = ntohl(path->flow_label),
		.traffic_class = path->traffic_class,
		.hop_limit = path->hop_limit,
		.ack_timeout = min(path->packet_life_time + 1, 31),
	};
	mad_set_addresses(request, id->public.ps, &soft->local.address, &soft->remote);
	if (!soft->routed || compose(request, id, offer, MAD_IP_HEADER_SIZE))
		return -EINVAL;
	switch (id->public.qp_type) {
	case IBV_QPT_RC:
	case IBV_QPT_UD:
		return 0;
	case IBV_QPT_UC:
		request->transport = TRANSPORT_UC;
		return 0;
	case IBV_QPT_XRC_SEND:
		request->transport = TRANSPORT_EXTENDED;
		request->extended_transport = EXTENDED_XRC;
		return 0;
	default:
		return -EINVAL;
	}
}

/* The answer of a host that has no listener for the request, or whose door is jammed. */
static void refuse_at_once(struct soft_id *soft, bool busy)
{
	bool lookup = id_is_datagram(soft->id);
	bool taken = busy || port_has_listener(soft->local.space, address_port(&soft->remote));
	struct mad answer = { .kind = lookup ? MAD_SIDR_REP : MAD_REJ };

	/* That listener may be ours after all, and have come since we knocked. */
	if (taken && !busy && !lookup && will_redial(soft))
		return;
	if (lookup)
		answer.status = taken ? LOOKUP_REJECTED : LOOKUP_NO_SERVICE;
	else
		answer.status = taken ? REJECT_BY_PROGRAM : REJECT_NO_SERVICE;
	handshake_report(
		&soft->connection, lookup ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED,
		answer.status, &answer,
		taken && !busy ? "that port has a listener, but on another address" : NULL);
}

/* Sends soft->request. */
static int dial(struct soft_id *soft)
{
	struct peer *peer;
	int error = soft->far ? wire_reach(&soft->local.address, &soft->remote, &peer)
			      : local_carrier.reach(soft->local.space, &soft->remote, &peer);

	if (!error)
		handshake_request(&soft->connection, peer, &soft->request);
	else if (error == -ECONNREFUSED || error == -EAGAIN)
		refuse_at_once(soft, error == -EAGAIN);
	else
		return error;
	return 0;
}

void soft_redial(struct timer *timer)
{
	struct soft_id *soft = container_of(timer, struct soft_id, redial);
	int error;

	handshake_destroy(&soft->connection);
	handshake_init(&soft->connection);
	error = dial(soft);
	if (error)
		handshake_report(&soft->connection, RDMA_CM_EVENT_CONNECT_ERROR, error, NULL, NULL);
}

int soft_connect(struct cm_id *id, const struct rdma_conn_param *offer)
{
	struct soft_id *soft = id->soft;
	int error = compose_request(&soft->request, id, offer);

	if (error)
		return error;
	cm_lock();
	error = soft_is_removed(soft) ? -ENODEV : loop_start();
	if (!error)
		error = dial(soft);
	cm_unlock();
	return error;
}

static int reply(struct cm_id *id, const struct rdma_conn_param *offer)
{
	struct mad message = { .kind = id_is_datagram(id) ? MAD_SIDR_REP : MAD_REP,
			       .qkey = RDMA_UDP_QKEY };
	int error = compose(&message, id, offer, 0);

	if (id->public.qp_type == IBV_QPT_XRC_RECV) {
		message.xrc_qpn = message.qpn;
		message.qpn = 0;
		message.srq = 1;
	}
	return error ? error : handshake_reply(&id->soft->connection, &message);
}

/* As in the kernel, an acceptance that fails rejects the peer. */
int soft_accept(struct cm_id *id, const struct rdma_conn_param *offer)
{
	struct soft_id *soft = id->soft;
	int error;

	cm_lock();
	error = offer ? reply(id, offer) : handshake_confirm(&soft->connection);
	if (error)
		handshake_reject(&soft->connection, REJECT_BY_PROGRAM, NULL, 0);
	else
		soft->silent = false;
	cm_unlock();
	return error;
}

int soft_reject(struct cm_id *id, uint8_t reason, const void *data, uint8_t length)
{
	int error;

	cm_lock();
	error = handshake_reject(&id->soft->connection, reason, data, length);
	cm_unlock();
	return error;
}

int soft_notify(struct cm_id *id, enum ibv_event_type event)
{
	int error = -EINVAL;

	cm_lock();
	if (event == IBV_EVENT_COMM_EST)
		error = handshake_assume_established(&id->soft->connection);
	cm_unlock();
	return error;
}

int soft_disconnect(struct cm_id *id)
{
	cm_lock();
	handshake_disconnect(&id->soft->connection);
	cm_unlock();
	return 0;
}

static int connected_attributes(const struct soft_id *soft, struct ibv_qp_attr *attributes)
{
	const struct connection *connection = &soft->connection;
	const struct mad *theirs = connection->passive ? &connection->request : &connection->reply;
	const struct mad *ours = connection->passive ? &connection->reply : &connection->request;
	/* The last message has the last word on reads. */
	bool by_us = connection->passive ? connection->state != REQ_RECEIVED
					 : connection->state == REQ_SENT;
	uint8_t served = by_us ? ours->responder_resources : theirs->initiator_depth;
	enum ibv_qp_type type = soft->id->public.qp_type;
	int mask = IBV_QP_STATE;

	if (connection->state == CLOSED || connection->state > ESTABLISHED ||
	    (connection->state == REQ_SENT && attributes->qp_state != IBV_QPS_INIT))
		return -EINVAL;
	switch (attributes->qp_state) {
	case IBV_QPS_INIT:
		attributes->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
		if (served)
			attributes->qp_access_flags |= ANSWERED_ACCESS;
		return mask | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	case IBV_QPS_RTR:
		attributes->ah_attr = soft_address_handle(soft, &soft->path.dgid);
		attributes->path_mtu = soft->path.mtu;
		attributes->dest_qp_num = handshake_remote_qpn(connection);
		attributes->rq_psn = soft->psn;
		attributes->max_dest_rd_atomic = served;
		if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV)
			mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		return mask | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	case IBV_QPS_RTS:
		attributes->sq_psn = theirs->psn;
		attributes->retry_cnt = connection->request.retry_count;
		attributes->rnr_retry = theirs->rnr_retry_count;
		attributes->max_rd_atomic =
			by_us ? ours->initiator_depth : theirs->responder_resources;
		attributes->timeout =
			soft->timeout_chosen ? soft->timeout : connection->request.ack_timeout;
		if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
			mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
		return mask | IBV_QP_SQ_PSN | (type == IBV_QPT_UC ? 0 : IBV_QP_TIMEOUT);
	default:
		return -EINVAL;
	}
}

int soft_qp_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	struct ibv_qp_attr found = { .qp_state = attributes->qp_state, .port_num = SOFT_PORT };
	int result = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	if (id_is_datagram(id)) {
		found.qkey = RDMA_UDP_QKEY;
		result |= IBV_QP_QKEY;
	} else if (id->stage < STAGE_CONNECTING) {
		result |= IBV_QP_ACCESS_FLAGS;
	} else {
		cm_lock();
		result = connected_attributes(id->soft, &found);
		cm_unlock();
	}
	if (result < 0 || (unsigned int)found.qp_state > IBV_QPS_ERR)
		return -EINVAL;
	/* An older program's struct ends before rate_limit. */
	memcpy(attributes, &found, offsetof(struct ibv_qp_attr, rate_limit));
	*mask = result;
	return 0;
}
