/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The system's buffers. A struct ibv_buf is opaque, so nothing in it says whose it is, and we list
 * them. A release without them gets plain pages, as one of our devices would.
 */
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "libibverbs/system/forward.h"

struct buffer {
	const struct ibv_buf *buf;
	struct ibv_buf facts; /* also the program's handle, for plain pages */
};

static struct system_verbs vendor;
static void *buffers; /* a tree, under state_lock */

static int compare(const void *a, const void *b)
{
	uintptr_t first = (uintptr_t)((const struct buffer *)a)->buf;
	uintptr_t second = (uintptr_t)((const struct buffer *)b)->buf;

	return (first > second) - (first < second);
}

static struct buffer *find_buffer(const struct ibv_buf *buf)
{
	const struct buffer key = { .buf = buf };
	struct buffer **node, *buffer;

	pthread_mutex_lock(&state_lock);
	node = tfind(&key, &buffers, compare);
	buffer = node ? *node : NULL;
	pthread_mutex_unlock(&state_lock);
	return buffer;
}

struct ibv_context *system_buf_context(const struct ibv_buf *buf)
{
	struct buffer *buffer = find_buffer(buf);

	return buffer ? buffer->facts.pd->context : NULL;
}

int system_buf_check(struct ibv_pd *pd, struct ibv_buf *buf, void *addr, size_t length)
{
	struct buffer *buffer = find_buffer(buf);
	int error = buffer ? mr_check_in_buf(pd, &buffer->facts, addr, length) : fail_null("buf");

	if (error)
		errno = -error;
	return error;
}

static void release(struct buffer *buffer)
{
	if (vendor.ibv_free_buf)
		vendor.ibv_free_buf((struct ibv_buf *)buffer->buf);
	else
		munmap(buffer->facts.addr, buffer->facts.size);
	free(buffer);
}

static void *alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **result)
{
	struct buffer *buffer = calloc(1, sizeof(*buffer));
	void *node;

	if (!buffer)
		return NULL;
	buffer->facts = (struct ibv_buf){ .pd = pd, .size = size };
	if (vendor.ibv_alloc_buf)
		buffer->facts.addr = vendor.ibv_alloc_buf(pd, size, result);
	else if (buf_map_plain_pages(&buffer->facts))
		buffer->facts.addr = NULL;
	else
		*result = &buffer->facts;
	if (!buffer->facts.addr) {
		free(buffer);
		return NULL;
	}
	buffer->buf = *result;
	pthread_mutex_lock(&state_lock);
	node = tsearch(buffer, &buffers, compare);
	pthread_mutex_unlock(&state_lock);
	if (node)
		return buffer->facts.addr;
	release(buffer);
	errno = ENOMEM;
	return NULL;
}

static void free_buf(struct ibv_buf *buf)
{
	struct buffer *buffer = find_buffer(buf);

	pthread_mutex_lock(&state_lock);
	tdelete(buffer, &buffers, compare);
	pthread_mutex_unlock(&state_lock);
	release(buffer);
}

static struct ibv_mr *reg_plain_pages(struct ibv_pd *pd, struct ibv_buf *buf, void *addr,
				      size_t length, int access)
{
	if (system_buf_check(pd, buf, addr, length))
		return NULL;
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

static int export_plain_pages(struct ibv_buf *buf)
{
	errno = -buf_fail_plain();
	return -1;
}

void buffer_install(struct system_verbs *verbs)
{
	vendor = *verbs;
	verbs->ibv_alloc_buf = alloc_buf;
	verbs->ibv_free_buf = free_buf;
	if (!vendor.ibv_alloc_buf) {
		verbs->ibv_reg_buf_mr = reg_plain_pages;
		verbs->ibv_export_buf_dmabuf_fd = export_plain_pages;
	}
}
