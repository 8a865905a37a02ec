// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs sweep: which runs there are, and the report of them. */
#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/shm.h>

#include "providers/soft/abi/sweep.h"
#include "tools/anyverbs/commands.h"
#include "tools/anyverbs/contexts.h"
#include "tools/anyverbs/run/run.h"

#include "trial.h"

#define DEFAULT_LIMIT 100
#define MAX_LIMIT 1000000
#define MAX_SECONDS 86400
/* An error path may wait out some retries, however quick the command is without. */
#define GRACE_SECONDS 10
#define SLOWDOWN 10

static const char *const kind_names[SWEEP_KINDS] = { "alloc", "request" };

struct sweep {
	struct trial trial;
	uint64_t limit;
	struct sweep_record *record;
	struct sweep_context counted[SWEEP_MAX_CONTEXTS];
	uint32_t contexts;
	uint64_t settings, settings_begun;
	uint64_t runs, crashes, hangs, missed;
	FILE *failures; /* the text that the report ends with */
	char *failures_text;
	size_t failures_size;
};

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs sweep [OPTION...] [--] COMMAND [ARGUMENT...]\n\n"
	      "Tests COMMAND's error paths on soft0. Runs it once to count, then once for each\n"
	      "allocation and each send request, failing that one, and lists the runs that\n"
	      "crashed or hung. An exit with any status is a pass.\n\n"
	      "  --limit N          of more than N allocations or requests, try N that are evenly\n"
	      "                     spread (100)\n"
	      "  --timeout SECONDS  a run that takes longer has hung (10, plus ten times what the\n"
	      "                     first run took)\n"
	      "  --only SETTING     make one run, with these faults, and show its output\n"
	      "  --context N        with --only: give them to the Nth context to be opened alone\n",
	      stream);
	return status;
}

static struct sweep_record *make_record(void)
{
	int id = shmget(IPC_PRIVATE, sizeof(struct sweep_record), 0600);
	struct sweep_record *record;
	char text[48];

	if (id < 0)
		err(EXIT_OWN_FAILURE, "cannot make a System V segment");
	record = shmat(id, NULL, 0);
	shmctl(id, IPC_RMID, NULL);
	if ((intptr_t)record == -1 || getrandom(&record->cookie, sizeof(record->cookie), 0) < 0)
		err(EXIT_OWN_FAILURE, "cannot set up a System V segment");
	record->version = SWEEP_VERSION;
	snprintf(text, sizeof(text), "%d.%" PRIu64 ",", id, record->cookie);
	set_variable(SWEEP_VARIABLE, text);
	return record;
}

/* As a shell would read it back, and with no byte that a terminal would act on. */
static void print_word(FILE *stream, const char *word)
{
	bool plain = *word, printable = true;

	for (const unsigned char *at = (const unsigned char *)word; *at; at++) {
		plain &= isalnum(*at) || strchr("%+,-./:=@_", *at);
		printable &= !!isprint(*at);
	}
	fputs(plain ? " " : printable ? " '" : " $'", stream);
	for (const unsigned char *at = (const unsigned char *)word; *at; at++) {
		if (!printable && (!isprint(*at) || strchr("'\\", *at)))
			fprintf(stream, "\\x%02x", *at);
		else if (*at == '\'')
			fputs("'\\''", stream);
		else
			fputc(*at, stream);
	}
	fputs(plain ? "" : "'", stream);
}

static void print_setting(FILE *stream, const struct sweep *sweep)
{
	fputs(plain_text(sweep->trial.fault).text, stream);
	if (sweep->record->only)
		fprintf(stream, " in context %u", sweep->record->only);
	fputs(": ", stream);
}

static struct anyverbs_text outcome_text(const struct sweep *sweep, const struct outcome *outcome)
{
	struct anyverbs_text text;

	if (outcome->ending == ENDED_BY_EXIT)
		snprintf(text.text, sizeof(text.text), "exit %d", outcome->number);
	else if (outcome->ending == ENDED_BY_CRASH)
		snprintf(text.text, sizeof(text.text), "crashed: signal %d (%s) in %.256s",
			 outcome->number, strsignal(outcome->number),
			 outcome->program[0] ? plain_text(outcome->program).text : "the command");
	else if (outcome->ending == ENDED_BY_TIMEOUT)
		snprintf(text.text, sizeof(text.text), "hung: killed after %g s",
			 sweep->trial.seconds);
	else
		snprintf(text.text, sizeof(text.text), "interrupted");
	return text;
}

static void add_failure(struct sweep *sweep, const struct outcome *outcome)
{
	const char *inherited = getenv(FAULT_VARIABLE);
	FILE *stream = sweep->failures;

	sweep->crashes += outcome->ending == ENDED_BY_CRASH;
	sweep->hangs += outcome->ending == ENDED_BY_TIMEOUT;
	fputc('\n', stream);
	print_setting(stream, sweep);
	fprintf(stream, "%s\n    anyverbs", outcome_text(sweep, outcome).text);
	if (sweep->record->only)
		fprintf(stream, " sweep --context %u --only", sweep->record->only);
	else
		fputs(" run --fault", stream);
	/* There, the option replaces the variable. */
	if (inherited && *inherited && !sweep->record->only) {
		print_word(stream, inherited);
		fputs(" --fault", stream);
	}
	print_word(stream, sweep->trial.fault);
	fputs(" --", stream);
	for (char **word = sweep->trial.command; *word; word++)
		print_word(stream, *word);
	fputc('\n', stream);
}

/* Returns the exit status. */
static int print_summary(struct sweep *sweep)
{
	if (fclose(sweep->failures))
		err(EXIT_OWN_FAILURE, "cannot write the report");
	printf("\n%" PRIu64 " run%s: %" PRIu64 " crashed, %" PRIu64 " hung", sweep->runs,
	       sweep->runs == 1 ? "" : "s", sweep->crashes, sweep->hangs);
	if (sweep->missed)
		printf("; in %" PRIu64 " the fault did not strike", sweep->missed);
	printf("\n%s", sweep->failures_text);
	free(sweep->failures_text);
	return sweep->crashes || sweep->hangs;
}

static struct outcome run_once(struct sweep *sweep)
{
	struct sweep_record *record = sweep->record;
	struct outcome outcome;

	memset(record->contexts, 0, sizeof(record->contexts));
	record->opened = 0;
	outcome = trial_run(&sweep->trial);
	if (outcome.ending == ENDED_UNKNOWN)
		errx(EXIT_OWN_FAILURE, "the command's run could not be followed to its end");
	if (outcome.ending == ENDED_BY_INTERRUPT) {
		puts(outcome_text(sweep, &outcome).text);
		print_summary(sweep);
		trial_die_of(outcome.number);
	}
	return outcome;
}

/* Leaves the line open. */
static void run_and_judge(struct sweep *sweep)
{
	struct outcome outcome = run_once(sweep);

	sweep->runs++;
	fputs(outcome_text(sweep, &outcome).text, stdout);
	if (outcome.ending != ENDED_BY_EXIT)
		add_failure(sweep, &outcome);
}

static bool any_was_struck(const struct sweep *sweep, enum sweep_kind kind)
{
	for (uint32_t i = 0; i < SWEEP_MAX_CONTEXTS; i++)
		if (sweep->record->contexts[i].struck[kind])
			return true;
	return false;
}

static void try_in_context(struct sweep *sweep, enum sweep_kind kind, uint32_t only)
{
	bool struck;

	sweep->record->only = only;
	printf("[%" PRIu64 "/%" PRIu64 "] ", sweep->settings_begun, sweep->settings);
	print_setting(stdout, sweep);
	run_and_judge(sweep);
	struck = any_was_struck(sweep, kind);
	sweep->missed += !struck;
	puts(struck ? "" : ", but the fault did not strike");
}

/* A setting is for every context, but the first to fail may keep others from getting that far. */
static void try_setting(struct sweep *sweep, enum sweep_kind kind, uint64_t number)
{
	bool unreached[SWEEP_MAX_CONTEXTS] = { false };
	static char setting[32];

	snprintf(setting, sizeof(setting), "%s=%" PRIu64, kind_names[kind], number);
	sweep->trial.fault = setting;
	sweep->settings_begun++;
	try_in_context(sweep, kind, 0);
	if (!any_was_struck(sweep, kind))
		return;
	for (uint32_t i = 0; i < sweep->contexts; i++)
		unreached[i] = sweep->counted[i].counts[kind] >= number &&
			       !sweep->record->contexts[i].struck[kind];
	for (uint32_t i = 0; i < sweep->contexts; i++)
		if (unreached[i])
			try_in_context(sweep, kind, i + 1);
}

/* Leaves in @most the highest count of any context. */
static void count(struct sweep *sweep, uint64_t most[SWEEP_KINDS])
{
	double allowed = sweep->trial.seconds, began = seconds_now(), took;
	struct outcome outcome;

	puts("counting, in a run without faults");
	sweep->trial.seconds *= SLOWDOWN;
	outcome = run_once(sweep);
	took = seconds_now() - began;
	if (outcome.ending != ENDED_BY_EXIT || outcome.number)
		errx(EXIT_OWN_FAILURE, "the command must succeed without faults, but: %s",
		     outcome_text(sweep, &outcome).text);
	if (allowed && took > allowed)
		warnx("that run took %.1f s, which is longer than --timeout", took);
	sweep->trial.seconds = allowed ?: (double)(long)(GRACE_SECONDS + SLOWDOWN * took);
	sweep->contexts = sweep->record->opened;
	if (sweep->contexts > SWEEP_MAX_CONTEXTS)
		errx(EXIT_OWN_FAILURE, "the command opened %u contexts, and the limit is %d",
		     sweep->contexts, SWEEP_MAX_CONTEXTS);
	memcpy(sweep->counted, sweep->record->contexts, sizeof(sweep->counted));
	for (uint32_t i = 0; i < sweep->contexts; i++)
		for (int kind = 0; kind < SWEEP_KINDS; kind++)
			most[kind] = max(most[kind], sweep->counted[i].counts[kind]);
	if (!most[SWEEP_ALLOC])
		errx(EXIT_OWN_FAILURE, "the command made nothing on soft0, so there is nothing to "
				       "fail; 'anyverbs run --expect-traffic' says why");
}

/* The one of @samples, from 0, that lie evenly between 1 and @most and take in both. */
static uint64_t sample(uint64_t index, uint64_t samples, uint64_t most)
{
	uint64_t gaps = max(samples - 1, 1);

	return 1 + (most - 1) / gaps * index + (most - 1) % gaps * index / gaps;
}

static void sweep_all(struct sweep *sweep)
{
	uint64_t most[SWEEP_KINDS] = { 0 }, samples[SWEEP_KINDS];

	count(sweep, most);
	printf("%" PRIu64 " allocations and %" PRIu64 " requests", most[SWEEP_ALLOC],
	       most[SWEEP_REQUEST]);
	if (sweep->contexts > 1)
		printf(" at most, in each of %u contexts", sweep->contexts);
	if (max(most[SWEEP_ALLOC], most[SWEEP_REQUEST]) > sweep->limit)
		printf("; past %" PRIu64 " of a kind, that many are sampled evenly", sweep->limit);
	printf("; a run has %g s\n", sweep->trial.seconds);
	for (int kind = 0; kind < SWEEP_KINDS; kind++) {
		samples[kind] = min(most[kind], sweep->limit);
		sweep->settings += samples[kind];
	}
	sweep->trial.quiet = true;
	for (int kind = 0; kind < SWEEP_KINDS; kind++)
		for (uint64_t i = 0; i < samples[kind]; i++)
			try_setting(sweep, kind, sample(i, samples[kind], most[kind]));
}

static uint32_t parse_whole(const char *option, const char *text, long most)
{
	char *end;
	long value = strtol(text, &end, 10);

	if (end[strspn(end, " \t\r\n")] || value < 1 || value > most)
		errx(EXIT_USAGE, "%s takes a whole number from 1 to %ld, not '%s'", option, most,
		     plain_text(text).text);
	return value;
}

static double parse_seconds(const char *text)
{
	char *end;
	double value = strtod(text, &end);

	end += strspn(end, " ");
	end += tolower((unsigned char)*end) == 's';
	if (end[strspn(end, " \t\r\n")] || !(value > 0 && value <= MAX_SECONDS))
		errx(EXIT_USAGE, "--timeout takes seconds, above 0 and up to %d, not '%s'",
		     MAX_SECONDS, plain_text(text).text);
	return value;
}

int sweep_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "limit", required_argument, NULL, 'l' },
		{ "timeout", required_argument, NULL, 't' },
		{ "only", required_argument, NULL, 'o' },
		{ "context", required_argument, NULL, 'c' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	static struct sweep sweep = { .limit = DEFAULT_LIMIT };
	struct setting setting;
	uint32_t only = 0;
	int option;

	while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
		switch (option) {
		case 'l':
			sweep.limit = parse_whole("--limit", optarg, MAX_LIMIT);
			break;
		case 't':
			sweep.trial.seconds = parse_seconds(optarg);
			break;
		case 'o':
			fault_parse_or_exit(optarg, &setting, EXIT_USAGE);
			sweep.trial.fault = optarg;
			break;
		case 'c':
			only = parse_whole("--context", optarg, SWEEP_MAX_CONTEXTS);
			break;
		case 'h':
			return usage(stdout, 0);
		default:
			return usage(stderr, EXIT_USAGE);
		}
	}
	if (optind == argc || (only && !sweep.trial.fault))
		return usage(stderr, EXIT_USAGE);
	sweep.trial.command = argv + optind;
	sweep.record = make_record();
	sweep.record->only = only;
	sweep.failures = open_memstream(&sweep.failures_text, &sweep.failures_size);
	if (!sweep.failures)
		err(EXIT_OWN_FAILURE, "cannot begin the report");
	if (sweep.trial.fault) {
		run_and_judge(&sweep);
		putchar('\n');
	} else {
		sweep_all(&sweep);
	}
	return print_summary(&sweep);
}
