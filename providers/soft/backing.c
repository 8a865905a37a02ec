// SPDX-License-Identifier: BSD-2-Clause
/* What lies behind registered memory, and memory that we allocate so that peers can map it. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "providers/soft/soft.h"

/* Each takes one of the program's descriptors. */
#define MAX_BACKINGS 128

/* The kernel's struct procmap_query, of Linux 6.11. */
struct area {
	uint64_t size;
	uint64_t query_flags;
	uint64_t query_address;
	uint64_t start;
	uint64_t end;
	uint64_t flags;
	uint64_t page_size;
	uint64_t offset;
	uint64_t inode;
	uint32_t major;
	uint32_t minor;
	uint32_t name_size;
	uint32_t build_id_size;
	uint64_t name_address;
	uint64_t build_id_address;
};

#define QUERY_AREA _IOWR('f', 17, struct area)

enum area_flags {
	AREA_READ = 1,
	AREA_WRITE = 2,
	AREA_SHARED = 8
};

/* For older kernels. Lines are "start-end rwxs offset major:minor inode ...", ascending. */
static bool parse_area(FILE *maps, uintptr_t address, struct area *area)
{
	size_t capacity = 0;
	char *line = NULL;
	bool found = false;

	while (!found && getline(&line, &capacity, maps) > 0) {
		char *rest;

		area->start = strtoull(line, &rest, 16);
		area->end = strtoull(rest + 1, &rest, 16);
		found = area->end > address;
		area->flags = (rest[1] == 'r' ? AREA_READ : 0) | (rest[2] == 'w' ? AREA_WRITE : 0) |
			      (rest[4] == 's' ? AREA_SHARED : 0);
		area->offset = strtoull(rest + 5, &rest, 16);
		area->major = strtoul(rest, &rest, 16);
		area->minor = strtoul(rest + 1, &rest, 16);
		area->inode = strtoull(rest, NULL, 10);
	}
	free(line);
	return found && area->start <= address;
}

static bool find_area(FILE *maps, uintptr_t address, struct area *area)
{
	*area = (struct area){ .size = sizeof(*area), .query_address = address };
	if (!ioctl(fileno(maps), QUERY_AREA, area))
		return true;
	return errno != ENOENT && parse_area(maps, address, area);
}

/* An O_PATH descriptor, since closing any other would drop the program's locks on the file. */
static int open_if_behind(int folder, const char *path, const struct area *area)
{
	int fd = openat(folder, path, O_PATH | O_CLOEXEC);
	struct stat status;

	if (fd < 0 ||
	    (!fstat(fd, &status) && S_ISREG(status.st_mode) && status.st_ino == area->inode &&
	     status.st_dev == makedev(area->major, area->minor)))
		return fd;
	close(fd);
	return -1;
}

/* By its name, or else among the process's descriptors, where a memfd is. */
static int open_area(const struct area *area)
{
	char link[64], name[PATH_MAX];
	const struct dirent *entry;
	ssize_t length;
	DIR *folder;
	int fd = -1;

	snprintf(link, sizeof(link), "/proc/self/map_files/%llx-%llx",
		 (unsigned long long)area->start, (unsigned long long)area->end);
	length = readlink(link, name, sizeof(name) - 1);
	name[max(length, 0)] = '\0';
	if (length > 0)
		fd = open_if_behind(AT_FDCWD, name, area);
	/* Anonymous shared memory has no descriptor anywhere. */
	folder = fd < 0 && strncmp(name, "/dev/zero", 9) != 0 ? opendir("/proc/self/fd") : NULL;
	if (!folder)
		return fd;
	while (fd < 0 && (entry = readdir(folder)))
		fd = open_if_behind(dirfd(folder), entry->d_name, area);
	closedir(folder);
	return fd;
}

/* Pages of a file that lie past its end cannot be touched, though they are mapped. */
static bool is_past_the_end(uintptr_t last_byte)
{
	char byte;
	struct iovec here = { &byte, 1 }, there = { (void *)last_byte, 1 };

	return process_vm_readv(getpid(), &here, 1, &there, 1, 0) < 0 && errno == EFAULT;
}

int range_inspect(const void *address, size_t length, bool write, bool share,
		  struct mapping_info *info)
{
	uint64_t needed = AREA_READ | (write ? AREA_WRITE : 0);
	uintptr_t start = (uintptr_t)address, end = start + length;
	FILE *maps = length ? fopen("/proc/self/maps", "re") : NULL;
	struct area area;
	int error = 0;

	info->fd = -1;
	if (!maps)
		return 0;
	for (uintptr_t next = start; next < end && !error; next = area.end) {
		if (!find_area(maps, next, &area) || (area.flags & needed) != needed) {
			error = -EFAULT;
		} else if (area.inode && is_past_the_end(min(end, area.end) - 1)) {
			error = anyverbs_fail(
				EFAULT, "address %p is mapped, but lies past the end of its file",
				(void *)(uintptr_t)(min(end, area.end) - 1));
		} else if (share && area.flags & AREA_SHARED && next == start && end <= area.end) {
			info->fd = open_area(&area);
			info->offset = area.offset + (start - area.start);
		}
	}
	fclose(maps);
	return end < start ? -EFAULT : error;
}

struct backing *backing_get(struct node *node, int fd)
{
	struct backing *backing;
	struct stat status;
	int count = 0;

	if (fstat(fd, &status)) {
		close(fd);
		return NULL;
	}
	list_for_each(backing, &node->files, member) {
		if (backing->device == status.st_dev && backing->inode == status.st_ino) {
			close(fd);
			backing->users++;
			return backing;
		}
		count++;
	}
	backing = count < MAX_BACKINGS ? malloc(sizeof(*backing)) : NULL;
	if (!backing) {
		close(fd);
		return NULL;
	}
	*backing = (struct backing){
		.fd = fd, .users = 1, .device = status.st_dev, .inode = status.st_ino
	};
	list_append(&node->files, &backing->member);
	return backing;
}

void backing_put(struct node *node, struct backing *backing)
{
	if (--backing->users)
		return;
	list_remove(&backing->member);
	close(backing->fd);
	free(backing);
}

static int block_allocate(struct block *block, const char *name, size_t size)
{
	block->size = align_up(size, sysconf(_SC_PAGESIZE));
	block->fd = shared_file(name, block->size);
	if (block->fd < 0)
		return fail_system("make shared memory");
	block->address = mmap(NULL, block->size, PROT_READ | PROT_WRITE, MAP_SHARED, block->fd, 0);
	if (block->address != MAP_FAILED)
		return 0;
	close(block->fd);
	return anyverbs_fail(ENOMEM, "no room to map %zu bytes", size);
}

static int block_free(struct block *block)
{
	munmap(block->address, block->size);
	close(block->fd);
	return 0;
}

static int block_export(const struct block *block)
{
	int fd = fcntl(block->fd, F_DUPFD_CLOEXEC, 0);

	return fd < 0 ? fail_system("make a descriptor") : fd;
}

int dm_allocate(struct ibv_dm *ibv, const struct ibv_alloc_dm_attr *attr)
{
	struct node *node = to_node(ibv->context);
	struct seat *seat = node_enter(node);
	int error = anyverbs_check_limit("log_align_req", attr->log_align_req, 12);

	if (!error && attr->length > MAX_DEVICE_MEMORY - node->device_memory)
		error = anyverbs_fail(
			ENOMEM, "length is %zu, but %llu bytes of max_dm_size are left",
			attr->length,
			(unsigned long long)(MAX_DEVICE_MEMORY - node->device_memory));
	error = error ?: block_allocate(&((struct dm *)ibv)->block, "anyverbs-dm", attr->length);
	if (!error)
		node->device_memory += attr->length;
	node_leave(node, seat);
	return error;
}

int dm_free(struct ibv_dm *ibv)
{
	struct node *node = to_node(ibv->context);
	struct seat *seat = node_enter(node);
	struct dm *dm = (struct dm *)ibv;

	node->device_memory -= dm->base.length;
	node_leave(node, seat);
	return block_free(&dm->block);
}

/* Cards copy whole words, so a program that works here must too. */
static int check_words(uint64_t offset, size_t length)
{
	if ((offset | length) % 4)
		return anyverbs_fail(
			EINVAL, "dm_offset is %llu and length %zu, but both must be multiples of 4",
			(unsigned long long)offset, length);
	return 0;
}

int dm_write(struct ibv_dm *dm, uint64_t offset, const void *source, size_t length)
{
	int error = check_words(offset, length);

	if (!error && length)
		memcpy((char *)((struct dm *)dm)->block.address + offset, source, length);
	return error;
}

int dm_read(struct ibv_dm *dm, uint64_t offset, void *target, size_t length)
{
	int error = check_words(offset, length);

	if (!error && length)
		memcpy(target, (char *)((struct dm *)dm)->block.address + offset, length);
	return error;
}

int dm_export(struct ibv_dm *dm)
{
	return block_export(&((struct dm *)dm)->block);
}

int buf_allocate(struct ibv_buf *ibv)
{
	struct block *block = &((struct buf *)ibv)->block;
	int error = block_allocate(block, "anyverbs-buf", ibv->size);

	ibv->addr = error ? NULL : block->address;
	return error;
}

int buf_free(struct ibv_buf *buf)
{
	return block_free(&((struct buf *)buf)->block);
}

int buf_export(struct ibv_buf *buf)
{
	return block_export(&((struct buf *)buf)->block);
}
