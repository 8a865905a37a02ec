/* SPDX-License-Identifier: BSD-2-Clause */
/* Scenarios in which the peer, another process, is killed at each step of a connection. */
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cm/trace.h"

/* How far the peer gets. */
enum {
	REQUESTED,
	REPLIED,
	ESTABLISHED,
	TOLD_TO_END,
	STEPS
};

static const char *const step_names[] = { "after the request", "after the reply",
					  "once established", "while disconnecting" };

struct peer {
	pid_t pid;
	int reports;
};

static void report(uint16_t value)
{
	MUST(write(STDOUT_FILENO, &value, sizeof(value)) == sizeof(value));
}

static uint16_t read_report(const struct peer *peer)
{
	uint16_t value;

	MUST(is_readable(peer->reports, WAIT_MS));
	MUST(read(peer->reports, &value, sizeof(value)) == sizeof(value));
	return value;
}

static void act_as_server(struct rdma_event_channel *channel, enum rdma_port_space space, int steps)
{
	struct rdma_cm_id *id;

	report(port_of(new_listener(channel, space, host4, 0)));
	id = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	if (steps >= REPLIED)
		MUST(!rdma_accept(id, &(struct rdma_conn_param){ .qp_num = 62 }));
	if (steps >= ESTABLISHED)
		await(channel, RDMA_CM_EVENT_ESTABLISHED);
}

static void act_as_client(struct rdma_event_channel *channel, int steps, uint16_t port)
{
	struct rdma_cm_id *id = new_client(channel, RDMA_PS_TCP, host4, port);

	MUST(!rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 61 }));
	if (steps >= REPLIED)
		await(channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	if (steps >= ESTABLISHED)
		MUST(!rdma_establish(id));
}

int act_as_peer(const char *role, int steps, uint16_t port)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	MUST(channel && !prctl(PR_SET_PDEATHSIG, SIGKILL));
	if (!strcmp(role, "client"))
		act_as_client(channel, steps, port);
	else
		act_as_server(channel, strcmp(role, "service") ? RDMA_PS_TCP : RDMA_PS_UDP, steps);
	if (steps == TOLD_TO_END)
		await(channel, RDMA_CM_EVENT_DISCONNECTED);
	report(0);
	return pause();
}

static struct peer start_peer(const char *role, int steps, uint16_t port)
{
	char steps_text[16], port_text[16];
	const char *arguments[] = { "scenarios", host4, host6, role, steps_text, port_text, NULL };
	posix_spawn_file_actions_t actions;
	struct peer peer;
	int ends[2];

	printf("  %s:\n", step_names[steps]);
	snprintf(steps_text, sizeof(steps_text), "%d", steps);
	snprintf(port_text, sizeof(port_text), "%u", port);
	MUST(!pipe(ends) && !posix_spawn_file_actions_init(&actions));
	MUST(!posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO));
	MUST(!posix_spawn(&peer.pid, "/proc/self/exe", &actions, NULL, (char **)arguments,
			  environ));
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	peer.reports = ends[0];
	return peer;
}

static void kill_when_there(struct peer *peer)
{
	read_report(peer);
	MUST(!kill(peer->pid, SIGKILL) && waitpid(peer->pid, NULL, 0) == peer->pid);
	close(peer->reports);
}

/* A request that is not accepted has no events, but its attributes go when its peer does. */
static void await_silent_end(struct rdma_cm_id *id)
{
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_INIT };
	int mask;

	for (int waited = 0; !rdma_init_qp_attr(id, &attributes, &mask); waited++) {
		MUST(waited < WAIT_MS);
		usleep(1000);
	}
}

static void client_dies(void)
{
	struct rdma_cm_id *listener = new_listener(server_channel, RDMA_PS_TCP, host4, 0);
	struct rdma_conn_param answer = { .qp_num = 62 };

	for (int steps = REQUESTED; steps < STEPS; steps++) {
		struct peer peer = start_peer("client", steps, port_of(listener));
		struct rdma_cm_id *id = await(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);

		if (steps >= REPLIED)
			MUST(!rdma_accept(id, &answer));
		if (steps >= ESTABLISHED)
			await(server_channel, RDMA_CM_EVENT_ESTABLISHED);
		if (steps == TOLD_TO_END)
			MUST(!rdma_disconnect(id));
		kill_when_there(&peer);
		if (steps == REQUESTED) {
			await_silent_end(id);
			SHOW(rdma_accept(id, &answer));
			show_pending("server", server_channel);
		} else {
			server_sees();
		}
		SHOW(rdma_disconnect(id));
		drop(id);
	}
	drop(listener);
}

static void server_dies(void)
{
	for (int steps = REQUESTED; steps < STEPS; steps++) {
		struct peer peer = start_peer("server", steps, 0);
		uint16_t port = read_report(&peer);
		struct rdma_cm_id *id = new_client(client_channel, RDMA_PS_TCP, host4, port);
		struct rdma_cm_id *heir = new_id(server_channel, RDMA_PS_TCP);

		SHOW(rdma_bind_addr(heir, at(host4, port)));
		MUST(!rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 61 }));
		if (steps >= REPLIED)
			await(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
		if (steps >= ESTABLISHED)
			MUST(!rdma_establish(id));
		if (steps == TOLD_TO_END)
			MUST(!rdma_disconnect(id));
		kill_when_there(&peer);
		SHOW(rdma_bind_addr(heir, at(host4, port)));
		SHOW(rdma_listen(heir, 0));
		client_sees();
		SHOW(rdma_establish(id));
		drop(id);
		drop(heir);
	}
}

static void service_dies(void)
{
	struct peer peer = start_peer("service", REQUESTED, 0);
	struct rdma_cm_id *id = new_client(client_channel, RDMA_PS_UDP, host4, read_report(&peer));

	MUST(!rdma_connect(id, NULL));
	kill_when_there(&peer);
	client_sees();
	drop(id);
}

const struct scenario death_scenarios[] = {
	{ "the client is killed", client_dies },
	{ "the server is killed", server_dies },
	{ "a datagram service is killed", service_dies },
	{ 0 },
};
