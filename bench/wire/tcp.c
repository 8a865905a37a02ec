// SPDX-License-Identifier: BSD-2-Clause
/*
 * TCP's figures, for the wire to be set beside.
 *
 *   wire_tcp latency|stream [ADDRESS]
 *
 * With the server's address it is the client, and prints the median one-way microseconds of 8 bytes
 * under busy polling, or the Gbit/s of a stream of 64 KiB writes.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/harness/timing.h"

#define PORT 18515
#define ROUND_TRIPS 20000
#define BLOCKS 20000

static char block[65536];

static int meet(const char *server)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	struct sockaddr *name = (struct sockaddr *)&address;
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	if (server) {
		if (inet_pton(AF_INET, server, &address.sin_addr) != 1 ||
		    connect(fd, name, sizeof(address)))
			err(1, "cannot connect to %s", server);
	} else if (bind(fd, name, sizeof(address)) || listen(fd, 1) ||
		   (fd = accept(fd, NULL, NULL)) < 0) {
		err(1, "cannot listen");
	}
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	return fd;
}

static void move(int fd, bool out, size_t size, int flags)
{
	while (size) {
		ssize_t moved = out ? send(fd, block, size, 0) : recv(fd, block, size, flags);

		if (moved > 0)
			size -= moved;
		else if (!moved || errno != EAGAIN)
			errx(1, "the connection ended early");
	}
}

static double latency(int fd, bool client)
{
	static double times[ROUND_TRIPS];

	for (int i = 0; i < ROUND_TRIPS; i++) {
		double start = seconds_now();

		move(fd, client, 8, MSG_DONTWAIT);
		move(fd, !client, 8, MSG_DONTWAIT);
		times[i] = seconds_now() - start;
	}
	return median(times, ROUND_TRIPS) / 2 * 1e6;
}

static double stream(int fd, bool client)
{
	double start = seconds_now();

	for (int i = 0; i < BLOCKS; i++)
		move(fd, client, sizeof(block), 0);
	move(fd, !client, 1, 0);
	return 8.0 * sizeof(block) * BLOCKS / (seconds_now() - start) / 1e9;
}

int main(int argc, char **argv)
{
	bool client = argc == 3;
	double figure;

	if (argc < 2 || argc > 3 ||
	    (strcmp(argv[1], "latency") != 0 && strcmp(argv[1], "stream") != 0))
		errx(2, "usage: wire_tcp latency|stream [ADDRESS]");
	figure = (argv[1][0] == 'l' ? latency : stream)(meet(argv[2]), client);
	if (client)
		printf("%.2f\n", figure);
	return 0;
}
