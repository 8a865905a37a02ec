/* SPDX-License-Identifier: BSD-2-Clause */
/* The back end for the software device: ids, their addresses and routes, and multicast. */
#include <sys/random.h>
#include <unistd.h>

#include "librdmacm/soft/soft.h"
#include "librdmacm/soft/wire.h"

#define PACKET_LIFETIME 16 /* a quarter of a second */
#define SELECT_EXACTLY 2
#define FLOW_LABEL_MASK 0xfffff
#define MULTICAST_QPN 0xffffff

struct soft_id *soft_id_new(struct cm_id *id)
{
	struct soft_id *soft = calloc(1, sizeof(*soft));

	if (!soft)
		return NULL;
	soft->id = id;
	list_init(&soft->claim.node);
	list_init(&soft->listener_node);
	list_init(&soft->user_node);
	list_init(&soft->redial.node);
	soft->redial.expired = soft_redial;
	handshake_init(&soft->connection);
	if (getrandom(&soft->psn, sizeof(soft->psn), GRND_NONBLOCK) < 0)
		soft->psn = (uintptr_t)soft;
	soft->psn &= 0xffffff;
	return soft;
}

static int soft_open(struct cm_id *id)
{
	id->soft = soft_id_new(id);
	if (!id->soft)
		return -ENOMEM;
	id->soft->local.space = id->public.ps;
	return 0;
}

void soft_unbind(struct cm_id *id)
{
	cm_lock();
	port_release(&id->soft->claim);
	cm_unlock();
	id->soft->local.address = id->soft->remote = address_from(NULL);
}

static void soft_close(struct cm_id *id)
{
	cm_lock();
	soft_hang_up(id->soft);
	cm_unlock();
	free(id->soft);
	id->soft = NULL;
}

static bool is_ipv4_loopback(const union address *address)
{
	return address->any.sa_family == AF_INET && address_is_loopback(address);
}

/* Calls @wanted with each of the device's addresses, and returns the index of the first it takes.
 */
static int find_gid(const struct cm_device *device,
		    bool (*wanted)(const union address *entry, union address *argument),
		    union address *argument)
{
	for (int index = 0; index < device->gid_count; index++) {
		static const union ibv_gid empty;
		union address entry;
		union ibv_gid gid;

		if (ibv_query_gid(device->context, SOFT_PORT, index, &gid) ||
		    !memcmp(gid.raw, empty.raw, sizeof(gid)))
			continue;
		entry = address_from_gid(&gid);
		if (wanted(&entry, argument))
			return index;
	}
	return -1;
}

static bool is_host(const union address *entry, union address *address)
{
	return address_same_host(entry, address) ||
	       (is_ipv4_loopback(entry) && is_ipv4_loopback(address));
}

/* Replaces a wildcard by the first address of its family. */
static bool fills_in(const union address *entry, union address *wildcard)
{
	if (entry->any.sa_family != wildcard->any.sa_family)
		return false;
	*wildcard = *entry;
	return true;
}

static int gid_index_of(const struct cm_device *device, const union address *address)
{
	union address copy = *address;

	return find_gid(device, is_host, &copy);
}

/* Ties the id to the device, if that has @address. */
static int take_device(struct soft_id *soft, const union address *address)
{
	struct cm_device *device = cm_software_device();
	int index;

	if (!device)
		return -errno;
	index = gid_index_of(device, address);
	if (index < 0)
		return -EADDRNOTAVAIL;
	soft->gid_index = index;
	return presence_join(soft, device);
}

static int check_address(const union address *address)
{
	if (address->any.sa_family == AF_IB)
		return -EAFNOSUPPORT;
	if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr) &&
	    !address->v6.sin6_scope_id)
		return -EINVAL;
	return 0;
}

static bool is_bound(const struct soft_id *soft)
{
	return address_size(&soft->local.address);
}

/* The setting net.ipv6.bindv6only, which a new socket shows. */
static bool ipv6_excludes_ipv4(void)
{
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), only = 0;
	socklen_t size = sizeof(only);

	if (fd >= 0) {
		getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &only, &size);
		close(fd);
	}
	return only;
}

static int soft_bind(struct cm_id *id, const union address *address)
{
	struct soft_id *soft = id->soft;
	struct service service = soft->local;
	int error = is_bound(soft) ? -EINVAL : check_address(address);

	if (!error && !address_is_wildcard(address))
		error = take_device(soft, address);
	if (error)
		return error;
	service.address = *address;
	if (!soft->family_chosen)
		service.one_family = address->any.sa_family == AF_INET || ipv6_excludes_ipv4();
	cm_lock();
	error = port_claim(&soft->claim, &service, soft->reuse_address);
	cm_unlock();
	if (error) {
		presence_leave(soft);
		return error;
	}
	soft->local = service;
	soft->remote.any.sa_family = address->any.sa_family;
	return 0;
}

/* The address that this end takes, when the program named none, to reach @destination. */
static int choose_source(const struct cm_device *device, const union address *destination,
			 union address *source)
{
	*source = *destination;
	if (address_is_multicast(destination))
		return find_gid(device, fills_in, source) < 0 ? -ENETUNREACH : 0;
	if (address_is_loopback(destination))
		*source = address_loopback(destination->any.sa_family);
	return 0;
}

/* For what wire_prepare() has refused. */
static int fail_to_resolve(struct cm_id *id, int error)
{
	struct cm_event *event = cm_event_new(id, RDMA_CM_EVENT_ADDR_ERROR, error);

	if (!event)
		return -ENOMEM;
	cm_event_blame_last_error(event);
	cm_lock();
	cm_event_post(event);
	cm_unlock();
	return 0;
}

static int soft_resolve_address(struct cm_id *id, const union address *source,
				const union address *destination, int timeout_ms)
{
	union address remote = *destination, local = *source;
	struct cm_device *device = cm_software_device();
	int family = destination->any.sa_family;
	struct soft_id *soft = id->soft;
	int error = check_address(destination);

	if (!device)
		return -errno;
	if (soft_is_removed(soft))
		return -ENODEV;
	if (!address_size(&local))
		local.any.sa_family = family;
	if (!error && !is_bound(soft))
		error = soft_bind(id, &local);
	if (error)
		return error;
	if (soft->local.address.any.sa_family != family)
		return -EINVAL;
	if (address_is_wildcard(&remote)) {
		remote = address_loopback(family);
		address_set_port(&remote, address_port(destination));
	}
	soft->far = !address_is_multicast(&remote) && gid_index_of(device, &remote) < 0;
	if (address_is_wildcard(&soft->local.address)) {
		error = soft->far ? address_route_source(&remote, &local)
				  : choose_source(device, &remote, &local);
		if (!error)
			error = take_device(soft, &local);
		if (error)
			return error;
		address_set_port(&local, address_port(&soft->local.address));
		soft->local.address = local;
	}
	error = soft->far ? wire_prepare(device->context, soft->gid_index, &remote) : 0;
	if (error)
		return fail_to_resolve(id, error);
	soft->remote = remote;
	return cm_event_raise(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL);
}

void soft_fill_path(struct soft_id *soft, enum ibv_mtu mtu, uint32_t flow_label)
{
	bool chosen = soft->timeout_chosen && soft->timeout;

	soft->path = (struct ibv_sa_path_rec){
		.sgid = address_to_gid(&soft->local.address),
		.dgid = address_to_gid(&soft->remote),
		.flow_label = htonl(flow_label & FLOW_LABEL_MASK),
		.hop_limit = SOFT_HOP_LIMIT,
		.traffic_class = soft->type_of_service,
		.reversible = 1,
		.pkey = htons(SOFT_PKEY),
		.mtu_selector = SELECT_EXACTLY,
		.mtu = mtu,
		.rate_selector = SELECT_EXACTLY,
		.packet_life_time_selector = SELECT_EXACTLY,
		.packet_life_time = chosen ? soft->timeout - 1 : PACKET_LIFETIME,
	};
	soft->routed = true;
}

static int route_with(struct cm_id *id, enum ibv_mtu mtu, uint32_t flow_label)
{
	int error;

	soft_fill_path(id->soft, mtu, flow_label);
	error = cm_event_raise(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL);
	if (error)
		id->soft->routed = false;
	return error;
}

static bool is_resolved(const struct soft_id *soft)
{
	return soft->device && !address_is_wildcard(&soft->remote);
}

static int soft_resolve_route(struct cm_id *id, int timeout_ms)
{
	struct soft_id *soft = id->soft;
	struct ibv_port_attr port;
	int error;

	if (!is_resolved(soft))
		return -EINVAL;
	error = ibv_query_port(soft->device->context, SOFT_PORT, &port);
	if (error)
		return -error;
	return route_with(id,
			  soft->far ? wire_mtu(&soft->remote, port.active_mtu) : port.active_mtu,
			  address_port(&soft->local.address) * 31U + address_port(&soft->remote));
}

/* The addresses say where the path goes; the program's record gives its MTU and its labels. */
static int set_path(struct cm_id *id, const void *value, size_t size)
{
	const uint32_t usable =
		IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	struct ibv_path_data data;

	if (size % sizeof(data) || !is_resolved(id->soft))
		return -EINVAL;
	for (size_t at = 0; at < size; at += sizeof(data)) {
		enum ibv_mtu mtu;

		memcpy(&data, (const char *)value + at, sizeof(data));
		mtu = data.path.mtu & 0x3f;
		if (data.flags != usable || mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
			continue;
		id->soft->type_of_service = data.path.tclass;
		return route_with(id, mtu, ntohl(data.path.flowlabel_hoplimit) >> 8);
	}
	return -EINVAL;
}

static bool is_set(const void *value)
{
	int number;

	memcpy(&number, value, sizeof(number));
	return number;
}

static int soft_set_option(struct cm_id *id, int level, int name, const void *value, size_t size)
{
	struct soft_id *soft = id->soft;
	int error = 0;

	if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return set_path(id, value, size);
	cm_lock();
	switch (level == RDMA_OPTION_ID ? name : -1) {
	case RDMA_OPTION_ID_TOS:
		soft->type_of_service = *(const uint8_t *)value;
		break;
	case RDMA_OPTION_ID_REUSEADDR:
		soft->reuse_address = is_set(value);
		break;
	case RDMA_OPTION_ID_AFONLY:
		soft->local.one_family = is_set(value);
		soft->family_chosen = true;
		break;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		soft->timeout = *(const uint8_t *)value;
		soft->timeout_chosen = true;
		break;
	default:
		error = -ENOSYS;
		break;
	}
	cm_unlock();
	return error;
}

static bool is_from_afar(const struct soft_id *soft)
{
	bool far;

	cm_lock();
	far = soft->connection.peer && soft->connection.peer->carrier == &wire_carrier;
	cm_unlock();
	return far;
}

static int soft_query(struct cm_id *id)
{
	struct rdma_route *route = &id->public.route;
	struct soft_id *soft = id->soft;

	/* The addresses of a request are the peer's word: both must be this host's, unless the
	 * wire's carrier has checked them against the packet. */
	if (id->stage == STAGE_REQUESTED) {
		int error = take_device(soft, &soft->local.address);

		if (!error && gid_index_of(soft->device, &soft->remote) < 0)
			error = is_from_afar(soft) ? wire_prepare(soft->device->context,
								  soft->gid_index, &soft->remote)
						   : -EADDRNOTAVAIL;
		if (error)
			return error;
	}
	memcpy(&route->addr.src_storage, &soft->local.address, sizeof(soft->local.address));
	memcpy(&route->addr.dst_storage, &soft->remote, sizeof(soft->remote));
	if (!soft->device)
		return 0;
	route->addr.addr.ibaddr =
		(struct rdma_ib_addr){ address_to_gid(&soft->local.address),
				       address_to_gid(&soft->remote), htons(SOFT_PKEY) };
	/* The lookup of a datagram service brings no path. */
	if (soft->routed) {
		id->paths[0] = soft->path;
		route->path_rec = id->paths;
		route->num_paths = 1;
	}
	return cm_device_attach(id, soft->device, SOFT_PORT);
}

struct ibv_ah_attr soft_address_handle(const struct soft_id *soft, const union ibv_gid *to)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = *to,
			 .flow_label = ntohl(soft->path.flow_label),
			 .sgid_index = soft->gid_index,
			 .hop_limit = SOFT_HOP_LIMIT,
			 .traffic_class = soft->path.traffic_class },
		.is_global = 1,
		.port_num = SOFT_PORT,
	};
}

/* A group is no more than its GID, so there is nobody to tell. */
static int soft_join(struct cm_group *group)
{
	union ibv_gid gid = address_to_gid(&group->address);
	struct cm_event *event;

	if (!address_is_multicast(&group->address))
		return -EINVAL;
	event = cm_event_new(group->id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
	if (!event)
		return -ENOMEM;
	event->group = group;
	event->public.param.ud = (struct rdma_ud_param){
		.private_data = group->context,
		.ah_attr = soft_address_handle(group->id->soft, &gid),
		.qp_num = MULTICAST_QPN,
		.qkey = RDMA_UDP_QKEY,
	};
	cm_lock();
	cm_event_post(event);
	cm_unlock();
	return 0;
}

const struct cm_backend soft_backend = {
	.open = soft_open,
	.close = soft_close,
	.set_option = soft_set_option,
	.bind = soft_bind,
	.resolve_address = soft_resolve_address,
	.resolve_route = soft_resolve_route,
	.query = soft_query,
	.qp_attributes = soft_qp_attributes,
	.listen = soft_listen,
	.connect = soft_connect,
	.accept = soft_accept,
	.reject = soft_reject,
	.notify = soft_notify,
	.disconnect = soft_disconnect,
	.join = soft_join,
};
