// SPDX-License-Identifier: BSD-2-Clause
/* The commands of shared receive queues. */
#include "model.h"

int create_srq(struct command *command)
{
	struct mlx5_ib_create_srq_resp number = { 0 };
	struct ib_uverbs_create_srq_resp reply;
	struct ib_uverbs_create_srq request;
	struct mlx5_ib_create_srq driver;
	struct recv_ring ring;
	struct object *pd;
	struct srq *srq;
	int status;

	command_read(command, &request, sizeof(request));
	command_read_driver(command, &driver, sizeof(driver));
	pd = object_find(command->context, KIND_PD, request.pd_handle);
	if (!pd || request.max_wr >= MAX_QUEUE_ENTRIES ||
	    request.max_sge >= MAX_RECV_WQE_BYTES / 16 || driver.reserved0 || driver.reserved1 ||
	    !all_zero(command->driver_in, sizeof(driver), command->driver_in_length))
		return -EINVAL;
	if (driver.flags)
		return -EOPNOTSUPP;

	/* The kernel works the shape out for itself, and a provider has to agree. */
	ring = (struct recv_ring){
		.base = user_pointer(driver.buf_addr),
		.entries = round_up_pow2(request.max_wr + 1),
		.stride = max(round_up_pow2(16 + 16 * request.max_sge), 32),
		.dbrec = user_pointer(driver.db_addr),
	};
	status = pin_queue(command->context, driver.buf_addr, ring.entries * ring.stride,
			   driver.db_addr);
	if (status)
		return status;
	srq = object_create(command->context, KIND_SRQ, sizeof(*srq));
	if (!srq)
		return -ENOMEM;
	srq->object.user_handle = request.user_handle;
	srq->object.db_addr = driver.db_addr;
	srq->ring = ring;
	srq->max_sge = request.max_sge;
	srq->pd = pd;
	pd->users++;

	reply = (struct ib_uverbs_create_srq_resp){ .srq_handle = srq->object.handle,
						    .max_wr = ring.entries - 1,
						    .max_sge = request.max_sge };
	number.srqn = srq->object.number;
	command_reply(command, &reply, sizeof(reply));
	command_reply_driver(command, &number, sizeof(number));
	return 0;
}

int modify_srq(struct command *command)
{
	struct ib_uverbs_modify_srq request;
	struct srq *srq;

	command_read(command, &request, sizeof(request));
	srq = object_find(command->context, KIND_SRQ, request.srq_handle);
	if (!srq || request.attr_mask & IBV_SRQ_MAX_WR)
		return -EINVAL;
	if (request.attr_mask & IBV_SRQ_LIMIT) {
		if (request.srq_limit >= srq->ring.entries)
			return -EINVAL;
		srq->limit = request.srq_limit;
	}
	return 0;
}

int query_srq(struct command *command)
{
	struct ib_uverbs_query_srq_resp reply;
	struct ib_uverbs_query_srq request;
	struct srq *srq;

	command_read(command, &request, sizeof(request));
	srq = object_find(command->context, KIND_SRQ, request.srq_handle);
	if (!srq)
		return -EINVAL;
	reply = (struct ib_uverbs_query_srq_resp){ .max_wr = srq->ring.entries - 1,
						   .max_sge = srq->max_sge,
						   .srq_limit = srq->limit };
	command_reply(command, &reply, sizeof(reply));
	return 0;
}

int destroy_srq(struct command *command)
{
	struct ib_uverbs_destroy_srq_resp reply;
	struct ib_uverbs_destroy_srq request;
	struct srq *srq;

	command_read(command, &request, sizeof(request));
	srq = object_find(command->context, KIND_SRQ, request.srq_handle);
	if (!srq)
		return -EINVAL;
	if (srq->object.users)
		return -EBUSY;
	srq->pd->users--;
	reply.events_reported = object_destroy(&srq->object);
	command_reply(command, &reply, sizeof(reply));
	return 0;
}
