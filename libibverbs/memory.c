/* SPDX-License-Identifier: BSD-2-Clause */
/* What /proc says about why memory cannot be registered. */
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libibverbs/core.h"

static int fail_range(const void *addr, size_t length, uintptr_t bad, const char *what)
{
	return fail(EFAULT, "address %#" PRIxPTR ", at offset %zu of the %zu bytes at %p, %s", bad,
		    (size_t)(bad - (uintptr_t)addr), length, addr, what);
}

int anyverbs_check_range(const void *addr, size_t length, bool write)
{
	const char *problem = "is not mapped";
	uintptr_t next = (uintptr_t)addr;
	size_t left = length, capacity = 0;
	FILE *maps = fopen("/proc/self/maps", "re");
	char *line = NULL;

	if (!maps)
		return 0;
	/* Each line begins "start-end rwxp", in ascending order. */
	while (left && getline(&line, &capacity, maps) > 0) {
		char *rest;
		uintptr_t start = strtoull(line, &rest, 16);
		uintptr_t end = strtoull(rest + 1, &rest, 16);

		if (end <= next)
			continue;
		if (start > next)
			break;
		if (rest[1] != 'r' || (write && rest[2] != 'w')) {
			problem = rest[1] != 'r' ? "is mapped without PROT_READ"
						 : "is read-only, but access lets the device write";
			break;
		}
		left -= min(left, end - next);
		next = end;
	}
	free(line);
	fclose(maps);
	return left ? fail_range(addr, length, next, problem) : 0;
}

/* The number after @label in a file of /proc/self, or 0. */
static uint64_t read_number(const char *path, const char *label, int base)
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

static bool may_exceed_limit(void)
{
	/* The capability counts only in the first user namespace, which maps every id to itself. */
	return read_number("/proc/self/status", "CapEff:", 16) & 1 << CAP_IPC_LOCK &&
	       read_number("/proc/self/uid_map", "         0          0 ", 10) == UINT32_MAX;
}

bool explain_pinning(int error, size_t bytes)
{
	uint64_t page = sysconf(_SC_PAGESIZE);
	struct rlimit limit;
	uint64_t pinned;

	if (!bytes || getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return false;
	/* A limit of zero is refused in another way. */
	if ((error != ENOMEM && (error != EPERM || limit.rlim_cur)) || may_exceed_limit())
		return false;
	pinned = read_number("/proc/self/status", "VmPin:", 10) * 1024;
	if (pinned + bytes <= (limit.rlim_cur & ~(page - 1)))
		return false;
	anyverbs_fail(error,
		      "this pins %zu bytes and %" PRIu64
		      " are pinned already, but RLIMIT_MEMLOCK is %" PRIu64
		      " bytes; raise it with \"ulimit -l\", or a container's --ulimit memlock",
		      bytes, pinned, (uint64_t)limit.rlim_cur);
	return true;
}
