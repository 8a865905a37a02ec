/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of an id: creation, options, migration and destruction. */
#include "librdmacm/cm.h"

/* The caller counts the id among the users of @channel. */
static struct cm_id *id_new(struct cm_channel *channel, enum rdma_port_space space,
			    enum ibv_qp_type type)
{
	struct cm_id *id = calloc(1, sizeof(*id));

	if (id) {
		id->public.channel = &channel->public;
		id->public.ps = space;
		id->public.qp_type = type;
		id->generation = cm_generation;
		list_init(&id->queued);
		list_init(&id->unacked);
		list_init(&id->groups);
	}
	return id;
}

static void set_backends(struct cm_id *id, unsigned int backends)
{
	id->backends = backends;
	id->backend = cm_backend_last(backends);
}

struct cm_event *cm_request_new(struct cm_id *listener, const struct cm_backend *backend)
{
	struct cm_channel *channel = to_channel(listener->public.channel);
	struct cm_id *id = id_new(channel, listener->public.ps, listener->public.qp_type);
	struct cm_event *event = cm_event_new(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	void *priv = calloc(1, backend->id_size);

	if (!id || !event || !priv) {
		free(id);
		free(event);
		free(priv);
		return NULL;
	}
	channel->users++;
	set_backends(id, cm_backend_bit(backend));
	id->priv[backend->index] = priv;
	id->state = ID_REQ_RECEIVED;
	event->public.id = &id->public;
	event->public.listen_id = &listener->public;
	return event;
}

static int add_backends(struct cm_id *id, const struct cm_channel *channel)
{
	const struct cm_backend *backend;

	for_each_backend(backend, channel->backends) {
		int error;

		id->priv[backend->index] = calloc(1, backend->id_size);
		error = id->priv[backend->index] ? backend->create_id(id) : -ENOMEM;
		/* After setuid() the kernel refuses it, which matters only if it has devices. */
		if (error == -EACCES && !(channel->with_devices & cm_backend_bit(backend)))
			continue;
		if (error)
			return error;
		set_backends(id, id->backends | cm_backend_bit(backend));
	}
	return 0;
}

/* Counts one more user of *@channel, or puts a new channel in place of NULL. */
static int hold_channel(struct cm_channel **channel)
{
	int error;

	if (!*channel)
		return cm_channel_create(channel);
	error = cm_channel_check(*channel);
	if (error)
		return error;
	cm_lock();
	(*channel)->users++;
	cm_unlock();
	return 0;
}

int cm_id_create(struct rdma_event_channel *channel, struct rdma_cm_id **result, void *context,
		 enum rdma_port_space space, enum ibv_qp_type type)
{
	struct cm_channel *held = to_channel(channel);
	struct cm_id *id;
	int error;

	if (!result)
		return cm_fail(EINVAL, "the place for the id is NULL");
	if (space == RDMA_PS_UDP || space == RDMA_PS_IPOIB)
		type = IBV_QPT_UD;
	else if (space == RDMA_PS_TCP)
		type = IBV_QPT_RC;
	else if (space != RDMA_PS_IB)
		return cm_fail(EINVAL, "%#x is none of the RDMA_PS_* port spaces", space);
	error = hold_channel(&held);
	if (error)
		return error;
	id = id_new(held, space, type);
	if (!id) {
		cm_channel_release(held);
		return cm_fail_action(-ENOMEM, "allocate an id");
	}
	id->public.context = context;
	id->synchronous = !channel;
	error = add_backends(id, held);
	if (error) {
		cm_id_destroy(id);
		return cm_fail_action(error, "create an id");
	}
	*result = &id->public;
	return 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space ps)
{
	cm_enter(__func__);
	return cm_result(cm_id_create(channel, id, context, ps, IBV_QPT_RC));
}

void cm_id_choose(struct cm_id *id, const struct cm_backend *backend)
{
	const struct cm_backend *other;

	for_each_backend(other, id->backends & ~cm_backend_bit(backend)) {
		other->destroy_id(id);
		free(id->priv[other->index]);
		id->priv[other->index] = NULL;
	}
	set_backends(id, cm_backend_bit(backend));
}

/* Never looks at the QP: programs destroy that with ibv_destroy_qp(), and leave the pointer. */
void cm_id_destroy(struct cm_id *id)
{
	const struct cm_backend *backend;

	cm_drop_last_event(id);
	/* A child frees its copy, and the connection remains the parent's. */
	if (id->generation == cm_generation) {
		cm_await_acks(id, NULL, &id->closing);
		for_each_backend(backend, id->backends)
			backend->destroy_id(id);
	}
	/* In a child, events may be left that point to the list. */
	cm_lock();
	list_remove(&id->unacked);
	cm_unlock();
	cm_lookup_cancel(id);
	cm_channel_purge(id, NULL);
	cm_groups_free(id);
	cm_channel_release(to_channel(id->public.channel));
	for (int i = 0; i < CM_BACKENDS; i++)
		free(id->priv[i]);
	free(id->request_qp);
	free(id->connect_data);
	free(id);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	cm_enter(__func__);
	if (!id)
		return cm_result(cm_fail(EINVAL, "the id is NULL"));
	cm_id_destroy(to_id(id));
	return 0;
}

int cm_id_migrate(struct cm_id *id, struct cm_channel *channel)
{
	struct cm_channel *held = channel;
	int error = hold_channel(&held);

	if (error)
		return error;
	error = cm_channel_move_id(held, id);
	cm_channel_release(held);
	if (error)
		return cm_fail_action(error, "move the id");
	cm_drop_last_event(id);
	id->synchronous = !channel;
	return 0;
}

static int migrate_when_acked(struct cm_id *id, struct rdma_event_channel *channel)
{
	if (id->synchronous && !channel)
		return cm_fail(EINVAL, "the id is synchronous already");
	if (!id->synchronous)
		cm_await_acks(id, NULL, NULL);
	return cm_id_migrate(id, to_channel(channel));
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	return cm_result(cm_enter_id(__func__, id) ?: migrate_when_acked(to_id(id), channel));
}

int cm_id_wrong_state(const struct cm_id *id, const char *needs)
{
	static const char *const states[] = {
		[ID_IDLE] = "has no address yet",
		[ID_BOUND] = "is bound to a local address",
		[ID_LISTENING] = "is listening",
		[ID_ADDR_QUERY] = "has been given to rdma_resolve_addr()",
		[ID_ROUTE_QUERY] = "has been given to rdma_resolve_route()",
		[ID_CONNECTING] = "has been given to rdma_connect()",
		[ID_REQ_RECEIVED] = "came with a connection request",
	};

	return cm_fail(EINVAL, "this needs %s, and the id %s", needs, states[id->state]);
}

int cm_id_change_state(struct cm_id *id, enum cm_id_state from, enum cm_id_state to,
		       const char *needs)
{
	if (id->state != from)
		return cm_id_wrong_state(id, needs);
	id->state = to;
	return 0;
}

int cm_id_need_device(const struct cm_id *id)
{
	if (id->device)
		return 0;
	return cm_fail(EINVAL, "the id has no device yet: bind it to a device's own address, or "
			       "fetch its RDMA_CM_EVENT_ADDR_RESOLVED");
}

static int check_id_option(const struct cm_id *id, int name, const void *value, size_t size)
{
	bool byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
	size_t wanted = byte ? sizeof(uint8_t) : sizeof(int);
	enum ibv_qp_type type = id->public.qp_type;

	/* A newer kernel may know more. */
	if (name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return 0;
	if (size != wanted)
		return cm_fail(EINVAL, "option %d takes %zu bytes, and not %zu", name, wanted,
			       size);
	if (name == RDMA_OPTION_ID_ACK_TIMEOUT && type != IBV_QPT_RC && type != IBV_QPT_XRC_SEND)
		return cm_fail(EINVAL, "RDMA_OPTION_ID_ACK_TIMEOUT is for reliable connections");
	if (name == RDMA_OPTION_ID_AFONLY && id->state > ID_BOUND)
		return cm_id_wrong_state(id, "an id that is at most bound");
	if (name == RDMA_OPTION_ID_REUSEADDR && id->state != ID_IDLE &&
	    (id->state == ID_LISTENING || !memcmp(value, &(int){ 0 }, sizeof(int))))
		return cm_id_wrong_state(id, "an id that is not bound");
	return 0;
}

int cm_id_set_option(struct cm_id *id, int level, int name, const void *value, size_t size)
{
	bool path = level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH;
	const struct cm_backend *backend;
	int error = 0;

	if (!value && size)
		return cm_fail(EFAULT, "the value is NULL");
	if (level == RDMA_OPTION_ID)
		error = check_id_option(id, name, value, size);
	else if (path)
		error = cm_id_change_state(id, ID_ADDR_QUERY, ID_ROUTE_QUERY, "a resolved address");
	if (error)
		return error;
	for_each_backend(backend, id->backends)
		error = error ?: backend->set_option(id, level, name, value, size);
	if (!error)
		return 0;
	if (path)
		id->state = ID_ADDR_QUERY;
	if (error == -ENOSYS)
		return cm_fail(ENOSYS, "level %d has no option %d", level, name);
	if (path && error == -EINVAL)
		return cm_fail(EINVAL, "the value must be whole struct ibv_path_data, one of them "
				       "flagged as GMP, primary and bidirectional");
	return cm_fail_action(error, "set the option");
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	int error = cm_enter_id(__func__, id);

	return cm_result(error ?: cm_id_set_option(to_id(id), level, optname, optval, optlen));
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	union address address = address_from(rdma_get_local_addr(id));

	return htons(address_port(&address));
}

__be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	union address address = address_from(rdma_get_peer_addr(id));

	return htons(address_port(&address));
}
