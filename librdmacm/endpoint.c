/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints: synchronous ids that come with their addresses and their QP. */
#include <rdma/rdma_verbs.h>

#include "librdmacm/cm.h"

#define RESOLVE_TIMEOUT_MS 2000

static void *duplicate(const void *bytes, size_t size)
{
	void *copy = malloc(size);

	if (!copy) {
		cm_refused(-ENOMEM, "allocate the endpoint");
		return NULL;
	}
	return memcpy(copy, bytes, size);
}

static int make_passive(struct cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
			const struct ibv_qp_init_attr *attributes)
{
	if (rdma_bind_addr(&id->public, info->ai_src_addr))
		return -1;
	if (pd)
		id->public.pd = pd;
	if (!attributes)
		return 0;
	id->request_qp = duplicate(attributes, sizeof(*attributes));
	if (!id->request_qp)
		return -1;
	id->request_qp->qp_type = id->public.qp_type;
	return 0;
}

static int find_route(struct cm_id *id, const struct rdma_addrinfo *info)
{
	if (!info->ai_route_len)
		return rdma_resolve_route(&id->public, RESOLVE_TIMEOUT_MS);
	if (rdma_set_option(&id->public, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, info->ai_route,
			    info->ai_route_len))
		return -1;
	return cm_complete(id);
}

static int make_active(struct cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
		       struct ibv_qp_init_attr *attributes)
{
	if (rdma_resolve_addr(&id->public, info->ai_src_addr, info->ai_dst_addr,
			      RESOLVE_TIMEOUT_MS) ||
	    find_route(id, info))
		return -1;
	if (info->ai_connect && info->ai_connect_len) {
		id->prefix = duplicate(info->ai_connect, info->ai_connect_len);
		if (!id->prefix)
			return -1;
		id->prefix_length = info->ai_connect_len;
	}
	if (!attributes)
		return 0;
	attributes->qp_type = id->public.qp_type;
	return rdma_create_qp(&id->public, pd, attributes);
}

static int give_up(struct rdma_cm_id *id)
{
	int error = errno;

	cm_id_destroy(to_id(id));
	errno = error;
	return -1;
}

int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
		   struct ibv_qp_init_attr *qp_init_attr)
{
	struct rdma_cm_id *created;

	cm_enter(__func__);
	if (!id || !res)
		return cm_fail(EINVAL, "%s is NULL", id ? "res" : "the place for the id");
	if (cm_id_create(NULL, &created, NULL, res->ai_port_space,
			 res->ai_qp_type ? res->ai_qp_type : IBV_QPT_RC))
		return -1;
	if (res->ai_flags & RAI_PASSIVE ? make_passive(to_id(created), res, pd, qp_init_attr)
					: make_active(to_id(created), res, pd, qp_init_attr))
		return give_up(created);
	*id = created;
	return 0;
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
static struct rdma_cm_id *hand_over(struct cm_id *listener)
{
	struct cm_event *event = to_event(listener->public.event);
	struct cm_id *id = to_id(event->public.id);

	listener->public.event = NULL;
	id->public.event = &event->public;
	cm_lock();
	cm_tally_acknowledge(&listener->tally);
	id->tally.unacknowledged++;
	event->owner = id;
	cm_unlock();
	return &id->public;
}

int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	struct cm_id *listener = to_id(listen);
	struct rdma_cm_id *created;

	if (cm_enter_id(__func__, listen))
		return -1;
	if (!id)
		return cm_fail(EINVAL, "the place for the id is NULL");
	if (!listener->synchronous)
		return cm_fail(EINVAL, "the id has a channel: use rdma_get_cm_event()");
	if (listener->stage != STAGE_LISTENING)
		return cm_id_out_of_turn(listener, "a listening id");
	if (cm_complete(listener))
		return -1;
	if (listen->event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return cm_fail(EINVAL, "%s came in place of a request",
			       rdma_event_str(listen->event->event));
	created = hand_over(listener);
	if (listener->request_qp) {
		struct ibv_qp_init_attr attributes = *listener->request_qp;

		if (rdma_create_qp(created, listen->pd, &attributes))
			return give_up(created);
	}
	*id = created;
	return 0;
}
