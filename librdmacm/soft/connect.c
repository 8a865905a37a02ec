/* SPDX-License-Identifier: BSD-2-Clause */
/* Between the software back end's ids and the handshake: calls become MADs, and MADs events. */
#include "librdmacm/soft/soft.h"

#define MAX_RETRIES 7
#define PERMISSIVE_LIDS 0xffffffff
#define QPN_MASK 0xffffff

/* Between two tries of a request that finds no listener. */
#define MAX_PAUSE_MS 32

/* The operations that take up responder resources. */
#define RD_ATOMIC_ACCESS                                                               \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_FLUSH_GLOBAL | \
	 IBV_ACCESS_FLUSH_PERSISTENT)

void soft_after_fork(void)
{
	soft_listeners_after_fork();
	unix_link.after_fork();
	roce_link.after_fork();
	port_space_after_fork();
	soft_devices_after_fork();
}

void soft_id_shutdown(struct soft_id *soft)
{
	list_remove(&soft->device_node);
	timer_cancel(&soft->retry_timer);
	soft_close_listeners(soft);
	/* The port goes first, so that it is free by the time that the peer is told. */
	port_space_release(&soft->bind_lock);
	handshake_destroy(&soft->connection);
}

/* Puts what @message says into @event, as the receiver sees it. */
static void event_from_mad(struct cm_event *event, const struct soft_id *soft,
			   const struct mad *message)
{
	bool request = message->kind == MAD_REQ || message->kind == MAD_SIDR_REQ;
	size_t skipped = request ? MAD_IP_HEADER_SIZE : 0;
	struct rdma_conn_param *conn = &event->public.param.conn;
	struct rdma_ud_param *ud = &event->public.param.ud;

	/* Both forms of the parameters start with the private data. */
	conn->private_data_len = mad_private_size(message->kind) - skipped;
	conn->private_data = memcpy(event->private_data, message->private_data + skipped,
				    conn->private_data_len);
	if (message->kind == MAD_SIDR_REP && message->status == SIDR_SUCCESS) {
		ud->ah_attr = soft_ah_attr(soft, &soft->path.dgid);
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

struct connection *handshake_new_request(const struct mad *request, uint32_t *rej_reason)
{
	union address source, destination;
	struct soft_id *listener, *soft;
	struct cm_event *event;

	*rej_reason = REJ_CONSUMER_DEFINED;
	if (!mad_get_addresses(request, &source, &destination))
		return NULL;
	listener = soft_find_listener(request, &destination, rej_reason);
	if (!listener)
		return NULL;
	event = cm_request_new(listener->id, &soft_backend);
	if (!event) {
		*rej_reason = REJ_NO_RESOURCES;
		return NULL;
	}
	soft = soft_id_init(to_id(event->public.id));
	soft->local.address = destination;
	soft->remote = source;
	soft->silent = true;
	/* The path's GIDs come from the addresses, which are checked, and not from the request. */
	if (request->kind == MAD_REQ) {
		soft->tos = request->traffic_class;
		soft_fill_path(soft, request->mtu, request->flow_label);
		soft->path.hop_limit = request->hop_limit ?: SOFT_HOP_LIMIT;
		soft->path.packet_life_time = request->ack_timeout - (request->ack_timeout > 0);
	}
	listener->backlog_left--;
	event_from_mad(event, soft, request);
	cm_event_post(event);
	return &soft->connection;
}

/*
 * Many programs announce a port just before they listen on it. A card's slow set-up of the client
 * hides that race, and here some time takes its place. False once that is over.
 */
static bool schedule_retry(struct soft_id *soft)
{
	unsigned int pause_ms = min(soft->waited_ms + 1, MAX_PAUSE_MS);

	if (soft->waited_ms >= AWAIT_LISTENER_MS)
		return false;
	soft->waited_ms += pause_ms;
	timer_set(&soft->retry_timer, pause_ms);
	return true;
}

/* Whether @message answers our request, and says that nobody listens. */
static bool found_no_listener(const struct connection *connection, const struct mad *message)
{
	if (!message || connection->passive || connection->remote_comm_id)
		return false;
	return (message->kind == MAD_REJ && message->status == REJ_INVALID_SERVICE_ID) ||
	       (message->kind == MAD_SIDR_REP && message->status == SIDR_UNSUPPORTED);
}

void handshake_report(struct connection *connection, enum rdma_cm_event_type type, int status,
		      const struct mad *message, const char *cause)
{
	struct soft_id *soft = container_of(connection, struct soft_id, connection);
	struct cm_event *event;

	if (soft->silent || (found_no_listener(connection, message) && schedule_retry(soft)))
		return;
	/* The peer has our reply, so another process's answer to a late request is ignored. */
	if (type == RDMA_CM_EVENT_ESTABLISHED && connection->passive)
		port_space_release(&soft->bind_lock);
	event = cm_event_new(soft->id, type, status);
	if (!event) {
		anyverbs_log(ANYVERBS_LOG_WARN, "librdmacm: %s is lost: out of memory",
			     rdma_event_str(type));
		return;
	}
	event->cause = cause;
	if (found_no_listener(connection, message) &&
	    message->vendor_options == MAD_LISTENER_IS_LOCAL)
		event->cause =
			"the listener hears only its own host: another user's programs hold UDP "
			"port 4791 there, or it runs with ANYVERBS_NET=off";
	if (message)
		event_from_mad(event, soft, message);
	cm_event_post(event);
}

/*
 * A round trip and the responder's delay, which are both exponents. As in Linux, their sum is the
 * larger, doubled if the smaller is at least half as long.
 */
static uint8_t ack_timeout(int ack_delay, int packet_life_time)
{
	int round_trip = packet_life_time + 1;

	return min(max(round_trip, ack_delay) + (abs(round_trip - ack_delay) <= 1), 31);
}

/* What REQ and REP have in common, with the private data from @skipped on. */
static int fill_req_or_rep(struct mad *message, const struct cm_id *id,
			   const struct rdma_conn_param *param, size_t skipped)
{
	if (skipped + param->private_data_len > mad_private_size(message->kind))
		return -EINVAL;
	if (param->private_data_len)
		memcpy(message->private_data + skipped, param->private_data,
		       param->private_data_len);
	message->guid = be64toh(id->device->guid);
	message->qpn = param->qp_num & QPN_MASK;
	message->psn = to_soft(id)->psn;
	message->responder_resources = param->responder_resources;
	message->initiator_depth = param->initiator_depth;
	message->flow_control = param->flow_control;
	message->rnr_retry_count = min(param->rnr_retry_count, MAX_RETRIES);
	message->srq = param->srq != 0;
	message->vendor = id->local_ece.vendor_id;
	message->vendor_options = id->local_ece.options;
	return 0;
}

static int build_request(struct mad *request, const struct cm_id *id,
			 const struct rdma_conn_param *param)
{
	const struct soft_id *soft = to_soft(id);
	const struct ibv_sa_path_rec *path = &soft->path;

	*request = (struct mad){
		.kind = id_is_datagram(id) ? MAD_SIDR_REQ : MAD_REQ,
		.retry_count = min(param->retry_count, MAX_RETRIES),
		.pkey = soft->port->pkey,
		.mtu = path->mtu,
		.lids = PERMISSIVE_LIDS,
		.local_gid = path->sgid,
		.remote_gid = path->dgid,
		.flow_label = ntohl(path->flow_label),
		.traffic_class = path->traffic_class,
		.hop_limit = path->hop_limit,
		.ack_timeout = ack_timeout(soft->port->ack_delay, path->packet_life_time),
	};
	mad_set_addresses(request, id->public.ps, &soft->local.address, &soft->remote);
	if (!soft->routed || fill_req_or_rep(request, id, param, MAD_IP_HEADER_SIZE))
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

/* The answer of this host when the request finds no listener. */
static void reject_locally(struct soft_id *soft)
{
	bool sidr = id_is_datagram(soft->id), taken;
	struct mad answer = { .kind = sidr ? MAD_SIDR_REP : MAD_REJ };

	if (schedule_retry(soft))
		return;
	taken = port_space_has_listener(soft->local.space, address_port(&soft->remote));
	if (sidr)
		answer.status = taken ? SIDR_REJECT : SIDR_UNSUPPORTED;
	else
		answer.status = taken ? REJ_CONSUMER_DEFINED : REJ_INVALID_SERVICE_ID;
	handshake_report(&soft->connection,
			 sidr ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED, answer.status,
			 &answer,
			 taken ? "that port has a listener, but on another address" : NULL);
}

/* Sends soft->request. */
static int send_request(struct soft_id *soft)
{
	struct peer *peer;
	int error = soft->link->connect(soft->port, &soft->local, &soft->remote, &peer);

	if (!error)
		handshake_request(&soft->connection, peer, &soft->request);
	else if (error == -ECONNREFUSED)
		reject_locally(soft);
	else
		return error;
	return 0;
}

void soft_retry_connect(struct timer *timer)
{
	struct soft_id *soft = container_of(timer, struct soft_id, retry_timer);
	int error;

	handshake_destroy(&soft->connection);
	handshake_init(&soft->connection);
	error = send_request(soft);
	if (error)
		handshake_report(&soft->connection, RDMA_CM_EVENT_CONNECT_ERROR, error, NULL, NULL);
}

int soft_connect(struct cm_id *id, const struct rdma_conn_param *param)
{
	struct soft_id *soft = to_soft(id);
	int error = build_request(&soft->request, id, param);

	if (error)
		return error;
	cm_lock();
	soft->connected_at = loop_now_ns();
	error = soft_is_removed(soft) ? -ENODEV : loop_start();
	if (!error)
		error = send_request(soft);
	cm_unlock();
	return error;
}

static int send_reply(struct cm_id *id, const struct rdma_conn_param *param)
{
	struct mad message = { .kind = id_is_datagram(id) ? MAD_SIDR_REP : MAD_REP,
			       .qkey = RDMA_UDP_QKEY,
			       .ack_delay = to_soft(id)->port->ack_delay };
	int error = fill_req_or_rep(&message, id, param, 0);

	if (id->public.qp_type == IBV_QPT_XRC_RECV) {
		message.xrc_qpn = message.qpn;
		message.qpn = 0;
		message.srq = 1;
	}
	return error ? error : handshake_reply(&to_soft(id)->connection, &message);
}

/* As in the kernel, an acceptance that fails rejects the peer. */
int soft_accept(struct cm_id *id, const struct rdma_conn_param *param)
{
	struct soft_id *soft = to_soft(id);
	int error;

	cm_lock();
	error = param ? send_reply(id, param) : handshake_confirm(&soft->connection);
	if (error)
		handshake_reject(&soft->connection, REJ_CONSUMER_DEFINED, NULL, 0);
	else
		soft->silent = false;
	cm_unlock();
	return error;
}

int soft_reject(struct cm_id *id, uint8_t reason, const void *data, uint8_t length)
{
	struct soft_id *soft = to_soft(id);
	int error = 0;

	cm_lock();
	if (list_empty(&soft->retry_timer.node))
		error = handshake_reject(&soft->connection, reason, data, length);
	timer_cancel(&soft->retry_timer);
	cm_unlock();
	return error;
}

int soft_notify(struct cm_id *id, enum ibv_event_type event)
{
	int error = -EINVAL;

	cm_lock();
	if (event == IBV_EVENT_COMM_EST)
		error = handshake_assume_established(&to_soft(id)->connection);
	cm_unlock();
	return error;
}

int soft_disconnect(struct cm_id *id)
{
	cm_lock();
	handshake_disconnect(&to_soft(id)->connection);
	cm_unlock();
	return 0;
}

static int connected_attributes(const struct soft_id *soft, struct ibv_qp_attr *attributes)
{
	const struct connection *connection = &soft->connection;
	const struct mad *theirs = connection->passive ? &connection->request : &connection->reply;
	const struct mad *ours = connection->passive ? &connection->reply : &soft->request;
	/* Between two tries, the request is as good as sent. */
	enum connection_state state =
		list_empty(&soft->retry_timer.node) ? connection->state : REQ_SENT;
	/* The later of REQ and REP decides the numbers of reads. */
	bool by_us = connection->passive ? state != REQ_RECEIVED : state == REQ_SENT;
	uint8_t responder_resources = by_us ? ours->responder_resources : theirs->initiator_depth;
	enum ibv_qp_type type = soft->id->public.qp_type;
	int mask = IBV_QP_STATE;

	if (state == CLOSED || state > ESTABLISHED ||
	    (state == REQ_SENT && attributes->qp_state != IBV_QPS_INIT))
		return -EINVAL;
	switch (attributes->qp_state) {
	case IBV_QPS_INIT:
		attributes->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
		if (responder_resources)
			attributes->qp_access_flags |= RD_ATOMIC_ACCESS;
		return mask | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	case IBV_QPS_RTR:
		attributes->ah_attr = soft_ah_attr(soft, &soft->path.dgid);
		attributes->path_mtu = soft->path.mtu;
		attributes->dest_qp_num = handshake_remote_qpn(connection);
		attributes->rq_psn = soft->psn;
		attributes->max_dest_rd_atomic = responder_resources;
		if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV)
			mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		return mask | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	case IBV_QPS_RTS:
		attributes->sq_psn = theirs->psn;
		attributes->retry_cnt = connection->request.retry_count;
		attributes->rnr_retry = theirs->rnr_retry_count;
		attributes->max_rd_atomic =
			by_us ? ours->initiator_depth : theirs->responder_resources;
		if (soft->timeout_set)
			attributes->timeout = soft->timeout;
		else if (connection->passive)
			attributes->timeout = theirs->ack_timeout;
		else
			attributes->timeout =
				ack_timeout(theirs->ack_delay, soft->path.packet_life_time);
		if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
			mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
		return mask | IBV_QP_SQ_PSN | (type == IBV_QPT_UC ? 0 : IBV_QP_TIMEOUT);
	default:
		return -EINVAL;
	}
}

int soft_qp_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	struct ibv_qp_attr found = { .qp_state = attributes->qp_state,
				     .port_num = to_soft(id)->port->number };
	int result = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	if (id_is_datagram(id)) {
		found.qkey = RDMA_UDP_QKEY;
		result |= IBV_QP_QKEY;
	} else if (id->state < ID_CONNECTING) {
		result |= IBV_QP_ACCESS_FLAGS;
	} else {
		cm_lock();
		result = connected_attributes(to_soft(id), &found);
		cm_unlock();
	}
	if (result < 0 || (unsigned int)found.qp_state > IBV_QPS_ERR)
		return -EINVAL;
	/* An older program's struct ends before rate_limit. */
	memcpy(attributes, &found, offsetof(struct ibv_qp_attr, rate_limit));
	*mask = result;
	return 0;
}
