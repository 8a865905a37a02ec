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
	"  --threads N      walkers, each with a thread in every process (default: 3)\n"
	"  --processes N    default: 3\n"
	"  --lenient        provoke no errors, retries or drains, for a device such as rxe\n";

struct options options = {
	.port = 1, .gid_index = -1, .far_mode = FAR_PROCESS, .patience_ms = 30000
};
_Thread_local struct walker *walker;
int end_count = 3;
int lenient;

static struct walker walkers[MAX_LANES];
static int seed = 1, seconds = 3, threads = 3;
static uint64_t finish_us;

static void parse_options(int argc, char **argv)
{
	static const struct option names[] = {
		{ "device", 1, NULL, 'd' },    { "seed", 1, NULL, 's' },
		{ "seconds", 1, NULL, 'n' },   { "long", 0, &seconds, LONG_SECONDS },
		{ "threads", 1, NULL, 't' },   { "processes", 1, NULL, 'p' },
		{ "lenient", 0, &lenient, 1 }, { 0 },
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
			threads = number_in(optarg, 1, MAX_LANES - 1);
		else if (option == 'p')
			end_count = number_in(optarg, 2, MAX_ENDS);
	}
	if (option == '?' || optind < argc) {
		fputs(usage, stderr);
		exit(2);
	}
}

static void *walk(void *self)
{
	walker = self;
	lane = walker - walkers;
	walker->random_state[0] = seed;
	walker->random_state[1] = seed >> 16;
	walker->random_state[2] = lane;
	walker_start();
	/* However slow the machine, a run does some work. */
	while (now_us() < finish_us || walker->tally.steps < 100)
		walker_step();
	walker_finish();
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t handles[MAX_LANES];
	struct tally sum = { 0 };

	parse_options(argc, argv);
	options.poll_ex = seed % 2;
	signal(SIGPIPE, SIG_IGN);
	/* Ends a run that is stuck inside a call. */
	alarm(seconds + 4 * options.patience_ms / 1000);
	printf("walk: seed %d, %d threads in each of %d processes\n", seed, threads, end_count);
	for (int side = 1; side < end_count; side++)
		agent_start(&ends[side], 1 + threads);
	for (int side = 0; side < end_count; side++) {
		end_open(&ends[side]);
		agent_open_lanes(&ends[side]);
	}
	finish_us = now_us() + seconds * UINT64_C(1000000);
	for (int i = 1; i <= threads; i++)
		OK(pthread_create(&handles[i], NULL, walk, &walkers[i]));
	for (int i = 1; i <= threads; i++) {
		OK(pthread_join(handles[i], NULL));
		sum.steps += walkers[i].tally.steps;
		sum.links += walkers[i].tally.links;
		sum.requests += walkers[i].tally.requests;
		sum.faults += walkers[i].tally.faults;
		sum.bytes += walkers[i].tally.bytes;
	}
	for (int side = end_count; side--;) {
		agent_close_lanes(&ends[side]);
		end_close(&ends[side]);
	}
	printf("%zu steps, %zu links, %zu requests, %zu faults and %zu MiB agree with the model\n",
	       sum.steps, sum.links, sum.requests, sum.faults, sum.bytes >> 20);
	return 0;
}
