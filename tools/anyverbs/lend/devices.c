/* SPDX-License-Identifier: BSD-2-Clause */
/* The lent devices: their list, their descriptors, and their next hops. */
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tools/common.h"

#include "lend.h"

static const char **chosen;
static size_t chosen_count;
static struct lend_list list;

void devices_choose(const char *name)
{
	chosen = reallocarray(chosen, chosen_count + 1, sizeof(*chosen));
	if (!chosen)
		err(EXIT_FAILURE, "--device");
	chosen[chosen_count++] = name;
}

bool devices_are_chosen(void)
{
	return chosen_count;
}

bool device_is_lent(const char *name)
{
	for (size_t i = 0; i < chosen_count; i++)
		if (!strcmp(chosen[i], name))
			return true;
	return !chosen_count;
}

const struct lend_list *devices_list(void)
{
	uint32_t kept = 0;

	if (anyverbs_lend_list(&list))
		return NULL;
	for (uint32_t i = 0; i < list.count; i++)
		if (device_is_lent(list.devices[i].name))
			list.devices[kept++] = list.devices[i];
	list.count = kept;
	return &list;
}

static const struct lend_device *find_listed(const char *name)
{
	for (uint32_t i = 0; i < list.count; i++)
		if (!strcmp(list.devices[i].name, name))
			return &list.devices[i];
	return NULL;
}

static void print_listed(void)
{
	for (uint32_t i = 0; i < list.count; i++)
		fprintf(stderr, " %s", plain_text(list.devices[i].name).text);
	fputs(list.count ? "\n" : " none\n", stderr);
}

void devices_check(void)
{
	if (anyverbs_lend_list(&list))
		die_of_verb(EXIT_FAILURE);
	for (size_t i = 0; i < chosen_count; i++) {
		if (find_listed(chosen[i]))
			continue;
		fprintf(stderr, "anyverbs: the kernel has no device '%s'. Present:",
			plain_text(chosen[i]).text);
		print_listed();
		exit(EXIT_FAILURE);
	}
}

void devices_announce(void)
{
	if (!devices_list())
		die_of_verb(EXIT_FAILURE);
	fputs("anyverbs: lending devices:", stderr);
	print_listed();
}

/* Whether the list is up to date. If not, the borrower has been told why. */
static bool refresh(int connection)
{
	if (devices_list())
		return true;
	lend_refuse(connection, errno, "the lender failed at %s", anyverbs_last_error());
	return false;
}

void answer_list(int connection)
{
	if (refresh(connection))
		lend_answer(connection, &list,
			    offsetof(struct lend_list, devices) +
				    list.count * sizeof(list.devices[0]),
			    -1);
}

static void refuse_device(int connection, const char *name)
{
	lend_refuse(connection, ENODEV, "the lender offers no device '%s'", plain_text(name).text);
}

void answer_open(int connection, const struct lend_request *request)
{
	char path[sizeof(LEND_NODE_FOLDER) + LEND_NAME_SIZE];
	const struct lend_device *device;
	struct stat status;
	int fd;

	if (!refresh(connection))
		return;
	device = find_listed(request->name);
	if (!device || !device->dev_name[0]) {
		refuse_device(connection, request->name);
		return;
	}
	snprintf(path, sizeof(path), LEND_NODE_FOLDER "/%s", device->dev_name);
	fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY);
	if (fd < 0) {
		lend_refuse(connection, errno, "the lender cannot open %s: %s", path,
			    strerror(errno));
		return;
	}
	if (fstat(fd, &status) || !S_ISCHR(status.st_mode) || status.st_rdev != device->number)
		lend_refuse(connection, ENODEV, "the lender's %s is not the node of %s", path,
			    device->name);
	else
		lend_answer(connection, NULL, 0, fd);
	close(fd);
}

/* In a worker, which ends after this and so frees nothing. */
void answer_resolve_l2(int connection, const struct lend_request *request)
{
	struct ibv_ah_attr attr = { .grh.sgid_index = request->sgid_index,
				    .is_global = 1,
				    .port_num = request->port };
	struct ibv_device **device = NULL;
	struct ibv_context *context;
	struct lend_l2 l2;

	/* The library names each unusable device, with which a borrower could fill our log. */
	if (freopen("/dev/null", "we", stderr))
		device = ibv_get_device_list(NULL);
	while (device && *device && strcmp((*device)->name, request->name) != 0)
		device++;
	if (!device || !*device || anyverbs_device_is_software(*device) ||
	    !device_is_lent(request->name)) {
		refuse_device(connection, request->name);
		return;
	}
	memcpy(&attr.grh.dgid, request->dgid, sizeof(request->dgid));
	context = ibv_open_device(*device);
	if (!context || ibv_resolve_eth_l2_from_gid(context, &attr, l2.mac, &l2.vlan))
		lend_refuse(connection, errno, "at the lender, %s", anyverbs_last_error());
	else
		lend_answer(connection, &l2, sizeof(l2), -1);
}
