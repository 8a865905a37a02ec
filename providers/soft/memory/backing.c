// SPDX-License-Identifier: BSD-2-Clause
#include <sys/stat.h>

#include "providers/soft/memory/keys.h"
#include "providers/soft/memory/remap.h"
#include "util/descriptor.h"

/* The one of @inode, or else a free one, or NULL. Every memfd is of one file system. */
static struct backing *backing_find(struct backing *backings, uint64_t inode)
{
	struct backing *vacant = NULL;

	for (int i = MAX_PROGRAM_FILES; i--;) {
		if (!backings[i].users)
			vacant = &backings[i];
		else if (backings[i].inode == inode)
			return &backings[i];
	}
	return vacant;
}

/* @content counts only for the first user. */
static struct backing *backing_use(struct hca *hca, struct backing *backing,
				   const struct shared_file *content, uint64_t device,
				   struct key *key)
{
	struct shared_file *file = &hca->directory->files[backing - hca->keys->backings];

	if (!backing->users++) {
		backing->fd = file->fd = content->fd;
		backing->device = device;
		backing->inode = file->inode = content->inode;
		file->offset = content->offset;
		file->size = content->size;
		atomic_store(&file->serial, ++hca->keys->last_file_serial);
	}
	key->file = backing - hca->keys->backings;
	key->file_serial = atomic_load(&file->serial);
	return backing;
}

struct backing *backing_get(struct hca *hca, int fd, struct key *key)
{
	struct key_table *table = hca->keys;
	struct stat status;
	struct backing *backing =
		fstat(fd, &status) ? NULL : backing_find(table->backings, status.st_ino);

	if (!backing || backing->users)
		close_nocancel(fd);
	else
		fd = fd_own(fd);
	if (!backing || fd < 0)
		return NULL;
	return backing_use(hca, backing, &(struct shared_file){ .inode = status.st_ino, .fd = fd },
			   status.st_dev, key);
}

struct backing *backing_get_moved(struct hca *hca, const struct registration *registration,
				  struct key *key)
{
	const struct moved_range *range = registration->moved;
	const struct shared_file content = {
		.inode = range->inode, .offset = range->offset, .size = range->size, .fd = -1
	};

	/* For bytes before the range this wraps, so that peers find them outside their mapping. */
	key->file_offset = key->host - range->start;
	return backing_use(hca, &hca->keys->backings[MAX_PROGRAM_FILES + registration->slot],
			   &content, range->device, key);
}

bool backing_put(struct hca *hca, struct backing *backing)
{
	if (--backing->users)
		return false;
	atomic_store(&hca->directory->files[backing - hca->keys->backings].serial, 0);
	fd_close_path(backing->fd, backing->device, backing->inode);
	return true;
}
