// SPDX-License-Identifier: BSD-2-Clause
/* The framing of write() commands, with the checks that the kernel's uverbs core makes. */
#include "model.h"

struct method {
	int (*handler)(struct command *command);
	size_t request_size; /* for an extended command, the least that is accepted */
	size_t reply_size;
	bool driver_data;
	bool destroys; /* still allowed once the card is gone */
};

#define IN(name) sizeof(struct ib_uverbs_##name)
#define OUT(name) sizeof(struct ib_uverbs_##name##_resp)
#define AT(name) [IB_USER_VERBS_CMD_##name]

static const struct method legacy_methods[] = {
	AT(GET_CONTEXT) = { get_context, IN(get_context), OUT(get_context), true, false },
	AT(QUERY_DEVICE) = { query_device, IN(query_device), OUT(query_device), false, false },
	AT(QUERY_PORT) = { query_port, IN(query_port), OUT(query_port), false, false },
	AT(ALLOC_PD) = { alloc_pd, IN(alloc_pd), OUT(alloc_pd), true, false },
	AT(DEALLOC_PD) = { dealloc_pd, IN(dealloc_pd), 0, false, true },
	AT(CREATE_AH) = { create_ah, IN(create_ah), OUT(create_ah), true, false },
	AT(DESTROY_AH) = { destroy_ah, IN(destroy_ah), 0, false, true },
	AT(REG_MR) = { reg_mr, IN(reg_mr), OUT(reg_mr), true, false },
	AT(REREG_MR) = { rereg_mr, IN(rereg_mr), OUT(rereg_mr), true, false },
	AT(DEREG_MR) = { dereg_mr, IN(dereg_mr), 0, false, true },
	AT(CREATE_COMP_CHANNEL) = { create_comp_channel, IN(create_comp_channel),
				    OUT(create_comp_channel), false, false },
	AT(CREATE_CQ) = { create_cq, IN(create_cq), OUT(create_cq), true, false },
	AT(RESIZE_CQ) = { resize_cq, IN(resize_cq), OUT(resize_cq), true, false },
	AT(DESTROY_CQ) = { destroy_cq, IN(destroy_cq), OUT(destroy_cq), false, true },
	AT(CREATE_QP) = { create_qp, IN(create_qp), OUT(create_qp), true, false },
	AT(QUERY_QP) = { query_qp, IN(query_qp), OUT(query_qp), false, false },
	AT(MODIFY_QP) = { modify_qp, IN(modify_qp), 0, false, false },
	AT(DESTROY_QP) = { destroy_qp, IN(destroy_qp), OUT(destroy_qp), false, true },
	AT(ATTACH_MCAST) = { attach_mcast, IN(attach_mcast), 0, false, false },
	AT(DETACH_MCAST) = { detach_mcast, IN(detach_mcast), 0, false, false },
	AT(CREATE_SRQ) = { create_srq, IN(create_srq), OUT(create_srq), true, false },
	AT(MODIFY_SRQ) = { modify_srq, IN(modify_srq), 0, true, false },
	AT(QUERY_SRQ) = { query_srq, IN(query_srq), OUT(query_srq), false, false },
	AT(DESTROY_SRQ) = { destroy_srq, IN(destroy_srq), OUT(destroy_srq), false, true },
};

static const struct method extended_methods[] = {
	AT(QUERY_DEVICE) = { query_device, IN(ex_query_device), OUT(query_device) + 8, true,
			     false },
	AT(CREATE_CQ) = { create_cq_ex, IN(ex_create_cq), OUT(ex_create_cq), true, false },
	AT(CREATE_QP) = { create_qp_ex, IN(ex_create_qp) - 12, OUT(ex_create_qp), true, false },
	AT(MODIFY_QP) = { modify_qp, IN(modify_qp), OUT(ex_modify_qp), true, false },
	[IB_USER_VERBS_EX_CMD_MODIFY_CQ] = { modify_cq, IN(ex_modify_cq), 0, true, false },
};

static unsigned int commands_before_failure;
static int planned_failure;

void mlx5_model_fail_command(unsigned int skip, int error)
{
	pthread_mutex_lock(&model_lock);
	commands_before_failure = skip;
	planned_failure = error;
	pthread_mutex_unlock(&model_lock);
}

int take_planned_failure(void)
{
	int error = planned_failure;

	if (!error || commands_before_failure--)
		return 0;
	planned_failure = 0;
	return -error;
}

bool all_zero(const void *bytes, size_t from, size_t to)
{
	for (size_t at = from; at < to; at++)
		if (((const uint8_t *)bytes)[at])
			return false;
	return true;
}

static void copy_padded(void *to, size_t room, const void *from, size_t length)
{
	if (!room)
		return;
	memset(to, 0, room);
	if (length)
		memcpy(to, from, min(room, length));
}

void command_read(const struct command *command, void *request, size_t size)
{
	copy_padded(request, size, command->in, command->in_length);
}

void command_read_driver(const struct command *command, void *request, size_t size)
{
	copy_padded(request, size, command->driver_in, command->driver_in_length);
}

void command_reply(const struct command *command, const void *reply, size_t size)
{
	copy_padded(command->out, command->out_length, reply, size);
}

/* Unlike the core, the driver leaves the rest of a longer buffer as it was. */
void command_reply_driver(const struct command *command, const void *reply, size_t size)
{
	copy_padded(command->driver_out, min(command->driver_out_length, size), reply, size);
}

static int frame_legacy(struct command *command, const struct method *method,
			const struct ib_uverbs_cmd_hdr *header, const uint8_t *body, size_t length)
{
	size_t room = header->out_words * 4;
	uint64_t response;

	if (header->in_words * 4U != length + sizeof(*header))
		return -EINVAL;
	if (length < method->request_size || room < method->reply_size)
		return -ENOSPC;

	command->in = body;
	command->in_length = method->request_size;
	if (method->driver_data) {
		command->driver_in = body + method->request_size;
		command->driver_in_length = length - method->request_size;
	}
	if (!method->reply_size)
		return 0;

	memcpy(&response, body, sizeof(response));
	command->out = user_pointer(response);
	command->out_length = method->driver_data ? method->reply_size : room;
	command->driver_out = user_pointer(response + command->out_length);
	command->driver_out_length = room - command->out_length;
	return response ? 0 : -EFAULT;
}

static int frame_extended(struct command *command, const struct method *method,
			  const struct ib_uverbs_cmd_hdr *header, const uint8_t *body,
			  size_t length)
{
	struct ib_uverbs_ex_cmd_hdr second;

	if (length < sizeof(second))
		return -EINVAL;
	memcpy(&second, body, sizeof(second));

	command->in = body + sizeof(second);
	command->in_length = header->in_words * 8;
	command->driver_in = body + sizeof(second) + command->in_length;
	command->driver_in_length = second.provider_in_words * 8;
	command->out = user_pointer(second.response);
	command->out_length = header->out_words * 8;
	command->driver_out = user_pointer(second.response + command->out_length);
	command->driver_out_length = second.provider_out_words * 8;

	if (sizeof(second) + command->in_length + command->driver_in_length != length)
		return -EINVAL;
	if (command->in_length < method->request_size)
		return -ENOSPC;
	if (second.cmd_hdr_reserved ||
	    !second.response != !(command->out_length + command->driver_out_length))
		return -EINVAL;
	return second.response && command->out_length < method->reply_size ? -ENOSPC : 0;
}

int command_run(struct context *context, const void *buffer, size_t length)
{
	struct command command = { .context = context };
	struct ib_uverbs_cmd_hdr header;
	const struct method *method;
	uint32_t number;
	bool extended;
	int status;

	if (length < sizeof(header))
		return -EINVAL;
	memcpy(&header, buffer, sizeof(header));
	extended = header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED;
	number = header.command & ~IB_USER_VERBS_CMD_FLAG_EXTENDED;
	if (number > IB_USER_VERBS_CMD_COMMAND_MASK)
		return -EINVAL;
	if (number >= (extended ? ARRAY_SIZE(extended_methods) : ARRAY_SIZE(legacy_methods)))
		return -EOPNOTSUPP;
	method = extended ? &extended_methods[number] : &legacy_methods[number];
	if (!method->handler)
		return -EOPNOTSUPP;

	status = (extended ? frame_extended : frame_legacy)(
		&command, method, &header, (const uint8_t *)buffer + sizeof(header),
		length - sizeof(header));
	if (!status)
		status = take_planned_failure();
	if (status)
		return status;
	if (context->unplugged && !method->destroys)
		return -EIO;
	if (!context->async && method->handler != get_context)
		return -EINVAL;

	/* A card is far quicker than a command: it has finished what was posted beforehand. */
	engine_run();
	status = method->handler(&command);
	engine_run();
	return status;
}
