/* SPDX-License-Identifier: BSD-2-Clause */
/* What every tool needs. */
#include <endian.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/lend_client.h"

#include "common.h"

/* libibverbs exports this, and declares it in no header. */
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);

struct anyverbs_text plain_text(const char *string)
{
	struct anyverbs_text plain = { "" };
	size_t length = 0;

	for (; *string && length + sizeof("\\xNN") <= sizeof(plain.text); string++) {
		unsigned char byte = *string;

		if (byte >= ' ' && byte <= '~')
			plain.text[length++] = byte;
		else
			length += sprintf(plain.text + length, "\\x%02x", byte);
	}
	return plain;
}

struct anyverbs_text guid_text(__be64 guid, bool colons)
{
	struct anyverbs_text result;
	char *end = result.text;

	for (int shift = 48; shift >= 0; shift -= 16)
		end += sprintf(end, "%04x%s", (uint16_t)(be64toh(guid) >> shift),
			       colons && shift ? ":" : "");
	return result;
}

bool gid_interface(struct ibv_context *context, const struct ibv_gid_entry *entry,
		   char name[IF_NAMESIZE])
{
	char file[64];

	if (!entry->ndev_ifindex)
		return false;
	if (!lend_setting() || anyverbs_device_is_software(context->device))
		return if_indextoname(entry->ndev_ifindex, name);
	snprintf(file, sizeof(file), "ports/%u/gid_attrs/ndevs/%u", entry->port_num,
		 entry->gid_index);
	return ibv_read_sysfs_file(context->device->ibdev_path, file, name, IF_NAMESIZE) > 0;
}

void die_of_verb(int status)
{
	errx(status, "%s", plain_text(anyverbs_last_error()).text);
}

struct ibv_device **list_devices(int *count, int status)
{
	struct ibv_device **list = ibv_get_device_list(count);

	if (!list)
		die_of_verb(status);
	return list;
}

struct ibv_device **find_device(struct ibv_device **list, const char *name, int status)
{
	for (struct ibv_device **device = list; *device; device++)
		if (!name || !strcmp(name, ibv_get_device_name(*device)))
			return device;

	if (!name) {
		fputs("No IB devices found\n", stderr);
		exit(status);
	}
	fprintf(stderr, "IB device '%s' wasn't found. Present:", plain_text(name).text);
	for (struct ibv_device **device = list; *device; device++)
		fprintf(stderr, " %s", plain_text(ibv_get_device_name(*device)).text);
	fputs(*list ? "\n" : " none\n", stderr);
	exit(status);
}

void flush_output(void)
{
	if (fflush(stdout) || ferror(stdout))
		err(EXIT_FAILURE, "cannot write the output");
}
