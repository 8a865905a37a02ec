// SPDX-License-Identifier: BSD-2-Clause
/*
 * XRC domains. One that is tied to a file is an abstract socket named after its inode. Binding
 * that name creates the domain, and it ends when the last member's descriptor closes.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "providers/soft/abi/hello.h"
#include "providers/soft/os/memfd.h"
#include "providers/soft/verbs/verbs.h"
#include "util/descriptor.h"

#define JOIN_SECONDS 10

static void accept_members(struct lane *lane, struct watch *listener)
{
	const struct verbs_xrcd *domain = container_of(listener, struct verbs_xrcd, listener);
	const struct hello hello = { .context_number = lane->hca->number };
	struct ucred member;

	for (int fd; (fd = unix_accept(listener->fd, SOCK_NONBLOCK)) >= 0; close(fd))
		if (!unix_peer_credentials(fd, &member) && member.uid == geteuid() &&
		    hello_send(fd, hello, fd_checked(domain->table_fd)) &&
		    hello_send(fd, hello, fd_checked(domain->event.fd)))
			hello_send(fd, hello, listener->fd);
}

static void listen_if_needed(struct lane *lane, struct watch *event)
{
	const struct verbs_xrcd *domain = container_of(event, struct verbs_xrcd, event);

	if (domain->xrcd.table->has_remote && watch_need_all(lane, event) &&
	    listen_to_other_hosts(lane->hca))
		anyverbs_log_unasked("%s: this process's XRC SRQs hear no other host",
				     hca_name(lane->hca));
}

void xrcd_make_members_listen(struct verbs_xrcd *domain)
{
	if (!atomic_exchange(&domain->xrcd.table->has_remote, true))
		eventfd_write(fd_checked(domain->event.fd), 1);
}

/* Returns the descriptor that comes with the next hello, or a negative errno. */
static int await_descriptor(int socket_fd)
{
	struct pollfd wait = { .fd = socket_fd, .events = POLLIN };
	struct hello hello;
	ssize_t length;
	int ready, fd;

	do
		ready = poll(&wait, 1, JOIN_SECONDS * 1000);
	while (ready < 0 && errno == EINTR);
	if (ready <= 0)
		return anyverbs_fail(ETIMEDOUT,
				     "every process that has the XRC domain open is stopped");
	length = hello_receive(socket_fd, &hello, &fd);
	if (fd < 0 && length > 0)
		return anyverbs_fail(EMFILE, "the XRC domain needs a descriptor, and none is free");
	if (fd < 0)
		return anyverbs_fail(EAGAIN, "fd's XRC domain has just ended");
	if (is_hello(&hello, length) && hello.version == LAYOUT_VERSION)
		return fd;
	close(fd);
	return anyverbs_fail(EPROTO, "the XRC domain has layout version %u, where ours is %u",
			     hello.version, LAYOUT_VERSION);
}

/* What a member passes to a newcomer, in this order. */
enum domain_fd {
	DOMAIN_TABLE,
	DOMAIN_EVENT,
	DOMAIN_LISTENER,
	DOMAIN_FDS
};

/* Gets all of @fds, or none and returns a negative errno. */
static int join_domain(int socket_fd, int oflags, int *fds)
{
	struct ucred holder;

	if (unix_peer_credentials(socket_fd, &holder) || holder.uid != geteuid())
		return anyverbs_fail(EACCES,
				     "another user holds the name of this file's XRC domain");
	if (oflags & O_EXCL)
		return anyverbs_fail(EINVAL, "oflags has O_EXCL, but fd's XRC domain exists");
	for (int i = 0; i < DOMAIN_FDS; i++) {
		int fd = await_descriptor(socket_fd);

		if (fd < 0) {
			for (; i--; fds[i] = -1)
				close(fds[i]);
			return fd;
		}
		fds[i] = fd;
	}
	return 0;
}

/* A new domain has only a listener. -EAGAIN means that the domain was coming or going. */
static int join_or_create_domain(struct hca *hca, const struct stat *file, int oflags, int *fds)
{
	struct unix_address address =
		unix_address(SOCKET_PREFIX "xrc/%u/%jx:%jx", geteuid(), (uintmax_t)file->st_dev,
			     (uintmax_t)file->st_ino);
	int fd = unix_connect(SOCK_SEQPACKET | SOCK_NONBLOCK, &address), result;

	if (fd >= 0) {
		result = join_domain(fd, oflags, fds);
		close(fd);
		return result;
	}
	if (fd != -ECONNREFUSED && fd != -EAGAIN)
		return hca_fail(hca, "make a Unix socket");
	if (!(oflags & O_CREAT))
		return anyverbs_fail(EAGAIN, "fd has no XRC domain, and oflags lacks O_CREAT");
	fds[DOMAIN_LISTENER] = unix_listen(SOCK_SEQPACKET | SOCK_NONBLOCK, &address);
	if (fds[DOMAIN_LISTENER] < 0)
		return anyverbs_fail(EAGAIN, "the name of fd's XRC domain is taken: %m");
	return 0;
}

static int find_domain(struct hca *hca, struct verbs_xrcd *domain, int fd, int oflags, int *fds)
{
	int error = -EAGAIN;
	struct stat file;
	char path[48];

	if (fstat(fd, &file))
		return hca_fail(hca, "identify fd");
	for (int i = 0; i < (oflags & O_CREAT ? 1000 : 1) && error == -EAGAIN; i++) {
		if (i)
			usleep(1000);
		error = join_or_create_domain(hca, &file, oflags, fds);
	}
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	domain->file_fd = fd_own(open(path, O_PATH | O_CLOEXEC));
	domain->file_device = file.st_dev;
	domain->file_inode = file.st_ino;
	return error;
}

/* Takes over all of @fds, also on failure. Every member hears of a change once, whoever acts. */
static int keep_descriptors(struct hca *hca, struct verbs_xrcd *domain, const int *fds)
{
	struct lane *lane = hca_first_lane(hca);
	int event = fds[DOMAIN_EVENT] >= 0 ? fds[DOMAIN_EVENT] : eventfd(0, EFD_CLOEXEC);
	bool kept = !watch_start(lane, &domain->event, event, listen_if_needed);

	kept &= !watch_start(lane, &domain->listener, fds[DOMAIN_LISTENER], accept_members);
	if (fds[DOMAIN_TABLE] >= 0)
		kept &= (domain->table_fd = fd_own(fds[DOMAIN_TABLE])) >= 0;
	if (!kept)
		return hca_fail(hca, "keep the XRC domain's descriptors");
	watch_set_events(lane, &domain->event, EPOLLIN | EPOLLET);
	watch_set_events(lane, &domain->listener, EPOLLIN | EPOLLET);
	return 0;
}

static void leave_domain(struct hca *hca, struct verbs_xrcd *domain)
{
	xrc_close_link_states(&domain->xrcd);
	watch_close(hca_first_lane(hca), &domain->listener);
	watch_close(hca_first_lane(hca), &domain->event);
	xrc_mapping_put(hca, domain->mapping);
	fd_close(domain->table_fd);
	fd_close_path(domain->file_fd, domain->file_device, domain->file_inode);
	domain->mapping = NULL;
	domain->xrcd.table = NULL;
	domain->table_fd = domain->file_fd = -1;
}

void xrcds_close_descriptors(struct context *context)
{
	struct verbs_xrcd *domain;

	list_for_each(domain, &context->xrcds, member)
		leave_domain(&context->hca, domain);
}

static int map_table(struct verbs_xrcd *domain)
{
	const size_t size = sizeof(*domain->xrcd.table);
	struct xrc_mapping *mapping = malloc(sizeof(*mapping));

	if (!mapping)
		return anyverbs_fail(ENOMEM, "no memory for the XRC domain");
	domain->xrcd.table = domain->table_fd >= 0
				     ? memfd_map(domain->table_fd, size, PROT_READ | PROT_WRITE)
				     : memfd_create_mapped("anyverbs-xrc", size, &domain->table_fd);
	if (!domain->xrcd.table) {
		free(mapping);
		return anyverbs_fail(ENOMEM, "the XRC domain's table cannot be mapped");
	}
	*mapping = (struct xrc_mapping){ domain->xrcd.table, .users = 1 };
	domain->mapping = mapping;
	return 0;
}

int soft_open_xrcd(struct ibv_xrcd *ibv, int fd, int oflags)
{
	struct verbs_xrcd *domain = (struct verbs_xrcd *)ibv;
	struct hca *hca = to_hca(ibv->context);
	int fds[DOMAIN_FDS] = { -1, -1, -1 }, error = hca_check_owner(hca);

	domain->table_fd = domain->file_fd = domain->listener.fd = domain->event.fd = -1;
	xrcd_init(&domain->xrcd);
	/* Without the lock: the member who accepts may be this very context. */
	if (!error && fd >= 0)
		error = find_domain(hca, domain, fd, oflags, fds);
	hca_lock(hca);
	if (!error && fd >= 0)
		error = keep_descriptors(hca, domain, fds);
	error = error ?: map_table(domain) ?: placement_add(hca, &domain->xrcd.member);
	if (error) {
		leave_domain(hca, domain);
	} else {
		list_append(&context_of(hca)->xrcds, &domain->member);
		listen_if_needed(hca_first_lane(hca), &domain->event);
	}
	hca_unlock(hca);
	return error;
}

int soft_close_xrcd(struct ibv_xrcd *ibv)
{
	struct verbs_xrcd *domain = (struct verbs_xrcd *)ibv;
	struct hca *hca = to_hca(ibv->context);

	hca_lock(hca);
	list_remove(&domain->member);
	queue_set_remove(&domain->xrcd.member);
	leave_domain(hca, domain);
	xrc_free_responders(&domain->xrcd);
	hca_unlock(hca);
	return 0;
}
