/* SPDX-License-Identifier: BSD-2-Clause */
/* What /proc says about RLIMIT_MEMLOCK. Its self is empty once main() ends. */
#ifndef UTIL_MEMLOCK_H
#define UTIL_MEMLOCK_H

#include <linux/capability.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The number after @label in a file of /proc, or 0. */
static inline uint64_t proc_number(const char *path, const char *label, int base)
{
	FILE *file = fopen(path, "re");
	uint64_t value = 0;
	char line[256];

	if (!file)
		return 0;
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, label, strlen(label)))
			value = strtoull(line + strlen(label), NULL, base);
	fclose(file);
	return value;
}

static inline bool memlock_may_be_exceeded(void)
{
	/* The capability counts only in the first user namespace, which maps every id to itself. */
	return proc_number("/proc/thread-self/status", "CapEff:", 16) & 1 << CAP_IPC_LOCK &&
	       proc_number("/proc/thread-self/uid_map", "         0          0 ", 10) == UINT32_MAX;
}

#endif
