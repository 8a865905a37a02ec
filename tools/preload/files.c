// SPDX-License-Identifier: BSD-2-Clause
/*
 * The calls that open or examine a path. Each goes to libc first and unchanged, and the view is
 * asked only about what libc did not find, so nothing that exists is ever hidden.
 */
#include "next.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "view.h"

static bool falls_to_view(bool failed, int folder, const char *path, struct item *item)
{
	return failed && (errno == ENOENT || errno == ENOTDIR) && view_claims(folder, path, item);
}

static int refuse(int error)
{
	errno = error;
	return -1;
}

static int opened(int fd, int folder, const char *path, int flags)
{
	struct item item;

	return falls_to_view(fd < 0, folder, path, &item) ? view_open(&item, flags) : fd;
}

#define MODE_AFTER(flags)                                                \
	({                                                               \
		mode_t mode = 0;                                         \
		va_list arguments;                                       \
		va_start(arguments, flags);                              \
		if ((flags)&O_CREAT || ((flags)&O_TMPFILE) == O_TMPFILE) \
			mode = va_arg(arguments, mode_t);                \
		va_end(arguments);                                       \
		mode;                                                    \
	})

/* The names with _2 are what _FORTIFY_SOURCE makes of the others. */
#define INTERPOSE_OPEN(plain, at)                                                                  \
	INTERPOSE(int, plain, (const char *path, int flags, ...))                                  \
	{                                                                                          \
		return opened(NEXT(plain)(path, flags, MODE_AFTER(flags)), AT_FDCWD, path, flags); \
	}                                                                                          \
	INTERPOSE(int, at, (int folder, const char *path, int flags, ...))                         \
	{                                                                                          \
		return opened(NEXT(at)(folder, path, flags, MODE_AFTER(flags)), folder, path,      \
			      flags);                                                              \
	}                                                                                          \
	INTERPOSE(int, __##plain##_2, (const char *path, int flags))                               \
	{                                                                                          \
		return opened(NEXT(__##plain##_2)(path, flags), AT_FDCWD, path, flags);            \
	}                                                                                          \
	INTERPOSE(int, __##at##_2, (int folder, const char *path, int flags))                      \
	{                                                                                          \
		return opened(NEXT(__##at##_2)(folder, path, flags), folder, path, flags);         \
	}

INTERPOSE_OPEN(open, openat)
INTERPOSE_OPEN(open64, openat64)

static FILE *stream_opened(FILE *stream, const char *path, const char *how)
{
	struct item item;
	int fd;

	if (!falls_to_view(!stream, AT_FDCWD, path, &item))
		return stream;
	fd = view_open(&item, (how[0] != 'r' || strchr(how, '+') ? O_RDWR : O_RDONLY) |
				      (strchr(how, 'e') ? O_CLOEXEC : 0));
	stream = fd < 0 ? NULL : fdopen(fd, how);
	if (fd >= 0 && !stream)
		close(fd);
	return stream;
}

INTERPOSE(FILE *, fopen, (const char *path, const char *how))
{
	return stream_opened(NEXT(fopen)(path, how), path, how);
}

INTERPOSE(FILE *, fopen64, (const char *path, const char *how))
{
	return stream_opened(NEXT(fopen64)(path, how), path, how);
}

/* What sysfs gives as the size of every attribute. */
#define ATTRIBUTE_SIZE 4096

/* The names with an x are what programs built before glibc 2.33 call. */
#define INTERPOSE_STAT(bits)                                                                       \
	static int examined##bits(int result, int folder, const char *path,                        \
				  struct stat##bits *status)                                       \
	{                                                                                          \
		struct item item;                                                                  \
                                                                                                   \
		if (!falls_to_view(result, folder, path, &item) || view_look(&item))               \
			return result;                                                             \
		*status = (struct stat##bits){ .st_ino = view_inode(item.path, NULL),              \
					       .st_mode = item.mode,                               \
					       .st_nlink = 1,                                      \
					       .st_size = S_ISREG(item.mode) ? ATTRIBUTE_SIZE : 0, \
					       .st_blksize = ATTRIBUTE_SIZE };                     \
		return 0;                                                                          \
	}                                                                                          \
	INTERPOSE_BY_PATH(bits, stat##bits, __xstat##bits)                                         \
	INTERPOSE_BY_PATH(bits, lstat##bits, __lxstat##bits)                                       \
	INTERPOSE(int, fstatat##bits,                                                              \
		  (int folder, const char *path, struct stat##bits *status, int flags))            \
	{                                                                                          \
		return examined##bits(NEXT(fstatat##bits)(folder, path, status, flags), folder,    \
				      path, status);                                               \
	}                                                                                          \
	INTERPOSE(                                                                                 \
		int, __fxstatat##bits,                                                             \
		(int version, int folder, const char *path, struct stat##bits *status, int flags)) \
	{                                                                                          \
		return examined##bits(                                                             \
			NEXT(__fxstatat##bits)(version, folder, path, status, flags), folder,      \
			path, status);                                                             \
	}                                                                                          \
	static int examined_open##bits(int result, int fd, struct stat##bits *status)              \
	{                                                                                          \
		int saved = errno;                                                                 \
                                                                                                   \
		if (result || status->st_mode != FOLDER_MARK || status->st_nlink)                  \
			return result;                                                             \
		errno = ENOTDIR;                                                                   \
		examined##bits(-1, fd, ".", status);                                               \
		errno = saved;                                                                     \
		return 0;                                                                          \
	}                                                                                          \
	INTERPOSE(int, fstat##bits, (int fd, struct stat##bits *status))                           \
	{                                                                                          \
		return examined_open##bits(NEXT(fstat##bits)(fd, status), fd, status);             \
	}                                                                                          \
	INTERPOSE(int, __fxstat##bits, (int version, int fd, struct stat##bits *status))           \
	{                                                                                          \
		return examined_open##bits(NEXT(__fxstat##bits)(version, fd, status), fd, status); \
	}

#define INTERPOSE_BY_PATH(bits, name, old_name)                                              \
	INTERPOSE(int, name, (const char *path, struct stat##bits *status))                  \
	{                                                                                    \
		return examined##bits(NEXT(name)(path, status), AT_FDCWD, path, status);     \
	}                                                                                    \
	INTERPOSE(int, old_name, (int version, const char *path, struct stat##bits *status)) \
	{                                                                                    \
		return examined##bits(NEXT(old_name)(version, path, status), AT_FDCWD, path, \
				      status);                                               \
	}

INTERPOSE_STAT()
INTERPOSE_STAT(64)

INTERPOSE(int, statx,
	  (int folder, const char *path, int flags, unsigned int mask, struct statx *status))
{
	struct stat64 plain = { 0 };

	if (!NEXT(statx)(folder, path, flags, mask, status))
		return 0;
	if (examined64(-1, folder, path, &plain))
		return -1;
	*status = (struct statx){ .stx_mask = STATX_BASIC_STATS,
				  .stx_ino = plain.st_ino,
				  .stx_mode = plain.st_mode,
				  .stx_nlink = plain.st_nlink,
				  .stx_size = plain.st_size,
				  .stx_blksize = plain.st_blksize };
	return 0;
}

static int checked(int result, int folder, const char *path, int rights)
{
	struct item item;

	if (!falls_to_view(result, folder, path, &item) || view_look(&item))
		return result;
	/* R_OK, W_OK and X_OK are the bits that a mode has for others. */
	return rights & ~item.mode & S_IRWXO ? refuse(EACCES) : 0;
}

#define INTERPOSE_ACCESS(name)                                                    \
	INTERPOSE(int, name, (const char *path, int rights))                      \
	{                                                                         \
		return checked(NEXT(name)(path, rights), AT_FDCWD, path, rights); \
	}

INTERPOSE_ACCESS(access)
INTERPOSE_ACCESS(eaccess)
INTERPOSE_ACCESS(euidaccess)

INTERPOSE(int, faccessat, (int folder, const char *path, int rights, int flags))
{
	return checked(NEXT(faccessat)(folder, path, rights, flags), folder, path, rights);
}

static char *resolved(char *result, const char *path, char *buffer)
{
	struct item item;

	if (!falls_to_view(!result, AT_FDCWD, path, &item) || view_look(&item))
		return result;
	return buffer ? memcpy(buffer, item.path, strlen(item.path) + 1) : strdup(item.path);
}

INTERPOSE(char *, realpath, (const char *path, char *buffer))
{
	return resolved(NEXT(realpath)(path, buffer), path, buffer);
}

INTERPOSE(char *, __realpath_chk, (const char *path, char *buffer, size_t size))
{
	return resolved(NEXT(__realpath_chk)(path, buffer, size), path, buffer);
}

/* The view has no links and no extended attributes, which is not the same as having no file. */
static ssize_t lacking(ssize_t result, const char *path, int error)
{
	struct item item;

	if (!falls_to_view(result < 0, AT_FDCWD, path, &item) || view_look(&item))
		return result;
	return refuse(error);
}

INTERPOSE(ssize_t, readlink, (const char *path, char *buffer, size_t size))
{
	return lacking(NEXT(readlink)(path, buffer, size), path, EINVAL);
}

#define INTERPOSE_GETXATTR(name)                                                                \
	INTERPOSE(ssize_t, name, (const char *path, const char *key, void *value, size_t size)) \
	{                                                                                       \
		return lacking(NEXT(name)(path, key, value, size), path, ENODATA);              \
	}

INTERPOSE_GETXATTR(getxattr)
INTERPOSE_GETXATTR(lgetxattr)
