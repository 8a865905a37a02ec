/* SPDX-License-Identifier: BSD-2-Clause */
/* See machine.h. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/core/machine.h"

static char root[128];
static struct rig rig;
static int descriptors;

void machine_write(const char *text, const char *path_format, ...)
{
	char path[PATH_MAX];
	int length = snprintf(path, sizeof(path), "%s/", root);
	va_list arguments;
	FILE *file;

	va_start(arguments, path_format);
	vsnprintf(path + length, sizeof(path) - length, path_format, arguments);
	va_end(arguments);
	for (char *slash = strchr(path + length, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	file = made(fopen(path, "we"));
	fprintf(file, "%s\n", text);
	fclose(file);
}

void machine_add_device(const char *name, int node, const char *node_desc)
{
	static const char *const files[][2] = {
		{ "node_type", "1: CA" },
		{ "node_guid", "0102:0304:0506:0708" },
		{ "ports/1/pkeys/0", "0xffff" },
		{ "ports/1/pkeys/1", "0x8001" },
		{ "ports/1/gids/6", "0000:0000:0000:0000:0000:ffff:c000:0201" },
		{ "ports/1/gids/7", "fe80:0000:0000:0000:0000:0000:0000:0001" },
		{ "ports/1/gid_attrs/types/6", "RoCE v2" },
		{ "ports/1/gid_attrs/types/7", "IB/RoCE v1" },
		{ "ports/1/gid_attrs/ndevs/6", "lo" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		machine_write(files[i][1], "class/infiniband/%s/%s", name, files[i][0]);
	for (int i = 0; i < FAKE_FIRST_GID; i++)
		machine_write("0000:0000:0000:0000:0000:0000:0000:0000",
			      "class/infiniband/%s/ports/1/gids/%d", name, i);
	machine_write(node_desc, "class/infiniband/%s/node_desc", name);
	if (node < 0)
		return;
	machine_write(name, "class/infiniband_verbs/uverbs%d/ibdev", node);
	machine_write("1:5", "class/infiniband_verbs/uverbs%d/dev", node);
	machine_write("1", "class/infiniband_verbs/uverbs%d/abi_version", node);
}

int machine_empty(void **state)
{
	snprintf(root, sizeof(root), "%s/sysfs-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	made(mkdtemp(root));
	setenv("SYSFS_PATH", root, 1);
	setenv("ANYVERBS_SOFT", "auto", 1);
	setenv("ANYVERBS_DRIVER", "own", 1);
	unsetenv("ANYVERBS_PROVIDER_PATH");
	fake_kernel = (struct fake_kernel){ .allocations = fake_kernel.allocations };
	descriptors = count_descriptors();
	rig = (struct rig){ 0 };
	*state = &rig;
	return 0;
}

int machine_with_kernel_device(void **state)
{
	machine_empty(state);
	machine_add_device("fake0", 0, "fake");
	rig_open(&rig, "fake0");
	return 0;
}

int machine_with_software_device(void **state)
{
	machine_empty(state);
	rig_open(&rig, "hollow0");
	return 0;
}

static int remove_file(const char *path, const struct stat *status, int type, struct FTW *where)
{
	return remove(path);
}

int machine_end(void **state)
{
	nftw(root, remove_file, 16, FTW_DEPTH | FTW_PHYS);
	fake_kernel.failing_error = 0;
	rig_close(&rig);
	if (fake_kernel.async_fd)
		close(fake_kernel.async_fd);
	if (fake_kernel.channel_fd)
		close(fake_kernel.channel_fd);
	assert_int_equal(fake_kernel.objects, 0);
	assert_int_equal(count_descriptors(), descriptors);
	return 0;
}

void kernel_fails(uint32_t command, int error)
{
	fake_kernel.failing_command = command;
	fake_kernel.failing_error = error;
}
