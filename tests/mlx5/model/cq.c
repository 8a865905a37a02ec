// SPDX-License-Identifier: BSD-2-Clause
/* Completion queues: their commands, and how the card fills and signals them. */
#include "model.h"

#define INDEX_MASK 0xffffff
#define KNOWN_FLAGS (IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION | IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN)

enum {
	DBREC_SET_CI,
	DBREC_ARM
};

/*
 * All the CQs of a context share one doorbell, where plain memory would let one request overwrite
 * another. So the model takes requests from each CQ's doorbell record, and leaves this value, which
 * no request has, in their place. The trace shows the doorbell itself.
 */
#define NO_ARM_REQUEST UINT32_MAX

static int create(struct command *command, const struct ib_uverbs_ex_create_cq *request)
{
	uint64_t entries = round_up_pow2((uint64_t)request->cqe + 1);
	struct ib_uverbs_ex_create_cq_resp reply = { .response_length = sizeof(reply) };
	struct event_queue *channel = descriptor_channel(request->comp_channel);
	struct mlx5_ib_create_cq driver;
	struct cq *cq;
	int status;

	command_read_driver(command, &driver, sizeof(driver));
	if (request->comp_vector >= COMPLETION_VECTORS || request->comp_mask || request->reserved ||
	    entries > MAX_CQ_ENTRIES)
		return -EINVAL;
	if (request->comp_channel >= 0 && !channel)
		return -EBADF;
	if (command->driver_in_length < offsetof(struct mlx5_ib_create_cq, flags) ||
	    (driver.cqe_size != 64 && driver.cqe_size != 128) || driver.reserved0 ||
	    driver.reserved1)
		return -EINVAL;
	/* The model has neither long nor compressed entries. */
	if (request->flags & ~KNOWN_FLAGS || driver.cqe_size != 64 || driver.cqe_comp_en ||
	    driver.flags)
		return -EOPNOTSUPP;
	if (command->driver_out_length < sizeof(uint32_t))
		return -EFAULT;
	status = pin_queue(command->context, driver.buf_addr, entries * driver.cqe_size,
			   driver.db_addr);
	if (status)
		return status;

	cq = object_create(command->context, KIND_CQ, sizeof(*cq));
	if (!cq)
		return -ENOMEM;
	cq->object.user_handle = request->user_handle;
	cq->object.db_addr = driver.db_addr;
	cq->ring = user_pointer(driver.buf_addr);
	cq->entries = entries;
	cq->dbrec = user_pointer(driver.db_addr);
	cq->dbrec[DBREC_ARM] = NO_ARM_REQUEST;
	cq->ignore_overrun = request->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
	cq->fired_sequence = -1;
	cq->channel = channel;
	if (channel)
		channel->references++;

	reply.base.cq_handle = cq->object.handle;
	reply.base.cqe = entries - 1;
	command_reply(command, &reply, sizeof(reply));
	command_reply_driver(command, &cq->object.number, sizeof(uint32_t));
	return 0;
}

int create_cq(struct command *command)
{
	struct ib_uverbs_create_cq request;

	command_read(command, &request, sizeof(request));
	return create(command, &(struct ib_uverbs_ex_create_cq){
				       .user_handle = request.user_handle,
				       .cqe = request.cqe,
				       .comp_vector = request.comp_vector,
				       .comp_channel = request.comp_channel,
			       });
}

int create_cq_ex(struct command *command)
{
	struct ib_uverbs_ex_create_cq request;

	command_read(command, &request, sizeof(request));
	if (!all_zero(command->in, sizeof(request), command->in_length))
		return -EOPNOTSUPP;
	return create(command, &request);
}

static uint32_t unread(const struct cq *cq)
{
	return (cq->produced - dbrec_read(&cq->dbrec[DBREC_SET_CI])) & INDEX_MASK;
}

static void write_cqe(struct cq *cq, const struct mlx5_cqe64 *cqe)
{
	struct mlx5_cqe64 *slot = &cq->ring[cq->produced & (cq->entries - 1)];
	uint8_t owner = !!(cq->produced & cq->entries);

	memcpy(slot, cqe, offsetof(struct mlx5_cqe64, op_own));
	/* Pairs with the barrier that a provider puts after its check of the owner bit. */
	__atomic_store_n(&slot->op_own, cqe->op_own | owner, __ATOMIC_RELEASE);
	cq->produced++;
}

/* The card ends the old ring with a RESIZE_CQ CQE, and goes on at the next index in the new one. */
int resize_cq(struct command *command)
{
	const struct mlx5_cqe64 resize_cqe = { .op_own = MLX5_CQE_RESIZE_CQ << 4 };
	struct ib_uverbs_resize_cq_resp reply = { 0 };
	struct ib_uverbs_resize_cq request;
	struct mlx5_ib_resize_cq driver;
	uint64_t entries;
	struct cq *cq;
	int status;

	command_read(command, &request, sizeof(request));
	command_read_driver(command, &driver, sizeof(driver));
	cq = object_find(command->context, KIND_CQ, request.cq_handle);
	entries = round_up_pow2((uint64_t)request.cqe + 1);
	if (!cq || !request.cqe || entries > MAX_CQ_ENTRIES)
		return -EINVAL;

	if (entries != cq->entries) {
		if (driver.reserved0 || driver.reserved1 || driver.cqe_size != 64 || cq->overrun ||
		    unread(cq) >= min(entries, cq->entries))
			return -EINVAL;
		status = pin_queue(command->context, driver.buf_addr, entries * 64,
				   (uintptr_t)cq->dbrec);
		if (status)
			return status;
		write_cqe(cq, &resize_cqe);
		cq->ring = user_pointer(driver.buf_addr);
		cq->entries = entries;
	}
	reply.cqe = entries - 1;
	command_reply(command, &reply, sizeof(reply));
	return 0;
}

/* Moderation only permits the card to delay events, which the model never does. */
int modify_cq(struct command *command)
{
	struct ib_uverbs_ex_modify_cq request;

	command_read(command, &request, sizeof(request));
	if (!request.attr_mask || request.reserved || request.attr.cq_period > 0xfff ||
	    !object_find(command->context, KIND_CQ, request.cq_handle))
		return -EINVAL;
	return request.attr_mask > IBV_CQ_ATTR_MODERATE ? -EOPNOTSUPP : 0;
}

/* Returns how many completion events the program has read. */
uint32_t cq_release_channel(struct cq *cq)
{
	uint32_t dropped;

	if (!cq->channel)
		return 0;
	dropped = event_queue_drop(cq->channel, cq->object.user_handle,
				   sizeof(struct ib_uverbs_comp_event_desc));
	event_queue_put(cq->channel);
	return cq->completion_events - dropped;
}

int destroy_cq(struct command *command)
{
	struct ib_uverbs_destroy_cq_resp reply;
	struct ib_uverbs_destroy_cq request;
	struct cq *cq;

	command_read(command, &request, sizeof(request));
	cq = object_find(command->context, KIND_CQ, request.cq_handle);
	if (!cq)
		return -EINVAL;
	if (cq->object.users)
		return -EBUSY;
	reply.comp_events_reported = cq_release_channel(cq);
	reply.async_events_reported = object_destroy(&cq->object);
	command_reply(command, &reply, sizeof(reply));
	return 0;
}

static void raise_completion_event(struct cq *cq)
{
	cq->arm = DISARMED;
	cq->fired_sequence = cq->armed_sequence;
	if (cq->channel) {
		cq->completion_events++;
		event_queue_push(cq->channel, &cq->object.user_handle,
				 sizeof(cq->object.user_handle));
	}
}

bool cq_push(struct cq *cq, struct mlx5_cqe64 *cqe, bool solicited)
{
	if (!cq->overrun && !cq->ignore_overrun && unread(cq) >= cq->entries) {
		cq->overrun = true;
		object_raise(&cq->object, IBV_EVENT_CQ_ERR);
	}
	if (cq->overrun)
		return false;

	write_cqe(cq, cqe);
	if (solicited)
		cq->produced_at_solicited = cq->produced;
	if (cq->arm == ARMED_FOR_ANY || (cq->arm == ARMED_FOR_SOLICITED && solicited))
		raise_completion_event(cq);
	return true;
}

/*
 * A request says how far the program has read, and the card fires at once if it has written
 * further. One that repeats the sequence number of the last event has been answered by that event.
 */
void cq_take_arm_request(struct cq *cq)
{
	uint32_t request, behind;
	bool solicited_only;
	int sequence;

	request = __atomic_exchange_n(&cq->dbrec[DBREC_ARM], NO_ARM_REQUEST, __ATOMIC_ACQUIRE);
	if (request == NO_ARM_REQUEST)
		return;
	trace_bytes("arm-dbrec", cq->object.number, &request, sizeof(request));

	request = be32toh(request);
	sequence = request >> 28 & 3;
	solicited_only = request & MLX5_CQ_DB_REQ_NOT_SOL;
	behind = (cq->produced - request) & INDEX_MASK;
	if (sequence == cq->fired_sequence)
		return;

	cq->armed_sequence = sequence;
	cq->arm = max(cq->arm, solicited_only ? ARMED_FOR_SOLICITED : ARMED_FOR_ANY);
	if (behind > (solicited_only ? cq->produced - cq->produced_at_solicited : 0))
		raise_completion_event(cq);
}
