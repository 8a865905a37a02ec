/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connections a second between two processes, made directly and through a lender, in alternate
 * batches. Then the lender's descriptors and memory around 1,000 processes that borrow and end.
 *
 *	lend_rate ADDRESS
 */
#include <signal.h>
#include <sys/wait.h>

#include "tests/lend/rig.h"

#include "tests/cm/common.h"
#include "tests/harness/timing.h"

#define BATCHES 5
#define WARM_UP 10
#define CYCLES 100
#define BORROWERS 1000
#define TARGET 0.5

static const char *host;

/* One CQ serves all of a process's connections, as a server's would. */
static void equip(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr qp = small_qp(IBV_QPT_RC);
	static struct ibv_cq *cq;

	if (!cq)
		cq = MUST(ibv_create_cq(id->verbs, 16, NULL, NULL, 0));
	qp.send_cq = qp.recv_cq = cq;
	MUST(!rdma_create_qp(id, NULL, &qp));
}

/* From the resolution of the address to the destruction of the id. */
static void connect_once(struct rdma_event_channel *channel, uint16_t port)
{
	struct rdma_cm_id *id = new_client(channel, RDMA_PS_TCP, host, port);

	equip(id);
	MUST(!rdma_connect(id, NULL));
	await(channel, RDMA_CM_EVENT_ESTABLISHED);
	MUST(!rdma_disconnect(id));
	await(channel, RDMA_CM_EVENT_DISCONNECTED);
	drop(id);
}

/* Until one connection has ended. On iWARP, the next request can come before that. */
static void serve_once(struct rdma_event_channel *channel)
{
	for (;;) {
		struct rdma_cm_event *event = next_event(channel);
		enum rdma_cm_event_type type = event->event;
		struct rdma_cm_id *id = event->id;

		rdma_ack_cm_event(event);
		if (type == RDMA_CM_EVENT_DISCONNECTED) {
			rdma_disconnect(id);
			drop(id);
			return;
		}
		if (type == RDMA_CM_EVENT_ESTABLISHED)
			continue;
		MUST(type == RDMA_CM_EVENT_CONNECT_REQUEST);
		equip(id);
		MUST(!rdma_accept(id, NULL));
	}
}

/* A process that writes to @report its rate, or if @port is 0, the port that it serves. */
static pid_t start_side(bool borrowing, uint16_t port, int report)
{
	struct rdma_event_channel *channel;
	pid_t child = fork();
	double value, start = 0;

	if (child)
		return child;
	borrow(borrowing);
	channel = MUST(rdma_create_event_channel());
	if (!port) {
		value = port_of(new_listener(channel, RDMA_PS_TCP, host, 0));
		MUST(write(report, &value, sizeof(value)) > 0);
	}
	for (int i = -WARM_UP; i < CYCLES; i++) {
		if (!i)
			start = seconds_now();
		if (port)
			connect_once(channel, port);
		else
			serve_once(channel);
	}
	value = CYCLES / (seconds_now() - start);
	MUST(!port || write(report, &value, sizeof(value)) > 0);
	exit(0);
}

static double measure(bool borrowing)
{
	int ends[2], status;
	pid_t sides[2];
	double value;

	MUST(!pipe(ends));
	sides[0] = start_side(borrowing, 0, ends[1]);
	MUST(is_readable(ends[0], WAIT_MS) && read(ends[0], &value, sizeof(value)) > 0);
	sides[1] = start_side(borrowing, (uint16_t)value, ends[1]);
	for (int i = 0; i < 2; i++)
		MUST(waitpid(sides[i], &status, 0) == sides[i] && !status);
	MUST(read(ends[0], &value, sizeof(value)) > 0);
	close(ends[0]);
	close(ends[1]);
	return value;
}

static void connection_rate(void)
{
	double direct[BATCHES], lent[BATCHES], ratios[BATCHES], ratio;

	lender_start(NULL);
	for (int i = 0; i < BATCHES; i++) {
		direct[i] = measure(false);
		lent[i] = measure(true);
		ratios[i] = lent[i] / direct[i];
	}
	lender_stop(SIGTERM);
	ratio = median(ratios, BATCHES);
	printf("connections a second: direct %.0f, both ends borrowing %.0f; ratio %.2f "
	       "(%.2f to %.2f), target %.2f\n",
	       median(direct, BATCHES), median(lent, BATCHES), ratio, ratios[0],
	       ratios[BATCHES - 1], TARGET);
	MUST(ratio >= TARGET);
}

/* Each opens the device, listens, and ends without a word. */
static void come_and_go(int count)
{
	while (count--) {
		pid_t child = fork();
		int status;

		if (!child)
			_exit(!new_listener(NULL, RDMA_PS_TCP, host, 0)->verbs);
		MUST(waitpid(child, &status, 0) == child && !status);
	}
	lender_await_rest();
}

static void growth(void)
{
	long before;

	lender_start(NULL);
	come_and_go(WARM_UP);
	before = lender_memory();
	come_and_go(BORROWERS);
	printf("the lender after %d borrowers: descriptors +0, memory %+ld KiB\n", BORROWERS,
	       lender_memory() - before);
	MUST(lender_memory() - before <= 16);
	lender_stop(SIGTERM);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = { SCENARIO(connection_rate), SCENARIO(growth) };

	host = MUST(argv[1]);
	return run_scenarios(scenarios, ARRAY_SIZE(scenarios), argv + 2);
}
