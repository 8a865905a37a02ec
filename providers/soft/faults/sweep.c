// SPDX-License-Identifier: BSD-2-Clause
#include <pthread.h>
#include <stdlib.h>
#include <sys/shm.h>

#include "providers/soft/faults/sweep.h"

static struct sweep_record *record;

static void attach(void)
{
	const char *text = secure_getenv(SWEEP_VARIABLE) ?: "";
	struct sweep_record *found;
	uint64_t cookie;
	int id;

	if (!progress_next(&text, &id, &cookie))
		return;
	found = shmat(id, NULL, 0);
	if ((intptr_t)found == -1)
		return;
	if (found->cookie == cookie && found->version == SWEEP_VERSION)
		record = found;
	else
		shmdt(found);
}

struct sweep_context *sweep_join(bool *spared)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t index;

	pthread_once(&once, attach);
	if (!record)
		return NULL;
	index = record->opened++;
	*spared = record->only && record->only != index + 1;
	return index < SWEEP_MAX_CONTEXTS ? &record->contexts[index] : NULL;
}
