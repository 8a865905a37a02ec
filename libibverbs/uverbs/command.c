/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Framing. A command goes by write(), and by ioctl when the kernel refuses that.
 *
 * Every reply buffer is zeroed before the kernel sees it. That makes a short reply read as zeros,
 * and tells memcheck, which cannot see the kernel's stores, that the reply is defined.
 */
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libibverbs/uverbs/uverbs.h"

/* Enough for a batch of posts, and many times any driver's data. */
#define FRAME_MAX 4608
#define METHOD_MAX_ATTRS 32

struct ib_uverbs_attr attr_handle(uint16_t id, uint64_t handle)
{
	return (struct ib_uverbs_attr){ .attr_id = id,
					.flags = UVERBS_ATTR_F_MANDATORY,
					.data = handle };
}

struct ib_uverbs_attr attr_in(uint16_t id, const void *data, size_t size)
{
	struct ib_uverbs_attr attr = attr_handle(id, 0);

	attr.len = size;
	if (size > sizeof(attr.data))
		attr.data = (uintptr_t)data;
	else
		memcpy(&attr.data, data, size);
	return attr;
}

struct ib_uverbs_attr attr_out(uint16_t id, void *data, size_t size)
{
	struct ib_uverbs_attr attr = attr_handle(id, (uintptr_t)data);

	attr.len = size;
	memset(data, 0, size);
	return attr;
}

int fail_refused(struct ibv_context *context, const char *name, int error)
{
	const char *device = context->device->name;

	if (explain_pinning(error, call_pinning(0)))
		return -error;
	switch (error) {
	case EIO:
		return fail(error, "%s was removed, or has failed", device);
	case EOPNOTSUPP:
		return fail(error,
			    "the kernel's driver for %s does not support %s, or not with these "
			    "arguments",
			    device, name);
	default:
		return fail(error, "the kernel refused %s on %s with %s (%s), and does not say why",
			    name, device, anyverbs_name(ANYVERBS_NAMES_ERRNO, error),
			    strerror(error));
	}
}

/* Returns where in @frame the attributes are. */
static char *method_build(void *frame, struct ibv_context *context, uint16_t object,
			  uint16_t method, const struct ib_uverbs_attr *attrs, size_t count)
{
	struct ib_uverbs_ioctl_hdr header = {
		.length = sizeof(header) + count * sizeof(*attrs),
		.object_id = object,
		.method_id = method,
		.num_attrs = count,
		.driver_id = to_context(context)->device->provider->descriptor.driver_id,
	};
	char *body = (char *)frame + sizeof(header);

	memcpy(frame, &header, sizeof(header));
	if (count)
		memcpy(body, attrs, count * sizeof(*attrs));
	return body;
}

int method_try(struct ibv_context *context, uint16_t object, uint16_t method,
	       struct ib_uverbs_attr *attrs, size_t count)
{
	uint64_t
		frame[(sizeof(struct ib_uverbs_ioctl_hdr) + METHOD_MAX_ATTRS * sizeof(*attrs)) / 8];
	char *body = method_build(frame, context, object, method, attrs, count);

	if (to_context(context)->no_ioctl)
		return -ENOTTY;
	if (ioctl(context->cmd_fd, RDMA_VERBS_IOCTL, frame)) {
		if (errno == ENOTTY)
			to_context(context)->no_ioctl = true;
		return -errno;
	}
	if (count)
		memcpy(attrs, body, count * sizeof(*attrs));
	return 0;
}

int method_run(struct ibv_context *context, const char *name, uint16_t object, uint16_t method,
	       struct ib_uverbs_attr *attrs, size_t count)
{
	int error = method_try(context, object, method, attrs, count);

	if (method_is_absent(error))
		return fail(EOPNOTSUPP, "this kernel, or its driver for %s, has no %s",
			    context->device->name, name);
	return error ? fail_refused(context, name, -error) : 0;
}

int anyverbs_cmd_ioctl(struct ibv_context *context, uint16_t object, uint16_t method,
		       struct ib_uverbs_attr *attrs, size_t count)
{
	return anyverbs_check_limit("the number of attributes", count, METHOD_MAX_ATTRS)
		       ?: method_run(context, "such ioctl method", object, method, attrs, count);
}

/* A command's parts, laid out as the kernel reads them. */
struct frame {
	size_t header_size;
	size_t driver_in; /* both padded to whole words */
	size_t driver_out;
	_Alignas(8) char in[FRAME_MAX];
	_Alignas(8) char out[FRAME_MAX];
};

static int frame_build(struct frame *frame, const struct command *command,
		       const struct anyverbs_udata *udata)
{
	bool extended = command->number & IB_USER_VERBS_CMD_FLAG_EXTENDED;
	struct ib_uverbs_cmd_hdr header = { .command = command->number };
	struct ib_uverbs_ex_cmd_hdr more = { 0 };
	size_t word = extended ? 8 : 4;
	size_t in_size, out_size;
	uint64_t reply_address;
	char *body;

	frame->header_size = sizeof(header) + (extended ? sizeof(more) : 0);
	frame->driver_in = align_up(udata->in_size, word);
	frame->driver_out = align_up(udata->out_size, word);
	in_size = frame->header_size + command->request_size + frame->driver_in;
	out_size = command->reply_size + frame->driver_out;
	if (max(udata->in_size, udata->out_size) > FRAME_MAX || max(in_size, out_size) > FRAME_MAX)
		return fail(E2BIG, "the provider's data for %s is longer than %d bytes",
			    command->name, FRAME_MAX);

	memset(frame->in, 0, in_size);
	memset(frame->out, 0, out_size);
	body = frame->in + frame->header_size;
	memcpy(body, command->request, command->request_size);
	if (udata->in_size)
		memcpy(body + command->request_size, udata->in, udata->in_size);
	reply_address = out_size ? (uintptr_t)frame->out : 0;

	/* A legacy header counts everything. An extended one counts each part, and not itself. */
	if (extended) {
		header.in_words = command->request_size / word;
		header.out_words = command->reply_size / word;
		more.response = reply_address;
		more.provider_in_words = frame->driver_in / word;
		more.provider_out_words = frame->driver_out / word;
		memcpy(frame->in + sizeof(header), &more, sizeof(more));
	} else {
		header.in_words = in_size / word;
		header.out_words = out_size / word;
		if (command->reply_size)
			memcpy(body, &reply_address, sizeof(reply_address));
	}
	memcpy(frame->in, &header, sizeof(header));
	return 0;
}

/* These two return 0 or a positive errno. */
static int by_write(struct ibv_context *context, const struct command *command, struct frame *frame)
{
	size_t size = frame->header_size + command->request_size + frame->driver_in;
	int cancel_state, error = 0;
	ssize_t written;

	/* Posts come here too, outside any call and with a provider's lock held. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	written = write(context->cmd_fd, frame->in, size);
	if ((size_t)written != size)
		error = written < 0 ? errno : EPROTO;
	pthread_setcancelstate(cancel_state, NULL);
	return error;
}

static int by_ioctl(struct ibv_context *context, const struct command *command, struct frame *frame)
{
	const char *body = frame->in + frame->header_size;
	struct ib_uverbs_attr attrs[5] = {
		attr_number(UVERBS_ATTR_WRITE_CMD, command->number),
		attr_in(UVERBS_ATTR_CORE_IN, body, command->request_size),
	};
	size_t count = 2;

	if (command->reply_size)
		attrs[count++] = attr_out(UVERBS_ATTR_CORE_OUT, frame->out, command->reply_size);
	if (frame->driver_in)
		attrs[count++] =
			attr_in(UVERBS_ATTR_UHW_IN, body + command->request_size, frame->driver_in);
	if (frame->driver_out)
		attrs[count++] = attr_out(UVERBS_ATTR_UHW_OUT, frame->out + command->reply_size,
					  frame->driver_out);
	return -method_try(context, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, attrs, count);
}

int command_run(struct ibv_context *context, const struct command *command)
{
	static const struct anyverbs_udata none;
	const struct anyverbs_udata *udata = command->udata ?: &none;
	struct frame frame;
	int error = frame_build(&frame, command, udata);

	if (error)
		return error;
	/* write() is only for the credentials that opened the descriptor: never a borrower's. */
	error = to_context(context)->device->kernel.borrowed ? EACCES
							     : by_write(context, command, &frame);
	if (error == EACCES) {
		error = by_ioctl(context, command, &frame);
		if (method_is_absent(-error) && to_context(context)->device->kernel.borrowed)
			return fail(EACCES, "this kernel takes no commands on a lent descriptor; "
					    "borrowing needs Linux 5.0 or later");
		if (method_is_absent(-error))
			return fail(
				EACCES,
				"this process forked or changed its credentials after opening %s, "
				"and this kernel takes no commands from it; open the device again",
				context->device->name);
	}
	if (command->reply_size)
		memcpy(command->reply, frame.out, command->reply_size);
	if (udata->out_size)
		memcpy(udata->out, frame.out + command->reply_size, udata->out_size);
	return error ? fail_refused(context, command->name, error) : 0;
}

void anyverbs_doorbell_init_ex(struct anyverbs_doorbell_ex *doorbell, struct ibv_qp *qp)
{
	struct anyverbs_doorbell *base = &doorbell->base;
	const size_t skipped = sizeof(struct ib_uverbs_cmd_hdr);
	const struct ib_uverbs_attr attrs[] = {
		attr_number(UVERBS_ATTR_WRITE_CMD, IB_USER_VERBS_CMD_POST_SEND),
		attr_in(UVERBS_ATTR_CORE_IN, (char *)base->command + skipped,
			sizeof(base->command) - skipped),
		attr_out(UVERBS_ATTR_CORE_OUT, &base->reply, sizeof(base->reply)),
	};
	bool borrowed = to_context(qp->context)->device->kernel.borrowed;

	_Static_assert(sizeof(struct ib_uverbs_ioctl_hdr) + sizeof(attrs) ==
			       sizeof(doorbell->method),
		       "doorbell");
	anyverbs_doorbell_init(base, qp);
	method_build(doorbell->method, qp->context, UVERBS_OBJECT_DEVICE,
		     UVERBS_METHOD_INVOKE_WRITE, attrs, ARRAY_SIZE(attrs));
	doorbell->call = borrowed ? SYS_ioctl : SYS_write;
	doorbell->arguments[0] = borrowed ? RDMA_VERBS_IOCTL : (uintptr_t)base->command;
	doorbell->arguments[1] = borrowed ? (uintptr_t)doorbell->method : sizeof(base->command);
}

int command_destroy(void *object, const struct command *command)
{
	int error;

	if (command->reply_size)
		memset(command->reply, 0, command->reply_size);
	if (to_object(object)->detached)
		return 0;
	error = command_run(&to_object(object)->context->verbs.context, command);
	/* The kernel has destroyed a removed device's objects already. */
	return error == -EIO ? 0 : error;
}

int anyverbs_cmd_mmap(struct ibv_context *context, uint64_t offset, size_t length, int protection,
		      void **addr)
{
	void *mapping = mmap(NULL, length, protection, MAP_SHARED, context->cmd_fd, (off_t)offset);

	if (mapping == MAP_FAILED)
		return fail_errno("map %zu bytes of %s", length, context->device->name);
	*addr = mapping;
	return 0;
}

uint32_t anyverbs_device_abi(struct ibv_device *device)
{
	return to_device(device)->kernel.abi;
}
