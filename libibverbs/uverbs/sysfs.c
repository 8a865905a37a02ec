/* SPDX-License-Identifier: BSD-2-Clause */
/* What sysfs tells about devices. */
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "libibverbs/call.h"
#include "libibverbs/lend/borrow.h"
#include "libibverbs/uverbs/discover.h"

const char *sysfs_root(void)
{
	const char *root = secure_getenv("SYSFS_PATH");

	return root && root[0] && !borrowing() ? root : "/sys";
}

bool sysfs_is_moved(void)
{
	return strcmp(sysfs_root(), "/sys") != 0;
}

static ssize_t read_file(const char *path, char *buffer, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length;

	if (fd < 0)
		return -errno;
	length = read(fd, buffer, size);
	if (length < 0)
		length = -errno;
	close(fd);
	return length;
}

int sysfs_read(char *buffer, size_t size, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	ssize_t length;

	va_start(arguments, path_format);
	vsnprintf(path, sizeof(path), path_format, arguments);
	va_end(arguments);
	buffer[0] = '\0';
	length = (borrow_has_path(path) ? borrow_read : read_file)(path, buffer, size);
	if (length > 0 && buffer[length - 1] == '\n')
		length--;
	if (length == (ssize_t)size)
		length = -EOVERFLOW;
	buffer[max(length, 0)] = '\0';
	return (int)length;
}

bool sysfs_parse_hex(const char *text, void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++, text += 2) {
		char digits[3] = "";

		if (i && i % 2 == 0 && *text++ != ':')
			return false;
		if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
			return false;
		memcpy(digits, text, 2);
		((uint8_t *)bytes)[i] = strtoul(digits, NULL, 16);
	}
	return true;
}

static int read_attribute(const struct kernel_device *device, const char *file, char *buffer,
			  size_t size)
{
	return sysfs_read(buffer, size, "%s/class/infiniband/%s/%s", sysfs_root(), device->name,
			  file);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static int add_device(struct kernel_devices *found, const char *name)
{
	struct kernel_device *device = kernel_devices_add(found, name);
	char text[64];

	if (!device)
		return -ENOMEM;
	if (read_attribute(device, "node_type", text, sizeof(text)) > 0)
		device->node_type = strtol(text, NULL, 10);
	read_attribute(device, "node_guid", text, sizeof(text));
	if (!sysfs_parse_hex(text, &device->guid, sizeof(device->guid)))
		device->guid = 0;
	return 0;
}

/* musl has no scandirat(), and no preload either. */
#ifndef __GLIBC__
#define scandirat(folder, ...) scandir(__VA_ARGS__)
#endif

int sysfs_find_devices(struct kernel_devices *found)
{
	struct dirent **entries;
	char path[PATH_MAX];
	int count, error = 0;

	snprintf(path, sizeof(path), "%s/class/infiniband", sysfs_root());
	/* The launcher's preload adds soft0 to what scandir() finds, but not to this. */
	count = scandirat(AT_FDCWD, path, &entries, is_visible, versionsort);
	/* No such folder, or none that a sandbox lets us see, means no devices. */
	if (count < 0)
		return errno == ENOENT || errno == ENOTDIR || errno == EACCES
			       ? 0
			       : fail_errno("list %s", path);
	for (int i = 0; i < count; i++) {
		error = error ?: add_device(found, entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return error;
}

static bool read_chardev(struct kernel_device *device, const char *folder, const char *name)
{
	char text[IBV_SYSFS_NAME_MAX + 1], *rest;
	unsigned long major;

	sysfs_read(text, sizeof(text), "%s/%s/ibdev", folder, name);
	if (strcmp(text, device->name) != 0)
		return false;
	sysfs_read(text, sizeof(text), "%s/%s/dev", folder, name);
	major = strtoul(text, &rest, 10);
	if (*rest != ':')
		return false;
	device->number = makedev(major, strtoul(rest + 1, NULL, 10));
	sysfs_read(text, sizeof(text), "%s/%s/abi_version", folder, name);
	device->abi = strtoul(text, NULL, 10);
	snprintf(device->dev_name, sizeof(device->dev_name), "%.63s", name);
	return true;
}

void sysfs_find_chardev(struct kernel_device *device)
{
	char path[PATH_MAX];
	struct dirent *entry;
	DIR *folder;

	snprintf(path, sizeof(path), "%s/class/infiniband_verbs", sysfs_root());
	folder = opendir(path);
	if (!folder)
		return;
	do
		entry = readdir(folder);
	while (entry && !read_chardev(device, path, entry->d_name));
	closedir(folder);
}

void sysfs_read_clues(struct kernel_device *device)
{
	char path[PATH_MAX], target[PATH_MAX];
	ssize_t length;

	read_attribute(device, "device/modalias", device->modalias, sizeof(device->modalias));
	read_attribute(device, "node_desc", device->node_desc, sizeof(device->node_desc));
	snprintf(path, sizeof(path), "%s/class/infiniband/%s/device/driver", sysfs_root(),
		 device->name);
	length = readlink(path, target, sizeof(target) - 1);
	if (length <= 0)
		return;
	target[length] = '\0';
	snprintf(device->module, sizeof(device->module), "%.63s", basename(target));
}
