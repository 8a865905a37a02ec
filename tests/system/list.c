// SPDX-License-Identifier: BSD-2-Clause
/* Prints why the first device has its driver. The script choice builds it with run paths. */
#include <stdio.h>

#include <infiniband/anyverbs.h>

int main(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	if (!list || !*list)
		return 1;
	puts(anyverbs_device_driver_reason(*list));
	ibv_free_device_list(list);
	return fflush(stdout);
}
