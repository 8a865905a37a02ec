/* SPDX-License-Identifier: BSD-2-Clause */
/* Events from the kernel, or from a lender. Everything here is called under the lock. */
#include <poll.h>

#include "librdmacm/kernel/kernel.h"
#include "util/descriptor.h"

#define WAKE_TIMEOUT_MS 1000

struct get_event {
	struct kernel_channel *kernel;
	struct ucma_event reply;
};

static void stop_waking(struct kernel_channel *kernel)
{
	if (kernel->waking)
		ucma_destroy(kernel, RDMA_USER_CM_CMD_DESTROY_ID, kernel->wake_handle);
	kernel->waking = false;
}

/*
 * For the few events that the library makes itself. Only an event of the kernel's makes the node
 * readable, so an id of our own resolves the wildcard address, which sends nothing. The event goes
 * when that id does.
 */
int kernel_set_readable(struct cm_channel *channel, bool readable)
{
	struct kernel_channel *kernel = to_kernel_channel(channel);
	struct rdma_ucm_resolve_ip command = { .dst_addr.sin6_family = AF_INET,
					       .timeout_ms = WAKE_TIMEOUT_MS };
	int error;

	if (!readable)
		stop_waking(kernel);
	if (readable == kernel->waking)
		return 0;
	error = ucma_create(kernel, kernel, RDMA_PS_IPOIB, IBV_QPT_UD, &kernel->wake_handle);
	if (error)
		return error;
	kernel->waking = true;
	command.id = kernel->wake_handle;
	error = SUBMIT(kernel, RESOLVE_IP, command, 0);
	if (error)
		stop_waking(kernel);
	return error;
}

bool kernel_has_event(const struct cm_channel *channel)
{
	const struct kernel_channel *kernel = to_kernel_channel(channel);
	struct pollfd wanted = { .fd = fd_checked(kernel->watch.fd), .events = POLLIN };

	return !kernel->relay.ended && poll(&wanted, 1, 0) > 0;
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

static struct cm_event *request_new(struct kernel_channel *kernel, struct cm_id *listener,
				    uint32_t handle)
{
	struct cm_event *event = NULL;
	struct cm_id *id;

	/* The listener may have migrated since a waiting thread got this. */
	if (channel_of(listener) == kernel || !ucma_migrate(kernel, channel_of(listener), handle)) {
		kernel = channel_of(listener);
		event = cm_request_new(listener, &kernel_backend);
	}
	if (!event) {
		ucma_destroy(kernel, RDMA_USER_CM_CMD_DESTROY_ID, handle);
		return NULL;
	}
	id = to_id(event->public.id);
	to_kernel_id(id)->handle = handle;
	if (kernel->relay.session)
		relay_add_id(&kernel->relay, &to_kernel_id(id)->relayed, id);
	return event;
}

static int decode_event(struct kernel_channel *kernel, struct ucma_event *reply,
			struct cm_event **result)
{
	void *subject = (void *)(uintptr_t)reply->uid;
	struct cm_group *group = NULL;
	struct cm_id *id = subject;
	struct cm_event *event;

	if (subject == kernel) {
		stop_waking(kernel);
		return 0;
	}
	if (reply->event == RDMA_CM_EVENT_MULTICAST_JOIN ||
	    reply->event == RDMA_CM_EVENT_MULTICAST_ERROR) {
		group = subject;
		id = group->id;
		to_kernel_group(group)->events++;
	}
	/* Whoever destroys it waits for this count. */
	to_kernel_id(id)->events++;
	cm_wake_waiters();
	if (reply->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		event = request_new(kernel, id, reply->id);
	else
		event = cm_event_new(id, reply->event, reply->status);
	if (!event)
		return -ENOMEM;
	event->group = group;
	decode_parameters(event, reply);
	*result = event;
	return 0;
}

static int fetch_relayed(struct kernel_channel *kernel, struct cm_event **event)
{
	struct lend_cm_event lent;
	struct ucma_event reply;
	int error = relay_get_event(kernel->channel, &kernel->relay, fd_checked(kernel->watch.fd),
				    &lent);

	if (error)
		return error;
	memcpy(&reply, lent.event, sizeof(reply));
	error = decode_event(kernel, &reply, event);
	if (*event)
		relayed(to_id((*event)->public.id))->snapshot = lent.snapshot;
	return error;
}

/* Waits, and is a cancellation point, as far as the descriptor and the thread allow. */
static int write_get_event(struct get_event *get)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		struct rdma_ucm_get_event body;
	} message = { { RDMA_USER_CM_CMD_GET_EVENT, sizeof(message.body), sizeof(get->reply) },
		      { (uintptr_t)&get->reply } };

	return write(fd_checked(get->kernel->watch.fd), &message, sizeof(message)) < 0 ? -errno : 0;
}

int kernel_fetch_event(struct cm_channel *channel, struct cm_event **event)
{
	struct get_event get = { .kernel = to_kernel_channel(channel) };
	int fd, flags, error;

	if (get.kernel->relay.session)
		return fetch_relayed(get.kernel, event);
	/* After setuid() the kernel would refuse the command, though it has nothing to say. */
	if (!kernel_has_event(channel))
		return -EAGAIN;
	/* The node may be the program's descriptor, and a waiting thread may take the event. */
	fd = get.kernel->watch.fd;
	flags = channel->owner ? fcntl(fd, F_GETFL) : O_NONBLOCK;
	if (!(flags & O_NONBLOCK))
		fcntl(fd, F_SETFL, flags | O_NONBLOCK);
	error = write_get_event(&get);
	if (!(flags & O_NONBLOCK))
		fcntl(fd, F_SETFL, flags);
	return error ?: decode_event(get.kernel, &get.reply, event);
}

/* The C library may cancel a thread whose write() has just succeeded. */
static void keep_event(void *argument)
{
	struct get_event *get = argument;
	struct cm_event *event = NULL;

	cm_lock();
	if (get->reply.uid)
		decode_event(get->kernel, &get->reply, &event);
	if (event)
		cm_event_post(event);
	cm_channel_update(get->kernel->channel);
	cm_unlock();
}

static NOINLINE int wait_in_kernel(struct get_event *get)
{
	int error;

	pthread_cleanup_push(keep_event, get);
	error = write_get_event(get);
	pthread_cleanup_pop(0);
	return error;
}

int kernel_wait_event(struct cm_channel *channel, struct cm_event **event)
{
	struct get_event get = { .kernel = to_kernel_channel(channel) };
	int error;

	cm_unlock();
	error = wait_in_kernel(&get);
	cm_lock();
	return error ?: decode_event(get.kernel, &get.reply, event);
}

void kernel_queue_relayed_events(const struct cm_id *id)
{
	int error;

	do {
		struct cm_event *event = NULL;

		error = fetch_relayed(channel_of(id), &event);
		if (event)
			cm_event_post(event);
	} while (!error || error == -ENOMEM);
}
