// SPDX-License-Identifier: BSD-2-Clause
/* Device memory and ibv_alloc_buf(): memory that we allocate so that peers can map it. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "providers/soft/os/memfd.h"
#include "providers/soft/os/peer_file.h"
#include "providers/soft/verbs/verbs.h"
#include "util/descriptor.h"

static int block_allocate(struct ibv_context *context, struct shared_block *block, const char *name,
			  size_t size)
{
	block->size = align_up(size, sysconf(_SC_PAGESIZE));
	block->fd = memfd_sealed(name, block->size);
	if (block->fd < 0)
		return hca_fail(to_hca(context), "make shared memory");
	block->address = mmap(NULL, block->size, PROT_READ | PROT_WRITE, MAP_SHARED, block->fd, 0);
	if (block->address != MAP_FAILED)
		return 0;
	fd_close(block->fd);
	return anyverbs_fail(ENOMEM, "no room to map %zu bytes", size);
}

static int block_free(struct ibv_context *context, struct shared_block *block)
{
	munmap(block->address, block->size);
	/* The program may have locked the file through a descriptor that was exported. */
	hca_lock(to_hca(context));
	fd_disown(block->fd);
	if (fd_is_ours(block->fd))
		peer_file_close(block->fd);
	hca_unlock(to_hca(context));
	return 0;
}

static int block_export(struct ibv_context *context, const struct shared_block *block)
{
	int fd = fcntl(fd_checked(block->fd), F_DUPFD_CLOEXEC, 0);

	return fd < 0 ? hca_fail(to_hca(context), "make a descriptor") : fd;
}

int soft_alloc_dm(struct ibv_dm *ibv, const struct ibv_alloc_dm_attr *attr)
{
	struct hca *hca = to_hca(ibv->context);
	int error = anyverbs_check_limit("log_align_req", attr->log_align_req, 12);
	uint64_t left;

	hca_lock(hca);
	left = hca->profile->device.max_dm_size - context_of(hca)->device_memory;
	if (!error && attr->length > left)
		error = anyverbs_fail(ENOMEM,
				      "length is %zu, but %llu bytes of max_dm_size are left",
				      attr->length, (unsigned long long)left);
	error = error
			?: block_allocate(ibv->context, &((struct dm *)ibv)->block, "anyverbs-dm",
					  attr->length);
	if (!error)
		context_of(hca)->device_memory += attr->length;
	hca_unlock(hca);
	return error;
}

int soft_free_dm(struct ibv_dm *ibv)
{
	struct hca *hca = to_hca(ibv->context);
	struct dm *dm = (struct dm *)ibv;

	hca_lock(hca);
	context_of(hca)->device_memory -= dm->base.length;
	hca_unlock(hca);
	return block_free(ibv->context, &dm->block);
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

int soft_copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *source, size_t length)
{
	int error = check_words(offset, length);

	if (!error && length)
		memcpy((char *)((struct dm *)dm)->block.address + offset, source, length);
	return error;
}

int soft_copy_from_dm(struct ibv_dm *dm, uint64_t offset, void *target, size_t length)
{
	int error = check_words(offset, length);

	if (!error && length)
		memcpy(target, (char *)((struct dm *)dm)->block.address + offset, length);
	return error;
}

int soft_export_dm(struct ibv_dm *dm)
{
	return block_export(dm->context, &((struct dm *)dm)->block);
}

int soft_alloc_buf(struct ibv_buf *ibv)
{
	struct shared_block *block = &((struct buf *)ibv)->block;
	int error = block_allocate(ibv->pd->context, block, "anyverbs-buf", ibv->size);

	ibv->addr = error ? NULL : block->address;
	return error;
}

int soft_free_buf(struct ibv_buf *buf)
{
	return block_free(buf->pd->context, &((struct buf *)buf)->block);
}

int soft_export_buf(struct ibv_buf *buf)
{
	return block_export(buf->pd->context, &((struct buf *)buf)->block);
}
