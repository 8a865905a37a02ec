// SPDX-License-Identifier: BSD-2-Clause
/*
 * soak LINK_SCRIPT SECONDS SEED
 *
 * Runs two workers on each host. For SECONDS it kills and restarts them, stops them and flaps
 * links, while a worker fails on wrong data or on losing a live peer. Then every peer of a killed
 * worker must have had DISCONNECTED, and every pair must be connected and complete one more round.
 */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "soak.h"

/* For what must happen. It allows for several lost CM messages in a row, and a busy machine. */
#define PATIENCE_SECONDS 60
#define PEERS (WORKERS - 2)
#define CONNECTIONS_PER_SECOND 2000

struct shared *shared;
struct target *targets;

enum fault {
	KILL,
	STOP,
	FLAP_AT_HOST,
	FLAP_AT_ROUTER,
	FAULTS
};

static const char *link_script;
static pid_t workers[WORKERS], flapper;
static int flapping_host;
static double began;

static pid_t start_child(void)
{
	pid_t parent = getpid(), child = fork();

	MUST(child >= 0);
	if (!child)
		MUST(!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent);
	return child;
}

static void start_worker(int worker)
{
	char path[PATH_MAX];

	workers[worker] = start_child();
	if (workers[worker])
		return;
	snprintf(path, sizeof(path), "%s/host%d", MUST(getenv("TMPDIR")), host_of(worker));
	MUST(!setns(open(path, O_RDONLY), CLONE_NEWNET));
	work(worker);
}

static void kill_worker(int worker)
{
	int status;

	shared->workers[worker].life++;
	MUST(!kill(workers[worker], SIGKILL) && waitpid(workers[worker], &status, 0) > 0);
	MUST(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

/* Lets a moment pass. No worker may end by itself. */
static void watch(void)
{
	int status;
	pid_t ended;

	usleep(10000);
	ended = waitpid(-1, &status, WNOHANG);
	if (ended <= 0)
		return;
	if (ended != flapper || status) {
		printf("FAIL: process %d ended with wait status %#x\n", ended, status);
		exit(1);
	}
	flapper = 0;
	shared->flaps[flapping_host]++;
}

static void watch_for(double seconds)
{
	for (double end = seconds_now() + seconds; seconds_now() < end;)
		watch();
}

static void print_unfinished(void)
{
	for (uint32_t i = 0; i < shared->count; i++) {
		const struct connection *c = &shared->connections[i];
		bool alive[SIDES] = { is_alive(c, REQUESTER), is_alive(c, RESPONDER) };

		if (alive[0] && alive[1]
			    ? !c->open[0] || !c->open[1] || c->posted != c->completed ||
				      c->posted != c->received
			    : (alive[0] && c->open[0]) || (alive[1] && c->open[1]))
			printf("connection %u, from worker %d to %d: alive %d %d, open %d %d, "
			       "requested %d; rounds posted %u, completed %u, received %u\n",
			       i, c->worker[0], c->worker[1], alive[0], alive[1], c->open[0],
			       c->open[1], c->requested, c->posted, c->completed, c->received);
	}
}

#define AWAIT(condition)                                                             \
	for (double limit = seconds_now() + PATIENCE_SECONDS; !(condition); watch()) \
		if (seconds_now() > limit) {                                         \
			print_unfinished();                                          \
			printf("FAIL: it hangs, waiting for %s\n", #condition);      \
			exit(1);                                                     \
		}

static void start_flap(int host, const char *end, double seconds)
{
	char number[16], length[16];

	AWAIT(!flapper);
	snprintf(number, sizeof(number), "%d", host);
	snprintf(length, sizeof(length), "%.2f", seconds);
	flapping_host = host;
	shared->flaps[host]++;
	flapper = start_child();
	if (!flapper)
		MUST(!execl(link_script, link_script, number, end, length, NULL));
}

/* The other worker of its host must go on meanwhile, and in half the cases start afresh. */
static void stop_worker(int worker, double seconds, bool restart_other)
{
	int other = worker ^ 1;
	unsigned int rounds;

	MUST(!kill(workers[worker], SIGSTOP));
	if (restart_other) {
		kill_worker(other);
		start_worker(other);
	}
	watch_for(seconds);
	rounds = shared->workers[other].rounds;
	AWAIT(shared->workers[other].rounds != rounds);
	MUST(!kill(workers[worker], SIGCONT));
}

static void inject(enum fault fault)
{
	static const char *const names[FAULTS] = { "kill", "stop", "flap at its host",
						   "flap at the router" };
	int worker = (int)(lrand48() % WORKERS);
	double seconds = 0.1 + 0.3 * drand48();
	bool both = lrand48() & 1;

	printf("%5.2f s: worker %d of host %d: %s%s\n", seconds_now() - began, worker,
	       host_of(worker), names[fault],
	       fault <= STOP && both ? ", and kill the other there" : "");
	if (fault == KILL) {
		kill_worker(worker);
		if (both)
			kill_worker(worker ^ 1);
		watch_for(seconds);
		start_worker(worker);
		if (both)
			start_worker(worker ^ 1);
	} else if (fault == STOP) {
		stop_worker(worker, seconds, both);
	} else {
		start_flap(host_of(worker), fault == FLAP_AT_HOST ? "host" : "router", seconds);
	}
	watch_for(0.2);
}

static bool all_have_moved_data(void)
{
	for (int worker = 0; worker < WORKERS; worker++)
		if (shared->workers[worker].rounds < PEERS)
			return false;
	return true;
}

static bool all_peers_of_the_dead_know(void)
{
	for (uint32_t i = 0; i < shared->count; i++) {
		const struct connection *connection = &shared->connections[i];

		for (enum side side = 0; side < SIDES && connection->started; side++)
			if (connection->open[side] && is_alive(connection, side) &&
			    !is_alive(connection, !side))
				return false;
	}
	return true;
}

static bool all_are_drained(void)
{
	for (int worker = 0; worker < WORKERS; worker++)
		if (shared->workers[worker].drained < PEERS)
			return false;
	return true;
}

static void *map_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

int main(int argc, char **argv)
{
	uint32_t seconds, capacity, faults = 0, rounds = 0;

	MUST(argc == 4);
	setvbuf(stdout, NULL, _IOLBF, 0);
	link_script = argv[1];
	seconds = MUST(strtoul(argv[2], NULL, 0));
	capacity = (seconds + PATIENCE_SECONDS) * CONNECTIONS_PER_SECOND;
	shared = map_shared(sizeof(*shared) + capacity * sizeof(struct connection));
	targets = map_shared(capacity * sizeof(*targets));
	shared->capacity = capacity;
	shared->seed = strtoul(argv[3], NULL, 0);
	srand48(shared->seed);
	printf("The seed is %u.\n", shared->seed);

	began = seconds_now();
	for (int worker = 0; worker < WORKERS; worker++) {
		shared->workers[worker].life = 1;
		start_worker(worker);
	}
	AWAIT(all_have_moved_data());
	for (double end = seconds_now() + seconds; faults < FAULTS || seconds_now() < end; faults++)
		inject(faults < FAULTS ? faults : lrand48() % FAULTS);
	AWAIT(!flapper);
	AWAIT(all_peers_of_the_dead_know());
	printf("%5.2f s: every peer of the dead has had DISCONNECTED\n", seconds_now() - began);
	shared->draining = true;
	AWAIT(all_are_drained());

	for (int worker = 0; worker < WORKERS; worker++) {
		rounds += shared->workers[worker].rounds;
		kill_worker(worker);
	}
	printf("%5.2f s: %u faults, %u connections tried, %u disconnections, %u rounds checked\n",
	       seconds_now() - began, faults, shared->count, shared->disconnections, rounds);
	MUST(shared->disconnections);
	return 0;
}
