/* SPDX-License-Identifier: BSD-2-Clause */
/* The kernel's devices, as "anyverbs lend" describes them to a borrower. */
#include <stdlib.h>

#include "libibverbs/call.h"
#include "libibverbs/uverbs/discover.h"
#include "util/lend_protocol.h"

static int list_devices(struct lend_list *list)
{
	struct kernel_devices found = { 0 };
	int error = kernel_devices_find(&found)
			    ?: anyverbs_check_limit("the number of devices", found.count,
						    LEND_MAX_DEVICES);

	list->copies_on_fork = kernel_copies_on_fork();
	list->count = error ? 0 : found.count;
	for (uint32_t i = 0; i < list->count; i++) {
		const struct kernel_device *device = &found.devices[i];
		struct lend_device *lent = &list->devices[i];

		*lent = (struct lend_device){
			.guid = device->guid,
			.number = device->number,
			.index = device->index,
			.node_type = device->node_type,
			.abi = device->abi,
			.driver_id = device->driver_id,
		};
		memcpy(lent->name, device->name, sizeof(lent->name));
		memcpy(lent->dev_name, device->dev_name, sizeof(lent->dev_name));
	}
	free(found.devices);
	return error;
}

int anyverbs_lend_list(struct lend_list *list)
{
	return VERB_ERRNO("listing the devices", list_devices(list));
}
