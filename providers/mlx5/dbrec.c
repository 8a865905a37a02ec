// SPDX-License-Identifier: BSD-2-Clause
/*
 * Doorbell records. The kernel pins each page that has one, and searches those pages for every new
 * queue, so a context's records share pages. Each has a cache line, since threads write them.
 */
#include <stdlib.h>

#include "mlx5.h"

struct dbrec_page {
	struct list link; /* in the context's list while it has a free record */
	struct buffer buffer;
	pid_t pid;
	uint32_t free_count;
	uint16_t free[]; /* a stack of cache lines */
};

static uint32_t dbrecs_per_page(void)
{
	return getpagesize() / CACHE_LINE;
}

static int add_page(struct mlx5_context *context)
{
	const uint32_t count = dbrecs_per_page();
	struct dbrec_page *page = malloc(sizeof(*page) + count * sizeof(*page->free));
	int status;

	if (!page)
		return anyverbs_fail(ENOMEM, "out of memory");
	status = mlx5_buffer_alloc(context, &page->buffer, getpagesize());
	if (status) {
		free(page);
		return status;
	}
	page->pid = getpid();
	for (page->free_count = 0; page->free_count < count; page->free_count++)
		page->free[page->free_count] = count - 1 - page->free_count;
	list_append(&context->dbrec_pages, &page->link);
	return 0;
}

/* After a fork, the parent's pages are absent, or are copies of what the kernel has pinned. */
static struct dbrec_page *page_with_room(struct mlx5_context *context)
{
	struct dbrec_page *page;

	while ((page = list_first(&context->dbrec_pages, struct dbrec_page, link)) &&
	       page->pid != getpid())
		list_remove(&page->link);
	return page;
}

/* The record is zero. */
int mlx5_dbrec_alloc(struct mlx5_context *context, struct dbrec *dbrec)
{
	struct dbrec_page *page;
	int status;

	pthread_mutex_lock(&context->mutex);
	status = page_with_room(context) ? 0 : add_page(context);
	if (!status) {
		page = list_first(&context->dbrec_pages, struct dbrec_page, link);
		dbrec->page = page;
		dbrec->addr = page->buffer.base + page->free[--page->free_count] * CACHE_LINE;
		memset(dbrec->addr, 0, CACHE_LINE);
		if (!page->free_count)
			list_remove(&page->link);
	}
	pthread_mutex_unlock(&context->mutex);
	return status;
}

/* Harmless on one that was never allocated. */
void mlx5_dbrec_free(struct mlx5_context *context, const struct dbrec *dbrec)
{
	struct dbrec_page *page = dbrec->page;

	if (!page)
		return;
	pthread_mutex_lock(&context->mutex);
	page->free[page->free_count++] = ((uint8_t *)dbrec->addr - page->buffer.base) / CACHE_LINE;
	if (page->free_count == 1)
		list_append(&context->dbrec_pages, &page->link);
	if (page->free_count == dbrecs_per_page()) {
		list_remove(&page->link);
		mlx5_buffer_free(&page->buffer);
		free(page);
	}
	pthread_mutex_unlock(&context->mutex);
}
