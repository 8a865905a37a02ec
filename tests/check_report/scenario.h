/* SPDX-License-Identifier: BSD-2-Clause */
/* What the programs here share. Each runs the scenario that its first argument names. */
#ifndef TESTS_CHECK_REPORT_SCENARIO_H
#define TESTS_CHECK_REPORT_SCENARIO_H

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/harness/setup.h"

/* RLIMIT_MEMLOCK */
#define LIMIT (8 * page_size)

struct scenario {
	const char *name;
	void (*run)(void);
};

static size_t page_size;
static char *memory; /* twice LIMIT */
static struct ibv_context *context;
static struct ibv_pd *pd;

static inline void open_device(void)
{
	context = MUST(setup_open("soft0"));
	pd = MUST(ibv_alloc_pd(context));
}

static inline void close_device(void)
{
	MUST(!ibv_dealloc_pd(pd));
	MUST(!ibv_close_device(context));
}

static inline void await_success(pid_t child)
{
	int status;

	MUST(child > 0 && waitpid(child, &status, 0) == child && !status);
}

/* Runs it once, or with as many seeds as the second argument says. */
static inline int run_scenario(const struct scenario *scenario, char **argv)
{
	long seeds = MUST(argv[1]) && argv[2] ? strtol(argv[2], NULL, 10) : 0;
	struct rlimit limit;
	char text[24];

	while (strcmp(MUST(scenario->name), argv[1]) != 0)
		scenario++;
	page_size = sysconf(_SC_PAGESIZE);
	memory = mmap(NULL, 2 * LIMIT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	limit.rlim_cur = limit.rlim_max = LIMIT;
	MUST(memory != MAP_FAILED && !setrlimit(RLIMIT_MEMLOCK, &limit));
	do {
		snprintf(text, sizeof(text), "%ld", seeds);
		MUST(!seeds || !setenv("ANYVERBS_CHECK_SEED", text, 1));
		open_device();
		scenario->run();
	} while (--seeds > 0);
	return 0;
}

#endif
