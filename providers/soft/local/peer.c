// SPDX-License-Identifier: BSD-2-Clause
/* Finding other nodes, greeting them, and losing them. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "providers/soft/local/local.h"

/* Lets the survivor's program poll what did arrive before its receives are flushed. */
#define MOURNING (500 * MILLISECOND)
#define REGREET_DELAY (10 * MILLISECOND)
#define RELISTEN_DELAY (50 * MILLISECOND)

static void close_quietly(int fd)
{
	int saved = errno;

	close(fd);
	errno = saved;
}

/* Returns a socket to that node, or -1. */
static int dial(uint32_t number, struct ucred *credentials)
{
	struct sockaddr_un address;
	socklen_t length = socket_address(&address, SOCKET_PREFIX "node/%u", number);
	int fd = packet_socket();

	if (fd < 0 ||
	    (!connect(fd, (struct sockaddr *)&address, length) && credentials_of(fd, credentials)))
		return fd;
	close_quietly(fd);
	return -1;
}

/* A user may have only so many descriptors in flight, and a crowd that connects at once has more.
 */
static void send_greetings(struct node *node, struct timer *timer)
{
	struct peer *peer = container_of(timer, struct peer, regreet);

	if (peer->ring_fd >= 0 && greeting_send(node, peer->out.socket.fd, peer->ring_fd)) {
		close(peer->ring_fd);
		peer->ring_fd = -1;
	}
	if (peer->owes_reply)
		peer->owes_reply = !greeting_send(node, peer->in.socket.fd,
						  peer->has_directory ? node->directory_fd : -1);
	/* If the socket has closed instead, the peer is lost before this expires. */
	if (peer->ring_fd >= 0 || peer->owes_reply)
		timer_start(node, timer, REGREET_DELAY);
}

static struct peer *peer_new(struct node *node, uint32_t number, const struct ucred *credentials)
{
	struct peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return NULL;
	peer->node = node;
	peer->number = number;
	peer->pid = credentials->pid;
	peer->uid = credentials->uid;
	peer->in.socket.fd = peer->out.socket.fd = peer->ring_fd = -1;
	peer->calls = CALL_WANTED | (node->uses_events ? CALL_EXACT : 0);
	list_init(&peer->busy);
	list_init(&peer->blocked);
	list_init(&peer->views);
	timer_init(&peer->full, peer_overflowed);
	timer_init(&peer->trim, peer_trim);
	timer_init(&peer->regreet, send_greetings);
	list_append(&node->local->peers, &peer->member);
	node->local->by_number[number] = peer;
	return peer;
}

static void channel_close(struct node *node, struct channel *channel)
{
	watch_close(node, &channel->socket);
	if (channel->ring && !node->inherited)
		munmap(channel->ring, sizeof(*channel->ring));
	channel->ring = NULL;
}

static void peer_free(struct peer *peer)
{
	channel_close(peer->node, &peer->in);
	channel_close(peer->node, &peer->out);
	direct_close(peer);
	timer_stop(&peer->full);
	timer_stop(&peer->trim);
	timer_stop(&peer->regreet);
	if (peer->ring_fd >= 0)
		close(peer->ring_fd);
	list_remove(&peer->busy);
	list_remove(&peer->member);
	if (peer->node->local->by_number[peer->number] == peer)
		peer->node->local->by_number[peer->number] = NULL;
	free(peer);
}

/* Hardware would leave these waiting for ever. */
static void mourn(struct node *node, struct timer *timer)
{
	struct qp *qp;

	list_for_each(qp, &node->all_qps, member) {
		if (qp->peer_gone != VERDICT_NO_PROCESS || qp->state == IBV_QPS_ERR)
			continue;
		qp_raise(qp, IBV_EVENT_QP_FATAL);
		qp->unreported = is_reliable(qp) ? IBV_WC_RETRY_EXC_ERR : 0;
		qp_fail(qp);
	}
}

static void bereave(struct qp *qp, const struct peer *peer, bool orderly)
{
	bool waiting = qp->sq.done != qp->sq.tail && is_reliable(qp) && qp->state != IBV_QPS_ERR;

	list_remove(&qp->blocked);
	qp->peer = NULL;
	qp->express_out = qp->express_in = 0;
	/* An XRC QP's peer is only the node of the SRQ that it last sent to. */
	if (qp->type != IBV_QPT_XRC_SEND)
		qp->peer_gone = orderly ? VERDICT_CLOSED : VERDICT_NO_PROCESS;
	else if (!waiting)
		return;
	if (!orderly && qp->state != IBV_QPS_ERR) {
		anyverbs_qp_error(
			&qp->base.ibv, IBV_WC_RETRY_EXC_ERR,
			"QP %u at %s is gone, so no attempt can succeed: its process, %d, %s",
			qp->dest_qp_num, anyverbs_gid_text(&qp->path.gid).text, peer->pid,
			peer->broken ?: "died");
		if (list_empty(&peer->node->local->mourning.node))
			timer_start(peer->node, &peer->node->local->mourning, MOURNING);
	}
	if (waiting && !orderly)
		send_fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
	else if (waiting && !qp->paused && (qp->sq.done != qp->sq.next || qp->sq.offset))
		send_refused(qp, VERDICT_CLOSED);
	else
		send_run(qp);
}

static void peer_lose(struct peer *peer)
{
	bool orderly =
		!peer->broken && ((peer->in.ring && atomic_load(&peer->in.ring->requester_left)) ||
				  (peer->out.ring && atomic_load(&peer->out.ring->responder_left)));
	struct node *node = peer->node;
	struct list senders;
	struct qp *qp;

	/* Nothing more may be done in its memory; what it did send and take still counts. */
	direct_close(peer);
	if (!peer->broken)
		peer_serve(peer);
	/* A QP that sends again from here on must not find it. */
	node->local->by_number[peer->number] = NULL;
	list_for_each(qp, &node->all_qps, member)
		if (qp->peer == peer)
			bereave(qp, peer, orderly);
	list_init(&senders);
	list_append(&peer->blocked, &senders);
	list_remove(&peer->blocked);
	peer_free(peer);
	while ((qp = list_first(&senders, struct qp, blocked))) {
		list_remove(&qp->blocked);
		send_run(qp);
	}
}

void peer_break(struct peer *peer, const char *what)
{
	if (peer->broken)
		return;
	peer->broken = what;
	anyverbs_log(ANYVERBS_LOG_WARN, "soft0 drops its link to process %d, which %s", peer->pid,
		     what);
	/* The service thread sees the end of the stream, and does the rest. */
	shutdown(peer->in.socket.fd, SHUT_RDWR);
	shutdown(peer->out.socket.fd, SHUT_RDWR);
}

static void accept_callers(struct node *node, struct watch *listener);

static void read_socket(struct peer *peer, struct channel *channel)
{
	struct node *node = peer->node;
	uint32_t number = peer->number;
	struct greeting greeting;
	int fd;
	ssize_t length = greeting_receive(channel->socket.fd, &greeting, &fd);

	if (is_greeting(&greeting, length) && greeting.version != LAYOUT_VERSION)
		peer_break(peer, "runs an anyverbs whose shared memory has another layout version");
	else if (is_greeting(&greeting, length) && channel == &peer->out)
		direct_open(peer, fd);
	if (fd >= 0)
		close(fd);
	if (length > 0) {
		peer_heard(peer);
	} else if (!length || errno != EAGAIN) {
		/* Its last words may be in a ring that we have yet to accept. */
		if (!peer->in.ring)
			accept_callers(node, &node->local->listener);
		peer_refresh(node, number);
	}
}

static void in_ready(struct node *node, struct watch *watch)
{
	struct peer *peer = container_of(watch, struct peer, in.socket);

	read_socket(peer, &peer->in);
}

static void out_ready(struct node *node, struct watch *watch)
{
	struct peer *peer = container_of(watch, struct peer, out.socket);

	read_socket(peer, &peer->out);
}

static bool has_hung_up(const struct peer *peer)
{
	struct pollfd sockets[] = { { peer->in.socket.fd, POLLRDHUP, 0 },
				    { peer->out.socket.fd, POLLRDHUP, 0 } };

	return poll(sockets, ARRAY_SIZE(sockets), 0) > 0;
}

void peer_refresh(struct node *node, uint32_t number)
{
	struct peer *peer = node->local->by_number[number];

	if (peer && has_hung_up(peer))
		peer_lose(peer);
}

static NOINLINE struct peer *call(struct node *node, uint32_t number)
{
	struct peer *peer = node->local->by_number[number];
	struct ucred credentials;
	int socket_fd = dial(number, &credentials), ring_fd;
	struct ring *ring;

	if (socket_fd < 0)
		return NULL;
	if (peer && (peer->pid != credentials.pid || peer->uid != credentials.uid)) {
		/* The number has a new owner, and we are about to hear of the old one's end. */
		close(socket_fd);
		errno = EAGAIN;
		return NULL;
	}
	ring = shared_create("anyverbs-ring", sizeof(*ring), &ring_fd);
	if (!ring) {
		close_quietly(socket_fd);
		return NULL;
	}
	/* No first lap should pay for page faults. */
	memset(ring, 0, offsetof(struct ring, cells) + sizeof(ring->cells));
	peer = peer ?: peer_new(node, number, &credentials);
	if (!peer)
		close_quietly(socket_fd);
	if (!peer || watch_start(node, &peer->out.socket, socket_fd, out_ready)) {
		close_quietly(ring_fd);
		munmap(ring, sizeof(*ring));
		if (peer && !peer->in.ring)
			peer_free(peer);
		return NULL;
	}
	peer->out.ring = ring;
	peer->ring_fd = ring_fd;
	peer_wake(peer);
	peer_publish_calls(peer);
	send_greetings(node, &peer->regreet);
	return peer;
}

struct peer *peer_reach(struct node *node, uint32_t number)
{
	struct peer *peer = node->local->by_number[number];
	int state;

	if (likely(peer && peer->out.ring))
		return peer;
	/* The lock is held, so this is no place for a thread to be cancelled. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	peer = call(node, number);
	pthread_setcancelstate(state, NULL);
	return peer;
}

/* Users with no mapping in this user namespace all show one id, so ask the kernel as well. */
static bool is_same_user(const struct ucred *credentials)
{
	return credentials->uid == geteuid() && credentials->pid > 0 && !kill(credentials->pid, 0);
}

/* Another user could claim any number, so ask who holds it. */
static bool holds_number(const struct ucred *caller, uint32_t number)
{
	struct ucred holder;
	int fd;

	/* It may have exited already, with its last words in the ring. */
	if (caller->uid == geteuid())
		return true;
	fd = dial(number, &holder);
	if (fd < 0)
		return false;
	close(fd);
	return holder.uid == caller->uid && holder.pid == caller->pid;
}

static void admit(struct node *node, struct watch *caller, uint32_t number, int ring_fd)
{
	struct ucred credentials;
	struct ring *ring;
	struct peer *peer;

	if (number >= MAX_NODES || !credentials_of(caller->fd, &credentials) ||
	    !holds_number(&credentials, number))
		return;
	peer = node->local->by_number[number];
	if (peer &&
	    (peer->in.ring || peer->pid != credentials.pid || peer->uid != credentials.uid)) {
		if (!has_hung_up(peer))
			return;
		peer_lose(peer);
		peer = NULL;
	}
	ring = shared_map(ring_fd, sizeof(*ring), PROT_READ | PROT_WRITE);
	if (ring && !peer)
		peer = peer_new(node, number, &credentials);
	if (!ring || !peer ||
	    watch_start(node, &peer->in.socket, watch_detach(node, caller), in_ready)) {
		if (ring)
			munmap(ring, sizeof(*ring));
		if (peer && !peer->out.ring)
			peer_free(peer);
		return;
	}
	for (size_t i = 0; i < RING_CELLS; i++)
		atomic_load_explicit(&ring->cells[i].stamp, memory_order_relaxed);
	peer->in.ring = ring;
	peer->has_directory = node->allow_direct && is_same_user(&credentials);
	peer->owes_reply = true;
	send_greetings(node, &peer->regreet);
	peer_heard(peer);
}

static void caller_ready(struct node *node, struct watch *caller)
{
	struct greeting greeting;
	int fd;
	ssize_t length = greeting_receive(caller->fd, &greeting, &fd);

	if (length < 0 && errno == EAGAIN)
		return;
	if (is_greeting(&greeting, length) && greeting.version != LAYOUT_VERSION) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "soft0 refuses a process whose shared memory has layout version %u, "
			     "where ours has %u; use one release of anyverbs in both",
			     greeting.version, LAYOUT_VERSION);
		greeting_send(node, caller->fd, -1);
	} else if (is_greeting(&greeting, length) && length == sizeof(greeting) && fd >= 0) {
		admit(node, caller, greeting.node, fd);
	}
	if (fd >= 0)
		close(fd);
	watch_close(node, caller);
}

static struct watch *seat_caller(struct node *node)
{
	struct local *local = node->local;
	struct watch *caller;

	for (int i = 0; i < MAX_CALLERS; i++)
		if (local->callers[i].fd < 0)
			return &local->callers[i];
	/* Callers that never speak must not keep others out. */
	caller = &local->callers[local->next_caller++ % MAX_CALLERS];
	caller_ready(node, caller);
	watch_close(node, caller);
	return caller;
}

static void accept_callers(struct node *node, struct watch *listener)
{
	struct local *local = node->local;

	for (int i = 0; i < MAX_CALLERS; i++)
		if (local->callers[i].fd >= 0)
			caller_ready(node, &local->callers[i]);
	for (int i = 0; i < MAX_CALLERS && listener->fd >= 0; i++) {
		int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
		struct watch *caller;

		if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
			anyverbs_log(ANYVERBS_LOG_WARN, "soft0 cannot accept a peer for now: %m");
			local->spare_listener = watch_detach(node, listener);
			timer_start(node, &local->relisten, RELISTEN_DELAY);
		}
		if (fd < 0)
			return;
		caller = seat_caller(node);
		if (!watch_start(node, caller, fd, caller_ready))
			caller_ready(node, caller);
	}
}

static void relisten(struct node *node, struct timer *timer)
{
	watch_start(node, &node->local->listener, node->local->spare_listener, accept_callers);
	node->local->spare_listener = -1;
}

/* Numbers at both ends are left out: QPs 0 and 1 are special, and 0xffffff means multicast. */
static int bind_number(struct node *node, int fd)
{
	uint32_t start = node_random(node) % MAX_NODES;

	for (uint32_t i = 0; i < MAX_NODES - 2; i++) {
		uint32_t number = 1 + (start + i) % (MAX_NODES - 2);
		struct sockaddr_un address;
		socklen_t length = socket_address(&address, SOCKET_PREFIX "node/%u", number);

		if (!bind(fd, (struct sockaddr *)&address, length)) {
			node->number = number;
			return listen(fd, SOMAXCONN) ? fail_system("listen for peers") : 0;
		}
		if (errno != EADDRINUSE)
			return fail_system("bind an abstract Unix socket");
	}
	return anyverbs_fail(ENOMEM, "soft0 is open %d times in this network namespace, its limit",
			     MAX_NODES - 2);
}

int local_open(struct node *node)
{
	struct local *local = calloc(1, sizeof(*local));
	int fd, error;

	if (!local)
		return anyverbs_fail(ENOMEM, "no memory for the table of peers");
	node->local = local;
	list_init(&local->peers);
	timer_init(&local->mourning, mourn);
	timer_init(&local->relisten, relisten);
	local->listener.fd = local->spare_listener = -1;
	for (int i = 0; i < MAX_CALLERS; i++)
		local->callers[i].fd = -1;
	fd = packet_socket();
	if (fd < 0)
		return fail_system("make a Unix socket");
	error = bind_number(node, fd);
	if (error) {
		close(fd);
		return error;
	}
	return watch_start(node, &local->listener, fd, accept_callers);
}

void local_say_goodbye(struct node *node)
{
	struct peer *peer;

	list_for_each(peer, &node->local->peers, member) {
		if (peer->in.ring)
			atomic_store(&peer->in.ring->responder_left, true);
		if (peer->out.ring)
			atomic_store(&peer->out.ring->requester_left, true);
	}
}

/* Leaves node->local empty but valid, for a forked child. */
void local_close(struct node *node)
{
	struct local *local = node->local;
	struct peer *peer, *following;
	struct qp *qp;

	list_for_each(qp, &node->all_qps, member) {
		list_remove(&qp->blocked);
		qp->peer = NULL;
		qp->express_out = qp->express_in = 0;
	}
	/* Peers first: whoever sees our number in new hands has then seen us go. */
	list_for_each_safe(peer, following, &local->peers, member)
		peer_free(peer);
	multicast_close(node);
	for (int i = 0; i < MAX_CALLERS; i++)
		watch_close(node, &local->callers[i]);
	watch_close(node, &local->listener);
	if (local->spare_listener >= 0)
		close(local->spare_listener);
	local->spare_listener = -1;
	timer_stop(&local->mourning);
	timer_stop(&local->relisten);
}
