// SPDX-License-Identifier: BSD-2-Clause
/* How the message rate of RC sends depends on what threads share. */
#include <err.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>

#include "threads.h"

#define MAX_ROUNDS 99
#define MAX_SECONDS 600
/* Ends a trial that is stuck inside a call. */
#define STUCK_SECONDS 180

static const char usage[] =
	"usage: threads [OPTION]... [PATTERN]...\n"
	"Runs the cases, named PLACEMENT/SCENARIO, that match a pattern, or all.\n"
	"  --device NAME  default: soft0\n"
	"  --peer FILE    the other host's network namespace, for the cases two-hosts/*\n"
	"  --seconds S    for each case in each round (default: 0.12)\n"
	"  --rounds N     default: 5\n"
	"  --untimed      only check that a few messages arrive in each case\n"
	"  --list         name the cases\n";

static const char *const placement_names[] = { "one-context", "two-contexts", "two-hosts" };

/* A baseline comes before those that name it. */
static const struct scenario scenarios[] = {
	{ .name = "one-thread", .threads = 1 },
	{ "shared-qp", 2, SHARE_QP, .baseline = "one-thread", 0.5 },
	{ "shared-cq", 2, SHARE_CQ, .baseline = "one-thread", 0.5 },
	{ "context-each", 2, SHARE_NOTHING, .baseline = "one-thread" },
	{ "cqs-first", 2, SHARE_CONTEXT, MAIN_CQS_FIRST, .baseline = "context-each", 0.9 },
	{ "by-worker", 2, SHARE_CONTEXT, MAIN_BY_WORKER, .baseline = "context-each", 0.9 },
	{ "in-thread", 2, SHARE_CONTEXT, EACH_THREAD, .baseline = "context-each", 0.9 },
	{ "2cq-context-each", 2, SHARE_NOTHING, .two_cqs = true },
	{ "2cq-cqs-first", 2, SHARE_CONTEXT, MAIN_CQS_FIRST, .two_cqs = true, "2cq-context-each",
	  0.9 },
	{ "2cq-send-cqs-first", 2, SHARE_CONTEXT, MAIN_SEND_CQS_FIRST, .two_cqs = true,
	  "2cq-context-each", 0.9 },
	{ "2cq-by-worker", 2, SHARE_CONTEXT, MAIN_BY_WORKER, .two_cqs = true, "2cq-context-each",
	  0.9 },
	{ "2cq-in-thread", 2, SHARE_CONTEXT, EACH_THREAD, .two_cqs = true, "2cq-context-each",
	  0.9 },
	{ "1000-cqs-busy", 1, .extra_connections = 499 },
	{ "1000-cqs-idle", 1, .extra_connections = 499, .extras_idle = true },
};

static struct result {
	const struct scenario *scenario;
	enum placement placement;
	char name[48];
	double rates[MAX_ROUNDS];
} results[PLACEMENTS * ARRAY_SIZE(scenarios)];
static size_t result_count;

static const char *device = "soft0", *peer;
static double seconds = 0.12;
static int rounds = 5, untimed, listing;

static double number_between(const char *text, double lowest, double highest)
{
	char *end;
	double value = strtod(text, &end);

	if (end == text || *end || !(value >= lowest && value <= highest))
		errx(2, "'%s' is not a number from %g to %g", text, lowest, highest);
	return value;
}

static void parse_options(int argc, char **argv)
{
	static const struct option names[] = {
		{ "device", 1, NULL, 'd' },    { "peer", 1, NULL, 'p' },
		{ "seconds", 1, NULL, 's' },   { "rounds", 1, NULL, 'r' },
		{ "untimed", 0, &untimed, 1 }, { "list", 0, &listing, 1 },
		{ "help", 0, NULL, 'h' },      { 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "", names, NULL)) != -1) {
		if (option == 'd') {
			device = optarg;
		} else if (option == 'p') {
			peer = optarg;
		} else if (option == 's') {
			seconds = number_between(optarg, 0.001, MAX_SECONDS);
		} else if (option == 'r') {
			rounds = (int)number_between(optarg, 1, MAX_ROUNDS);
		} else if (option) {
			fputs(usage, option == 'h' ? stdout : stderr);
			exit(option == 'h' ? 0 : 2);
		}
	}
}

static bool matches(const char *name, char **patterns)
{
	for (char **pattern = patterns; *pattern; pattern++)
		if (!fnmatch(*pattern, name, 0))
			return true;
	return !*patterns;
}

static void select_cases(char **patterns)
{
	for (enum placement placement = 0; placement < PLACEMENTS; placement++) {
		for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++) {
			struct result result = { .scenario = &scenarios[i],
						 .placement = placement };

			snprintf(result.name, sizeof(result.name), "%s/%s",
				 placement_names[placement], scenarios[i].name);
			if (matches(result.name, patterns) &&
			    (placement != TWO_HOSTS || peer || listing))
				results[result_count++] = result;
		}
	}
	for (; *patterns; patterns++) {
		size_t i = 0;

		while (i < result_count && fnmatch(*patterns, results[i].name, 0))
			i++;
		if (i == result_count)
			errx(2, "no case matches '%s': see --list, and two-hosts/* needs --peer",
			     *patterns);
	}
}

static double measure(const struct result *result, double duration)
{
	struct trial trial = { .scenario = result->scenario, .placement = result->placement };
	double rate;

	alarm((unsigned int)duration + STUCK_SECONDS);
	objects_create(&trial, device);
	rate = traffic_run(&trial, duration);
	objects_destroy(&trial);
	return rate;
}

static const struct result *baseline_of(const struct result *result)
{
	for (const struct result *other = results; other < result; other++)
		if (other->placement == result->placement && result->scenario->baseline &&
		    !strcmp(other->scenario->name, result->scenario->baseline))
			return other;
	return NULL;
}

/* Returns whether it reaches its target. */
static bool report(const struct result *result)
{
	const struct result *baseline = baseline_of(result);
	double rates[MAX_ROUNDS], ratios[MAX_ROUNDS], ratio, target = result->scenario->target;

	memcpy(rates, result->rates, sizeof(rates));
	printf("%-32s %10.0f", result->name, median(rates, rounds));
	if (!baseline) {
		putchar('\n');
		return true;
	}
	for (int round = 0; round < rounds; round++)
		ratios[round] = result->rates[round] / baseline->rates[round];
	ratio = median(ratios, rounds);
	printf("  %5.2f (%.2f to %.2f) of %s", ratio, ratios[0], ratios[rounds - 1],
	       baseline->scenario->name);
	if (target > 0)
		printf(", %s %.1f", ratio >= target ? "at least" : "BELOW", target);
	putchar('\n');
	return ratio >= target;
}

static int compare_all(void)
{
	bool reached = true;
	Dl_info library;

	MUST(dladdr((void *)ibv_open_device, &library));
	printf("%s through %s: medians of %d rounds of %g s\n", device, library.dli_fname, rounds,
	       seconds);
	fflush(stdout);
	for (int round = 0; round < rounds; round++)
		for (size_t i = 0; i < result_count; i++)
			results[i].rates[round] = measure(&results[i], seconds);
	printf("%-32s %10s  %5s\n", "", "messages/s", "ratio");
	for (size_t i = 0; i < result_count; i++)
		reached &= report(&results[i]);
	return !reached;
}

int main(int argc, char **argv)
{
	parse_options(argc, argv);
	select_cases(argv + optind);
	if (peer)
		hosts_open(peer);
	if (!listing && !untimed)
		return compare_all();
	for (size_t i = 0; i < result_count; i++) {
		puts(results[i].name);
		if (!listing)
			measure(&results[i], 0);
	}
	return 0;
}
