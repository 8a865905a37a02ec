// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs fault: injects faults into processes that are running on soft0. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/common.h"

#include "commands.h"
#include "contexts.h"

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs fault PID|all FAULT[,FAULT...]\n\n"
	      "Injects faults into one of your processes on soft0, or into all of them.\n\n"
	      "  port=down, port=up      take the port down, or bring it back\n"
	      "  unplug                  remove the device\n"
	      "  qp=NUMBER|all[:STATUS]  fail a QP\n"
	      "  request=N[:STATUS]      end the Nth send request with STATUS (RETRY_EXC_ERR)\n"
	      "  alloc=N                 fail the Nth PD, MR, MW, CQ, QP, SRQ or AH with ENOMEM\n"
	      "  lose=PERCENT%           lose that share of messages\n"
	      "  delay=TIME[-TIME]       hold messages back\n"
	      "  seed=N                  choose the run of losses and delays\n"
	      "  clear                   end the faults that can be ended\n\n"
	      "FAULT@TIME strikes that much later, and FAULT@N at the Nth request.\n"
	      "TIME is such as 250us, 10ms or 1.5s. Case and spaces do not matter.\n",
	      stream);
	return status;
}

static void parse_or_exit(const char *text, struct setting *setting, int status)
{
	struct anyverbs_text complaint;

	if (!setting_parse(text, setting, &complaint))
		errx(status, "%s", plain_text(complaint.text).text);
}

/* Leaves a text that is too long still too long, for the parser to say so. */
static void join(char text[MAX_SETTING + 1], const char *between, const char *more)
{
	size_t length = strlen(text);

	snprintf(text + length, MAX_SETTING + 1 - length, "%s%s", length ? between : "", more);
}

void fault_pass_on(const char *faults, int status)
{
	static char text[MAX_SETTING + 1];
	struct setting setting;

	join(text, ",", faults);
	parse_or_exit(text, &setting, status);
	if (setenv(FAULT_VARIABLE, text, 1))
		err(status, "cannot set %s", FAULT_VARIABLE);
}

/* A mistyped number would otherwise pass for a program that copes. */
static bool qps_exist(const struct setting *setting, const struct census *census)
{
	for (unsigned int i = 0; i < setting->count; i++) {
		const struct fault *fault = &setting->faults[i];
		bool found = fault->kind != FAULT_QP || fault->value == EVERY_QP;

		for (size_t j = 0; j < census->count && !found; j++)
			found = census->contexts[j].trouble ||
				context_find_qp(&census->contexts[j], fault->value);
		if (!found) {
			warnx("there is no QP for '%s'; 'anyverbs top' lists them", fault->text);
			return false;
		}
	}
	return true;
}

/* librdmacm keeps an unplugged context for good, so one counts only if it is all that there is. */
static bool inject(const struct census *census, const char *text)
{
	bool all = true, any = false;

	for (size_t i = 0; i < census->count; i++) {
		const struct context *context = &census->contexts[i];
		const char *trouble = context_set_faults(context, text);

		if (trouble)
			warnx("process %d (%s), context %u, has not taken the faults: %s",
			      context->pid, plain_text(context->node.program).text, context->number,
			      plain_text(trouble).text);
		all &= !trouble || !strcmp(trouble, UNPLUGGED_COMPLAINT);
		any |= !trouble;
	}
	return all && any;
}

int fault_main(int argc, char **argv)
{
	char text[MAX_SETTING + 1] = "";
	struct setting setting;
	struct census census;
	bool done = false;
	pid_t pid;

	if (argc == 2 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")))
		return usage(stdout, 0);
	if (argc < 3)
		return usage(stderr, EXIT_USAGE);
	pid = parse_pid(argv[1]);
	if (!pid && strcasecmp(argv[1], "all") != 0)
		errx(EXIT_USAGE, "'%s' must be a process id, or all", plain_text(argv[1]).text);
	for (int i = 2; i < argc; i++)
		join(text, " ", argv[i]);
	parse_or_exit(text, &setting, EXIT_USAGE);

	census = census_take(pid);
	if (census.count)
		done = qps_exist(&setting, &census) && inject(&census, text);
	else
		warnx("no process of yours%s%s has soft0 open in this network namespace",
		      pid ? " with the id " : "", pid ? plain_text(argv[1]).text : "");
	census_free(&census);
	return done ? 0 : EXIT_FAILURE;
}
