// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs top: this user's processes on soft0. */
#include <err.h>
#include <getopt.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/common.h"
#include "tools/json.h"

#include "commands.h"
#include "top.h"

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs top [--once] [--json] [--pid PID] [--interval SECONDS] [--join "
	      "PID]\n\n"
	      "Shows your processes on soft0: their QPs, traffic, queues and errors.\n\n"
	      "  --once      print the totals so far, and end\n"
	      "  --json      print a line of JSON for each look\n"
	      "  --pid       only this process\n"
	      "  --interval  the time between looks (1)\n"
	      "  --join      look at the hosts that this 'anyverbs run --hosts' has made\n",
	      stream);
	return status;
}

static int parse_interval(const char *text)
{
	char *end;
	double seconds = strtod(text, &end);

	if (*end || !(seconds >= 0.01 && seconds <= 3600))
		errx(EXIT_USAGE, "--interval is '%s', but must be from 0.01 to 3600 seconds",
		     plain_text(text).text);
	return (int)(seconds * 1000);
}

static void print_line(enum style style, const char *line)
{
	puts(line);
}

static void print(struct view *view)
{
	view_refresh(view);
	if (json_enabled())
		view_json(view);
	else
		view_table(view, true, print_line);
	flush_output();
}

static void follow(struct view *view)
{
	if (!json_enabled() && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && screen_run(view))
		return;
	for (;;) {
		print(view);
		poll(NULL, 0, view->interval_ms);
		if (!json_enabled())
			putchar('\n');
	}
}

int top_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "once", no_argument, NULL, '1' },
		{ "json", no_argument, NULL, OPTION_JSON },
		{ "pid", required_argument, NULL, 'p' },
		{ "interval", required_argument, NULL, 'i' },
		{ "join", required_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct view view = { .interval_ms = 1000 };
	bool once = false;
	int option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		switch (option) {
		case '1':
			once = true;
			break;
		case OPTION_JSON:
			json_enable();
			break;
		case 'p':
			view.only = parse_pid(optarg);
			if (!view.only)
				errx(EXIT_USAGE, "--pid is '%s', but must be a process id",
				     plain_text(optarg).text);
			break;
		case 'i':
			view.interval_ms = parse_interval(optarg);
			break;
		case 'j':
			hosts_join(optarg);
			break;
		default:
			return option == 'h' ? usage(stdout, 0) : usage(stderr, EXIT_USAGE);
		}
	}
	if (optind < argc)
		return usage(stderr, EXIT_USAGE);

	if (once)
		print(&view);
	else
		follow(&view);
	snapshot_free(&view.now);
	snapshot_free(&view.before);
	return 0;
}
