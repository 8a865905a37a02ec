/* SPDX-License-Identifier: BSD-2-Clause */
/* anyverbs run --expect-traffic: the record that processes write, and what it says of a failure. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "providers/soft/abi/progress.h"

#include "run.h"

static int count_launchers(const char *list)
{
	int count = 0, id;
	uint64_t cookie;

	while (progress_next(&list, &id, &cookie))
		count++;
	return count;
}

struct progress *traffic_expect(void)
{
	const char *outer = getenv(PROGRESS_VARIABLE) ?: "";
	struct progress *record;
	char name[48], *list;
	uint64_t cookie;

	if (count_launchers(outer) >= PROGRESS_MAX_LAUNCHERS)
		errx(EXIT_OWN_FAILURE, "--expect-traffic can be nested only %d deep",
		     PROGRESS_MAX_LAUNCHERS);
	/* For any user, since the command may change to another before it starts a program. */
	record = segment_make("--expect-traffic", sizeof(*record), 0666, &cookie, name);
	if (asprintf(&list, "%s%s", name, outer) < 0)
		err(EXIT_OWN_FAILURE, "cannot set " PROGRESS_VARIABLE);
	record->cookie = cookie;
	record->version = PROGRESS_VERSION;
	set_variable(PROGRESS_VARIABLE, list);
	free(list);
	return record;
}

static const char *path_of(const struct progress_file *file, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.*s", (int)sizeof(file->path), file->path);
	return path;
}

static bool explain_program(const char *path)
{
	enum obstacle obstacle = program_obstacle(path);

	if (obstacle)
		program_explain(path, obstacle);
	return obstacle;
}

/* A static or privileged program leaves no record, so the command's words are tried as well. */
static void explain_programs(const struct progress *record, char **command)
{
	char path[PATH_MAX];

	if (record->other_copy.hash)
		warnx("a process loaded '%s', which is another libibverbs",
		      plain_text(path_of(&record->other_copy, path)).text);
	for (; *command; command++)
		if (program_find(*command, path) && explain_program(path))
			return;
	for (int i = 0; i < PROGRESS_MAX_FILES; i++)
		if (record->programs[i].hash &&
		    explain_program(path_of(&record->programs[i], path)))
			return;
}

static const char *furthest_stage(uint32_t stages, bool auditing)
{
	if (stages & PROGRESS_POSTED)
		return "requests were posted, but none that carries data succeeded; "
		       "ANYVERBS_LOG=warn says why one fails";
	if (stages & PROGRESS_CONNECTED)
		return "a QP was connected, but nothing was posted to send and no data came; "
		       "the program may have chosen another transport for its data";
	if (stages & PROGRESS_MADE_QP)
		return "a QP was made, but none was connected; the program may only have probed "
		       "the device, and chosen another transport";
	if (stages & PROGRESS_OPENED)
		return "a process opened a software device, but made no QP; the program may have "
		       "found it lacking, and chosen another transport";
	if (stages & PROGRESS_LISTED)
		return "a process listed the devices, but opened no software device; name soft0 in "
		       "the program's options";
	if (stages & PROGRESS_LOADED)
		return "a process loaded libibverbs, but none listed a software device; the "
		       "program "
		       "may have RDMA turned off, or ANYVERBS_SOFT is off";
	if (!auditing)
		return "no process listed a software device; if a program names another libibverbs "
		       "in its RPATH, add --preload";
	return "no process loaded our libibverbs; a program may lack RDMA or be linked statically, "
	       "or have run without our environment or IPC namespace, as under sudo or ssh";
}

int traffic_judge(const struct progress *record, char **command, bool auditing)
{
	uint32_t stages = record->stages;

	if (stages & PROGRESS_MOVED)
		return 0;
	warnx("the command succeeded, but moved no byte over a software device: %s",
	      furthest_stage(stages, auditing));
	explain_programs(record, command);
	return EXIT_NO_TRAFFIC;
}
