// SPDX-License-Identifier: BSD-2-Clause
/* Protection domains, and what belongs to one without being a queue: regions and addresses. */
#include "model.h"

#define NEEDS_LOCAL_WRITE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS (((IBV_ACCESS_HUGETLB << 1) - 1) | IBV_ACCESS_OPTIONAL_RANGE)

/* The requests that destroy these objects hold nothing but the handle. */
static void *named_object(const struct command *command, enum kind kind)
{
	uint32_t handle;

	command_read(command, &handle, sizeof(handle));
	return object_find(command->context, kind, handle);
}

int alloc_pd(struct command *command)
{
	struct mlx5_ib_alloc_pd_resp number;
	struct object *pd;

	/* The driver writes the number without looking at the room for it. */
	if (command->driver_out_length < sizeof(number))
		return -EFAULT;
	pd = object_create(command->context, KIND_PD, sizeof(*pd));
	if (!pd)
		return -ENOMEM;
	number.pdn = pd->number;
	command_reply(command, &pd->handle, sizeof(pd->handle));
	command_reply_driver(command, &number, sizeof(number));
	return 0;
}

int dealloc_pd(struct command *command)
{
	struct object *pd = named_object(command, KIND_PD);

	if (!pd)
		return -EINVAL;
	if (pd->users)
		return -EBUSY;
	object_destroy(pd);
	return 0;
}

static struct region *create_in_pd(struct object *pd, enum kind kind)
{
	struct region *region = object_create(pd->context, kind, sizeof(*region));

	if (region) {
		region->pd = pd;
		pd->users++;
	}
	return region;
}

static int destroy_in_pd(const struct command *command, enum kind kind)
{
	struct region *region = named_object(command, kind);

	if (!region)
		return -EINVAL;
	region->pd->users--;
	object_destroy(&region->object);
	return 0;
}

static int check_and_pin(const struct region *wanted)
{
	uint64_t start = (uintptr_t)wanted->start;

	if ((start ^ wanted->iova) % UAR_BYTES || !wanted->pd || wanted->access & ~KNOWN_ACCESS ||
	    (wanted->access & NEEDS_LOCAL_WRITE && !(wanted->access & IBV_ACCESS_LOCAL_WRITE)))
		return -EINVAL;
	if (wanted->access & IBV_ACCESS_ON_DEMAND)
		return -EOPNOTSUPP;
	return pin(wanted->pd->context, start, wanted->length,
		   wanted->access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
}

int reg_mr(struct command *command)
{
	static uint8_t variant;
	struct ib_uverbs_reg_mr_resp reply;
	struct ib_uverbs_reg_mr request;
	struct region wanted, *mr;
	int status;

	command_read(command, &request, sizeof(request));
	wanted = (struct region){
		.pd = object_find(command->context, KIND_PD, request.pd_handle),
		.start = user_pointer(request.start),
		.iova = request.hca_va,
		.length = request.length,
		.access = request.access_flags,
	};
	status = check_and_pin(&wanted);
	if (status)
		return status;
	mr = create_in_pd(wanted.pd, KIND_MR);
	if (!mr)
		return -ENOMEM;
	wanted.object = mr->object;
	wanted.key = mr->object.number << 8 | variant++;
	*mr = wanted;

	reply = (struct ib_uverbs_reg_mr_resp){ .mr_handle = mr->object.handle,
						.lkey = mr->key,
						.rkey = mr->key };
	command_reply(command, &reply, sizeof(reply));
	return 0;
}

int rereg_mr(struct command *command)
{
	struct ib_uverbs_rereg_mr_resp reply;
	struct ib_uverbs_rereg_mr request;
	struct region wanted, *mr;
	int status;

	command_read(command, &request, sizeof(request));
	mr = object_find(command->context, KIND_MR, request.mr_handle);
	if (!mr || !request.flags)
		return -EINVAL;
	if (request.flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
		return -EOPNOTSUPP;

	wanted = *mr;
	if (request.flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		wanted.start = user_pointer(request.start);
		wanted.iova = request.hca_va;
		wanted.length = request.length;
	}
	if (request.flags & IBV_REREG_MR_CHANGE_PD)
		wanted.pd = object_find(command->context, KIND_PD, request.pd_handle);
	if (request.flags & IBV_REREG_MR_CHANGE_ACCESS)
		wanted.access = request.access_flags;
	status = check_and_pin(&wanted);
	if (status)
		return status;
	mr->pd->users--;
	*mr = wanted;
	mr->pd->users++;

	reply.lkey = reply.rkey = mr->key;
	command_reply(command, &reply, sizeof(reply));
	return 0;
}

int dereg_mr(struct command *command)
{
	return destroy_in_pd(command, KIND_MR);
}

uint8_t *translate(const struct object *pd, uint32_t key, uint64_t address, uint64_t length,
		   uint32_t access)
{
	struct region *mr = object_by_number(pd->context->device, KIND_MR, key >> 8);
	uint64_t offset;

	if (!mr || mr->key != key || mr->pd != pd || access & ~mr->access)
		return NULL;
	/* The driver takes IBV_ACCESS_ZERO_BASED, and gives the card the iova all the same. */
	offset = address - mr->iova;
	return offset <= mr->length && length <= mr->length - offset ? mr->start + offset : NULL;
}

int create_ah(struct command *command)
{
	const struct device *device = command->context->device;
	struct mlx5_ib_create_ah_resp resolved = {
		.response_length = offsetof(struct mlx5_ib_create_ah_resp, reserved),
	};
	struct ib_uverbs_create_ah request;
	struct object *pd;
	struct region *ah;
	int status;

	command_read(command, &request, sizeof(request));
	pd = object_find(command->context, KIND_PD, request.pd_handle);
	status = check_path(device, request.attr.port_num, request.attr.is_global,
			    request.attr.grh.sgid_index);
	if (status)
		return status;
	if (!pd || (device->ethernet && command->driver_out_length < resolved.response_length))
		return -EINVAL;
	ah = create_in_pd(pd, KIND_AH);
	if (!ah)
		return -ENOMEM;

	command_reply(command, &ah->object.handle, sizeof(ah->object.handle));
	if (device->ethernet) {
		device_resolve(device, request.attr.grh.dgid, resolved.dmac);
		command_reply_driver(command, &resolved, resolved.response_length);
	}
	return 0;
}

int destroy_ah(struct command *command)
{
	return destroy_in_pd(command, KIND_AH);
}
