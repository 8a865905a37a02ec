/* SPDX-License-Identifier: BSD-2-Clause */
/* The back end for the kernel's devices: commands written to /dev/infiniband/rdma_cm. */
#include <fcntl.h>
#include <unistd.h>

#include "kernel-headers/ucma.h"
#include "librdmacm/cm.h"

#define NO_INDEX UINT32_MAX
#define MOST_SERVICES 64

/* libibverbs exports these for us, and declares them in no installed header. */
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, struct ib_user_path_rec *from);

/* A reply comes through a pointer in @body. Callers zero it, for an older kernel and valgrind. */
static int submit(int fd, uint32_t command, const void *body, size_t size, size_t reply_size)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		uint8_t body[sizeof(struct ucma_accept)];
	} message = { .header = { .cmd = command, .in = size, .out = reply_size } };

	memcpy(message.body, body, size);
	return write(fd, &message, sizeof(message.header) + size) < 0 ? -errno : 0;
}

#define SUBMIT(fd, name, body, reply_size)                                                \
	({                                                                                \
		_Static_assert(sizeof(body) <= sizeof(struct ucma_accept), "too long");   \
		submit(fd, RDMA_USER_CM_CMD_##name, &(body), sizeof(body), (reply_size)); \
	})

static int fd_of(const struct cm_id *id)
{
	return to_channel(id->public.channel)->kernel;
}

int kernel_open_channel(void)
{
	int fd = open(UCMA_NODE, O_RDWR | O_CLOEXEC | O_NONBLOCK);

	return fd < 0 ? -errno : fd;
}

static int create_handle(const struct cm_id *id, uint32_t *handle)
{
	struct rdma_ucm_create_id_resp reply = { 0 };
	struct rdma_ucm_create_id command = {
		.uid = (uintptr_t)id,
		.response = (uintptr_t)&reply,
		.ps = id->public.ps,
		.qp_type = id->public.qp_type,
	};
	int error = SUBMIT(fd_of(id), CREATE_ID, command, sizeof(reply));

	*handle = reply.id;
	return error;
}

/* The count in the reply is not needed: events are fetched and counted under one lock. */
static void destroy_handle(int fd, uint32_t operation, uint32_t handle)
{
	struct rdma_ucm_destroy_id_resp reply;
	struct rdma_ucm_destroy_id command = { .response = (uintptr_t)&reply, .id = handle };

	submit(fd, operation, &command, sizeof(command), sizeof(reply));
}

static int kernel_open(struct cm_id *id)
{
	return create_handle(id, &id->kernel_handle);
}

static void kernel_close(struct cm_id *id)
{
	destroy_handle(fd_of(id), RDMA_USER_CM_CMD_DESTROY_ID, id->kernel_handle);
}

int kernel_migrate(struct cm_id *id, struct cm_channel *channel)
{
	struct rdma_ucm_migrate_resp reply;
	struct rdma_ucm_migrate_id command = {
		.response = (uintptr_t)&reply,
		.id = id->kernel_handle,
		.fd = fd_of(id),
	};

	if (channel->kernel < 0)
		return -ENODEV;
	return SUBMIT(channel->kernel, MIGRATE_ID, command, sizeof(reply));
}

static int kernel_set_option(struct cm_id *id, int level, int name, const void *value, size_t size)
{
	struct rdma_ucm_set_option command = {
		.optval = (uintptr_t)value,
		.id = id->kernel_handle,
		.level = level,
		.optname = name,
		.optlen = min(size, UINT32_MAX),
	};

	return SUBMIT(fd_of(id), SET_OPTION, command, 0);
}

static int bind_handle(int fd, uint32_t handle, const union address *address)
{
	struct rdma_ucm_bind command = { .id = handle, .addr_size = address_size(address) };

	memcpy(&command.addr, address, command.addr_size);
	return SUBMIT(fd, BIND, command, 0);
}

static int kernel_bind(struct cm_id *id, const union address *address)
{
	return bind_handle(fd_of(id), id->kernel_handle, address);
}

bool kernel_serves(const struct cm_id *id, const union address *address)
{
	union address probe = *address;
	uint32_t handle;
	int error;

	/* In doubt the answer is yes: the software device never stands in for a real one. */
	if (create_handle(id, &handle))
		return true;
	address_set_port(&probe, 0);
	error = bind_handle(fd_of(id), handle, &probe);
	destroy_handle(fd_of(id), RDMA_USER_CM_CMD_DESTROY_ID, handle);
	return error != -ENODEV;
}

static int kernel_resolve_address(struct cm_id *id, const union address *source,
				  const union address *destination, int timeout_ms)
{
	struct rdma_ucm_resolve_addr command = {
		.id = id->kernel_handle,
		.timeout_ms = timeout_ms,
		.src_size = address_size(source),
		.dst_size = address_size(destination),
	};

	memcpy(&command.src_addr, source, command.src_size);
	memcpy(&command.dst_addr, destination, command.dst_size);
	return SUBMIT(fd_of(id), RESOLVE_ADDR, command, 0);
}

static int kernel_resolve_route(struct cm_id *id, int timeout_ms)
{
	struct rdma_ucm_resolve_route command = { id->kernel_handle, timeout_ms };

	return SUBMIT(fd_of(id), RESOLVE_ROUTE, command, 0);
}

static int query(struct cm_id *id, uint32_t operation, uint32_t option, void *reply, size_t size)
{
	struct rdma_ucm_query command = { (uintptr_t)reply, id->kernel_handle, option };

	return submit(fd_of(id), operation, &command, sizeof(command), size);
}

/* The reply about the route has room for IP addresses only. */
static int query_long_addresses(struct cm_id *id)
{
	struct rdma_addr *addresses = &id->public.route.addr;
	struct rdma_ucm_query_addr_resp reply = { 0 };
	int error =
		query(id, RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_QUERY_ADDR, &reply, sizeof(reply));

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
	int error = query(id, RDMA_USER_CM_CMD_QUERY_ROUTE, 0, &reply, sizeof(reply));
	struct cm_device *device;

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
	device = cm_kernel_device((int)reply.ibdev_index, reply.node_guid);
	return device ? cm_device_attach(id, device, reply.port_num) : -errno;
}

static int kernel_qp_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	struct ib_uverbs_qp_attr reply = { 0 };
	struct rdma_ucm_init_qp_attr command = { (uintptr_t)&reply, id->kernel_handle,
						 attributes->qp_state };
	int error = SUBMIT(fd_of(id), INIT_QP_ATTR, command, sizeof(reply));

	if (!error) {
		ibv_copy_qp_attr_from_kern(attributes, &reply);
		attributes->qp_state = command.qp_state;
		*mask = reply.qp_attr_mask;
	}
	return error;
}

static int kernel_listen(struct cm_id *id, int backlog)
{
	struct rdma_ucm_listen command = { id->kernel_handle, backlog };

	return SUBMIT(fd_of(id), LISTEN, command, 0);
}

static struct ucma_connect encode_offer(const struct cm_id *id, const struct rdma_conn_param *offer)
{
	struct ucma_connect command = {
		.id = id->kernel_handle,
		.ece = { id->local_ece.vendor_id, id->local_ece.options },
	};

	if (!offer)
		return command;
	command.conn_param = (struct rdma_ucm_conn_param){
		.valid = 1,
		.qp_num = offer->qp_num,
		.srq = offer->srq,
		.responder_resources = offer->responder_resources,
		.initiator_depth = offer->initiator_depth,
		.flow_control = offer->flow_control,
		.retry_count = offer->retry_count,
		.rnr_retry_count = offer->rnr_retry_count,
		.private_data_len = offer->private_data_len,
	};
	if (offer->private_data_len)
		memcpy(command.conn_param.private_data, offer->private_data,
		       offer->private_data_len);
	return command;
}

static int kernel_connect(struct cm_id *id, const struct rdma_conn_param *offer)
{
	struct ucma_connect command = encode_offer(id, offer);

	return SUBMIT(fd_of(id), CONNECT, command, 0);
}

static int kernel_accept(struct cm_id *id, const struct rdma_conn_param *offer)
{
	struct ucma_accept command = { (uintptr_t)id, encode_offer(id, offer) };

	return SUBMIT(fd_of(id), ACCEPT, command, 0);
}

static int kernel_reject(struct cm_id *id, uint8_t reason, const void *data, uint8_t length)
{
	struct ucma_reject command = { .id = id->kernel_handle,
				       .private_data_len = length,
				       .reason = reason };

	if (length)
		memcpy(command.private_data, data, length);
	return SUBMIT(fd_of(id), REJECT, command, 0);
}

static int kernel_notify(struct cm_id *id, enum ibv_event_type event)
{
	struct rdma_ucm_notify command = { id->kernel_handle, event };

	return SUBMIT(fd_of(id), NOTIFY, command, 0);
}

static int kernel_disconnect(struct cm_id *id)
{
	struct rdma_ucm_disconnect command = { id->kernel_handle };

	return SUBMIT(fd_of(id), DISCONNECT, command, 0);
}

static int kernel_join(struct cm_group *group)
{
	/* The kernel stores the handle itself, so the group is not touched afterwards. */
	struct rdma_ucm_join_mcast command = {
		.response = (uintptr_t)&group->kernel_handle,
		.uid = (uintptr_t)group,
		.id = group->id->kernel_handle,
		.addr_size = address_size(&group->address),
		.join_flags = group->send_only ? UCMA_JOIN_SEND_ONLY : UCMA_JOIN_FULL,
	};

	memcpy(&command.addr, &group->address, command.addr_size);
	return SUBMIT(fd_of(group->id), JOIN_MCAST, command, sizeof(group->kernel_handle));
}

static void kernel_leave(struct cm_group *group)
{
	destroy_handle(fd_of(group->id), RDMA_USER_CM_CMD_LEAVE_MCAST, group->kernel_handle);
}

int kernel_resolve_service(struct cm_id *id, const char *service)
{
	struct ucma_resolve_service command = { .id = id->kernel_handle };
	char *end;

	command.service_id = strtoull(service, &end, 0);
	command.flags = *service && !*end ? UCMA_SERVICE_BY_ID : UCMA_SERVICE_BY_NAME;
	if (command.flags == UCMA_SERVICE_BY_NAME) {
		if (strlen(service) >= sizeof(command.service_name))
			return -ENAMETOOLONG;
		command.service_id = 0;
		memcpy(command.service_name, service, strlen(service) + 1);
	}
	return submit(fd_of(id), UCMA_RESOLVE_SERVICE, &command, sizeof(command), 0);
}

int kernel_query_services(struct cm_id *id, const struct rdma_addrinfo *hints,
			  struct rdma_addrinfo **list)
{
	union address source = address_from(rdma_get_local_addr(&id->public));
	struct {
		uint32_t count;
		struct ucma_service records[MOST_SERVICES];
	} reply = { 0 };
	struct rdma_addrinfo like = *hints;
	int error = query(id, RDMA_USER_CM_CMD_QUERY, UCMA_QUERY_SERVICE, &reply, sizeof(reply));

	like.ai_port_space = RDMA_PS_IB;
	for (size_t i = 0; !error && i < min(reply.count, MOST_SERVICES); i++) {
		union address service = { .ib = { .sib_family = AF_IB,
						  .sib_pkey = reply.records[i].pkey,
						  .sib_sid = reply.records[i].id,
						  .sib_sid_mask = UINT64_MAX } };

		memcpy(&service.ib.sib_addr, reply.records[i].gid, sizeof(service.ib.sib_addr));
		error = cm_addrinfo_append(list, &like, &source, &service);
	}
	return error;
}

static void decode_parameters(struct cm_event *event, struct ucma_event *reply)
{
	const struct rdma_ucm_conn_param *conn = &reply->param.conn;
	struct rdma_ucm_ud_param *ud = &reply->param.ud;
	bool datagram = id_is_datagram(event->owner);
	uint8_t length = datagram ? ud->private_data_len : conn->private_data_len;
	const void *data = length ? event->private_data : NULL;

	memcpy(event->private_data, datagram ? ud->private_data : conn->private_data, length);
	event->ece.vendor_id = reply->ece.vendor_id;
	event->ece.options = reply->ece.attr_mod;
	if (datagram) {
		event->public.param.ud = (struct rdma_ud_param){
			.private_data = event->group ? event->group->context : data,
			.private_data_len = length,
			.qp_num = ud->qp_num,
			.qkey = ud->qkey,
		};
		ibv_copy_ah_attr_from_kern(&event->public.param.ud.ah_attr, &ud->ah_attr);
		return;
	}
	event->public.param.conn = (struct rdma_conn_param){
		data,
		length,
		conn->responder_resources,
		conn->initiator_depth,
		conn->flow_control,
		conn->retry_count,
		conn->rnr_retry_count,
		conn->srq,
		conn->qp_num,
	};
}

int kernel_fetch(struct cm_channel *channel)
{
	struct ucma_event reply = { 0 };
	struct rdma_ucm_get_event command = { (uintptr_t)&reply };
	int error = SUBMIT(channel->kernel, GET_EVENT, command, sizeof(reply));
	void *subject = (void *)(uintptr_t)reply.uid;
	struct cm_group *group = NULL;
	struct cm_event *event;

	if (error)
		return error;
	if (reply.event == RDMA_CM_EVENT_MULTICAST_JOIN ||
	    reply.event == RDMA_CM_EVENT_MULTICAST_ERROR)
		group = subject;
	if (reply.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		event = cm_request_new(subject, &kernel_backend);
		if (event)
			to_id(event->public.id)->kernel_handle = reply.id;
		else
			destroy_handle(channel->kernel, RDMA_USER_CM_CMD_DESTROY_ID, reply.id);
	} else {
		event = cm_event_new(group ? group->id : subject, reply.event, reply.status);
	}
	if (!event)
		return -ENOMEM;
	event->group = group;
	decode_parameters(event, &reply);
	cm_event_post(event);
	return 0;
}

const struct cm_backend kernel_backend = {
	.open = kernel_open,
	.close = kernel_close,
	.set_option = kernel_set_option,
	.bind = kernel_bind,
	.resolve_address = kernel_resolve_address,
	.resolve_route = kernel_resolve_route,
	.query = kernel_query,
	.qp_attributes = kernel_qp_attributes,
	.listen = kernel_listen,
	.connect = kernel_connect,
	.accept = kernel_accept,
	.reject = kernel_reject,
	.notify = kernel_notify,
	.disconnect = kernel_disconnect,
	.join = kernel_join,
	.leave = kernel_leave,
};
