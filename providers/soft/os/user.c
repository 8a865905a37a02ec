// SPDX-License-Identifier: BSD-2-Clause
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>

#include "providers/soft/os/user.h"
#include "util/cancel.h"

/* The number at @index among those that a file begins with, or -1. */
static long long read_number(const char *path, int index)
{
	int fd = NOCANCEL(open(path, O_RDONLY | O_CLOEXEC));
	char text[64] = "", *rest = text;
	long long number = -1;

	if (fd < 0)
		return -1;
	if (NOCANCEL(read(fd, text, sizeof(text) - 1)) > 0)
		while (index-- >= 0)
			number = strtoll(rest, &rest, 10);
	close_nocancel(fd);
	return number;
}

bool uid_is_of_one_user(uid_t uid)
{
	long long overflow = read_number("/proc/sys/kernel/overflowuid", 0);

	/* The third number of a map is the length of its first range. */
	return (overflow >= 0 && uid != overflow) ||
	       read_number("/proc/thread-self/uid_map", 2) == UINT32_MAX;
}
