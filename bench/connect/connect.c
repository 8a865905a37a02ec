/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connect, exchange a message and disconnect, between two processes on loopback: over soft0, and
 * in alternate batches over TCP. Then holds 1,000 connections open under a limit of 1,024
 * descriptors. Fails if either process grows, and with --check also if the rate misses its target.
 *
 *	connect_rate [--check] [CYCLES]
 */
#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/rdma_verbs.h>

#include "tests/cm/common.h"
#include "tests/harness/timing.h"

#define HOST "127.0.0.1"
#define MESSAGE 64
#define BATCHES 10
#define WARM_UP 200
#define OPEN_CONNECTIONS 1000
#define TARGET 0.1
/* A leak of one smallest block in each of 10,000 cycles would be 320 KB. */
#define HEAP_SLACK (32L * 1024)
#define RESIDENT_SLACK (1024L * 1024)

/* Each process makes these once, as a server would. */
static struct rdma_event_channel *channel;
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static char buffer[2 * MESSAGE];

static bool serving;
static int tcp_listener;
static uint16_t rdma_port;
static struct sockaddr_in tcp_address;

struct usage {
	long descriptors, heap, resident;
};

static struct usage measure_usage(void)
{
	struct usage usage = { .heap = (long)mallinfo2().uordblks };
	DIR *folder = opendir("/proc/self/fd");
	FILE *statm = fopen("/proc/self/statm", "re");
	char line[128];

	MUST(folder && statm && fgets(line, sizeof(line), statm) && strchr(line, ' '));
	usage.resident = strtol(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
	while (readdir(folder))
		usage.descriptors++;
	/* The listing has its two dots, itself and the other file. */
	usage.descriptors -= 4;
	closedir(folder);
	fclose(statm);
	return usage;
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr qp = small_qp(IBV_QPT_RC);

	if (!cq) {
		completions = ibv_create_comp_channel(id->verbs);
		cq = ibv_create_cq(id->verbs, 4 * OPEN_CONNECTIONS, NULL, completions, 0);
		mr = rdma_reg_msgs(id, buffer, sizeof(buffer));
		MUST(completions && cq && mr);
	}
	qp.send_cq = qp.recv_cq = cq;
	MUST(!rdma_create_qp(id, NULL, &qp));
	MUST(!rdma_post_recv(id, NULL, buffer, MESSAGE, mr));
}

/* Sleeps, as the reader of a socket does. */
static void complete(int count)
{
	struct rdma_cm_id holder = { .recv_cq = cq, .recv_cq_channel = completions };
	struct ibv_wc completion = { 0 };

	while (count--)
		MUST(rdma_get_recv_comp(&holder, &completion) == 1 && !completion.status);
}

static void rdma_exchange(struct rdma_cm_id *id)
{
	complete(serving);
	MUST(!rdma_post_send(id, NULL, buffer + MESSAGE, MESSAGE, mr, 0));
	complete(serving ? 1 : 2);
}

static struct rdma_cm_id *rdma_open(void)
{
	struct rdma_cm_id *id = serving ? await(channel, RDMA_CM_EVENT_CONNECT_REQUEST)
					: new_client(channel, RDMA_PS_TCP, HOST, rdma_port);

	create_qp(id);
	MUST(!(serving ? rdma_accept(id, NULL) : rdma_connect(id, NULL)));
	MUST(await(channel, RDMA_CM_EVENT_ESTABLISHED) == id);
	return id;
}

static void rdma_close(struct rdma_cm_id *id)
{
	MUST(serving || !rdma_disconnect(id));
	MUST(await(channel, RDMA_CM_EVENT_DISCONNECTED) == id);
	MUST(!serving || !rdma_disconnect(id));
	drop(id);
}

static void rdma_cycle(void)
{
	struct rdma_cm_id *id = rdma_open();

	rdma_exchange(id);
	rdma_close(id);
}

static void tcp_cycle(void)
{
	int fd = serving ? accept(tcp_listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);

	if (serving) {
		MUST(recv(fd, buffer, MESSAGE, MSG_WAITALL) == MESSAGE);
		MUST(write(fd, buffer, MESSAGE) == MESSAGE && read(fd, buffer, 1) == 0);
	} else {
		MUST(!connect(fd, (struct sockaddr *)&tcp_address, sizeof(tcp_address)));
		MUST(write(fd, buffer, MESSAGE) == MESSAGE);
		MUST(recv(fd, buffer, MESSAGE, MSG_WAITALL) == MESSAGE);
	}
	close(fd);
}

static double time_cycles(void (*cycle)(void), long count)
{
	double start = seconds_now();

	while (count--)
		cycle();
	return seconds_now() - start;
}

static const char *side(void)
{
	return serving ? "server" : "client";
}

/* Both processes are measured with one connection open, when neither has anything on its way. */
static struct usage idle_usage(void)
{
	struct rdma_cm_id *id = rdma_open();
	struct usage usage = measure_usage();

	rdma_exchange(id);
	rdma_close(id);
	return usage;
}

static bool compare_rates(long cycles, bool check_rate)
{
	double rdma = 0, tcp = 0;
	struct usage before, after;

	time_cycles(rdma_cycle, WARM_UP);
	time_cycles(tcp_cycle, WARM_UP);
	before = idle_usage();
	for (int batch = 0; batch < BATCHES; batch++) {
		rdma += time_cycles(rdma_cycle, cycles / BATCHES);
		tcp += time_cycles(tcp_cycle, cycles / BATCHES);
	}
	after = idle_usage();
	if (!serving)
		printf("cycles a second: soft0 %.0f, TCP %.0f; ratio %.2f, target %.2f\n",
		       cycles / rdma, cycles / tcp, tcp / rdma, TARGET);
	printf("%s after %ld cycles: descriptors %+ld, heap %+ld bytes, resident %+ld KiB\n",
	       side(), cycles, after.descriptors - before.descriptors, after.heap - before.heap,
	       (after.resident - before.resident) / 1024);
	return after.descriptors <= before.descriptors && after.heap - before.heap < HEAP_SLACK &&
	       after.resident - before.resident < RESIDENT_SLACK &&
	       (!check_rate || tcp / rdma >= TARGET);
}

static void hold_connections(void)
{
	static struct rdma_cm_id *ids[OPEN_CONNECTIONS];

	for (int i = 0; i < OPEN_CONNECTIONS; i++)
		ids[i] = rdma_open();
	printf("%s with %d connections open: %ld descriptors\n", side(), OPEN_CONNECTIONS,
	       measure_usage().descriptors);
	for (int i = 0; i < OPEN_CONNECTIONS; i++)
		rdma_exchange(ids[i]);
	for (int i = 0; i < OPEN_CONNECTIONS; i++)
		rdma_close(ids[i]);
}

int main(int argc, char **argv)
{
	bool check_rate = argc > 1 && !strcmp(argv[1], "--check"), good;
	long cycles = argc > 1 + check_rate ? strtol(argv[1 + check_rate], NULL, 10) : 10000;
	socklen_t size = sizeof(tcp_address);
	struct rdma_cm_id *listener;
	int port_pipe[2], status;
	pid_t server;

	if (cycles < BATCHES) {
		fprintf(stderr, "usage: %s [--check] [CYCLES, at least %d]\n", argv[0], BATCHES);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }) && !pipe(port_pipe));
	tcp_listener = socket(AF_INET, SOCK_STREAM, 0);
	MUST(!bind(tcp_listener, at(HOST, 0), size) && !listen(tcp_listener, 16));
	MUST(!getsockname(tcp_listener, (struct sockaddr *)&tcp_address, &size));
	server = fork();
	serving = !server;
	channel = rdma_create_event_channel();
	MUST(server >= 0 && channel);
	if (serving) {
		MUST(!prctl(PR_SET_PDEATHSIG, SIGKILL));
		listener = new_listener(channel, RDMA_PS_TCP, HOST, 0);
		rdma_port = port_of(listener);
		MUST(write(port_pipe[1], &rdma_port, sizeof(rdma_port)) == sizeof(rdma_port));
	} else {
		close(port_pipe[1]);
		MUST(read(port_pipe[0], &rdma_port, sizeof(rdma_port)) == sizeof(rdma_port));
	}
	good = compare_rates(cycles - cycles % BATCHES, check_rate);
	hold_connections();
	if (!serving)
		good = waitpid(server, &status, 0) == server && !status && good;
	return !good;
}
