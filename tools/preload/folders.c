// SPDX-License-Identifier: BSD-2-Clause
/*
 * The calls that list a folder. A stream is always one of libc's, so any function may be given it;
 * the view's names follow whatever it holds. scandirat() is left alone on purpose: libibverbs
 * finds the kernel's devices with it, and must not find soft0 among them.
 */
#include "next.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "view.h"

#define MAX_LISTINGS 64

struct listing {
	_Atomic(DIR *) stream; /* NULL in a free slot; only the stream's user touches the rest */
	bool real;	       /* the kernel has the folder too */
	bool incomplete;
	size_t count;
	size_t position;
	struct dirent64 *entries;
	struct dirent narrow;
};

/* No lock, so that a fork() in another thread cannot leave one held. */
static struct listing listings[MAX_LISTINGS];
static atomic_int listings_open;

static struct listing *listing_of(DIR *stream)
{
	for (int i = 0; stream && listings_open && i < MAX_LISTINGS; i++)
		if (listings[i].stream == stream)
			return &listings[i];
	return NULL;
}

static void add_entry(void *argument, const char *path, const char *name, mode_t mode)
{
	struct listing *listing = argument;
	struct dirent64 *entry = reallocarray(listing->entries, listing->count + 1, sizeof(*entry));

	if (!entry) {
		listing->incomplete = true;
		return;
	}
	listing->entries = entry;
	entry += listing->count++;
	*entry = (struct dirent64){ .d_ino = view_inode(path, name),
				    .d_reclen = sizeof(*entry),
				    .d_type = IFTODT(mode) };
	snprintf(entry->d_name, sizeof(entry->d_name), "%s", name);
}

/* Adds the names in @item to @stream. If it cannot, it closes the stream. */
static DIR *extend(DIR *stream, struct item *item, bool real)
{
	struct listing *listing = NULL;

	for (int i = 0; !listing && i < MAX_LISTINGS; i++)
		if (atomic_compare_exchange_strong(&listings[i].stream, &(DIR *){ NULL }, stream))
			listing = &listings[i];
	if (listing) {
		listings_open++;
		listing->real = real;
		listing->incomplete = false;
		listing->count = listing->position = 0;
		listing->entries = NULL;
		if (!real) {
			add_entry(listing, item->path, ".", S_IFDIR);
			add_entry(listing, item->path, "..", S_IFDIR);
		}
		item->visit = add_entry;
		item->argument = listing;
		view_look(item);
		if (!listing->incomplete)
			return stream;
	}
	closedir(stream);
	errno = listing ? ENOMEM : EMFILE;
	return NULL;
}

INTERPOSE(int, closedir, (DIR * stream))
{
	struct listing *listing = listing_of(stream);

	if (listing) {
		free(listing->entries);
		listings_open--;
		listing->stream = NULL;
	}
	return NEXT(closedir)(stream);
}

INTERPOSE(DIR *, fdopendir, (int fd))
{
	DIR *stream = NEXT(fdopendir)(fd);
	struct item item;
	int ours, root;

	if (stream || errno != ENOTDIR || !view_claims(fd, ".", &item) || view_look(&item) ||
	    !S_ISDIR(item.mode))
		return stream;
	/* libc wants a true folder under this number, but only while it makes the stream. */
	ours = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (ours < 0)
		return NULL;
	root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (root >= 0) {
		dup3(root, fd, O_CLOEXEC);
		stream = NEXT(fdopendir)(fd);
		dup3(ours, fd, O_CLOEXEC);
		close(root);
	}
	close(ours);
	return stream ? extend(stream, &item, false) : NULL;
}

INTERPOSE(DIR *, opendir, (const char *path))
{
	DIR *stream = NEXT(opendir)(path);
	struct item item;
	int fd;

	if ((!stream && errno != ENOENT) || !view_claims(AT_FDCWD, path, &item))
		return stream;
	if (stream)
		return extend(stream, &item, true);
	stream = NEXT(opendir)("/");
	fd = stream ? view_open(&item, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	if (fd >= 0) {
		/* So that a path relative to dirfd() leads into the view. */
		dup3(fd, dirfd(stream), O_CLOEXEC);
		close(fd);
		return extend(stream, &item, false);
	}
	if (stream)
		closedir(stream);
	return NULL;
}

INTERPOSE(void, rewinddir, (DIR * stream))
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->position = 0;
	NEXT(rewinddir)(stream);
}

static struct dirent64 *take_entry64(struct listing *listing)
{
	return listing->position < listing->count ? &listing->entries[listing->position++] : NULL;
}

static struct dirent *take_entry(struct listing *listing)
{
	struct dirent64 *wide = take_entry64(listing);

	if (!wide)
		return NULL;
	listing->narrow = (struct dirent){ .d_ino = wide->d_ino,
					   .d_reclen = sizeof(listing->narrow),
					   .d_type = wide->d_type };
	memcpy(listing->narrow.d_name, wide->d_name, sizeof(wide->d_name));
	return &listing->narrow;
}

static void *open_for_glob(const char *path)
{
	return opendir(path);
}

static void close_for_glob(void *stream)
{
	closedir(stream);
}

/* Appends a copy of @entry to the @count in *@list. Returns the new count, or frees all for -1. */
static int collect(void ***list, int count, const void *entry, size_t size)
{
	void *copy = malloc(size);
	void **grown = copy ? reallocarray(*list, count + 1, sizeof(*grown)) : NULL;

	if (grown) {
		grown[count] = memcpy(copy, entry, size);
		*list = grown;
		return count + 1;
	}
	free(copy);
	while (count--)
		free((*list)[count]);
	free(*list);
	*list = NULL;
	return -1;
}

/* Inside libc, scandir() and glob() reach folders by names that cannot be interposed. */
#define INTERPOSE_READERS(bits)                                                                 \
	INTERPOSE(struct dirent##bits *, readdir##bits, (DIR * stream))                         \
	{                                                                                       \
		struct listing *listing = listing_of(stream);                                   \
		struct dirent##bits *entry = NULL;                                              \
                                                                                                \
		if (!listing || listing->real)                                                  \
			entry = NEXT(readdir##bits)(stream);                                    \
		return entry || !listing ? entry : take_entry##bits(listing);                   \
	}                                                                                       \
                                                                                                \
	INTERPOSE(int, scandir##bits,                                                           \
		  (const char *path, struct dirent##bits ***result,                             \
		   int (*wanted)(const struct dirent##bits *),                                  \
		   int (*compare)(const struct dirent##bits **, const struct dirent##bits **))) \
	{                                                                                       \
		struct dirent##bits *entry;                                                     \
		struct item item;                                                               \
		void **list = NULL;                                                             \
		int count = 0;                                                                  \
		DIR *stream;                                                                    \
                                                                                                \
		if (!view_claims(AT_FDCWD, path, &item))                                        \
			return NEXT(scandir##bits)(path, result, wanted, compare);              \
		stream = opendir(path);                                                         \
		if (!stream)                                                                    \
			return -1;                                                              \
		while (count >= 0 && (entry = readdir##bits(stream)))                           \
			if (!wanted || wanted(entry))                                           \
				count = collect(&list, count, entry, entry->d_reclen);          \
		closedir(stream);                                                               \
		if (count > 0 && compare)                                                       \
			qsort(list, count, sizeof(*list), (comparison_fn_t)compare);            \
		*result = (struct dirent##bits **)list;                                         \
		return count;                                                                   \
	}                                                                                       \
                                                                                                \
	static struct dirent##bits *read_for_glob##bits(void *stream)                           \
	{                                                                                       \
		return readdir##bits(stream);                                                   \
	}                                                                                       \
                                                                                                \
	INTERPOSE(int, glob##bits,                                                              \
		  (const char *pattern, int flags, int (*on_error)(const char *, int),          \
		   glob##bits##_t *found))                                                      \
	{                                                                                       \
		if (!(flags & GLOB_ALTDIRFUNC) && strstr(pattern, "/infiniband/")) {            \
			found->gl_opendir = open_for_glob;                                      \
			found->gl_readdir = read_for_glob##bits;                                \
			found->gl_closedir = close_for_glob;                                    \
			found->gl_stat = stat##bits;                                            \
			found->gl_lstat = lstat##bits;                                          \
			flags |= GLOB_ALTDIRFUNC;                                               \
		}                                                                               \
		return NEXT(glob##bits)(pattern, flags, on_error, found);                       \
	}

INTERPOSE_READERS()
INTERPOSE_READERS(64)
