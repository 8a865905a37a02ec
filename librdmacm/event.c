/* SPDX-License-Identifier: BSD-2-Clause */
/* Events: the work that each needs before the program sees it, and what a bad one means. */
#include "librdmacm/cm.h"
#include "librdmacm/mad.h"

#define EVENT_NAME(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name

const char *rdma_event_str(enum rdma_cm_event_type event)
{
	static const char *const names[] = {
		EVENT_NAME(ADDR_RESOLVED),
		EVENT_NAME(ADDR_ERROR),
		EVENT_NAME(ROUTE_RESOLVED),
		EVENT_NAME(ROUTE_ERROR),
		EVENT_NAME(CONNECT_REQUEST),
		EVENT_NAME(CONNECT_RESPONSE),
		EVENT_NAME(CONNECT_ERROR),
		EVENT_NAME(UNREACHABLE),
		EVENT_NAME(REJECTED),
		EVENT_NAME(ESTABLISHED),
		EVENT_NAME(DISCONNECTED),
		EVENT_NAME(DEVICE_REMOVAL),
		EVENT_NAME(MULTICAST_JOIN),
		EVENT_NAME(MULTICAST_ERROR),
		EVENT_NAME(ADDR_CHANGE),
		EVENT_NAME(TIMEWAIT_EXIT),
		EVENT_NAME(ADDRINFO_RESOLVED),
		EVENT_NAME(ADDRINFO_ERROR),
		EVENT_NAME(USER),
		EVENT_NAME(INTERNAL),
	};

	return (size_t)event < ARRAY_SIZE(names) ? names[event] : "UNKNOWN EVENT";
}

static const char *rej_text(int reason)
{
	switch (reason) {
	case REJ_TIMEOUT:
		return "the peer gave up before the connection was made";
	case REJ_INVALID_SERVICE_ID:
		return "nobody listens on that port";
	case REJ_STALE_CONN:
		return "the peer has another connection to this QP number";
	case REJ_CONSUMER_DEFINED:
		return "the peer rejected the connection or closed its id, or it listens on "
		       "another address or for another type of QP";
	case REJ_VENDOR_OPTION_NOT_SUPPORTED:
		return "the peer does not support the ECE options";
	default:
		return "the peer's connection manager refused the request";
	}
}

static const char *status_text(const struct cm_event *event)
{
	int status = event->public.status;

	if (event->cause)
		return event->cause;
	if (status == -ENODEV && event->public.event == RDMA_CM_EVENT_ADDR_ERROR)
		return "no usable RDMA device is on the interface that leads there";
	if (status == -ETIMEDOUT)
		return "no answer came in time: the peer is stopped or gone, or its backlog stayed "
		       "full";
	if (status < 0)
		return strerror(-status);
	if (event->public.event == RDMA_CM_EVENT_REJECTED)
		return rej_text(status);
	return status == SIDR_UNSUPPORTED ? rej_text(REJ_INVALID_SERVICE_ID)
					  : "the service rejected the request or closed its id, "
					    "or its backlog is full";
}

/* Leaves the reason of an event that reports a failure, and returns that as a call would. */
static int event_explain(const struct cm_event *event)
{
	union address peer = address_from(rdma_get_peer_addr(event->public.id));
	int status = event->public.status;
	bool has_peer = address_size(&peer) && !address_is_wildcard(&peer);

	if (!status || event->public.event == RDMA_CM_EVENT_USER)
		return 0;
	return cm_fail(event->public.event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : abs(status),
		       "%s%s%s, status %d: %s", rdma_event_str(event->public.event),
		       has_peer ? " for " : "", has_peer ? address_text(&peer).text : "", status,
		       status_text(event));
}

static void event_set_type(struct cm_event *event, enum rdma_cm_event_type type, int error)
{
	event->public.event = type;
	event->public.status = error;
}

void cm_event_set_last_error(struct cm_event *event)
{
	size_t length = strnlen(anyverbs_last_error(), sizeof(event->private_data) - 1);

	event->public.param.conn.private_data_len = 0;
	memcpy(event->private_data, anyverbs_last_error(), length);
	event->private_data[length] = '\0';
	event->cause = (const char *)event->private_data;
}

/* For an @error whose reason this thread has just left. */
static void event_set_failed(struct cm_event *event, enum rdma_cm_event_type type, int error)
{
	event_set_type(event, type, error);
	cm_event_set_last_error(event);
}

static int prepare_request(struct cm_event *event)
{
	struct cm_id *id = to_id(event->public.id);
	int error = id->backend->query(id);

	if (error)
		return cm_fail_action(error,
				      "find a device for a connection request, so it is rejected");
	id->public.context = event->owner->public.context;
	id->remote_ece = event->ece;
	if (!id_is_datagram(id)) {
		id->responder_resources = event->public.param.conn.responder_resources;
		id->initiator_depth = event->public.param.conn.initiator_depth;
	}
	return event->owner->synchronous ? cm_id_migrate(id, NULL) : 0;
}

/* With a QP of its own, the connecting side finishes the handshake here. */
static void prepare_response(struct cm_id *id, struct cm_event *event)
{
	int error;

	id->remote_ece = event->ece;
	if (!id->public.qp)
		return;
	error = cm_qp_connect(id, NULL);
	if (error) {
		event_set_failed(event, RDMA_CM_EVENT_CONNECT_ERROR, error);
		id->backend->reject(id, REJ_CONSUMER_DEFINED, NULL, 0);
		cm_qp_stop(id);
		return;
	}
	error = id->backend->accept(id, NULL);
	event_set_type(event, error ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED,
		       error);
	if (error) {
		event->cause = "the peer went away after it had accepted";
		cm_qp_stop(id);
	}
}

static void update_route(struct cm_id *id, struct cm_event *event, enum rdma_cm_event_type failure)
{
	int error = id->backend->query(id);

	if (error)
		event_set_type(event, failure, error);
}

/* Fails if the program is not to see @event. */
static int event_prepare(struct cm_event *event)
{
	struct cm_id *id = to_id(event->public.id);
	int error;

	switch (event->public.event) {
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		return prepare_request(event);
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		update_route(id, event, RDMA_CM_EVENT_ADDR_ERROR);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		update_route(id, event, RDMA_CM_EVENT_ROUTE_ERROR);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
		if (id->state == ID_ADDR_QUERY)
			id->state = ID_BOUND;
		break;
	case RDMA_CM_EVENT_ROUTE_ERROR:
		id->state = ID_ADDR_QUERY;
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		prepare_response(id, event);
		break;
	case RDMA_CM_EVENT_REJECTED:
		cm_qp_stop(id);
		id->ended = true;
		break;
	case RDMA_CM_EVENT_UNREACHABLE:
	case RDMA_CM_EVENT_DISCONNECTED:
		id->ended = true;
		break;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
		error = cm_group_joined(event);
		if (error)
			event_set_failed(event, RDMA_CM_EVENT_MULTICAST_ERROR, error);
		break;
	case RDMA_CM_EVENT_ADDRINFO_RESOLVED:
	case RDMA_CM_EVENT_ADDRINFO_ERROR:
		error = cm_lookup_complete(event);
		if (error)
			event_set_failed(event, RDMA_CM_EVENT_ADDRINFO_ERROR, error);
		break;
	default:
		break;
	}
	return 0;
}

/* -EAGAIN and -EINTR are how a wait ends, and leave no reason. */
static int event_next(struct cm_channel *channel, struct cm_event **event)
{
	for (;;) {
		int cancel_state, error = cm_channel_get_event(channel, event);

		if (error == -EAGAIN || error == -EINTR)
			return error;
		if (error == -ESHUTDOWN)
			return cm_fail(EBADF, "the channel has been destroyed");
		if (error)
			return cm_fail_action(error, "fetch an event");
		/* An event that is lost here would never be acknowledged. */
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
		error = event_prepare(*event);
		if (error) {
			cm_id_destroy(to_id((*event)->public.id));
			cm_event_ack(&(*event)->public, NULL);
		}
		pthread_setcancelstate(cancel_state, NULL);
		if (!error)
			return 0;
	}
}

static int event_get(struct cm_channel *channel, struct rdma_cm_event **result)
{
	struct cm_event *event;
	int error;

	if (!channel || !result)
		return cm_fail(EINVAL, "the %s is NULL",
			       channel ? "place for the event" : "channel");
	error = cm_channel_check(channel) ?: event_next(channel, &event);
	if (error)
		return error;
	event_explain(event);
	*result = &event->public;
	return 0;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	cm_enter(__func__);
	return cm_result(event_get(to_channel(channel), event));
}

static int event_write(struct cm_id *id, enum rdma_cm_event_type type, int status, uint64_t arg)
{
	struct cm_event *event;
	int error;

	if (type != RDMA_CM_EVENT_USER)
		return cm_fail(EINVAL, "a program can write RDMA_CM_EVENT_USER, and not %s",
			       rdma_event_str(type));
	event = cm_event_new(id, type, status);
	if (!event)
		return cm_fail_action(-ENOMEM, "allocate the event");
	event->public.param.arg = arg;
	cm_lock();
	error = cm_event_post_or_free(event);
	cm_unlock();
	return error ? cm_fail_action(error, "make the channel readable") : 0;
}

int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			uint64_t arg)
{
	return cm_result(cm_enter_id(__func__, id) ?: event_write(to_id(id), event, status, arg));
}

void cm_drop_last_event(struct cm_id *id)
{
	if (id->synchronous && id->public.event) {
		/* The program may have acknowledged it. */
		cm_event_ack(id->public.event, id);
		id->public.event = NULL;
	}
}

int cm_complete(struct cm_id *id)
{
	struct cm_event *event;
	int error;

	cm_drop_last_event(id);
	error = event_next(to_channel(id->public.channel), &event);
	if (error == -EINTR || error == -EAGAIN)
		return cm_fail_action(error, "wait for the event");
	if (error)
		return error;
	id->public.event = &event->public;
	if (event->public.event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		return cm_fail(ENODEV, "%s; destroy the id",
			       event->cause ?: "the id's device was removed");
	return event_explain(event);
}
