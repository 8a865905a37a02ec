// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs doctor: the order of its checks, and how it reports them. */
#include <err.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/anyverbs/commands.h"
#include "tools/json.h"

#include "doctor.h"

#define PROBE_SECONDS 30

static const char *const level_names[LEVELS] = { "ok", "note", "warning", "failure" };

static unsigned int counts[LEVELS];
static struct anyverbs_text current_subject;
static bool subject_shown;
static int probe_pipe = -1;

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs doctor [--json] [--device NAME] [--to ADDRESS | --serve]\n\n"
	      "Checks this machine for RDMA, and says how to fix what it finds.\n\n"
	      "  --device  check only this device\n"
	      "  --to      also try the host with this IP address, and say what is in the way\n"
	      "  --serve   answer --to from other hosts, until interrupted, so that it can move\n"
	      "            data both ways and tell a firewall from an MTU\n"
	      "  --json    print the findings as JSON\n\n"
	      "The exit status is 1 if anything failed.\n",
	      stream);
	return status;
}

#define FORMAT_INTO(result, format)                                          \
	do {                                                                 \
		va_list arguments;                                           \
		va_start(arguments, format);                                 \
		vsnprintf((result).text, sizeof(result), format, arguments); \
		va_end(arguments);                                           \
	} while (0)

struct anyverbs_text text_of(const char *format, ...)
{
	struct anyverbs_text text;

	FORMAT_INTO(text, format);
	return text;
}

void subject(const char *name)
{
	subject_shown &= !strcmp(name, current_subject.text);
	current_subject = text_of("%s", name);
}

static void print_finding(enum level level, const char *check, const char *fix, const char *message)
{
	if (!subject_shown)
		printf("%s\n", plain_text(current_subject.text).text);
	subject_shown = true;
	printf("  %-8s %-10s %s\n", level_names[level], check, plain_text(message).text);
	if (*fix)
		printf("  %-8s %-10s %s\n", "", "fix:", plain_text(fix).text);
}

void finding(enum level level, const char *check, const char *fix, const char *format, ...)
{
	struct anyverbs_text message;

	FORMAT_INTO(message, format);
	counts[level]++;
	json_open_object(NULL);
	json_string("subject", current_subject.text);
	json_string("check", check);
	json_string("level", level_names[level]);
	json_string("message", message.text);
	json_string("fix", fix);
	json_close();
	if (!json_enabled())
		print_finding(level, check, fix, message.text);
	flush_output();
}

void probe_fail(const char *format, ...)
{
	struct anyverbs_text reason;

	FORMAT_INTO(reason, format);
	_exit(write(probe_pipe, reason.text, strlen(reason.text)) < 0 ? 2 : 1);
}

struct anyverbs_text probe_run(void (*probe)(const void *argument), const void *argument)
{
	struct anyverbs_text reason = { "" };
	int ends[2], status;
	pid_t child;

	if (pipe(ends) || (child = fork()) < 0)
		err(EXIT_FAILURE, "cannot start a check");
	if (!child) {
		probe_pipe = ends[1];
		signal(SIGALRM, SIG_DFL);
		alarm(PROBE_SECONDS);
		probe(argument);
		_exit(0);
	}
	close(ends[1]);
	if (read(ends[0], reason.text, sizeof(reason.text) - 1) < 0 ||
	    waitpid(child, &status, 0) < 0)
		err(EXIT_FAILURE, "cannot learn how a check ended");
	close(ends[0]);
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
		return text_of("it had not ended after %d s", PROBE_SECONDS);
	if (WIFSIGNALED(status))
		return text_of("the process was killed: %s", strsignal(WTERMSIG(status)));
	return status && !reason.text[0] ? text_of("the process exited by itself") : reason;
}

static bool is_chosen(struct ibv_device *device, const char *only)
{
	return !only || !strcmp(only, ibv_get_device_name(device));
}

static void check_devices(struct ibv_device **list, const char *only, struct route *route)
{
	bool kernel = false, any = false;

	for (struct ibv_device **device = list; *device; device++) {
		any |= is_chosen(*device, only);
		kernel |= is_chosen(*device, only) && !anyverbs_device_is_software(*device);
	}
	if (!only)
		check_idle_cards();
	if (kernel)
		check_kernel_services();
	if (!check_discovery(only) && !any)
		finding(LEVEL_FAILURE, "devices",
			only ? "ibv_devices lists the names"
			     : "unset ANYVERBS_SOFT, and install the provider soft",
			"there is no device %s", only ?: "at all");
	for (struct ibv_device **device = list; *device; device++)
		if (is_chosen(*device, only))
			check_device(*device, route);
}

static void examine(const char *only, const char *address)
{
	struct ibv_device **list;
	struct route route;
	bool routed;

	subject("machine");
	routed = address && route_find(address, &route);
	list = ibv_get_device_list(NULL);
	if (!list) {
		finding(LEVEL_FAILURE, "devices", "", "%s", anyverbs_last_error());
		return;
	}
	check_devices(list, only, routed ? &route : NULL);
	ibv_free_device_list(list);
	subject("machine");
	if (routed && !route.served)
		finding(LEVEL_FAILURE, "route",
			"put an address of the peer's network on the interface of an RDMA device",
			"no device reaches %s", address);
	else if (routed)
		check_peer(&route, only);
}

int doctor_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, OPTION_JSON },
		{ "device", required_argument, NULL, 'd' },
		{ "to", required_argument, NULL, 't' },
		{ "serve", no_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const char *only = NULL, *address = NULL;
	bool serving = false;
	int option;

	while ((option = getopt_long(argc, argv, "hd:", options, NULL)) != -1) {
		if (option == OPTION_JSON)
			json_enable();
		else if (option == 'd')
			only = optarg;
		else if (option == 't')
			address = optarg;
		else if (option == 's')
			serving = true;
		else
			return option == 'h' ? usage(stdout, 0) : usage(stderr, EXIT_USAGE);
	}
	if (optind < argc || (serving && address))
		return usage(stderr, EXIT_USAGE);
	/* soft0 is checked even beside a card. */
	setenv("ANYVERBS_SOFT", "on", 0);
	if (serving)
		serve(only);
	/* The library does not say things a second time. */
	setenv("ANYVERBS_LOG", "off", 0);
	signal(SIGCHLD, SIG_DFL);

	json_open_object(NULL);
	json_open_list("findings");
	examine(only, address);
	json_close();
	json_number("warnings", counts[LEVEL_WARNING]);
	json_number("failures", counts[LEVEL_FAILURE]);
	json_close();
	if (!json_enabled())
		printf("\nFailures: %u. Warnings: %u.\n", counts[LEVEL_FAILURE],
		       counts[LEVEL_WARNING]);
	return counts[LEVEL_FAILURE] ? EXIT_FAILURE : 0;
}
