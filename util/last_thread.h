/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A process whose main thread has called pthread_exit() ends with its last thread. So the threads
 * of our libraries, whose names begin with "anyverbs-", must end when they alone are left.
 */
#ifndef UTIL_LAST_THREAD_H
#define UTIL_LAST_THREAD_H

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY_THREAD_PREFIX "anyverbs-"

struct thread_status {
	char name[16];
	char state;
	long threads; /* of its process */
};

static inline bool thread_status_read(const char *path, struct thread_status *status)
{
	FILE *file = fopen(path, "re");
	char line[256];

	*status = (struct thread_status){ .threads = 0 };
	if (!file)
		return false;
	while (!status->threads && fgets(line, sizeof(line), file)) {
		sscanf(line, "Name: %15[^\n]", status->name);
		sscanf(line, "State: %c", &status->state);
		if (!strncmp(line, "Threads:", 8))
			status->threads = strtol(line + 8, NULL, 10);
	}
	fclose(file);
	return status->threads;
}

/* How many threads are not ours, an ended main thread included; or -1. A cancellation point. */
static inline long program_thread_count(void)
{
	struct thread_status leader, thread;
	char path[NAME_MAX + 32];
	struct dirent *entry;
	long ours = 0;
	DIR *tasks;

	if (!thread_status_read("/proc/self/status", &leader) ||
	    !(tasks = opendir("/proc/self/task")))
		return -1;
	while ((entry = readdir(tasks))) {
		snprintf(path, sizeof(path), "/proc/self/task/%s/status", entry->d_name);
		/* The program's threads inherit its name, whatever that is. */
		ours += entry->d_name[0] != '.' && thread_status_read(path, &thread) &&
			!strncmp(thread.name, LIBRARY_THREAD_PREFIX,
				 strlen(LIBRARY_THREAD_PREFIX)) &&
			strcmp(thread.name, leader.name) != 0;
	}
	closedir(tasks);
	/* The count includes any thread that the listing has missed. */
	return thread_status_read("/proc/self/status", &leader) ? leader.threads - ours : -1;
}

/* False without /proc. It reads one file while the main thread lives. A cancellation point. */
static inline bool only_library_threads_remain(void)
{
	struct thread_status leader;

	return thread_status_read("/proc/self/status", &leader) && leader.state == 'Z' &&
	       program_thread_count() == 1;
}

#endif
