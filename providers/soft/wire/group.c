// SPDX-License-Identifier: BSD-2-Clause
/*
 * How the nodes of a host share one UDP port. Each reads its own socket of an SO_REUSEPORT group,
 * to which a filter steers packets by their QP number. The filter names sockets by position, and
 * closing one would move another. So none is closed while any member lives: all of them lie in the
 * queue of a Unix socket, the vault, that every member holds. Members are one user's, and trusted.
 */
#include <linux/filter.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/local/local.h"
#include "providers/soft/wire/wire.h"

/* Covers struct group_table, and enum group_descriptor. */
#define GROUP_VERSION 1
#define DOOR_NAME SOCKET_PREFIX "wire"
#define SLOTS 256
#define COMMON_SLOT 0
#define PATIENCE_SECONDS 10
/* The sockets of a group whose last member has just died may outlast its door. */
#define LINGER (500 * MILLISECOND)

struct notice {
	_Atomic uint32_t stamp; /* 0 while it is being written */
	uint32_t qkey;
	uint32_t source_qp;
	struct envelope envelope;
	uint8_t mad[MAD_BYTES];
};

struct group_table {
	pthread_mutex_t mutex;	/* for the vault, the owners and the filter */
	uint32_t owners[SLOTS]; /* a node's number plus 1 */
	_Atomic uint32_t posted;
	struct notice board[BOARD_NOTICES];
};

union descriptors {
	struct cmsghdr header;
	char room[CMSG_SPACE(GROUP_DESCRIPTORS * sizeof(int))];
};

/* The message is one byte: the version. */
static bool send_descriptors(int socket_fd, const int *fds, size_t count)
{
	union descriptors control = { .room = { 0 } };
	uint8_t version = GROUP_VERSION;
	struct iovec data = { &version, 1 };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
	return sendmsg(socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

/* Gets all @count, or returns false with errno set. */
static bool receive_descriptors(int socket_fd, int *fds, size_t count, int flags)
{
	union descriptors control = { .room = { 0 } };
	uint8_t version = 0;
	struct iovec data = { &version, 1 };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(count * sizeof(int)) };
	ssize_t length = recvmsg(socket_fd, &message, flags | MSG_CMSG_CLOEXEC);
	size_t got = 0;

	if (length < 0)
		return false;
	if (message.msg_controllen >= CMSG_LEN(0))
		got = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(fds, CMSG_DATA(&control.header), got * sizeof(int));
	if (got == count && version == GROUP_VERSION)
		return true;
	while (got--) {
		close(fds[got]);
		fds[got] = -1;
	}
	errno = !length ? ECONNRESET : version != GROUP_VERSION ? EPROTO : EMFILE;
	return false;
}

static uid_t user_of(int fd)
{
	struct ucred credentials = { .uid = -1 };
	socklen_t size = sizeof(credentials);

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
	return credentials.uid;
}

static void admit(struct node *node, struct watch *door)
{
	int fd;

	while ((fd = accept4(door->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
		if (user_of(fd) == geteuid())
			send_descriptors(fd, node->wire->group.fds, GROUP_DESCRIPTORS);
		close(fd);
	}
}

/* For both families, where the kernel has IPv6. */
static int new_udp_socket(void)
{
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	return fd;
}

/* Does nothing to a socket that is bound. Returns false with errno set. */
static bool bind_port(int fd)
{
	union inet_address address = { 0 };
	socklen_t size = sizeof(address);

	if (getsockname(fd, &address.any, &size))
		return false;
	if (address.v4.sin_port)
		return true;
	address.v4.sin_port = htons(ROCE_PORT);
	return !bind(fd, &address.any, size);
}

static bool add_socket(const struct membership *group, int *fd)
{
	*fd = new_udp_socket();
	if (*fd < 0)
		return false;
	set_option(*fd, SOL_SOCKET, SO_REUSEPORT, 1);
	set_option(*fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES);
	set_option(*fd, IPPROTO_UDP, UDP_GRO, 1);
	set_option(*fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
	/* IP_PKTINFO would cost a look at the routing table for each packet. */
	set_option(*fd, IPPROTO_IP, IP_RECVORIGDSTADDR, 1);
	set_option(*fd, IPPROTO_IPV6, IPV6_RECVORIGDSTADDR, 1);
	input_show_headers(*fd, true);
	return send_descriptors(group->fds[GROUP_VAULT_IN], fd, 1);
}

/*
 * Returns a descriptor for the socket of @slot, which may be the first that has none, or a negative
 * errno. A socket goes into the vault before it is bound, so that dying half way does no harm.
 */
static int open_slot(const struct membership *group, int slot)
{
	int vault = group->fds[GROUP_VAULT_OUT], fd = -1, error;

	if (!setsockopt(vault, SOL_SOCKET, SO_PEEK_OFF, &slot, sizeof(slot)) &&
	    (receive_descriptors(vault, &fd, 1, MSG_PEEK | MSG_DONTWAIT) ||
	     (errno == EAGAIN && add_socket(group, &fd))) &&
	    bind_port(fd))
		return fd;
	error = fail_system("open a socket on UDP port 4791");
	if (fd >= 0)
		close(fd);
	return error;
}

static int steer(const struct group_table *table, int fd)
{
	struct sock_filter code[2 * SLOTS + 4] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xffffff),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MANAGER_QP, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, COMMON_SLOT),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QP_INDEX_BITS),
	};
	struct sock_fprog program;

	memset(&program, 0, sizeof(program));
	program.filter = code;
	program.len = 5;
	for (int slot = COMMON_SLOT + 1; slot < SLOTS; slot++) {
		if (!table->owners[slot])
			continue;
		code[program.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
								   table->owners[slot] - 1, 0, 1);
		code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, slot);
	}
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, COMMON_SLOT);
	if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program)))
		return fail_system("steer packets among the processes of this host");
	return 0;
}

/* A slot is its owner's for as long as that holds its name. Returns it, or a negative errno. */
static int claim_slot(struct membership *group)
{
	group->claim_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	for (int slot = COMMON_SLOT + 1; slot < SLOTS; slot++) {
		struct sockaddr_un name;
		socklen_t size = socket_address(&name, DOOR_NAME "/%d", slot);

		if (group->claim_fd >= 0 && !bind(group->claim_fd, (struct sockaddr *)&name, size))
			return slot;
		if (errno != EADDRINUSE)
			return fail_system("claim a share of UDP port 4791");
	}
	return anyverbs_fail(EUSERS, "%d contexts of this host use the network, and no more can",
			     SLOTS - 1);
}

static int take_slot(struct wire *wire)
{
	struct membership *group = &wire->group;
	uint32_t *owners = group->table->owners, owner = wire->node->number + 1;
	int own = claim_slot(group), error = min(own, 0);

	for (int slot = 0; slot <= own && !error; slot++) {
		int fd = open_slot(group, slot);

		if (fd < 0)
			error = fd;
		else if (slot == COMMON_SLOT || slot == own)
			error = watch_start(wire->node, slot == own ? &group->own : &group->common,
					    fd, input_ready);
		else
			close(fd);
	}
	if (error)
		return error;
	for (int slot = 0; slot < SLOTS; slot++)
		if (owners[slot] == owner)
			owners[slot] = 0;
	owners[own] = owner;
	input_show_headers(group->own.fd, false);
	/* What came for the slot's last owner. The bound is for a flood that is still on. */
	for (int i = 0; i < 65536 && recv(group->own.fd, NULL, 0, MSG_DONTWAIT) >= 0; i++)
		;
	return steer(group->table, group->own.fd);
}

static int take_slot_in_turn(struct wire *wire)
{
	pthread_mutex_t *mutex = &wire->group.table->mutex;
	struct timespec limit;
	int error;

	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += PATIENCE_SECONDS;
	error = pthread_mutex_timedlock(mutex, &limit);
	if (error == EOWNERDEAD)
		error = pthread_mutex_consistent(mutex);
	if (error)
		return anyverbs_fail(error, "another process has stopped in the middle of taking "
					    "its share of UDP port 4791");
	error = take_slot(wire);
	pthread_mutex_unlock(mutex);
	return error;
}

/* SO_REUSEPORT would let us into a stranger's group, so ask without it. */
static int check_port_is_free(void)
{
	uint64_t limit = clock_now() + LINGER;
	int fd = new_udp_socket(), error = 0;

	while (!error && (fd < 0 || !bind_port(fd))) {
		if (errno != EADDRINUSE)
			error = fail_system("bind UDP port 4791");
		else if (clock_now() < limit)
			usleep(10000);
		else
			error = anyverbs_fail(
				EADDRINUSE,
				"UDP port 4791 is held by the kernel's rxe or by another program, "
				"so soft0 reaches no other host; see `rdma link` and `ss -uap`");
	}
	if (fd >= 0)
		close(fd);
	return error;
}

static int found(struct membership *group)
{
	int *fds = group->fds, error = check_port_is_free();
	pthread_mutexattr_t attr;

	if (error)
		return error;
	group->table = shared_create("anyverbs-wire", sizeof(*group->table), &fds[GROUP_TABLE]);
	if (!group->table || (fds[GROUP_BELL] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
	    socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, &fds[GROUP_VAULT_IN]) ||
	    listen(fds[GROUP_DOOR], SOMAXCONN))
		return fail_system("prepare to share UDP port 4791");
	set_option(fds[GROUP_VAULT_IN], SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&group->table->mutex, &attr);
	pthread_mutexattr_destroy(&attr);
	return 0;
}

/* Returns 1 if nobody has answered, which another try may change. */
static int knock(struct membership *group, int fd, const struct sockaddr_un *name, socklen_t size)
{
	struct pollfd answer = { .fd = fd, .events = POLLIN };

	if (connect(fd, (const struct sockaddr *)name, size))
		return 1;
	if (user_of(fd) != geteuid())
		return anyverbs_fail(EADDRINUSE,
				     "UDP port 4791 is held by programs of user %u, and only one "
				     "user of a network namespace can reach other hosts at a time",
				     user_of(fd));
	poll(&answer, 1, 1000);
	if (!receive_descriptors(fd, group->fds, GROUP_DESCRIPTORS, 0)) {
		if (errno == EPROTO)
			return anyverbs_fail(EPROTO, "UDP port 4791 is held by a release of "
						     "anyverbs that shares it in another way");
		return errno == EMFILE ? fail_system("take a share of UDP port 4791") : 1;
	}
	group->table =
		shared_map(group->fds[GROUP_TABLE], sizeof(*group->table), PROT_READ | PROT_WRITE);
	return group->table ? 0 : fail_system("map the table of UDP port 4791");
}

static int enter(struct membership *group)
{
	uint64_t limit = clock_now() + PATIENCE_SECONDS * SECOND;
	struct sockaddr_un name;
	socklen_t size = socket_address(&name, DOOR_NAME);

	while (clock_now() < limit) {
		int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), result;

		if (fd < 0)
			return fail_system("make a Unix socket");
		if (!bind(fd, (struct sockaddr *)&name, size)) {
			group->fds[GROUP_DOOR] = fd;
			return found(group);
		}
		result = knock(group, fd, &name, size);
		close(fd);
		if (result <= 0)
			return result;
		usleep(1000);
	}
	return anyverbs_fail(ETIMEDOUT, "the processes that share UDP port 4791 do not answer; "
					"they may all be stopped");
}

void group_post(struct wire *wire, const struct envelope *envelope, const struct frame *frame)
{
	struct group_table *table = wire->group.table;
	uint32_t number = atomic_fetch_add(&table->posted, 1);
	struct notice *notice = &table->board[number % BOARD_NOTICES];
	uint64_t one = 1;

	/* Acquire and release: both pair with read_board(). */
	atomic_exchange(&notice->stamp, 0);
	notice->qkey = frame->qkey;
	notice->source_qp = frame->source_qp;
	notice->envelope = *envelope;
	memcpy(notice->mad, frame->payload, MAD_BYTES);
	atomic_store(&notice->stamp, number + 1);
	syscall(SYS_write, wire->group.fds[GROUP_BELL], &one, sizeof(one));
}

/* Looks at every notice, oldest first, so that a writer who died half way holds nobody up. */
static void read_board(struct node *node, struct watch *bell)
{
	struct membership *group = &node->wire->group;
	uint32_t posted = atomic_load(&group->table->posted);

	for (uint32_t number = posted - BOARD_NOTICES; number != posted; number++) {
		struct notice *notice = &group->table->board[number % BOARD_NOTICES];
		uint32_t *seen = &group->seen[number % BOARD_NOTICES], stamp = number + 1;
		struct frame frame = { .opcode = IBV_WR_SEND, .flags = PACKET_WHOLE };
		struct envelope envelope;
		uint8_t mad[MAD_BYTES];

		if (*seen == stamp || !stamp || atomic_load(&notice->stamp) != stamp)
			continue;
		*seen = stamp;
		if (!node->manager)
			continue;
		envelope = notice->envelope;
		frame.qkey = notice->qkey;
		frame.source_qp = notice->source_qp;
		frame.payload = memcpy(mad, notice->mad, MAD_BYTES);
		frame.length = MAD_BYTES;
		/* The copy counts only if nobody began to overwrite the notice meanwhile. */
		if (atomic_fetch_add(&notice->stamp, 0) == stamp)
			inbound_take_datagram(node->manager, &envelope, &frame);
	}
}

/* Every member watches these, so each must hear of a change once, whoever deals with it. */
static int watch_edges(struct wire *wire, struct watch *watch, enum group_descriptor which,
		       void (*ready)(struct node *, struct watch *))
{
	int fd = wire->group.fds[which], error = watch_start(wire->node, watch, fd, ready);
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.u64 = fd };

	if (error)
		wire->group.fds[which] = -1;
	else
		epoll_ctl(wire->node->service.epoll_fd, EPOLL_CTL_MOD, fd, &event);
	return error;
}

int group_join(struct wire *wire)
{
	struct membership *group = &wire->group;
	int error;

	memset(group->fds, -1, sizeof(group->fds));
	group->claim_fd = group->door.fd = group->bell.fd = group->own.fd = group->common.fd = -1;
	error = enter(group);
	if (error)
		return error;
	/* Old notices are not for us. */
	for (int i = 0; i < BOARD_NOTICES && atomic_load(&group->table->posted); i++)
		group->seen[i] = atomic_load(&group->table->board[i].stamp);
	return take_slot_in_turn(wire)
		       ?: watch_edges(wire, &group->door, GROUP_DOOR, admit)
		       ?: watch_edges(wire, &group->bell, GROUP_BELL, read_board);
}

void group_leave(struct wire *wire)
{
	struct membership *group = &wire->group;
	struct node *node = wire->node;

	watch_close(node, &group->own);
	watch_close(node, &group->common);
	if (group->door.fd >= 0)
		watch_detach(node, &group->door);
	if (group->bell.fd >= 0)
		watch_detach(node, &group->bell);
	if (group->claim_fd >= 0)
		close(group->claim_fd);
	/* The door goes last, so that the next founder finds the port free. */
	for (int i = GROUP_DESCRIPTORS; i--;)
		if (group->fds[i] >= 0)
			close(group->fds[i]);
	if (group->table && !node->inherited)
		munmap(group->table, sizeof(*group->table));
}
