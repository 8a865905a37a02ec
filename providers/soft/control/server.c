// SPDX-License-Identifier: BSD-2-Clause
/* The control socket, served by the first lane's thread. Nothing here waits for a client. */
#include <poll.h>
#include <stdlib.h>

#include "providers/soft/control/control.h"
#include "providers/soft/control/counters.h"
#include "util/unix_socket.h"

#define MAX_CLIENTS 16

struct control {
	struct watch listener;
	struct watch clients[MAX_CLIENTS];
	unsigned int next_evicted;
	struct timer retry;
};

static bool take_faults(struct context *context, const struct control_request *request,
			struct anyverbs_text *complaint)
{
	if (request->command == CONTROL_FAULT)
		return control_set_faults(context, request->setting, complaint);
	return faults_keep(request->setting, request->command == CONTROL_KEEP_FAULT, complaint);
}

/* Returns whether the reply went. */
static bool serve_request(struct context *context, int fd, struct control_request *request,
			  size_t length)
{
	struct control_reply *reply = calloc(1, sizeof(*reply));
	struct anyverbs_text complaint;
	size_t size = sizeof(reply->header);
	bool sent;

	if (!reply)
		return false;
	reply->header = (struct control_header){ CONTROL_MAGIC, CONTROL_VERSION };
	if (request->header.version == CONTROL_VERSION && length == sizeof(*request)) {
		request->setting[sizeof(request->setting) - 1] = '\0';
		if (request->command == CONTROL_DESCRIBE)
			control_describe(context, request->first_index, reply);
		else if (request->command == CONTROL_COUNT)
			counters_publish(context);
		else if (request->command > CONTROL_AMEND_KEPT)
			strcpy(reply->refusal, "its anyverbs does not know the command");
		else if (!take_faults(context, request, &complaint))
			snprintf(reply->refusal, sizeof(reply->refusal), "%.255s", complaint.text);
		size = offsetof(struct control_reply, qps) + reply->qp_count * sizeof(*reply->qps);
	}
	sent = unix_send(fd, reply, size, NULL, 0, MSG_DONTWAIT) > 0;
	free(reply);
	return sent;
}

static void client_ready(struct lane *lane, struct watch *client)
{
	struct pollfd hung_up = { .fd = client->fd };
	struct control_request request;
	ssize_t length;

	if (!watch_need_all(lane, client))
		return;
	length = recv(client->fd, &request, sizeof(request), MSG_DONTWAIT);
	if (length < 0 && errno == EAGAIN)
		return;
	/* A tool that gave up on a stopped process has told its user that no fault was set. */
	if (length < (ssize_t)sizeof(request.header) || request.header.magic != CONTROL_MAGIC ||
	    poll(&hung_up, 1, 0) ||
	    !serve_request(context_of(lane->hca), client->fd, &request, length))
		watch_close(lane, client);
}

static bool is_own_user(int fd)
{
	struct ucred client;

	/* Every user without a mapping here has the overflow id, and then no process id either. */
	return !unix_peer_credentials(fd, &client) && client.uid == geteuid() && client.pid;
}

/* Clients that stay must not keep others out. */
static struct watch *find_free_client(struct lane *lane, struct control *control)
{
	struct watch *oldest = &control->clients[control->next_evicted++ % MAX_CLIENTS];

	for (int i = 0; i < MAX_CLIENTS; i++)
		if (control->clients[i].fd < 0)
			return &control->clients[i];
	watch_close(lane, oldest);
	return oldest;
}

static void accept_client(struct lane *lane, struct watch *listener)
{
	struct control *control = container_of(listener, struct control, listener);
	int fd = unix_accept(listener->fd, SOCK_NONBLOCK);

	if (fd >= 0 && is_own_user(fd)) {
		watch_start(lane, find_free_client(lane, control), fd, client_ready);
	} else if (fd >= 0) {
		close(fd);
	} else if (fd != -EAGAIN && fd != -ECONNABORTED) {
		/* Out of descriptors, the listener would stay readable and the thread spin. */
		watch_close(lane, listener);
		timer_start(lane, &control->retry, SECOND);
	}
}

/* The device works without its control socket, so a failure only means a later attempt. */
static void start_listening(struct lane *lane, struct timer *retry)
{
	struct unix_address address = unix_address(CONTROL_SOCKET, lane->hca->number);
	struct control *control = container_of(retry, struct control, retry);
	int fd = unix_listen(SOCK_SEQPACKET | SOCK_NONBLOCK, &address);

	if (fd < 0 || watch_start(lane, &control->listener, fd, accept_client))
		timer_start(lane, retry, SECOND);
}

int control_open(struct context *context)
{
	struct control *control = calloc(1, sizeof(*control));

	if (!control)
		return anyverbs_fail(ENOMEM, "no memory for the control socket");
	context->control = control;
	control->listener.fd = -1;
	for (int i = 0; i < MAX_CLIENTS; i++)
		control->clients[i].fd = -1;
	timer_init(&control->retry, start_listening);
	start_listening(hca_first_lane(&context->hca), &control->retry);
	return 0;
}

void control_close(struct context *context)
{
	struct lane *lane = hca_first_lane(&context->hca);
	struct control *control = context->control;

	if (!control)
		return;
	for (int i = 0; i < MAX_CLIENTS; i++)
		watch_close(lane, &control->clients[i]);
	watch_close(lane, &control->listener);
	timer_stop(&control->retry);
	context->control = NULL;
	free(control);
}
