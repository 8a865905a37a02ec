/* SPDX-License-Identifier: BSD-2-Clause */
/* What the state of the software device does to ids: a port that is down, and an unplugging. */
#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "librdmacm/soft/soft.h"

static struct cm_device *watched;
static struct watch changes;
static struct list users = LIST_INIT(users);

/* As the kernel does, ends each id's connection and frees its port, and leaves the id to destroy.
 */
static void remove_device(void)
{
	struct soft_id *soft;

	watched->removed = true;
	watched = NULL;
	loop_close(&changes);
	while ((soft = list_first(&users, struct soft_id, user_node))) {
		soft_hang_up(soft);
		handshake_report(&soft->connection, RDMA_CM_EVENT_DEVICE_REMOVAL, 0, NULL, NULL);
	}
}

static void device_changed(struct watch *unused)
{
	struct ibv_port_attr port;

	if (ibv_query_port(watched->context, SOFT_PORT, &port) == EIO)
		remove_device();
}

/*
 * The context's events are the program's to read, so the loop only hears that one has come. That
 * is enough: after an unplugging the descriptor stays readable.
 */
static int watch_device(struct cm_device *device)
{
	int error = loop_start();

	if (error)
		return error;
	changes = (struct watch){ fcntl(device->context->async_fd, F_DUPFD_CLOEXEC, 0),
				  device_changed };
	if (changes.fd < 0)
		return -errno;
	error = loop_watch(&changes, EPOLLIN | EPOLLET);
	if (error)
		close(changes.fd);
	else
		watched = device;
	return error;
}

int presence_join(struct soft_id *soft, struct cm_device *device)
{
	int error = 0;

	cm_lock();
	if (device->removed || soft_is_removed(soft))
		error = -ENODEV;
	else if (!watched)
		error = watch_device(device);
	if (!error && !soft->device) {
		soft->device = device;
		list_append(&users, &soft->user_node);
	}
	cm_unlock();
	return error;
}

void presence_leave(struct soft_id *soft)
{
	cm_lock();
	list_remove(&soft->user_node);
	soft->device = NULL;
	cm_unlock();
}

void presence_forget(void)
{
	watched = NULL;
	list_remove(&users);
}

bool handshake_is_cut_off(void)
{
	struct ibv_port_attr port;

	return watched && !ibv_query_port(watched->context, SOFT_PORT, &port) &&
	       port.state != IBV_PORT_ACTIVE;
}
