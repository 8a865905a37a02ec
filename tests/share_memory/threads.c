// SPDX-License-Identifier: BSD-2-Clause
/* Stores that come while pages move, from another thread or from a signal handler. */
#include <sched.h>
#include <signal.h>
#include <sys/time.h>

#include "tests/share_memory/share_memory.h"

#define COUNTED_SIZE (64 * PAGE)
#define MOVES 40
#define NO_USERFAULTFD "another thread could store to it"

/* The first word of each page is a counter, and together they must come to @counted. */
static uint8_t *counters;
static atomic_ulong counted;
static atomic_bool stopping;

static volatile unsigned long *counter(size_t index)
{
	return (unsigned long *)(counters + index * PAGE % COUNTED_SIZE);
}

static void count_once(int signal)
{
	++*counter(counted);
	counted++;
}

static void *count(void *unused)
{
	while (!stopping)
		count_once(0);
	return NULL;
}

static void counters_start(void)
{
	counters = memset(new_pages(COUNTED_SIZE), 0, COUNTED_SIZE);
}

static void counters_check(void)
{
	unsigned long sum = 0;

	for (size_t i = 0; i < COUNTED_SIZE / PAGE; i++)
		sum += *counter(i);
	MUST(sum == counted);
}

static pthread_t counting_start(void)
{
	pthread_t thread;

	MUST(!pthread_create(&thread, NULL, count, NULL));
	return thread;
}

static void counting_stop(pthread_t thread)
{
	stopping = true;
	MUST(!pthread_join(thread, NULL));
	counters_check();
}

static void wait_for_a_store(void)
{
	for (unsigned long before = counted; counted == before;)
		sched_yield();
}

static void move_to_and_fro(struct ibv_pd *pd)
{
	for (int i = 0; i < MOVES; i++) {
		struct ibv_mr *mr;

		wait_for_a_store();
		mr = register_moved(pd, counters, COUNTED_SIZE);
		wait_for_a_store();
		deregister(mr);
		MUST(!is_moved(counters));
	}
}

static void no_store_of_a_thread_is_lost(void)
{
	struct ibv_pd *pd = open_pd();
	pthread_t thread;

	need_userfaultfd();
	counters_start();
	thread = counting_start();
	move_to_and_fro(pd);
	counting_stop(thread);
}

static void no_store_of_a_signal_handler_is_lost(void)
{
	struct itimerval often = { { 0, 100 }, { 0, 100 } };
	struct sigaction action = { .sa_handler = count_once, .sa_flags = SA_RESTART };
	struct ibv_pd *pd = open_pd();

	deny_call(SYS_userfaultfd);
	counters_start();
	MUST(!sigaction(SIGALRM, &action, NULL) && !setitimer(ITIMER_REAL, &often, NULL));
	move_to_and_fro(pd);
	MUST(signal(SIGALRM, SIG_IGN) != SIG_ERR);
	counters_check();
}

static void without_userfaultfd_pages_wait_for_other_threads_to_end(void)
{
	struct ibv_pd *pd = open_pd();
	uint8_t *other = new_pages(SIZE);
	double deadline = seconds_now() + 60;
	struct ibv_mr *mr;
	pthread_t thread;

	deny_call(SYS_userfaultfd);
	counters_start();
	mr = register_moved(pd, counters, COUNTED_SIZE);
	thread = counting_start();
	deregister(register_in_place(pd, other, SIZE, NO_USERFAULTFD));
	log_begin();
	deregister(mr);
	log_expect("shared for now: " NO_USERFAULTFD);
	MUST(is_moved(counters));
	counting_stop(thread);
	/* The kernel counts a thread for a moment after it has been joined. */
	while (own_status("Threads:") > 2)
		MUST(seconds_now() < deadline);
	deregister(MUST(ibv_reg_mr(pd, other, 1, 0)));
	MUST(nothing_is_moved());
	counters_check();
}

const struct test thread_tests[] = {
	TEST(no_store_of_a_thread_is_lost),
	TEST(no_store_of_a_signal_handler_is_lost),
	TEST(without_userfaultfd_pages_wait_for_other_threads_to_end),
	{ 0 },
};
