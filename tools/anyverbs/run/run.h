/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of anyverbs run. Each ends the process with EXIT_OWN_FAILURE if it fails. */
#ifndef TOOLS_ANYVERBS_RUN_RUN_H
#define TOOLS_ANYVERBS_RUN_RUN_H

#include <limits.h>
#include <sys/types.h>

#include "tools/common.h"

/* From 125 on, as env(1) has them, apart from the statuses that commands use. */
enum {
	EXIT_FINDINGS = 122,
	EXIT_NO_TRAFFIC = 123,
	EXIT_OWN_FAILURE = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127
};

/* main.c */
void set_variable(const char *name, const char *value);
_Noreturn void become(char **command);

/* like.c. Either may be NULL. Exits unless the devices can be listed. */
void like_start(const char *like, const char *count);

/* program.c: what keeps a program from our libraries. */

enum obstacle {
	OBSTACLE_NONE,
	OBSTACLE_ARCHIVE,
	OBSTACLE_WORD_SIZE,
	OBSTACLE_PRIVILEGED,
};

/* Finds an executable file as execvp() does. */
bool program_find(const char *name, char path[PATH_MAX]);
enum obstacle program_obstacle(const char *path);
/* Says what it is, and the remedy. */
void program_explain(const char *path, enum obstacle obstacle);

/* capture.c. An earlier capture that nobody uses is emptied if @will_run. */
void capture_start(const char *file, bool will_run);

/* check.c */

/* NULL stands for an option that was not given. */
struct check_options {
	const char *mode, *seed, *suppress, *report;
};

struct check {
	struct check_record *record, *outer; /* the latter is that of a launcher around us */
	uint64_t seed;
	int report_fd; /* or -1 */
};

/* An earlier report is emptied if @will_run. */
void check_start(struct check *check, const struct check_options *options, bool will_run);
/* Prints the summary and writes the report. Returns the status for a command that succeeded. */
int check_judge(const struct check *check, char **command, int wait_status);

/* check_report.c */

int report_open(const char *file, bool will_run);
/* Returns false, having said why, if it could not be written. */
bool report_write(const struct check *check, char **command, int wait_status);

/* child.c */

/* As fork(). */
pid_t start_process(void);
void close_all_but(int one, int other, int third);

/*
 * Returns true in a child, which is to become the command. The parent stands in for it: it passes
 * signals on, and returns false with the child's @wait_status. It closes its descriptors, but for
 * standard error and @kept_fd.
 */
bool child_start(int kept_fd, int *wait_status);
/* Ends the launcher as the child has ended. */
_Noreturn void child_end_like(int status);

/* segment.c */

/*
 * A System V segment of zeros, which goes with its last user. @name is "ID.COOKIE,", and its
 * maker is to put *@cookie in it.
 */
void *segment_make(const char *option, size_t size, mode_t mode, uint64_t *cookie, char name[48]);

/* traffic.c */

struct progress *traffic_expect(void);
/* Returns the exit status for a @command that has succeeded. */
int traffic_judge(const struct progress *record, char **command, bool auditing);

#endif
