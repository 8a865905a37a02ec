/* SPDX-License-Identifier: BSD-2-Clause */
/* The software back end's devices, and what their state does to ids: a port down, a removal. */
#include <sys/epoll.h>

#include <infiniband/provider.h>

#include "librdmacm/soft/soft.h"
#include "util/phys_state.h"

/* The one provider whose QP numbers, GIDs and QP 1 this back end understands. */
#define PROVIDER "soft"

/* Of the MGIDs for IP groups: link-local scope, and the signatures of RFC 4391. */
#define MGID_SCOPE 0x12
#define MGID_IPV4 0x40
#define MGID_IPV6 0x60
#define MGID_SIGNATURE 0x1b

static struct list devices = LIST_INIT(devices);
static unsigned int removals;
static bool all_open;

bool soft_owns_device(struct ibv_device *device)
{
	return anyverbs_device_is_software(device) &&
	       !strcmp(anyverbs_device_provider(device), PROVIDER);
}

/* As the kernel does: each id loses its connection and its port, and is left to be destroyed. */
static void soft_device_remove(struct soft_device *device)
{
	struct soft_id *soft;

	device->cm->removed = true;
	removals++;
	all_open = false;
	loop_close(&device->async_events);
	while ((soft = list_first(&device->ids, struct soft_id, device_node))) {
		soft_id_shutdown(soft);
		handshake_report(&soft->connection, RDMA_CM_EVENT_DEVICE_REMOVAL, 0, NULL, NULL);
	}
}

/*
 * The context's events are the program's to read, so the loop only learns that one has come. That
 * is enough: after a removal the descriptor stays readable.
 */
static void soft_device_event(struct watch *watch)
{
	struct soft_device *device = container_of(watch, struct soft_device, async_events);
	struct ibv_port_attr port;

	if (ibv_query_port(device->cm->context, device->ports[0].number, &port) == EIO)
		soft_device_remove(device);
}

static int watch_async_events(struct soft_device *device)
{
	device->async_events = (struct watch){ .borrowed = true, .ready = soft_device_event };
	return loop_start()
		       ?: loop_watch(&device->async_events, device->cm->context->async_fd,
				     EPOLLIN | EPOLLET);
}

static int soft_port_init(struct soft_port *port, struct soft_device *device, uint8_t number)
{
	struct ibv_device_attr limits;
	struct ibv_port_attr attr;
	union ibv_gid gid;
	__be16 pkey;
	int error = ibv_query_device(device->cm->context, &limits)
			    ?: ibv_query_port(device->cm->context, number, &attr);

	if (error)
		return -error;
	if (ibv_query_pkey(device->cm->context, number, 0, &pkey) ||
	    ibv_query_gid(device->cm->context, number, 0, &gid))
		return -errno;
	/* sgid_index has eight bits. */
	*port = (struct soft_port){ .device = device,
				    .number = number,
				    .pkey = be16toh(pkey),
				    .ack_delay = limits.local_ca_ack_delay,
				    .gid_count = min(attr.gid_tbl_len, UINT8_MAX + 1) };
	port->infiniband =
		attr.link_layer == IBV_LINK_LAYER_INFINIBAND && port_id_from_gid(&port->id, &gid);
	return 0;
}

static int soft_device_add(struct cm_device *cm)
{
	struct soft_device *device, *removed = NULL;
	int error = cm->port_count ? 0 : -ENODEV;

	list_for_each(device, &devices, node) {
		if (device->cm == cm)
			return 0;
		if (!removed && device->cm->context->device == cm->context->device)
			removed = device;
	}
	device = calloc(1, sizeof(*device) + cm->port_count * sizeof(device->ports[0]));
	if (!device)
		return -ENOMEM;
	device->cm = cm;
	list_init(&device->ids);
	for (int i = 0; i < cm->port_count && !error; i++)
		error = soft_port_init(&device->ports[i], device, i + 1);
	error = error ?: watch_async_events(device);
	/* A device that comes back keeps its place, and so its addresses. */
	if (!error)
		list_append(removed ? &removed->node : &devices, &device->node);
	else
		free(device);
	return error;
}

/* Returns the first error. */
static int open_listed(struct ibv_device **list)
{
	int first = 0;

	for (; *list; list++) {
		struct cm_device *cm;
		int error;

		if (!soft_owns_device(*list))
			continue;
		error = cm_device_open(*list, &cm);
		if (!error) {
			cm_lock();
			error = soft_device_add(cm);
			cm_unlock();
		}
		first = first ?: error;
	}
	return first;
}

int soft_devices_open(void)
{
	unsigned int removals_before;
	struct ibv_device **list;
	int error;
	bool done;

	cm_lock();
	done = all_open;
	removals_before = removals;
	cm_unlock();
	if (done)
		return 0;
	list = ibv_get_device_list(NULL);
	if (!list)
		return -errno;
	error = open_listed(list);
	ibv_free_device_list(list);
	cm_lock();
	done = soft_port_next(NULL);
	all_open = done && !error && removals == removals_before;
	cm_unlock();
	return done ? 0 : error ?: -ENODEV;
}

struct soft_port *soft_port_next(const struct soft_port *port)
{
	struct soft_device *device = port ? port->device : NULL;

	if (port && port->number < device->cm->port_count)
		return &device->ports[port->number];
	device = port ? list_next(&devices, device, node)
		      : list_first(&devices, struct soft_device, node);
	while (device && device->cm->removed)
		device = list_next(&devices, device, node);
	return device ? device->ports : NULL;
}

/* False for an empty slot. */
static bool address_at(const struct soft_port *port, struct ibv_context *context, int gid_index,
		       union address *address)
{
	struct ibv_gid_entry entry;
	struct port_id id;
	union ibv_gid gid;

	if (ibv_query_gid(context, port->number, gid_index, &gid) ||
	    (!gid.global.subnet_prefix && !gid.global.interface_id))
		return false;
	/* An InfiniBand port has the address in its GID. No interface has such a GID itself. */
	if (port_id_from_gid(&id, &gid)) {
		gid = port_id_address(id);
		if (!port->infiniband)
			return false;
	}
	*address = address_from_gid(&gid);
	if (address_is_link_local(address) &&
	    !ibv_query_gid_ex(context, port->number, gid_index, &entry, 0))
		address_set_scope(address, entry.ndev_ifindex);
	return true;
}

static bool is_ipv4_loopback(const union address *address)
{
	return address->any.sa_family == AF_INET && address_is_loopback(address);
}

static bool is_roce_v1(const struct soft_port *port, struct ibv_context *context, int gid_index)
{
	struct ibv_gid_entry entry;

	return !ibv_query_gid_ex(context, port->number, gid_index, &entry, 0) &&
	       entry.gid_type == IBV_GID_TYPE_ROCE_V1;
}

int soft_port_gid_index(const struct soft_port *port, struct ibv_context *context,
			const union address *address)
{
	union address entry;

	/* One GID stands for all of 127.0.0.0/8. */
	for (int index = 0; index < port->gid_count; index++)
		if (address_at(port, context, index, &entry) &&
		    (address_same_host(&entry, address) ||
		     (is_ipv4_loopback(&entry) && is_ipv4_loopback(address))) &&
		    !is_roce_v1(port, context, index))
			return index;
	return -1;
}

/* A lone port is taken whatever its state, and so is not asked. */
static bool is_eligible(const struct soft_port *port)
{
	struct ibv_port_attr attr;

	return !soft_port_next(soft_port_next(NULL)) ||
	       (!ibv_query_port(port->device->cm->context, port->number, &attr) &&
		attr.state == IBV_PORT_ACTIVE);
}

struct soft_port *soft_port_default(void)
{
	struct soft_port *port;

	for_each_soft_port(port)
		if (is_eligible(port))
			return port;
	return soft_port_next(NULL);
}

struct soft_port *soft_port_find(const union address *address, uint8_t *gid_index)
{
	struct soft_port *port, *found = NULL;

	for_each_soft_port(port) {
		int index = soft_port_gid_index(port, port->device->cm->context, address);
		bool eligible = index >= 0 && is_eligible(port);

		if (eligible || (index >= 0 && !found)) {
			*gid_index = index;
			found = port;
		}
		if (eligible)
			break;
	}
	return found;
}

/* As Linux makes it for RDMA_PS_UDP: IPoIB's, with a byte that keeps the two apart. */
static union ibv_gid mgid_of(const struct soft_port *port, const union ibv_gid *group, bool ipv4)
{
	union ibv_gid mgid = { .raw = { 0xff, MGID_SCOPE, ipv4 ? MGID_IPV4 : MGID_IPV6,
					MGID_SIGNATURE, port->pkey >> 8, port->pkey & 0xff } };
	size_t start = ipv4 ? 12 : 6;

	memcpy(mgid.raw + start, group->raw + start, sizeof(mgid) - start);
	if (ipv4)
		mgid.raw[start] &= 0x0f;
	mgid.raw[7] = 1;
	return mgid;
}

struct ibv_ah_attr soft_port_ah_attr(const struct soft_port *port, uint8_t gid_index,
				     const union ibv_gid *to)
{
	struct ibv_ah_attr attr = {
		.grh = { .dgid = *to, .sgid_index = gid_index, .hop_limit = SOFT_HOP_LIMIT },
		.is_global = 1,
		.port_num = port->number,
	};
	/* No message tells a peer's rank. Any of its host's leads there. */
	struct port_id peer = { gid_ipv4_address(to), port->id.rank };
	union address address = address_from_gid(to);

	if (!port->infiniband)
		return attr;
	if (address_is_multicast(&address)) {
		attr.grh.dgid = mgid_of(port, to, address.any.sa_family == AF_INET);
		attr.dlid =
			FIRST_MULTICAST_LID + peer.address % (PERMISSIVE_LID - FIRST_MULTICAST_LID);
		return attr;
	}
	attr.grh.dgid = port_id_gid(peer);
	attr.dlid = port_id_lid(peer);
	attr.is_global = !port_id_is_in_subnet(peer, port->id.address);
	return attr;
}

bool soft_first_address(int family, union address *address)
{
	struct soft_port *port;

	for_each_soft_port(port)
		for (int index = 0; index < port->gid_count; index++)
			if (address_at(port, port->device->cm->context, index, address) &&
			    address->any.sa_family == family)
				return true;
	return false;
}

/* A link without carrier loses its own MADs, and leaves those of other links and of this host. */
static bool port_is_down(const struct soft_port *port)
{
	struct ibv_port_attr attr;

	return !ibv_query_port(port->device->cm->context, port->number, &attr) &&
	       attr.phys_state == PHYS_STATE_DISABLED;
}

/* This is asked for every MAD, so the GID tables are searched only if the ports differ. */
bool handshake_port_is_down(const struct mad *request, bool passive)
{
	union address source, destination;
	unsigned int count = 0, down = 0;
	struct soft_port *port;
	uint8_t gid_index;

	for_each_soft_port(port) {
		count++;
		down += port_is_down(port);
	}
	if (!down || down == count)
		return down;
	if (!request || !mad_get_addresses(request, &source, &destination))
		return false;
	port = soft_port_find(passive ? &destination : &source, &gid_index);
	return port && port_is_down(port);
}

/* A fault may name a device, so this asks the one that addresses go to. */
bool handshake_mad_is_lost(void)
{
	const struct soft_port *port = soft_port_default();
	struct anyverbs_context *context =
		port ? (struct anyverbs_context *)port->device->cm->context : NULL;

	return context && context->loses_mad && context->loses_mad(&context->ibv);
}

void soft_devices_after_fork(void)
{
	list_remove(&devices);
	all_open = false;
}
