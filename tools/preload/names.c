// SPDX-License-Identifier: BSD-2-Clause
/* The calls that give a path: links, real paths and the working directory. */
#include "next.h"

#include <limits.h>

#include "view.h"

static NOINLINE ssize_t read_link(const struct item *item, char *buffer, size_t size)
{
	char text[ATTRIBUTE_SIZE];
	struct request target = { .text = text };

	if (!S_ISLNK(item->mode))
		return refuse(EINVAL);
	if (!view_look(item->path, &target))
		return -1;
	size = min(size, target.size);
	memcpy(buffer, text, size);
	return (ssize_t)size;
}

#define READLINK(folder, flags, call)                                  \
	BY_PATH(folder, path, AT_SYMLINK_NOFOLLOW | (flags), -1, call, \
		read_link(&item, buffer, size))

INTERPOSE(ssize_t, readlink, (const char *path, char *buffer, size_t size))
{
	return READLINK(AT_FDCWD, 0, NEXT(readlink)(path, buffer, size));
}

INTERPOSE(ssize_t, __readlink_chk, (const char *path, char *buffer, size_t size, size_t room))
{
	return READLINK(AT_FDCWD, 0, NEXT(__readlink_chk)(path, buffer, size, room));
}

INTERPOSE(ssize_t, readlinkat, (int folder, const char *path, char *buffer, size_t size))
{
	return READLINK(folder, AT_EMPTY_PATH, NEXT(readlinkat)(folder, path, buffer, size));
}

INTERPOSE(ssize_t, __readlinkat_chk,
	  (int folder, const char *path, char *buffer, size_t size, size_t room))
{
	return READLINK(folder, AT_EMPTY_PATH,
			NEXT(__readlinkat_chk)(folder, path, buffer, size, room));
}

/* As getcwd() does. */
static char *give_path(const struct item *item, char *buffer, size_t size)
{
	size_t needed = strlen(item->path) + 1;

	if (size && size < needed) {
		errno = ERANGE;
		return NULL;
	}
	buffer = buffer ?: malloc(size ?: needed);
	return buffer ? memcpy(buffer, item->path, needed) : NULL;
}

#define REALPATH(buffer, call) BY_PATH(AT_FDCWD, path, 0, NULL, call, give_path(&item, buffer, 0))

INTERPOSE(char *, realpath, (const char *path, char *buffer))
{
	return REALPATH(buffer, NEXT(realpath)(path, buffer));
}

INTERPOSE(char *, __realpath_chk, (const char *path, char *buffer, size_t size))
{
	return REALPATH(buffer, NEXT(__realpath_chk)(path, buffer, size));
}

INTERPOSE(char *, canonicalize_file_name, (const char *path))
{
	return REALPATH(NULL, NEXT(canonicalize_file_name)(path));
}

static char *give_cwd(char *result, char *buffer, size_t size)
{
	struct item item;

	if (result || errno != ENOENT || !view_resolve(AT_FDCWD, ".", 0, &item) || item.error)
		return result;
	return give_path(&item, buffer, size);
}

INTERPOSE(char *, getcwd, (char *buffer, size_t size))
{
	return give_cwd(NEXT(getcwd)(buffer, size), buffer, size);
}

INTERPOSE(char *, __getcwd_chk, (char *buffer, size_t size, size_t room))
{
	return give_cwd(NEXT(__getcwd_chk)(buffer, size, room), buffer, size);
}

INTERPOSE(char *, get_current_dir_name, (void))
{
	return give_cwd(NEXT(get_current_dir_name)(), NULL, 0);
}

/* Makes the item's path below @scratch, enters it and deletes it all. Returns 0 or an errno. */
static int enter_below(const char *scratch, const struct item *item)
{
	char path[PATH_MAX], *end;
	int error = 0, root = snprintf(path, sizeof(path) - sizeof(item->path),
				       "%s/" NAME_TAG "XXXXXX", scratch);

	if (!mkdtemp(path))
		return errno;
	end = path + root;
	for (const char *name = item->path; *name && !error;) {
		size_t length = strcspn(name + 1, "/") + 1;

		end = mempcpy(end, name, length);
		*end = '\0';
		name += length;
		error = mkdir(path, 0700) ? errno : 0;
	}
	if (!error && chdir(path))
		error = errno;
	for (; end >= path + root; end = strrchr(path, '/')) {
		*end = '\0';
		rmdir(path);
	}
	return error;
}

static NOINLINE int enter(const struct item *item)
{
	const char *const scratch[] = { "/dev/shm", "/tmp", secure_getenv("TMPDIR") ?: "/var/tmp" };
	int error = ENOTDIR;

	for (size_t i = 0; S_ISDIR(item->mode) && error && i < ARRAY_SIZE(scratch); i++)
		error = enter_below(scratch[i], item);
	return error ? refuse(error) : 0;
}

INTERPOSE(int, chdir, (const char *path))
{
	if (BY_PATH(AT_FDCWD, path, 0, -1, NEXT(chdir)(path), enter(&item)))
		return -1;
	view_note_chdir();
	return 0;
}

INTERPOSE(int, fchdir, (int fd))
{
	struct item item;

	if (NEXT(fchdir)(fd))
		return view_succeeds(fd, ".", 0, &item) && !item.error ? chdir(item.path) : -1;
	view_note_chdir();
	return 0;
}
