/* SPDX-License-Identifier: BSD-2-Clause */
/* The software back end's listeners: the links that each hears, and which one a request is for. */
#include "librdmacm/soft/interfaces.h"
#include "librdmacm/soft/soft.h"

#define MAX_BACKLOG 1024

#define ONLY_THIS_HOST "librdmacm: only this host can connect to %s: %s"

static struct hash listeners; /* by service ID */
/* Those that began while no interface was up, and have not opened the UDP port. */
static struct list awaiting_network = LIST_INIT(awaiting_network);

void soft_listeners_after_fork(void)
{
	listeners = (struct hash){ 0 };
	list_remove(&awaiting_network);
}

/*
 * Without the network, the listener is still of use to this host. Users are told unasked, unless
 * they have turned it off, or the listener is a kernel device's as well.
 */
static void listen_on_roce(struct soft_id *soft)
{
	int error = roce_link.listen(soft->port, &soft->local, &soft->roce_listener);
	const char *cause = error == -ENOMEM ? "out of memory" : anyverbs_last_error();
	struct address_text address = address_text(&soft->local.address);

	if (!error)
		return;
	if (error == -ENETUNREACH || soft->id->backends != cm_backend_bit(&soft_backend))
		anyverbs_log(ANYVERBS_LOG_WARN, ONLY_THIS_HOST, address.text, cause);
	else
		anyverbs_log_unasked(ONLY_THIS_HOST, address.text, cause);
}

static void stop_awaiting_network(struct soft_id *soft)
{
	list_remove(&soft->awaiting_node);
	if (list_empty(&awaiting_network))
		interfaces_watch(NULL);
}

static void on_interface_change(void)
{
	struct soft_id *soft;

	if (!interfaces_have_network())
		return;
	cm_unlock();
	soft_devices_open();
	cm_lock();
	while ((soft = list_first(&awaiting_network, struct soft_id, awaiting_node))) {
		stop_awaiting_network(soft);
		listen_on_roce(soft);
	}
}

void soft_close_listeners(struct soft_id *soft)
{
	hash_remove(&listeners, &soft->listener_node);
	stop_awaiting_network(soft);
	if (soft->unix_listener)
		unix_link.unlisten(soft->unix_listener);
	if (soft->roce_listener)
		roce_link.unlisten(soft->roce_listener);
	soft->unix_listener = soft->roce_listener = NULL;
}

int soft_listen(struct cm_id *id, int backlog)
{
	struct soft_id *soft = to_soft(id);
	bool local = address_is_loopback(&soft->local.address);
	bool over_roce = !local && interfaces_have_network();
	int error;

	/* A wildcard has not needed the devices so far. listen_on_roce() reports a failure. */
	if (over_roce && !soft->port)
		soft_devices_open();
	cm_lock();
	error = soft_is_removed(soft) ? -ENODEV : loop_start();
	if (!error)
		error = port_space_listen(&soft->bind_lock, &soft->local);
	if (!error && over_roce)
		listen_on_roce(soft);
	/* Last, so that whoever sees the socket's name knows that every host can connect. */
	if (!error)
		error = unix_link.listen(soft->port, &soft->local, &soft->unix_listener);
	if (error) {
		soft_close_listeners(soft);
	} else {
		soft->backlog_left = backlog > 0 ? min(backlog, MAX_BACKLOG) : MAX_BACKLOG;
		hash_add(&listeners, &soft->listener_node,
			 service_id(soft->local.space, &soft->local.address));
	}
	if (!error && !local && !over_roce) {
		list_append(&awaiting_network, &soft->awaiting_node);
		interfaces_watch(on_interface_change);
		/* One may have come up before the watch began. */
		on_interface_change();
	}
	cm_unlock();
	return error;
}

void soft_unlisten(struct cm_id *id)
{
	cm_lock();
	soft_close_listeners(to_soft(id));
	cm_unlock();
}

void soft_request_dequeued(struct cm_id *listener)
{
	to_soft(listener)->backlog_left++;
}

/* The type of QP that can answer @request, or 0. */
static enum ibv_qp_type passive_qp_type(const struct mad *request)
{
	if (request->kind == MAD_SIDR_REQ)
		return IBV_QPT_UD;
	if (request->transport == TRANSPORT_EXTENDED)
		return request->extended_transport == EXTENDED_XRC ? IBV_QPT_XRC_RECV : 0;
	if (request->transport == TRANSPORT_UC)
		return IBV_QPT_UC;
	return request->transport == TRANSPORT_RC ? IBV_QPT_RC : 0;
}

struct soft_id *soft_find_listener(const struct mad *request, const union address *destination,
				   uint32_t *rej_reason)
{
	struct soft_id *listener;

	*rej_reason = REJ_INVALID_SERVICE_ID;
	hash_for_each(listener, &listeners, request->service_id, listener_node)
	{
		*rej_reason = REJ_CONSUMER_DEFINED;
		if (service_matches(&listener->local, destination))
			break;
	}
	if (!listener || listener->id->public.qp_type != passive_qp_type(request))
		return NULL;
	if (request->kind == MAD_REQ &&
	    (request->mtu < IBV_MTU_256 || request->mtu > IBV_MTU_4096)) {
		*rej_reason = REJ_INVALID_MTU;
		return NULL;
	}
	*rej_reason = 0;
	return listener->backlog_left ? listener : NULL;
}
