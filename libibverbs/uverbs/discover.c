/* SPDX-License-Identifier: BSD-2-Clause */
/* Lists kernel devices by netlink or else sysfs, and opens them. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "libibverbs/call.h"
#include "libibverbs/lend/borrow.h"
#include "libibverbs/uverbs/discover.h"

/* The kernel's drivers, in the order of its enum rdma_driver_id. */
static const char *const driver_names[] = {
	"",    "mlx5",	"mlx4",	      "cxgb3", "cxgb4", "mthca", "bnxt_re", "ocrdma",
	"nes", "irdma", "vmw_pvrdma", "qedr",  "hns",	"usnic", "rxe",	    "hfi1",
	"qib", "efa",	"siw",	      "erdma", "mana",	"ionic",
};

bool kernel_driver_is_known(const struct kernel_device *device)
{
	return device->driver_id != RDMA_DRIVER_UNKNOWN &&
	       device->driver_id < ARRAY_SIZE(driver_names);
}

const char *kernel_driver_name(const struct kernel_device *device)
{
	return kernel_driver_is_known(device) ? driver_names[device->driver_id] : device->module;
}

struct kernel_device *kernel_devices_add(struct kernel_devices *found, const char *name)
{
	struct kernel_device *device =
		reallocarray(found->devices, found->count + 1, sizeof(*device));

	if (!device)
		return NULL;
	found->devices = device;
	device += found->count++;
	*device = (struct kernel_device){ .index = -1, .node_type = IBV_NODE_UNKNOWN };
	snprintf(device->name, sizeof(device->name), "%.63s", name);
	return device;
}

int kernel_devices_find(struct kernel_devices *found)
{
	int error;

	if (borrowing())
		return borrow_find_devices(found);
	/* A moved sysfs describes some other machine than the one that netlink does. */
	error = sysfs_is_moved() ? -EOPNOTSUPP : nldev_find_devices(found);
	if (error && error != -ENOMEM) {
		anyverbs_log(ANYVERBS_LOG_DEBUG, "netlink lists no RDMA devices; looking in %s",
			     sysfs_root());
		found->count = 0;
		error = sysfs_find_devices(found);
	}
	for (size_t i = 0; !error && i < found->count; i++) {
		if (!found->devices[i].dev_name[0])
			sysfs_find_chardev(&found->devices[i]);
		if (!kernel_driver_is_known(&found->devices[i]))
			sysfs_read_clues(&found->devices[i]);
	}
	return error;
}

static int fail_open(const struct kernel_device *device, const char *path)
{
	int error = errno;
	struct stat status;

	if (error == ENOENT)
		return fail(error,
			    "its device node %s is missing; give a container "
			    "--device=/dev/infiniband, or run \"mknod %s c %u %u\"",
			    path, path, major(device->number), minor(device->number));
	if (error == EACCES && !stat(path, &status))
		return fail(error,
			    "user %u has no permission to read and write %s (mode %04o, owner %u, "
			    "group %u)",
			    geteuid(), path, status.st_mode & 07777, status.st_uid, status.st_gid);
	if (error == EPERM)
		return fail(error,
			    "no permission to open %s: a control group forbids the device, or it "
			    "belongs to another network namespace",
			    path);
	errno = error;
	return fail_errno("open %s", path);
}

int kernel_device_open(const struct kernel_device *device)
{
	char path[IBV_SYSFS_PATH_MAX];
	struct stat status;
	int fd;

	snprintf(path, sizeof(path), "/dev/infiniband/%s", device->dev_name);
	fd = device->borrowed ? borrow_open(device) : open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return device->borrowed ? fd : fail_open(device, path);
	/* Commands are written to it, so a stale node must not lead to some other file. */
	if (fstat(fd, &status) || !S_ISCHR(status.st_mode) || status.st_rdev != device->number) {
		close(fd);
		return fail(ENODEV,
			    "its device node %s is not the character device %u:%u that the kernel "
			    "names",
			    path, major(device->number), minor(device->number));
	}
	return fd;
}

static bool copies_on_fork;

static void ask_about_fork(void)
{
	if (borrowing())
		copies_on_fork = borrow_copies_on_fork();
	else
		copies_on_fork = !sysfs_is_moved() && nldev_copies_on_fork();
}

bool kernel_copies_on_fork(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, ask_about_fork);
	return copies_on_fork;
}
