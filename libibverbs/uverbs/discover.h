/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding the kernel's RDMA devices. */
#ifndef LIBIBVERBS_UVERBS_DISCOVER_H
#define LIBIBVERBS_UVERBS_DISCOVER_H

#include <stdbool.h>

#include "kernel-headers/uverbs.h"
#include <infiniband/verbs.h>

struct kernel_device {
	char name[IBV_SYSFS_NAME_MAX];
	int index; /* -1 without netlink */
	enum ibv_node_type node_type;
	__be64 guid;
	bool borrowed; /* from a lender, so only our own providers can drive it */

	/* Its character device. dev_name is "" when it has none. */
	char dev_name[IBV_SYSFS_NAME_MAX];
	dev_t number;
	uint32_t abi;
	uint32_t driver_id; /* RDMA_DRIVER_UNKNOWN without netlink */

	/* Clues to the driver, read only when its id does not name it. */
	char modalias[128];
	char module[IBV_SYSFS_NAME_MAX];
	char node_desc[IBV_SYSFS_NAME_MAX + 8];
};

struct kernel_devices {
	struct kernel_device *devices;
	size_t count;
};

/* discover.c */

/* The caller zeroes @found, and frees its array whatever the result. */
int kernel_devices_find(struct kernel_devices *found);

/* A new entry with only its name set, or NULL. */
struct kernel_device *kernel_devices_add(struct kernel_devices *found, const char *name);

/* Returns a descriptor, or a negative errno with a reason that says how to mend it. */
int kernel_device_open(const struct kernel_device *device);

/* Such as "mlx5", or "". If it is known, it is also the name of the provider's file. */
const char *kernel_driver_name(const struct kernel_device *device);
bool kernel_driver_is_known(const struct kernel_device *device);

/* Whether a child gets its own copy of a pinned page, which makes fork protection needless. */
bool kernel_copies_on_fork(void);

/* nldev.c. A failure means that netlink cannot tell, and leaves no reason. */

int nldev_find_devices(struct kernel_devices *found);
bool nldev_copies_on_fork(void);

/* sysfs.c */

/* "/sys", unless SYSFS_PATH moves it and no device is borrowed. */
const char *sysfs_root(void);
bool sysfs_is_moved(void);

/* Reads a file as a string without its newline. Returns the length or a bare negative errno. */
int sysfs_read(char *buffer, size_t size, const char *path_format, ...)
	__attribute__((format(printf, 3, 4)));

/* Reads groups of four hexadecimal digits with colons between them. */
bool sysfs_parse_hex(const char *text, void *bytes, size_t size);

int sysfs_find_devices(struct kernel_devices *found);
void sysfs_find_chardev(struct kernel_device *device);
void sysfs_read_clues(struct kernel_device *device);

#endif
