/* SPDX-License-Identifier: BSD-2-Clause */
/* ibv_devinfo: describe RDMA devices and their ports. */
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "report.h"

/* The exit statuses that scripts know. */
enum {
	STATUS_OPEN = 1,
	STATUS_QUERY = 2,
	STATUS_NO_PORT = 4,
	STATUS_REFUSED = 255
};

struct request {
	const char *device; /* NULL: all */
	unsigned int port;  /* 0: all */
	bool names_only;
	bool verbose;
};

static _Noreturn void usage(FILE *stream, int status)
{
	fputs("usage: ibv_devinfo [-d DEVICE] [-i PORT] [-l] [-v] [--json]\n\n"
	      "Describes the RDMA devices and their ports.\n\n"
	      "  -d, --ib-dev=DEVICE  only this device\n"
	      "  -i, --ib-port=PORT   only this port\n"
	      "  -l, --list           only the devices' names\n"
	      "  -v, --verbose        also limits, capabilities and GIDs\n"
	      "      --json           print JSON\n",
	      stream);
	exit(status);
}

static unsigned int parse_port(const char *text)
{
	char *end;
	long port = strtol(text, &end, 0);

	if (*end || port < 1 || port > UINT8_MAX)
		errx(STATUS_REFUSED, "the port is '%s', and must be from 1 to 255",
		     plain_text(text).text);
	return port;
}

static struct request parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "ib-dev", required_argument, NULL, 'd' },
		{ "ib-port", required_argument, NULL, 'i' },
		{ "list", no_argument, NULL, 'l' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "json", no_argument, NULL, OPTION_JSON },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct request request = { 0 };
	int option;

	while ((option = getopt_long(argc, argv, "d:i:lvh", options, NULL)) != -1) {
		switch (option) {
		case 'd':
			request.device = optarg;
			break;
		case 'i':
			request.port = parse_port(optarg);
			break;
		case 'l':
			request.names_only = true;
			break;
		case 'v':
			request.verbose = true;
			break;
		case OPTION_JSON:
			json_enable();
			break;
		case 'h':
			usage(stdout, 0);
		default:
			usage(stderr, STATUS_REFUSED);
		}
	}
	if (optind < argc)
		usage(stderr, STATUS_REFUSED);
	return request;
}

static int complain(int status)
{
	warnx("%s", plain_text(anyverbs_last_error()).text);
	return status;
}

static int show_context(struct ibv_context *context, const struct request *request)
{
	struct ibv_device_attr_ex attr;
	unsigned int ports;
	int status = 0;

	if (ibv_query_device_ex(context, NULL, &attr))
		return complain(STATUS_QUERY);
	ports = attr.orig_attr.phys_port_cnt;
	if (request->port > ports) {
		warnx("%s has no port %u; its last is %u",
		      plain_text(ibv_get_device_name(context->device)).text, request->port, ports);
		return STATUS_NO_PORT;
	}

	json_open_object(NULL);
	describe_device(context, &attr, request->verbose);
	json_open_list("ports");
	for (unsigned int port = 1; port <= ports; port++)
		if ((!request->port || request->port == port) &&
		    describe_port(context, port, request->verbose))
			status = complain(STATUS_QUERY);
	json_close();
	json_close();
	return status;
}

static int show_device(struct ibv_device *device, const struct request *request)
{
	struct ibv_context *context = ibv_open_device(device);
	int status;

	if (!context)
		return complain(STATUS_OPEN);
	status = show_context(context, request);
	ibv_close_device(context);
	return status;
}

static void show_names(struct ibv_device **list, int count)
{
	report_text("%d HCA%s found:\n", count, count == 1 ? "" : "s");
	for (int i = 0; i < count; i++) {
		report_text("\t%s\n", plain_text(ibv_get_device_name(list[i])).text);
		json_open_object(NULL);
		json_string("name", ibv_get_device_name(list[i]));
		json_close();
	}
	report_text("\n");
}

int main(int argc, char **argv)
{
	const struct request request = parse_arguments(argc, argv);
	int count, status = 0;
	struct ibv_device **list = list_devices(&count, STATUS_REFUSED);

	json_open_object(NULL);
	json_open_list("devices");
	if (request.names_only) {
		show_names(list, count);
	} else {
		struct ibv_device **device = find_device(list, request.device, STATUS_REFUSED);

		/* One device that fails does not hide the rest. */
		do
			status |= show_device(*device, &request);
		while (!request.device && *++device);
	}
	json_close();
	json_close();
	ibv_free_device_list(list);
	flush_output();
	return status;
}
