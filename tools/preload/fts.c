// SPDX-License-Identifier: BSD-2-Clause
/*
 * fts(3) for trees of the view, since libc's reaches folders by names that cannot be interposed.
 * It never changes directory, as with FTS_NOCHDIR.
 */
#include "next.h"

#include <fts.h>

#include "view.h"

/* In fts_rfd, where libc's walks have a descriptor. */
#define OURS (-0x76696577)

typedef int compare_entries(const FTSENT **, const FTSENT **);

struct tree {
	FTS fts;
	compare_entries *compare;
	FTSENT *top; /* the parent of the roots */
};

static void examine(const FTS *fts, FTSENT *entry, bool follow)
{
	struct stat *status = entry->fts_statp;
	bool dangles = false;

	follow |= fts->fts_options & FTS_LOGICAL;
	entry->fts_errno = 0;
	if (follow ? stat(entry->fts_path, status) : lstat(entry->fts_path, status)) {
		entry->fts_errno = errno;
		dangles = follow && !lstat(entry->fts_path, status);
		entry->fts_info = dangles ? FTS_SLNONE : FTS_NS;
		return;
	}
	entry->fts_ino = status->st_ino;
	entry->fts_dev = status->st_dev;
	entry->fts_nlink = status->st_nlink;
	entry->fts_info = S_ISDIR(status->st_mode)   ? FTS_D
			  : S_ISLNK(status->st_mode) ? FTS_SL
			  : S_ISREG(status->st_mode) ? FTS_F
						     : FTS_DEFAULT;
	for (FTSENT *above = entry->fts_parent;
	     entry->fts_info == FTS_D && above->fts_level >= FTS_ROOTLEVEL;
	     above = above->fts_parent)
		if (above->fts_ino == entry->fts_ino && above->fts_dev == entry->fts_dev) {
			entry->fts_cycle = above;
			entry->fts_info = FTS_DC;
		}
}

/* One allocation holds the entry, its name, its status and its path. */
static FTSENT *make_entry(FTSENT *parent, const char *name)
{
	bool below_root = parent && parent->fts_level >= FTS_ROOTLEVEL;
	const char *folder = below_root ? parent->fts_path : "";
	size_t head = align_up(sizeof(FTSENT) + strlen(name), _Alignof(struct stat));
	size_t room = strlen(folder) + strlen(name) + 2;
	FTSENT *entry = calloc(1, head + sizeof(struct stat) + room);

	if (!entry)
		return NULL;
	entry->fts_parent = parent;
	entry->fts_level = (short)(parent ? parent->fts_level + 1 : FTS_ROOTPARENTLEVEL);
	entry->fts_instr = FTS_NOINSTR;
	entry->fts_statp = (struct stat *)((char *)entry + head);
	entry->fts_accpath = entry->fts_path = (char *)(entry->fts_statp + 1);
	entry->fts_pathlen =
		snprintf(entry->fts_path, room, "%s%s%s", folder,
			 below_root && folder[parent->fts_pathlen - 1] != '/' ? "/" : "", name);
	if (strrchr(name, '/') && name[1])
		name = strrchr(name, '/') + 1;
	entry->fts_namelen = strlen(name);
	memcpy((char *)entry + offsetof(FTSENT, fts_name), name, entry->fts_namelen);
	return entry;
}

static void free_list(FTSENT **list)
{
	while (*list) {
		FTSENT *entry = *list;

		*list = entry->fts_link;
		free(entry);
	}
}

/* Puts it in its place among fts_child. */
static bool add_child(struct tree *tree, FTSENT *parent, const char *name)
{
	FTSENT *entry = make_entry(parent, name), **link = &tree->fts.fts_child;
	bool root = parent == tree->top;

	if (!entry)
		return false;
	if (!root && (!strcmp(name, ".") || !strcmp(name, ".."))) {
		entry->fts_info = FTS_DOT;
		if (!(tree->fts.fts_options & FTS_SEEDOT)) {
			free(entry);
			return true;
		}
	} else {
		examine(&tree->fts, entry, root && (tree->fts.fts_options & FTS_COMFOLLOW));
	}
	while (*link && (!tree->compare ||
			 tree->compare((const FTSENT **)link, (const FTSENT **)&entry) <= 0))
		link = &(*link)->fts_link;
	entry->fts_link = *link;
	*link = entry;
	return true;
}

/* Returns 0 or an errno. */
static int read_children(struct tree *tree, FTSENT *parent)
{
	DIR *folder = opendir(parent->fts_path);
	int error = folder ? 0 : errno;
	const struct dirent *entry;

	free_list(&tree->fts.fts_child);
	while (folder && !error && (entry = readdir(folder)))
		error = add_child(tree, parent, entry->d_name) ? 0 : ENOMEM;
	if (folder)
		closedir(folder);
	if (error)
		free_list(&tree->fts.fts_child);
	return error;
}

static int close_tree(struct tree *tree)
{
	free_list(&tree->fts.fts_child);
	for (FTSENT *entry = tree->fts.fts_cur, *parent; entry && entry != tree->top;
	     entry = parent) {
		parent = entry->fts_parent;
		free_list(&entry);
	}
	free(tree->top);
	free(tree);
	return 0;
}

static FTS *open_tree(char *const *roots, int options, compare_entries *compare)
{
	struct tree *tree = calloc(1, sizeof(*tree));
	bool whole;

	if (!tree)
		return NULL;
	tree->fts.fts_rfd = OURS;
	tree->fts.fts_options = options | FTS_NOCHDIR;
	tree->compare = compare;
	tree->fts.fts_cur = tree->top = make_entry(NULL, "");
	for (whole = tree->top; whole && *roots; roots++)
		whole = add_child(tree, tree->top, *roots);
	if (whole)
		return &tree->fts;
	close_tree(tree);
	return NULL;
}

/* Returns the first child of a folder that has just been given, or the folder again. */
static FTSENT *descend(struct tree *tree, FTSENT *folder, bool skip)
{
	FTS *fts = &tree->fts;
	FTSENT *first;

	if (folder->fts_level == FTS_ROOTLEVEL)
		fts->fts_dev = folder->fts_dev;
	if (skip || ((fts->fts_options & FTS_XDEV) && folder->fts_dev != fts->fts_dev))
		free_list(&fts->fts_child);
	else if (!fts->fts_child && folder != tree->top)
		folder->fts_errno = read_children(tree, folder);
	first = fts->fts_child;
	fts->fts_child = NULL;
	if (!first)
		folder->fts_info = folder->fts_errno ? FTS_DNR : FTS_DP;
	return first ?: folder;
}

static FTSENT *read_tree(struct tree *tree)
{
	FTSENT *entry = tree->fts.fts_cur, *next;
	int instruction;

	if (!entry)
		return NULL;
	instruction = entry->fts_instr;
	entry->fts_instr = FTS_NOINSTR;
	if (instruction == FTS_AGAIN || (instruction == FTS_FOLLOW && entry->fts_info == FTS_SL)) {
		examine(&tree->fts, entry, instruction == FTS_FOLLOW);
		return entry;
	}
	if (entry == tree->top || entry->fts_info == FTS_D) {
		next = descend(tree, entry, instruction == FTS_SKIP);
	} else {
		next = entry->fts_link ?: entry->fts_parent;
		if (!entry->fts_link)
			next->fts_info = FTS_DP;
		free(entry);
	}
	if (next->fts_instr == FTS_FOLLOW && next->fts_info == FTS_SL)
		examine(&tree->fts, next, true);
	errno = 0;
	return tree->fts.fts_cur = next == tree->top ? NULL : next;
}

static FTSENT *list_children(struct tree *tree)
{
	FTSENT *entry = tree->fts.fts_cur;

	errno = entry && entry->fts_info == FTS_D ? read_children(tree, entry) : 0;
	return tree->fts.fts_child;
}

static bool has_root_in_view(char *const *roots)
{
	struct item item;

	while (*roots && !view_shares(AT_FDCWD, *roots, &item))
		roots++;
	return *roots;
}

/* libc's fts_set() only notes the instruction in the entry, so it serves for ours too. */
#define INTERPOSE_FTS(bits)                                                                     \
	INTERPOSE(FTS##bits *, fts##bits##_open,                                                \
		  (char *const *roots, int options,                                             \
		   int (*compare)(const FTSENT##bits **, const FTSENT##bits **)))               \
	{                                                                                       \
		if ((options & ~FTS_OPTIONMASK) || !has_root_in_view(roots))                    \
			return NEXT(fts##bits##_open)(roots, options, compare);                 \
		return (FTS##bits *)open_tree(roots, options, (compare_entries *)compare);      \
	}                                                                                       \
	INTERPOSE(FTSENT##bits *, fts##bits##_read, (FTS##bits * fts))                          \
	{                                                                                       \
		return fts->fts_rfd == OURS ? (FTSENT##bits *)read_tree((struct tree *)fts)     \
					    : NEXT(fts##bits##_read)(fts);                      \
	}                                                                                       \
	INTERPOSE(FTSENT##bits *, fts##bits##_children, (FTS##bits * fts, int options))         \
	{                                                                                       \
		return fts->fts_rfd == OURS ? (FTSENT##bits *)list_children((struct tree *)fts) \
					    : NEXT(fts##bits##_children)(fts, options);         \
	}                                                                                       \
	INTERPOSE(int, fts##bits##_close, (FTS##bits * fts))                                    \
	{                                                                                       \
		return fts->fts_rfd == OURS ? close_tree((struct tree *)fts)                    \
					    : NEXT(fts##bits##_close)(fts);                     \
	}

INTERPOSE_FTS()
#ifdef __OFF_T_MATCHES_OFF64_T
INTERPOSE_FTS(64)
#endif
