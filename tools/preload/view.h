/* SPDX-License-Identifier: BSD-2-Clause */
/* The view: the files that the kernel would show for software and borrowed devices. */
#ifndef PRELOAD_VIEW_H
#define PRELOAD_VIEW_H

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "util/lend_client.h"

#define CLASS_FOLDER LEND_CLASS_FOLDER
#define NODE_FOLDER LEND_NODE_FOLDER

/* What sysfs gives as the size of every attribute. */
#define ATTRIBUTE_SIZE 4096

/*
 * The kernel keeps our place for us, through dup() and exec(): a descriptor is a memfd, and a
 * working directory a deleted folder. The name of each has this tag, and then the view's path.
 */
#define NAME_TAG "anyverbs-view:"
/* The mode of such a memfd, which tells it from nearly all other files at no system call. */
#define MEMFD_MODE (S_IFREG | S_ISVTX | 0444)

/* Below /sys/devices, this stands for the bus that software devices are on. */
#define BUS_NAME "virtual/anyverbs"

/* Where a path leads. */
struct item {
	char path[512]; /* absolute, and through no link */
	int error;	/* why it leads nowhere, or 0 */
	mode_t mode;	/* 0 if the path is the kernel's */
};

/* What is wanted of an item besides its mode. */
struct request {
	/*
	 * If set, gets a link's target or a file's contents. An empty file is one that the kernel
	 * would refuse to read.
	 */
	char *text; /* of ATTRIBUTE_SIZE */
	size_t size;
	/* If set, is called for each name in a folder. */
	void (*visit)(void *argument, const char *name, mode_t mode);
	void *argument;
	bool passing; /* the path goes on below the item */
};

static inline void restore_cancellation(const int *state)
{
	pthread_setcancelstate(*state, NULL);
}

/* Until the end of the block. */
#define DISABLE_CANCELLATION()                                           \
	__attribute__((cleanup(restore_cancellation))) int cancel_state; \
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state)

static inline int refuse(int error)
{
	errno = error;
	return -1;
}

/* Whether the kernel may have this folder too, with its own devices in it. */
static inline bool lists_devices(const char *path)
{
	return !strcmp(path, CLASS_FOLDER) || !strcmp(path, NODE_FOLDER);
}

/* path.c. All keep errno. @folder and @flags are as for fstatat(). */

/* Among @flags: the caller will only read the item, so the lender's answer beats the kernel's. */
#define AT_READING 0x40000000

/* Fills in @item, and returns whether the way to it lies through the view. */
bool view_resolve(int folder, const char *path, int flags, struct item *item);
/* The same, but at no system call for nearly all other paths: before libc, and after it failed. */
bool view_precedes(int folder, const char *path, int flags, struct item *item);
bool view_succeeds(int folder, const char *path, int flags, struct item *item);
/* Whether a path may be ours, by its looks. */
bool view_is_near(int folder, const char *path);
/* As view_resolve(), and true also for a folder of the kernel's to which the view adds names. */
bool view_shares(int folder, const char *path, struct item *item);
/* Returns @fd. */
int view_note_open(int fd, const char *path);
void view_note_chdir(void);

/*
 * The result of libc's @call, which gives @failure if it fails; or of @answer, which may use
 * "item", for a path of the view. What exists is never hidden, but for AT_READING. The call is
 * made again with another @path if that only passes through the view.
 */
#define BY_PATH(folder, path, flags, failure, call, answer)              \
	({                                                               \
		__typeof__(call) result_ = failure;                      \
		int errno_ = errno;                                      \
		struct item item;                                        \
                                                                         \
		if (view_precedes(folder, path, flags, &item) ||         \
		    ((result_ = (call)) == (failure) &&                  \
		     view_succeeds(folder, path, flags, &item))) {       \
			__typeof__(path) given_ = path;                  \
                                                                         \
			errno = item.error ?: errno_;                    \
			(path) = item.path;                              \
			if (!item.error)                                 \
				result_ = item.mode ? (answer) : (call); \
			(path) = given_;                                 \
		}                                                        \
		result_;                                                 \
	})

/* view.c */

/* Returns the mode of what the view has at a resolved @path, or 0 with errno set. */
mode_t view_look(const char *path, struct request *request);
/* As open() does. */
int view_open(const struct item *item, int flags);
/* Gives @fd today's contents, if it is an attribute of the view. Keeps errno. */
void view_refresh(int fd);
ino_t view_inode(const char *path, const char *name);

/* Each source answers as view_look() does. */

/* tree.c */
mode_t soft_look(const char *path, struct request *request);
/* borrowed.c */
mode_t borrowed_look(const char *path, struct request *request);

#endif
