/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * No kernel speaks for a dead process of soft0, so its peers ask. An ICMP port unreachable, or the
 * word of another process there, proves that it has gone. Silence proves nothing: it may be
 * stopped.
 */
#include "librdmacm/soft/probe.h"
#include "librdmacm/soft/soft.h"

/* Three rounds fit in three seconds, so two may be lost. */
#define ROUND_MS 750
/* A host sends one ICMP error a second. A new request asks often enough to get the next. */
#define EAGER_MS 1500
#define EAGER_INTERVAL_MS 40

#define MAX_PROCESSES 512 /* more than can share a host's port */
#define MAX_REPEATS 128	  /* of requests in one round, so as not to overrun that host */

static void send_probe(const struct prober *prober, uint32_t process)
{
	uint8_t bytes[MAD_SIZE];

	probe_encode(&(struct probe){ .process = process, .time = loop_now_ns() }, bytes);
	prober->peer->link->send(prober->peer, bytes, true);
}

static bool is_older(const struct soft_id *soft, uint64_t now, uint64_t ms)
{
	return now >= soft->connected_at + ms * NS_PER_MS;
}

/* Returns whether there is any. A kernel's connections name no process, and need no probe. */
static bool probe_processes(const struct prober *prober)
{
	uint32_t probed[MAX_PROCESSES];
	struct connection *connection;
	size_t count = 0;

	list_for_each(connection, &prober->peer->connections, node) {
		uint32_t process = handshake_remote_process(connection);
		size_t i = count;

		while (i && probed[i - 1] != process)
			i--;
		if (!process || i || count == MAX_PROCESSES)
			continue;
		probed[count++] = process;
		send_probe(prober, process);
	}
	return count;
}

/*
 * Until the reply we do not know the process, so the request itself is the probe: if its listener
 * has died, it is rejected or finds a new one. Returns the time to the next look, or 0.
 */
static uint64_t chase_requests(struct prober *prober, uint64_t now, bool is_round)
{
	bool waiting = false, eager = false, ask = false;
	struct connection *connection;
	unsigned int repeats = 0;

	list_for_each(connection, &prober->peer->connections, node) {
		struct soft_id *soft;
		bool unheard;

		if (connection->state != REQ_SENT)
			continue;
		soft = container_of(connection, struct soft_id, connection);
		unheard = prober->heard_at < soft->connected_at;
		waiting = true;
		eager |= soft->refused || (unheard && !is_older(soft, now, EAGER_MS));
		ask |= !soft->refused && (unheard || is_round);
		if ((soft->refused || is_round) && is_older(soft, now, AWAIT_LISTENER_MS) &&
		    repeats++ < MAX_REPEATS) {
			soft->refused = false;
			handshake_repeat_request(connection);
		}
	}
	if (ask)
		send_probe(prober, PROCESS_ANY);
	return eager ? EAGER_INTERVAL_MS : waiting ? ROUND_MS : 0;
}

static void prober_run(struct timer *timer)
{
	struct prober *prober = container_of(timer, struct prober, timer);
	uint64_t now = loop_now_ns();
	bool is_round = now >= prober->round_at;
	uint64_t delay_ms = chase_requests(prober, now, is_round);

	if (is_round) {
		prober->round_at = now + ROUND_MS * NS_PER_MS;
		if (!probe_processes(prober) && !delay_ms)
			return;
	}
	timer_set(timer, min(delay_ms ?: ROUND_MS, (prober->round_at - now) / NS_PER_MS + 1));
}

void prober_init(struct prober *prober, struct peer *peer)
{
	*prober = (struct prober){
		.peer = peer,
		.timer = { .node = LIST_INIT(prober->timer.node), .expired = prober_run },
		.round_at = loop_now_ns() + ROUND_MS * NS_PER_MS,
	};
}

static void run_within(struct prober *prober, uint64_t ms)
{
	if (list_empty(&prober->timer.node) ||
	    prober->timer.due_ms > loop_now_ns() / NS_PER_MS + ms)
		timer_set(&prober->timer, ms);
}

void prober_note_request(struct prober *prober)
{
	const struct connection *connection;

	list_for_each(connection, &prober->peer->connections, node)
		if (!connection->orphaned)
			break;
	/* What orphans have heard is no sign that the host is still there. */
	if (!connection)
		prober->heard_at = 0;
	run_within(prober, EAGER_INTERVAL_MS);
}

void prober_note_mad(struct prober *prober)
{
	prober->heard_at = loop_now_ns();
	if (!list_empty(&prober->peer->connections))
		run_within(prober, ROUND_MS);
}

/* The rule of schedule_retry(), but with one more try only: each takes an ICMP error. */
static void refuse_request(struct prober *prober, struct soft_id *soft, const struct probe *probe)
{
	if (!is_older(soft, probe->time, AWAIT_LISTENER_MS)) {
		soft->refused |= is_older(soft, probe->time, 0);
		run_within(prober, EAGER_INTERVAL_MS);
		return;
	}
	soft->waited_ms = AWAIT_LISTENER_MS;
	if (probe->answer == PROBE_HOST_UNREACHABLE)
		handshake_end_request(
			&soft->connection, -EHOSTUNREACH,
			"no host answers at that address, or a router or a firewall "
			"refuses the way there (ICMP destination unreachable, or time exceeded)");
	else if (probe->answer == PROBE_PORT_UNREACHABLE)
		handshake_end_request(&soft->connection, 0,
				      "nobody listens on that host: its UDP port 4791 is closed "
				      "(ICMP port unreachable)");
	else
		handshake_end_request(&soft->connection, 0,
				      "nobody listens on that host, or not as the user whose "
				      "programs hold its UDP port 4791");
}

void prober_take_answer(struct prober *prober, const struct probe *probe)
{
	bool of_host = probe->process == PROCESS_ANY;
	struct connection *connection, *following;

	if (probe->answer == PROBE_PRESENT) {
		prober->heard_at = loop_now_ns();
		return;
	}
	/* An answer may have waited in a stopped process, while that host came back. */
	if (probe->answer > PROBE_HOST_UNREACHABLE || (of_host && probe->time < prober->heard_at))
		return;
	/* To a host that has answered before, the way may be down only for a moment. */
	if (probe->answer == PROBE_HOST_UNREACHABLE && prober->heard_at)
		return;
	list_for_each_safe(connection, following, &prober->peer->connections, node) {
		uint32_t process = handshake_remote_process(connection);

		if (connection->state == REQ_SENT && of_host)
			refuse_request(prober, container_of(connection, struct soft_id, connection),
				       probe);
		else if (process && (of_host ? probe->answer == PROBE_PORT_UNREACHABLE
					     : process == probe->process))
			handshake_process_died(connection);
	}
}
