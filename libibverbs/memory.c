/* SPDX-License-Identifier: BSD-2-Clause */
/* What /proc says about why memory cannot be registered. Its self is empty once main() ends. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libibverbs/core.h"
#include "util/memlock.h"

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
	FILE *maps = fopen("/proc/thread-self/maps", "re");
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

bool explain_pinning(int error, size_t bytes)
{
	uint64_t page = sysconf(_SC_PAGESIZE);
	struct rlimit limit;
	uint64_t pinned;

	if (!bytes || getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return false;
	/* A limit of zero is refused in another way. */
	if ((error != ENOMEM && (error != EPERM || limit.rlim_cur)) || memlock_may_be_exceeded())
		return false;
	pinned = proc_number("/proc/thread-self/status", "VmPin:", 10) * 1024;
	if (pinned + bytes <= (limit.rlim_cur & ~(page - 1)))
		return false;
	anyverbs_fail(error,
		      "this pins %zu bytes and %" PRIu64
		      " are pinned already, but RLIMIT_MEMLOCK is %" PRIu64
		      " bytes; raise it with \"ulimit -l\", or a container's --ulimit memlock",
		      bytes, pinned, (uint64_t)limit.rlim_cur);
	return true;
}
