/* SPDX-License-Identifier: BSD-2-Clause */
/* The back end for the provider "soft": ids, their addresses and routes, and multicast. */
#include <ifaddrs.h>
#include <net/if.h>
#include <stdatomic.h>
#include <sys/random.h>
#include <unistd.h>

#include "librdmacm/soft/interfaces.h"
#include "librdmacm/soft/soft.h"
#include "librdmacm/soft/roce.h"
#include "util/cancel.h"

#define PACKET_LIFETIME 16 /* a quarter of a second */
#define SELECT_EXACTLY 2
#define FLOW_LABEL_MASK 0xfffff
#define MULTICAST_QPN 0xffffff

struct soft_id *soft_id_init(struct cm_id *id)
{
	struct soft_id *soft = to_soft(id);

	soft->id = id;
	soft->local.space = id->public.ps;
	list_init(&soft->device_node);
	list_init(&soft->awaiting_node);
	list_init(&soft->retry_timer.node);
	soft->retry_timer.expired = soft_retry_connect;
	handshake_init(&soft->connection);
	if (NOCANCEL(getrandom(&soft->psn, sizeof(soft->psn), GRND_NONBLOCK)) < 0)
		soft->psn = (uintptr_t)soft;
	soft->psn &= 0xffffff;
	return soft;
}

/* Its events go straight to the channel's queue, so it keeps nothing for a channel. */
static int soft_open_channel(struct cm_channel *channel, bool has_devices)
{
	return has_devices ? 0 : -ENODEV;
}

static int soft_create_id(struct cm_id *id)
{
	soft_id_init(id);
	return 0;
}

static void soft_destroy_id(struct cm_id *id)
{
	cm_lock();
	soft_id_shutdown(to_soft(id));
	cm_unlock();
}

static void soft_unbind(struct cm_id *id)
{
	struct soft_id *soft = to_soft(id);

	cm_lock();
	port_space_release(&soft->bind_lock);
	cm_unlock();
	soft->local.address = soft->remote = address_from(NULL);
}

/* The kernel's word, for a host that has more addresses than a GID table has entries. */
static bool is_on_an_interface(const union address *address)
{
	union address any_port = *address;
	struct ifaddrs *entries, *entry;
	int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool bound;

	/* This is quick, but takes any address under the setting ip_nonlocal_bind. */
	address_set_port(&any_port, 0);
	bound = fd >= 0 && !bind(fd, &any_port.any, address_size(address));
	if (fd >= 0)
		close_nocancel(fd);
	if (!bound || NOCANCEL(getifaddrs(&entries)))
		return false;
	for (entry = entries; entry; entry = entry->ifa_next) {
		union address theirs = address_from(entry->ifa_addr);

		if (entry->ifa_flags & IFF_UP && address_same_host(&theirs, address))
			break;
	}
	freeifaddrs(entries);
	return entry;
}

static bool has_gid(const union address *address)
{
	uint8_t gid_index;
	bool found;

	cm_lock();
	found = soft_port_find(address, &gid_index);
	cm_unlock();
	return found;
}

static bool is_on_this_host(const union address *address)
{
	return has_gid(address) || is_on_an_interface(address);
}

/*
 * Ties the id to the port that has @address, unless it has a port. Within a host the source GID
 * does not matter, so an address that has none gets the first port.
 */
static int attach_port(struct soft_id *soft, const union address *address)
{
	int error = soft_devices_open();

	if (error)
		return error;
	if (!soft->port && !is_on_this_host(address))
		return -EADDRNOTAVAIL;
	cm_lock();
	if (!soft->port) {
		soft->gid_index = 0;
		soft->port = soft_port_find(address, &soft->gid_index) ?: soft_port_default();
		if (soft->port)
			list_append(&soft->port->device->ids, &soft->device_node);
	}
	error = !soft->port || soft_is_removed(soft) ? -ENODEV : 0;
	cm_unlock();
	return error;
}

static bool is_first_address(const struct soft_id *soft)
{
	union ibv_gid local = address_to_gid(&soft->local.address),
		      own = port_id_address(soft->port->id);

	return !memcmp(local.raw, own.raw, sizeof(own.raw));
}

/* Leaves a reason. */
static int check_route(const struct soft_id *soft, const union address *remote)
{
	if (soft->port && soft->port->infiniband && !is_first_address(soft))
		return cm_fail(EADDRNOTAVAIL,
			       "%s reaches only this host: an InfiniBand port has one address, the "
			       "host's first of IPv4",
			       address_text(&soft->local.address).text);
	if (!soft->port || !has_gid(&soft->local.address))
		return cm_fail(
			EADDRNOTAVAIL,
			"%s reaches only this host: the port's GID table has no entry for it",
			address_text(&soft->local.address).text);
	return roce_check_route(soft->port, soft->gid_index, remote);
}

static int check_address(const union address *address)
{
	if (address->any.sa_family == AF_IB)
		return -EAFNOSUPPORT;
	return address_is_link_local(address) && !address_scope(address) ? -EINVAL : 0;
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
		close_nocancel(fd);
	}
	return only;
}

static int soft_bind(struct cm_id *id, const union address *address)
{
	struct soft_id *soft = to_soft(id);
	struct service service = soft->local;
	int error = is_bound(soft) ? -EINVAL : check_address(address);

	if (!error && !address_is_wildcard(address))
		error = attach_port(soft, address);
	if (error)
		return error;
	service.address = *address;
	if (!soft->afonly_set)
		service.afonly = address->any.sa_family == AF_INET || ipv6_excludes_ipv4();
	cm_lock();
	error = port_space_bind(&soft->bind_lock, &service, soft->reuse_address);
	if (error) {
		list_remove(&soft->device_node);
		soft->port = NULL;
	}
	cm_unlock();
	if (error)
		return error;
	soft->local = service;
	soft->remote.any.sa_family = address->any.sa_family;
	return 0;
}

/* The address that this end takes, when the program named none, to reach @destination. */
static int choose_source(const union address *destination, union address *source)
{
	int family = destination->any.sa_family;
	bool found;

	if (!address_is_multicast(destination)) {
		*source =
			address_is_loopback(destination) ? address_loopback(family) : *destination;
		return 0;
	}
	/* Unlike the kernel, a group that has no route to a port is still of use. */
	if (!address_route_source(destination, source) && has_gid(source))
		return 0;
	cm_lock();
	found = soft_first_address(family, source);
	cm_unlock();
	return found ? 0 : -ENETUNREACH;
}

/* For what check_route() has refused. */
static int fail_to_resolve(struct cm_id *id, int error)
{
	struct cm_event *event = cm_event_new(id, RDMA_CM_EVENT_ADDR_ERROR, error);

	if (!event)
		return -ENOMEM;
	cm_event_set_last_error(event);
	cm_lock();
	cm_event_post(event);
	cm_unlock();
	return 0;
}

static int soft_resolve_address(struct cm_id *id, const union address *source,
				const union address *destination, int timeout_ms)
{
	union address remote = *destination, local = *source;
	int family = destination->any.sa_family;
	struct soft_id *soft = to_soft(id);
	int error = soft_devices_open();
	bool other_host;

	if (error)
		return error;
	if (soft_is_removed(soft))
		return -ENODEV;
	if (!address_size(&local))
		local.any.sa_family = family;
	error = check_address(destination);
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
	other_host = !address_is_multicast(&remote) && !is_on_this_host(&remote);
	soft->other_host = other_host;
	soft->link = other_host ? &roce_link : &unix_link;
	/* As in the kernel, a loopback source stands for any. */
	if (other_host && address_is_loopback(&soft->local.address)) {
		cm_lock();
		list_remove(&soft->device_node);
		soft->port = NULL;
		cm_unlock();
	}
	if (!soft->port) {
		error = other_host ? address_route_source(&remote, &local)
				   : choose_source(&remote, &local);
		if (!error)
			error = attach_port(soft, &local);
		if (error)
			return error;
		address_set_port(&local, address_port(&soft->local.address));
		soft->local.address = local;
	}
	error = other_host ? check_route(soft, &remote) : 0;
	if (error)
		return fail_to_resolve(id, error);
	soft->remote = remote;
	return cm_event_raise(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL);
}

void soft_fill_path(struct soft_id *soft, enum ibv_mtu mtu, uint32_t flow_label)
{
	bool chosen = soft->timeout_set && soft->timeout;

	soft->path = (struct ibv_sa_path_rec){
		.sgid = address_to_gid(&soft->local.address),
		.dgid = address_to_gid(&soft->remote),
		.flow_label = htonl(flow_label & FLOW_LABEL_MASK),
		.hop_limit = SOFT_HOP_LIMIT,
		.traffic_class = soft->tos,
		.reversible = 1,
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
	struct soft_id *soft = to_soft(id);
	int error;

	soft_fill_path(soft, mtu, flow_label);
	if (soft->link == &roce_link)
		soft->path.hop_limit = roce_hop_limit(&soft->remote);
	error = cm_event_raise(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL);
	if (error)
		soft->routed = false;
	return error;
}

static bool is_resolved(const struct soft_id *soft)
{
	return soft->port && !address_is_wildcard(&soft->remote);
}

static int soft_resolve_route(struct cm_id *id, int timeout_ms)
{
	struct soft_id *soft = to_soft(id);
	struct ibv_port_attr port;
	int error;

	if (!is_resolved(soft))
		return -EINVAL;
	error = ibv_query_port(soft->port->device->cm->context, soft->port->number, &port);
	if (error)
		return -error;
	return route_with(id,
			  soft->link == &roce_link ? roce_path_mtu(&soft->remote, port.active_mtu)
						   : port.active_mtu,
			  address_port(&soft->local.address) * 31U + address_port(&soft->remote));
}

/* The addresses say where the path goes; the program's record gives its MTU and its labels. */
static int set_path(struct cm_id *id, const void *value, size_t size)
{
	const uint32_t usable =
		IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	struct ibv_path_data data;

	if (size % sizeof(data) || !is_resolved(to_soft(id)))
		return -EINVAL;
	for (size_t at = 0; at < size; at += sizeof(data)) {
		enum ibv_mtu mtu;

		memcpy(&data, (const char *)value + at, sizeof(data));
		mtu = data.path.mtu & 0x3f;
		if (data.flags != usable || mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
			continue;
		to_soft(id)->tos = data.path.tclass;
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
	struct soft_id *soft = to_soft(id);
	int error = 0;

	if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return set_path(id, value, size);
	cm_lock();
	switch (level == RDMA_OPTION_ID ? name : -1) {
	case RDMA_OPTION_ID_TOS:
		soft->tos = *(const uint8_t *)value;
		break;
	case RDMA_OPTION_ID_REUSEADDR:
		soft->reuse_address = is_set(value);
		break;
	case RDMA_OPTION_ID_AFONLY:
		soft->local.afonly = is_set(value);
		soft->afonly_set = true;
		break;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		soft->timeout = *(const uint8_t *)value;
		soft->timeout_set = true;
		break;
	default:
		error = -ENOSYS;
		break;
	}
	cm_unlock();
	return error;
}

/* Not even a rejection can go back, so the requester only times out. Its listener has to tell. */
static int check_route_back(const struct soft_id *soft)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;
	int error = check_route(soft, &soft->remote);

	if ((error == -EADDRNOTAVAIL || error == -ENETUNREACH) && !atomic_flag_test_and_set(&said))
		anyverbs_log_unasked("librdmacm: a request from %s cannot be answered: %s",
				     address_text(&soft->remote).text, anyverbs_last_error());
	return error;
}

/*
 * Both addresses of a request come from the peer. The local one must be a port's, and so must the
 * remote one, unless the RoCE link has checked it against the packet.
 */
static int attach_request(struct soft_id *soft)
{
	int error = attach_port(soft, &soft->local.address);
	bool over_roce;

	if ((error && error != -EADDRNOTAVAIL) || is_on_this_host(&soft->remote))
		return error;
	cm_lock();
	over_roce = soft->connection.peer && soft->connection.peer->link == &roce_link;
	cm_unlock();
	soft->other_host = true;
	return over_roce ? check_route_back(soft) : -EADDRNOTAVAIL;
}

/*
 * The kernel binds a loopback address to no device, and programs tell by this that they must
 * advertise another. On a host with no network, it is the device's own address.
 */
static bool hides_device(const struct soft_id *soft)
{
	return soft->id->state <= ID_LISTENING && address_is_loopback(&soft->local.address) &&
	       interfaces_have_network();
}

/* As the program sees it: on InfiniBand, with the ports' GIDs and LIDs. */
static struct ibv_sa_path_rec path_record(const struct soft_id *soft)
{
	struct ibv_sa_path_rec path = soft->path;
	struct ibv_ah_attr attr;

	path.sgid = address_to_gid(&soft->local.address);
	path.dgid = address_to_gid(&soft->remote);
	path.pkey = htons(soft->port->pkey);
	if (!soft->port->infiniband)
		return path;
	attr = soft_ah_attr(soft, &path.dgid);
	path.sgid = port_id_gid(soft->port->id);
	path.slid = htons(port_id_lid(soft->port->id));
	path.dgid = address_is_wildcard(&soft->remote) ? (union ibv_gid){ 0 } : attr.grh.dgid;
	path.dlid = htons(attr.dlid);
	if (!attr.is_global)
		path.hop_limit = 0;
	return path;
}

static int soft_query(struct cm_id *id)
{
	struct rdma_route *route = &id->public.route;
	struct soft_id *soft = to_soft(id);
	int error = id->state == ID_REQ_RECEIVED ? attach_request(soft) : 0;
	struct ibv_sa_path_rec path;

	if (error)
		return error;
	memcpy(&route->addr.src_storage, &soft->local.address, sizeof(soft->local.address));
	memcpy(&route->addr.dst_storage, &soft->remote, sizeof(soft->remote));
	if (!soft->port || hides_device(soft))
		return 0;
	path = path_record(soft);
	route->addr.addr.ibaddr = (struct rdma_ib_addr){ path.sgid, path.dgid, path.pkey };
	/* A SIDR_REQ brings no path. */
	if (soft->routed) {
		id->paths[0] = path;
		route->path_rec = id->paths;
		route->num_paths = 1;
	}
	return cm_device_attach(id, soft->port->device->cm, soft->port->number);
}

struct ibv_ah_attr soft_ah_attr(const struct soft_id *soft, const union ibv_gid *to)
{
	/* An address that has gone and come back may have another index. */
	int index = soft_port_gid_index(soft->port, soft->port->device->cm->context,
					&soft->local.address);
	union ibv_gid own = port_id_address(soft->port->id);
	union address address = address_from_gid(to);
	/* One LID stands for all of this host's addresses. */
	bool to_self =
		soft->port->infiniband && !soft->other_host && !address_is_multicast(&address);
	struct ibv_ah_attr attr = soft_port_ah_attr(soft->port, index < 0 ? soft->gid_index : index,
						    to_self ? &own : to);

	if (soft->routed)
		attr.grh.hop_limit = soft->path.hop_limit;
	attr.grh.flow_label = ntohl(soft->path.flow_label);
	attr.grh.traffic_class = soft->path.traffic_class;
	return attr;
}

static int soft_join(struct cm_group *group)
{
	union ibv_gid gid = address_to_gid(&group->address);
	const struct soft_id *soft = to_soft(group->id);
	struct cm_event *event;
	int error;

	if (!address_is_multicast(&group->address))
		return -EINVAL;
	error = roce_join(soft->port, soft->gid_index, &group->address);
	if (error)
		return error;
	event = cm_event_new(group->id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
	if (!event)
		return -ENOMEM;
	event->group = group;
	event->public.param.ud = (struct rdma_ud_param){
		.private_data = group->context,
		.ah_attr = soft_ah_attr(soft, &gid),
		.qp_num = MULTICAST_QPN,
		.qkey = RDMA_UDP_QKEY,
	};
	cm_lock();
	cm_event_post(event);
	cm_unlock();
	return 0;
}

const struct cm_backend soft_backend = {
	.index = CM_BACKEND_SOFT,
	.id_size = sizeof(struct soft_id),
	.owns_device = soft_owns_device,
	.after_fork = soft_after_fork,
	.open_channel = soft_open_channel,
	.request_dequeued = soft_request_dequeued,
	.create_id = soft_create_id,
	.destroy_id = soft_destroy_id,
	.set_option = soft_set_option,
	.bind = soft_bind,
	.unbind = soft_unbind,
	.resolve_address = soft_resolve_address,
	.resolve_route = soft_resolve_route,
	.query = soft_query,
	.qp_attributes = soft_qp_attributes,
	.listen = soft_listen,
	.unlisten = soft_unlisten,
	.connect = soft_connect,
	.accept = soft_accept,
	.reject = soft_reject,
	.notify = soft_notify,
	.disconnect = soft_disconnect,
	.join = soft_join,
};
