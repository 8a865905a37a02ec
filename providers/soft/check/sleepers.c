// SPDX-License-Identifier: BSD-2-Clause
#include <dirent.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "providers/soft/check/sleepers.h"

#define WORD_BITS (sizeof(unsigned long) * CHAR_BIT)

/* The thread may have woken since, so its arguments are read with care. */
static bool is_in_poll_set(struct copier *copier, const struct pollfd *set, size_t count, int fd)
{
	struct pollfd entry;

	for (size_t i = 0; i < count && copy_checked(copier, &entry, &set[i], sizeof(entry)); i++)
		if (entry.fd == fd)
			return entry.events & POLLIN;
	return false;
}

static bool is_in_select_set(struct copier *copier, const unsigned long *set, size_t count, int fd)
{
	unsigned long word;

	return set && (size_t)fd < count &&
	       copy_checked(copier, &word, &set[fd / WORD_BITS], sizeof(word)) &&
	       word >> fd % WORD_BITS & 1;
}

static bool is_in_epoll_set(int epoll_fd, int fd)
{
	bool found = false;
	char line[256];
	FILE *file;

	snprintf(line, sizeof(line), "/proc/thread-self/fdinfo/%d", epoll_fd);
	file = fopen(line, "re");
	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file))
		found = !strncmp(line, "tfd:", 4) && strtol(line + 4, NULL, 10) == fd;
	fclose(file);
	return found;
}

static enum sleeper judge_call(struct copier *copier, long number, uintptr_t first,
			       uintptr_t second, int fd)
{
	bool polls = false;

	switch (number) {
	case SYS_read:
		return (int)first == fd ? SLEEPS_IN_READ : NO_SLEEPER;
#ifdef SYS_poll
	case SYS_poll:
#endif
	case SYS_ppoll:
		polls = is_in_poll_set(copier, (void *)first, second, fd);
		break;
#ifdef SYS_select
	case SYS_select:
#endif
	case SYS_pselect6:
		polls = is_in_select_set(copier, (void *)second, first, fd);
		break;
#ifdef SYS_epoll_wait
	case SYS_epoll_wait:
#endif
#ifdef SYS_epoll_pwait2
	case SYS_epoll_pwait2:
#endif
	case SYS_epoll_pwait:
		polls = is_in_epoll_set((int)first, fd);
		break;
	default:
		break;
	}
	return polls ? SLEEPS_IN_POLL : NO_SLEEPER;
}

/* The file has the call's number and its arguments, or "running". */
static enum sleeper judge_thread(struct copier *copier, const char *thread, int fd)
{
	char line[NAME_MAX + 32], *rest = line;
	uintptr_t first, second;
	long number = -1;
	FILE *file;

	snprintf(line, sizeof(line), "/proc/self/task/%s/syscall", thread);
	file = fopen(line, "re");
	if (!file)
		return NO_SLEEPER;
	if (fgets(line, sizeof(line), file))
		number = strtol(line, &rest, 10);
	fclose(file);
	if (rest == line)
		return NO_SLEEPER;
	first = strtoull(rest, &rest, 16);
	second = strtoull(rest, NULL, 16);
	return judge_call(copier, number, first, second, fd);
}

enum sleeper sleeper_on(struct copier *copier, int fd, pid_t only)
{
	DIR *threads = opendir("/proc/self/task");
	enum sleeper surest = NO_SLEEPER;
	const struct dirent *entry;

	if (!threads)
		return NO_SLEEPER;
	while ((entry = readdir(threads))) {
		enum sleeper found;

		if (only && strtol(entry->d_name, NULL, 10) != only)
			continue;
		found = judge_thread(copier, entry->d_name, fd);
		surest = max(surest, found);
	}
	closedir(threads);
	return surest;
}
