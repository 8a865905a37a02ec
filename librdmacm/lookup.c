/* SPDX-License-Identifier: BSD-2-Clause */
/* Lookups that end in an event: the resolver on a thread, or the subnet administrator. */
#include <netdb.h>

#include "librdmacm/cm.h"
#include "util/thread.h"

struct cm_lookup {
	struct cm_id *id;	/* NULL once it is destroyed: the thread then frees the lookup */
	struct cm_event *event; /* the thread's, until it has finished */
	bool pending;		/* the event has not been fetched */
	char *node;
	char *service;
	struct rdma_addrinfo hints;
	union address source;
	union address destination;
	struct rdma_addrinfo *result;
};

static void lookup_free(struct cm_lookup *lookup)
{
	if (!lookup)
		return;
	rdma_freeaddrinfo(lookup->result);
	free(lookup->event);
	free(lookup->node);
	free(lookup->service);
	free(lookup);
}

static struct cm_lookup *lookup_new(struct cm_id *id, const char *node, const char *service,
				    const struct rdma_addrinfo *hints)
{
	struct cm_lookup *lookup = calloc(1, sizeof(*lookup));

	if (!lookup)
		return NULL;
	lookup->id = id;
	lookup->pending = true;
	lookup->node = node ? strdup(node) : NULL;
	lookup->service = service ? strdup(service) : NULL;
	if (hints) {
		lookup->hints = *hints;
		lookup->source = address_from(hints->ai_src_len ? hints->ai_src_addr : NULL);
		lookup->destination = address_from(hints->ai_dst_len ? hints->ai_dst_addr : NULL);
		lookup->hints.ai_src_addr = &lookup->source.any;
		lookup->hints.ai_dst_addr = &lookup->destination.any;
	}
	if ((!node || lookup->node) && (!service || lookup->service))
		return lookup;
	lookup_free(lookup);
	return NULL;
}

static void *lookup_thread(void *argument)
{
	struct cm_lookup *lookup = argument;
	struct cm_event *event = lookup->event;
	int eai_code, error = cm_addrinfo_resolve(lookup->node, lookup->service, &lookup->hints,
						  &lookup->result, &eai_code);

	if (error) {
		event->public.event = RDMA_CM_EVENT_ADDRINFO_ERROR;
		event->public.status = error;
		event->cause = gai_strerror(eai_code);
	}
	cm_lock();
	if (lookup->id) {
		lookup->event = NULL;
		cm_event_post(event);
	} else {
		lookup_free(lookup);
	}
	cm_unlock();
	return NULL;
}

void cm_lookup_cancel(struct cm_id *id)
{
	struct cm_lookup *lookup = id->lookup;

	if (!lookup)
		return;
	cm_lock();
	if (lookup->event)
		lookup->id = NULL;
	else
		lookup_free(lookup);
	id->lookup = NULL;
	cm_unlock();
}

static bool is_infiniband(struct ibv_context *context, uint8_t port)
{
	struct ibv_port_attr attributes;

	return context && !ibv_query_port(context, port, &attributes) &&
	       attributes.link_layer == IBV_LINK_LAYER_INFINIBAND;
}

static int lookup_start(struct cm_lookup *lookup)
{
	const struct cm_backend *backend = lookup->id->backend;
	pthread_t thread;
	int error;

	if (lookup->hints.ai_flags & RAI_SA)
		return backend->resolve_service
			       ? backend->resolve_service(lookup->id, lookup->service)
			       : -EOPNOTSUPP;
	lookup->event = cm_event_new(lookup->id, RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0);
	error = lookup->event ? -thread_start(&thread, THREAD_STACK, lookup_thread, lookup)
			      : -ENOMEM;
	if (!error)
		pthread_detach(thread);
	return error;
}

static int lookup_resolve(struct cm_id *id, const char *node, const char *service,
			  const struct rdma_addrinfo *hints)
{
	struct cm_lookup *before;
	bool synchronous;
	int error;

	error = cm_addrinfo_check(node, service, hints);
	if (error)
		return error;
	before = id->lookup;
	if (before && before->pending)
		return cm_fail(EBUSY, "the event of the id's last lookup has not been fetched");
	if (hints && (hints->ai_flags & RAI_SA) &&
	    !is_infiniband(id->public.verbs, id->public.port_num))
		return cm_fail(EINVAL, "RAI_SA needs an id that is bound to an InfiniBand port");
	synchronous = id->synchronous;
	id->lookup = lookup_new(id, node, service, hints);
	error = id->lookup ? lookup_start(id->lookup) : -ENOMEM;
	if (error) {
		lookup_free(id->lookup);
		id->lookup = before;
		return cm_fail_action(error, "start the lookup");
	}
	lookup_free(before);
	return synchronous ? cm_complete(id) : 0;
}

int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
			  const struct rdma_addrinfo *hints)
{
	int error = cm_enter_id(__func__, id);

	return cm_result(error ?: lookup_resolve(to_id(id), node, service, hints));
}

int cm_lookup_complete(struct cm_event *event)
{
	struct cm_lookup *lookup = event->owner->lookup;
	int error;

	lookup->pending = false;
	if (event->public.status || !(lookup->hints.ai_flags & RAI_SA))
		return 0;
	error = event->owner->backend->query_services(event->owner, &lookup->hints,
						      &lookup->result);
	return error ? cm_fail_action(error, "fetch the service's records") : 0;
}

static int copy_result(const struct cm_lookup *lookup, struct rdma_addrinfo **result)
{
	struct rdma_addrinfo *list = NULL;

	for (const struct rdma_addrinfo *info = lookup->result; info; info = info->ai_next) {
		union address source = address_from(info->ai_src_addr);
		union address destination = address_from(info->ai_dst_addr);

		if (cm_addrinfo_append(&list, info, &source, &destination)) {
			rdma_freeaddrinfo(list);
			return cm_fail_action(-ENOMEM, "copy the addresses");
		}
	}
	*result = list;
	return 0;
}

static int lookup_query(struct cm_id *id, struct rdma_addrinfo **info)
{
	const struct cm_lookup *lookup;

	if (!info)
		return cm_fail(EINVAL, "the place for the result is NULL");
	lookup = id->lookup;
	if (!lookup || lookup->pending || !lookup->result)
		return cm_fail(ENOENT, "the id has had no RDMA_CM_EVENT_ADDRINFO_RESOLVED");
	return copy_result(lookup, info);
}

int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info)
{
	return cm_result(cm_enter_id(__func__, id) ?: lookup_query(to_id(id), info));
}

static int lookup_on_port(struct ibv_context *context, uint8_t port, const char *service,
			  const struct rdma_addrinfo *hints, struct rdma_addrinfo **result)
{
	struct sockaddr_ib local = { .sib_family = AF_IB, .sib_pkey = htons(0xffff) };
	struct rdma_cm_id *id;
	union ibv_gid gid;
	int cancel_state, error;

	if (ibv_query_gid(context, port, 0, &gid))
		return cm_fail_verb(errno);
	error = cm_id_create(NULL, &id, NULL, RDMA_PS_IB, IBV_QPT_RC);
	if (error)
		return error;
	memcpy(&local.sib_addr, gid.raw, sizeof(gid));
	error = cm_bind_addr(to_id(id), (struct sockaddr *)&local);
	/* The wait is bounded by the kernel, and a thread cancelled in it would leave the id. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	error = error ?: lookup_resolve(to_id(id), NULL, service, hints);
	pthread_setcancelstate(cancel_state, NULL);
	error = error ?: lookup_query(to_id(id), result);
	cm_id_destroy(to_id(id));
	return error;
}

int cm_lookup_on_any_port(const char *service, const struct rdma_addrinfo *hints,
			  struct rdma_addrinfo **result)
{
	struct ibv_context **contexts;
	int count = cm_devices_open_all(&contexts), error = -ENODEV;
	bool asked = false;

	if (count < 0)
		return count;
	for (int i = 0; i < count && error; i++) {
		struct ibv_device_attr device;

		if (ibv_query_device(contexts[i], &device))
			continue;
		for (int port = 1; port <= device.phys_port_cnt && error; port++) {
			if (is_infiniband(contexts[i], port)) {
				asked = true;
				error = lookup_on_port(contexts[i], port, service, hints, result);
			}
		}
	}
	free(contexts);
	return asked ? error
		     : cm_fail(ENODEV, "RAI_SA needs an InfiniBand port, and there is none");
}
