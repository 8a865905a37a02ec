/* SPDX-License-Identifier: BSD-2-Clause */
/* Event descriptors, and the acknowledgements that a destroy waits for. */
#include <ctype.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <infiniband/provider.h>

#include "tests/core/machine.h"

#define READERS 3
#define FLOOD 3000

/* A cancelled thread's frames stay poisoned, and ASan's own sigaltstack() would trip over them. */
const char *asan_options(void) __asm__("__asan_default_options");
const char *asan_options(void)
{
	return "use_sigaltstack=0";
}

static bool is_software(const struct rig *rig)
{
	return anyverbs_device_is_software(rig->context->device);
}

static void raise_cq_event(struct rig *rig)
{
	struct ib_uverbs_comp_event_desc raw = { (uintptr_t)rig->cq };

	if (is_software(rig))
		anyverbs_raise_cq_event(rig->cq);
	else
		assert_int_equal(write(fake_kernel.channel_fd, &raw, sizeof(raw)), sizeof(raw));
}

/* About @qp, or else about port 1. */
static void raise_event(struct rig *rig, enum ibv_event_type type, struct ibv_qp *qp)
{
	struct ib_uverbs_async_event_desc raw = { qp ? (uintptr_t)qp : 1, type, 0 };
	struct ibv_async_event event = { .element.port_num = 1, .event_type = type };

	if (qp)
		event.element.qp = qp;
	if (is_software(rig))
		assert_ok(anyverbs_raise_async_event(rig->context, &event));
	else
		assert_int_equal(write(fake_kernel.async_fd, &raw, sizeof(raw)), sizeof(raw));
}

static int get_cq_event(struct rig *rig)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(rig->channel, &cq, &context))
		return errno;
	return cq == rig->cq && context == rig ? 0 : EPROTO;
}

static void descriptors_are_readable_while_events_wait(void **state)
{
	struct rig *rig = *state;
	struct ibv_async_event event;

	assert_true(fcntl(rig->channel->fd, F_GETFD) & fcntl(rig->context->async_fd, F_GETFD) &
		    FD_CLOEXEC);
	fcntl(rig->channel->fd, F_SETFL, O_NONBLOCK);
	fcntl(rig->context->async_fd, F_SETFL, O_NONBLOCK);
	raise_cq_event(rig);
	raise_cq_event(rig);
	for (int i = 0; i < 2; i++) {
		assert_true(is_readable(rig->channel->fd));
		assert_ok(get_cq_event(rig));
	}
	assert_false(is_readable(rig->channel->fd));
	assert_errno(get_cq_event(rig), EAGAIN, "O_NONBLOCK");
	ibv_ack_cq_events(rig->cq, 2);

	raise_event(rig, IBV_EVENT_PORT_ERR, NULL);
	raise_event(rig, IBV_EVENT_COMM_EST, rig->qp);
	assert_ok(ibv_get_async_event(rig->context, &event));
	assert_true(event.event_type == IBV_EVENT_PORT_ERR && event.element.port_num == 1);
	ibv_ack_async_event(&event);
	assert_ok(ibv_get_async_event(rig->context, &event));
	assert_true(event.event_type == IBV_EVENT_COMM_EST && event.element.qp == rig->qp);
	ibv_ack_async_event(&event);
	assert_fails(ibv_get_async_event(rig->context, &event) == -1, EAGAIN, "O_NONBLOCK");
}

static void unread_events_go_with_their_object(void **state)
{
	struct rig *rig = *state;
	struct ibv_async_event event;

	raise_event(rig, IBV_EVENT_QP_FATAL, rig->qp);
	raise_event(rig, IBV_EVENT_GID_CHANGE, NULL);
	raise_cq_event(rig);
	assert_ok(ibv_destroy_qp(rig->qp) || ibv_destroy_cq(rig->cq));
	rig->qp = NULL;
	rig->cq = NULL;
	assert_false(is_readable(rig->channel->fd));
	assert_ok(ibv_get_async_event(rig->context, &event));
	assert_int_equal(event.event_type, IBV_EVENT_GID_CHANGE);
	assert_false(is_readable(rig->context->async_fd));
}

static atomic_bool finished;

static void *destroy_qp_and_cq(void *argument)
{
	struct rig *rig = argument;
	intptr_t error = ibv_destroy_qp(rig->qp) ?: ibv_destroy_cq(rig->cq);

	finished = true;
	return (void *)error;
}

static intptr_t join(pthread_t thread)
{
	void *result;

	assert_int_equal(pthread_join(thread, &result), 0);
	return (intptr_t)result;
}

static pthread_t start(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	finished = false;
	assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
	return thread;
}

static void destroy_waits_for_acknowledgements(void **state)
{
	struct rig *rig = *state;
	struct ibv_async_event event;
	pthread_t thread;

	raise_event(rig, IBV_EVENT_SQ_DRAINED, rig->qp);
	assert_ok(ibv_get_async_event(rig->context, &event));
	/* A kernel's count also covers an event that a thread has read and not yet returned. */
	fake_kernel.events_read = 1;
	if (is_software(rig)) {
		raise_cq_event(rig);
		assert_ok(get_cq_event(rig));
	}
	thread = start(destroy_qp_and_cq, rig);
	usleep(50000);
	assert_false(finished);
	ibv_ack_async_event(&event);
	usleep(50000);
	assert_false(finished);
	ibv_ack_cq_events(rig->cq, 1);
	assert_int_equal(join(thread), 0);
	rig->qp = NULL;
	rig->cq = NULL;
}

static void *wait_once(void *rig)
{
	intptr_t error = get_cq_event(rig);

	finished = true;
	return (void *)error;
}

static void *wait_for_async_event(void *argument)
{
	struct rig *rig = argument;
	struct ibv_async_event event;
	intptr_t error = ibv_get_async_event(rig->context, &event) ? errno : 0;

	finished = true;
	return (void *)error;
}

static void on_signal(int number)
{
}

static void interrupt(void *(*wait)(void *), struct rig *rig)
{
	struct sigaction action = { .sa_handler = on_signal };
	pthread_t thread;

	/* Only the flags of the signal that is delivered count. */
	sigaction(SIGUSR2, &action, NULL);
	action.sa_flags = SA_RESTART;
	sigaction(SIGUSR1, &action, NULL);
	thread = start(wait, rig);
	for (int i = 0; i < 10; i++) {
		pthread_kill(thread, SIGUSR1);
		usleep(2000);
	}
	assert_false(finished);
	while (!finished) {
		pthread_kill(thread, SIGUSR2);
		usleep(2000);
	}
	assert_int_equal(join(thread), EINTR);
}

static void a_signal_ends_a_wait_unless_it_restarts(void **state)
{
	interrupt(wait_once, *state);
	interrupt(wait_for_async_event, *state);
}

static void *wait_while_cancelled(void *rig)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_cancel(pthread_self());
	if (wait_once(rig))
		return NULL;
	pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	return wait_for_async_event(rig);
}

static void a_wait_is_cancelled_only_if_the_thread_allows_it(void **state)
{
	struct rig *rig = *state;

	raise_cq_event(rig);
	assert_int_equal(join(start(wait_while_cancelled, rig)), (intptr_t)PTHREAD_CANCELED);
	assert_true(finished);
	ibv_ack_cq_events(rig->cq, 1);
}

static void a_cancelled_reader_leaves_the_channel_sound(void **state)
{
	struct rig *rig = *state;
	pthread_t thread = start(wait_once, rig);

	usleep(10000);
	pthread_cancel(thread);
	assert_int_equal(join(thread), (intptr_t)PTHREAD_CANCELED);
	unread_events_go_with_their_object(state);
}

/* Whether @count threads are in read(), besides this one as it reads its own state. */
static bool are_reading(int count)
{
	glob_t files;

	assert_int_equal(glob("/proc/self/task/*/syscall", 0, NULL, &files), 0);
	for (size_t i = 0; i < files.gl_pathc; i++) {
		FILE *file = made(fopen(files.gl_pathv[i], "re"));
		char line[32] = "";

		if (fgets(line, sizeof(line), file) && isdigit(line[0]) &&
		    strtol(line, NULL, 10) == SYS_read)
			count--;
		fclose(file);
	}
	globfree(&files);
	return count < 0;
}

static void readers_outlive_a_close(void **state)
{
	struct rig *rig = *state;
	pthread_t threads[] = { start(wait_once, rig), start(wait_for_async_event, rig) };

	while (!are_reading(ARRAY_SIZE(threads)))
		usleep(1000);
	rig_close(rig);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		pthread_cancel(threads[i]);
		assert_int_equal(join(threads[i]), (intptr_t)PTHREAD_CANCELED);
	}
}

static void *read_until_the_end(void *argument)
{
	struct rig *rig = argument;
	intptr_t count = 0;
	int error;

	while (!(error = get_cq_event(rig))) {
		ibv_ack_cq_events(rig->cq, 1);
		count++;
	}
	return (void *)(error == EIO ? count : -FLOOD);
}

static void readers_share_a_flood_until_the_unplug(void **state)
{
	struct rig *rig = *state;
	struct ibv_async_event event;
	pthread_t threads[READERS];
	intptr_t total = 0;

	for (int i = 0; i < READERS; i++)
		threads[i] = start(read_until_the_end, rig);
	for (int i = 0; i < FLOOD; i++)
		raise_cq_event(rig);
	anyverbs_context_unplug(rig->context);
	anyverbs_context_unplug(rig->context);
	for (int i = 0; i < READERS; i++)
		total += join(threads[i]);
	assert_int_equal(total, FLOOD);

	assert_ok(ibv_get_async_event(rig->context, &event));
	assert_int_equal(event.event_type, IBV_EVENT_DEVICE_FATAL);
	assert_fails(ibv_get_async_event(rig->context, &event) == -1, EIO, "hollow0 was removed");
	assert_no(ibv_alloc_pd(rig->context), EIO, "hollow0 was removed");
	assert_errno(move_qp(rig->qp, path_attr(0), IBV_QPS_INIT, MASK_INIT), EIO, "removed");
}

static void disturb(void *argument)
{
	assert_errno(get_cq_event(argument), EINVAL, "parent process");
	rig_close(argument);
}

static void a_child_cannot_take_its_parents_events(void **state)
{
	struct rig *rig = *state;

	raise_cq_event(rig);
	raise_cq_event(rig);
	assert_ok(get_cq_event(rig));
	in_child(disturb, rig);
	assert_true(is_readable(rig->channel->fd));
	assert_ok(get_cq_event(rig));
	ibv_ack_cq_events(rig->cq, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		BOTH_TESTS(descriptors_are_readable_while_events_wait),
		SOFTWARE_TEST(unread_events_go_with_their_object),
		BOTH_TESTS(destroy_waits_for_acknowledgements),
		BOTH_TESTS(a_signal_ends_a_wait_unless_it_restarts),
		BOTH_TESTS(a_wait_is_cancelled_only_if_the_thread_allows_it),
		SOFTWARE_TEST(a_cancelled_reader_leaves_the_channel_sound),
		SOFTWARE_TEST(readers_outlive_a_close),
		SOFTWARE_TEST(readers_share_a_flood_until_the_unplug),
		SOFTWARE_TEST(a_child_cannot_take_its_parents_events),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
