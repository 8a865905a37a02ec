// SPDX-License-Identifier: BSD-2-Clause
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "providers/soft/os/exclusion.h"
#include "util/cancel.h"
#include "util/last_thread.h"

/* Of Linux 5.11. */
#define USER_MODE_ONLY 1

/* Of Linux 5.7. */
struct write_protect {
	struct uffdio_range range;
	uint64_t mode;
};

#define WRITE_PROTECT _IOWR(UFFDIO, 6, struct write_protect)
#define WRITE_PROTECT_ON 1

static int open_userfaultfd(void)
{
	struct uffdio_api api = { .api = UFFD_API };
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC);

	/* All that an ordinary user gets. A system call then fails where it would have waited. */
	if (fd < 0)
		fd = syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
	if (fd < 0 || !ioctl(fd, UFFDIO_API, &api))
		return fd;
	close_nocancel(fd);
	return -1;
}

static bool register_range(const struct exclusion *exclusion, uint64_t mode)
{
	struct uffdio_register request = { .range = { exclusion->start, exclusion->size },
					   .mode = mode };

	return !ioctl(exclusion->fd, UFFDIO_REGISTER, &request);
}

static bool write_protect(const struct exclusion *exclusion)
{
	struct write_protect request = { { exclusion->start, exclusion->size }, WRITE_PROTECT_ON };

	return !ioctl(exclusion->fd, WRITE_PROTECT, &request);
}

const char *exclusion_begin(struct exclusion *exclusion, uintptr_t start, size_t size)
{
	const char *problem = NULL;
	sigset_t all;

	*exclusion = (struct exclusion){ .start = start, .size = size, .fd = open_userfaultfd() };
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &exclusion->signals);
	if (exclusion->fd >= 0) {
		if (register_range(exclusion, UFFDIO_REGISTER_MODE_WP) && write_protect(exclusion))
			return NULL;
		if (errno == EBUSY)
			problem = "the program watches it with a userfaultfd of its own";
		close_nocancel(exclusion->fd);
		exclusion->fd = -1;
	}
	if (!problem && program_thread_count() != 1)
		problem = "another thread could store to it, and the kernel gives no userfaultfd "
			  "to make that wait";
	if (problem)
		exclusion_end(exclusion);
	return problem;
}

bool exclusion_cover_missing(const struct exclusion *exclusion)
{
	return exclusion->fd < 0 ||
	       register_range(exclusion, UFFDIO_REGISTER_MODE_WP | UFFDIO_REGISTER_MODE_MISSING);
}

bool exclusion_holds(const struct exclusion *exclusion)
{
	return exclusion->fd < 0 || write_protect(exclusion);
}

void exclusion_end(const struct exclusion *exclusion)
{
	struct uffdio_range range = { exclusion->start, exclusion->size };

	if (exclusion->fd >= 0) {
		/* Closing would do that too, but for a child that has a copy of the descriptor. */
		ioctl(exclusion->fd, UFFDIO_WAKE, &range);
		close_nocancel(exclusion->fd);
	}
	pthread_sigmask(SIG_SETMASK, &exclusion->signals, NULL);
}
