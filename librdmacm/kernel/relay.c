/* SPDX-License-Identifier: BSD-2-Clause */
/* The kernel's commands for a process that borrows its devices, by way of the lender. */
#include "librdmacm/kernel/relay.h"

#include "librdmacm/cm.h"
#include "util/descriptor.h"
#include "util/lend_client.h"

/* A connection to a lender. The last of those that a process has made lasts as long as it does. */
struct relay_session {
	struct list node;
	int fd; /* -1 in a forked child */
	unsigned int channels;
};

/* Held from a request to its reply, and over what follows. It may be taken under cm_lock(). */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list sessions = LIST_INIT(sessions);
static struct relay_session *current;
static struct lend_cm_reply reply;

bool relay_is_wanted(void)
{
	return lend_setting();
}

/* The parent's ids must end with the parent. */
void relay_after_fork(void)
{
	struct relay_session *session;

	pthread_mutex_init(&lock, NULL);
	list_for_each(session, &sessions, node) {
		fd_close(session->fd);
		session->fd = -1;
	}
	current = NULL;
}

static void session_free_if_unused(struct relay_session *session)
{
	if (session == current || session->channels)
		return;
	list_remove(&session->node);
	fd_close(session->fd);
	free(session);
}

static int session_start(void)
{
	struct relay_session *session = calloc(1, sizeof(*session));
	struct lend_reply *answer = malloc(sizeof(*answer));
	int fd = -ENOMEM;

	if (session && answer) {
		fd = lend_ask(&(struct lend_request){ .type = LEND_CM }, answer);
		if (fd < 0)
			cm_set_cause(-fd, answer->reason);
		else
			fd = fd_own(fd);
	}
	free(answer);
	if (fd < 0) {
		free(session);
		return fd;
	}
	session->fd = fd;
	list_append(&sessions, &session->node);
	current = session;
	return 0;
}

/* Leaves an answer of @size bytes in reply. @fd may be NULL. */
static int exchange(const struct relay_session *session, const struct lend_cm_request *request,
		    size_t size, int *fd)
{
	size_t request_size = offsetof(struct lend_cm_request, body) + request->header.in;
	ssize_t length;

	do
		length = unix_send(fd_checked(session->fd), request, request_size, NULL, 0, 0);
	while (length == -EINTR);
	if (length > 0)
		do
			length = unix_receive(session->fd, &reply, sizeof(reply), fd, !!fd, 0);
		while (length == -EINTR);
	if (!length || length == -EPIPE || length == -ECONNRESET)
		return cm_set_cause(ECONNRESET, LEND_GONE);
	if (length < 0)
		return (int)length;
	length -= sizeof(reply.status);
	if (length >= 0 && reply.status.error > 0) {
		reply.reason[min((size_t)length, sizeof(reply.reason) - 1)] = '\0';
		return cm_set_cause(reply.status.error, reply.reason);
	}
	return (size_t)length == size && (!fd || *fd >= 0) ? 0 : -EPROTO;
}

static int open_in_session(struct relay_channel *channel)
{
	static const struct lend_cm_request request = { .type = LEND_CM_OPEN_CHANNEL };
	struct relay_session *session;
	int error = current ? 0 : session_start(), fd = -1;

	if (error)
		return error;
	session = current;
	error = exchange(session, &request, sizeof(reply.channel), &fd);
	if (!error) {
		*channel = (struct relay_channel){ session, reply.channel, LIST_INIT(channel->ids),
						   false };
		session->channels++;
		return fd;
	}
	if (error == -ECONNRESET) {
		current = NULL;
		session_free_if_unused(session);
	} else if (error == -EMFILE && !reply.status.error) {
		/* The lender has made it, and we had no room for its socket. */
		exchange(session,
			 &(struct lend_cm_request){ .type = LEND_CM_CLOSE_CHANNEL,
						    .channel = reply.channel },
			 0, NULL);
	}
	return error;
}

int relay_open(struct relay_channel *channel)
{
	int fd;

	pthread_mutex_lock(&lock);
	fd = open_in_session(channel);
	/* Another lender may have taken the place of the one that has gone. */
	if (fd == -ECONNRESET)
		fd = open_in_session(channel);
	pthread_mutex_unlock(&lock);
	return fd;
}

void relay_close(struct relay_channel *channel)
{
	struct lend_cm_request request = { .type = LEND_CM_CLOSE_CHANNEL,
					   .channel = channel->number };

	pthread_mutex_lock(&lock);
	exchange(channel->session, &request, 0, NULL);
	channel->session->channels--;
	session_free_if_unused(channel->session);
	pthread_mutex_unlock(&lock);
}

static int append_option(struct lend_cm_request *request, const struct rdma_ucm_set_option *option)
{
	if (option->optlen > sizeof(request->body) - sizeof(*option))
		return cm_set_cause(EMSGSIZE, "the value is too long for the lender");
	if (option->optlen)
		memcpy(request->body + sizeof(*option), (void *)(uintptr_t)option->optval,
		       option->optlen);
	request->header.in += option->optlen;
	return 0;
}

/* The pointer to it is the first field of every command but one. */
static void *response_of(uint32_t command, const void *body)
{
	const struct rdma_ucm_create_id *create = body;
	uint64_t address;

	memcpy(&address, command == RDMA_USER_CM_CMD_CREATE_ID ? (void *)&create->response : body,
	       sizeof(address));
	return (void *)(uintptr_t)address;
}

int relay_submit(const struct relay_channel *channel, uint32_t command, const void *body,
		 size_t size, size_t response_size)
{
	struct lend_cm_request request;
	int error = 0;

	request.type = LEND_CM_COMMAND;
	request.channel = channel->number;
	request.header = (struct lend_cm_header){ command, size, response_size };
	memcpy(request.body, body, size);
	if (command == RDMA_USER_CM_CMD_SET_OPTION)
		error = append_option(&request, body);
	if (error)
		return error;
	/* A thread may get the command's event and destroy its subject, but waits for this. */
	pthread_mutex_lock(&lock);
	error = exchange(channel->session, &request, response_size, NULL);
	if (!error && response_size)
		memcpy(response_of(command, body), reply.response, response_size);
	pthread_mutex_unlock(&lock);
	return error;
}

void relay_await_replies(void)
{
	pthread_mutex_lock(&lock);
	pthread_mutex_unlock(&lock);
}

bool relay_recall_route(const struct relay_id *entry, struct ucma_route *route)
{
	bool known;

	cm_lock();
	known = entry->snapshot.has_route;
	if (known)
		memcpy(route, entry->snapshot.route, sizeof(*route));
	cm_unlock();
	return known;
}

bool relay_recall_qp_attr(const struct relay_id *entry, uint32_t qp_state,
			  struct ib_uverbs_qp_attr *attr)
{
	uint32_t index = qp_state - IBV_QPS_INIT;
	bool known;

	cm_lock();
	known = index < ARRAY_SIZE(entry->snapshot.qp_attr) && !entry->has_options &&
		entry->snapshot.qp_states & 1U << index;
	if (known)
		*attr = entry->snapshot.qp_attr[index];
	cm_unlock();
	return known;
}

void relay_outdate(struct relay_id *entry, uint32_t command)
{
	cm_lock();
	entry->snapshot.qp_states = 0;
	/* An option can be set at any time, so a snapshot that is on its way may lack it too. */
	entry->has_options |= command == RDMA_USER_CM_CMD_SET_OPTION;
	cm_unlock();
}

void relay_add_id(struct relay_channel *channel, struct relay_id *entry, struct cm_id *id)
{
	entry->id = id;
	list_append(&channel->ids, &entry->node);
}

/* No other event suits an id in any state, and tells the program that it must destroy the id. */
static void end_channel(struct relay_channel *channel)
{
	struct relay_id *entry;

	channel->ended = true;
	list_for_each(entry, &channel->ids, node) {
		struct cm_event *event =
			cm_event_new(entry->id, RDMA_CM_EVENT_DEVICE_REMOVAL, -ECONNRESET);

		if (event) {
			event->cause = LEND_GONE;
			cm_event_post(event);
		}
	}
}

int relay_get_event(struct cm_channel *owner, struct relay_channel *channel, int socket,
		    struct lend_cm_event *event)
{
	ssize_t length = unix_receive(socket, event, sizeof(*event), NULL, 0, MSG_DONTWAIT);

	if (length == sizeof(*event))
		return 0;
	if (length == -EAGAIN || length == -EBADF)
		return (int)length;
	if (!channel->ended)
		end_channel(channel);
	/* To wait would be to hang, unless another back end has events for this channel. */
	return owner->backends == 1U << CM_BACKEND_KERNEL ? cm_set_cause(ECONNRESET, LEND_GONE)
							  : -EAGAIN;
}
