// SPDX-License-Identifier: BSD-2-Clause
/* Which paths are the view's, what is at each, and descriptors for them. Nothing is on disk. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "view.h"

/* A descriptor of ours is a memfd with its path in its name, which dup() and exec() keep. */
#define MEMFD_PREFIX "anyverbs-view:"
#define LINK_PREFIX "/memfd:" MEMFD_PREFIX
#define LINK_SUFFIX " (deleted)"

/* What follows @folder in @path, which is "" or begins with a slash; or NULL if it is outside. */
static const char *below(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return path + length;
}

static bool is_ours(const char *path)
{
	return below(path, DEVICE_FOLDER) || below(path, NODE_FOLDER "/" DEVICE_NAME) ||
	       !strcmp(path, CLASS_FOLDER) || !strcmp(path, NODE_FOLDER);
}

/* Appends @path without its "." and "..". Outside the view, ".." may cross a link, so we give up.
 */
static bool append_plainly(struct item *item, const char *path)
{
	size_t used = strlen(item->path), length;

	for (; *(path += strspn(path, "/")); path += length) {
		length = strcspn(path, "/");
		if (length == 2 && !strncmp(path, "..", 2)) {
			if (!is_ours(item->path))
				return false;
			used = strrchr(item->path, '/') - item->path;
		} else if (length > 1 || *path != '.') {
			if (used + length + 2 > sizeof(item->path))
				return false;
			item->path[used++] = '/';
			memcpy(item->path + used, path, length);
			used += length;
		}
		item->path[used] = '\0';
	}
	return true;
}

static bool start_at(struct item *item, int folder)
{
	char link[32], target[sizeof(item->path) + sizeof(LINK_PREFIX LINK_SUFFIX)];
	char *start = target, *suffix;
	long length;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", folder);
	length = syscall(SYS_readlinkat, AT_FDCWD, link, target, sizeof(target) - 1);
	if (length <= 0)
		return false;
	target[length] = '\0';
	suffix = strstr(target, LINK_SUFFIX);
	if (suffix && !strncmp(target, LINK_PREFIX, strlen(LINK_PREFIX))) {
		start += strlen(LINK_PREFIX);
		*suffix = '\0';
	}
	return append_plainly(item, start);
}

static bool is_shown(void)
{
	const char *setting = secure_getenv("ANYVERBS_SOFT");

	/* A device of the kernel's that has this name is left alone. */
	return setting && !strcasecmp(setting, "on") &&
	       syscall(SYS_faccessat, AT_FDCWD, DEVICE_FOLDER, F_OK);
}

bool view_claims(int folder, const char *path, struct item *item)
{
	bool absolute = path[0] == '/', claimed;
	int saved = errno;

	/* Nearly every call ends here, at no system call. To the kernel our folders are files. */
	if (absolute ? !strstr(path, "/infiniband")
		     : folder < 0 || (errno != ENOTDIR && !below(path, DEVICE_NAME)))
		return false;
	*item = (struct item){ 0 };
	claimed = (absolute || start_at(item, folder)) && append_plainly(item, path) &&
		  is_ours(item->path) && is_shown();
	errno = saved;
	return claimed;
}

void view_offer(struct item *item, const char *path, mode_t mode, const char *text)
{
	const char *rest = below(path, item->path);
	char name[sizeof(item->last_name)];

	if (!rest)
		return;
	item->mode = *rest ? S_IFDIR | 0755 : mode;
	if (!*rest) {
		snprintf(item->text, sizeof(item->text), "%s", text);
		return;
	}
	rest++;
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(rest, "/"), rest);
	if (item->visit && strcmp(name, item->last_name) != 0)
		item->visit(item->argument, item->path, name, strchr(rest, '/') ? S_IFDIR : mode);
	memcpy(item->last_name, name, sizeof(name));
}

int view_look(struct item *item)
{
	int saved = errno;

	item->last_name[0] = '\0';
	view_offer(item, NODE_FOLDER "/" DEVICE_NAME, S_IFCHR | 0666, "");
	view_offer(item, DEVICE_FOLDER, S_IFDIR | 0755, "");
	if (below(item->path, DEVICE_FOLDER))
		device_describe(item);
	errno = item->mode ? saved : ENOENT;
	return item->mode ? 0 : -1;
}

static int refusal_to_open(mode_t mode, int flags)
{
	if (!S_ISDIR(mode) && (flags & O_DIRECTORY))
		return ENOTDIR;
	/* No driver is behind the node: soft0 is reached through the library alone. */
	if (S_ISCHR(mode))
		return ENXIO;
	if ((flags & O_ACCMODE) != O_RDONLY)
		return S_ISDIR(mode) ? EISDIR : EACCES;
	return 0;
}

int view_open(struct item *item, int flags)
{
	char name[sizeof(MEMFD_PREFIX) + sizeof(item->path)];
	int fd, error;

	if (view_look(item))
		return -1;
	error = refusal_to_open(item->mode, flags);
	if (error) {
		errno = error;
		return -1;
	}
	/* Programs know an empty GID slot by a read() that gives EINVAL, as one of this does. */
	if (S_ISREG(item->mode) && !item->text[0])
		return epoll_create1(flags & O_CLOEXEC ? EPOLL_CLOEXEC : 0);

	snprintf(name, sizeof(name), MEMFD_PREFIX "%s", item->path);
	fd = memfd_create(name, MFD_ALLOW_SEALING | (flags & O_CLOEXEC ? MFD_CLOEXEC : 0));
	if (fd < 0 || (pwrite(fd, item->text, strlen(item->text), 0) >= 0 &&
		       !fchmod(fd, S_ISDIR(item->mode) ? FOLDER_MARK & ALLPERMS : 0444) &&
		       !fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK)))
		return fd;
	error = errno;
	close(fd);
	errno = error;
	return -1;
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
