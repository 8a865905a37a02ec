// SPDX-License-Identifier: BSD-2-Clause
#include <pthread.h>
#include <stdlib.h>
#include <sys/shm.h>

#include <infiniband/anyverbs.h>

#include "providers/soft/os/progress.h"

/* They stay attached, for a program that goes on to change its namespaces or filter its calls. */
static struct progress *records[PROGRESS_MAX_LAUNCHERS];
static int record_count;

static struct progress *attach(int id, uint64_t cookie)
{
	struct progress *record = shmat(id, NULL, 0);

	if ((intptr_t)record == -1)
		return NULL;
	if (record->cookie == cookie && record->version == PROGRESS_VERSION)
		return record;
	shmdt(record);
	return NULL;
}

static void attach_all(void)
{
	const char *list = secure_getenv(PROGRESS_VARIABLE) ?: "";
	uint64_t cookie;
	int id;

	while (record_count < PROGRESS_MAX_LAUNCHERS && progress_next(&list, &id, &cookie)) {
		records[record_count] = attach(id, cookie);
		if (records[record_count])
			record_count++;
		else
			anyverbs_log(ANYVERBS_LOG_WARN,
				     "--expect-traffic cannot count this process: its launcher has "
				     "ended, is in another IPC namespace or is of another release");
	}
}

void progress_begin(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, attach_all);
	progress_mark(PROGRESS_LISTED);
}

bool progress_mark(uint32_t stages)
{
	bool awaited = false;

	for (int i = 0; i < record_count; i++)
		awaited |=
			!((atomic_fetch_or(&records[i]->stages, stages) | stages) & PROGRESS_MOVED);
	return awaited;
}
