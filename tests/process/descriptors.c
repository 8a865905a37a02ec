// SPDX-License-Identifier: BSD-2-Clause
/* A program that closes the library's descriptors, or its own standard ones. */
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/process/work.h"

/* The library's descriptors are below this, and the test's own from here on. */
#define LIMIT 128
#define DECOY_BYTES (1 << 20)
#define FULL_LOG (1 << 30)

/* What the program opens at a number of ours. It is of a kind on which our calls would succeed. */
struct decoy {
	enum {
		NONE,
		SOCKET,
		EPOLL_SET,
		MEMORY_FILE
	} kind;
	int other; /* the socket's peer, or the eventfd in the set */
};

static int move_up(int fd)
{
	int moved = fcntl(fd, F_DUPFD, LIMIT);

	MUST(moved >= 0 && !close(fd));
	return moved;
}

static struct decoy decoy_for(int fd)
{
	char path[32], target[64] = "";

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (readlink(path, target, sizeof(target) - 1) < 0)
		return (struct decoy){ NONE, -1 };
	if (strstr(target, "eventpoll"))
		return (struct decoy){ EPOLL_SET, -1 };
	return (struct decoy){ strstr(target, "memfd") ? MEMORY_FILE : SOCKET, -1 };
}

static void plant(struct decoy *decoy, int at)
{
	struct epoll_event event = { EPOLLIN | EPOLLET, { .ptr = decoy } };
	int fd, pair[2];

	if (decoy->kind == SOCKET) {
		MUST(!socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair));
		fd = pair[0];
		decoy->other = move_up(pair[1]);
		MUST(send(decoy->other, "program", 8, 0) == 8);
	} else if (decoy->kind == EPOLL_SET) {
		fd = epoll_create1(0);
		decoy->other = move_up(eventfd(1, 0));
		MUST(!epoll_ctl(fd, EPOLL_CTL_ADD, decoy->other, &event));
	} else {
		fd = memfd_create("decoy", 0);
		MUST(!ftruncate(fd, DECOY_BYTES));
	}
	MUST(fd == at || (dup2(fd, at) == at && !close(fd)));
}

static void check_untouched(const struct decoy *decoy, int at)
{
	struct epoll_event events[2];
	struct stat status;
	char bytes[16];

	if (decoy->kind == SOCKET) {
		MUST(recv(at, bytes, sizeof(bytes), 0) == 8);
		MUST(recv(decoy->other, bytes, sizeof(bytes), 0) < 0 && errno == EAGAIN);
	} else if (decoy->kind == EPOLL_SET) {
		MUST(epoll_wait(at, events, 2, 0) == 1 && events[0].data.ptr == decoy);
	} else if (decoy->kind == MEMORY_FILE) {
		MUST(!fstat(at, &status) && status.st_size == DECOY_BYTES && !status.st_blocks);
	}
}

static void count_awake(const char *status, void *count)
{
	*(int *)count += !strstr(status, "State:\tS");
}

/* One that spins never is. One that is has finished with any descriptor that it had checked. */
static bool threads_are_asleep(void)
{
	int awake = 0;

	library_threads(count_awake, &awake);
	return !awake;
}

/* Any of this may fail. */
static void use_lost_device(struct work *work)
{
	struct end *end = &work->end;
	struct ibv_sge sge = { (uintptr_t)end->memory, WORK_BYTES, end->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };
	struct ibv_ah_attr path = setup_path(end->context, 0);
	struct ibv_mr *mr = ibv_reg_mr(end->pd, end->memory, 8, ALL_ACCESS);
	struct ibv_ah *ah = ibv_create_ah(end->pd, &path);
	struct ibv_wc wc;

	MUST((!mr || !ibv_dereg_mr(mr)) && (!ah || !ibv_destroy_ah(ah)));
	ibv_req_notify_cq(work->event_cq, 0);
	post_receive(&work->rc, 0, 8);
	post_receive(&(struct connection){ .end = end, .qp = work->ud }, 0, 64);
	peer_send(work->peer);
	wr.wr.rdma.remote_addr = work->rc.peer.address;
	wr.wr.rdma.rkey = work->rc.peer.rkey;
	for (wr.opcode = IBV_WR_RDMA_WRITE; wr.opcode <= IBV_WR_RDMA_READ; wr.opcode++)
		ibv_post_send(work->rc.qp, &wr, &bad);
	for (int i = 0; i < 5000; i++)
		MUST(ibv_poll_cq(end->cq, 1, &wc) >= 0);
	MUST(!ibv_modify_qp(work->ud, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			    IBV_QP_STATE));
}

struct loss {
	int peer;
	int first, last;
	int spacing;	/* of the decoys; a device that is opened again gets the numbers between */
	bool keep_file; /* it stays open under another number, and so in our epoll set */
};

static void check_in_child(int socket, void *argument)
{
	const struct decoy *decoys = argument;

	for (int fd = 0; fd < LIMIT; fd++)
		MUST(!decoys[fd].kind || fcntl(fd, F_GETFD) >= 0);
}

static void lose_descriptors(int socket, void *argument)
{
	const struct loss *loss = argument;
	struct decoy decoys[LIMIT] = { 0 };
	struct work work, again;
	bool any = false;
	struct end idle;

	close(socket);
	work_open(&work, loss->peer);
	work_run(&work);
	work_await_event(&work);
	end_open(&idle, 4096, false);
	AWAIT(threads_are_asleep());
	for (int fd = loss->first; fd <= loss->last; fd++) {
		decoys[fd] = decoy_for(fd);
		any |= decoys[fd].kind;
		if (decoys[fd].kind && loss->keep_file)
			move_up(fd);
		else
			close(fd);
	}
	if (!any)
		_exit(2);
	AWAIT(threads_are_asleep());
	for (int fd = loss->first; fd <= loss->last; fd++)
		if (decoys[fd].kind && fd % loss->spacing == 0)
			plant(&decoys[fd], fd);
		else
			decoys[fd].kind = NONE;
	use_lost_device(&work);
	if (loss->first < loss->last)
		MUST(!ibv_alloc_pd(work.end.context) && errno == EIO &&
		     strstr(anyverbs_last_error(), "closefrom"));
	AWAIT(threads_are_asleep());
	child_finish(child_start(check_in_child, decoys));

	/* The old contexts must not take the new one's descriptors for theirs either. */
	work_open(&again, loss->peer);
	work_close(&work);
	end_close(&idle);
	work_run(&again);
	work_await_event(&again);
	work_close(&again);
	for (int fd = loss->first; fd <= loss->last; fd++)
		check_untouched(&decoys[fd], fd);
}

/* Returns false if there was nothing to lose. */
static bool survives(struct loss loss)
{
	struct child peer = peer_start(), child;
	int status;

	loss.peer = peer.socket = move_up(peer.socket);
	child = child_start(lose_descriptors, &loss);
	MUST(waitpid(child.pid, &status, 0) == child.pid);
	close(child.socket);
	child_kill(peer);
	if (WIFEXITED(status) && WEXITSTATUS(status) == 2)
		return false;
	if (status)
		fprintf(stderr, "descriptors %d to %d: status %#x\n", loss.first, loss.last,
			status);
	return MUST(!status);
}

void test_closefrom(void)
{
	for (int spacing = 1; spacing <= 3; spacing++)
		MUST(survives((struct loss){ .first = 3, .last = LIMIT - 1, .spacing = spacing }));
}

void test_replaced_descriptor(void)
{
	/* A program that kept a socket of UDP port 4791 would keep the port from us. */
	bool keep_file = !getenv("FAR_HOST");
	int replaced = 0;

	for (int fd = 3, gap = 0; fd < LIMIT && gap < 4; fd++) {
		bool open = survives((struct loss){
			.first = fd, .last = fd, .spacing = 1, .keep_file = keep_file });

		replaced += open;
		gap = open ? 0 : gap + 1;
	}
	MUST(replaced > 10);
}

void test_closed_standard_descriptors(void)
{
	struct child peer = peer_start();
	int saved = dup(STDERR_FILENO), taken = 0;
	struct work work;

	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	work_open(&work, peer.socket);
	work_run(&work);
	work_with_cm("127.0.0.1");
	AWAIT(threads_are_asleep());
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		taken += fcntl(fd, F_GETFD) >= 0;
	dup2(saved, STDERR_FILENO);
	MUST(!taken);
	work_close(&work);
	child_kill(peer);
}

static bool is_pending(int number)
{
	sigset_t pending;

	return !sigpending(&pending) && sigismember(&pending, number);
}

/* The checker prints its seed and a finding, and the core a warning. */
static void cause_output(int socket, void *fd)
{
	sigset_t pipe_only;
	struct end end;

	MUST(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ FULL_LOG, FULL_LOG }));
	MUST(!setenv("ANYVERBS_CHECK", "on", 1) && !setenv("ANYVERBS_LOG", "warn", 1));
	MUST(dup2(*(int *)fd, STDERR_FILENO) >= 0);
	end_open(&end, 4096, false);
	MUST(ibv_dealloc_pd(end.pd) == EBUSY);
	end_close(&end);

	sigemptyset(&pipe_only);
	sigaddset(&pipe_only, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &pipe_only, NULL);
	anyverbs_log_unasked("leaves no signal");
	MUST(!is_pending(SIGPIPE) && !raise(SIGPIPE));
	anyverbs_log_unasked("takes none of the program's");
	MUST(is_pending(SIGPIPE));
}

void test_broken_standard_error(void)
{
	int ends[2], log = memfd_create("log", MFD_CLOEXEC);

	MUST(signal(SIGPIPE, SIG_DFL) != SIG_ERR && signal(SIGXFSZ, SIG_DFL) != SIG_ERR);
	MUST(!pipe(ends) && !close(ends[0]) && lseek(log, FULL_LOG, SEEK_SET) == FULL_LOG);
	child_finish(child_start(cause_output, &ends[1]));
	child_finish(child_start(cause_output, &log));
}
