/* SPDX-License-Identifier: BSD-2-Clause */
/* Events: the work that each needs before the program sees it, and what a bad one means. */
#include "librdmacm/cm.h"
#include "librdmacm/soft/mad.h"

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

static const char *rejection_text(int reason)
{
	switch (reason) {
	case REJECT_TIMEOUT:
		return "the peer gave up before the connection was made";
	case REJECT_NO_SERVICE:
		return "nobody listens on that port";
	case REJECT_STALE:
		return "the peer has another connection to this QP number";
	case REJECT_BY_PROGRAM:
		return "the peer rejected the connection or closed its id, or it listens on "
		       "another address or for another type of QP";
	case REJECT_VENDOR_OPTION:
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
		return rejection_text(status);
	return status == LOOKUP_NO_SERVICE ? rejection_text(REJECT_NO_SERVICE)
					   : "the service rejected the request or closed its id, "
					     "or its backlog is full";
}

/* Leaves the reason of an event that reports a failure, and returns that as a call would. */
static int explain(const struct cm_event *event)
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

static void turn_into(struct cm_event *event, enum rdma_cm_event_type type, int error)
{
	event->public.event = type;
	event->public.status = error;
}

void cm_event_blame_last_error(struct cm_event *event)
{
	size_t length = strnlen(anyverbs_last_error(), sizeof(event->private_data) - 1);

	event->public.param.conn.private_data_len = 0;
	memcpy(event->private_data, anyverbs_last_error(), length);
	event->private_data[length] = '\0';
	event->cause = (const char *)event->private_data;
}

/* turn_into(), for a failure whose reason this thread has just left. */
static void turn_into_last_error(struct cm_event *event, enum rdma_cm_event_type type)
{
	turn_into(event, type, -errno);
	cm_event_blame_last_error(event);
}

static int prepare_request(struct cm_event *event)
{
	struct cm_id *id = to_id(event->public.id);
	int error = id->backend->query(id);

	if (error)
		return cm_refused(error,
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
static void take_reply(struct cm_id *id, struct cm_event *event)
{
	int error;

	id->remote_ece = event->ece;
	if (!id->public.qp)
		return;
	if (cm_qp_connect(id, NULL)) {
		turn_into_last_error(event, RDMA_CM_EVENT_CONNECT_ERROR);
		id->backend->reject(id, REJECT_BY_PROGRAM, NULL, 0);
		cm_qp_stop(id);
		return;
	}
	error = id->backend->accept(id, NULL);
	turn_into(event, error ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED, error);
	if (error) {
		event->cause = "the peer went away after it had accepted";
		cm_qp_stop(id);
	}
}

static void update_route(struct cm_id *id, struct cm_event *event, enum rdma_cm_event_type failure)
{
	int error = id->backend->query(id);

	if (error)
		turn_into(event, failure, error);
}

/* Fails if the program is not to see @event. */
static int prepare(struct cm_event *event)
{
	struct cm_id *id = to_id(event->public.id);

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
		if (id->stage == STAGE_ADDRESS)
			id->stage = STAGE_BOUND;
		break;
	case RDMA_CM_EVENT_ROUTE_ERROR:
		id->stage = STAGE_ADDRESS;
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		take_reply(id, event);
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
		if (cm_group_joined(event))
			turn_into_last_error(event, RDMA_CM_EVENT_MULTICAST_ERROR);
		break;
	case RDMA_CM_EVENT_ADDRINFO_RESOLVED:
	case RDMA_CM_EVENT_ADDRINFO_ERROR:
		if (cm_lookup_answered(event))
			turn_into_last_error(event, RDMA_CM_EVENT_ADDRINFO_ERROR);
		break;
	default:
		break;
	}
	return 0;
}

static void acknowledge(struct cm_event *event)
{
	cm_lock();
	if (event->group)
		cm_tally_acknowledge(&event->group->tally);
	cm_tally_acknowledge(&event->owner->tally);
	cm_unlock();
	free(event);
}

static struct cm_event *next_event(struct cm_channel *channel)
{
	for (;;) {
		struct cm_event *event = cm_channel_take(channel);
		int cancel_state, hidden;

		if (!event) {
			/* These two are how a wait ends, and no failure to report. */
			if (errno != EAGAIN && errno != EINTR)
				cm_refused(-errno, "fetch an event");
			return NULL;
		}
		/* An event that is lost here would never be acknowledged. */
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
		hidden = prepare(event);
		if (hidden) {
			cm_id_destroy(to_id(event->public.id));
			acknowledge(event);
		}
		pthread_setcancelstate(cancel_state, NULL);
		if (!hidden)
			return event;
	}
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	struct cm_event *next;

	cm_enter(__func__);
	if (!channel || !event)
		return cm_fail(EINVAL, "the %s is NULL",
			       channel ? "place for the event" : "channel");
	if (to_channel(channel)->generation != cm_generation)
		return cm_fail(EACCES, "this channel belongs to the parent process; create another "
				       "after fork()");
	next = next_event(to_channel(channel));
	if (!next)
		return -1;
	explain(next);
	*event = &next->public;
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	cm_enter(__func__);
	if (!event)
		return cm_fail(EINVAL, "the event is NULL");
	acknowledge(to_event(event));
	return 0;
}

int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			uint64_t arg)
{
	struct cm_event *written;

	if (cm_enter_id(__func__, id))
		return -1;
	if (event != RDMA_CM_EVENT_USER)
		return cm_fail(EINVAL, "a program can write RDMA_CM_EVENT_USER, and not %s",
			       rdma_event_str(event));
	written = cm_event_new(to_id(id), event, status);
	if (!written)
		return cm_refused(-ENOMEM, "allocate the event");
	written->public.param.arg = arg;
	cm_lock();
	cm_event_post(written);
	cm_unlock();
	return 0;
}

void cm_drop_last_event(struct cm_id *id)
{
	if (id->synchronous && id->public.event) {
		acknowledge(to_event(id->public.event));
		id->public.event = NULL;
	}
}

int cm_complete(struct cm_id *id)
{
	struct cm_event *event;

	cm_drop_last_event(id);
	event = next_event(to_channel(id->public.channel));
	if (!event)
		return errno == EINTR || errno == EAGAIN ? cm_refused(-errno, "wait for the event")
							 : -1;
	id->public.event = &event->public;
	if (event->public.event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		return cm_fail(ENODEV, "the id's device was removed; destroy the id");
	return explain(event);
}
