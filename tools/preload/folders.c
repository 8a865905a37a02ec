// SPDX-License-Identifier: BSD-2-Clause
/*
 * The calls that list a folder. A stream is always one of libc's, so any function may be given it;
 * the view's names follow whatever it holds.
 */
#include "next.h"

#include <glob.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "view.h"

#define MAX_LISTINGS 256

struct listing {
	_Atomic(DIR *) stream; /* NULL in a free slot; only the stream's user touches the rest */
	bool real;	       /* the kernel has the folder too */
	bool incomplete;
	const char *path; /* while it is being filled */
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

static void add_entry(void *argument, const char *name, mode_t mode)
{
	struct listing *listing = argument;
	struct dirent64 *entry;

	/* A device of the kernel's that has this name is left alone. */
	if (listing->real && !syscall(SYS_faccessat, dirfd(listing->stream), name, F_OK))
		return;
	entry = reallocarray(listing->entries, listing->count + 1, sizeof(*entry));
	if (!entry) {
		listing->incomplete = true;
		return;
	}
	listing->entries = entry;
	entry += listing->count++;
	*entry = (struct dirent64){ .d_ino = view_inode(listing->path, name),
				    .d_reclen = sizeof(*entry),
				    .d_type = IFTODT(mode) };
	snprintf(entry->d_name, sizeof(entry->d_name), "%s", name);
}

/* Adds the names in @item to @stream. If it cannot, it closes the stream. */
static DIR *extend(DIR *stream, const struct item *item, bool real)
{
	struct listing *listing = NULL;
	int saved = errno, error = EMFILE;

	for (int i = 0; !listing && i < MAX_LISTINGS; i++)
		if (atomic_compare_exchange_strong(&listings[i].stream, &(DIR *){ NULL }, stream))
			listing = &listings[i];
	if (listing) {
		struct request names = { .visit = add_entry, .argument = listing };

		listings_open++;
		listing->real = real;
		listing->incomplete = false;
		listing->path = item->path;
		listing->count = listing->position = 0;
		listing->entries = NULL;
		if (!real) {
			add_entry(listing, ".", S_IFDIR);
			add_entry(listing, "..", S_IFDIR);
		}
		error = view_look(item->path, &names) || real ? 0 : errno;
		error = listing->incomplete ? ENOMEM : error;
		listing->path = NULL;
	}
	if (error)
		closedir(stream);
	errno = error ?: saved;
	return error ? NULL : stream;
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

/* Adds our devices to a folder of the kernel's. */
static DIR *extend_if_shared(DIR *stream, int folder, const char *path)
{
	struct item item;

	if (stream && !listing_of(stream) && view_shares(folder, path, &item) && !item.error &&
	    lists_devices(item.path))
		return extend(stream, &item, true);
	return stream;
}

INTERPOSE(DIR *, fdopendir, (int fd))
{
	DIR *stream = NEXT(fdopendir)(fd);
	struct item item;
	int ours, root;

	if (stream || !view_succeeds(fd, ".", 0, &item) || item.error)
		return extend_if_shared(stream, fd, ".");
	DISABLE_CANCELLATION();
	/* libc wants a true folder under this number, but only while it makes the stream. */
	ours = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (ours < 0)
		return NULL;
	root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (root >= 0) {
		dup3(root, fd, O_CLOEXEC);
		stream = NEXT(fdopendir)(fd);
		dup3(ours, fd, O_CLOEXEC);
		close_nocancel(root);
	}
	close_nocancel(ours);
	return stream ? extend(stream, &item, false) : NULL;
}

static DIR *open_folder(const struct item *item)
{
	DIR *stream = opendir("/");
	int fd = stream ? view_open(item, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd >= 0) {
		/* So that a path relative to dirfd() leads into the view. */
		dup3(fd, dirfd(stream), O_CLOEXEC);
		close_nocancel(fd);
		return extend(stream, item, false);
	}
	if (stream)
		closedir(stream);
	return NULL;
}

INTERPOSE(DIR *, opendir, (const char *path))
{
	DIR *stream =
		BY_PATH(AT_FDCWD, path, AT_READING, NULL, NEXT(opendir)(path), open_folder(&item));

	return extend_if_shared(stream, AT_FDCWD, path);
}

INTERPOSE(void, rewinddir, (DIR * stream))
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->position = 0;
	NEXT(rewinddir)(stream);
}

/* Past its first name of the view, a stream's position is the negative of their count, less 1. */
INTERPOSE(long, telldir, (DIR * stream))
{
	struct listing *listing = listing_of(stream);

	return listing && listing->position ? -(long)listing->position - 1 : NEXT(telldir)(stream);
}

INTERPOSE(void, seekdir, (DIR * stream, long position))
{
	struct listing *listing = listing_of(stream);

	if (!listing || position >= 0)
		NEXT(seekdir)(stream, position);
	while (listing && position < 0 && !listing->position && readdir64(stream))
		;
	if (listing)
		listing->position = position < 0 ? -(position + 1) : 0;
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

/* It finds the kernel's devices with scandirat(), under a lock that a list of ours would need. */
static bool is_scanned_by_libibverbs(const char *path)
{
	return !strcmp(path, CLASS_FOLDER) || !strcmp(path, LEND_VERBS_FOLDER);
}

#define SCANDIR_PARAMETERS(bits)                            \
	const char *path, struct dirent##bits ***result,    \
		int (*wanted)(const struct dirent##bits *), \
		int (*compare)(const struct dirent##bits **, const struct dirent##bits **)

/* Inside libc, scandir() and glob() reach folders by names that cannot be interposed. */
#define INTERPOSE_READERS(bits)                                                               \
	INTERPOSE(struct dirent##bits *, readdir##bits, (DIR * stream))                       \
	{                                                                                     \
		struct listing *listing = listing_of(stream);                                 \
		struct dirent##bits *entry = NULL;                                            \
                                                                                              \
		if (!listing || listing->real)                                                \
			entry = NEXT(readdir##bits)(stream);                                  \
		return entry || !listing ? entry : take_entry##bits(listing);                 \
	}                                                                                     \
                                                                                              \
	INTERPOSE(int, readdir##bits##_r,                                                     \
		  (DIR * stream, struct dirent##bits * entry, struct dirent##bits * *result)) \
	{                                                                                     \
		if (!listing_of(stream))                                                      \
			return NEXT(readdir##bits##_r)(stream, entry, result);                \
		*result = readdir##bits(stream);                                              \
		if (*result)                                                                  \
			*result = memcpy(entry, *result,                                      \
					 offsetof(struct dirent##bits, d_name) +              \
						 strlen((*result)->d_name) + 1);              \
		return 0;                                                                     \
	}                                                                                     \
                                                                                              \
	static int scan##bits(SCANDIR_PARAMETERS(bits))                                       \
	{                                                                                     \
		DIR *stream = opendir(path);                                                  \
		struct dirent##bits *entry;                                                   \
		void **list = NULL;                                                           \
		int count = 0;                                                                \
                                                                                              \
		if (!stream)                                                                  \
			return -1;                                                            \
		DISABLE_CANCELLATION();                                                       \
		while (count >= 0 && (entry = readdir##bits(stream)))                         \
			if (!wanted || wanted(entry))                                         \
				count = collect(&list, count, entry, entry->d_reclen);        \
		closedir(stream);                                                             \
		if (count > 0 && compare)                                                     \
			qsort(list, count, sizeof(*list), (comparison_fn_t)compare);          \
		*result = (struct dirent##bits **)list;                                       \
		return count;                                                                 \
	}                                                                                     \
                                                                                              \
	INTERPOSE(int, scandir##bits, (SCANDIR_PARAMETERS(bits)))                             \
	{                                                                                     \
		struct item item;                                                             \
                                                                                              \
		if (!view_shares(AT_FDCWD, path, &item))                                      \
			return NEXT(scandir##bits)(path, result, wanted, compare);            \
		return scan##bits(path, result, wanted, compare);                             \
	}                                                                                     \
                                                                                              \
	INTERPOSE(int, scandirat##bits, (int folder, SCANDIR_PARAMETERS(bits)))               \
	{                                                                                     \
		return BY_PATH(folder, path, 0, -1,                                           \
			       NEXT(scandirat##bits)(folder, path, result, wanted, compare),  \
			       is_scanned_by_libibverbs(path)                                 \
				       ? refuse(ENOENT)                                       \
				       : scan##bits(path, result, wanted, compare));          \
	}                                                                                     \
                                                                                              \
	static struct dirent##bits *read_for_glob##bits(void *stream)                         \
	{                                                                                     \
		return readdir##bits(stream);                                                 \
	}                                                                                     \
                                                                                              \
	INTERPOSE(int, glob##bits,                                                            \
		  (const char *pattern, int flags, int (*on_error)(const char *, int),        \
		   glob##bits##_t *found))                                                    \
	{                                                                                     \
		if (pattern && found && !(flags & GLOB_ALTDIRFUNC) &&                         \
		    view_is_near(AT_FDCWD, pattern)) {                                        \
			found->gl_opendir = open_for_glob;                                    \
			found->gl_readdir = read_for_glob##bits;                              \
			found->gl_closedir = close_for_glob;                                  \
			found->gl_stat = stat##bits;                                          \
			found->gl_lstat = lstat##bits;                                        \
			flags |= GLOB_ALTDIRFUNC;                                             \
		}                                                                             \
		return NEXT(glob##bits)(pattern, flags, on_error, found);                     \
	}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
INTERPOSE_READERS()
INTERPOSE_READERS(64)
