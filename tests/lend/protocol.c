/* SPDX-License-Identifier: BSD-2-Clause */
/* The lender's parser, refusals and limits, and the borrower's parser. Runs under fake-host. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "rig.h"

#include <infiniband/anyverbs.h>

#define PER_PROCESS 64
#define PER_USER 512

static const struct lend_request open_request = { LEND_VERSION, LEND_OPEN, .name = "lent0" };

static int ask_once(const void *message, size_t size)
{
	int connection = raw_connect(), error = raw_exchange(connection, message, size, NULL);

	close(connection);
	return error;
}

static void malformed_requests_are_refused(void)
{
	static union {
		struct lend_request request;
		char bytes[100000];
	} message;

	lender_start(NULL);
	message.request = open_request;
	MUST(!ask_once(&message, sizeof(message.request)));
	MUST(ask_once(&message, sizeof(message.request) - 1) == EMSGSIZE && reason_has("bytes"));
	MUST(ask_once(&message, sizeof(message.request) + 1) == EMSGSIZE);
	MUST(ask_once(&message, sizeof(message)) == EMSGSIZE && ask_once(&message, 1) == EMSGSIZE);
	message.request.type = LEND_CM + 1;
	MUST(ask_once(&message, sizeof(message.request)) == EOPNOTSUPP);
	memset(message.request.name, 'a', sizeof(message.request.name));
	MUST(ask_once(&message, sizeof(message.request)) == EINVAL && reason_has("no end"));
	/* Another version's request may have any size. */
	message.request.version = 7;
	MUST(ask_once(&message, 12) == EPROTONOSUPPORT && reason_has("borrower version 7"));
	lender_await_rest();
	lender_stop(SIGTERM);
}

static void only_lent_devices_and_files_are_reached(void)
{
	static const char *const hidden[] = {
		"/etc/passwd",
		"/sys/class",
		LEND_CLASS_FOLDER "/kept0/node_desc",
		LEND_CLASS_FOLDER "/lent0/private",
		LEND_CLASS_FOLDER "/..",
		LEND_CLASS_FOLDER "/lent0/../kept0/node_desc",
		LEND_CLASS_FOLDER "/lent0/ports/../../../../../../../../etc/passwd",
		LEND_CLASS_FOLDER "/lent0/subsystem/kept0/node_desc",
		LEND_CLASS_FOLDER "/lent0/device/infiniband/kept0/node_desc",
		LEND_CLASS_FOLDER "/lent0/node_desc/more",
		LEND_VERBS_FOLDER "/uverbs1/ibdev",
		LEND_NODE_FOLDER "/uverbs1",
		LEND_NODE_FOLDER "/../null",
	};
	static const char *const withheld[] = { "kept0", "uverbs1", "../null", "rdma_cm", "" };
	struct stat status;
	int fd;

	lender_start("--device=lent0");
	MUST(!raw_ask(LEND_LIST, "") && answer.list.count == 1);
	MUST(!strcmp(answer.list.devices[0].name, "lent0"));
	fd = raw_ask(LEND_OPEN, "lent0");
	MUST(!fstat(fd, &status) && status.st_rdev == makedev(1, 5));
	MUST(!raw_ask(LEND_READ, LEND_CLASS_FOLDER "/lent0/node_desc"));
	for (size_t i = 0; i < ARRAY_SIZE(hidden); i++)
		MUST(raw_ask(LEND_READ, hidden[i]) == -ENOENT || !puts(hidden[i]));
	for (size_t i = 0; i < ARRAY_SIZE(withheld); i++) {
		MUST(raw_ask(LEND_OPEN, withheld[i]) == -ENODEV && reason_has("offers no device"));
		MUST(raw_ask(LEND_RESOLVE_L2, withheld[i]) == -ENODEV);
	}
	lender_stop(SIGTERM);
}

/* A process of @user that makes @count connections and says nothing. */
static pid_t stall(uid_t user, int count)
{
	pid_t child = fork();
	int status;

	if (!child) {
		MUST(!setuid(user) && !prctl(PR_SET_PDEATHSIG, SIGKILL));
		while (count--)
			raw_connect();
		raise(SIGSTOP);
	}
	MUST(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	return child;
}

static void end(pid_t child)
{
	MUST(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
}

static void connections_are_limited(void)
{
	pid_t children[PER_USER / PER_PROCESS];
	int held[PER_PROCESS];

	lender_start(NULL);
	for (int i = 0; i < PER_PROCESS; i++)
		held[i] = raw_connect();
	MUST(raw_ask(LEND_LIST, "") == -EUSERS && reason_has("64 connections for one process"));
	for (int i = 0; i < PER_PROCESS; i++) {
		MUST(!raw_exchange(held[i], &open_request, sizeof(open_request), NULL));
		close(held[i]);
	}
	lender_await_rest();

	/* One that goes past its own limit takes no more than that from the others. */
	children[0] = stall(getuid(), PER_USER + 1);
	MUST(!raw_ask(LEND_LIST, ""));
	for (size_t i = 1; i < ARRAY_SIZE(children); i++)
		children[i] = stall(getuid(), PER_PROCESS);
	MUST(raw_ask(LEND_LIST, "") == -EUSERS && reason_has("512 connections for one user"));
	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		end(children[i]);
	lender_await_rest();
	MUST(!raw_ask(LEND_LIST, ""));
	lender_stop(SIGTERM);
}

static void one_user_leaves_room_for_another(void)
{
	if (seteuid(1000) || seteuid(0)) {
		puts("SKIP: only the real root can become other users");
		exit(SKIPPED);
	}
	lender_start("--allow=1000,1001");
	for (uid_t user = 1000; user <= 1001; user++) {
		MUST(!raw_ask(LEND_LIST, ""));
		for (int i = 0; i < PER_USER / PER_PROCESS; i++)
			stall(user, PER_PROCESS);
	}
	MUST(raw_ask(LEND_LIST, "") == -EUSERS && reason_has("1024 connections in all"));
	lender_stop(SIGTERM);
}

/* Otherwise they would use up what the kernel lets the lender's user have in flight. */
static void unread_descriptors_keep_their_connections(void)
{
	int held[PER_PROCESS];

	lender_start(NULL);
	for (int i = 0; i < PER_PROCESS; i++) {
		held[i] = raw_connect();
		MUST(unix_send(held[i], &open_request, sizeof(open_request), NULL, 0, 0) > 0);
		MUST(recv(held[i], &answer, sizeof(answer), MSG_PEEK) > 0 && !answer.status.error);
		MUST(!shutdown(held[i], SHUT_RDWR));
	}
	MUST(raw_ask(LEND_OPEN, "lent0") == -EUSERS);
	for (int i = 0; i < PER_PROCESS; i++)
		close(held[i]);
	lender_await_rest();
	lender_stop(SIGTERM);
}

/* A TCP connection on loopback whose close() waits ten minutes, since its peer reads nothing. */
static int lingering_socket(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);

	MUST(!bind(listener, (struct sockaddr *)&address, size) && !listen(listener, 1));
	MUST(!getsockname(listener, (struct sockaddr *)&address, &size));
	MUST(!connect(fd, (struct sockaddr *)&address, size));
	while (send(fd, &answer, sizeof(answer), MSG_DONTWAIT) > 0)
		;
	MUST(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 600 },
			 sizeof(struct linger)));
	return fd;
}

static void descriptors_from_a_borrower_hold_nothing_up(void)
{
	int connection;

	lender_start(NULL);
	/* The lender's are to be the last copies: one in the request, and one it never reads. */
	lender_signal(SIGSTOP);
	connection = raw_connect();
	for (int i = 0; i < 2; i++) {
		int fd = lingering_socket();

		MUST(unix_send(connection, &open_request, sizeof(open_request), &fd, 1, 0) > 0);
		close(fd);
	}
	close(connection);
	lender_signal(SIGCONT);
	MUST(!raw_ask(LEND_LIST, ""));
	lender_await_rest();
	MUST(!raw_ask(LEND_LIST, ""));
	lender_stop(SIGTERM);
}

static void borrow_and_go(int count)
{
	while (count--) {
		int device = raw_ask(LEND_OPEN, "lent0"), session = raw_ask(LEND_CM, "");

		MUST(device >= 0 && session >= 0 && !raw_ask(LEND_LIST, ""));
		MUST(!raw_ask(LEND_READ, LEND_CLASS_FOLDER "/lent0"));
		close(device);
		close(session);
		if (count % 16 == 0)
			lender_await_rest();
	}
}

static void a_thousand_borrowers_leave_nothing(void)
{
	long before;

	/* Freed memory that a sanitizer holds back would look like growth. */
	setenv("ASAN_OPTIONS", "quarantine_size_mb=0:thread_local_quarantine_size_kb=0", 1);
	lender_start(NULL);
	borrow_and_go(200);
	before = lender_memory();
	borrow_and_go(1000);
	printf("the lender's memory: %ld KiB, then %ld\n", before, lender_memory());
	/* The smallest block, lost once for each, would be 31 KiB. */
	MUST(lender_memory() - before <= 16);
	lender_stop(SIGTERM);
}

static void every_fuzzed_request_is_answered(void)
{
	static const char *const names[] = { "lent0", LEND_CLASS_FOLDER "/lent0/ports/1/gids/0",
					     LEND_VERBS_FOLDER "/uverbs0", LEND_NODE_FOLDER };
	int refused = 0, rounds = 3000;

	lender_start("--device=lent0");
	for (int i = 0; i < rounds; i++) {
		struct lend_request request[2] = { { LEND_VERSION,
						     .type = random_below(LEND_CM) } };

		snprintf(request->name, sizeof(request->name), "%s",
			 names[random_below(ARRAY_SIZE(names))]);
		mutate(request, random_below(2) ? 64 : sizeof(*request));
		refused += !!ask_once(request, random_below(8) ? sizeof(*request)
							       : 1 + random_below(sizeof(request)));
		if (i % 16 == 0)
			lender_await_rest();
	}
	printf("%d of %d were refused\n", refused, rounds);
	MUST(refused > rounds / 10 && refused < rounds * 9 / 10);
	lender_await_rest();
	lender_stop(SIGTERM);
}

/* Why listing fails, when the lender is a mock that sends @size bytes of @reply. */
static const char *list_from(const struct lend_reply *reply, size_t size)
{
	struct unix_address address = lend_address(lend_setting(), strlen(lend_setting()));
	int listener = unix_listen(SOCK_SEQPACKET, &address);
	pid_t mock = fork();

	MUST(listener >= 0);
	if (!mock) {
		int connection = unix_accept(listener, 0);

		MUST(recv(connection, &answer, sizeof(answer), 0) > 0);
		_exit(size && unix_send(connection, reply, size, NULL, 0, 0) < 0);
	}
	MUST(!ibv_get_device_list(NULL) && waitpid(mock, NULL, 0) == mock);
	MUST(!close(listener) && !unlink(lend_setting()));
	return anyverbs_last_error();
}

static void a_borrower_refuses_bad_answers(void)
{
	static struct lend_reply reply = { .status.version = LEND_VERSION + 1 };

	unlink(lend_setting());
	MUST(strstr(list_from(&reply, 16), "the lender speaks version 2 of the protocol"));
	reply.status.version = LEND_VERSION;
	MUST(strstr(list_from(&reply, 0), "closed the connection"));
	MUST(strstr(list_from(&reply, 3), "malformed"));
	reply.list.count = 1;
	MUST(strstr(list_from(&reply, 16), "malformed"));
	reply.list.count = UINT32_MAX;
	MUST(strstr(list_from(&reply, sizeof(reply)), "malformed"));
	reply.status.error = EIO;
	memset(&reply.list, 'x', sizeof(reply.list));
	MUST(strspn(strrchr(list_from(&reply, sizeof(reply)), ' ') + 1, "x") ==
	     LEND_REASON_SIZE - 1);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(malformed_requests_are_refused),
		SCENARIO(only_lent_devices_and_files_are_reached),
		SCENARIO(connections_are_limited),
		SCENARIO(one_user_leaves_room_for_another),
		SCENARIO(unread_descriptors_keep_their_connections),
		SCENARIO(descriptors_from_a_borrower_hold_nothing_up),
		SCENARIO(a_thousand_borrowers_leave_nothing),
		SCENARIO(every_fuzzed_request_is_answered),
		SCENARIO(a_borrower_refuses_bad_answers),
	};

	return run_scenarios(scenarios, ARRAY_SIZE(scenarios), argv + 1);
}
