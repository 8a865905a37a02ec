/* SPDX-License-Identifier: BSD-2-Clause */
/* What NETLINK_RDMA tells about devices. */
#include "libibverbs/uverbs/discover.h"
#include "libibverbs/uverbs/netlink.h"

static struct nl_msg *new_request(int command, int flags)
{
	return nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), flags);
}

static int on_device(struct nl_msg *reply, void *argument)
{
	struct nlattr *index = netlink_find(reply, 0, RDMA_NLDEV_ATTR_DEV_INDEX, sizeof(uint32_t));
	struct nlattr *guid = netlink_find(reply, 0, RDMA_NLDEV_ATTR_NODE_GUID, sizeof(uint64_t));
	struct nlattr *type = netlink_find(reply, 0, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, 1);
	struct nlattr *name = netlink_find(reply, 0, RDMA_NLDEV_ATTR_DEV_NAME, 1);
	struct kernel_device *device;

	if (!index || !guid || !type || !name)
		return -NLE_MISSING_ATTR;
	device = kernel_devices_add(argument, nla_get_string(name));
	if (!device)
		return -NLE_NOMEM;
	device->index = (int)nla_get_u32(index);
	device->guid = htobe64(nla_get_u64(guid));
	device->node_type = nla_get_u8(type);
	return NL_OK;
}

static int on_chardev(struct nl_msg *reply, void *argument)
{
	struct nlattr *number = netlink_find(reply, 0, RDMA_NLDEV_ATTR_CHARDEV, sizeof(uint64_t));
	struct nlattr *abi = netlink_find(reply, 0, RDMA_NLDEV_ATTR_CHARDEV_ABI, sizeof(uint64_t));
	struct nlattr *driver =
		netlink_find(reply, 0, RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID, sizeof(uint32_t));
	struct nlattr *name = netlink_find(reply, 0, RDMA_NLDEV_ATTR_CHARDEV_NAME, 1);
	struct kernel_device *device = argument;

	if (!number || !abi || !name)
		return -NLE_MISSING_ATTR;
	nla_strlcpy(device->dev_name, name, sizeof(device->dev_name));
	device->number = nla_get_u64(number); /* encoded as in stat() */
	device->abi = nla_get_u64(abi);
	if (driver)
		device->driver_id = nla_get_u32(driver);
	return NL_OK;
}

/* On a failure the device stays without a name in /dev, and sysfs gets its turn. */
static void find_chardev(struct nl_sock *socket, struct kernel_device *device)
{
	struct nl_msg *request = new_request(RDMA_NLDEV_CMD_GET_CHARDEV, 0);

	if (request && (nla_put_u32(request, RDMA_NLDEV_ATTR_DEV_INDEX, device->index) ||
			nla_put_string(request, RDMA_NLDEV_ATTR_CHARDEV_TYPE, "uverbs"))) {
		nlmsg_free(request);
		return;
	}
	netlink_ask(socket, request, on_chardev, device);
}

int nldev_find_devices(struct kernel_devices *found)
{
	struct nl_sock *socket = netlink_open(NETLINK_RDMA);
	int error;

	if (!socket)
		return -EPROTONOSUPPORT;
	error = netlink_ask(socket, new_request(RDMA_NLDEV_CMD_GET, NLM_F_DUMP), on_device, found);
	for (size_t i = 0; !error && i < found->count; i++)
		find_chardev(socket, &found->devices[i]);
	nl_socket_free(socket);
	if (error == -NLE_NOMEM)
		return -ENOMEM;
	return error ? -EPROTO : 0;
}

static int on_system(struct nl_msg *reply, void *argument)
{
	struct nlattr *copies = netlink_find(reply, 0, KERNEL_NLDEV_SYS_ATTR_COPY_ON_FORK, 1);

	*(bool *)argument = copies && nla_get_u8(copies);
	return NL_OK;
}

bool nldev_copies_on_fork(void)
{
	struct nl_sock *socket = netlink_open(NETLINK_RDMA);
	bool copies = false;

	if (!socket)
		return false;
	netlink_ask(socket, new_request(RDMA_NLDEV_CMD_SYS_GET, 0), on_system, &copies);
	nl_socket_free(socket);
	return copies;
}
