/* SPDX-License-Identifier: BSD-2-Clause */
/* Where the command's processes leave a record for the launcher. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/shm.h>

#include "run.h"

void *segment_make(const char *option, size_t size, mode_t mode, uint64_t *cookie, char name[48])
{
	int id = shmget(IPC_PRIVATE, size, mode);
	void *segment;

	if (id < 0)
		err(EXIT_OWN_FAILURE, "%s cannot make a System V segment", option);
	segment = shmat(id, NULL, 0);
	/* Linux lets others attach it until its last user has gone. */
	shmctl(id, IPC_RMID, NULL);
	if ((intptr_t)segment == -1 || getrandom(cookie, sizeof(*cookie), 0) < 0)
		err(EXIT_OWN_FAILURE, "%s cannot set up its System V segment", option);
	snprintf(name, 48, "%d.%" PRIu64 ",", id, *cookie);
	return segment;
}
