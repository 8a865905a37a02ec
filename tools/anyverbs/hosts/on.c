// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs on: moves to a host and becomes the command. */
#include <err.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/anyverbs/commands.h"

#include "cluster.h"

/* What tells a line for the shell from the name of a program. */
#define SHELL_CHARACTERS " \t\n\"'\\$`;&|<>()="
/* Those that launchers give. All but -n are about a connection, and there is none. */
#define SSH_OPTIONS "246AaCnqTtXxF:i:l:o:p:"

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs on [--shell] HOST [--] COMMAND [ARGUMENT...]\n\n"
	      "Runs COMMAND on one of the hosts of 'anyverbs run --hosts', such as host2.\n\n"
	      "  --shell  join the words and give them to sh, as ssh does; this is also done if\n"
	      "           COMMAND is no program but a line for the shell, unless -- is before "
	      "it\n\n"
	      "After --shell, the usual options of ssh and a USER@ are accepted. Only -n counts.\n",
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

static void read_nothing(void)
{
	int fd = open("/dev/null", O_RDONLY);

	if (fd < 0 || dup2(fd, STDIN_FILENO) < 0)
		err(EXIT_OWN_FAILURE, "cannot read from /dev/null");
	if (fd != STDIN_FILENO)
		close(fd);
}

/* Up to the next word that is no option. */
static void read_options(int argc, char **argv, bool *shell)
{
	static const struct option options[] = {
		{ "shell", no_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, *shell ? "+h" SSH_OPTIONS : "+h", options,
				     NULL)) != -1) {
		if (option == 'h' || option == '?')
			exit(option == 'h' ? usage(stdout, 0) : usage(stderr, EXIT_OWN_FAILURE));
		if (option == 'n')
			read_nothing();
		*shell |= option == 's';
	}
}

int on_main(int argc, char **argv)
{
	bool shell = false, verbatim = false;
	char **command, *host;

	read_options(argc, argv, &shell);
	if (argc - optind < 2)
		return usage(stderr, EXIT_OWN_FAILURE);
	host = argv[optind];
	argc -= optind;
	argv += optind;
	if (shell) {
		/* As ssh, which takes USER@HOST, and options after it too. */
		host = strrchr(host, '@') ? strrchr(host, '@') + 1 : host;
		optind = 0;
		read_options(argc, argv, &shell);
		command = argv + optind;
	} else {
		verbatim = !strcmp(argv[1], "--");
		command = argv + 1 + verbatim;
	}
	if (!command[0])
		return usage(stderr, EXIT_OWN_FAILURE);

	cluster_enter_host(hosts_parse(host, EXIT_OWN_FAILURE));
	if (shell || (!verbatim && is_shell_line(command[0])))
		become((char *[]){ "/bin/sh", "-c", "--", joined(command), NULL });
	become(command);
}
