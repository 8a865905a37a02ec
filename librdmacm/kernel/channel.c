/* SPDX-License-Identifier: BSD-2-Clause */
/* A channel of /dev/infiniband/rdma_cm, or of a lender, and the way that commands take to it. */
#include <sys/epoll.h>

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <rdma/rdma_netlink.h>

#include "librdmacm/kernel/kernel.h"
#include "util/descriptor.h"

int ucma_submit(const struct kernel_channel *channel, uint32_t command, const void *body,
		size_t size, size_t reply_size)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		uint8_t body[sizeof(struct ucma_accept)];
	} message = { .header = { .cmd = command, .in = size, .out = reply_size } };
	ssize_t written;

	if (channel->relay.session)
		return relay_submit(&channel->relay, command, body, size, reply_size);
	memcpy(message.body, body, size);
	written = NOCANCEL(
		write(fd_checked(channel->watch.fd), &message, sizeof(message.header) + size));
	return min(written, 0);
}

int ucma_create(const struct kernel_channel *channel, const void *subject,
		enum rdma_port_space space, enum ibv_qp_type type, uint32_t *handle)
{
	struct rdma_ucm_create_id_resp reply = { 0 };
	struct rdma_ucm_create_id command = {
		.uid = (uintptr_t)subject,
		.response = (uintptr_t)&reply,
		.ps = space,
		.qp_type = type,
	};
	int error = SUBMIT(channel, CREATE_ID, command, sizeof(reply));

	*handle = reply.id;
	return error;
}

uint32_t ucma_destroy(const struct kernel_channel *channel, uint32_t operation, uint32_t handle)
{
	struct rdma_ucm_destroy_id_resp reply = { 0 };
	struct rdma_ucm_destroy_id command = { .response = (uintptr_t)&reply, .id = handle };

	ucma_submit(channel, operation, &command, sizeof(command), sizeof(reply));
	return reply.events_reported;
}

int ucma_migrate(const struct kernel_channel *from, const struct kernel_channel *to,
		 uint32_t handle)
{
	struct rdma_ucm_migrate_resp reply;
	struct rdma_ucm_migrate_id command = { (uintptr_t)&reply, handle, from->watch.fd };

	return SUBMIT(to, MIGRATE_ID, command, sizeof(reply));
}

/*
 * Asking for the character device of the client "rdma_cm" makes the kernel load rdma_ucm, for any
 * user. It has done so by the time that the send returns, so the answer is of no interest.
 */
static void request_rdma_ucm(void)
{
	struct nl_msg *request =
		nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET_CHARDEV), 0);
	struct nl_sock *socket = nl_socket_alloc();
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (request && socket &&
	    !nla_put_string(request, RDMA_NLDEV_ATTR_CHARDEV_TYPE, "rdma_cm") &&
	    !nl_connect(socket, NETLINK_RDMA))
		nl_send_auto(socket, request);
	nl_socket_free(socket);
	nlmsg_free(request);
	pthread_setcancelstate(cancel_state, NULL);
}

static int open_node(bool has_devices, int flags)
{
	int fd = NOCANCEL(open(UCMA_NODE, O_RDWR | O_CLOEXEC | flags));

	/* ENODEV is a node that has outlived the module. */
	if (has_devices && (fd == -ENOENT || fd == -ENODEV)) {
		request_rdma_ucm();
		fd = NOCANCEL(open(UCMA_NODE, O_RDWR | O_CLOEXEC | flags));
	}
	if (fd >= 0 || !has_devices)
		return fd;
	return cm_fail(fd == -ENOENT ? ENODEV : -fd, "cannot open " UCMA_NODE ": %s%s",
		       strerror(-fd), fd == -ENOENT ? "; load the module rdma_ucm" : "");
}

/* The program polls the node itself, and its threads wait in the kernel. */
static int open_as_owner(struct kernel_channel *kernel)
{
	int fd = open_node(true, 0);

	if (fd < 0)
		return fd;
	fd = fd_own(fd);
	if (fd < 0)
		return cm_fail_action(fd, "create the channel's descriptor");
	kernel->channel->public.fd = kernel->watch.fd = fd;
	kernel->channel->owner = &kernel_backend;
	return 0;
}

static void event_came(struct watch *watch)
{
	cm_channel_update(container_of(watch, struct kernel_channel, watch)->channel);
}

/* The node is opened with no device too, for one that is added later. */
static int open_watched(struct kernel_channel *kernel, bool has_devices)
{
	bool relayed = relay_is_wanted();
	int fd = relayed ? relay_open(&kernel->relay) : open_node(has_devices, O_NONBLOCK), error;

	if (fd < 0)
		return relayed && has_devices ? cm_fail_action(fd, "borrow a channel") : fd;
	kernel->watch.ready = event_came;
	cm_lock();
	error = loop_start();
	if (error)
		close(fd);
	else
		error = loop_watch(&kernel->watch, fd, EPOLLIN | EPOLLET);
	cm_unlock();
	if (error && relayed)
		relay_close(&kernel->relay);
	return error && has_devices ? cm_fail_action(error, "watch the channel") : error;
}

int kernel_open_channel(struct cm_channel *channel, bool has_devices)
{
	struct kernel_channel *kernel = calloc(1, sizeof(*kernel));
	int error;

	if (!kernel)
		return cm_fail_action(-ENOMEM, "allocate a channel");
	kernel->channel = channel;
	/* The socket of a lender that has ended would be readable for ever. */
	if (has_devices && !channel->backends && !relay_is_wanted())
		error = open_as_owner(kernel);
	else
		error = open_watched(kernel, has_devices);
	if (error)
		free(kernel);
	else
		channel->priv[CM_BACKEND_KERNEL] = kernel;
	return error;
}

void kernel_close_channel(struct cm_channel *channel)
{
	struct kernel_channel *kernel = to_kernel_channel(channel);

	if (kernel->relay.session)
		relay_close(&kernel->relay);
	if (channel->owner) {
		fd_close(kernel->watch.fd);
	} else {
		cm_lock();
		loop_close(&kernel->watch);
		cm_unlock();
	}
	free(kernel);
}
