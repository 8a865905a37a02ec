// SPDX-License-Identifier: BSD-2-Clause
/*
 * Maps the card's clock and doorbell pages, and keeps track of the send registers on them.
 *
 * The kernel chooses a static register for each QP: one to itself while those last, and after that
 * one that it shares. A thread domain's QPs must need no lock, so each domain gets a dynamic
 * register, which is ours to choose.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "mlx5.h"

/* The private ones are the last of the static ones. */
#define STATIC_REGISTERS 16
#define PRIVATE_REGISTERS 4
#define MAX_DYNAMIC_REGISTERS 256U

#define MMAP_COMMAND_SHIFT 8

void registers_request(struct mlx5_ib_alloc_ucontext_req_v2 *request)
{
	request->total_num_bfregs = STATIC_REGISTERS;
	request->num_low_latency_bfregs = PRIVATE_REGISTERS;
	request->lib_caps = MLX5_LIB_CAP_4K_UAR;
}

/* Pages above 4 KiB hold several UARs, if the firmware can pack them. */
static uint32_t registers_per_page(const struct mlx5_context *context)
{
	return max(context->limits.num_uars_per_page, 1) * UAR_USABLE_REGISTERS;
}

static int map_page(struct mlx5_context *context, uint64_t command, uint64_t index, int protection,
		    void **page)
{
	return anyverbs_cmd_mmap(&context->base.ibv,
				 (command << MMAP_COMMAND_SHIFT | index) * getpagesize(),
				 getpagesize(), protection, page);
}

static int map_next_page(struct mlx5_context *context)
{
	const uint32_t per_page = registers_per_page(context);
	const uint32_t static_count = context->limits.tot_bfregs;
	const uint32_t bytes = context->limits.bf_reg_size;
	const uint32_t first = context->page_count * per_page;
	uint64_t command = bytes ? MLX5_IB_MMAP_WC_PAGE : MLX5_IB_MMAP_NC_PAGE;
	uint64_t index = context->page_count;
	void *page;
	int status;

	if (first >= static_count) {
		command = MLX5_IB_MMAP_ALLOC_WC;
		index -= static_count / per_page;
	}
	status = map_page(context, command, index, PROT_WRITE, &page);
	if (status)
		return status;
	context->pages[context->page_count++] = page;

	for (uint32_t i = 0; i < per_page; i++) {
		struct send_register *reg = &context->registers[first + i];
		/* The kernel keeps number zero for plain doorbells, which are single stores. */
		bool plain = !bytes || first + i == 0;

		lock_init(&reg->lock, first + i >= static_count - PRIVATE_REGISTERS || !bytes);
		reg->half = (uint8_t *)page + i / UAR_USABLE_REGISTERS * UAR_BYTES +
			    UAR_FIRST_REGISTER + i % UAR_USABLE_REGISTERS * bytes;
		reg->half_bytes = bytes / 2;
		reg->blueflame_bytes = plain ? 0 : reg->half_bytes;
	}
	return 0;
}

int registers_map(struct mlx5_context *context)
{
	const struct mlx5_ib_alloc_ucontext_resp *limits = &context->limits;
	const uint32_t per_page = registers_per_page(context);
	uint32_t dynamic =
		limits->bf_reg_size ? min(limits->num_dyn_bfregs, MAX_DYNAMIC_REGISTERS) : 0;
	size_t bytes;
	int status = 0;

	if (limits->tot_bfregs < STATIC_REGISTERS || limits->tot_bfregs % per_page ||
	    limits->bf_reg_size * UAR_USABLE_REGISTERS > UAR_BYTES - UAR_FIRST_REGISTER)
		return anyverbs_fail(EPROTO, "the kernel offers %u send registers of %u bytes",
				     limits->tot_bfregs, limits->bf_reg_size);

	context->register_count = limits->tot_bfregs + dynamic / per_page * per_page;
	bytes = context->register_count * sizeof(*context->registers);
	context->registers = aligned_alloc(CACHE_LINE, bytes);
	context->pages = calloc(context->register_count / per_page, sizeof(*context->pages));
	if (context->registers && context->pages)
		memset(context->registers, 0, bytes);
	else
		status = anyverbs_fail(ENOMEM, "out of memory");

	while (!status && context->page_count < limits->tot_bfregs / per_page)
		status = map_next_page(context);
	if (status)
		registers_unmap(context);
	else if (limits->comp_mask & MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET)
		map_page(context, MLX5_IB_MMAP_CORE_CLOCK, 0, PROT_READ, &context->clock_page);
	return status;
}

void registers_unmap(struct mlx5_context *context)
{
	while (context->page_count)
		munmap(context->pages[--context->page_count], getpagesize());
	if (context->clock_page)
		munmap(context->clock_page, getpagesize());
	free(context->pages);
	free(context->registers);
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
struct send_register *register_from_kernel(struct mlx5_context *context, uint32_t index)
{
	uint32_t number = index / UAR_REGISTERS * UAR_USABLE_REGISTERS + index % UAR_REGISTERS;

	if (index % UAR_REGISTERS >= UAR_USABLE_REGISTERS || number >= context->limits.tot_bfregs)
		return NULL;
	return &context->registers[number];
}

/* Sets @index to the kernel's name for it. NULL when there is none: a static one will do. */
struct send_register *register_for_domain(struct mlx5_context *context, struct ibv_td *domain,
					  uint32_t *index)
{
	struct send_register *dynamic = context->registers + context->limits.tot_bfregs;
	struct send_register *end = context->registers + context->register_count;
	struct send_register *chosen = NULL;

	pthread_mutex_lock(&context->mutex);
	for (struct send_register *reg = dynamic; reg < end; reg++)
		if (reg->users ? reg->domain == domain : !chosen) {
			chosen = reg;
			if (reg->users)
				break;
		}
	/* They are taken lowest first, so one that is not mapped yet is on the next page. */
	if (chosen && !chosen->half_bytes && map_next_page(context))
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
void register_put(struct mlx5_context *context, struct send_register *reg)
{
	pthread_mutex_lock(&context->mutex);
	if (reg && reg->users)
		reg->users--;
	pthread_mutex_unlock(&context->mutex);
}
