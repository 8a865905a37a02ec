/* SPDX-License-Identifier: BSD-2-Clause */
/* Borrowers and lenders that are killed. This runs in a guest, on its one device. */
#include <signal.h>
#include <sys/wait.h>

#include "rig.h"

#include <infiniband/anyverbs.h>
#include <rdma/rdma_verbs.h>

#include "tests/cm/common.h"

#define HOST "192.0.2.2"
#define SILENT_HOST "192.0.2.9" /* the guest's eth0 is a dummy */

/* A connection in steps, so that it can be cut off after any of them. */
enum step {
	STEP_OPENED,
	STEP_BOUND,
	STEP_LISTENING,
	STEP_RESOLVING,
	STEP_RESOLVED,
	STEP_REQUEST_UNREAD,
	STEP_REQUESTED,
	STEP_ACCEPTED,
	STEP_ESTABLISHED,
	STEP_DISCONNECTING,
	STEP_COUNT,
};

struct pair {
	struct rdma_event_channel *passive, *active;
	struct rdma_cm_id *listener, *server, *client;
	uint16_t port;
};

static void take_step(struct pair *pair, enum step step)
{
	switch (step) {
	case STEP_OPENED:
		pair->listener = new_id(pair->passive, RDMA_PS_TCP);
		pair->client = new_id(pair->active, RDMA_PS_TCP);
		break;
	case STEP_BOUND:
		MUST(!rdma_bind_addr(pair->listener, at(HOST, pair->port)));
		break;
	case STEP_LISTENING:
		MUST(!rdma_listen(pair->listener, 0));
		break;
	case STEP_RESOLVING:
		MUST(!rdma_resolve_addr(pair->client, NULL, at(HOST, pair->port), WAIT_MS));
		break;
	case STEP_RESOLVED:
		await(pair->active, RDMA_CM_EVENT_ADDR_RESOLVED);
		MUST(!rdma_resolve_route(pair->client, WAIT_MS));
		await(pair->active, RDMA_CM_EVENT_ROUTE_RESOLVED);
		give_qp(pair->client);
		break;
	case STEP_REQUEST_UNREAD:
		MUST(!rdma_connect(pair->client, NULL) && is_readable(pair->passive->fd, WAIT_MS));
		break;
	case STEP_REQUESTED:
		pair->server = await(pair->passive, RDMA_CM_EVENT_CONNECT_REQUEST);
		give_qp(pair->server);
		break;
	case STEP_ACCEPTED:
		MUST(!rdma_accept(pair->server, NULL));
		break;
	case STEP_ESTABLISHED:
		await(pair->active, RDMA_CM_EVENT_ESTABLISHED);
		await(pair->passive, RDMA_CM_EVENT_ESTABLISHED);
		break;
	default:
		MUST(!rdma_disconnect(pair->client));
	}
}

/* The passive side always borrows. Each pair has a new port, since iWARP's linger as TCP's do. */
static struct pair connect_until(enum step last, uint16_t port, bool active_borrows)
{
	struct pair pair = { .passive = MUST(rdma_create_event_channel()), .port = port };

	borrow(active_borrows);
	pair.active = MUST(rdma_create_event_channel());
	borrow(true);
	for (enum step step = 0; step <= last; step++)
		take_step(&pair, step);
	return pair;
}

/* Everything that the kernel counts for the device: PDs, CQs, QPs, ids, MRs and contexts. */
static struct anyverbs_text resources(void)
{
	FILE *tool = MUST(popen("rdma resource show", "re"));
	struct anyverbs_text counts = { "" };

	MUST(fgets(counts.text, sizeof(counts.text), tool) && !pclose(tool));
	MUST(strstr(counts.text, " cm_id "));
	return counts;
}

static void a_killed_borrower_leaves_nothing(void)
{
	struct anyverbs_text before = resources();

	lender_start(NULL);
	for (enum step last = 0; last < STEP_COUNT; last++) {
		pid_t child = fork();
		int status;

		if (!child) {
			connect_until(last, 7100 + last, true);
			raise(SIGSTOP);
		}
		MUST(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
		MUST(last != STEP_ESTABLISHED || strcmp(resources().text, before.text) != 0);
		MUST(lender_worker() && !kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
		lender_await_rest();
	}
	EVENTUALLY(!strcmp(resources().text, before.text));
	lender_stop(SIGTERM);
}

/* Nor does a child that it has forked keep its ids. */
static void a_killed_borrowers_peer_is_told(void)
{
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener, *id;
	pid_t child;

	lender_start(NULL);
	channel = MUST(rdma_create_event_channel());
	listener = new_listener(channel, RDMA_PS_TCP, HOST, 0);
	child = fork();
	if (!child) {
		id = new_client(NULL, RDMA_PS_TCP, HOST, port_of(listener));
		give_qp(id);
		MUST(!rdma_connect(id, NULL));
		if (fork())
			raise(SIGKILL);
		/* This one lasts as long as the lender. */
		while (!raw_ask(LEND_LIST, ""))
			usleep(100000);
		_exit(0);
	}
	id = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(id);
	MUST(!rdma_accept(id, NULL));
	await(channel, RDMA_CM_EVENT_ESTABLISHED);
	await(channel, RDMA_CM_EVENT_DISCONNECTED);
	lender_stop(SIGTERM);
}

/* On iWARP, the kernel does not return from this request until the lender gives up. */
static void a_worker_that_waits_in_the_kernel_harms_nobody(void)
{
	int ends[2], status;
	pid_t child, other;

	lender_start(NULL);
	MUST(!pipe(ends));
	child = fork();
	if (!child) {
		struct rdma_cm_id *id = new_client(NULL, RDMA_PS_TCP, SILENT_HOST, 7000);

		give_qp(id);
		close(ends[1]);
		_exit(rdma_connect(id, NULL));
	}
	MUST(!close(ends[1]) && is_readable(ends[0], WAIT_MS));
	other = fork();
	if (!other) {
		connect_until(STEP_ESTABLISHED, 7150, true);
		_exit(0);
	}
	MUST(waitpid(other, &status, 0) == other && !status && !kill(child, SIGKILL));
	lender_await_rest();
	lender_stop(SIGTERM);
}

static void move_data(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	static char sent[32], received[32];
	struct ibv_mr *source = MUST(rdma_reg_msgs(from, sent, sizeof(sent)));
	struct ibv_mr *sink = MUST(rdma_reg_msgs(to, received, sizeof(received)));
	struct ibv_wc completion = { 0 };

	sent[7]++;
	MUST(!rdma_post_recv(to, NULL, received, sizeof(received), sink));
	MUST(!rdma_post_send(from, NULL, sent, sizeof(sent), source, 0));
	EVENTUALLY(ibv_poll_cq(to->recv_cq, 1, &completion) == 1);
	MUST(!completion.status && !memcmp(sent, received, sizeof(sent)));
	EVENTUALLY(ibv_poll_cq(from->send_cq, 1, &completion) == 1);
	MUST(!completion.status && !ibv_dereg_mr(source) && !ibv_dereg_mr(sink));
}

static bool blames_lender(void)
{
	return strstr(anyverbs_last_error(), "the lender of the device has ended");
}

/* Each of the two ids hears once, and after that no call waits. */
static void expect_removal(struct pair *pair)
{
	struct rdma_cm_id *first = await(pair->passive, RDMA_CM_EVENT_DEVICE_REMOVAL), *second;
	struct rdma_cm_event *event;

	MUST(blames_lender());
	second = await(pair->passive, RDMA_CM_EVENT_DEVICE_REMOVAL);
	MUST(first != second && (first == pair->listener || first == pair->server));
	MUST(second == pair->listener || second == pair->server);
	MUST(!is_readable(pair->passive->fd, 0));
	MUST(rdma_get_cm_event(pair->passive, &event) && errno == ECONNRESET && blames_lender());
	MUST(rdma_create_id(pair->passive, &first, NULL, RDMA_PS_TCP) && blames_lender());
}

static void *await_request(void *listener)
{
	struct rdma_cm_id *id;

	MUST(rdma_get_request(listener, &id) && errno == ENODEV && blames_lender());
	return NULL;
}

static void connections_outlive_the_lender(void)
{
	struct pair pair, next;
	pthread_t waiter;

	lender_start(NULL);
	pair = connect_until(STEP_ESTABLISHED, 7200, false);
	MUST(!pthread_create(&waiter, NULL, await_request,
			     new_listener(NULL, RDMA_PS_TCP, HOST, 0)));
	lender_stop(SIGKILL);
	expect_removal(&pair);
	MUST(!pthread_join(waiter, NULL));
	move_data(pair.client, pair.server);
	move_data(pair.server, pair.client);
	MUST(!is_readable(pair.active->fd, 0));
	/* The listeners have gone, and left their ports to whoever comes next. */
	EVENTUALLY(!system("! rdma resource show cm_id | grep LISTEN"));
	MUST(!rdma_create_event_channel() &&
	     strstr(anyverbs_last_error(), "cannot reach the lender"));

	/* The next lender serves the same process. */
	lender_start(NULL);
	next = connect_until(STEP_ESTABLISHED, 7201, true);
	MUST(rdma_migrate_id(pair.server, next.passive) && blames_lender());
	move_data(next.client, next.server);
	move_data(pair.client, pair.server);
	MUST(!rdma_disconnect(pair.server));
	await(pair.passive, RDMA_CM_EVENT_DISCONNECTED);
	await(pair.active, RDMA_CM_EVENT_DISCONNECTED);
	drop(pair.server);
	drop(pair.listener);
	rdma_destroy_event_channel(pair.passive);
	lender_stop(SIGTERM);
}

static void a_killed_worker_is_no_hang(void)
{
	struct pair pair;

	lender_start(NULL);
	pair = connect_until(STEP_ESTABLISHED, 7300, false);
	MUST(!kill(MUST(lender_worker()), SIGKILL));
	expect_removal(&pair);
	await(pair.active, RDMA_CM_EVENT_DISCONNECTED);
	MUST(rdma_disconnect(pair.server) && blames_lender());
	drop(pair.server);
	drop(pair.listener);
	lender_await_rest();
	connect_until(STEP_ESTABLISHED, 7301, true);
	lender_stop(SIGTERM);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_killed_borrower_leaves_nothing),
		SCENARIO(a_killed_borrowers_peer_is_told),
		SCENARIO(a_worker_that_waits_in_the_kernel_harms_nobody),
		SCENARIO(connections_outlive_the_lender),
		SCENARIO(a_killed_worker_is_no_hang),
	};

	return run_scenarios(scenarios, ARRAY_SIZE(scenarios), argv + 1);
}
