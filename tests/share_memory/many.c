// SPDX-License-Identifier: BSD-2-Clause
/* Many regions: which of them overlap, and that a verb does not visit the others. */
#include <sys/prctl.h>

#include "providers/soft/memory/interval_tree.h"
#include "tests/share_memory/share_memory.h"

#define INTERVALS 64
#define REGIONS 10000

static void tree_finds_what_a_search_of_all_would(void)
{
	struct interval all[INTERVALS] = { 0 }, *tree = NULL;
	bool inserted[INTERVALS] = { false };
	unsigned int seed = 1;

	for (int round = 0; round < 20000; round++) {
		uintptr_t start = rand_r(&seed) % 500, end = start + 1 + rand_r(&seed) % 8;
		int chosen = rand_r(&seed) % INTERVALS;
		bool expected = false;

		for (int i = 0; i < INTERVALS; i++)
			expected |= inserted[i] && max(all[i].start, start) < min(all[i].end, end);
		MUST(intervals_overlap(tree, start, end) == expected);
		if (inserted[chosen]) {
			interval_remove(&tree, &all[chosen]);
		} else {
			/* Some are empty, some begin together, and a few are long. */
			all[chosen].start = start & ~3UL;
			all[chosen].end = all[chosen].start + rand_r(&seed) % (chosen ? 10 : 300);
			interval_insert(&tree, &all[chosen]);
		}
		inserted[chosen] = !inserted[chosen];
	}
}

/* Of the mapping at @address, in the unit of @label. */
static long smaps_value(const void *address, const char *label)
{
	FILE *smaps = MUST(fopen("/proc/self/smaps", "re"));
	uintptr_t start = mapping_at(address).start;
	char line[512], *rest;

	while (strtoull(MUST(fgets(line, sizeof(line), smaps)), &rest, 16) != start || *rest != '-')
		;
	while (strncmp(MUST(fgets(line, sizeof(line), smaps)), label, strlen(label)) != 0)
		;
	fclose(smaps);
	return strtol(line + strlen(label), NULL, 10);
}

/* Their records lie all over the heap, so a visit to each would touch most of its pages. */
static void other_regions_are_not_visited(void)
{
	uint8_t *pages = new_pages(SIZE), *crowded = new_pages(SIZE);
	int fd = open("/proc/self/clear_refs", O_WRONLY | O_CLOEXEC);
	struct ibv_mr *last = NULL;
	struct ibv_pd *pd;

	if (fd < 0 || prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0))
		skip_test("the kernel does not tell which pages are touched");
	pd = open_pd();
	for (int i = 0; i < REGIONS; i++)
		last = MUST(ibv_reg_mr(pd, crowded + i, 1, IBV_ACCESS_LOCAL_WRITE));
	MUST(write(fd, "1", 1) == 1);
	deregister(register_moved(pd, pages, SIZE));
	MUST(smaps_value(last, "Referenced:") < smaps_value(last, "Rss:") / 2);
}

const struct test many_tests[] = {
	TEST(tree_finds_what_a_search_of_all_would),
	TEST(other_regions_are_not_visited),
	{ 0 },
};
