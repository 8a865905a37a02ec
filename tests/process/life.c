// SPDX-License-Identifier: BSD-2-Clause
/* soft0 in a process that is cancelled, forks, drops privileges, is confined, or exits. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "tests/process/work.h"

#define NOBODY 65534
#define FORKS 20
#define EXITS 24

#ifdef __SANITIZE_ADDRESS__
#define ADDRESS_SANITIZER true
#else
#define ADDRESS_SANITIZER false
#endif

static struct child peer;
static atomic_bool done;

static pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	MUST(!pthread_create(&thread, NULL, run, argument));
	return thread;
}

static void test_open(void)
{
	MUST(!ibv_close_device(MUST(setup_open("soft0"))));
}

static void test_plain(void)
{
	work_once(peer.socket);
	work_with_cm("127.0.0.1");
}

/* The first cancellation point would end it. */
static void *work_while_cancelled(void *unused)
{
	struct work work;

	pthread_cancel(pthread_self());
	work_open(&work, peer.socket);
	work_run(&work);
	work_close(&work);
	done = true;
	pthread_testcancel();
	return NULL;
}

static void test_cancel(void)
{
	void *result;

	MUST(!pthread_join(start_thread(work_while_cancelled, NULL), &result));
	MUST(done && result == PTHREAD_CANCELED);
	work_once(peer.socket);
}

static void *work_until_done(void *unused)
{
	for (int i = 0; i < 200 && !done; i++)
		work_once(peer.socket);
	return NULL;
}

static void stop_thread(pthread_t thread)
{
	done = true;
	pthread_join(thread, NULL);
}

static void close_inherited_and_open(int socket, void *inherited)
{
	struct end end;

	work_close(inherited);
	end_open(&end, 4096, true);
	exit(0);
}

static void test_fork(void)
{
	struct child other = peer_start();
	struct work work;
	pthread_t thread;

	work_open(&work, other.socket);
	thread = start_thread(work_until_done, NULL);
	/* AddressSanitizer would leave the child any allocator lock that the thread holds. */
	if (ADDRESS_SANITIZER)
		stop_thread(thread);
	for (int i = 0; i < FORKS; i++)
		child_finish(child_start(close_inherited_and_open, &work));
	if (!ADDRESS_SANITIZER)
		stop_thread(thread);
	work_run(&work);
	work_close(&work);
	child_kill(other);
}

static void *guarded_page;

static void do_nothing(int socket, void *unused)
{
}

/* As a crash handler that starts a debugger. */
static void fork_and_mend(int number)
{
	/* NOLINTBEGIN(bugprone-signal-handler) */
	child_finish(child_start(do_nothing, NULL));
	done = !mprotect(guarded_page, 1, PROT_READ);
	/* NOLINTEND(bugprone-signal-handler) */
}

/* Inline data is copied in the caller, with the lane held. */
static void test_fork_in_handler(void)
{
	struct ibv_sge sge = { .length = 8 };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE
	};
	struct connection conn;
	struct end end;

	guarded_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sge.addr = (uintptr_t)guarded_page;
	end_open(&end, 4096, false);
	conn = (struct connection){ .end = &end,
				    .qp = setup_qp(end.pd, IBV_QPT_RC, end.cq, end.cq,
						   (struct ibv_qp_cap){ 1, 1, 1, 1, 8 }) };
	qp_connect(&end, conn.qp, conn.qp->qp_num);
	post_receive(&conn, 0, 8);
	signal(SIGSEGV, fork_and_mend);
	MUST(!ibv_post_send(conn.qp, &wr, &bad) && done);
	MUST(next_completion(&end).status == IBV_WC_SUCCESS);
	end_close(&end);
}

/* Connections from before @change go on, and new ones can be made. */
static void work_across(void (*change)(void))
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct work work;

	work_open(&work, peer.socket);
	work_run(&work);
	change();
	work_run(&work);
	MUST(!ibv_destroy_qp(work.rc.qp));
	work.rc = peer_connect(&work.end, peer.socket);
	work_run(&work);
	work_await_event(&work);
	MUST(!ibv_close_device(MUST(ibv_open_device(list[0]))));
	work_close(&work);
	ibv_free_device_list(list);
}

static void drop_privileges(void)
{
	if (!setuid(NOBODY))
		return;
	MUST(errno == EINVAL);
	puts("setuid is skipped: this user namespace has no second user");
}

static void test_setuid(void)
{
	work_across(drop_privileges);
}

static void enter_empty_root(void)
{
	MUST(!chroot(MUST(getenv("TMPDIR"))) && !chdir("/"));
}

static void test_chroot(void)
{
	work_across(enter_empty_root);
}

static void test_file_size_limit(void)
{
	MUST(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 20, 1 << 20 }));
	work_once(peer.socket);
}

/* It leaves the device open, and the process must still end when it returns. */
static void *work_as_last_thread(void *main_thread)
{
	static struct work work;

	pthread_join(*(pthread_t *)main_thread, NULL);
	AWAIT(count_lines("/proc/self/status", "zombie"));
	work_once(peer.socket);
	work_open(&work, peer.socket);
	work_run(&work);
	work_with_cm("127.0.0.1");
	done = true;
	return NULL;
}

static void check_done(void)
{
	MUST(done);
}

static void end_main_thread(int socket, void *unused)
{
	static pthread_t self;
	static struct end end;

	self = pthread_self();
	atexit(check_done);
	end_open(&end, 4096, false);
	start_thread(work_as_last_thread, &self);
	pthread_exit(NULL);
}

static void test_main_thread_ended(void)
{
	child_finish(child_start(end_main_thread, NULL));
}

static void exit_at_once(int number)
{
	exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
}

static void *write_for_ever(void *argument)
{
	for (int i = 0;; i++) {
		succeed(argument, IBV_WR_RDMA_WRITE, 0, 8);
		if (i == 1000)
			done = true;
	}
	return NULL;
}

/* The writing thread has the lane's bias by then, or with ANYVERBS_SOFT_LANES=random its mutex. */
static void exit_while_busy(int socket, void *argument)
{
	int round = *(int *)argument;
	struct connection conn;
	pthread_t thread;
	struct end end;

	setenv("ANYVERBS_SOFT_LANES", round & 2 ? "random" : "on", 1);
	signal(SIGUSR1, exit_at_once);
	end_open(&end, WORK_BYTES, false);
	conn = peer_connect(&end, peer.socket);
	thread = start_thread(write_for_ever, &conn);
	AWAIT(done);
	if (round & 1)
		exit(0);
	pthread_kill(thread, SIGUSR1);
	pthread_join(thread, NULL);
}

static void wait_to_be_killed(int socket, void *unused)
{
	struct connection conn;
	struct end end;

	end_open(&end, WORK_BYTES, false);
	conn = peer_connect(&end, peer.socket);
	succeed(&conn, IBV_WR_SEND, 0, 8);
	socket_barrier(socket);
	pause();
}

/* A peer fails its QPs to a process that was killed, and not those to one that has exited. */
static void test_exit(void)
{
	struct child killed;

	for (int round = 0; round < EXITS; round++)
		child_finish(child_start(exit_while_busy, &round));
	killed = child_start(wait_to_be_killed, NULL);
	socket_barrier(killed.socket);
	child_kill(killed);
	MUST(peer_await_failure(peer.socket) == 1);
}

static void check_signals_are_blocked(const char *status, void *unused)
{
	uint64_t blocked = strtoull(MUST(strstr(status, "SigBlk:")) + 7, NULL, 16);

	for (int number = 1; number <= SIGRTMAX; number++)
		MUST(blocked >> (number - 1) & 1 || number == SIGKILL || number == SIGSTOP ||
		     (number > SIGSYS && number < SIGRTMIN));
}

static void test_signals(void)
{
	sigset_t before = { 0 }, after = { 0 };
	struct work work;

	sigemptyset(&before);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	setenv("ANYVERBS_SOFT_LANES", "random", 1);
	work_open(&work, peer.socket);
	work_run(&work);
	work_with_cm("127.0.0.1");
	MUST(library_threads(check_signals_are_blocked, NULL) >= 3);
	pthread_sigmask(SIG_SETMASK, NULL, &after);
	MUST(!memcmp(&before, &after, sizeof(before)));
	work_close(&work);
}

/* With no poll of the target's, its service thread must refuse the request and say why. */
static void test_small_stacks(void)
{
	struct connection conn, back;
	struct end source, target;
	pthread_attr_t attributes;

	MUST(!pthread_attr_init(&attributes) &&
	     !pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) &&
	     !pthread_setattr_default_np(&attributes));
	end_open(&source, 4096, false);
	end_open(&target, 4096, false);
	conn = (struct connection){ .end = &source, .qp = qp_make(&source, IBV_QPT_RC, 1) };
	back = (struct connection){ .end = &target, .qp = qp_make(&target, IBV_QPT_RC, 1) };
	qp_connect(&source, conn.qp, back.qp->qp_num);
	qp_connect(&target, back.qp, conn.qp->qp_num);
	post_work(&conn, IBV_WR_RDMA_WRITE, 0, 8);
	MUST(next_completion(&source).status == IBV_WC_REM_ACCESS_ERR);
}

/* Any system call that docs/processes.md does not list kills the process. */
static void install_filter(void)
{
	static const unsigned int allowed[] = {
#include "documented_calls.h"
	};
	struct sock_filter code[2 * ARRAY_SIZE(allowed) + 2], *next = code;

	*next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
					       offsetof(struct seccomp_data, nr));
	for (size_t i = 0; i < ARRAY_SIZE(allowed); i++) {
		*next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed[i], 0, 1);
		*next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	}
	*next = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
	MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		    &(struct sock_fprog){ ARRAY_SIZE(code), code }));
}

static void work_filtered(int socket, void *unused)
{
	install_filter();
	test_plain();
	setenv("ANYVERBS_SOFT_LANES", "random", 1);
	setenv("ANYVERBS_SOFT_DIRECT", "off", 1);
	work_once(peer.socket);
	exit(0);
}

static void test_filter(void)
{
	child_finish(child_start(work_filtered, NULL));
}

static const struct {
	const char *name;
	void (*run)(void);
	bool needs_peer;
} cases[] = {
	{ "open", test_open, false },
	{ "plain", test_plain, true },
	{ "cancel", test_cancel, true },
	{ "fork", test_fork, true },
	{ "fork-in-handler", test_fork_in_handler, false },
	{ "setuid", test_setuid, true },
	{ "chroot", test_chroot, true },
	{ "file-size-limit", test_file_size_limit, true },
	{ "main-thread-ended", test_main_thread_ended, true },
	{ "exit", test_exit, true },
	{ "signals", test_signals, true },
	{ "small-stacks", test_small_stacks, false },
	{ "filter", test_filter, true },
	{ "closefrom", test_closefrom, false },
	{ "replaced-descriptor", test_replaced_descriptor, false },
	{ "closed-standard-descriptors", test_closed_standard_descriptors, false },
	{ "broken-standard-error", test_broken_standard_error, false },
	{ "many-addresses", test_many_addresses, false },
	{ "timers", test_timers, false },
};

static void run_case(int socket, void *name)
{
	close(socket);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (strcmp(cases[i].name, name) != 0)
			continue;
		if (cases[i].needs_peer)
			peer = peer_start();
		cases[i].run();
		if (cases[i].needs_peer) {
			close(peer.socket);
			peer.socket = -1;
			child_finish(peer);
		}
		return;
	}
	MUST(!"there is such a case");
}

static void run_filtered(char **command)
{
	install_filter();
	execv(command[0], command);
	MUST(!"the program can be run");
}

/* life CASE...  or  life --filtered PROGRAM ARGUMENT... */
int main(int argc, char **argv)
{
	MUST(argc > 1);
	if (!strcmp(argv[1], "--filtered"))
		run_filtered(argv + 2);
	for (int i = 1; i < argc; i++) {
		printf("%s\n", argv[i]);
		child_finish(child_start(run_case, argv[i]));
	}
	return 0;
}
