// SPDX-License-Identifier: BSD-2-Clause
/*
 * Many QPs and many processes, under 1,024 descriptors.
 *
 *   soft_scale PROCESSES QPS_PER_PAIR [ROUND_TRIPS]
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

static struct exchange {
	pthread_barrier_t barrier;
	uint32_t qp_nums[];
} * exchange;

static long processes, per_pair, round_trips;

static uint32_t *qp_num_at(long from, long to, long index)
{
	return &exchange->qp_nums[(from * processes + to) * per_pair + index];
}

static void barrier(void)
{
	pthread_barrier_wait(&exchange->barrier);
}

/* One way, in microseconds: the median of several runs. */
static double time_one_qp(const struct connection *conn, long rank)
{
	double samples[SAMPLES];
	cpu_set_t all, one;

	CPU_ZERO(&one);
	CPU_SET(rank, &one);
	MUST(!sched_getaffinity(0, sizeof(all), &all) && !sched_setaffinity(0, sizeof(one), &one));
	for (int sample = 0; sample < SAMPLES; sample++) {
		double start = seconds_now();

		for (long i = 0; i < round_trips; i++) {
			post_receive(conn, 0, 8);
			if (rank)
				MUST(!next_completion(conn->end).status);
			succeed(conn, IBV_WR_SEND, 64, 8);
			if (!rank)
				MUST(!next_completion(conn->end).status);
		}
		samples[sample] = (seconds_now() - start) / (double)round_trips / 2 * 1e6;
	}
	MUST(!sched_setaffinity(0, sizeof(all), &all));
	return median(samples, SAMPLES);
}

static void connect_peers(struct end *end, struct connection *conns, long rank, long peers,
			  long count)
{
	for (long i = 0; i < peers * per_pair; i++) {
		if (rank >= peers || i / per_pair == rank || i % per_pair >= count || conns[i].qp)
			continue;
		conns[i] = (struct connection){ end, qp_make(end, IBV_QPT_RC, DEPTH), { 0 } };
		*qp_num_at(rank, i / per_pair, i % per_pair) = conns[i].qp->qp_num;
	}
	barrier();
	for (long i = 0; i < peers * per_pair; i++)
		if (conns[i].qp && conns[i].qp->state == IBV_QPS_RESET)
			qp_connect(end, conns[i].qp, *qp_num_at(i / per_pair, rank, i % per_pair));
	barrier();
}

/* Each message names its sender's QP, and the receiver checks that. */
static void send_to_all(struct end *end, struct connection *conns, long rank)
{
	size_t outbox = processes * MESSAGE_BYTES;

	for (long index = 0; index < per_pair; index++) {
		for (long peer = 0; peer < processes; peer++) {
			const struct connection *conn = &conns[peer * per_pair + index];

			if (!conn->qp)
				continue;
			post_receive(conn, peer * MESSAGE_BYTES, MESSAGE_BYTES);
			memcpy(end->memory + outbox + peer * MESSAGE_BYTES, &conn->qp->qp_num, 4);
		}
		/* Early on, so that sends do not wait out RNR timers on two processors. */
		if (processes > 2)
			barrier();
		for (long peer = 0; peer < processes; peer++)
			if (peer != rank)
				post_work(&conns[peer * per_pair + index], IBV_WR_SEND,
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

static void run_rank(int socket, void *argument)
{
	struct connection *conns = calloc(processes * per_pair, sizeof(*conns));
	long rank = *(long *)argument, qps = (processes - 1) * per_pair, resident;
	double alone = 0, among_many = 0, kib_per_qp;
	struct end end;

	MUST(conns);
	end_open(&end, 2 * processes * MESSAGE_BYTES, false);
	memset(end.memory, 0, end.size);
	connect_peers(&end, conns, rank, 2, 1);
	if (round_trips && rank < 2)
		alone = time_one_qp(&conns[!rank * per_pair], rank);
	barrier();
	resident = own_status("VmRSS:");
	connect_peers(&end, conns, rank, processes, per_pair);
	send_to_all(&end, conns, rank);
	barrier();
	await_idleness();
	kib_per_qp = (double)(own_status("VmRSS:") - resident) / (double)qps;
	barrier();
	if (round_trips && rank < 2)
		among_many = time_one_qp(&conns[!rank * per_pair], rank);
	barrier();
	if (!rank)
		printf("qps=%ld kib_per_qp=%.1f alone_us=%.3f among_many_us=%.3f\n", qps,
		       kib_per_qp, alone, among_many);
	MUST(kib_per_qp <= 64);
	end_close(&end);
	free(conns);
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
		fprintf(stderr, "usage: soft_scale PROCESSES QPS_PER_PAIR [ROUND_TRIPS]\n");
		return 2;
	}
	MUST(!setrlimit(RLIMIT_NOFILE, &descriptors));
	exchange =
		mmap(NULL, sizeof(*exchange) + processes * processes * per_pair * sizeof(uint32_t),
		     PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(exchange != MAP_FAILED);
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&exchange->barrier, &shared, processes);
	for (long rank = 0; rank < processes; rank++)
		children[rank] = child_start(run_rank, &rank);
	for (long rank = 0; rank < processes; rank++)
		child_finish(children[rank]);
	return 0;
}
