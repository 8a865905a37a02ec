/* SPDX-License-Identifier: BSD-2-Clause */
/* The view: the files that the kernel would show for soft0, if soft0 were the kernel's. */
#ifndef PRELOAD_VIEW_H
#define PRELOAD_VIEW_H

#include <dirent.h>
#include <stdbool.h>
#include <sys/stat.h>

#define DEVICE_NAME "soft0"
#define CLASS_FOLDER "/sys/class/infiniband"
#define NODE_FOLDER "/dev/infiniband"
#define DEVICE_FOLDER CLASS_FOLDER "/" DEVICE_NAME

/* To the kernel, a descriptor of one of our folders is an unlinked file with this odd mode. */
#define FOLDER_MARK (S_IFREG | S_ISVTX | 0555)

/* One path of the view, as it is now. */
struct item {
	char path[200];
	mode_t mode; /* 0 if there is no such path */
	/* A file's contents. An empty file is one that the kernel would refuse to read. */
	char text[80];
	/* Called for each name in a folder, if set. */
	void (*visit)(void *argument, const char *path, const char *name, mode_t mode);
	void *argument;
	char last_name[64];
};

/*
 * Whether @path, seen from the descriptor @folder, is the view's to answer for. If so, @item has
 * it in its plain form. Keeps errno.
 */
bool view_claims(int folder, const char *path, struct item *item);
/* Fills in a claimed @item. Returns 0, or -1 with errno set. */
int view_look(struct item *item);
/* Opens a claimed @item, as open() does. */
int view_open(struct item *item, int flags);
ino_t view_inode(const char *path, const char *name);

/* Tells @item of a path that exists. A folder's paths must come one after another. */
void view_offer(struct item *item, const char *path, mode_t mode, const char *text);
/* Offers everything below DEVICE_FOLDER. */
void device_describe(struct item *item);

#endif
