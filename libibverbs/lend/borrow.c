/* SPDX-License-Identifier: BSD-2-Clause */
/* Devices, descriptors, sysfs files and next hops, from the lender that ANYVERBS_BORROW names. */
#include <stdatomic.h>
#include <sys/stat.h>

#include "libibverbs/call.h"
#include "libibverbs/lend/borrow.h"
#include "util/lend_client.h"

bool borrowing(void)
{
	return lend_setting();
}

/* As lend_ask(), with a reason. The caller frees *@reply, which is too large for a stack. */
static int ask(struct lend_request *request, struct lend_reply **reply)
{
	int result;

	*reply = malloc(sizeof(**reply));
	if (!*reply)
		return fail(ENOMEM, "out of memory");
	result = lend_ask(request, *reply);
	if (result < 0)
		anyverbs_fail(-result, "%s", (*reply)->reason);
	return result;
}

static int add_device(struct kernel_devices *found, const struct lend_device *lent)
{
	struct kernel_device *device = kernel_devices_add(found, lent->name);

	if (!device)
		return -ENOMEM;
	snprintf(device->dev_name, sizeof(device->dev_name), "%.63s", lent->dev_name);
	device->borrowed = true;
	device->index = lent->index;
	device->node_type = lent->node_type;
	device->guid = lent->guid;
	device->number = lent->number;
	device->abi = lent->abi;
	device->driver_id = lent->driver_id;
	if (!kernel_driver_is_known(device))
		sysfs_read_clues(device);
	return 0;
}

int borrow_find_devices(struct kernel_devices *found)
{
	static atomic_bool printed;
	struct lend_reply *reply;
	int error = ask(&(struct lend_request){ .type = LEND_LIST }, &reply);

	/* Most programs would say no more than that they found no device. */
	if (error && !atomic_exchange(&printed, true))
		anyverbs_log_unasked("no device can be borrowed: %s", reason_pending());
	for (uint32_t i = 0; !error && i < reply->list.count; i++)
		error = add_device(found, &reply->list.devices[i]);
	free(reply);
	return error;
}

int borrow_open(const struct kernel_device *device)
{
	struct lend_request request = { .type = LEND_OPEN };
	struct lend_reply *reply;
	int fd;

	memcpy(request.name, device->name, sizeof(device->name));
	fd = ask(&request, &reply);
	free(reply);
	return fd;
}

int borrow_resolve_l2(const struct kernel_device *device, const struct ibv_ah_attr *attr,
		      uint8_t *mac, uint16_t *vid)
{
	struct lend_request request = { .type = LEND_RESOLVE_L2,
					.port = attr->port_num,
					.sgid_index = attr->grh.sgid_index };
	struct lend_reply *reply;
	int error;

	memcpy(request.name, device->name, sizeof(device->name));
	memcpy(request.dgid, &attr->grh.dgid, sizeof(request.dgid));
	error = ask(&request, &reply);
	if (!error)
		memcpy(mac, reply->l2.mac, sizeof(reply->l2.mac));
	if (!error && vid)
		*vid = reply->l2.vlan;
	free(reply);
	return error;
}

bool borrow_copies_on_fork(void)
{
	struct lend_reply *reply = malloc(sizeof(*reply));
	bool copies = reply && !lend_ask(&(struct lend_request){ .type = LEND_LIST }, reply) &&
		      reply->list.copies_on_fork;

	free(reply);
	return copies;
}

bool borrow_has_path(const char *path)
{
	return borrowing() &&
	       (path_below(path, LEND_CLASS_FOLDER) || path_below(path, LEND_VERBS_FOLDER));
}

ssize_t borrow_read(const char *path, char *buffer, size_t size)
{
	struct lend_reply *reply = malloc(sizeof(*reply));
	ssize_t result = reply ? lend_read(path, reply) : -ENOMEM;

	if (!result)
		result = S_ISDIR(reply->file.mode) ? -EISDIR : -abs(reply->file.read_error);
	if (!result) {
		result = min(size, reply->file.size);
		memcpy(buffer, reply->file.data, result);
	}
	free(reply);
	return result;
}
