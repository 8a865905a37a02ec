// SPDX-License-Identifier: BSD-2-Clause
/* --serve: the other end of --to. No client can keep another waiting for long. */
#include <endian.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "exchange.h"

#define SESSIONS 8
#define FAMILIES 2
#define RESOLVE_MS 1000

struct session {
	struct endpoint end;
	int64_t deadline;
	bool replied;
};

static struct {
	const char *only;
	struct rdma_event_channel *events;
	struct session sessions[SESSIONS];
	struct request requests[REMEMBERED_REQUESTS];
	int datagrams[REMEMBERED_REQUESTS];
	unsigned int request_count;
} server;

static void tell(struct rdma_cm_id *id, enum level level, const char *message)
{
	subject(address_text(rdma_get_peer_addr(id)).text);
	finding(level, "client", "", "%s", message);
}

/* The client's last acknowledgement may be overtaken by its disconnection, which is fine. */
static void end_session(struct session *session, const char *reason)
{
	if (session->replied)
		tell(session->end.id, LEVEL_OK, "its data was returned");
	else
		tell(session->end.id, LEVEL_NOTE, text_of("it did not finish: %s", reason).text);
	endpoint_close(&session->end);
	*session = (struct session){ 0 };
}

/* A free one has the earliest deadline of all. */
static struct session *oldest_session(void)
{
	struct session *oldest = server.sessions;

	for (int i = 1; i < SESSIONS; i++)
		if (server.sessions[i].deadline < oldest->deadline)
			oldest = &server.sessions[i];
	return oldest;
}

static void remember_request(const struct endpoint *end)
{
	unsigned int slot = server.request_count++ % REMEMBERED_REQUESTS;

	if (server.datagrams[slot] >= 0)
		close(server.datagrams[slot]);
	server.requests[slot] = (struct request){ .token = end->peer.token };
	server.datagrams[slot] = datagram_send(rdma_get_peer_addr(end->id));
}

/* Returns why the request is refused, or NULL. */
static const char *accept_request(struct endpoint *end, const struct rdma_cm_event *event)
{
	struct greeting greeting = { 0 };
	struct rdma_conn_param param = { .private_data = &greeting,
					 .private_data_len = sizeof(greeting),
					 .responder_resources = RDMA_MAX_RESP_RES,
					 .initiator_depth = 1,
					 .rnr_retry_count = 6 };

	if (!endpoint_take_greeting(end, event))
		return "the request is not from this version of anyverbs doctor --to";
	remember_request(end);
	if (server.only && strcmp(server.only, ibv_get_device_name(end->id->verbs->device)) != 0)
		return "the request came to another device than the server's --device";
	if (!endpoint_open(end, &greeting) ||
	    !endpoint_receive(end, end->memory->areas[RECEIVED], AREA_BYTES) ||
	    fcntl(end->channel->fd, F_SETFL, O_NONBLOCK) || rdma_accept(end->id, &param))
		return anyverbs_last_error();
	return NULL;
}

static void take_request(struct rdma_cm_event *event)
{
	struct endpoint end = { .id = event->id };
	const char *refusal = accept_request(&end, event);
	struct session *session = oldest_session();

	rdma_ack_cm_event(event);
	if (refusal) {
		char reason[148] = ""; /* as much as a rejection carries */

		snprintf(reason, sizeof(reason), "%s", refusal);
		rdma_reject(end.id, reason, sizeof(reason));
		tell(end.id, LEVEL_NOTE, text_of("it was rejected: %s", reason).text);
		endpoint_close(&end);
		return;
	}
	if (session->end.id)
		end_session(session, "newer clients needed its place");
	*session = (struct session){ end, now_ms() + INT64_C(1000) * SESSION_SECONDS, false };
	end.id->context = session;
}

static void take_event(void)
{
	struct rdma_cm_event *event;
	enum rdma_cm_event_type type;
	struct session *session;

	if (rdma_get_cm_event(server.events, &event))
		return;
	type = event->event;
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		take_request(event);
		return;
	}
	session = event->id->context;
	rdma_ack_cm_event(event);
	if (session && type != RDMA_CM_EVENT_ESTABLISHED)
		end_session(session, rdma_event_str(type));
}

static bool take_completion(struct session *session, const struct ibv_wc *wc)
{
	struct endpoint *end = &session->end;
	struct memory *memory = end->memory;
	int path, interface;

	if (wc->opcode == IBV_WC_RECV)
		return endpoint_post(end, IBV_WR_RDMA_READ, memory->areas[FIRST], AREA_BYTES,
				     FIRST);
	if (wc->opcode != IBV_WC_RDMA_READ)
		return true;
	path_mtus(rdma_get_peer_addr(end->id), &path, &interface);
	memory->mtus = (struct mtus){ htobe32(path), htobe32(interface) };
	session->replied =
		endpoint_post(end, IBV_WR_RDMA_WRITE, memory->areas[FIRST], AREA_BYTES, WRITTEN) &&
		endpoint_post(end, IBV_WR_SEND, memory->areas[RECEIVED], AREA_BYTES, FIRST) &&
		endpoint_post(end, IBV_WR_SEND, &memory->mtus, sizeof(memory->mtus), FIRST);
	return session->replied;
}

static void take_completions(struct session *session)
{
	struct ibv_wc wc;

	endpoint_rearm(&session->end);
	while (session->end.id && ibv_poll_cq(session->end.cq, 1, &wc) > 0) {
		if (wc.status)
			end_session(session, endpoint_failure(&session->end, &wc).text);
		else if (!take_completion(session, &wc))
			end_session(session, anyverbs_last_error());
	}
}

static void find_inability(const union address *client, struct view *view)
{
	union address to = address_with_port(&client->any, SERVICE_PORT);
	struct rdma_cm_id *id = NULL;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(id, NULL, &to.any, RESOLVE_MS))
		snprintf(view->inability, sizeof(view->inability), "%s", anyverbs_last_error());
	if (id)
		rdma_destroy_id(id);
}

static void give_view(int listener)
{
	union address client = { .storage = { 0 } }, own = client;
	socklen_t size = sizeof(client);
	int fd = accept4(listener, &client.any, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct view view;

	if (fd < 0)
		return;
	memset(&view, 0, sizeof(view));
	getsockname(fd, &own.any, &size);
	memcpy(view.magic, MAGIC, sizeof(view.magic));
	for (int i = 0; i < REMEMBERED_REQUESTS; i++)
		if (server.requests[i].token && !server.requests[i].refusal.kind)
			server.requests[i].refusal = datagram_refusal(server.datagrams[i], 0);
	memcpy(view.requests, server.requests, sizeof(view.requests));
	view.client = gid_of(&client.any);
	view.server = gid_of(&own.any);
	find_inability(&client, &view);
	send(fd, &view, sizeof(view), MSG_NOSIGNAL);
	close(fd);
	subject(address_text(&client.any).text);
	finding(LEVEL_NOTE, "client", "", "it asked over TCP why it cannot connect");
}

static union address wildcard(int family, uint16_t port)
{
	union address address = { .storage = { .ss_family = family } };

	address.v4.sin_port = htons(port);
	return address;
}

static bool listen_for_requests(int family)
{
	union address address = wildcard(family, SERVICE_PORT);
	struct rdma_cm_id *id;
	int on = 1;

	return !rdma_create_id(server.events, &id, NULL, RDMA_PS_TCP) &&
	       !rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on)) &&
	       !rdma_bind_addr(id, &address.any) && !rdma_listen(id, 4 * SESSIONS);
}

static int listen_for_questions(int family)
{
	int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
	union address address = wildcard(family, VIEW_PORT);

	if (fd >= 0) {
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
		if (!bind(fd, &address.any, sizeof(address)) && !listen(fd, SESSIONS))
			return fd;
	}
	finding(LEVEL_WARNING, "serve", "",
		"TCP port %d cannot be had for IPv%d (%s), so clients learn less of a firewall",
		VIEW_PORT, family == AF_INET ? 4 : 6, strerror(errno));
	if (fd >= 0)
		close(fd);
	return -1;
}

static void start(struct pollfd questions[FAMILIES])
{
	struct ibv_device **list = list_devices(NULL, EXIT_FAILURE);

	find_device(list, server.only, EXIT_FAILURE);
	ibv_free_device_list(list);
	subject("machine");
	server.events = rdma_create_event_channel();
	if (!server.events || !listen_for_requests(AF_INET))
		die_of_verb(EXIT_FAILURE);
	if (!listen_for_requests(AF_INET6))
		finding(LEVEL_WARNING, "serve", "", "IPv6 is not served: %s",
			anyverbs_last_error());
	fcntl(server.events->fd, F_SETFL, O_NONBLOCK);
	questions[0] = (struct pollfd){ .fd = listen_for_questions(AF_INET), .events = POLLIN };
	questions[1] = (struct pollfd){ .fd = listen_for_questions(AF_INET6), .events = POLLIN };
	finding(LEVEL_NOTE, "serve", "",
		"serving until interrupted, at every address and without authentication: RDMA "
		"port %d (over RoCE, UDP port %d) and TCP port %d. Whoever connects can read and "
		"write %zu KiB of zeroed memory of their own for %d s, and nothing else",
		SERVICE_PORT, ROCE_PORT, VIEW_PORT, sizeof(struct memory) >> 10, SESSION_SECONDS);
}

void serve(const char *only)
{
	struct pollfd fds[SESSIONS + FAMILIES + 1], *questions = fds + SESSIONS;
	struct pollfd *events = questions + FAMILIES;

	server.only = only;
	memset(server.datagrams, -1, sizeof(server.datagrams));
	start(questions);
	*events = (struct pollfd){ .fd = server.events->fd, .events = POLLIN };
	for (;;) {
		for (int i = 0; i < SESSIONS; i++) {
			const struct endpoint *end = &server.sessions[i].end;

			fds[i] = (struct pollfd){ end->id ? end->channel->fd : -1, POLLIN, 0 };
		}
		if (poll(fds, ARRAY_SIZE(fds), 1000) < 0 && errno != EINTR)
			err(EXIT_FAILURE, "cannot wait for clients");
		for (int i = 0; i < SESSIONS; i++) {
			struct session *session = &server.sessions[i];

			if (fds[i].revents)
				take_completions(session);
			if (session->end.id && now_ms() > session->deadline)
				end_session(session, "its time ran out");
		}
		if (events->revents)
			take_event();
		for (int i = 0; i < FAMILIES; i++)
			if (questions[i].revents)
				give_view(questions[i].fd);
	}
}
