/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections: their admission, one request and workers. Nothing here waits for one. */
#include <err.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

#include "util/list.h"

#include "lend.h"

#define MAX_CONNECTIONS 1024
#define MAX_PER_USER 512
#define MAX_PER_PROCESS 64
/* The standard streams, the server's own, and what one answer opens. */
#define SPARE_DESCRIPTORS 32
#define LINGER_US 1000

struct connection {
	struct list node;
	int fd;
	struct ucred peer;
	bool asked;
	pid_t worker; /* or 0 */
};

static struct list connections = LIST_INIT(connections);
static unsigned int max_connections;
static int listener, signals;
/* Only this process has the second, so workers see the first hang up when it ends. */
static int alive[2];

/*
 * A peer can put descriptors in a message, which the kernel closes for us when we read or drop it.
 * To close a socket that has SO_LINGER can take any time, unless a signal comes.
 */
static void interrupt_lingering(bool on)
{
	struct timeval period = { .tv_usec = on ? LINGER_US : 0 };

	setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL);
}

static void close_connection(int fd)
{
	interrupt_lingering(true);
	close(fd);
	interrupt_lingering(false);
}

/*
 * A descriptor in a reply counts against the limit of our user until it is received. So a
 * connection keeps its place until its replies are read, which is signalled as room to write.
 */
static void finish(struct connection *connection)
{
	int unread = 0;

	ioctl(connection->fd, SIOCOUTQ, &unread);
	if (unread >= (int)sizeof(struct lend_status))
		return;
	/* A new worker may have a copy, which would keep it in the set. */
	poller_watch(EPOLL_CTL_DEL, connection->fd, 0, NULL);
	close_connection(connection->fd);
	list_remove(&connection->node);
	free(connection);
}

static void await_reading(struct connection *connection)
{
	shutdown(connection->fd, SHUT_RDWR);
	poller_watch(EPOLL_CTL_MOD, connection->fd, EPOLLOUT | EPOLLET, connection);
}

/* At most one line a second, so that a flood fills no log. */
static void log_refusal(const struct ucred *peer, const char *why)
{
	static time_t last;
	time_t now = time(NULL);

	if (now != last)
		warnx("refused process %d of user %u: %s", peer->pid, peer->uid, why);
	last = now;
}

static bool has_room(int fd, const struct ucred *peer, unsigned int count, unsigned int limit,
		     const char *whose)
{
	if (count < limit)
		return true;
	lend_refuse(fd, EUSERS, "the lender is at its limit of %u connections %s", limit, whose);
	log_refusal(peer, "too many connections");
	return false;
}

static bool admit(int fd, const struct ucred *peer)
{
	unsigned int all = 0, of_user = 0, of_process = 0;
	const struct connection *other;

	if (!access_permits(fd, peer)) {
		lend_refuse(fd, EACCES, "the lender does not lend to user %u; see its --allow",
			    peer->uid);
		log_refusal(peer, "not named by --allow");
		return false;
	}
	list_for_each(other, &connections, node) {
		all++;
		of_user += other->peer.uid == peer->uid;
		/* A process outside our PID namespace has no number in it. */
		of_process += peer->pid && other->peer.pid == peer->pid;
	}
	return has_room(fd, peer, of_process, MAX_PER_PROCESS, "for one process") &&
	       has_room(fd, peer, of_user, min(MAX_PER_USER, max_connections / 2),
			"for one user") &&
	       has_room(fd, peer, all, max_connections, "in all");
}

static void accept_connection(void)
{
	int fd = unix_accept(listener, SOCK_NONBLOCK);
	struct connection *connection = NULL;
	struct ucred peer;

	if (fd < 0) {
		/* The system is short of memory or files, and the listener stays readable. */
		if (fd != -EAGAIN && fd != -ECONNABORTED)
			usleep(10000);
		return;
	}
	if (!unix_peer_credentials(fd, &peer) && admit(fd, &peer))
		connection = malloc(sizeof(*connection));
	if (!connection) {
		close_connection(fd);
		return;
	}
	*connection = (struct connection){ .fd = fd, .peer = peer };
	list_append(&connections, &connection->node);
	poller_watch(EPOLL_CTL_ADD, fd, EPOLLIN, connection);
}

static _Noreturn void work(const struct connection *own, const struct lend_request *request)
{
	const struct connection *other;
	sigset_t none;

	interrupt_lingering(true);
	list_for_each(other, &connections, node)
		if (other != own)
			close(other->fd);
	interrupt_lingering(false);
	poller_reset();
	close(listener);
	close(signals);
	close(alive[1]);
	/* A signal to the lender's process group must not end the borrowers' connections. */
	setsid();
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	fcntl(own->fd, F_SETFL, 0);
	if (request->type == LEND_CM)
		cm_session_run(own->fd, alive[0]);
	else
		answer_resolve_l2(own->fd, request);
	_exit(0);
}

static void start_worker(struct connection *connection, const struct lend_request *request)
{
	pid_t worker = fork();

	if (!worker)
		work(connection, request);
	if (worker < 0)
		lend_refuse(connection->fd, errno, "the lender cannot start a process: %s",
			    strerror(errno));
	else
		connection->worker = worker;
}

static void dispatch(struct connection *connection, const struct lend_request *request)
{
	switch (request->type) {
	case LEND_LIST:
		answer_list(connection->fd);
		break;
	case LEND_OPEN:
		answer_open(connection->fd, request);
		break;
	case LEND_READ:
		answer_read(connection->fd, request);
		break;
	case LEND_RESOLVE_L2:
	case LEND_CM:
		start_worker(connection, request);
		break;
	default:
		lend_refuse(connection->fd, EOPNOTSUPP, "the lender knows no request %u",
			    request->type);
	}
}

static void take_request(struct connection *connection)
{
	struct lend_request request;
	int fd = connection->fd;
	ssize_t length;

	interrupt_lingering(true);
	length = unix_receive(fd, &request, sizeof(request), NULL, 0, MSG_TRUNC);
	interrupt_lingering(false);
	if (length == -EAGAIN)
		return;
	if (length >= (ssize_t)sizeof(request.version) && request.version != LEND_VERSION)
		lend_refuse(
			fd, EPROTONOSUPPORT,
			"the lender speaks version %d of the protocol, and the borrower version "
			"%u; use the same release for both",
			LEND_VERSION, request.version);
	else if (length != sizeof(request))
		lend_refuse(fd, EMSGSIZE, "a request has %zu bytes, and not %zd", sizeof(request),
			    max(length, 0));
	else if (!memchr(request.name, '\0', sizeof(request.name)))
		lend_refuse(fd, EINVAL, "the name in the request has no end");
	else
		dispatch(connection, &request);
	connection->asked = true;
	if (connection->worker)
		poller_watch(EPOLL_CTL_MOD, fd, EPOLLRDHUP | EPOLLET, connection);
	else
		await_reading(connection);
}

static void attend(struct connection *connection)
{
	if (!connection->asked)
		take_request(connection);
	else if (connection->worker)
		/* The borrower has gone, and its worker may be waiting in the kernel. */
		kill(connection->worker, SIGKILL);
	else
		finish(connection);
}

static void reap_workers(void)
{
	struct connection *connection;
	pid_t worker;
	int status;

	while ((worker = waitpid(-1, &status, WNOHANG)) > 0) {
		list_for_each(connection, &connections, node)
			if (connection->worker == worker)
				break;
		if (!connection)
			continue;
		if (status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
			warnx("the worker for process %d failed: %s", connection->peer.pid,
			      WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it gave up");
		connection->worker = 0;
		await_reading(connection);
	}
}

/* Returns false when it is time to end. */
static bool take_signal(void)
{
	struct signalfd_siginfo info;

	if (read(signals, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD)
		return false;
	reap_workers();
	return true;
}

static void claim_descriptors(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	if (limit.rlim_max < 2 * SPARE_DESCRIPTORS || setrlimit(RLIMIT_NOFILE, &limit))
		errx(EXIT_FAILURE, "RLIMIT_NOFILE must be at least %d", 2 * SPARE_DESCRIPTORS);
	max_connections = min(MAX_CONNECTIONS, limit.rlim_max - SPARE_DESCRIPTORS);
}

void server_run(int listening, const sigset_t *blocked)
{
	claim_descriptors();
	alarm_catch(SA_RESTART);
	listener = listening;
	poller_reset();
	signals = signalfd(-1, blocked, SFD_CLOEXEC | SFD_NONBLOCK);
	if (signals < 0 || pipe2(alive, O_CLOEXEC))
		err(EXIT_FAILURE, "cannot make a descriptor");
	poller_watch(EPOLL_CTL_ADD, listener, EPOLLIN, &listener);
	poller_watch(EPOLL_CTL_ADD, signals, EPOLLIN, &signals);
	devices_announce();
	for (;;) {
		void *ready = poller_wait();

		if (ready == &listener)
			accept_connection();
		else if (ready != &signals)
			attend(ready);
		else if (!take_signal())
			return;
	}
}
