// SPDX-License-Identifier: BSD-2-Clause
/*
 * XRC domains. One that is tied to a file is an abstract socket named after its inode. Binding
 * that name creates the domain, and it ends when the last member's descriptor closes.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "providers/soft/local/xrc.h"

#define JOIN_SECONDS 10

static void welcome(struct node *node, struct watch *listener)
{
	const struct xrcd *xrcd = container_of(listener, struct xrcd, listener);
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct ucred caller;

	if (fd < 0)
		return;
	if (credentials_of(fd, &caller) && caller.uid == geteuid() &&
	    greeting_send(node, fd, xrcd->table_fd))
		greeting_send(node, fd, listener->fd);
	close(fd);
}

/* Returns the descriptor that comes with the next greeting, or a negative errno. */
static int await_descriptor(int socket_fd)
{
	struct pollfd wait = { .fd = socket_fd, .events = POLLIN };
	struct greeting greeting;
	ssize_t length;
	int ready, fd;

	do
		ready = poll(&wait, 1, JOIN_SECONDS * 1000);
	while (ready < 0 && errno == EINTR);
	if (ready <= 0)
		return anyverbs_fail(ETIMEDOUT,
				     "every process that has the XRC domain open is stopped");
	length = greeting_receive(socket_fd, &greeting, &fd);
	if (fd < 0)
		return anyverbs_fail(EAGAIN, "fd's XRC domain has just ended");
	if (is_greeting(&greeting, length) && greeting.version == LAYOUT_VERSION)
		return fd;
	close(fd);
	return anyverbs_fail(EPROTO, "the XRC domain has layout version %u, where ours is %u",
			     greeting.version, LAYOUT_VERSION);
}

/* Returns the domain's listener, or a negative errno. */
static int join(struct xrcd *xrcd, int socket_fd, int oflags)
{
	struct ucred holder;
	int table_fd, listener;

	if (!credentials_of(socket_fd, &holder) || holder.uid != geteuid())
		return anyverbs_fail(EACCES,
				     "another user holds the name of this file's XRC domain");
	if (oflags & O_EXCL)
		return anyverbs_fail(EINVAL, "oflags has O_EXCL, but fd's XRC domain exists");
	table_fd = await_descriptor(socket_fd);
	listener = table_fd < 0 ? table_fd : await_descriptor(socket_fd);
	if (listener >= 0)
		xrcd->table_fd = table_fd;
	else if (table_fd >= 0)
		close(table_fd);
	return listener;
}

/* The same, where -EAGAIN means that the domain was coming or going. */
static int join_or_create(struct xrcd *xrcd, const struct stat *file, int oflags)
{
	struct sockaddr_un address;
	socklen_t length = socket_address(&address, SOCKET_PREFIX "xrc/%u/%jx:%jx", geteuid(),
					  (uintmax_t)file->st_dev, (uintmax_t)file->st_ino);
	int fd = packet_socket(), result;

	if (fd < 0)
		return fail_system("make a Unix socket");
	if (!connect(fd, (struct sockaddr *)&address, length))
		result = join(xrcd, fd, oflags);
	else if (!(oflags & O_CREAT))
		result = anyverbs_fail(EAGAIN, "fd has no XRC domain, and oflags lacks O_CREAT");
	else if (!bind(fd, (struct sockaddr *)&address, length) && !listen(fd, SOMAXCONN))
		return fd;
	else
		result = anyverbs_fail(EAGAIN, "the name of fd's XRC domain is taken: %m");
	close(fd);
	return result;
}

static int find_listener(struct xrcd *xrcd, int fd, int oflags)
{
	int listener = -EAGAIN;
	struct stat file;
	char path[32];

	if (fstat(fd, &file))
		return fail_system("identify fd");
	for (int i = 0; i < (oflags & O_CREAT ? 1000 : 1) && listener == -EAGAIN; i++) {
		if (i)
			usleep(1000);
		listener = join_or_create(xrcd, &file, oflags);
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	xrcd->file_fd = open(path, O_PATH | O_CLOEXEC);
	return listener;
}

static void let_go(struct node *node, struct extension *extension)
{
	struct xrcd *xrcd = container_of(extension, struct xrcd, extension);

	watch_close(node, &xrcd->listener);
	if (xrcd->table && !node->inherited)
		munmap(xrcd->table, sizeof(*xrcd->table));
	if (xrcd->table_fd >= 0)
		close(xrcd->table_fd);
	if (xrcd->file_fd >= 0)
		close(xrcd->file_fd);
	xrcd->table = NULL;
	xrcd->table_fd = xrcd->file_fd = -1;
}

static int map_table(struct xrcd *xrcd)
{
	if (xrcd->table_fd >= 0)
		xrcd->table =
			shared_map(xrcd->table_fd, sizeof(*xrcd->table), PROT_READ | PROT_WRITE);
	else
		xrcd->table = shared_create("anyverbs-xrc", sizeof(*xrcd->table), &xrcd->table_fd);

	return xrcd->table ? 0 : anyverbs_fail(ENOMEM, "the XRC domain's table cannot be mapped");
}

int xrcd_open(struct ibv_xrcd *ibv, int fd, int oflags)
{
	struct node *node = to_node(ibv->context);
	struct xrcd *xrcd = (struct xrcd *)ibv;
	int listener = -1, error = node_check_owner(node);
	struct seat *seat;

	xrcd->table_fd = xrcd->file_fd = xrcd->listener.fd = -1;
	xrcd->extension.close = let_go;
	list_init(&xrcd->proxies);
	list_init(&xrcd->handles);
	/* Without the lock: the member who answers may be this very node. */
	if (!error && fd >= 0) {
		listener = find_listener(xrcd, fd, oflags);
		error = min(listener, 0);
	}
	seat = node_enter(node);
	if (listener >= 0)
		error = watch_start(node, &xrcd->listener, listener, welcome);
	error = error ?: map_table(xrcd);
	if (error)
		let_go(node, &xrcd->extension);
	else
		list_append(&node->extensions, &xrcd->extension.member);
	node_leave(node, seat);
	return error;
}

int xrcd_close(struct ibv_xrcd *ibv)
{
	struct node *node = to_node(ibv->context);
	struct xrcd *xrcd = (struct xrcd *)ibv;
	struct seat *seat = node_enter(node);

	list_remove(&xrcd->extension.member);
	let_go(node, &xrcd->extension);
	node_leave(node, seat);
	return 0;
}
