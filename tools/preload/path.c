// SPDX-License-Identifier: BSD-2-Clause
/* Follows a path name by name, as the kernel does, through its folders and the view's. */
#include <limits.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "device.h"

#define MAX_LINKS 40
#define DELETED " (deleted)"

/* Whether the program has named a path of ours. Only then may it have a descriptor near one. */
static atomic_bool interested;

/* CWD_NEAR lasts, since a child of vfork() shares this and not the working directory. */
static _Atomic enum {
	CWD_UNKNOWN,
	CWD_FAR,
	CWD_NEAR
} cwd;

struct walk {
	struct item *item;
	bool through_view;
	int links;
	char rest[PATH_MAX];
	char target[ATTRIBUTE_SIZE];
};

/* Asks the kernel itself, and gives the view's path for a name with NAME_TAG. */
static ssize_t read_kernel_link(const char *path, char *target)
{
	ssize_t length = syscall(SYS_readlinkat, AT_FDCWD, path, target, ATTRIBUTE_SIZE - 1);
	char *start, *end;

	if (length < 0)
		return -1;
	target[length] = '\0';
	start = strstr(target, NAME_TAG);
	start = start ? strchr(start, '/') : NULL;
	end = start ? strstr(start, DELETED) : NULL;
	if (!end)
		return length;
	*end = '\0';
	memmove(target, start, end - start + 1);
	return end - start;
}

/* Puts @text before what remains. */
static int prepend(struct walk *walk, const char *text, const char *remains)
{
	size_t length = strlen(text), size = strlen(remains) + 1;

	if (length + size > sizeof(walk->rest))
		return ENAMETOOLONG;
	memmove(walk->rest + length, remains, size);
	memcpy(walk->rest, text, length);
	return 0;
}

/* Finds whose the item is. Returns 0 or an errno; a link leaves its target. */
static int examine(struct walk *walk, bool passing, bool *is_link)
{
	struct request request = { .passing = passing };
	struct item *item = walk->item;

	item->mode = borrowed_look(item->path, &request);
	/* Devices like a file's take the place of the kernel's, whose names they may well have. */
	if (!item->mode && path_below(item->path, CLASS_FOLDER) && like_setting(LIKE_VARIABLE))
		item->mode = soft_look(item->path, &request);
	*is_link = !item->mode && read_kernel_link(item->path, walk->target) >= 0;
	if (!item->mode && (*is_link || errno != ENOENT))
		return *is_link || errno == EINVAL ? 0 : errno;
	item->mode = item->mode ?: soft_look(item->path, &request);
	if (!item->mode)
		return errno;
	walk->through_view = true;
	*is_link = S_ISLNK(item->mode);
	if (*is_link)
		soft_look(item->path, &(struct request){ .text = walk->target });
	return 0;
}

static int append(struct item *item, const char *name, size_t length)
{
	size_t used = strlen(item->path);

	if (used + length + 2 > sizeof(item->path))
		return ENAMETOOLONG;
	snprintf(item->path + used, length + 2, "/%s", name);
	return 0;
}

static void go_up(struct item *item)
{
	*(strrchr(item->path, '/') ?: item->path) = '\0';
}

/* The root is "" here. Returns 0 or an errno. */
static int follow(struct walk *walk, bool follow_last)
{
	struct item *item = walk->item;
	const char *name = walk->rest;

	while (*(name += strspn(name, "/"))) {
		size_t length = strcspn(name, "/");
		bool dots = length <= 2 && strspn(name, ".") == length;
		bool in_view = item->mode, is_link = false;
		int error = dots ? 0 : append(item, name, length);

		if (dots && length == 2)
			go_up(item);
		name += length;
		if (!error && item->path[0])
			error = examine(walk, *name, &is_link);
		/* In the kernel's folders, a last name that is missing may be one to create. */
		if (error == ENOENT && !in_view && !*name)
			return 0;
		if (error)
			return error;
		if (is_link && (*name || follow_last)) {
			error = ++walk->links > MAX_LINKS ? ELOOP
							  : prepend(walk, walk->target, name);
			if (error)
				return error;
			name = walk->rest;
			go_up(item);
			if (*name == '/')
				item->path[0] = '\0';
		} else if (*name && item->mode && !S_ISDIR(item->mode)) {
			return ENOTDIR;
		}
		if (!item->path[0])
			item->mode = 0;
	}
	return 0;
}

static int begin(struct walk *walk, int folder, const char *path)
{
	char link[40] = "/proc/thread-self/cwd";
	int error = prepend(walk, path, "");

	if (error || *path == '/')
		return error;
	if (folder != AT_FDCWD)
		snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", folder);
	if (read_kernel_link(link, walk->target) < 0 || walk->target[0] != '/')
		return ENOENT;
	return prepend(walk, *path ? "/" : "", walk->rest)
		       ?: prepend(walk, walk->target, walk->rest);
}

/* Not inlined: open() may be called on a signal's small stack. */
NOINLINE bool view_resolve(int folder, const char *path, int flags, struct item *item)
{
	struct walk walk = { .item = item };
	int saved = errno;

	*item = (struct item){ .error = ENOENT };
	if (!*path && !(flags & AT_EMPTY_PATH))
		return false;
	DISABLE_CANCELLATION();
	item->error = begin(&walk, folder, path)
			      ?: follow(&walk, *path && !(flags & AT_SYMLINK_NOFOLLOW));
	if (!item->path[0])
		strcpy(item->path, "/");
	errno = saved;
	return walk.through_view;
}

static bool names_ours(const char *path)
{
	if (!strstr(path, "infiniband") && !strstr(path, BUS_NAME))
		return false;
	interested = true;
	return true;
}

static NOINLINE void find_cwd(void)
{
	char path[256];
	int saved = errno;

	/* A folder of ours is a deleted one. The kernel's may have our devices added. */
	if (syscall(SYS_getcwd, path, sizeof(path)) < 0)
		cwd = errno == ENOENT ? CWD_NEAR : CWD_FAR;
	else
		cwd = (path_below(path, "/sys") || path_below(path, "/dev")) && names_ours(path)
			      ? CWD_NEAR
			      : CWD_FAR;
	errno = saved;
}

/* Reads @path only if it must, so that a bad pointer still gets the kernel's EFAULT. */
static bool starts_near(int folder, const char *path)
{
	if (folder == AT_FDCWD && cwd == CWD_UNKNOWN)
		find_cwd();
	return folder == AT_FDCWD && cwd == CWD_NEAR && *path != '/';
}

int view_note_open(int fd, const char *path)
{
	if (fd >= 0)
		names_ours(path);
	return fd;
}

void view_note_chdir(void)
{
	if (cwd == CWD_FAR)
		cwd = CWD_UNKNOWN;
}

bool view_precedes(int folder, const char *path, int flags, struct item *item)
{
	/* libc's headers promise the compiler that there is a path, but programs do pass none. */
	__asm__("" : "+r"(path));
	if (!path)
		return false;
	/* From a deleted folder, the kernel would find "." and "..". */
	if (starts_near(folder, path))
		return view_resolve(folder, path, flags, item);
	/* A container's own sysfs may have a lent device, but with only its namespace's GIDs. */
	return (flags & AT_READING) && (lend_setting() || like_setting(LIKE_VARIABLE)) &&
	       names_ours(path) && view_resolve(folder, path, flags, item) && !item->error &&
	       (S_ISREG(item->mode) || S_ISDIR(item->mode));
}

static bool may_be_ours(const char *path)
{
	return names_ours(path) || (*path != '/' && (interested || is_soft_name(path) ||
						     path_below(path, strchr(BUS_NAME, '/') + 1)));
}

bool view_succeeds(int folder, const char *path, int flags, struct item *item)
{
	/* To the kernel, a descriptor of our folder is a file's. */
	return (errno == ENOENT || errno == ENOTDIR) &&
	       (may_be_ours(path) || (errno == ENOTDIR && folder >= 0)) &&
	       view_resolve(folder, path, flags, item);
}

bool view_is_near(int folder, const char *path)
{
	return starts_near(folder, path) || may_be_ours(path);
}

bool view_shares(int folder, const char *path, struct item *item)
{
	return view_is_near(folder, path) &&
	       (view_resolve(folder, path, 0, item) || lists_devices(item->path));
}
