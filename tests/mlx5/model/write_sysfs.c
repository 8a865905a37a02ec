// SPDX-License-Identifier: BSD-2-Clause
/* Writes the sysfs tree through which a verbs library finds the model's devices. */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "devices.h"
#include "util/compiler.h"

static char folder[PATH_MAX];

static void make_parents(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(path, 0777) && errno != EEXIST)
			err(1, "%s", path);
		*slash = '/';
	}
}

static PRINTF(1, 2) void enter(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(folder, sizeof(folder), format, arguments);
	va_end(arguments);
}

static PRINTF(2, 3) void put(const char *name, const char *format, ...)
{
	char path[2 * PATH_MAX];
	va_list arguments;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	make_parents(path);
	file = fopen(path, "w");
	if (!file)
		err(1, "%s", path);
	va_start(arguments, format);
	vfprintf(file, format, arguments);
	va_end(arguments);
	if (fputc('\n', file) == EOF || fclose(file))
		err(1, "%s", path);
}

static void put_guid(const char *name, uint64_t guid)
{
	put(name, "%04x:%04x:%04x:%04x", (uint16_t)(guid >> 48), (uint16_t)(guid >> 32),
	    (uint16_t)(guid >> 16), (uint16_t)guid);
}

static void put_gid(const struct device *device, unsigned int index)
{
	struct gid_entry gid;
	bool present = device_gid(device, index, &gid);
	char text[41];
	char name[64];

	for (int i = 0; i < 8; i++)
		sprintf(text + 5 * i, "%02x%02x:", gid.raw[2 * i], gid.raw[2 * i + 1]);
	snprintf(name, sizeof(name), "ports/1/gids/%u", index);
	put(name, "%.39s", text);
	/* The kernel fails the read for an empty slot, which the stock library takes as this. */
	snprintf(name, sizeof(name), "ports/1/gid_attrs/types/%u", index);
	put(name, "%s", gid.roce_v2 ? "RoCE v2" : "IB/RoCE v1");
	if (present && device->ethernet) {
		snprintf(name, sizeof(name), "ports/1/gid_attrs/ndevs/%u", index);
		put(name, "lo");
	}
}

static void put_pci_function(const struct device *device)
{
	char link[2 * PATH_MAX];

	put("device/modalias", "pci:v000015B3d0000%04Xsv000015B3sd00000001bc02sc07i00",
	    device->pci_id);
	snprintf(link, sizeof(link), "%s/device/driver", folder);
	if (symlink("../../../../bus/pci/drivers/mlx5_core", link) && errno != EEXIST)
		err(1, "%s", link);
}

static void put_device(const char *root, unsigned int number)
{
	const struct device *device = &devices[number];
	char name[64];

	enter("%s/class/infiniband_verbs/uverbs%u", root, number);
	put("ibdev", "%s", device->name);
	put("abi_version", "1");
	put("dev", "1:3"); /* /dev/null, which stands in for the device node */
	put_pci_function(device);

	enter("%s/class/infiniband/%s", root, device->name);
	put("node_type", "1: CA");
	put("fw_ver", "16.35.1012");
	put("board_id", "model");
	put_guid("node_guid", device_guid(device));
	put_guid("sys_image_guid", device_guid(device));
	put_pci_function(device);
	put("ports/1/link_layer", "%s", device->ethernet ? "Ethernet" : "InfiniBand");
	put("ports/1/state", "4: ACTIVE");
	for (unsigned int index = 0; index < GID_TABLE_LENGTH; index++)
		put_gid(device, index);
	for (unsigned int index = 0; index < PKEY_TABLE_LENGTH; index++) {
		snprintf(name, sizeof(name), "ports/1/pkeys/%u", index);
		put(name, "0x%04x", index ? 0 : DEFAULT_PKEY);
	}
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: %s FOLDER", argv[0]);

	for (unsigned int number = 0; number < DEVICE_COUNT; number++)
		put_device(argv[1], number);
	enter("%s/bus/pci/drivers/mlx5_core", argv[1]);
	put("uevent", "%s", "");
	enter("%s/class/infiniband_verbs", argv[1]);
	put("abi_version", "6");
	return 0;
}
