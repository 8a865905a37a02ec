/* SPDX-License-Identifier: BSD-2-Clause */
/* anyverbs: hands over to a subcommand. */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "tools/common.h"

#include "commands.h"

static const struct command {
	const char *name;
	const char *summary;
	int (*main)(int argc, char **argv);
} commands[] = {
	{ "run", "run a program on these libraries, with soft0 on", run_main },
	{ "on", "run a program on one of the hosts of 'run --hosts'", on_main },
	{ "lend", "offer this host's devices to processes that have none", lend_main },
	{ "doctor", "check this machine, and say how to fix what is wrong", doctor_main },
	{ "top", "show your processes on soft0, with their QPs and traffic", top_main },
	{ "fault", "inject faults into processes that are running on soft0", fault_main },
	{ "sweep", "fail each allocation and request of a program in turn", sweep_main },
};

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs COMMAND [ARGUMENT...]\n"
	      "       anyverbs COMMAND --help\n"
	      "       anyverbs --version\n\n",
	      stream);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(stream, "  %-8s %s\n", commands[i].name, commands[i].summary);
	return status;
}

static int dispatch(int argc, char **argv)
{
	if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || !strcmp(argv[0], "help"))
		return usage(stdout, 0);
	if (!strcmp(argv[0], "--version")) {
		printf("anyverbs %s\n", anyverbs_version());
		return 0;
	}
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(argv[0], commands[i].name))
			return commands[i].main(argc, argv);

	warnx("there is no command '%s'", plain_text(argv[0]).text);
	return usage(stderr, EXIT_USAGE);
}

int main(int argc, char **argv)
{
	int status = argc < 2 ? usage(stderr, EXIT_USAGE) : dispatch(argc - 1, argv + 1);

	flush_output();
	return status;
}
