// SPDX-License-Identifier: BSD-2-Clause
/*
 * Becoming a member. Any running member passes a newcomer the descriptors that all share. If none
 * answers, they cannot be had, so the newcomer makes new ones, under a name with a higher number:
 * the next generation. Its filter replaces theirs, and each of them joins it once it runs again.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "providers/soft/os/memfd.h"
#include "providers/soft/roce/reuseport_table.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

#define MAX_GENERATIONS 256
#define JOIN_TIMEOUT (10 * SECOND)
/* Members that have not answered for so long count as stopped. */
#define ANSWER_TIMEOUT (500 * MILLISECOND)
/* We ask again after this, since the member that has accepted may have stopped. */
#define ASK_INTERVAL_MS 100
/* The sockets of a port whose last member has just died may outlast its listener. */
#define PORT_LINGER (500 * MILLISECOND)

/* Results of an attempt to join, beside 0 and a negative errno. */
enum {
	NO_ANSWER = 1,
	TRY_AGAIN
};

static uid_t user_of(int fd)
{
	struct ucred credentials;

	unix_peer_credentials(fd, &credentials);
	return credentials.uid;
}

/* -ECONNREFUSED if there is no such generation, and -EAGAIN if its backlog is full. */
static int connect_to(unsigned int generation)
{
	struct unix_address name = unix_address(GENERATION_NAME, generation);

	return unix_connect(SOCK_SEQPACKET | SOCK_NONBLOCK, &name);
}

/* It connects to each, which makes their listeners readable. */
static bool any_exists(const struct reuseport *port, unsigned int first, unsigned int end)
{
	bool found = false;

	for (unsigned int generation = first; generation < end; generation++) {
		int fd = connect_to(generation);

		found |= fd == -EAGAIN || (fd >= 0 && user_of(fd) == port->user);
		if (fd >= 0)
			close_nocancel(fd);
	}
	return found;
}

bool generation_is_superseded(const struct reuseport *port)
{
	return any_exists(port, port->generation + 1, MAX_GENERATIONS);
}

bool generation_notify_older(const struct reuseport *port)
{
	return any_exists(port, 0, port->generation);
}

void generation_admit_newcomers(const struct reuseport *port, struct lane *lane)
{
	int fds[REUSEPORT_FDS], fd;

	for (int i = 0; i < REUSEPORT_FDS; i++)
		fds[i] = fd_checked(port->fds[i]);
	fds[REUSEPORT_LISTENER] = port->listener.fd;
	fds[REUSEPORT_EVENTFD] = fd_checked(port->mad_event.fd);
	for (int i = 0; i < REUSEPORT_FDS; i++) {
		if (fds[i] < 0) {
			lane_lose_descriptors(lane);
			return;
		}
	}
	while ((fd = unix_accept(port->listener.fd, 0)) >= 0) {
		if (user_of(fd) == port->user)
			unix_send(fd, &(uint8_t){ REUSEPORT_VERSION }, 1, fds, REUSEPORT_FDS,
				  MSG_DONTWAIT);
		close_nocancel(fd);
	}
}

/* All of them, even if one fails: each is then ours or negative. */
static bool own_descriptors(int *fds, int count)
{
	bool all = true;

	for (int i = 0; i < count; i++) {
		fds[i] = fd_own(fds[i]);
		all &= fds[i] >= 0;
	}
	return all;
}

/* @fd is connected to the listener. */
static int receive_from_member(struct reuseport *port, const struct hca *hca, int fd)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	uint8_t version = 0;
	ssize_t length;
	bool complete;

	if (user_of(fd) != port->user)
		return anyverbs_fail(EADDRINUSE,
				     "UDP port 4791 is held by programs of user %u, and only one "
				     "user of a network namespace can reach other hosts at a time",
				     user_of(fd));
	poll(&readable, 1, ASK_INTERVAL_MS);
	length = unix_receive(fd, &version, 1, port->fds, REUSEPORT_FDS, 0);
	if (length == -EMFILE)
		return hca_fail(hca, "take a share of UDP port 4791");
	if (length <= 0)
		return length == -EAGAIN ? NO_ANSWER : TRY_AGAIN;
	complete = version == REUSEPORT_VERSION && port->fds[REUSEPORT_FDS - 1] >= 0;
	if (!own_descriptors(port->fds, REUSEPORT_FDS) && complete)
		return hca_fail(hca, "take a share of UDP port 4791");
	if (!complete)
		return anyverbs_fail(EPROTO, "UDP port 4791 is held by a release of anyverbs that "
					     "shares it in another way");
	port->table =
		memfd_map(port->fds[REUSEPORT_TABLE], sizeof(*port->table), PROT_READ | PROT_WRITE);
	return port->table ? 0 : hca_fail(hca, "map the table of UDP port 4791");
}

/* Asks the newest, and leaves port->generation at that. -ECONNREFUSED if there is none. */
static int ask_members(struct reuseport *port, const struct hca *hca)
{
	int fd = -ECONNREFUSED, result;

	for (port->generation = MAX_GENERATIONS; fd == -ECONNREFUSED && port->generation;)
		fd = connect_to(--port->generation);
	if (fd == -ECONNREFUSED)
		return fd;
	if (fd < 0)
		return fd == -EAGAIN ? NO_ANSWER : hca_fail(hca, "make a Unix socket");
	result = receive_from_member(port, hca, fd);
	close(fd);
	return result;
}

static bool lists_port(const char *path)
{
	FILE *table = fopen(path, "re");
	bool found = false;
	char line[256];

	/* "7: 00000000:12B7 ..." */
	while (table && !found && fgets(line, sizeof(line), table)) {
		const char *address = strchr(line, ':'),
			   *colon = address ? strchr(address + 1, ':') : NULL;

		found = colon && strtoul(colon + 1, NULL, 16) == ROCE_PORT;
	}
	if (table)
		fclose(table);
	return found;
}

/*
 * bind() would let us in beside a program of our user that has SO_REUSEPORT too. To try it without
 * that would keep everybody from the port if we were stopped just then.
 */
static bool port_becomes_free(void)
{
	uint64_t limit = clock_now() + PORT_LINGER;

	while (lists_port("/proc/thread-self/net/udp") ||
	       lists_port("/proc/thread-self/net/udp6")) {
		if (clock_now() >= limit)
			return false;
		usleep(10000);
	}
	return true;
}

static int make_shared_parts(struct reuseport *port, struct hca *hca, bool displaced)
{
	int *fds = port->fds;

	port->table = memfd_create_mapped("anyverbs-reuseport", sizeof(*port->table),
					  &fds[REUSEPORT_TABLE]);
	if (!port->table ||
	    (fds[REUSEPORT_EVENTFD] = fd_own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
	    socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, &fds[REUSEPORT_STORE_IN]) ||
	    !own_descriptors(&fds[REUSEPORT_STORE_IN], 2))
		return hca_fail(hca, "prepare to share UDP port 4791");
	set_option(fds[REUSEPORT_STORE_IN], SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
	port->table->key = hca_random(hca);
	port->table->displaced = displaced;
	steering_init(port->table);
	return 0;
}

/* Begins port->generation. NO_ANSWER if another has its name. */
static int begin_generation(struct reuseport *port, struct hca *hca)
{
	struct unix_address name = unix_address(GENERATION_NAME, port->generation);
	int fd = fd_own(unix_listen(SOCK_SEQPACKET | SOCK_NONBLOCK, &name));
	bool usable;

	if (fd < 0)
		return fd == -EADDRINUSE ? NO_ANSWER : hca_fail(hca, "make a Unix socket");
	usable = port->generation || port_becomes_free();
	if (generation_is_superseded(port)) {
		fd_close(fd);
		return TRY_AGAIN;
	}
	port->fds[REUSEPORT_LISTENER] = fd;
	generation_notify_older(port);
	return usable ? make_shared_parts(port, hca, port->generation) : port_is_held(hca);
}

int generation_join(struct reuseport *port, struct hca *hca)
{
	uint64_t limit = clock_now() + JOIN_TIMEOUT, asked_since = 0;
	unsigned int asked = MAX_GENERATIONS;

	/* Attempts are counted too, as the clock runs on while we ourselves are stopped. */
	for (int attempts = 0; attempts < 100 || clock_now() < limit; attempts++, usleep(1000)) {
		uint64_t now = clock_now();
		int result = ask_members(port, hca);

		if (result == -ECONNREFUSED)
			result = begin_generation(port, hca);
		if (result <= 0)
			return result;
		if (result == TRY_AGAIN || port->generation != asked) {
			asked = port->generation;
			asked_since = now;
		}
		/* A name that is taken and not listening is passed over in the same way. */
		for (uint64_t waited = ANSWER_TIMEOUT;
		     result == NO_ANSWER && waited <= now - asked_since; waited += ANSWER_TIMEOUT) {
			if (++port->generation == MAX_GENERATIONS)
				return anyverbs_fail(
					ETIMEDOUT,
					"the processes that share UDP port 4791 are all "
					"stopped, and it has been taken from stopped ones "
					"%d times since it was last free",
					MAX_GENERATIONS - 1);
			result = begin_generation(port, hca);
		}
		if (result <= 0)
			return result;
	}
	return anyverbs_fail(ETIMEDOUT, "the processes that share UDP port 4791 do not answer");
}
