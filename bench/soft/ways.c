// SPDX-License-Identifier: BSD-2-Clause
/*
 * One way of way.h between processors 0 and 1, with the loops of ib_send_lat and ib_send_bw.
 *
 *	soft_ways WAY us	the time one way: the median over batches of round trips
 *	soft_ways WAY rate	millions of messages received in a second
 */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "bench/soft/way.h"

#define BATCHES 500
#define TRIPS 200
#define STREAM_SECONDS 0.1

static struct side side;
static enum way way;
static bool streaming;
static atomic_bool *stream_has_ended; /* both see it. Datagrams can be lost, so no count would do */

static void open_side(int socket, int processor)
{
	struct qp_address address;

	pin_to(processor);
	address = side_open(&side, way);
	socket_send(socket, &address, sizeof(address));
	socket_receive(socket, &address, sizeof(address));
	side_connect(&side, address);
	socket_barrier(socket);
}

static void send_one(void)
{
	side_post_send(&side);
	while (!take_successes(side.send_cq, 1))
		;
}

static void receive_one(void)
{
	while (!take_successes(side.end.cq, 1))
		;
	side_post_receive(&side);
}

static void answer_pings(void)
{
	for (int i = 0; i < BATCHES * TRIPS; i++) {
		receive_one();
		send_one();
	}
}

static double time_pings(void)
{
	double times[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		double start = seconds_now();

		for (int i = 0; i < TRIPS; i++) {
			send_one();
			receive_one();
		}
		times[batch] = seconds_now() - start;
	}
	return median(times, BATCHES) / TRIPS / 2 * 1e6;
}

static void send_stream(void)
{
	for (int room = SEND_DEPTH; !atomic_load_explicit(stream_has_ended, memory_order_relaxed);
	     room = take_successes(side.send_cq, LIST / 2))
		while (room--)
			side_post_send(&side);
}

static double time_stream(void)
{
	double start, seconds;
	long received = 0;

	receive_one();
	start = seconds_now();
	do {
		for (int polls = 0; polls < 256; polls++) {
			int count = take_successes(side.end.cq, LIST / 2);

			received += count;
			while (count--)
				side_post_receive(&side);
		}
		seconds = seconds_now() - start;
	} while (seconds < STREAM_SECONDS);
	atomic_store(stream_has_ended, true);
	return (double)received / seconds / 1e6;
}

static void other_side(int socket, void *argument)
{
	open_side(socket, 1);
	if (streaming)
		send_stream();
	else
		answer_pings();
	socket_barrier(socket);
}

int main(int argc, char **argv)
{
	struct child child;

	streaming = argc == 3 && !strcmp(argv[2], "rate");
	if (argc != 3 || (!streaming && strcmp(argv[2], "us") != 0))
		errx(2, "usage: soft_ways WAY us|rate");
	way = way_named(argv[1]);
	stream_has_ended = mmap(NULL, sizeof(*stream_has_ended), PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(stream_has_ended != MAP_FAILED);
	child = child_start(other_side, NULL);
	open_side(child.socket, 0);
	printf("%s=%.4f\n", argv[2], streaming ? time_stream() : time_pings());
	socket_barrier(child.socket);
	child_finish(child);
	return 0;
}
