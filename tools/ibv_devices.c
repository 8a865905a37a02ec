/* SPDX-License-Identifier: BSD-2-Clause */
/* ibv_devices: list the RDMA devices. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "common.h"
#include "json.h"

static int usage(FILE *stream, int status)
{
	fputs("usage: ibv_devices [--json]\n\nLists the RDMA devices, with their GUIDs.\n", stream);
	return status;
}

static void show(struct ibv_device *device)
{
	const char *name = ibv_get_device_name(device);
	__be64 guid = ibv_get_device_guid(device);

	if (!json_enabled())
		printf("    %-16s\t%s\n", plain_text(name).text, guid_text(guid, false).text);
	json_open_object(NULL);
	json_string("name", name);
	json_string("node_guid", guid_text(guid, true).text);
	json_string("provider", anyverbs_device_provider(device));
	json_close();
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, OPTION_JSON },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct ibv_device **list;
	int option, count;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option != OPTION_JSON)
			return option == 'h' ? usage(stdout, 0) : usage(stderr, 2);
		json_enable();
	}
	if (optind < argc)
		return usage(stderr, 2);

	list = list_devices(&count, EXIT_FAILURE);
	if (!json_enabled())
		printf("    %-16s\t   node GUID\n    %-16s\t----------------\n", "device",
		       "------");
	json_open_object(NULL);
	json_open_list("devices");
	for (int i = 0; i < count; i++)
		show(list[i]);
	json_close();
	json_close();
	ibv_free_device_list(list);
	flush_output();
	return 0;
}
