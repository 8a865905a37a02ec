// SPDX-License-Identifier: BSD-2-Clause
/* On-demand paging: a region follows the address space as it changes. */
#include <sys/mman.h>

#include "harness/suite.h"

#define SPAN ((size_t)256 << 10)
#define ON_DEMAND                                                                  \
	(IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_READ)

static struct qp a, b;

static void set_up(bool implicit)
{
	const uint32_t operations = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV |
				    IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
	struct ibv_odp_caps caps = extended_attributes().odp_caps;

	need("odp", caps.general_caps & IBV_ODP_SUPPORT &&
			    (caps.per_transport_caps.rc_odp_caps & operations) == operations);
	need("implicit-odp", !implicit || caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT);
	connect_pair(&a, &b);
}

/* New, untouched pages at the near end, at @address if that is given. */
static struct buffer pages_at(void *address, int protection, int sharing)
{
	uint8_t *data = mmap(address, SPAN, protection,
			     sharing | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	MUST(data != MAP_FAILED);
	return (struct buffer){ .data = data, .address = (uintptr_t)data, .length = SPAN };
}

static struct buffer new_pages(void)
{
	return pages_at(NULL, PROT_READ | PROT_WRITE, MAP_PRIVATE);
}

static void expect_usable(struct buffer local, unsigned int seed)
{
	struct buffer remote = buffer_filled(far, local.length, seed);

	succeed(&b, write_of(1, remote, local));
	expect_pattern(local, seed);
	fill(local, seed + 1);
	succeed(&b, read_of(2, remote, local));
	expect_pattern(remote, seed + 1);
	fill(remote, seed + 2);
	post_recv(&a, 3, local);
	succeed(&b, send_of(3, remote));
	received(&a, 3);
	expect_pattern(local, seed + 2);
	fill(remote, 0);
	succeed(&a, write_of(4, local, remote));
	expect_pattern(remote, seed + 2);
}

TEST(region_follows_new_mappings, RC)
{
	struct buffer region;

	set_up(false);
	region =
		registered(pages_at(NULL, PROT_READ | PROT_WRITE, MAP_SHARED), near->pd, ON_DEMAND);
	expect_usable(region, 10);
	pages_at(region.data, PROT_READ | PROT_WRITE, MAP_PRIVATE);
	expect_usable(region, 20);
	pages_at(region.data, PROT_READ | PROT_WRITE, MAP_SHARED);
	expect_usable(slice(region, 4000, 200), 30);
}

TEST(registered_before_it_is_usable, RC)
{
	struct buffer region;

	set_up(false);
	region = registered(pages_at(NULL, PROT_NONE, MAP_PRIVATE), near->pd, ON_DEMAND);
	OK(mprotect(region.data, SPAN, PROT_READ | PROT_WRITE));
	expect_usable(region, 10);
}

/* Each of these would crash a provider that copied without looking. */
TEST(missing_pages_fail_the_request, RC)
{
	struct buffer region, remote = buffer_filled(far, 64, 1);

	set_up(false);
	region = slice(registered(new_pages(), near->pd, ON_DEMAND), 0, 64);
	expect_usable(region, 10);
	pages_at(region.data, PROT_NONE, MAP_PRIVATE);
	perform(&b, write_of(1, remote, region), IBV_WC_REM_ACCESS_ERR);
	connect_pair(&a, &b);
	perform(&b, read_of(2, remote, region), IBV_WC_REM_ACCESS_ERR);
	connect_pair(&a, &b);
	post_recv(&b, 3, remote);
	perform(&a, send_of(3, region), IBV_WC_LOC_PROT_ERR);
	connect_pair(&a, &b);
	post_recv(&a, 4, region);
	post(&b, send_of(4, remote));
	expect_recv(&a, 4, IBV_WC_LOC_PROT_ERR);
	expect_pattern(remote, 1);
}

TEST(implicit_region_covers_everything, RC)
{
	struct ibv_mr *mr;

	set_up(true);
	mr = KEEP(ibv_reg_mr(near->pd, NULL, SIZE_MAX, ON_DEMAND));
	for (enum memory_kind kind = 0; kind <= MEMORY_MEMFD; kind++) {
		struct buffer memory = memory_new(near, 5000, kind);

		note("%s", memory_names[kind]);
		expect_usable(through(memory, mr, memory.address), 10);
	}
}

static int advise(struct buffer part, enum ibv_advise_mr_advice advice)
{
	struct ibv_sge sge = sge_of(part);

	return ibv_advise_mr(near->pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1);
}

static size_t resident_pages(struct buffer region)
{
	unsigned char present[SPAN / 4096];
	size_t count = 0;

	OK(mincore(region.data, SPAN, present));
	for (size_t i = 0; i < SPAN / getpagesize(); i++)
		count += present[i] & 1;
	return count;
}

TEST(prefetch, RC)
{
	struct buffer region = new_pages();

	set_up(false);
	/* A huge page would bring in more than was asked for. */
	madvise(region.data, SPAN, MADV_NOHUGEPAGE);
	region = registered(region, near->pd, ON_DEMAND);
	OK(advise(region, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT));
	EQUAL(resident_pages(region), 0);
	OK(advise(slice(region, 0, SPAN / 2), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE));
	EQUAL(resident_pages(region), SPAN / 2 / getpagesize());
	OK(advise(region, IBV_ADVISE_MR_ADVICE_PREFETCH));
	expect_usable(region, 10);
}

TEST(bad_prefetch, RC)
{
	struct buffer region, read_only;

	set_up(false);
	region = registered(new_pages(), near->pd, ON_DEMAND);
	read_only = registered(region, near->pd, IBV_ACCESS_ON_DEMAND);
	REFUSED(advise(slice(region, 1, SPAN), IBV_ADVISE_MR_ADVICE_PREFETCH), EFAULT,
		"range|bound|outside");
	REFUSED(advise(read_only, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE), ANY_ERROR, "writ");
	REFUSED(advise(buffer_new(near, 64), IBV_ADVISE_MR_ADVICE_PREFETCH), ANY_ERROR, "demand");
	region.lkey ^= 1;
	REFUSED(advise(region, IBV_ADVISE_MR_ADVICE_PREFETCH), ANY_ERROR, "key");
}
