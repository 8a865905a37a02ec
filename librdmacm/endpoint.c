/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints: synchronous ids that come with their addresses and their QP. */
#include <rdma/rdma_verbs.h>

#include "librdmacm/cm.h"

#define RESOLVE_TIMEOUT_MS 2000

static void *memdup(const void *bytes, size_t size)
{
	void *copy = malloc(size);

	return copy ? memcpy(copy, bytes, size) : NULL;
}

static int make_passive(struct cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
			const struct ibv_qp_init_attr *attributes)
{
	int error = cm_bind_addr(id, info->ai_src_addr);

	if (error)
		return error;
	if (pd)
		id->public.pd = pd;
	if (!attributes)
		return 0;
	id->request_qp = memdup(attributes, sizeof(*attributes));
	if (!id->request_qp)
		return cm_fail_action(-ENOMEM, "allocate the endpoint");
	id->request_qp->qp_type = id->public.qp_type;
	return 0;
}

static int find_route(struct cm_id *id, const struct rdma_addrinfo *info)
{
	int error;

	if (!info->ai_route_len)
		return cm_resolve_route(id, RESOLVE_TIMEOUT_MS);
	error = cm_id_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, info->ai_route,
				 info->ai_route_len);
	return error ?: cm_complete(id);
}

static int make_active(struct cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
		       struct ibv_qp_init_attr *attributes)
{
	int error = cm_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, RESOLVE_TIMEOUT_MS);

	error = error ?: find_route(id, info);
	if (error)
		return error;
	if (info->ai_connect && info->ai_connect_len) {
		id->connect_data = memdup(info->ai_connect, info->ai_connect_len);
		if (!id->connect_data)
			return cm_fail_action(-ENOMEM, "allocate the endpoint");
		id->connect_data_length = info->ai_connect_len;
	}
	if (!attributes)
		return 0;
	attributes->qp_type = id->public.qp_type;
	return cm_qp_create(id, pd, attributes);
}

static void abandon_endpoint(void *id)
{
	cm_id_destroy(id);
}

/* A thread that is cancelled while it waits for an address or a route leaves no id behind. */
static NOINLINE int make_active_or_abandon(struct cm_id *id, const struct rdma_addrinfo *info,
					   struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	int error;

	pthread_cleanup_push(abandon_endpoint, id);
	error = make_active(id, info, pd, attributes);
	pthread_cleanup_pop(0);
	return error;
}

static int create_endpoint(struct rdma_cm_id **result, const struct rdma_addrinfo *info,
			   struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	struct rdma_cm_id *id;
	int error;

	if (!result || !info)
		return cm_fail(EINVAL, "%s is NULL", result ? "res" : "the place for the id");
	error = cm_id_create(NULL, &id, NULL, info->ai_port_space, info->ai_qp_type ?: IBV_QPT_RC);
	if (error)
		return error;
	error = info->ai_flags & RAI_PASSIVE
			? make_passive(to_id(id), info, pd, attributes)
			: make_active_or_abandon(to_id(id), info, pd, attributes);
	if (error)
		cm_id_destroy(to_id(id));
	else
		*result = id;
	return error;
}

int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
		   struct ibv_qp_init_attr *qp_init_attr)
{
	cm_enter(__func__);
	return cm_result(create_endpoint(id, res, pd, qp_init_attr));
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
	if (!id)
		return;
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

/* So that the listener can be destroyed while the new id still holds its event. */
static struct rdma_cm_id *move_request_event(struct cm_id *listener)
{
	struct cm_event *event = to_event(listener->public.event);
	struct cm_id *id = to_id(event->public.id);

	listener->public.event = NULL;
	id->public.event = &event->public;
	cm_lock();
	list_remove(&event->owner_node);
	list_append(&id->unacked, &event->owner_node);
	event->owner = id;
	cm_unlock();
	return &id->public;
}

static int get_request(struct cm_id *listener, struct rdma_cm_id **result)
{
	struct rdma_cm_id *id;
	int error;

	if (!result)
		return cm_fail(EINVAL, "the place for the id is NULL");
	if (!listener->synchronous)
		return cm_fail(EINVAL, "the id has a channel: use rdma_get_cm_event()");
	if (listener->state != ID_LISTENING)
		return cm_id_wrong_state(listener, "a listening id");
	error = cm_complete(listener);
	if (error)
		return error;
	if (listener->public.event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return cm_fail(EINVAL, "%s came in place of a request",
			       rdma_event_str(listener->public.event->event));
	id = move_request_event(listener);
	if (listener->request_qp) {
		struct ibv_qp_init_attr attributes = *listener->request_qp;

		error = cm_qp_create(to_id(id), listener->public.pd, &attributes);
	}
	if (error)
		cm_id_destroy(to_id(id));
	else
		*result = id;
	return error;
}

int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	return cm_result(cm_enter_id(__func__, listen) ?: get_request(to_id(listen), id));
}
