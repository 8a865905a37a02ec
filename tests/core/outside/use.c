/* SPDX-License-Identifier: BSD-2-Clause */
/* Prints what each device answers to a few verbs, and then the problems. */
#include <stdio.h>

#include <infiniband/anyverbs.h>

static void print_problem(const struct anyverbs_problem *problem, void *argument)
{
	printf("problem: %s\n", problem->reason);
}

static void try_device(struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr(pd, device, sizeof(*device), 0);

	if (mr)
		printf("%s: lkey %u\n", device->name, mr->lkey);
	else
		printf("%s\n", anyverbs_last_error());
	if (!ibv_reg_mr(pd, &mr, sizeof(mr), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
		printf("%s\n", anyverbs_last_error());
	ibv_close_device(context);
}

int main(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	if (!list)
		return 1;
	for (size_t i = 0; list[i]; i++)
		try_device(list[i]);
	ibv_free_device_list(list);
	return anyverbs_list_problems(print_problem, NULL) < 0;
}
