// SPDX-License-Identifier: BSD-2-Clause
/* What is at a path of the view, and descriptors for it. Nothing is kept between calls. */
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "view.h"

static atomic_bool attribute_opened;

mode_t view_look(const char *path, struct request *request)
{
	int saved = errno;
	mode_t mode;

	DISABLE_CANCELLATION();
	mode = borrowed_look(path, request);
	if (!mode || S_ISDIR(mode))
		mode = soft_look(path, request) ?: mode;
	if (mode)
		errno = saved;
	return mode;
}

static int refusal_to_open(mode_t mode, int flags)
{
	if (!S_ISDIR(mode) && (flags & O_DIRECTORY))
		return ENOTDIR;
	if (flags & O_PATH)
		return 0;
	if ((flags & O_CREAT) && (flags & O_EXCL))
		return EEXIST;
	if (S_ISLNK(mode))
		return ELOOP;
	/* No driver is behind the node: the device is reached through the library alone. */
	if (S_ISCHR(mode))
		return ENXIO;
	if ((flags & O_ACCMODE) != O_RDONLY)
		return S_ISDIR(mode) ? EISDIR : EACCES;
	return 0;
}

static int fill(int fd, const struct request *contents)
{
	struct rlimit limit;

	/* Past the limit, the write would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < contents->size)
		return refuse(EFBIG);
	if (pwrite(fd, contents->text, contents->size, 0) < 0 || fchmod(fd, MEMFD_MODE & ALLPERMS))
		return -1;
	return fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
}

/* Not inlined: open() may be called on a signal's small stack. */
NOINLINE int view_open(const struct item *item, int flags)
{
	char name[sizeof(NAME_TAG) + sizeof(item->path)], text[ATTRIBUTE_SIZE] = "";
	int fd, error = refusal_to_open(item->mode, flags);
	struct request contents = { .text = text };

	if (error)
		return refuse(error);
	DISABLE_CANCELLATION();
	if (S_ISREG(item->mode) && !(flags & O_PATH)) {
		if (!view_look(item->path, &contents))
			return -1;
		/* Programs know an empty GID slot by EINVAL from read(), which this gives. */
		if (!contents.size)
			return epoll_create1(flags & O_CLOEXEC ? EPOLL_CLOEXEC : 0);
		attribute_opened = true;
	}
	snprintf(name, sizeof(name), NAME_TAG "%s", item->path);
	fd = memfd_create(name, MFD_ALLOW_SEALING | (flags & O_CLOEXEC ? MFD_CLOEXEC : 0));
	if (fd < 0 || !fill(fd, &contents))
		return fd;
	close_nocancel(fd);
	return -1;
}

void view_refresh(int fd)
{
	int saved = errno, fresh = -1;
	struct item item;

	/* Only a memfd has seals. */
	if (attribute_opened && fcntl(fd, F_GET_SEALS) > 0 &&
	    view_resolve(fd, "", AT_EMPTY_PATH, &item) && !item.error && S_ISREG(item.mode))
		fresh = view_open(&item, O_RDONLY | O_CLOEXEC);
	if (fresh >= 0) {
		syscall(SYS_lseek, fresh, lseek(fd, 0, SEEK_CUR), SEEK_SET);
		dup3(fresh, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
		close_nocancel(fresh);
	}
	errno = saved;
}

static ino_t hash(ino_t sum, const char *text)
{
	while (*text)
		sum = sum * 131 + (unsigned char)*text++;
	return sum;
}

/* Tree walkers take two folders with one number for a loop. @name may be NULL. */
ino_t view_inode(const char *path, const char *name)
{
	return name ? hash(hash(hash(0, path), "/"), name) : hash(0, path);
}
