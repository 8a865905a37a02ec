/* SPDX-License-Identifier: BSD-2-Clause */
/* The borrower's ids and multicast groups, and which devices they are on. */
#include <search.h>
#include <stdlib.h>

#include <infiniband/ib.h>

#include "cm.h"

#define NO_INDEX UINT32_MAX

static void *tree;
static unsigned int id_count;

int ucma_write(const struct relay_channel *channel, uint32_t command, const void *body, size_t size,
	       size_t response_size)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		uint8_t body[LEND_COMMAND_SIZE];
	} message;

	message.header = (struct rdma_ucm_cmd_hdr){ command, size, response_size };
	memcpy(message.body, body, size);
	return write(channel->kernel, &message, sizeof(message.header) + size) < 0 ? -errno : 0;
}

void ucma_destroy(const struct relay_channel *channel, uint32_t command, uint32_t handle)
{
	struct rdma_ucm_destroy_id_resp response;
	struct rdma_ucm_destroy_id body = { .response = (uintptr_t)&response, .id = handle };

	ucma_write(channel, command, &body, sizeof(body), sizeof(response));
}

int ucma_query_route(const struct relay_channel *channel, uint32_t handle, struct ucma_route *route)
{
	struct rdma_ucm_query body = { .response = (uintptr_t)route, .id = handle };

	*route = (struct ucma_route){ .ibdev_index = NO_INDEX };
	return ucma_write(channel, RDMA_USER_CM_CMD_QUERY_ROUTE, &body, sizeof(body),
			  sizeof(*route));
}

static int compare(const void *left, const void *right)
{
	const struct relay_id *a = left, *b = right;

	return (a->is_group - b->is_group) ?: (a->handle > b->handle) - (a->handle < b->handle);
}

bool relay_ids_are_full(void)
{
	return id_count >= LEND_MAX_IDS;
}

struct relay_id *relay_id_add(struct relay_channel *channel, struct relay_id *owner,
			      uint32_t handle)
{
	struct relay_id *id = relay_ids_are_full() ? NULL : malloc(sizeof(*id));

	if (id)
		*id = (struct relay_id){ .handle = handle,
					 .is_group = owner,
					 .on_lent_device = !devices_are_chosen(),
					 .channel = owner ? NULL : channel,
					 .owner = owner,
					 .groups = LIST_INIT(id->groups) };
	if (!id || !tsearch(id, &tree, compare)) {
		ucma_destroy(channel,
			     owner ? RDMA_USER_CM_CMD_LEAVE_MCAST : RDMA_USER_CM_CMD_DESTROY_ID,
			     handle);
		free(id);
		return NULL;
	}
	list_append(owner ? &owner->groups : &channel->ids, &id->node);
	id_count++;
	return id;
}

struct relay_id *relay_id_find(const struct relay_channel *channel, bool is_group, uint32_t handle)
{
	struct relay_id key = { .handle = handle, .is_group = is_group };
	struct relay_id **found = tfind(&key, &tree, compare);

	if (!found || (channel && (is_group ? (*found)->owner : *found)->channel != channel))
		return NULL;
	return *found;
}

static void remove_entry(struct relay_id *id)
{
	tdelete(id, &tree, compare);
	list_remove(&id->node);
	id_count--;
	free(id);
}

void relay_id_forget(struct relay_id *id)
{
	struct relay_id *group, *following;

	list_for_each_safe(group, following, &id->groups, node)
		remove_entry(group);
	remove_entry(id);
}

void relay_id_destroy(struct relay_id *id)
{
	ucma_destroy(id->channel, RDMA_USER_CM_CMD_DESTROY_ID, id->handle);
	relay_id_forget(id);
}

static bool is_listed(const struct lend_list *list, const struct ucma_route *route)
{
	for (uint32_t i = 0; list && i < list->count; i++) {
		const struct lend_device *device = &list->devices[i];

		/* Devices can share a GUID, which is all that Linux before 5.8 tells. */
		if (route->ibdev_index != NO_INDEX && device->index >= 0
			    ? route->ibdev_index == (uint32_t)device->index
			    : route->node_guid == device->guid)
			return true;
	}
	return false;
}

static enum id_device locate(const struct relay_channel *channel, uint32_t handle)
{
	static const struct lend_list *list;
	struct ucma_route route;

	if (ucma_query_route(channel, handle, &route))
		return ON_OTHER_DEVICE;
	if (!route.port_num)
		return ON_NO_DEVICE;
	/* It may have been added since we last looked. */
	if (!is_listed(list, &route))
		list = devices_list();
	return is_listed(list, &route) ? ON_LENT_DEVICE : ON_OTHER_DEVICE;
}

enum id_device relay_id_device(struct relay_id *id)
{
	enum id_device device =
		id->on_lent_device ? ON_LENT_DEVICE : locate(id->channel, id->handle);

	/* An id never leaves its device. */
	id->on_lent_device = device == ON_LENT_DEVICE;
	return device;
}

/* Makes @address one for any port. Returns its size, or 0 for an unknown family. */
static size_t clear_port(struct __kernel_sockaddr_storage *address)
{
	if (address->ss_family == AF_IB) {
		memset((char *)address + offsetof(struct sockaddr_ib, sib_sid), 0,
		       sizeof(struct sockaddr_ib) - offsetof(struct sockaddr_ib, sib_sid));
		return sizeof(struct sockaddr_ib);
	}
	/* Both versions of IP keep it in the same place. */
	memset((char *)address + offsetof(struct sockaddr_in, sin_port), 0, sizeof(in_port_t));
	if (address->ss_family == AF_INET)
		return sizeof(struct sockaddr_in);
	return address->ss_family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

/* A bind cannot be undone, so another id tries it first. */
bool address_is_withheld(const struct relay_channel *channel,
			 const struct __kernel_sockaddr_storage *address)
{
	struct rdma_ucm_create_id_resp probe = { 0 };
	struct rdma_ucm_create_id create = { .response = (uintptr_t)&probe, .ps = UCMA_PS_TCP };
	struct rdma_ucm_bind bind = { .addr = *address };
	bool withheld;

	bind.addr_size = clear_port(&bind.addr);
	if (!devices_are_chosen() || !bind.addr_size)
		return false;
	if (ucma_write(channel, RDMA_USER_CM_CMD_CREATE_ID, &create, sizeof(create), sizeof(probe)))
		return true;
	bind.id = probe.id;
	withheld = !ucma_write(channel, RDMA_USER_CM_CMD_BIND, &bind, sizeof(bind), 0) &&
		   locate(channel, probe.id) == ON_OTHER_DEVICE;
	ucma_destroy(channel, RDMA_USER_CM_CMD_DESTROY_ID, probe.id);
	return withheld;
}
