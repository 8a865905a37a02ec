// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs fault: injects faults into processes that are running on soft0. */
#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/common.h"

#include "commands.h"
#include "contexts.h"

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs fault [--keep] [--join PID] PID|all|HOST[,HOST...] "
	      "FAULT[,FAULT...]\n\n"
	      "Injects faults into one of your processes on soft0, or into all of them.\n"
	      "With --keep, they also strike the contexts that such a process opens later.\n"
	      "HOST is one of 'anyverbs run --hosts'. From outside, --join names that launcher.\n\n"
	      "  port=down, port=up      take the port down, or bring it back\n"
	      "  unplug                  remove the device\n"
	      "  qp=NUMBER|all[:STATUS]  fail a QP\n"
	      "  request=N[:STATUS]      end the Nth send request with STATUS (RETRY_EXC_ERR)\n"
	      "  alloc=N                 fail the Nth PD, MR, MW, CQ, QP, SRQ or AH with ENOMEM\n"
	      "  lose=PERCENT%           lose that share of messages\n"
	      "  lose-ack=PERCENT%       lose that share of the acknowledgements that come\n"
	      "  lose-cm=PERCENT%        lose that share of the connection manager's messages\n"
	      "  delay=TIME[-TIME]       hold messages back\n"
	      "  seed=N                  choose the run of losses and delays\n"
	      "  partition               cut the named hosts off from the others\n"
	      "  clear                   end the faults that can be ended\n\n"
	      "FAULT@TIME strikes that much later, and FAULT@N at the Nth request.\n"
	      "DEVICE:FAULT strikes one device, and DEVICE/PORT:port=down one of its ports.\n"
	      "TIME is such as 250us, 10ms or 1.5s. Case and spaces do not matter.\n",
	      stream);
	return status;
}

void fault_parse_or_exit(const char *text, struct setting *setting, int status)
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
	fault_parse_or_exit(text, &setting, status);
	if (setenv(FAULT_VARIABLE, text, 1))
		err(status, "cannot set %s", FAULT_VARIABLE);
}

/* A mistyped number would otherwise pass for a program that copes. */
static bool qps_exist(const struct setting *setting, const struct snapshot *snapshot)
{
	for (unsigned int i = 0; i < setting->count; i++) {
		const struct fault *fault = &setting->faults[i];
		bool found = fault->kind != FAULT_QP || fault->value == EVERY_QP;

		for (size_t j = 0; j < snapshot->count && !found; j++)
			found = snapshot->contexts[j].trouble ||
				context_find_qp(&snapshot->contexts[j], fault->value);
		if (!found) {
			warnx("there is no QP for '%s'; 'anyverbs top' lists them", fault->text);
			return false;
		}
	}
	return true;
}

/*
 * Tells each process once. Without @keep, that only changes or ends what it has kept. What keeps a
 * context from answering is said when the faults are injected.
 */
static bool tell_processes(const struct snapshot *snapshot, const char *text, bool keep)
{
	enum control_command command = keep ? CONTROL_KEEP_FAULT : CONTROL_AMEND_KEPT;
	pid_t told = 0;
	bool all = true;

	for (size_t i = 0; i < snapshot->count; i++) {
		const struct context *context = &snapshot->contexts[i];
		const char *trouble;

		if (context->pid == told || context->trouble)
			continue;
		told = context->pid;
		trouble = context_send_faults(context, command, text);
		if (!trouble || !keep)
			continue;
		warnx("process %d (%s) has not kept the faults: %s", context->pid,
		      plain_text(context->summary.program).text, plain_text(trouble).text);
		all = false;
	}
	return all;
}

/* librdmacm keeps an unplugged context for good, so one counts only if it is all that there is. */
static bool inject(const struct snapshot *snapshot, const char *text)
{
	bool all = true, any = false;

	for (size_t i = 0; i < snapshot->count; i++) {
		const struct context *context = &snapshot->contexts[i];
		const char *trouble = context_send_faults(context, CONTROL_FAULT, text);

		if (trouble)
			warnx("process %d (%s), context %u, has not taken the faults: %s",
			      context->pid, plain_text(context->summary.program).text,
			      context->number, plain_text(trouble).text);
		all &= !trouble || !strcmp(trouble, UNPLUGGED_COMPLAINT);
		any |= !trouble;
	}
	return all && any;
}

/* A process, or those of some hosts, or all. */
struct target {
	pid_t pid;
	bool named_hosts;
	struct host_set hosts;
};

static struct target parse_target(char *text)
{
	struct target target = { .pid = parse_pid(text) };

	target.named_hosts = !target.pid && strcasecmp(text, "all") != 0;
	if (target.named_hosts && !hosts_count())
		errx(EXIT_USAGE,
		     "'%s' must be a process id, or all; hosts have names only under "
		     "'anyverbs run --hosts'",
		     plain_text(text).text);
	for (unsigned int host = 1; host <= hosts_count(); host++)
		target.hosts.has[host] = !target.named_hosts;
	while (target.named_hosts && text)
		target.hosts.has[hosts_parse(strsep(&text, ","), EXIT_USAGE)] = true;
	return target;
}

/* It is a fault of the network, which no context knows of, so the shared parser lacks it. */
static bool is_partition(const char *text)
{
	char word[MAX_SETTING + 1];
	size_t length = 0;

	for (; *text; text++)
		if (!isspace((unsigned char)*text))
			word[length++] = (char)tolower((unsigned char)*text);
	word[length] = '\0';
	if (!strstr(word, "partition"))
		return false;
	if (strcmp(word, "partition") != 0)
		errx(EXIT_USAGE,
		     "'partition' takes no value or time, and no other fault beside it");
	return true;
}

static void partition(const struct target *target)
{
	unsigned int count = 0;

	for (unsigned int host = 1; host <= hosts_count(); host++)
		count += target->hosts.has[host];
	if (count == hosts_count())
		errx(EXIT_USAGE,
		     "'partition' needs the hosts of one side, under 'anyverbs run --hosts', as in "
		     "'anyverbs fault host3,host4 partition'");
	hosts_partition(&target->hosts);
}

/* Whether it clears a whole host, at once. */
static bool clears_now(const struct setting *setting)
{
	for (unsigned int i = 0; i < setting->count; i++) {
		const struct fault *fault = &setting->faults[i];

		if (fault->kind == FAULT_CLEAR && !fault->device_length &&
		    !fault->after_nanoseconds && !fault->at_request)
			return true;
	}
	return false;
}

static bool strike(const struct target *target, const char *text, bool keep)
{
	struct snapshot snapshot;
	struct setting setting;
	bool done = false, reconnects;

	fault_parse_or_exit(text, &setting, EXIT_USAGE);
	reconnects = hosts_count() && !target->pid && clears_now(&setting);
	snapshot = snapshot_take(target->pid, &target->hosts);
	if (!snapshot.count && !(reconnects && setting.count == 1)) {
		if (target->pid)
			warnx("no process of yours with the id %d has soft0 open %s", target->pid,
			      snapshot_scope());
		else
			warnx("no process of yours has soft0 open %s", snapshot_scope());
	} else if (qps_exist(&setting, &snapshot)) {
		if (reconnects)
			hosts_reconnect(&target->hosts);
		done = tell_processes(&snapshot, text, keep);
		/* A context that was opened meanwhile would miss them. */
		if (keep) {
			snapshot_free(&snapshot);
			snapshot = snapshot_take(target->pid, &target->hosts);
		}
		done &= !snapshot.count || inject(&snapshot, text);
	}
	snapshot_free(&snapshot);
	return done;
}

int fault_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "keep", no_argument, NULL, 'k' },
		{ "join", required_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	char text[MAX_SETTING + 1] = "";
	struct target target;
	bool keep = false;
	int option;

	while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
		if (option == 'k')
			keep = true;
		else if (option == 'j')
			hosts_join(optarg);
		else
			return option == 'h' ? usage(stdout, 0) : usage(stderr, EXIT_USAGE);
	}
	if (argc - optind < 2)
		return usage(stderr, EXIT_USAGE);
	target = parse_target(argv[optind]);
	for (int i = optind + 1; i < argc; i++)
		join(text, " ", argv[i]);
	if (!is_partition(text))
		return strike(&target, text, keep) ? 0 : EXIT_FAILURE;
	partition(&target);
	return 0;
}
