/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, importing, unplugging and closing a device. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libibverbs/core.h"
#include "util/descriptor.h"

#define STAND_IN_SEALS (F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SEAL)

/* Closed with objects or readers left. Under state_lock; keeps leak checkers content. */
static struct context *volatile closed_contexts;

static void install_tables(struct context *context)
{
	struct verbs_context *verbs = &context->verbs;
	struct ibv_context_ops *fast = &verbs->context.ops;

	verbs->sz = sizeof(*verbs);
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	fast->post_send = context->ops->post_send;
	fast->post_recv = context->ops->post_recv;
	fast->post_srq_recv = context->ops->post_srq_recv;
	fast->poll_cq = context->ops->poll_cq;
	fast->req_notify_cq = context->ops->req_notify_cq;
	fast_path_fill(&verbs->context);
	port_install(verbs);
	domain_install(verbs);
	mr_install(verbs);
	mw_install(verbs);
	dm_install(verbs);
	cq_install(verbs);
	srq_install(verbs);
	qp_install(verbs);
	unsupported_install(verbs);
}

static struct context *context_new(struct device *device)
{
	const struct anyverbs_ops *ops =
		device->software ? &device->provider->software_ops : &device->provider->kernel_ops;
	size_t hidden_size = align_up(offsetof(struct context, verbs.context), CACHE_LINE);
	size_t size = hidden_size +
		      align_up(max(ops->context_size, sizeof(struct anyverbs_context)), CACHE_LINE);
	char *allocation = aligned_alloc(CACHE_LINE, size);
	struct ibv_context *public;
	struct context *context;

	if (!allocation)
		return NULL;
	memset(allocation, 0, size);
	public = (void *)(allocation + hidden_size);
	public->device = &device->ibv;
	public->cmd_fd = -1;
	public->async_fd = -1;
	public->num_comp_vectors = 1;
	pthread_mutex_init(&public->mutex, NULL);

	context = to_context(public);
	context->allocation = allocation;
	context->device = device;
	context->ops = ops;
	context->generation = fork_generation;
	for (size_t i = 0; i < KIND_COUNT; i++)
		list_init(&context->objects[i]);
	install_tables(context);
	return context;
}

/* Returns false if a thread still waits for an event of a software device. */
static bool close_descriptors(struct context *context)
{
	struct ibv_context *public = &context->verbs.context;
	bool idle = true;

	if (public->async_fd >= 0 && context->device->software)
		idle = event_queue_destroy(&context->async);
	else if (public->async_fd >= 0)
		close(public->async_fd);
	if (context->device->software)
		fd_close(public->cmd_fd);
	else if (public->cmd_fd >= 0)
		close(public->cmd_fd);
	public->async_fd = -1;
	public->cmd_fd = -1;
	return idle;
}

/* A software device takes no commands, but programs copy its cmd_fd before they import it. */
static int open_stand_ins(struct context *context)
{
	struct ibv_context *public = &context->verbs.context;
	int error;

	public->cmd_fd = fd_own(memfd_create("anyverbs-cmd", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (public->cmd_fd < 0 || fcntl(public->cmd_fd, F_ADD_SEALS, STAND_IN_SEALS))
		return fail_errno("make a descriptor");
	error = event_queue_init(&context->async);
	if (error < 0)
		return error;
	public->async_fd = context->async.fd;
	return 0;
}

static bool is_stand_in(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);

	return seals >= 0 && (seals & STAND_IN_SEALS) == STAND_IN_SEALS;
}

static int open_descriptor(struct context *context)
{
	int fd;

	if (context->device->software)
		return open_stand_ins(context);
	fd = kernel_device_open(&context->device->kernel);
	if (fd < 0)
		return fd;
	context->verbs.context.cmd_fd = fd;
	return 0;
}

static void adjust_ops(struct context *context)
{
	const struct anyverbs_context *wrapper = (void *)&context->verbs.context;

	if (!wrapper->adjust_ops)
		return;
	context->adjusted_ops = *context->ops;
	wrapper->adjust_ops(&context->adjusted_ops);
	context->ops = &context->adjusted_ops;
	install_tables(context);
}

static int start_provider(struct context *context, bool import)
{
	struct ibv_context *public = &context->verbs.context;
	int error = 0;

	if (import)
		error = OPERATE(public, import, public);
	else if (context->ops->open)
		error = context->ops->open(public);
	if (error)
		return error;
	adjust_ops(context);
	error = OPERATE(public, query_device, public, &context->limits);
	if (error && context->ops->close)
		context->ops->close(public);
	return error;
}

/* @cmd_fd is -1 unless it is to be imported. */
static struct ibv_context *open_context(struct device *device, int cmd_fd)
{
	struct context *context = context_new(device);
	bool import = cmd_fd >= 0;
	int error;

	if (!context)
		return error_pointer(-ENOMEM);
	context->verbs.context.cmd_fd = cmd_fd;
	error = (import ? 0 : open_descriptor(context)) ?: start_provider(context, import);
	if (!error)
		return &context->verbs.context;
	/* A failed import leaves the descriptor with its caller. */
	if (import)
		context->verbs.context.cmd_fd = -1;
	close_descriptors(context);
	free(context->allocation);
	return error_pointer(error);
}

static struct ibv_context *open_device(struct ibv_device *device)
{
	if (!device)
		return error_pointer(fail_null("device"));
	TRACE("device=%s", device->name);
	return open_context(to_device(device), -1);
}

struct ibv_context *own_ibv_open_device(struct ibv_device *device)
{
	return VERB_POINTER("ibv_open_device", open_device(device));
}

static struct ibv_context *import_device(int cmd_fd)
{
	struct device *device;
	struct stat status;

	TRACE("cmd_fd=%d", cmd_fd);
	if (is_stand_in(cmd_fd))
		return fail_pointer(EOPNOTSUPP, "cmd_fd is a software device's, whose contexts "
						"cannot be shared; open the device again");
	if (fstat(cmd_fd, &status) || !S_ISCHR(status.st_mode))
		return fail_pointer(EINVAL,
				    "cmd_fd is %d, but must be a copy of the cmd_fd of a kernel "
				    "device's context",
				    cmd_fd);
	device = device_by_number(status.st_rdev);
	if (pointer_error(device))
		return (void *)device;
	return device->system ? system_import_device(cmd_fd) : open_context(device, cmd_fd);
}

struct ibv_context *ibv_import_device(int cmd_fd)
{
	return VERB_POINTER(__func__, import_device(cmd_fd));
}

static int close_device(struct ibv_context *public)
{
	int error = context_check_open(public);
	struct context *context;
	bool objects_left;

	if (error)
		return error;
	TRACE("context=%p", (void *)public);
	context = to_context(public);
	context->closed = true;
	fast_path_fill(public);
	objects_left = objects_release(context);
	if (context->ops->close)
		context->ops->close(public);
	if (close_descriptors(context) && !objects_left) {
		free(context->allocation);
		return 0;
	}
	pthread_mutex_lock(&state_lock);
	context->next_closed = closed_contexts;
	closed_contexts = context;
	pthread_mutex_unlock(&state_lock);
	return 0;
}

int own_ibv_close_device(struct ibv_context *context)
{
	return VERB_MINUS_ONE("ibv_close_device", close_device(context));
}

const struct ibv_device_attr_ex *anyverbs_device_limits(struct ibv_context *context)
{
	return &to_context(context)->limits;
}

void anyverbs_context_unplug(struct ibv_context *public)
{
	struct context *context = to_context(public);
	struct object *channel;

	if (atomic_exchange(&context->unplugged, true) || !context->device->software)
		return;
	context->fatal.what.event_type = IBV_EVENT_DEVICE_FATAL;
	event_queue_push(&context->async, &context->fatal);
	event_queue_end(&context->async);
	pthread_mutex_lock(&state_lock);
	list_for_each(channel, &context->objects[KIND_CHANNEL], node)
		channel_end(channel);
	pthread_mutex_unlock(&state_lock);
}
