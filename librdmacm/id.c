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
		list_init(&id->groups);
	}
	return id;
}

struct cm_event *cm_request_new(struct cm_id *listener, const struct cm_backend *backend)
{
	struct cm_channel *channel = to_channel(listener->public.channel);
	struct cm_id *id = id_new(channel, listener->public.ps, listener->public.qp_type);
	struct cm_event *event = cm_event_new(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

	if (!id || !event) {
		free(id);
		free(event);
		return NULL;
	}
	channel->users++;
	id->backend = backend;
	id->stage = STAGE_REQUESTED;
	event->public.id = &id->public;
	event->public.listen_id = &listener->public;
	return event;
}

static int open_backend(struct cm_id *id, const struct cm_backend *backend)
{
	int error = backend->open(id);

	if (!error) {
		id->second = id->backend;
		id->backend = backend;
	}
	return error;
}

/* Returns @channel with one more user, or a new one in place of NULL. */
static struct cm_channel *hold_channel(struct cm_channel *channel)
{
	if (!channel)
		return cm_channel_create();
	if (channel->generation != cm_generation) {
		cm_fail(EACCES, "this channel belongs to the parent process; create another after "
				"fork()");
		return NULL;
	}
	cm_lock();
	channel->users++;
	cm_unlock();
	return channel;
}

int cm_id_create(struct rdma_event_channel *channel, struct rdma_cm_id **result, void *context,
		 enum rdma_port_space space, enum ibv_qp_type type)
{
	struct cm_channel *held;
	struct cm_id *id;
	int error = 0;

	if (!result)
		return cm_fail(EINVAL, "the place for the id is NULL");
	if (space == RDMA_PS_UDP || space == RDMA_PS_IPOIB)
		type = IBV_QPT_UD;
	else if (space == RDMA_PS_TCP)
		type = IBV_QPT_RC;
	else if (space != RDMA_PS_IB)
		return cm_fail(EINVAL, "%#x is none of the RDMA_PS_* port spaces", space);
	held = hold_channel(to_channel(channel));
	if (!held)
		return -1;
	id = id_new(held, space, type);
	if (!id) {
		cm_channel_release(held);
		return cm_refused(-ENOMEM, "allocate an id");
	}
	id->public.context = context;
	id->synchronous = !channel;
	if (held->kernel >= 0)
		error = open_backend(id, &kernel_backend);
	if (!error && held->software)
		error = open_backend(id, &soft_backend);
	if (error) {
		cm_id_destroy(id);
		return cm_refused(error, "create an id");
	}
	*result = &id->public;
	return 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space ps)
{
	cm_enter(__func__);
	return cm_id_create(channel, id, context, ps, IBV_QPT_RC);
}

void cm_id_choose(struct cm_id *id, const struct cm_backend *backend)
{
	if (!id->second)
		return;
	(id->backend == backend ? id->second : id->backend)->close(id);
	id->backend = backend;
	id->second = NULL;
}

/* Never looks at the QP: programs destroy that with ibv_destroy_qp(), and leave the pointer. */
void cm_id_destroy(struct cm_id *id)
{
	cm_drop_last_event(id);
	/* A child frees its copy, and the connection remains the parent's. */
	if (id->generation == cm_generation) {
		cm_lock();
		cm_tally_close(&id->tally, "id", id);
		cm_unlock();
		if (id->backend)
			id->backend->close(id);
		if (id->second)
			id->second->close(id);
	} else {
		free(id->soft);
	}
	cm_lookup_abandon(id);
	cm_channel_purge(id, NULL);
	cm_groups_free(id);
	cm_channel_release(to_channel(id->public.channel));
	free(id->request_qp);
	free(id->prefix);
	free(id);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	cm_enter(__func__);
	if (!id)
		return cm_fail(EINVAL, "the id is NULL");
	cm_id_destroy(to_id(id));
	return 0;
}

int cm_id_migrate(struct cm_id *id, struct cm_channel *channel)
{
	struct cm_channel *held = hold_channel(channel);
	int error;

	if (!held)
		return -1;
	error = cm_channel_adopt(held, id);
	cm_channel_release(held);
	if (error)
		return cm_refused(error, "move the id");
	cm_drop_last_event(id);
	id->synchronous = !channel;
	return 0;
}

int rdma_migrate_id(struct rdma_cm_id *public, struct rdma_event_channel *channel)
{
	struct cm_id *id = to_id(public);

	if (cm_enter_id(__func__, public))
		return -1;
	if (id->synchronous && !channel)
		return cm_fail(EINVAL, "the id is synchronous already");
	if (!id->synchronous) {
		cm_lock();
		cm_tally_await(&id->tally, "id", id);
		cm_unlock();
	}
	return cm_id_migrate(id, to_channel(channel));
}

int cm_id_out_of_turn(const struct cm_id *id, const char *needs)
{
	static const char *const stages[] = {
		[STAGE_IDLE] = "has no address yet",
		[STAGE_BOUND] = "is bound to a local address",
		[STAGE_LISTENING] = "is listening",
		[STAGE_ADDRESS] = "has been given to rdma_resolve_addr()",
		[STAGE_ROUTE] = "has been given to rdma_resolve_route()",
		[STAGE_CONNECTING] = "has been given to rdma_connect()",
		[STAGE_REQUESTED] = "came with a connection request",
	};

	return cm_fail(EINVAL, "this needs %s, and the id %s", needs, stages[id->stage]);
}

int cm_id_advance(struct cm_id *id, enum cm_stage from, enum cm_stage to, const char *needs)
{
	if (id->stage != from)
		return cm_id_out_of_turn(id, needs);
	id->stage = to;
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
	if (name == RDMA_OPTION_ID_AFONLY && id->stage > STAGE_BOUND)
		return cm_id_out_of_turn(id, "an id that is at most bound");
	if (name == RDMA_OPTION_ID_REUSEADDR && id->stage != STAGE_IDLE &&
	    (id->stage == STAGE_LISTENING || !memcmp(value, &(int){ 0 }, sizeof(int))))
		return cm_id_out_of_turn(id, "an id that is not bound");
	return 0;
}

int rdma_set_option(struct rdma_cm_id *public, int level, int optname, void *optval, size_t optlen)
{
	bool path = level == RDMA_OPTION_IB && optname == RDMA_OPTION_IB_PATH;
	struct cm_id *id = to_id(public);
	int error;

	if (cm_enter_id(__func__, public))
		return -1;
	if (!optval && optlen)
		return cm_fail(EFAULT, "the value is NULL");
	if (level == RDMA_OPTION_ID && check_id_option(id, optname, optval, optlen))
		return -1;
	if (path && cm_id_advance(id, STAGE_ADDRESS, STAGE_ROUTE, "a resolved address"))
		return -1;
	if (id->second) {
		error = id->second->set_option(id, level, optname, optval, optlen);
		if (error)
			goto refused;
	}
	error = id->backend->set_option(id, level, optname, optval, optlen);
	if (!error)
		return 0;
refused:
	if (path)
		id->stage = STAGE_ADDRESS;
	if (error == -ENOSYS)
		return cm_fail(ENOSYS, "level %d has no option %d", level, optname);
	if (path && error == -EINVAL)
		return cm_fail(EINVAL, "the value must be whole struct ibv_path_data, one of them "
				       "flagged as GMP, primary and bidirectional");
	return cm_refused(error, "set the option");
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
