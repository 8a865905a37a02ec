// SPDX-License-Identifier: BSD-2-Clause
/* nftw(3) for trees of the view, for the same reason as fts.c. */
#include "next.h"

#include <ftw.h>
#include <limits.h>

#include "view.h"

struct walk {
	/* One of these is set. */
	__nftw_func_t visit;
	__ftw_func_t visit_plainly;
	int flags;
	int home; /* with FTW_CHDIR */
	dev_t root_device;
	struct stat *entered; /* links may lead to a folder many times */
	size_t entered_count;
	char path[PATH_MAX];
};

/* Returns whether the folder is new, or -1. */
static int note_folder(struct walk *walk, const struct stat *status)
{
	struct stat *grown;

	for (size_t i = 0; i < walk->entered_count; i++)
		if (walk->entered[i].st_ino == status->st_ino &&
		    walk->entered[i].st_dev == status->st_dev)
			return 0;
	grown = reallocarray(walk->entered, walk->entered_count + 1, sizeof(*grown));
	if (!grown)
		return -1;
	walk->entered = grown;
	grown[walk->entered_count++] = *status;
	return 1;
}

static int report(struct walk *walk, const struct stat *status, int type, struct FTW position)
{
	char folder[PATH_MAX];
	int result;

	if (!walk->visit)
		return walk->visit_plainly(walk->path, status, type == FTW_SLN ? FTW_NS : type);
	snprintf(folder, sizeof(folder), "%.*s", position.base, walk->path);
	if (walk->home >= 0 && position.base && chdir(folder))
		return -1;
	result = walk->visit(walk->path, status, type, &position);
	return walk->home >= 0 && fchdir(walk->home) ? -1 : result;
}

static bool says(const struct walk *walk, int result, int action)
{
	return (walk->flags & FTW_ACTIONRETVAL) && result == action;
}

static int visit_path(struct walk *walk, struct FTW position);

// NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds the depth.
static int visit_entries(struct walk *walk, DIR *folder, int level)
{
	size_t length = strlen(walk->path), base = length + (walk->path[length - 1] != '/');
	const struct dirent *entry;
	int result = 0;

	while (!result && (entry = readdir(folder))) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;
		if (base + strlen(entry->d_name) >= sizeof(walk->path))
			return refuse(ENAMETOOLONG);
		walk->path[base - 1] = '/';
		memcpy(walk->path + base, entry->d_name, strlen(entry->d_name) + 1);
		result = visit_path(walk, (struct FTW){ .base = (int)base, .level = level });
		walk->path[length] = '\0';
		if (says(walk, result, FTW_SKIP_SUBTREE))
			result = 0;
	}
	return says(walk, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int visit_path(struct walk *walk, struct FTW position)
{
	struct stat status = { 0 };
	DIR *folder;
	int result;

	if (walk->flags & FTW_PHYS ? lstat(walk->path, &status) : stat(walk->path, &status)) {
		if (!lstat(walk->path, &status))
			return report(walk, &status, FTW_SLN, position);
		return position.level ? report(walk, &status, FTW_NS, position) : -1;
	}
	if (!position.level)
		walk->root_device = status.st_dev;
	if ((walk->flags & FTW_MOUNT) && status.st_dev != walk->root_device)
		return 0;
	if (!S_ISDIR(status.st_mode))
		return report(walk, &status, S_ISLNK(status.st_mode) ? FTW_SL : FTW_F, position);
	result = walk->flags & FTW_PHYS ? 1 : note_folder(walk, &status);
	if (result <= 0)
		return result;
	folder = opendir(walk->path);
	if (!folder)
		return errno == EACCES ? report(walk, &status, FTW_DNR, position) : -1;
	result = walk->flags & FTW_DEPTH ? 0 : report(walk, &status, FTW_D, position);
	result = result ?: visit_entries(walk, folder, position.level + 1);
	closedir(folder);
	return result || !(walk->flags & FTW_DEPTH) ? result
						    : report(walk, &status, FTW_DP, position);
}

static NOINLINE int walk_tree(const char *root, __nftw_func_t visit, __ftw_func_t visit_plainly,
			      int flags)
{
	struct walk walk = { .visit = visit, .visit_plainly = visit_plainly, .flags = flags };
	size_t length = strlen(root);
	const char *slash;
	int result;

	while (length > 1 && root[length - 1] == '/')
		length--;
	if (length >= sizeof(walk.path))
		return refuse(ENAMETOOLONG);
	memcpy(walk.path, root, length);
	slash = strrchr(walk.path, '/');
	DISABLE_CANCELLATION();
	walk.home = flags & FTW_CHDIR ? open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	if ((flags & FTW_CHDIR) && walk.home < 0)
		return -1;
	result =
		visit_path(&walk, (struct FTW){ .base = slash ? (int)(slash + 1 - walk.path) : 0 });
	if (walk.home >= 0)
		close_nocancel(walk.home);
	free(walk.entered);
	return says(&walk, result, FTW_SKIP_SUBTREE) || says(&walk, result, FTW_SKIP_SIBLINGS)
		       ? 0
		       : result;
}

#define INTERPOSE_FTW(bits)                                                                 \
	INTERPOSE(int, nftw##bits,                                                          \
		  (const char *root, __nftw##bits##_func_t visit, int most, int flags))     \
	{                                                                                   \
		struct item item;                                                           \
                                                                                            \
		return view_shares(AT_FDCWD, root, &item)                                   \
			       ? walk_tree(root, (__nftw_func_t)visit, NULL, flags)         \
			       : NEXT(nftw##bits)(root, visit, most, flags);                \
	}                                                                                   \
	INTERPOSE(int, ftw##bits, (const char *root, __ftw##bits##_func_t visit, int most)) \
	{                                                                                   \
		struct item item;                                                           \
                                                                                            \
		return view_shares(AT_FDCWD, root, &item)                                   \
			       ? walk_tree(root, NULL, (__ftw_func_t)visit, 0)              \
			       : NEXT(ftw##bits)(root, visit, most);                        \
	}

INTERPOSE_FTW()
#ifdef __OFF_T_MATCHES_OFF64_T
INTERPOSE_FTW(64)
#endif
