/* SPDX-License-Identifier: BSD-2-Clause */
/* ibv_asyncwatch: print a device's asynchronous events as they come. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "common.h"
#include "json.h"

static int usage(FILE *stream, int status)
{
	fputs("usage: ibv_asyncwatch [-d DEVICE] [--json]\n\n"
	      "Prints a device's asynchronous events until it is stopped.\n\n"
	      "  -d, --ib-dev=DEVICE  watch this device, and not the first\n"
	      "      --json           print a line of JSON for each event\n",
	      stream);
	return status;
}

static void announce(struct ibv_context *context)
{
	const char *name = ibv_get_device_name(context->device);

	if (!json_enabled())
		printf("%s: async event FD %d\n", plain_text(name).text, context->async_fd);
	json_open_object(NULL);
	json_string("device", name);
	json_number("async_fd", context->async_fd);
	json_close();
	flush_output();
}

/* This process has no queues, so its events concern a port, or (port 0) the whole device. */
static void show(struct ibv_context *context, const struct ibv_async_event *event)
{
	const char *type = anyverbs_name(ANYVERBS_NAMES_EVENT, event->event_type);
	int port = event->event_type == IBV_EVENT_DEVICE_FATAL ? 0 : event->element.port_num;

	if (!json_enabled())
		printf("  event_type %s (%d), port %d\n", type, event->event_type, port);
	json_open_object(NULL);
	json_string("device", ibv_get_device_name(context->device));
	json_string("event_type", type);
	json_number("port", port);
	json_close();
	flush_output();
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "ib-dev", required_argument, NULL, 'd' },
		{ "json", no_argument, NULL, OPTION_JSON },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct ibv_context *context;
	struct ibv_device **list;
	const char *name = NULL;
	int option;

	while ((option = getopt_long(argc, argv, "d:h", options, NULL)) != -1) {
		if (option == 'd')
			name = optarg;
		else if (option == OPTION_JSON)
			json_enable();
		else
			return option == 'h' ? usage(stdout, 0) : usage(stderr, EXIT_FAILURE);
	}
	if (optind < argc)
		return usage(stderr, EXIT_FAILURE);

	list = list_devices(NULL, EXIT_FAILURE);
	context = ibv_open_device(*find_device(list, name, EXIT_FAILURE));
	if (!context)
		die_of_verb(EXIT_FAILURE);
	ibv_free_device_list(list);
	announce(context);

	for (;;) {
		struct ibv_async_event event;

		if (!ibv_get_async_event(context, &event)) {
			show(context, &event);
			ibv_ack_async_event(&event);
		} else if (errno != EINTR) {
			die_of_verb(EXIT_FAILURE);
		}
	}
}
