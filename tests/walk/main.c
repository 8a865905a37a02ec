// SPDX-License-Identifier: BSD-2-Clause
/* Starts the walk's processes and threads, and reports what they did. */
#include <getopt.h>
#include <pthread.h>
#include <signal.h>

#include "walk.h"

#define LONG_SECONDS 600

static const char usage[] =
	"usage: walk [OPTION]...\n"
	"  --device NAME    default: the first\n"
	"  --seed N         default: 1\n"
	"  --seconds N      default: 3\n"
	"  --long           ten minutes\n"
	"  --threads N      in every process (default: 3)\n"
	"  --processes N    default: 3\n"
	"  --inject         have soft0's faults strike in the middle of messages\n"
	"  --lenient        provoke no errors, retries or drains, for a device such as rxe\n";

struct options options = {
	.port = 1, .gid_index = -1, .far_mode = FAR_PROCESS, .patience_ms = 30000
};
_Thread_local struct walker *walker;
int end_count = 3;
int thread_count = 3;
int lenient;
int injecting;

static struct walker walkers[MAX_WALKERS];
static int seed = 1, seconds = 3;
static uint64_t finish_us;

static void parse_options(int argc, char **argv)
{
	static const struct option names[] = {
		{ "device", 1, NULL, 'd' },
		{ "seed", 1, NULL, 's' },
		{ "seconds", 1, NULL, 'n' },
		{ "long", 0, &seconds, LONG_SECONDS },
		{ "threads", 1, NULL, 't' },
		{ "processes", 1, NULL, 'p' },
		{ "lenient", 0, &lenient, 1 },
		{ "inject", 0, &injecting, 1 },
		{ 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "", names, NULL)) != -1 && option != '?') {
		if (option == 'd')
			snprintf(options.device, sizeof(options.device), "%s", optarg);
		else if (option == 's')
			seed = number_in(optarg, 0, INT_MAX);
		else if (option == 'n')
			seconds = number_in(optarg, 1, 86400);
		else if (option == 't')
			thread_count = number_in(optarg, 1, MAX_THREADS);
		else if (option == 'p')
			end_count = number_in(optarg, 2, MAX_ENDS);
	}
	if (option == '?' || optind < argc) {
		fputs(usage, stderr);
		exit(2);
	}
}

static void start(int number)
{
	walker = &walkers[number];
	walker->number = number;
	walker->random_state[0] = seed;
	walker->random_state[1] = seed >> 16;
	walker->random_state[2] = number;
	walker_start();
}

static void *walk(void *number)
{
	agent_thread = (intptr_t)number;
	start(agent_thread);
	/* However slow the machine, a run does some work. */
	for (int steps = 0; now_us() < finish_us || steps < 100; steps++)
		walker_step();
	walker_finish();
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t handles[MAX_WALKERS];
	struct totals sum = { 0 };

	parse_options(argc, argv);
	options.poll_ex = seed % 2;
	signal(SIGPIPE, SIG_IGN);
	/* Ends a run that is stuck inside a call. */
	alarm(seconds + 4 * options.patience_ms / 1000);
	printf("walk: seed %d, %d threads in each of %d processes\n", seed, thread_count,
	       end_count);
	for (int side = 1; side < end_count; side++)
		agent_start(&ends[side], 1 + 2 * thread_count);
	for (int side = 0; side < end_count; side++) {
		end_open(&ends[side]);
		agent_start_threads(&ends[side]);
	}
	shared_regions_create();
	start(0);
	exchange_walker();
	finish_us = now_us() + seconds * UINT64_C(1000000);
	for (intptr_t i = 1; i <= thread_count; i++)
		OK(pthread_create(&handles[i], NULL, walk, (void *)i));
	for (int i = 1; i <= thread_count; i++)
		OK(pthread_join(handles[i], NULL));
	exchange_walker();
	walker_finish();
	for (int i = 0; i <= thread_count; i++) {
		sum.steps += walkers[i].totals.steps;
		sum.pairs += walkers[i].totals.pairs;
		sum.requests += walkers[i].totals.requests;
		sum.faults += walkers[i].totals.faults;
		sum.bytes += walkers[i].totals.bytes;
	}
	for (int side = end_count; side--;) {
		agent_join_threads(&ends[side]);
		end_close(&ends[side]);
	}
	printf("%zu steps, %zu pairs, %zu requests, %zu faults and %zu MiB agree with the model\n",
	       sum.steps, sum.pairs, sum.requests, sum.faults, sum.bytes >> 20);
	return 0;
}
