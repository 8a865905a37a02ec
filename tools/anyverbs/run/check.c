/* SPDX-License-Identifier: BSD-2-Clause */
/* anyverbs run --check: its processes' settings, and what it makes of their findings. */
#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "providers/soft/abi/suppressions.h"

#include "run.h"

#define BLANKS " \t\r\n"

/* An option, or else the variable, which counts as unset if it is blank. */
static const char *chosen(const char *option, const char *variable)
{
	const char *value = getenv(variable) ?: "";

	return option ?: (value[strspn(value, BLANKS)] ? value : NULL);
}

static uint64_t pass_seed(const char *option)
{
	const char *text = chosen(option, CHECK_SEED_VARIABLE) ?: "1";
	char number[24];
	uint64_t seed;

	if (!check_parse_seed(text, &seed))
		errx(EXIT_OWN_FAILURE, "%s is '%s', but must be " CHECK_SEED_VALID,
		     option ? "--seed" : CHECK_SEED_VARIABLE, plain_text(text).text);
	snprintf(number, sizeof(number), "%" PRIu64, seed);
	set_variable(CHECK_SEED_VARIABLE, number);
	return seed;
}

/* Every process reads the file, from whatever directory it has moved to. */
static void pass_suppressions(const char *file)
{
	struct anyverbs_text problem;
	struct suppressions *suppressions = suppressions_read(file, &problem);
	char path[PATH_MAX];

	if (!suppressions)
		errx(EXIT_OWN_FAILURE, "cannot use the suppressions in %s",
		     plain_text(problem.text).text);
	free(suppressions);
	if (!realpath(file, path))
		err(EXIT_OWN_FAILURE, "cannot use the suppressions in %s", plain_text(file).text);
	set_variable(CHECK_SUPPRESS_VARIABLE, path);
}

void check_start(struct check *check, const struct check_options *options, bool will_run)
{
	const char *suppress = chosen(options->suppress, CHECK_SUPPRESS_VARIABLE);
	uint64_t cookie;
	char name[48];

	if (strcasecmp(options->mode, "on") != 0 && strcasecmp(options->mode, "shuffle") != 0)
		errx(EXIT_OWN_FAILURE, "--check is '%s', but must be on or shuffle",
		     plain_text(options->mode).text);
	set_variable(CHECK_VARIABLE, options->mode);
	check->seed = pass_seed(options->seed);
	if (suppress)
		pass_suppressions(suppress);
	check->outer = check_record_attach(getenv(CHECK_RECORD_VARIABLE) ?: "");
	/* Findings have addresses and paths. Only root's command is likely to change its user. */
	check->record = segment_make("--check", sizeof(*check->record), geteuid() ? 0600 : 0666,
				     &cookie, name);
	check->record->version = CHECK_RECORD_VERSION;
	check->record->cookie = cookie;
	set_variable(CHECK_RECORD_VARIABLE, name);
	if (options->report)
		check->report_fd = report_open(options->report, will_run);
	warnx("checking, with seed %" PRIu64, check->seed);
}

/* A launcher around us must fail too, even if a script between us ignores our status. */
static void pass_outwards(const struct check_record *record, struct check_record *outer)
{
	static struct finding_copy finding;

	outer->contexts += record->contexts;
	outer->unlisted += record->unlisted;
	for (uint32_t at = 0; check_record_next(record, &at, &finding);) {
		struct recorded_finding *first =
			finding.suppressed ? NULL
					   : check_record_count(outer, finding.key, finding.count);

		if (!first)
			continue;
		first->facts = finding.facts;
		first->state = RECORDED_STATED;
		check_record_add_stacks(outer, first, &finding.stacks);
	}
}

int check_judge(const struct check *check, char **command, int wait_status)
{
	bool found = check_print_summary(stderr, "anyverbs", check->record, check->seed);

	if (!check->record->contexts)
		warnx("nothing was checked: no process opened a software device");
	if (check->outer)
		pass_outwards(check->record, check->outer);
	if (check->report_fd >= 0 && !report_write(check, command, wait_status) && !found)
		return EXIT_OWN_FAILURE;
	return found ? EXIT_FINDINGS : 0;
}
