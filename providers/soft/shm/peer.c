// SPDX-License-Identifier: BSD-2-Clause
/* Making peers, by connecting or by accepting. peer_loss.c ends them. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "providers/soft/memory/share.h"
#include "providers/soft/os/memfd.h"
#include "providers/soft/os/peer_file.h"
#include "providers/soft/os/user.h"
#include "providers/soft/shm/direct.h"
#include "providers/soft/shm/doorbell.h"
#include "providers/soft/shm/listener.h"
#include "providers/soft/shm/requester.h"
#include "providers/soft/shm/ring_file.h"
#include "util/descriptor.h"

#define HELLO_RETRY_DELAY (10 * MILLISECOND)

static bool is_shortage(int error)
{
	return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS;
}

/* Returns a socket to that context, or a negative errno. */
static int connect_to_context(uint32_t number, struct ucred *credentials)
{
	struct unix_address address = unix_address(CONTEXT_SOCKET, number);
	int fd = unix_connect(SOCK_SEQPACKET | SOCK_NONBLOCK, &address);

	if (fd >= 0)
		unix_peer_credentials(fd, credentials);
	return fd;
}

static bool send_reply(const struct peer *peer, struct hello hello)
{
	const struct hca *hca = peer->lane->hca;
	const int fds[REPLY_FILES] = { [REPLY_DIRECTORY] = fd_checked(hca->directory_fd),
				       [REPLY_MOVED_FILE] = fd_checked(share_file(hca)) };

	return hello_send_files(fd_checked(peer->in.socket.fd), hello, fds,
				peer->has_directory ? REPLY_FILES : 0);
}

/* A user may have only so many descriptors in flight, and many who connect at once have more. */
static void send_hellos(struct lane *lane, struct timer *timer)
{
	struct peer *peer = container_of(timer, struct peer, resend_hello);
	const struct hello hello = { .context_number = lane->hca->number,
				     .from_lane = lane->index,
				     .to_lane = peer->remote_lane };

	if (peer->ring_fd >= 0 &&
	    hello_send(fd_checked(peer->out.socket.fd), hello, fd_checked(peer->ring_fd))) {
		fd_close(peer->ring_fd);
		peer->ring_fd = -1;
	}
	if (peer->hello_pending)
		peer->hello_pending = !send_reply(peer, hello);
	/* If the socket has closed instead, the peer is lost before this expires. */
	if ((peer->ring_fd >= 0 || peer->hello_pending) && errno != EBADF)
		timer_start(lane, timer, HELLO_RETRY_DELAY);
}

static struct peer *peer_find(const struct shm_lane *shm_lane, uint32_t number,
			      uint32_t remote_lane)
{
	struct peer *peer = shm_lane->by_number[number];

	while (peer && peer->remote_lane != remote_lane)
		peer = peer->next;
	return peer;
}

/* Whether that number has been another process's, of whose end we are about to hear. */
static bool number_has_changed_hands(const struct shm_lane *shm_lane, uint32_t number,
				     const struct ucred *credentials)
{
	const struct peer *peer = shm_lane->by_number[number];

	if (!peer || (peer->pid == credentials->pid && peer->uid == credentials->uid))
		return false;
	/* Processes of another PID namespace all show as 0; there only root may change user. */
	return peer->pid != credentials->pid || (!peer->pid && peer->uid && credentials->uid) ||
	       peer_has_hung_up(peer);
}

static struct peer *peer_new(struct shm_lane *shm_lane, uint32_t number, uint32_t remote_lane,
			     const struct ucred *credentials)
{
	struct peer *peer = aligned_alloc(CACHE_LINE, align_up(sizeof(*peer), CACHE_LINE));

	if (!peer)
		return NULL;
	memset(peer, 0, offsetof(struct peer, tx));
	peer->shm_lane = shm_lane;
	peer->lane = shm_lane->lane;
	peer->link = &shm_lane->shm->link;
	peer->number = number;
	peer->remote_lane = remote_lane;
	peer->pid = credentials->pid;
	peer->uid = credentials->uid;
	peer->in.socket.fd = peer->out.socket.fd = peer->ring_fd = peer->moved_fd = -1;
	peer->notify = NOTIFY_WANTED | (peer->lane->uses_events ? NOTIFY_FENCE : 0);
	list_init(&peer->busy);
	list_init(&peer->blocked);
	timer_init(&peer->ring_full, shm_ring_stayed_full);
	timer_init(&peer->trim, peer_trim_ring);
	timer_init(&peer->resend_hello, send_hellos);
	list_append(&shm_lane->peers, &peer->member);
	peer->next = shm_lane->by_number[number];
	shm_lane->by_number[number] = peer;
	return peer;
}

static void ring_end_close(struct lane *lane, struct ring_end *end)
{
	watch_close(lane, &end->socket);
	if (end->ring && !hca_is_inherited(lane->hca))
		munmap(end->ring, sizeof(*end->ring));
}

void peer_free(struct peer *peer)
{
	struct peer **chain = &peer->shm_lane->by_number[peer->number];

	wake_close(peer);
	/* exit() in a signal handler walks this list, and must find no ring that is unmapped. */
	list_remove(&peer->member);
	atomic_signal_fence(memory_order_seq_cst);
	ring_end_close(peer->lane, &peer->in);
	ring_end_close(peer->lane, &peer->out);
	ring_file_close(peer);
	direct_close(peer);
	timer_stop(&peer->ring_full);
	timer_stop(&peer->trim);
	timer_stop(&peer->resend_hello);
	fd_close(peer->ring_fd);
	peer_set_idle(peer);
	while (*chain != peer)
		chain = &(*chain)->next;
	*chain = peer->next;
	free(peer);
}

void peer_break(struct peer *peer, const char *what)
{
	if (peer->broken)
		return;
	peer->broken = what;
	anyverbs_log(ANYVERBS_LOG_WARN, "%s drops its link to process %d, which %s",
		     hca_name(peer->lane->hca), peer->pid, what);
	/* The service thread sees the end of the stream, and does the rest. */
	shutdown(fd_checked(peer->in.socket.fd), SHUT_RDWR);
	shutdown(fd_checked(peer->out.socket.fd), SHUT_RDWR);
}

/* What it keeps of @fds becomes -1 there. */
static void take_reply(struct peer *peer, int *fds)
{
	direct_open(peer, fds[REPLY_DIRECTORY]);
	if (peer->directory && peer->moved_fd < 0 && fds[REPLY_MOVED_FILE] >= 0) {
		peer->moved_fd = fd_own(fds[REPLY_MOVED_FILE]);
		fds[REPLY_MOVED_FILE] = -1;
	}
}

static void socket_ready(struct peer *peer, struct ring_end *end)
{
	struct shm *shm = peer->shm_lane->shm;
	uint32_t number = peer->number;
	struct hello hello;
	int fds[REPLY_FILES];
	ssize_t length = hello_receive_files(end->socket.fd, &hello, fds, REPLY_FILES);

	if (is_hello(&hello, length) && hello.version != LAYOUT_VERSION)
		peer_break(peer, "runs an anyverbs whose shared memory has another layout version");
	else if (is_hello(&hello, length) && end == &peer->out)
		take_reply(peer, fds);
	else if (length == sizeof(hello) && hello.magic == CHANNEL_MAGIC)
		wake_take_channel(peer, &hello, &fds[0]);
	for (int i = 0; i < REPLY_FILES; i++)
		if (fds[i] >= 0)
			peer_file_close(fds[i]);
	if (length > 0) {
		doorbell_received(peer);
	} else if (length != -EAGAIN && watch_need_all(peer->lane, &end->socket)) {
		/* Its last requests may be in a ring that we have yet to accept. */
		listener_accept(shm);
		peers_check(shm, number);
	}
}

static void in_socket_ready(struct lane *lane, struct watch *watch)
{
	struct peer *peer = container_of(watch, struct peer, in.socket);

	socket_ready(peer, &peer->in);
}

static void out_socket_ready(struct lane *lane, struct watch *watch)
{
	struct peer *peer = container_of(watch, struct peer, out.socket);

	socket_ready(peer, &peer->out);
}

static NOINLINE struct peer *peer_add_out_ring(struct shm_lane *shm_lane, struct peer *peer,
					       uint32_t number, uint32_t remote_lane)
{
	struct ucred credentials;
	int socket_fd, ring_fd;
	struct ring *ring;

	/* For its holds_number(): a listener has the credentials of the last call to listen(). */
	listen(fd_checked(shm_lane->shm->listener.fd), SOMAXCONN);
	socket_fd = connect_to_context(number, &credentials);
	if (socket_fd < 0)
		return NULL;
	if (number_has_changed_hands(shm_lane, number, &credentials)) {
		close_nocancel(socket_fd);
		errno = EAGAIN;
		return NULL;
	}
	ring = memfd_create_mapped("anyverbs-ring", sizeof(*ring), &ring_fd);
	if (!ring) {
		close_nocancel(socket_fd);
		return NULL;
	}
	/* No first lap should pay for page faults. */
	memset(ring, 0, offsetof(struct ring, entries) + sizeof(ring->entries));
	peer = peer ?: peer_new(shm_lane, number, remote_lane, &credentials);
	if (!peer)
		close_nocancel(socket_fd);
	if (!peer || watch_start(peer->lane, &peer->out.socket, socket_fd, out_socket_ready)) {
		fd_close(ring_fd);
		munmap(ring, sizeof(*ring));
		if (peer && !peer->in.ring)
			peer_free(peer);
		return NULL;
	}
	peer->out.ring = ring;
	peer->ring_fd = ring_fd;
	peer_set_busy(peer);
	peer_publish_notify(peer);
	send_hellos(peer->lane, &peer->resend_hello);
	return peer;
}

struct peer *peer_connect(struct shm_lane *shm_lane, uint32_t number, uint32_t remote_lane)
{
	struct peer *peer = peer_find(shm_lane, number, remote_lane);

	if (likely(peer && peer->out.ring))
		return peer;
	peer = peer_add_out_ring(shm_lane, peer, number, remote_lane);
	if (peer)
		return peer;
	/* Short of descriptors, a ring to any of its lanes will do. */
	for (peer = shm_lane->by_number[number]; peer && !peer->out.ring;)
		peer = peer->next;
	return peer;
}

/* Users with no mapping in this user namespace all show one id, so ask the kernel as well. */
static bool is_same_user(const struct hca *hca, const struct ucred *credentials)
{
	if (credentials->uid != geteuid())
		return false;
	if (credentials->pid > 0)
		return !kill(credentials->pid, 0);
	/* It is in another PID namespace, from where it can reach only what has been moved. */
	return share_file(hca) >= 0 && uid_is_of_one_user(credentials->uid);
}

/* Another user could state any number, so ask who holds it. Returns 1, 0 or a negative errno. */
static int holds_number(const struct ucred *sender, uint32_t number)
{
	struct ucred holder;
	int fd;

	/* It may have exited already, with its last requests in the ring. */
	if (sender->uid == geteuid() || !sender->uid)
		return true;
	fd = connect_to_context(number, &holder);
	if (fd < 0)
		return is_shortage(fd) ? fd : false;
	close_nocancel(fd);
	/* It may have changed user since it connected. */
	return holder.pid == sender->pid && (holder.pid || holder.uid == sender->uid);
}

/* Whether a ring with @hello would take the place of one that we have. */
static bool is_taken(const struct shm *shm, const struct hello *hello,
		     const struct ucred *credentials)
{
	const struct peer *peer =
		peer_find(shm->lanes[hello->to_lane], hello->context_number, hello->from_lane);
	const struct shm_lane *shm_lane;

	for_each_shm_lane(shm_lane, shm) {
		if (number_has_changed_hands(shm_lane, hello->context_number, credentials))
			return true;
	}
	return peer && peer->in.ring;
}

int peer_accept(struct shm *shm, struct watch *socket, const struct hello *hello, int ring_fd)
{
	struct shm_lane *shm_lane = hello->to_lane < MAX_LANES ? shm->lanes[hello->to_lane] : NULL;
	struct hca *hca = shm->link.hca;
	uint32_t number = hello->context_number;
	struct ucred credentials;
	struct ring *ring;
	struct peer *peer;
	int holds;

	if (number >= MAX_CONTEXTS || !shm_lane || hello->from_lane >= MAX_LANES ||
	    unix_peer_credentials(socket->fd, &credentials))
		return 0;
	holds = holds_number(&credentials, number);
	if (holds <= 0)
		return holds;
	if (is_taken(shm, hello, &credentials))
		peers_check(shm, number);
	if (is_taken(shm, hello, &credentials))
		return 0;
	errno = 0;
	ring = memfd_map(ring_fd, sizeof(*ring), PROT_READ | PROT_WRITE);
	if (!ring)
		return is_shortage(-errno) ? -errno : 0;
	peer = peer_find(shm_lane, number, hello->from_lane)
		       ?: peer_new(shm_lane, number, hello->from_lane, &credentials);
	if (!peer || watch_start(peer->lane, &peer->in.socket,
				 watch_detach(hca_first_lane(hca), socket), in_socket_ready)) {
		munmap(ring, sizeof(*ring));
		if (peer && !peer->out.ring)
			peer_free(peer);
		return peer ? 0 : -ENOMEM;
	}
	hello_discard(peer->in.socket.fd);
	for (size_t i = 0; i < RING_ENTRIES; i++)
		atomic_load_explicit(&ring->entries[i].sequence, memory_order_relaxed);
	peer->in.ring = ring;
	ring_file_open(peer, ring_fd);
	peer->has_directory =
		hca->allow_direct && hca->directory_fd >= 0 && is_same_user(hca, &credentials);
	peer->hello_pending = true;
	send_hellos(peer->lane, &peer->resend_hello);
	doorbell_received(peer);
	return 0;
}

void peers_mark_closed(struct shm_lane *shm_lane)
{
	struct peer *peer;

	list_for_each(peer, &shm_lane->peers, member) {
		if (peer->in.ring)
			atomic_store(&peer->in.ring->responder_closed, true);
		if (peer->out.ring)
			atomic_store(&peer->out.ring->requester_closed, true);
	}
}
