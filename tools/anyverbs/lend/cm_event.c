/* SPDX-License-Identifier: BSD-2-Clause */
/* One relayed event: whether the borrower may see it, and what goes with it. */
#include "cm.h"

#include <rdma/rdma_cma.h>

/* Returns false if the borrower is not to see @event. */
static bool screen(struct relay_channel *channel, struct ucma_event *event)
{
	struct relay_id *id;

	switch (event->event) {
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		/* To destroy its id is to reject a request. A wildcard listens on every device. */
		id = relay_id_add(channel, NULL, event->id);
		if (id && relay_id_device(id) != ON_LENT_DEVICE) {
			relay_id_destroy(id);
			return false;
		}
		return id;
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		id = relay_id_find(channel, false, event->id);
		if (id && relay_id_device(id) != ON_LENT_DEVICE) {
			event->event = RDMA_CM_EVENT_ADDR_ERROR;
			event->status = -ENODEV;
		}
		return true;
	case RDMA_CM_EVENT_ESTABLISHED:
		id = relay_id_find(channel, false, event->id);
		if (id)
			id->connected = true;
		return true;
	default:
		return true;
	}
}

static void add_route(struct lend_cm_snapshot *snapshot, const struct relay_channel *channel,
		      uint32_t handle)
{
	struct ucma_route route;

	_Static_assert(sizeof(route) == sizeof(snapshot->route), "a new version of the protocol");
	snapshot->has_route = !ucma_query_route(channel, handle, &route);
	memcpy(snapshot->route, &route, sizeof(route));
}

static void add_qp_attr(struct lend_cm_snapshot *snapshot, const struct relay_channel *channel,
			uint32_t handle, enum ibv_qp_state last)
{
	for (unsigned int i = 0; IBV_QPS_INIT + i <= last; i++) {
		struct ib_uverbs_qp_attr *attr = &snapshot->qp_attr[i];
		struct rdma_ucm_init_qp_attr body = { (uintptr_t)attr, handle, IBV_QPS_INIT + i };

		if (!ucma_write(channel, RDMA_USER_CM_CMD_INIT_QP_ATTR, &body, sizeof(body),
				sizeof(*attr)))
			snapshot->qp_states |= 1U << i;
	}
}

static void take_snapshot(struct lend_cm_snapshot *snapshot, const struct relay_channel *channel,
			  const struct ucma_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		/* No attributes yet: to ask fixes the Q_Key of an id that may join a group. */
		add_route(snapshot, channel, event->id);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		add_route(snapshot, channel, event->id);
		add_qp_attr(snapshot, channel, event->id, IBV_QPS_INIT);
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		add_route(snapshot, channel, event->id);
		add_qp_attr(snapshot, channel, event->id, IBV_QPS_RTS);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		add_qp_attr(snapshot, channel, event->id, IBV_QPS_RTS);
		break;
	default:
		break;
	}
}

void relay_event(struct relay_channel *channel)
{
	struct lend_cm_event message = { 0 };
	struct ucma_event event = { 0 };
	struct rdma_ucm_get_event body = { (uintptr_t)&event };

	_Static_assert(sizeof(event) == sizeof(message.event), "a new version of the protocol");
	if (ucma_write(channel, RDMA_USER_CM_CMD_GET_EVENT, &body, sizeof(body), sizeof(event)) ||
	    !screen(channel, &event))
		return;
	memcpy(message.event, &event, sizeof(event));
	take_snapshot(&message.snapshot, channel, &event);
	unix_send(channel->events, &message, sizeof(message), NULL, 0, MSG_DONTWAIT);
}
