// SPDX-License-Identifier: BSD-2-Clause
/*
 * Maps the card's clock and UAR pages, and keeps track of the BlueFlame registers on them.
 *
 * The kernel chooses a static register for each QP: one to itself while those last, and after that
 * one that it shares. A thread domain's QPs must need no lock, so each domain gets a dynamic
 * register, which is ours to choose.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "mlx5.h"

/* The low-latency ones, each for one QP, are the last of the static ones. */
#define STATIC_BFREGS 16
#define LOW_LATENCY_BFREGS 4
#define MAX_DYNAMIC_BFREGS 256U

#define MMAP_COMMAND_SHIFT 8

void mlx5_request_bfregs(struct mlx5_ib_alloc_ucontext_req_v2 *request)
{
	request->total_num_bfregs = STATIC_BFREGS;
	request->num_low_latency_bfregs = LOW_LATENCY_BFREGS;
	request->lib_caps = MLX5_LIB_CAP_4K_UAR;
}

/* Pages above 4 KiB hold several UARs, if the firmware can pack them. */
static uint32_t bfregs_per_page(const struct mlx5_context *context)
{
	return max(context->limits.num_uars_per_page, 1) * MLX5_NON_FP_BFREGS_PER_UAR;
}

static int map_page(struct mlx5_context *context, uint64_t command, uint64_t index, int protection,
		    void **page)
{
	return anyverbs_cmd_mmap(&context->base.ibv,
				 (command << MMAP_COMMAND_SHIFT | index) * getpagesize(),
				 getpagesize(), protection, page);
}

static int map_next_uar_page(struct mlx5_context *context)
{
	const uint32_t per_page = bfregs_per_page(context);
	const uint32_t static_count = context->limits.tot_bfregs;
	const uint32_t bytes = context->limits.bf_reg_size;
	const uint32_t first = context->uar_page_count * per_page;
	/*
	 * A regular page is write-combining where that can be had. Before Linux 5.7, WC_PAGE is
	 * refused on aarch64 and on x86 without PAT, though BlueFlame is offered there.
	 */
	uint64_t command = bytes ? MLX5_IB_MMAP_REGULAR_PAGE : MLX5_IB_MMAP_NC_PAGE;
	uint64_t index = context->uar_page_count;
	void *page;
	int status;

	if (first >= static_count) {
		command = MLX5_IB_MMAP_ALLOC_WC;
		index -= static_count / per_page;
	}
	status = map_page(context, command, index, PROT_WRITE, &page);
	if (status)
		return status;
	context->uar_pages[context->uar_page_count++] = page;

	for (uint32_t i = 0; i < per_page; i++) {
		struct bfreg *bf = &context->bfregs[first + i];
		/* The kernel keeps number zero for plain doorbells, which are single stores. */
		bool plain = !bytes || first + i == 0;

		lock_init(&bf->lock, first + i >= static_count - LOW_LATENCY_BFREGS || !bytes);
		bf->buf = (uint8_t *)page +
			  i / MLX5_NON_FP_BFREGS_PER_UAR * MLX5_ADAPTER_PAGE_SIZE + MLX5_BF_OFFSET +
			  i % MLX5_NON_FP_BFREGS_PER_UAR * bytes;
		bf->buf_size = bytes / 2;
		bf->max_wqe_bytes = plain ? 0 : bf->buf_size;
	}
	return 0;
}

int mlx5_map_uars(struct mlx5_context *context)
{
	const struct mlx5_ib_alloc_ucontext_resp *limits = &context->limits;
	const uint32_t per_page = bfregs_per_page(context);
	uint32_t dynamic =
		limits->bf_reg_size ? min(limits->num_dyn_bfregs, MAX_DYNAMIC_BFREGS) : 0;
	size_t bytes;
	int status = 0;

	if (limits->tot_bfregs < STATIC_BFREGS || limits->tot_bfregs % per_page ||
	    limits->bf_reg_size * MLX5_NON_FP_BFREGS_PER_UAR >
		    MLX5_ADAPTER_PAGE_SIZE - MLX5_BF_OFFSET)
		return anyverbs_fail(EPROTO, "the kernel offers %u BlueFlame registers of %u bytes",
				     limits->tot_bfregs, limits->bf_reg_size);

	context->bfreg_count = limits->tot_bfregs + dynamic / per_page * per_page;
	bytes = context->bfreg_count * sizeof(*context->bfregs);
	context->bfregs = aligned_alloc(CACHE_LINE, bytes);
	context->uar_pages = calloc(context->bfreg_count / per_page, sizeof(*context->uar_pages));
	if (context->bfregs && context->uar_pages)
		memset(context->bfregs, 0, bytes);
	else
		status = anyverbs_fail(ENOMEM, "out of memory");

	while (!status && context->uar_page_count < limits->tot_bfregs / per_page)
		status = map_next_uar_page(context);
	if (status)
		mlx5_unmap_uars(context);
	else if (limits->comp_mask & MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET)
		map_page(context, MLX5_IB_MMAP_CORE_CLOCK, 0, PROT_READ, &context->clock_page);
	return status;
}

void mlx5_unmap_uars(struct mlx5_context *context)
{
	while (context->uar_page_count)
		munmap(context->uar_pages[--context->uar_page_count], getpagesize());
	if (context->clock_page)
		munmap(context->clock_page, getpagesize());
	free(context->uar_pages);
	free(context->bfregs);
}

/* Ticks, as in completions. The two words are read apart, so a carry between them means again. */
int mlx5_query_clock(struct ibv_context *ibv, struct timespec *raw_clock)
{
	const struct mlx5_context *context = to_context(ibv);
	const volatile __be32 *words;
	__be32 high, low;

	if (!context->clock_page)
		return anyverbs_fail(EOPNOTSUPP, "the kernel does not map the card's clock");
	words = (void *)((uint8_t *)context->clock_page +
			 context->limits.hca_core_clock_offset % getpagesize());
	do {
		high = __atomic_load_n(&words[0], __ATOMIC_RELAXED);
		low = __atomic_load_n(&words[1], __ATOMIC_RELAXED);
	} while (high != __atomic_load_n(&words[0], __ATOMIC_RELAXED));
	*raw_clock = (struct timespec){ .tv_nsec = (uint64_t)be32toh(high) << 32 | be32toh(low) };
	return 0;
}

/* The kernel's reply counts the unusable registers too. NULL if it names none of ours. */
struct bfreg *mlx5_static_bfreg(struct mlx5_context *context, uint32_t index)
{
	uint32_t number = index / MLX5_BFREGS_PER_UAR * MLX5_NON_FP_BFREGS_PER_UAR +
			  index % MLX5_BFREGS_PER_UAR;

	if (index % MLX5_BFREGS_PER_UAR >= MLX5_NON_FP_BFREGS_PER_UAR ||
	    number >= context->limits.tot_bfregs)
		return NULL;
	return &context->bfregs[number];
}

/* Sets @index to the kernel's name for it. NULL when there is none: a static one will do. */
struct bfreg *mlx5_get_dynamic_bfreg(struct mlx5_context *context, struct ibv_td *domain,
				     uint32_t *index)
{
	struct bfreg *dynamic = context->bfregs + context->limits.tot_bfregs;
	struct bfreg *end = context->bfregs + context->bfreg_count;
	struct bfreg *chosen = NULL;

	pthread_mutex_lock(&context->mutex);
	for (struct bfreg *bf = dynamic; bf < end; bf++)
		if (bf->users ? bf->domain == domain : !chosen) {
			chosen = bf;
			if (bf->users)
				break;
		}
	/* They are taken lowest first, so one that is not mapped yet is on the next page. */
	if (chosen && !chosen->buf_size && map_next_uar_page(context))
		chosen = NULL;
	if (chosen) {
		chosen->domain = domain;
		chosen->users++;
		*index = chosen - dynamic;
	}
	pthread_mutex_unlock(&context->mutex);
	return chosen;
}

/* Only dynamic registers count their users. Their pages stay until the context closes. */
void mlx5_put_bfreg(struct mlx5_context *context, struct bfreg *bf)
{
	pthread_mutex_lock(&context->mutex);
	if (bf && bf->users)
		bf->users--;
	pthread_mutex_unlock(&context->mutex);
}
