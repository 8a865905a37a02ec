// SPDX-License-Identifier: BSD-2-Clause
/* The calls that examine a file. */
#include "next.h"

#include <sys/statfs.h>
#include <sys/xattr.h>

#include "view.h"

static off_t size_of(const struct item *item)
{
	return S_ISREG(item->mode) ? ATTRIBUTE_SIZE : 0;
}

/* Whether what the kernel has described is a descriptor of ours. */
static bool is_our_memfd(mode_t mode, nlink_t links, int folder, const char *path, int flags,
			 struct item *item)
{
	return mode == MEMFD_MODE && !links && view_resolve(folder, path ?: "", flags, item) &&
	       !item->error && item->mode;
}

#define STAT(bits, folder, flags, call)                                        \
	(BY_PATH(folder, path, flags, -1, call, describe##bits(&item, status)) \
		 ?: correct##bits(folder, path, flags, status))

#ifndef _STAT_VER
#define _STAT_VER 0
#endif

/* Before 2.33, glibc has only the names with an x, while our own walks call the others. */
#define INTERPOSE_BY_PATH(bits, name, old_name, flags)                                       \
	INTERPOSE(int, old_name, (int version, const char *path, struct stat##bits *status)) \
	{                                                                                    \
		return STAT(bits, AT_FDCWD, flags, NEXT(old_name)(version, path, status));   \
	}                                                                                    \
	INTERPOSE(int, name, (const char *path, struct stat##bits *status))                  \
	{                                                                                    \
		return NEXT(name) ? STAT(bits, AT_FDCWD, flags, NEXT(name)(path, status))    \
				  : old_name(_STAT_VER, path, status);                       \
	}

#define INTERPOSE_STAT(bits)                                                                       \
	static int describe##bits(const struct item *item, struct stat##bits *status)              \
	{                                                                                          \
		*status = (struct stat##bits){ .st_ino = view_inode(item->path, NULL),             \
					       .st_mode = item->mode,                              \
					       .st_nlink = 1,                                      \
					       .st_size = size_of(item),                           \
					       .st_blksize = ATTRIBUTE_SIZE };                     \
		return 0;                                                                          \
	}                                                                                          \
	static int correct##bits(int folder, const char *path, int flags,                          \
				 struct stat##bits *status)                                        \
	{                                                                                          \
		struct item item;                                                                  \
                                                                                                   \
		if (is_our_memfd(status->st_mode, status->st_nlink, folder, path, flags, &item))   \
			describe##bits(&item, status);                                             \
		return 0;                                                                          \
	}                                                                                          \
	INTERPOSE_BY_PATH(bits, stat##bits, __xstat##bits, 0)                                      \
	INTERPOSE_BY_PATH(bits, lstat##bits, __lxstat##bits, AT_SYMLINK_NOFOLLOW)                  \
	INTERPOSE(int, fstatat##bits,                                                              \
		  (int folder, const char *path, struct stat##bits *status, int flags))            \
	{                                                                                          \
		return STAT(bits, folder, flags,                                                   \
			    NEXT(fstatat##bits)(folder, path, status, flags));                     \
	}                                                                                          \
	INTERPOSE(                                                                                 \
		int, __fxstatat##bits,                                                             \
		(int version, int folder, const char *path, struct stat##bits *status, int flags)) \
	{                                                                                          \
		return STAT(bits, folder, flags,                                                   \
			    NEXT(__fxstatat##bits)(version, folder, path, status, flags));         \
	}                                                                                          \
	INTERPOSE(int, fstat##bits, (int fd, struct stat##bits *status))                           \
	{                                                                                          \
		return NEXT(fstat##bits)(fd, status)                                               \
			       ?: correct##bits(fd, "", AT_EMPTY_PATH, status);                    \
	}                                                                                          \
	INTERPOSE(int, __fxstat##bits, (int version, int fd, struct stat##bits *status))           \
	{                                                                                          \
		return NEXT(__fxstat##bits)(version, fd, status)                                   \
			       ?: correct##bits(fd, "", AT_EMPTY_PATH, status);                    \
	}                                                                                          \
	INTERPOSE(int, statfs##bits, (const char *path, struct statfs##bits *status))              \
	{                                                                                          \
		return BY_PATH(                                                                    \
			AT_FDCWD, path, 0, -1, NEXT(statfs##bits)(path, status),                   \
			NEXT(statfs##bits)(path_below(path, "/dev") ? "/dev" : "/sys", status));   \
	}

INTERPOSE_STAT()
INTERPOSE_STAT(64)

static int describe_extended(const struct item *item, struct statx *status)
{
	*status = (struct statx){ .stx_mask = STATX_BASIC_STATS,
				  .stx_ino = view_inode(item->path, NULL),
				  .stx_mode = item->mode,
				  .stx_nlink = 1,
				  .stx_size = size_of(item),
				  .stx_blksize = ATTRIBUTE_SIZE };
	return 0;
}

INTERPOSE(int, statx,
	  (int folder, const char *path, int flags, unsigned int mask, struct statx *status))
{
	struct item ours;

	if (BY_PATH(folder, path, flags, -1, NEXT(statx)(folder, path, flags, mask, status),
		    describe_extended(&item, status)))
		return -1;
	if (is_our_memfd(status->stx_mode, status->stx_nlink, folder, path, flags, &ours))
		describe_extended(&ours, status);
	return 0;
}

static int check_rights(const struct item *item, int rights)
{
	/* R_OK, W_OK and X_OK are the bits that a mode has for others. */
	return rights & ~item->mode & S_IRWXO ? refuse(EACCES) : 0;
}

#define INTERPOSE_ACCESS(name)                                                  \
	INTERPOSE(int, name, (const char *path, int rights))                    \
	{                                                                       \
		return BY_PATH(AT_FDCWD, path, 0, -1, NEXT(name)(path, rights), \
			       check_rights(&item, rights));                    \
	}

INTERPOSE_ACCESS(access)
INTERPOSE_ACCESS(eaccess)
INTERPOSE_ACCESS(euidaccess)

INTERPOSE(int, faccessat, (int folder, const char *path, int rights, int flags))
{
	return BY_PATH(folder, path, flags, -1, NEXT(faccessat)(folder, path, rights, flags),
		       check_rights(&item, rights));
}

/* The view has no extended attributes, which is not the same as having no file. */
#define INTERPOSE_XATTR(prefix, flags)                                                           \
	INTERPOSE(ssize_t, prefix##getxattr,                                                     \
		  (const char *path, const char *key, void *value, size_t size))                 \
	{                                                                                        \
		return BY_PATH(AT_FDCWD, path, flags, -1,                                        \
			       NEXT(prefix##getxattr)(path, key, value, size), refuse(ENODATA)); \
	}                                                                                        \
	INTERPOSE(ssize_t, prefix##listxattr, (const char *path, char *list, size_t size))       \
	{                                                                                        \
		return BY_PATH(AT_FDCWD, path, flags, -1,                                        \
			       NEXT(prefix##listxattr)(path, list, size), 0);                    \
	}

INTERPOSE_XATTR(, 0)
INTERPOSE_XATTR(l, AT_SYMLINK_NOFOLLOW)
