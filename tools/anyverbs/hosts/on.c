// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs on: moves to a host and becomes the command. */
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/anyverbs/commands.h"

#include "cluster.h"

/* What tells a line for the shell from the name of a program. */
#define SHELL_CHARACTERS " \t\n\"'\\$`;&|<>()="

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs on [--shell] HOST [--] COMMAND [ARGUMENT...]\n\n"
	      "Runs COMMAND on one of the hosts of 'anyverbs run --hosts', such as host2.\n\n"
	      "  --shell  join the words and give them to sh, as ssh does; this is also done if\n"
	      "           COMMAND is no program but a line for the shell, unless -- is before it\n",
	      stream);
	return status;
}

static bool is_shell_line(const char *word)
{
	char path[PATH_MAX];

	return strpbrk(word, SHELL_CHARACTERS) && !program_find(word, path);
}

static char *joined(char **words)
{
	char *line = NULL;
	size_t size;
	FILE *stream = open_memstream(&line, &size);

	for (char **word = words; stream && *word; word++)
		fprintf(stream, "%s%s", word == words ? "" : " ", *word);
	if (!stream || fclose(stream))
		err(EXIT_OWN_FAILURE, "cannot join the command's words");
	return line;
}

int on_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "shell", no_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool shell = false, verbatim;
	char **command;
	int option;

	while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
		if (option != 's')
			return option == 'h' ? usage(stdout, 0) : usage(stderr, EXIT_OWN_FAILURE);
		shell = true;
	}
	if (argc - optind < 2)
		return usage(stderr, EXIT_OWN_FAILURE);
	verbatim = !strcmp(argv[optind + 1], "--");
	command = argv + optind + 1 + verbatim;
	if (!command[0])
		return usage(stderr, EXIT_OWN_FAILURE);

	cluster_enter_host(hosts_parse(argv[optind], EXIT_OWN_FAILURE));
	if (shell || (!verbatim && is_shell_line(command[0])))
		become((char *[]){ "/bin/sh", "-c", "--", joined(command), NULL });
	become(command);
}
