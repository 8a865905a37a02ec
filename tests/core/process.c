/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a process settles once, such as logging and fork protection, and what changes all of it.
 * Each case runs in a child, and this process never calls the library.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include <infiniband/provider.h>

#include "tests/core/machine.h"

static int occurrences(const char *text, const char *word)
{
	int count = 0;

	while ((text = strstr(text, word))) {
		count++;
		text++;
	}
	return count;
}

static void make_mistakes(void *level)
{
	struct rig rig;

	if (level)
		setenv("ANYVERBS_LOG", level, 1);
	else
		unsetenv("ANYVERBS_LOG");
	rig_open(&rig, "hollow0");
	setup_connect(rig.qp, path_attr(FAKE_FIRST_GID));
	for (int i = 0; i < 100; i++)
		ibv_create_cq(rig.context, FAKE_MAX_CQE + 1 + i, NULL, NULL, 0);
	ibv_dealloc_pd(rig.pd);
	anyverbs_qp_error(rig.qp, IBV_WC_REM_ACCESS_ERR, "bad \033[2J key");
}

static void levels_of_logging(void **state)
{
	const char *output = in_child(make_mistakes, " Warn");

	/* A stall of many seconds could let a second burst through. */
	assert_in_range(occurrences(output, "ibv_create_cq: cqe is"), 5, 15);
	assert_says(output, "held back", "ibv_dealloc_pd: the PD is still used", "bad ?[2J key");
	assert_int_equal(occurrences(output, "loaded the provider"), 0);

	assert_string_equal(in_child(make_mistakes, NULL), "");
	assert_says(in_child(make_mistakes, "loud"), "\"loud\"", "off, warn, debug or trace");
	output = in_child(make_mistakes, "debug");
	assert_says(output, "loaded the provider hollow");
	assert_int_equal(occurrences(output, "provider fake") + occurrences(output, " us>"), 0);
	assert_says(in_child(make_mistakes, "trace"), "ibv_open_device(device=hollow0) = 0x",
		    "qp_state=IBV_QPS_RTR, attr_mask=IBV_QP_STATE | IBV_QP_AV",
		    "path_mtu=IBV_MTU_1024", "grh.dgid=192.0.2.2", "cap.max_send_wr=4",
		    "cqe=5100) = EINVAL <", " us>");
}

static void list_twice(void *level)
{
	setenv("ANYVERBS_LOG", level, 1);
	for (int i = 0; i < 2; i++)
		ibv_free_device_list(ibv_get_device_list(NULL));
}

static void an_unusable_device_is_mentioned_once(void **state)
{
	machine_add_device("odd0", 0, "stranger");
	assert_int_equal(occurrences(in_child(list_twice, ""), "odd0 cannot be used"), 1);
	assert_string_equal(in_child(list_twice, "off"), "");
}

static bool has_written(void)
{
	return lseek(STDERR_FILENO, 0, SEEK_CUR) > 0;
}

static void *acknowledge_when_told(void *cq)
{
	while (!has_written())
		usleep(10000);
	ibv_ack_cq_events(cq, 2);
	return NULL;
}

static void forget_to_acknowledge(void *unused)
{
	pthread_t thread;
	struct ibv_cq *cq;
	struct rig rig;

	unsetenv("ANYVERBS_LOG");
	rig_open(&rig, "hollow0");
	for (int i = 0; i < 2; i++) {
		anyverbs_raise_cq_event(rig.cq);
		assert_ok(ibv_get_cq_event(rig.channel, &cq, NULL));
	}
	assert_ok(pthread_create(&thread, NULL, acknowledge_when_told, cq));
	rig_close(&rig);
	pthread_join(thread, NULL);
}

static struct ibv_async_event read_event(struct rig *rig, enum ibv_event_type type)
{
	struct ibv_async_event event = { .element.qp = rig->qp, .event_type = type };

	assert_ok(anyverbs_raise_async_event(rig->context, &event));
	assert_ok(ibv_get_async_event(rig->context, &event));
	return event;
}

static void *acknowledge_event_when_told(void *event)
{
	while (!has_written())
		usleep(10000);
	ibv_ack_async_event(event);
	return NULL;
}

static void forget_one_event(void *unused)
{
	struct ibv_async_event first, second;
	pthread_t thread;
	struct rig rig;

	unsetenv("ANYVERBS_LOG");
	rig_open(&rig, "hollow0");
	first = read_event(&rig, IBV_EVENT_COMM_EST);
	second = read_event(&rig, IBV_EVENT_SQ_DRAINED);
	ibv_ack_async_event(&first);
	assert_ok(pthread_create(&thread, NULL, acknowledge_event_when_told, &second));
	rig_close(&rig);
	pthread_join(thread, NULL);
}

static void acknowledge_twice(void *level)
{
	struct ibv_async_event event;
	struct rig rig;

	setenv("ANYVERBS_LOG", level, 1);
	rig_open(&rig, "hollow0");
	event = read_event(&rig, IBV_EVENT_COMM_EST);
	ibv_ack_async_event(&event);
	ibv_ack_cq_events(rig.cq, 0);
	assert_false(has_written());
	ibv_ack_async_event(&event);
	ibv_ack_cq_events(rig.cq, 3);
	rig_close(&rig);
}

static void too_many_acknowledgements_are_reported(void **state)
{
	assert_says(in_child(acknowledge_twice, ""), "ibv_ack_async_event: too many events of QP",
		    "2, of 1", "ibv_ack_cq_events: too many events of CQ", "3, of 0");
	assert_string_equal(in_child(acknowledge_twice, "off"), "");
}

static void a_waiting_destroy_says_what_for(void **state)
{
	assert_says(in_child(forget_one_event, NULL), "destroying QP", "ibv_ack_async_event",
		    "unacknowledged: IBV_EVENT_SQ_DRAINED\n");
	assert_says(in_child(forget_to_acknowledge, NULL), "destroying CQ 0x", "ibv_ack_cq_events",
		    "2 of its events");
}

/* One letter for each of four pages: 'k' if the kernel keeps it from children, else '.'. */
static const char *kept_pages(const char *pages, size_t page)
{
	FILE *maps = made(fopen("/proc/self/smaps", "re"));
	uintptr_t start = 0, end = 0;
	static char letters[5];
	char line[512];

	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		uintptr_t number = strtoull(line, &rest, 16);

		if (*rest == '-') {
			start = number;
			end = strtoull(rest + 1, NULL, 16);
		}
		for (size_t i = 0; i < 4 && !strncmp(line, "VmFlags:", 8); i++)
			if ((uintptr_t)pages + i * page - start < end - start)
				letters[i] = strstr(line, " dc") ? 'k' : '.';
	}
	fclose(maps);
	return letters;
}

static void protect_overlapping_regions(void *unused)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *pages =
		mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct rig kernel, software;
	struct ibv_mr *wide, *narrow;

	assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
	assert_ok(ibv_fork_init());
	assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
	rig_open(&kernel, "fake0");
	rig_open(&software, "hollow0");
	made(ibv_reg_mr(software.pd, pages, 4 * page, 0));
	assert_string_equal(kept_pages(pages, page), "....");

	wide = made(ibv_reg_mr(kernel.pd, pages + 1, 2 * page, 0));
	narrow = made(ibv_reg_mr(kernel.pd, pages + page + 8, 8, 0));
	assert_string_equal(kept_pages(pages, page), "kkk.");
	assert_ok(ibv_dereg_mr(wide));
	assert_string_equal(kept_pages(pages, page), ".k..");
	assert_ok(ibv_rereg_mr(narrow, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages + 3 * page, 8,
			       0));
	assert_string_equal(kept_pages(pages, page), "...k");

	kernel_fails(IB_USER_VERBS_CMD_REG_MR, EINVAL);
	assert_null(ibv_reg_mr(kernel.pd, pages, 4 * page, 0));
	assert_string_equal(kept_pages(pages, page), "...k");
	assert_ok(ibv_close_device(kernel.context));
	assert_string_equal(kept_pages(pages, page), "....");

	kernel_fails(0, 0);
	rig_open(&kernel, "fake0");
	munmap(pages + page, page);
	assert_no(ibv_reg_mr(kernel.pd, pages, 4 * page, 0), EFAULT, "not mapped");
	assert_int_equal(kept_pages(pages, page)[0], '.');
}

static void protect_random_regions(void *unused)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *pages =
		mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *regions[4] = { 0 };
	unsigned int seed = 1;
	struct rig rig;

	assert_ok(ibv_fork_init());
	rig_open(&rig, "fake0");
	for (int step = 0; step < 100; step++) {
		struct ibv_mr **mr = &regions[rand_r(&seed) % ARRAY_SIZE(regions)];
		size_t first = rand_r(&seed) % 4, count = 1 + rand_r(&seed) % (4 - first);
		char expected[] = "....";

		assert_ok(*mr && ibv_dereg_mr(*mr));
		*mr = *mr ? NULL : made(ibv_reg_mr(rig.pd, pages + first * page, count * page, 0));
		for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
			if (regions[i])
				memset(expected + ((char *)regions[i]->addr - pages) / page, 'k',
				       regions[i]->length / page);
		assert_string_equal(kept_pages(pages, page), expected);
	}
}

static void ask_too_late(void *unused)
{
	struct rig rig;

	rig_open(&rig, "fake0");
	made(ibv_reg_mr(rig.pd, &rig, sizeof(rig), 0));
	assert_errno(ibv_fork_init(), EINVAL, "pinned already", "RDMAV_FORK_SAFE");
}

static void ask_late_with_nothing_pinned(void *unused)
{
	struct rig rig;

	rig_open(&rig, "hollow0");
	made(ibv_reg_mr(rig.pd, &rig, sizeof(rig), 0));
	assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	assert_ok(ibv_fork_init());
}

static void fork_protection(void **state)
{
	in_child(ask_late_with_nothing_pinned, NULL);
	machine_add_device("fake0", 0, "fake");
	setenv("ANYVERBS_SOFT", "on", 1);
	in_child(protect_overlapping_regions, NULL);
	in_child(protect_random_regions, NULL);
	in_child(ask_too_late, NULL);
}

static void query_once(void *qp)
{
	struct ibv_qp_attr attr;

	alarm(30);
	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_STATE, NULL));
}

static int inside[2];

/* The query stays here, in the provider and with the QP's lock held. */
static void stay_inside(int signal)
{
	if (write(inside[1], "", 1) != 1)
		abort();
	for (;;)
		pause();
}

static void *query_in_thread(void *qp)
{
	query_once(qp);
	return NULL;
}

static void fork_during_a_query(void *unused)
{
	pthread_t thread;
	struct rig rig;
	char byte;

	rig_open(&rig, "hollow0");
	assert_ok(pipe2(inside, O_CLOEXEC));
	signal(SIGSEGV, stay_inside);
	rig.qp->qp_context = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(pthread_create(&thread, NULL, query_in_thread, rig.qp));
	assert_int_equal(read(inside[0], &byte, 1), 1);
	rig.qp->qp_context = NULL;
	in_child(query_once, rig.qp);
}

static void a_child_finds_no_lock_held(void **state)
{
	in_child(fork_during_a_query, NULL);
}

static void *check_after_main(void *main_thread)
{
	assert_ok(pthread_join(*(pthread_t *)main_thread, NULL));
	/* A join returns a little before the thread has let go of its mappings. */
	for (bool mapped = true; mapped;) {
		FILE *maps = made(fopen("/proc/self/maps", "re"));

		mapped = fgetc(maps) != EOF;
		fclose(maps);
	}
	assert_ok(anyverbs_check_range(main_thread, 1, true));
	assert_int_equal(anyverbs_check_range(NULL, 1, false), -EFAULT);
	_exit(0);
}

static void end_main_thread(void *unused)
{
	static pthread_t main_thread;
	pthread_t thread;

	main_thread = pthread_self();
	assert_ok(pthread_create(&thread, NULL, check_after_main, &main_thread));
	pthread_exit(NULL);
}

static void mappings_are_known_after_the_main_thread(void **state)
{
	in_child(end_main_thread, NULL);
}

static void replace_descriptors(void *unused)
{
	int file = memfd_create("the program's", MFD_CLOEXEC), numbers[3];
	struct ibv_cq *cq;
	struct rig rig;

	close(STDIN_FILENO);
	rig_open(&rig, "hollow0");
	numbers[0] = rig.context->cmd_fd;
	numbers[1] = rig.context->async_fd;
	numbers[2] = rig.channel->fd;
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		assert_true(numbers[i] > STDERR_FILENO && dup2(file, numbers[i]) >= 0);
	anyverbs_raise_cq_event(rig.cq);
	assert_fails(ibv_get_cq_event(rig.channel, &cq, NULL), EBADF, "program has closed");
	rig_close(&rig);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		assert_int_equal(lseek(numbers[i], 0, SEEK_END), 0);
}

static void the_programs_descriptors_are_left_alone(void **state)
{
	in_child(replace_descriptors, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		EMPTY_TEST(levels_of_logging),
		EMPTY_TEST(an_unusable_device_is_mentioned_once),
		EMPTY_TEST(a_waiting_destroy_says_what_for),
		EMPTY_TEST(too_many_acknowledgements_are_reported),
		EMPTY_TEST(fork_protection),
		EMPTY_TEST(a_child_finds_no_lock_held),
		EMPTY_TEST(mappings_are_known_after_the_main_thread),
		EMPTY_TEST(the_programs_descriptors_are_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
