/* SPDX-License-Identifier: BSD-2-Clause */
/* The back end for the kernel's devices: each call on an id as a command of the kernel's. */
#include "librdmacm/kernel/kernel.h"

#define NO_INDEX UINT32_MAX
#define MAX_SERVICES 64

/* For a command that changes what the kernel would say of the id's QP. */
#define SUBMIT_CHANGE(id, name, body)                                        \
	({                                                                   \
		if (relayed(id))                                             \
			relay_outdate(relayed(id), RDMA_USER_CM_CMD_##name); \
		SUBMIT(channel_of(id), name, body, 0);                       \
	})

static bool kernel_owns_device(struct ibv_device *device)
{
	return !anyverbs_device_is_software(device);
}

static int create_handle(const struct cm_id *id, uint32_t *handle)
{
	return ucma_create(channel_of(id), id, id->public.ps, id->public.qp_type, handle);
}

/* Returns when no event of @handle is on its way to the queue. So far, *@events have come. */
static void destroy_handle(struct cm_id *id, uint32_t operation, uint32_t handle,
			   const uint32_t *events)
{
	uint32_t reported = ucma_destroy(channel_of(id), operation, handle);

	cm_lock();
	if (relayed(id))
		kernel_queue_relayed_events(id);
	else
		while (*events < reported)
			cm_wait();
	cm_unlock();
}

static int kernel_create_id(struct cm_id *id)
{
	struct relay_channel *relay = &channel_of(id)->relay;
	int error = create_handle(id, &to_kernel_id(id)->handle);

	if (error || !relay->session)
		return error;
	cm_lock();
	if (relay->ended)
		error = cm_set_cause(ECONNRESET, LEND_GONE);
	else
		relay_add_id(relay, &to_kernel_id(id)->relayed, id);
	cm_unlock();
	return error;
}

static void kernel_destroy_id(struct cm_id *id)
{
	if (relayed(id)) {
		cm_lock();
		list_remove(&relayed(id)->node);
		cm_unlock();
	}
	destroy_handle(id, RDMA_USER_CM_CMD_DESTROY_ID, handle_of(id), &to_kernel_id(id)->events);
}

static int migrate_relayed_id(struct cm_id *id, struct kernel_channel *to)
{
	struct relay_id *entry = &to_kernel_id(id)->relayed;
	int error;

	/* Another lender would take the handle for some other id's. */
	if (to->relay.session != channel_of(id)->relay.session)
		return cm_set_cause(ECONNRESET, LEND_GONE);
	do {
		error = ucma_migrate(channel_of(id), to, handle_of(id));
		kernel_queue_relayed_events(id);
	} while (error == -EAGAIN);
	if (!error) {
		list_remove(&entry->node);
		relay_add_id(&to->relay, entry, id);
	}
	return error;
}

static int kernel_migrate_id(struct cm_id *id, struct cm_channel *channel)
{
	if (!to_kernel_channel(channel))
		return -ENODEV;
	if (relayed(id) || to_kernel_channel(channel)->relay.session)
		return migrate_relayed_id(id, to_kernel_channel(channel));
	return ucma_migrate(channel_of(id), to_kernel_channel(channel), handle_of(id));
}

static int kernel_set_option(struct cm_id *id, int level, int name, const void *value, size_t size)
{
	struct rdma_ucm_set_option command = {
		.optval = (uintptr_t)value,
		.id = handle_of(id),
		.level = level,
		.optname = name,
		.optlen = min(size, UINT32_MAX),
	};

	return SUBMIT_CHANGE(id, SET_OPTION, command);
}

static int bind_handle(const struct kernel_channel *channel, uint32_t handle,
		       const union address *address)
{
	struct rdma_ucm_bind command = { .id = handle, .addr_size = address_size(address) };

	memcpy(&command.addr, address, command.addr_size);
	return SUBMIT(channel, BIND, command, 0);
}

static int kernel_bind(struct cm_id *id, const union address *address)
{
	return bind_handle(channel_of(id), handle_of(id), address);
}

static bool kernel_has_address(const struct cm_id *id, const union address *address)
{
	union address probe = *address;
	uint32_t handle;
	int error;

	if (address->any.sa_family == AF_IB)
		return true;
	/* The kernel would take it on behalf of any device. */
	if (address_is_loopback(address))
		return false;
	/* In doubt the answer is yes: a software device never stands in for a real one. */
	if (create_handle(id, &handle))
		return true;
	address_set_port(&probe, 0);
	error = bind_handle(channel_of(id), handle, &probe);
	ucma_destroy(channel_of(id), RDMA_USER_CM_CMD_DESTROY_ID, handle);
	return error != -ENODEV;
}

static int kernel_resolve_address(struct cm_id *id, const union address *source,
				  const union address *destination, int timeout_ms)
{
	struct rdma_ucm_resolve_addr command = {
		.id = handle_of(id),
		.timeout_ms = timeout_ms,
		.src_size = address_size(source),
		.dst_size = address_size(destination),
	};

	memcpy(&command.src_addr, source, command.src_size);
	memcpy(&command.dst_addr, destination, command.dst_size);
	return SUBMIT(channel_of(id), RESOLVE_ADDR, command, 0);
}

static int kernel_resolve_route(struct cm_id *id, int timeout_ms)
{
	struct rdma_ucm_resolve_route command = { handle_of(id), timeout_ms };

	return SUBMIT(channel_of(id), RESOLVE_ROUTE, command, 0);
}

static int ucma_query(struct cm_id *id, uint32_t operation, uint32_t option, void *reply,
		      size_t size)
{
	struct rdma_ucm_query command = { (uintptr_t)reply, handle_of(id), option };

	return ucma_submit(channel_of(id), operation, &command, sizeof(command), size);
}

/* The reply about the route has room for IP addresses only. */
static int query_long_addresses(struct cm_id *id)
{
	struct rdma_addr *addresses = &id->public.route.addr;
	struct rdma_ucm_query_addr_resp reply = { 0 };
	int error = ucma_query(id, RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_QUERY_ADDR, &reply,
			       sizeof(reply));

	if (!error) {
		memcpy(&addresses->src_storage, &reply.src_addr, sizeof(addresses->src_storage));
		memcpy(&addresses->dst_storage, &reply.dst_addr, sizeof(addresses->dst_storage));
	}
	return error;
}

static int kernel_query(struct cm_id *id)
{
	struct ucma_route reply = { .ibdev_index = NO_INDEX };
	struct rdma_route *route = &id->public.route;
	struct rdma_ib_addr *gids = &route->addr.addr.ibaddr;
	struct cm_device *device;
	int error = 0;

	if (!relayed(id) || !relay_recall_route(relayed(id), &reply))
		error = ucma_query(id, RDMA_USER_CM_CMD_QUERY_ROUTE, 0, &reply, sizeof(reply));
	if (error)
		return error;
	route->addr.src_sin6 = reply.src_addr;
	route->addr.dst_sin6 = reply.dst_addr;
	if (reply.src_addr.sin6_family == AF_IB)
		error = query_long_addresses(id);
	if (error || !reply.port_num)
		return error;
	memcpy(gids->sgid.raw, reply.ib_route[0].sgid, sizeof(gids->sgid));
	memcpy(gids->dgid.raw, reply.ib_route[0].dgid, sizeof(gids->dgid));
	gids->pkey = reply.ib_route[0].pkey;
	route->num_paths = min(reply.num_paths, ARRAY_SIZE(id->paths));
	route->path_rec = route->num_paths ? id->paths : NULL;
	for (int i = 0; i < route->num_paths; i++)
		ibv_copy_path_rec_from_kern(&id->paths[i], &reply.ib_route[i]);
	error = cm_device_find(&kernel_backend, (int)reply.ibdev_index, reply.node_guid, &device);
	return error ?: cm_device_attach(id, device, reply.port_num);
}

static int kernel_qp_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	struct ib_uverbs_qp_attr reply = { 0 };
	struct rdma_ucm_init_qp_attr command = { (uintptr_t)&reply, handle_of(id),
						 attributes->qp_state };
	int error = 0;

	if (!relayed(id) || !relay_recall_qp_attr(relayed(id), command.qp_state, &reply))
		error = SUBMIT(channel_of(id), INIT_QP_ATTR, command, sizeof(reply));
	if (!error) {
		ibv_copy_qp_attr_from_kern(attributes, &reply);
		attributes->qp_state = command.qp_state;
		*mask = reply.qp_attr_mask;
	}
	return error;
}

static void kernel_forget_qp_attributes(struct cm_id *id)
{
	if (relayed(id))
		relay_outdate(relayed(id), RDMA_USER_CM_CMD_INIT_QP_ATTR);
}

static int kernel_listen(struct cm_id *id, int backlog)
{
	struct rdma_ucm_listen command = { handle_of(id), backlog };

	return SUBMIT(channel_of(id), LISTEN, command, 0);
}

static struct ucma_connect encode_param(const struct cm_id *id, const struct rdma_conn_param *param)
{
	struct ucma_connect command = {
		.id = handle_of(id),
		.ece = { id->local_ece.vendor_id, id->local_ece.options },
	};

	if (!param)
		return command;
	command.conn_param = (struct rdma_ucm_conn_param){
		.valid = 1,
		.qp_num = param->qp_num,
		.srq = param->srq,
		.responder_resources = param->responder_resources,
		.initiator_depth = param->initiator_depth,
		.flow_control = param->flow_control,
		.retry_count = param->retry_count,
		.rnr_retry_count = param->rnr_retry_count,
		.private_data_len = param->private_data_len,
	};
	if (param->private_data_len)
		memcpy(command.conn_param.private_data, param->private_data,
		       param->private_data_len);
	return command;
}

static int kernel_connect(struct cm_id *id, const struct rdma_conn_param *param)
{
	struct ucma_connect command = encode_param(id, param);

	return SUBMIT_CHANGE(id, CONNECT, command);
}

static int kernel_accept(struct cm_id *id, const struct rdma_conn_param *param)
{
	struct ucma_accept command = { (uintptr_t)id, encode_param(id, param) };

	return SUBMIT_CHANGE(id, ACCEPT, command);
}

static int kernel_reject(struct cm_id *id, uint8_t reason, const void *data, uint8_t length)
{
	struct ucma_reject command = { .id = handle_of(id),
				       .private_data_len = length,
				       .reason = reason };

	if (length)
		memcpy(command.private_data, data, length);
	return SUBMIT_CHANGE(id, REJECT, command);
}

static int kernel_notify(struct cm_id *id, enum ibv_event_type event)
{
	struct rdma_ucm_notify command = { handle_of(id), event };

	return SUBMIT(channel_of(id), NOTIFY, command, 0);
}

static int kernel_disconnect(struct cm_id *id)
{
	struct rdma_ucm_disconnect command = { handle_of(id) };
	bool lender_gone = channel_of(id)->relay.ended;
	int error;

	error = SUBMIT_CHANGE(id, DISCONNECT, command);
	/* The kernel's own event would not reach us. */
	if (!error && lender_gone)
		return cm_event_raise(id, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
	return error;
}

static int kernel_join(struct cm_group *group)
{
	/* The kernel stores the handle itself, so the group is not touched afterwards. */
	struct rdma_ucm_join_mcast command = {
		.response = (uintptr_t)&to_kernel_group(group)->handle,
		.uid = (uintptr_t)group,
		.id = handle_of(group->id),
		.addr_size = address_size(&group->address),
		.join_flags = group->send_only ? UCMA_JOIN_SEND_ONLY : UCMA_JOIN_FULL,
	};

	memcpy(&command.addr, &group->address, command.addr_size);
	return SUBMIT(channel_of(group->id), JOIN_MCAST, command,
		      sizeof(to_kernel_group(group)->handle));
}

static void kernel_leave(struct cm_group *group)
{
	/* A lender's event may have overtaken its reply, in which the handle comes. */
	if (relayed(group->id))
		relay_await_replies();
	destroy_handle(group->id, RDMA_USER_CM_CMD_LEAVE_MCAST, to_kernel_group(group)->handle,
		       &to_kernel_group(group)->events);
}

static int kernel_resolve_service(struct cm_id *id, const char *service)
{
	struct ucma_resolve_service command = { .id = handle_of(id) };
	char *end;

	command.service_id = strtoull(service, &end, 0);
	command.flags = *service && !*end ? UCMA_SERVICE_BY_ID : UCMA_SERVICE_BY_NAME;
	if (command.flags == UCMA_SERVICE_BY_NAME) {
		if (strlen(service) >= sizeof(command.service_name))
			return -ENAMETOOLONG;
		command.service_id = 0;
		memcpy(command.service_name, service, strlen(service) + 1);
	}
	return ucma_submit(channel_of(id), UCMA_RESOLVE_SERVICE, &command, sizeof(command), 0);
}

static int kernel_query_services(struct cm_id *id, const struct rdma_addrinfo *hints,
				 struct rdma_addrinfo **list)
{
	union address source = address_from(rdma_get_local_addr(&id->public));
	struct {
		uint32_t count;
		struct ucma_service records[MAX_SERVICES];
	} reply = { 0 };
	struct rdma_addrinfo like = *hints;
	int error =
		ucma_query(id, RDMA_USER_CM_CMD_QUERY, UCMA_QUERY_SERVICE, &reply, sizeof(reply));

	like.ai_port_space = RDMA_PS_IB;
	for (size_t i = 0; !error && i < min(reply.count, MAX_SERVICES); i++) {
		union address service = { .ib = { .sib_family = AF_IB,
						  .sib_pkey = reply.records[i].pkey,
						  .sib_sid = reply.records[i].id,
						  .sib_sid_mask = UINT64_MAX } };

		memcpy(&service.ib.sib_addr, reply.records[i].gid, sizeof(service.ib.sib_addr));
		error = cm_addrinfo_append(list, &like, &source, &service);
	}
	return error;
}

const struct cm_backend kernel_backend = {
	.index = CM_BACKEND_KERNEL,
	.id_size = sizeof(struct kernel_id),
	.group_size = sizeof(struct kernel_group),
	.owns_device = kernel_owns_device,
	.after_fork = relay_after_fork,
	.open_channel = kernel_open_channel,
	.close_channel = kernel_close_channel,
	.has_event = kernel_has_event,
	.fetch_event = kernel_fetch_event,
	.wait_event = kernel_wait_event,
	.set_readable = kernel_set_readable,
	.create_id = kernel_create_id,
	.destroy_id = kernel_destroy_id,
	.migrate_id = kernel_migrate_id,
	.has_address = kernel_has_address,
	.set_option = kernel_set_option,
	.bind = kernel_bind,
	.resolve_address = kernel_resolve_address,
	.resolve_route = kernel_resolve_route,
	.query = kernel_query,
	.qp_attributes = kernel_qp_attributes,
	.forget_qp_attributes = kernel_forget_qp_attributes,
	.listen = kernel_listen,
	.connect = kernel_connect,
	.accept = kernel_accept,
	.reject = kernel_reject,
	.notify = kernel_notify,
	.disconnect = kernel_disconnect,
	.join = kernel_join,
	.leave = kernel_leave,
	.resolve_service = kernel_resolve_service,
	.query_services = kernel_query_services,
};
