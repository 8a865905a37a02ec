// SPDX-License-Identifier: BSD-2-Clause
/* Lets one process have a context in each of two network namespaces, and counts what passes. */
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>

#include "threads.h"

#define SENT_BYTES_COLUMN 8

static int namespaces[2];

void hosts_open(const char *other_namespace)
{
	namespaces[0] = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	MUST(namespaces[0] >= 0);
	namespaces[1] = open(other_namespace, O_RDONLY | O_CLOEXEC);
	if (namespaces[1] < 0 || setns(namespaces[1], CLONE_NEWNET) ||
	    setns(namespaces[0], CLONE_NEWNET))
		err(2, "cannot enter the network namespace %s", other_namespace);
}

void hosts_enter(const struct trial *trial, int side)
{
	if (trial->placement == TWO_HOSTS)
		MUST(!setns(namespaces[side], CLONE_NEWNET));
}

struct host_counters hosts_count(const struct trial *trial)
{
	struct host_counters counters = { 0 };

	for (int side = 1; side >= 0; side--) {
		char line[512];
		FILE *file;

		hosts_enter(trial, side);
		file = MUST(fopen("/proc/thread-self/net/dev", "re"));
		while (fgets(line, sizeof(line), file)) {
			char *field = strchr(line, ':');
			uint64_t sent = 0;

			if (!field++)
				continue;
			for (int column = 0; column <= SENT_BYTES_COLUMN; column++)
				sent = strtoull(field, &field, 10);
			if (strstr(line, " lo:"))
				counters.loopback_bytes += sent;
			else
				counters.sent_bytes[side] += sent;
		}
		fclose(file);
	}
	return counters;
}
