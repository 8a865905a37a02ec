// SPDX-License-Identifier: BSD-2-Clause
/* --to: connects to --serve on another host, and moves checked data both ways. */
#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "exchange.h"

/* Time for a neighbour not to resolve, and for the connection manager to ask twice. */
#define CONNECT_MS 5000
#define REPLY_MS 10000
/* Payloads are padded to a multiple of this. */
#define LENGTH_STEP 4
#define REJECT_NO_LISTENER 8
/* UDP, the BTH and the ICRC; a write has a RETH too, and a read response an AETH. */
#define COMMON_HEADERS (8 + 12 + 4)
#define RETH_BYTES 16
#define AETH_BYTES 4
#define LONGEST_PACKET (40 + COMMON_HEADERS + RETH_BYTES + 4096)

struct client {
	struct rdma_event_channel *events;
	struct endpoint end;
	struct attempt attempt;
	struct anyverbs_text reason;
	bool answered; /* by a listener, or else the network is to be examined */
	int64_t deadline;
	uint32_t path_mtu;
	/* Where messages of growing length stopped arriving, if they did. */
	struct limit {
		enum ibv_wr_opcode opcode;
		uint32_t passed;
	} limit;
};

static bool fail(struct client *client, struct anyverbs_text reason)
{
	client->reason = reason;
	return false;
}

static bool check(struct client *client, bool succeeded)
{
	return succeeded || fail(client, text_of("%s", anyverbs_last_error()));
}

static bool await_event(struct client *client, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	bool right;

	if (!await_fd(client->events->fd, POLLIN, client->attempt.deadline))
		return fail(client, text_of("no answer came in %d s", CONNECT_MS / 1000));
	if (!check(client, !rdma_get_cm_event(client->events, &event)))
		return false;
	right = event->event == type;
	if (event->event == RDMA_CM_EVENT_REJECTED) {
		client->attempt.no_listener =
			event->status == REJECT_NO_LISTENER || event->status == -ECONNREFUSED;
		client->answered = event->status > 0 && !client->attempt.no_listener;
	}
	if (client->answered && event->param.conn.private_data_len) {
		fail(client, text_of("it rejected the request (status %d): %.*s", event->status,
				     event->param.conn.private_data_len,
				     (const char *)event->param.conn.private_data));
	} else if (!right) {
		fail(client, event->status ? text_of("%s", anyverbs_last_error())
					   : text_of("%s", rdma_event_str(event->event)));
	} else if (type == RDMA_CM_EVENT_ESTABLISHED) {
		client->answered = true;
		right = endpoint_take_greeting(&client->end, event) ||
			fail(client, text_of("what listens on port %d is not this version of "
					     "anyverbs doctor --serve",
					     SERVICE_PORT));
	}
	rdma_ack_cm_event(event);
	return right;
}

static bool resolve(struct client *client)
{
	union address peer = address_with_port(&client->attempt.route->peer.any, SERVICE_PORT);
	struct endpoint *end = &client->end;
	struct ibv_port_attr port;

	client->attempt.deadline = now_ms() + CONNECT_MS;
	client->answered = false;
	if (!check(client, !rdma_create_id(client->events, &end->id, NULL, RDMA_PS_TCP) &&
				   !rdma_resolve_addr(end->id, NULL, &peer.any, CONNECT_MS)) ||
	    !await_event(client, RDMA_CM_EVENT_ADDR_RESOLVED) ||
	    !check(client, !rdma_resolve_route(end->id, CONNECT_MS)) ||
	    !await_event(client, RDMA_CM_EVENT_ROUTE_RESOLVED) ||
	    !check(client, !ibv_query_port(end->id->verbs, end->id->port_num, &port)))
		return false;
	client->attempt.roce = is_roce(end->id->verbs->device, &port);
	return true;
}

static bool establish(struct client *client)
{
	struct greeting greeting = { .token = client->attempt.token };
	struct rdma_conn_param param = { .private_data = &greeting,
					 .private_data_len = sizeof(greeting),
					 .responder_resources = 1,
					 .initiator_depth = RDMA_MAX_INIT_DEPTH,
					 .retry_count = 7,
					 .rnr_retry_count = 6 };
	struct endpoint *end = &client->end;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	if (!check(client, endpoint_open(end, &greeting) && !rdma_connect(end->id, &param)) ||
	    !await_event(client, RDMA_CM_EVENT_ESTABLISHED) ||
	    !check(client, !ibv_query_qp(end->id->qp, &attr, IBV_QP_PATH_MTU, &init)))
		return false;
	client->path_mtu = 128U << attr.path_mtu;
	client->deadline = now_ms() + INT64_C(1000) * SESSION_SECONDS;
	return true;
}

static bool await_completion(struct client *client)
{
	int64_t deadline = min(client->deadline, now_ms() + REPLY_MS);
	struct endpoint *end = &client->end;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(end->cq, 1, &wc))) {
		if (!await_fd(end->channel->fd, POLLIN, deadline))
			return fail(client, text_of("the server did not go on in time"));
		if (!check(client, endpoint_rearm(end)))
			return false;
	}
	return check(client, count > 0) && (!wc.status || fail(client, endpoint_failure(end, &wc)));
}

static bool move(struct client *client, enum ibv_wr_opcode opcode, enum area area)
{
	struct endpoint *end = &client->end;

	return check(client,
		     endpoint_post(end, opcode, end->memory->areas[area], AREA_BYTES, FIRST)) &&
	       await_completion(client);
}

/* One packet of each length, shortest first, so the first to fail shows what the path takes. */
static bool try_each_length(struct client *client, enum ibv_wr_opcode opcode)
{
	struct endpoint *end = &client->end;
	uint32_t posted = 0;

	for (uint32_t passed = 0; passed < client->path_mtu; passed += LENGTH_STEP) {
		while (posted < min(client->path_mtu, passed + QUEUE_DEPTH * LENGTH_STEP)) {
			posted += LENGTH_STEP;
			if (!check(client, endpoint_post(end, opcode, end->memory->areas[READ_BACK],
							 posted, FIRST)))
				return false;
		}
		if (!await_completion(client)) {
			client->limit = (struct limit){ opcode, passed };
			return false;
		}
	}
	return true;
}

static void fill(struct client *client, uint32_t state)
{
	for (int i = 0; i < AREA_BYTES; i++) {
		state = state * 1664525 + 1013904223;
		client->end.memory->areas[FIRST][i] = state >> 24;
	}
}

static bool compare(struct client *client, enum area area, const char *what)
{
	const struct memory *memory = client->end.memory;

	return !memcmp(memory->areas[FIRST], memory->areas[area], AREA_BYTES) ||
	       fail(client, text_of("%s completed, but the bytes did not arrive intact", what));
}

static bool exchange(struct client *client)
{
	struct endpoint *end = &client->end;
	struct memory *memory = end->memory;

	client->limit.passed = 0;
	if (client->attempt.roce && (!try_each_length(client, IBV_WR_RDMA_WRITE) ||
				     !try_each_length(client, IBV_WR_RDMA_READ)))
		return false;
	fill(client, client->attempt.token);
	if (!move(client, IBV_WR_RDMA_WRITE, FIRST) || !move(client, IBV_WR_RDMA_READ, READ_BACK) ||
	    !compare(client, READ_BACK, "this host's write and read"))
		return false;
	fill(client, ~client->attempt.token);
	return check(client, endpoint_receive(end, memory->areas[RECEIVED], AREA_BYTES) &&
				     endpoint_receive(end, &memory->mtus, sizeof(memory->mtus))) &&
	       move(client, IBV_WR_SEND, FIRST) && await_completion(client) &&
	       await_completion(client) && compare(client, RECEIVED, "a send each way") &&
	       compare(client, WRITTEN, "the server's read and write");
}

static void report_narrowing(const char *way, const char *whose, int path, int interface)
{
	if (path > 0 && path < min(interface, LONGEST_PACKET))
		finding(LEVEL_WARNING, "mtu",
			text_of("raise the MTU on the path, or lower that of %s interface to %d",
				whose, path)
				.text,
			"a router or route on the way %s has an MTU of %d, and %s interface %d: "
			"soft0 sends longer packets in fragments, which other devices drop",
			way, path, whose, interface);
}

static void report_success(const struct client *client)
{
	const struct mtus *far = &client->end.memory->mtus;
	int path, interface;

	finding(LEVEL_OK, "peer", "",
		"sends, writes and reads of %d bytes arrived intact both ways, over %s with a "
		"path_mtu of %u",
		AREA_BYTES, ibv_get_device_name(client->end.id->verbs->device), client->path_mtu);
	if (!client->attempt.roce)
		return;
	path_mtus(&client->attempt.route->peer.any, &path, &interface);
	report_narrowing("there", "this host's", path, interface);
	report_narrowing("back", "the peer's", (int)be32toh(far->path),
			 (int)be32toh(far->interface));
}

static void report_limit(const struct client *client)
{
	bool there = client->limit.opcode == IBV_WR_RDMA_WRITE;
	uint32_t packet = (client->attempt.route->peer.any.sa_family == AF_INET ? 20 : 40) +
			  COMMON_HEADERS + (there ? RETH_BYTES : AETH_BYTES) + client->limit.passed;

	finding(LEVEL_FAILURE, "mtu",
		text_of("raise the MTU of each switch, router and interface on the path, or lower "
			"that of both hosts' interfaces to %u",
			packet)
			.text,
		"an MTU on the way %s is too small for a path_mtu of %u: IP packets of %u bytes "
		"pass (%u of data), and longer ones are lost",
		there ? "there" : "back", client->path_mtu, packet, client->limit.passed);
}

/* A failure is put down to the length only if a second connection fails at the same one. */
static void try_data(struct client *client)
{
	struct anyverbs_text reason;
	struct limit limit;

	if (exchange(client)) {
		report_success(client);
		return;
	}
	reason = client->reason;
	limit = client->limit;
	endpoint_close(&client->end);
	if (limit.passed && resolve(client) && establish(client) && !exchange(client) &&
	    limit.opcode == client->limit.opcode && limit.passed == client->limit.passed)
		report_limit(client);
	else
		finding(LEVEL_FAILURE, "peer", "", "it connected, but the data failed: %s",
			reason.text);
}

static void try_peer(struct client *client, const char *only)
{
	bool resolved = resolve(client);
	const char *device = resolved ? ibv_get_device_name(client->end.id->verbs->device) : NULL;

	if (resolved && only && strcmp(only, device) != 0) {
		finding(LEVEL_WARNING, "peer", text_of("say --device %s", device).text,
			"not tried: the connection manager reaches it by %s", device);
	} else if (resolved && establish(client)) {
		try_data(client);
	} else if (client->answered || (resolved && !client->end.id->qp)) {
		finding(LEVEL_FAILURE, "peer", "", "%s", client->reason.text);
	} else {
		client->attempt.reason = client->reason.text;
		explain_attempt(&client->attempt);
	}
}

void check_peer(const struct route *route, const char *only)
{
	struct client client = {
		.events = rdma_create_event_channel(),
		.attempt = { .route = route, .token = (now_ms() << 16 ^ getpid()) | 1U << 31 },
	};

	subject(address_text(&route->peer.any).text);
	if (!client.events) {
		finding(LEVEL_WARNING, "peer", "", "not tried: %s", anyverbs_last_error());
		return;
	}
	client.attempt.datagram = datagram_send(&route->peer.any);
	try_peer(&client, only);
	if (client.attempt.datagram >= 0)
		close(client.attempt.datagram);
	endpoint_close(&client.end);
	rdma_destroy_event_channel(client.events);
}
