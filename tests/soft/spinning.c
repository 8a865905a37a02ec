// SPDX-License-Identifier: BSD-2-Clause
/* When ibv_get_cq_event() spins and ibv_poll_cq() yields, and that both stop. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "tests/soft/sides.h"

static _Thread_local void (*on_yield)(void);

/* In place of libc's. A spin yields every few microseconds, so this runs in the middle of one. */
__attribute__((visibility("default"))) int sched_yield(void)
{
	if (!on_yield)
		return (int)syscall(SYS_sched_yield);
	on_yield();
	return 0;
}

/* A thread that makes one call of ibv_get_cq_event(). */
static struct {
	pthread_t thread;
	void (*on_first_yield)(void);
	atomic_long id;
	atomic_bool spun;
	atomic_bool slept; /* a contended lock may yield after that */
	atomic_bool done;
	int error;
} waiter;

static void note_spin(void)
{
	if (!waiter.slept && !atomic_exchange(&waiter.spun, true) && waiter.on_first_yield)
		waiter.on_first_yield();
}

static void *wait_once(void *unused)
{
	on_yield = note_spin;
	waiter.id = syscall(SYS_gettid);
	waiter.error = get_event(&near);
	waiter.done = true;
	return NULL;
}

static bool waiter_sleeps(void)
{
	char path[64], line[32] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%ld/syscall", (long)waiter.id);
	file = fopen(path, "re");
	if (!file)
		return false;
	if (!fgets(line, sizeof(line), file))
		line[0] = 0;
	fclose(file);
	if (line[0] >= '0' && line[0] <= '9' && strtol(line, NULL, 10) == SYS_read)
		waiter.slept = true;
	return waiter.slept;
}

static void start_waiter(void (*on_first_yield)(void))
{
	waiter.on_first_yield = on_first_yield;
	waiter.id = 0;
	waiter.spun = waiter.slept = waiter.done = false;
	arm(&near);
	MUST(!pthread_create(&waiter.thread, NULL, wait_once, NULL));
}

/* Sends its message only once it sleeps, so no spin can pay. */
static void finish_waiter(void)
{
	UNTIL(waiter.done || waiter_sleeps())
	usleep(50);
	send_from_far();
	MUST(!pthread_join(waiter.thread, NULL));
	if (waiter.error)
		MUST(is_readable(&near, PATIENCE) && !get_event(&near));
	finish_message(&far, &near);
}

/* Returns the result of a wait in whose spin @action ran. A preempted spin may never yield. */
static int wait_with(void (*action)(void))
{
	waiter.spun = false;
	UNTIL(waiter.spun)
	{
		reopen_sides();
		start_waiter(action);
		finish_waiter();
	}
	return waiter.error;
}

static void spins_that_never_pay_become_rare(void **state)
{
	int spins = 0;

	assert_int_equal(wait_with(NULL), 0);
	for (int i = 0; i < 256; i++) {
		start_waiter(NULL);
		finish_waiter();
		spins += waiter.spun;
	}
	/* One wait in 65 spins. A contended lock yields too. */
	assert_in_range(spins, 0, 64);
}

static void a_nonblocking_channel_never_spins(void **state)
{
	MUST(!fcntl(near.channel->fd, F_SETFL, O_NONBLOCK));
	start_waiter(NULL);
	MUST(!pthread_join(waiter.thread, NULL));
	assert_int_equal(waiter.error, EAGAIN);
	assert_false(waiter.spun);
}

static atomic_int signals_handled;

static void count_signal(int number)
{
	signals_handled++;
}

static void raise_signal(void)
{
	raise(SIGUSR1);
}

static void a_signal_during_a_spin_acts_as_in_a_read(void **state)
{
	struct sigaction action = { .sa_handler = count_signal };

	MUST(!sigaction(SIGUSR1, &action, NULL));
	assert_int_equal(wait_with(raise_signal), EINTR);
	action.sa_flags = SA_RESTART;
	MUST(!sigaction(SIGUSR1, &action, NULL));
	assert_int_equal(wait_with(raise_signal), 0);
	action = (struct sigaction){ .sa_handler = SIG_IGN };
	MUST(!sigaction(SIGUSR1, &action, NULL));
	assert_int_equal(wait_with(raise_signal), 0);
	assert_int_equal(signals_handled, 2);
}

static void linger(void)
{
	usleep(20000);
}

static void a_context_can_be_closed_during_a_spin(void **state)
{
	void *result;

	waiter.spun = false;
	UNTIL(waiter.spun)
	{
		start_waiter(linger);
		while (!waiter.spun && !waiter_sleeps())
			usleep(50);
		reopen_sides();
		MUST(!pthread_cancel(waiter.thread) && !pthread_join(waiter.thread, &result));
		assert_ptr_equal(result, PTHREAD_CANCELED);
	}
}

/* A spin that has paid leaves doorbells off. */
static void a_spinner_that_turns_to_poll_gets_its_events(void **state)
{
	for (int i = 0; i < 10; i++) {
		reopen_sides();
		start_waiter(send_from_far);
		UNTIL(waiter.done || waiter_sleeps())
		usleep(50);
		if (!waiter.spun)
			send_from_far();
		MUST(!pthread_join(waiter.thread, NULL) && !waiter.error);
		finish_message(&far, &near);
		arm(&near);
		send_from_far();
		assert_true(is_readable(&near, PATIENCE));
	}
}

/* Of all threads but the first. One that keeps running is switched out too, in time. */
static long context_switches(void)
{
	long total = 0;
	glob_t files;

	MUST(!glob("/proc/self/task/*/status", 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc; i++) {
		FILE *file = fopen(files.gl_pathv[i], "re");
		bool counts = false;
		char line[256];

		while (file && fgets(line, sizeof(line), file)) {
			if (!strncmp(line, "Name:", 5))
				counts = strstr(line, "anyverbs");
			if (counts && !strncmp(line, "State:\tR", 8))
				total += (long)(seconds_now() * 1e3);
			if (counts && strstr(line, "ctxt_switches:"))
				total += strtol(strchr(line, ':') + 1, NULL, 10);
		}
		if (file)
			fclose(file);
	}
	globfree(&files);
	return total;
}

static void nothing_runs_while_a_program_sleeps(void **state)
{
	long before = -1;

	assert_int_equal(wait_with(NULL), 0);
	start_waiter(NULL);
	UNTIL(waiter_sleeps() && context_switches() == before)
	{
		before = context_switches();
		usleep(100000);
	}
	assert_true(before > 0);
	finish_waiter();
}

static long yields;
static double yield_seconds;

/* As if another thread ran for that long. */
static void take_time(void)
{
	for (double end = seconds_now() + yield_seconds; seconds_now() < end;)
		;
	yields++;
}

static long yields_in(int polls, double seconds_each)
{
	struct ibv_wc wc;

	yields = 0;
	yield_seconds = seconds_each;
	on_yield = take_time;
	while (polls--)
		MUST(!ibv_poll_cq(near.end.cq, 1, &wc));
	on_yield = NULL;
	return yields;
}

static void polls_yield_at_once_only_to_threads_that_give_way(void **state)
{
	UNTIL(yields_in(16, 100e-6) >= 8);
	/* Each would lose a whole time slice. */
	assert_in_range(yields_in(4 * 2048, 1e-3), 4, 64);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(spins_that_never_pay_become_rare),
		TEST(a_nonblocking_channel_never_spins),
		TEST(a_signal_during_a_spin_acts_as_in_a_read),
		TEST(a_context_can_be_closed_during_a_spin),
		TEST(a_spinner_that_turns_to_poll_gets_its_events),
		TEST(nothing_runs_while_a_program_sleeps),
		TEST(polls_yield_at_once_only_to_threads_that_give_way),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
