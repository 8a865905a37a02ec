// SPDX-License-Identifier: BSD-2-Clause
/* The calls that open a file, and those that go back to its start. */
#include "next.h"

#include "view.h"

static int path_flags(int flags)
{
	return (flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0) |
	       (flags & (O_ACCMODE | O_PATH | O_NOFOLLOW) ? 0 : AT_READING);
}

#define OPEN(folder, call) \
	view_note_open(    \
		BY_PATH(folder, path, path_flags(flags), -1, call, view_open(&item, flags)), path)

#define MODE_AFTER(flags)                                                \
	({                                                               \
		mode_t given = 0;                                        \
		va_list arguments;                                       \
		va_start(arguments, flags);                              \
		if ((flags)&O_CREAT || ((flags)&O_TMPFILE) == O_TMPFILE) \
			given = va_arg(arguments, mode_t);               \
		va_end(arguments);                                       \
		given;                                                   \
	})

static int stream_flags(const char *how)
{
	return (how[0] != 'r' || strchr(how, '+') ? O_RDWR : O_RDONLY) |
	       (strchr(how, 'e') ? O_CLOEXEC : 0);
}

static FILE *open_stream(const struct item *item, const char *how)
{
	int fd = view_open(item, stream_flags(how));
	FILE *stream = fd < 0 ? NULL : fdopen(fd, how);

	if (fd >= 0 && !stream)
		close_nocancel(fd);
	return stream;
}

/* A failure closes the stream, so here libc cannot be tried first. */
static FILE *reopen_stream(__typeof__(freopen) *reopen, const char *path, const char *how,
			   FILE *stream)
{
	struct item item;
	char link[40];
	int fd;

	if (!path || !view_shares(AT_FDCWD, path, &item) || item.error)
		return reopen(path, how, stream);
	DISABLE_CANCELLATION();
	fd = item.mode ? view_open(&item, stream_flags(how) | O_CLOEXEC) : -1;
	if (fd < 0)
		return reopen(item.path, how, stream);
	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
	stream = reopen(link, how, stream);
	close_nocancel(fd);
	return stream;
}

/* The kernel works an attribute out anew for each read from its start. */
static void note_position(int fd, off64_t offset, int whence)
{
	if (!offset && whence == SEEK_SET)
		view_refresh(fd);
}

static void note_stream_position(FILE *stream, off64_t offset, int whence)
{
	int saved = errno;

	note_position(fileno(stream), offset, whence);
	errno = saved;
}

/* The names with _2 and _chk are what _FORTIFY_SOURCE makes of the others. */
#define INTERPOSE_FILES(bits)                                                                      \
	INTERPOSE(int, open##bits, (const char *path, int flags, ...))                             \
	{                                                                                          \
		mode_t mode = MODE_AFTER(flags);                                                   \
                                                                                                   \
		return OPEN(AT_FDCWD, NEXT(open##bits)(path, flags, mode));                        \
	}                                                                                          \
	INTERPOSE(int, openat##bits, (int folder, const char *path, int flags, ...))               \
	{                                                                                          \
		mode_t mode = MODE_AFTER(flags);                                                   \
                                                                                                   \
		return OPEN(folder, NEXT(openat##bits)(folder, path, flags, mode));                \
	}                                                                                          \
	INTERPOSE(int, __open##bits##_2, (const char *path, int flags))                            \
	{                                                                                          \
		return OPEN(AT_FDCWD, NEXT(__open##bits##_2)(path, flags));                        \
	}                                                                                          \
	INTERPOSE(int, __openat##bits##_2, (int folder, const char *path, int flags))              \
	{                                                                                          \
		return OPEN(folder, NEXT(__openat##bits##_2)(folder, path, flags));                \
	}                                                                                          \
	INTERPOSE(FILE *, fopen##bits, (const char *path, const char *how))                        \
	{                                                                                          \
		return BY_PATH(AT_FDCWD, path, path_flags(stream_flags(how)), NULL,                \
			       NEXT(fopen##bits)(path, how), open_stream(&item, how));             \
	}                                                                                          \
	INTERPOSE(FILE *, freopen##bits, (const char *path, const char *how, FILE *stream))        \
	{                                                                                          \
		return reopen_stream(NEXT(freopen##bits), path, how, stream);                      \
	}                                                                                          \
	INTERPOSE(off##bits##_t, lseek##bits, (int fd, off##bits##_t offset, int whence))          \
	{                                                                                          \
		note_position(fd, offset, whence);                                                 \
		return NEXT(lseek##bits)(fd, offset, whence);                                      \
	}                                                                                          \
	INTERPOSE(ssize_t, pread##bits, (int fd, void *buffer, size_t size, off##bits##_t offset)) \
	{                                                                                          \
		note_position(fd, offset, SEEK_SET);                                               \
		return NEXT(pread##bits)(fd, buffer, size, offset);                                \
	}                                                                                          \
	INTERPOSE(ssize_t, __pread##bits##_chk,                                                    \
		  (int fd, void *buffer, size_t size, off##bits##_t offset, size_t room))          \
	{                                                                                          \
		note_position(fd, offset, SEEK_SET);                                               \
		return NEXT(__pread##bits##_chk)(fd, buffer, size, offset, room);                  \
	}                                                                                          \
	INTERPOSE(int, fseeko##bits, (FILE * stream, off##bits##_t offset, int whence))            \
	{                                                                                          \
		note_stream_position(stream, offset, whence);                                      \
		return NEXT(fseeko##bits)(stream, offset, whence);                                 \
	}

INTERPOSE_FILES()
INTERPOSE_FILES(64)

INTERPOSE(int, fseek, (FILE * stream, long offset, int whence))
{
	note_stream_position(stream, offset, whence);
	return NEXT(fseek)(stream, offset, whence);
}

INTERPOSE(void, rewind, (FILE * stream))
{
	note_stream_position(stream, 0, SEEK_SET);
	NEXT(rewind)(stream);
}
