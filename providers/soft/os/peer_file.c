// SPDX-License-Identifier: BSD-2-Clause
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "providers/soft/os/memfd.h"
#include "providers/soft/os/peer_file.h"
#include "util/descriptor.h"
#include "util/compiler.h"

/* Any user can pass us files that it has locked, and must not use up the descriptors so. */
#define MAX_KEPT 128

/* Descriptors that cannot be closed yet. */
static struct kept_file {
	int fd;
	dev_t device;
	ino_t inode;
} kept_files[MAX_KEPT];
static int kept_count;
static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;

/* Unlike F_GETLK, this also reports the process's own locks. */
static bool has_locks(int fd)
{
	struct flock lock = { .l_type = F_WRLCK };

	return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

static bool is_of_file(const struct kept_file *kept, const struct stat *file)
{
	return kept->device == file->st_dev && kept->inode == file->st_ino;
}

/* Returns the descriptor, or -1 if the program has closed it. The last entry takes its place. */
static int stop_keeping(struct kept_file *kept)
{
	struct stat status;
	int fd = !fstat(fd_checked(kept->fd), &status) && is_of_file(kept, &status) ? kept->fd : -1;

	*kept = kept_files[--kept_count];
	return fd;
}

void peer_file_close(int fd)
{
	struct stat status;

	pthread_mutex_lock(&kept_lock);
	for (int i = kept_count; i--;) {
		int unlocked = has_locks(kept_files[i].fd) ? -1 : stop_keeping(&kept_files[i]);

		if (unlocked >= 0)
			close_nocancel(unlocked);
	}
	if (has_locks(fd) && fd > STDERR_FILENO && kept_count < MAX_KEPT && !fstat(fd, &status)) {
		/* Not by fd_own(), which may close it to give it another number. */
		fcntl(fd, F_SETSIG, DESCRIPTOR_TAG);
		kept_files[kept_count++] = (struct kept_file){ fd, status.st_dev, status.st_ino };
	} else {
		close_nocancel(fd);
	}
	pthread_mutex_unlock(&kept_lock);
}

/* A descriptor of @file that was kept, and is now the caller's; or -1. */
static int take_kept(const struct stat *file)
{
	int fd = -1;

	pthread_mutex_lock(&kept_lock);
	for (int i = kept_count; fd < 0 && i--;)
		if (is_of_file(&kept_files[i], file))
			fd = stop_keeping(&kept_files[i]);
	pthread_mutex_unlock(&kept_lock);
	return fd;
}

/* Opens the file of the O_PATH descriptor @path_fd, never where printf() would write to it. */
static int reopen(int path_fd)
{
	int copies[STDERR_FILENO + 1], fd;
	char path[48];

	for (size_t i = 0; i < ARRAY_SIZE(copies); i++)
		copies[i] = fcntl(i, F_GETFD) < 0 ? fcntl(path_fd, F_DUPFD_CLOEXEC, 0) : -1;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", path_fd);
	fd = NOCANCEL(open(path, O_RDWR | O_CLOEXEC));
	for (size_t i = 0; i < ARRAY_SIZE(copies); i++)
		if (copies[i] >= 0)
			close_nocancel(copies[i]);
	return fd;
}

void *peer_file_map(pid_t task, int fd, uint64_t inode, size_t *size)
{
	struct statfs filesystem;
	struct stat status;
	void *memory;
	char path[48];
	int path_fd;

	/* The task may be another by now, or /proc another PID namespace's: look before opening. */
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", task, fd);
	path_fd = NOCANCEL(open(path, O_PATH | O_CLOEXEC));
	if (path_fd < 0)
		return NULL;
	fd = -1;
	if (!fstat(path_fd, &status) && S_ISREG(status.st_mode) && status.st_ino == inode &&
	    !fstatfs(path_fd, &filesystem) && filesystem.f_type == TMPFS_MAGIC) {
		fd = take_kept(&status);
		fd = fd < 0 ? reopen(path_fd) : fd;
	}
	close_nocancel(path_fd);
	if (fd < 0)
		return NULL;
	*size = status.st_size;
	memory = memfd_map_sparse(fd, 0, *size);
	peer_file_close(fd);
	return memory;
}
