/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Descriptors that a library keeps. The program may close them all, as closefrom() does, and open
 * its own at the same numbers, so a number proves nothing. Nor does an inode: every eventfd and
 * epoll set has the same one. So the open file description gets a tag, which is checked before
 * each use. The tag is its F_SETSIG signal, which is never sent without O_ASYNC.
 *
 * Nothing here is a cancellation point or takes a lock.
 */
#ifndef UTIL_DESCRIPTOR_H
#define UTIL_DESCRIPTOR_H

#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "util/cancel.h"

/* Each library has its own: a signal that no program would choose for I/O. */
#ifndef DESCRIPTOR_TAG
#define DESCRIPTOR_TAG SIGILL
#endif

/* The kernel's default for fs.nr_open. Higher numbers are tagged, and not reserved. */
#define FD_RESERVABLE (1 << 20)

/*
 * The numbers that this library's objects hold, even if the program has closed them. No new
 * descriptor gets one, or the object that has lost it would find the tag there again.
 */
__attribute__((weak, visibility("hidden"))) unsigned char fd_reserved[FD_RESERVABLE / 8];

static inline bool fd_reserve(int fd)
{
	unsigned char bit = 1 << fd % 8;

	return fd >= FD_RESERVABLE ||
	       !(__atomic_fetch_or(&fd_reserved[fd / 8], bit, __ATOMIC_RELAXED) & bit);
}

/* Gives up the number, and leaves what is there open. */
static inline void fd_disown(int fd)
{
	if (fd >= 0 && fd < FD_RESERVABLE)
		__atomic_fetch_and(&fd_reserved[fd / 8], ~(1 << fd % 8), __ATOMIC_RELAXED);
}

/*
 * Takes over the result of a call that makes a descriptor, also a failed one. Returns its number
 * from now on, never 0, 1 or 2; or a negative errno, which is in errno as well, with it closed.
 * Call it once, and not for a dup() of the program's or of another library's, which shares the tag.
 */
static inline int fd_own(int fd)
{
	while (fd >= 0 && (fd <= STDERR_FILENO || !fd_reserve(fd))) {
		int moved = fcntl(fd, F_DUPFD_CLOEXEC, fd <= STDERR_FILENO ? 3 : fd + 1);

		/* The lowest number that we would take is past the limit. */
		if (moved < 0 && errno == EINVAL)
			errno = EMFILE;
		close_nocancel(fd);
		fd = moved;
	}
	if (fd < 0)
		return -errno;
	fcntl(fd, F_SETSIG, DESCRIPTOR_TAG);
	return fd;
}

/* A system call, so it belongs only where another follows. */
static inline bool fd_is_ours(int fd)
{
	int saved = errno;
	bool ours = fd >= 0 && fcntl(fd, F_GETSIG) == DESCRIPTOR_TAG;

	errno = saved;
	return ours;
}

/* For a system call's argument: @fd, or else -1, with which the call fails with EBADF. */
static inline int fd_checked(int fd)
{
	return fd_is_ours(fd) ? fd : -1;
}

/* Ends what fd_own() began. It ignores a negative @fd, and leaves errno as it was. */
static inline void fd_close(int fd)
{
	bool ours = fd_is_ours(fd);

	/* Whoever is given the number next must find it free. */
	fd_disown(fd);
	if (ours)
		close_nocancel(fd);
}

/* An O_PATH descriptor can have no tag, so these two know it by its file. */

static inline bool fd_is_path_to(int fd, dev_t device, ino_t inode)
{
	int saved = errno, flags = fcntl(fd, F_GETFL);
	struct stat status;
	bool ours = flags >= 0 && flags & O_PATH && !fstat(fd, &status) &&
		    status.st_dev == device && status.st_ino == inode;

	errno = saved;
	return ours;
}

static inline void fd_close_path(int fd, dev_t device, ino_t inode)
{
	bool ours = fd_is_path_to(fd, device, inode);

	fd_disown(fd);
	if (ours)
		close_nocancel(fd);
}

#endif
