// SPDX-License-Identifier: BSD-2-Clause
/*
 * Many QPs and many processes, under 1,024 descriptors.
 *
 *   crowd PROCESSES QPS_PER_PAIR [ROUND_TRIPS]
 *
 * Connects all to all, checks a message on every QP, and fails if an idle QP keeps more than 64 KiB
 * or an idle process wakes. With ROUND_TRIPS, it also times one QP before and after the others.
 */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/soft/rig.h"

#define MAX_PROCESSES 128
#define DEPTH 128
#define MESSAGE_BYTES 4096
#define SAMPLES 9

static struct board {
	pthread_barrier_t barrier;
	uint32_t qp_nums[];
} * board;

static long processes, per_pair, round_trips;

static uint32_t *qp_num_at(long from, long to, long index)
{
	return &board->qp_nums[(from * processes + to) * per_pair + index];
}

static void all_meet(void)
{
	pthread_barrier_wait(&board->barrier);
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* One way, in microseconds: the median of several runs. */
static double time_one_qp(const struct link *link, long rank)
{
	double samples[SAMPLES];
	cpu_set_t all, one;

	CPU_ZERO(&one);
	CPU_SET(rank, &one);
	MUST(!sched_getaffinity(0, sizeof(all), &all) && !sched_setaffinity(0, sizeof(one), &one));
	for (int sample = 0; sample < SAMPLES; sample++) {
		double start = seconds_now();

		for (long i = 0; i < round_trips; i++) {
			post_receive(link, 0, 8);
			if (rank)
				MUST(!next_completion(link->end).status);
			succeed(link, IBV_WR_SEND, 64, 8);
			if (!rank)
				MUST(!next_completion(link->end).status);
		}
		samples[sample] = (seconds_now() - start) / (double)round_trips / 2 * 1e6;
	}
	MUST(!sched_setaffinity(0, sizeof(all), &all));
	qsort(samples, SAMPLES, sizeof(*samples), compare);
	return samples[SAMPLES / 2];
}

static void make_links(struct end *end, struct link *links, long rank, long peers, long count)
{
	for (long i = 0; i < peers * per_pair; i++) {
		if (rank >= peers || i / per_pair == rank || i % per_pair >= count || links[i].qp)
			continue;
		links[i] = (struct link){ end, qp_make(end, IBV_QPT_RC, DEPTH), { 0 } };
		*qp_num_at(rank, i / per_pair, i % per_pair) = links[i].qp->qp_num;
	}
	all_meet();
	for (long i = 0; i < peers * per_pair; i++)
		if (links[i].qp && links[i].qp->state == IBV_QPS_RESET)
			qp_join(end, links[i].qp, *qp_num_at(i / per_pair, rank, i % per_pair));
	all_meet();
}

/* Each message names its sender's QP, and the receiver checks that. */
static void greet_everyone(struct end *end, struct link *links, long rank)
{
	size_t outbox = processes * MESSAGE_BYTES;

	for (long index = 0; index < per_pair; index++) {
		for (long peer = 0; peer < processes; peer++) {
			const struct link *link = &links[peer * per_pair + index];

			if (!link->qp)
				continue;
			post_receive(link, peer * MESSAGE_BYTES, MESSAGE_BYTES);
			memcpy(end->memory + outbox + peer * MESSAGE_BYTES, &link->qp->qp_num, 4);
		}
		/* Early on, so that sends do not wait out RNR timers on two processors. */
		if (processes > 2)
			all_meet();
		for (long peer = 0; peer < processes; peer++)
			if (peer != rank)
				post_work(&links[peer * per_pair + index], IBV_WR_SEND,
					  outbox + peer * MESSAGE_BYTES, MESSAGE_BYTES);
		for (long i = 0; i < 2 * (processes - 1); i++) {
			struct ibv_wc wc = next_completion(end);

			MUST(wc.status == IBV_WC_SUCCESS);
			MUST(wc.opcode != IBV_WC_RECV ||
			     !memcmp(end->memory + wc.wr_id,
				     qp_num_at((long)wc.wr_id / MESSAGE_BYTES, rank, index), 4));
		}
	}
}

static long wakeups(void)
{
	struct rusage all, mine;

	MUST(!getrusage(RUSAGE_SELF, &all) && !getrusage(RUSAGE_THREAD, &mine));
	return all.ru_nvcsw - mine.ru_nvcsw;
}

/* Waits for a whole second and a half in which the service thread never woke. */
static void await_idleness(void)
{
	for (int tries = 0;; tries++) {
		long before = wakeups();

		usleep(1500000);
		if (wakeups() == before)
			return;
		MUST(tries < 20);
	}
}

static void member(int socket, void *argument)
{
	struct link *links = calloc(processes * per_pair, sizeof(*links));
	long rank = *(long *)argument, qps = (processes - 1) * per_pair, resident;
	double alone = 0, crowded = 0, kib_per_qp;
	struct end end;

	MUST(links);
	end_open(&end, 2 * processes * MESSAGE_BYTES, false);
	memset(end.memory, 0, end.size);
	make_links(&end, links, rank, 2, 1);
	if (round_trips && rank < 2)
		alone = time_one_qp(&links[!rank * per_pair], rank);
	all_meet();
	resident = own_status("VmRSS:");
	make_links(&end, links, rank, processes, per_pair);
	greet_everyone(&end, links, rank);
	all_meet();
	await_idleness();
	kib_per_qp = (double)(own_status("VmRSS:") - resident) / (double)qps;
	all_meet();
	if (round_trips && rank < 2)
		crowded = time_one_qp(&links[!rank * per_pair], rank);
	all_meet();
	if (!rank)
		printf("qps=%ld kib_per_qp=%.1f alone_us=%.3f crowded_us=%.3f\n", qps, kib_per_qp,
		       alone, crowded);
	MUST(kib_per_qp <= 64);
	end_close(&end);
	free(links);
}

int main(int argc, char **argv)
{
	const struct rlimit descriptors = { 1024, 1024 };
	struct child children[MAX_PROCESSES];
	pthread_barrierattr_t shared;

	processes = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
	per_pair = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
	round_trips = argc > 3 ? strtol(argv[3], NULL, 10) : 0;
	if (processes < 2 || processes > MAX_PROCESSES || per_pair < 1 || round_trips < 0) {
		fprintf(stderr, "usage: crowd PROCESSES QPS_PER_PAIR [ROUND_TRIPS]\n");
		return 2;
	}
	MUST(!setrlimit(RLIMIT_NOFILE, &descriptors));
	board = mmap(NULL, sizeof(*board) + processes * processes * per_pair * sizeof(uint32_t),
		     PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(board != MAP_FAILED);
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&board->barrier, &shared, processes);
	for (long rank = 0; rank < processes; rank++)
		children[rank] = child_start(member, &rank);
	for (long rank = 0; rank < processes; rank++)
		child_finish(children[rank]);
	return 0;
}
