// SPDX-License-Identifier: BSD-2-Clause
/* Completion channels: arming, solicited events, and their descriptors. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "harness/suite.h"

static struct qp a, b;

static void connect_with_channel(void)
{
	b = qp_new(far);
	plan.with_channel = true;
	a = qp_new(near);
	qp_connect(&a, &b);
}

static void send_to_near(uint64_t id, unsigned int flags)
{
	post_recv(&a, id, inbox_new(near, 8));
	succeed(&b, with_flags(send_of(id, buffer_filled(far, 8, 1)), flags));
}

static void take_notification(struct ibv_cq *expected)
{
	struct ibv_cq *cq;
	void *context;

	MUST(readable_by(a.channel->fd, deadline()));
	OK(ibv_get_cq_event(a.channel, &cq, &context));
	MUST(cq == expected && context == expected->cq_context);
}

static void notified(struct ibv_cq *cq)
{
	take_notification(cq);
	ibv_ack_cq_events(cq, 1);
}

#define expect_notification(cq) MARKED(notified(cq))
#define expect_no_notification() MUST(!readable_by(a.channel->fd, quiet_deadline()))

TEST(one_event_for_each_arming, RC | UC | UD)
{
	struct ibv_wc wc;

	connect_with_channel();
	send_to_near(0, 0);
	received(&a, 0);
	expect_no_notification();
	for (int id = 1; id < 7; id += 2) {
		OK(ibv_req_notify_cq(a.recv_cq, 0));
		send_to_near(id, 0);
		expect_notification(a.recv_cq);
		/* The completion is there before its event. */
		MUST(try_poll(a.recv_cq, &wc));
		send_to_near(id + 1, 0);
		received(&a, id + 1);
	}
	expect_no_notification();
}

TEST(arming_twice_gives_one_event, RC)
{
	connect_with_channel();
	OK(ibv_req_notify_cq(a.recv_cq, 0));
	OK(ibv_req_notify_cq(a.recv_cq, 0));
	expect_no_notification();
	send_to_near(1, 0);
	send_to_near(2, 0);
	expect_notification(a.recv_cq);
	expect_no_notification();
}

/* The sender sleeps, so its device must learn of the acknowledgement by itself. */
TEST(send_completions_notify, RC)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	struct buffer local = buffer_filled(near, 70000, 1), remote = buffer_new(far, 70000);

	connect_with_channel();
	for (size_t i = 0; i < 2 * ARRAY_SIZE(opcodes); i++) {
		struct work work =
			rdma_of(opcodes[i / 2], i, slice(local, 0, i % 2 ? 70000 : 8), remote);

		note("request %zu", i);
		post_recv(&b, i, remote);
		if (i % 2)
			OK(ibv_req_notify_cq(a.send_cq, 0));
		post(&a, work);
		/* Armed after the post, a program must poll once more before it sleeps. */
		if (!(i % 2)) {
			struct ibv_wc wc;

			OK(ibv_req_notify_cq(a.send_cq, 0));
			if (try_poll(a.send_cq, &wc))
				post(&a, write_of(i, slice(local, 0, 8), remote));
		}
		expect_notification(a.send_cq);
		sent(&a, i);
	}
}

TEST(solicited_only, RC | UC | UD)
{
	connect_with_channel();
	OK(ibv_req_notify_cq(a.recv_cq, 1));
	send_to_near(1, 0);
	received(&a, 1);
	expect_no_notification();
	send_to_near(2, IBV_SEND_SOLICITED);
	expect_notification(a.recv_cq);
	received(&a, 2);
}

TEST(solicited_write_with_immediate, RC | IB)
{
	struct buffer target = buffer_new(near, 8);
	struct work work = with_immediate(write_of(1, buffer_filled(far, 8, 1), target), 1);

	connect_with_channel();
	OK(ibv_req_notify_cq(a.recv_cq, 1));
	post_recv(&a, 1, target);
	succeed(&b, with_flags(work, IBV_SEND_SOLICITED));
	expect_notification(a.recv_cq);
}

TEST(solicited_arming_does_not_narrow, RC | IB)
{
	connect_with_channel();
	OK(ibv_req_notify_cq(a.recv_cq, 0));
	OK(ibv_req_notify_cq(a.recv_cq, 1));
	send_to_near(1, 0);
	expect_notification(a.recv_cq);
}

TEST(errors_count_as_solicited, RC)
{
	connect_with_channel();
	post_recv(&a, 1, buffer_new(near, 8));
	OK(ibv_req_notify_cq(a.recv_cq, 1));
	qp_force(&a, IBV_QPS_ERR);
	expect_notification(a.recv_cq);
	expect_recv(&a, 1, IBV_WC_WR_FLUSH_ERR);
}

TEST(exhausted_retries_wake_a_sleeper, RC | IB)
{
	plan.rnr_retry = 2;
	connect_with_channel();
	OK(ibv_req_notify_cq(a.send_cq, 0));
	post(&a, send_of(1, buffer_filled(near, 8, 1)));
	expect_notification(a.send_cq);
	expect_send(&a, 1, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(events_of_two_cqs_queue_up, RC | IB)
{
	struct buffer local = buffer_new(near, 8), remote = buffer_new(far, 8);
	struct ibv_cq *cq;
	void *context;
	int sends = 0;

	connect_with_channel();
	OK(ibv_req_notify_cq(a.send_cq, 0));
	OK(ibv_req_notify_cq(a.recv_cq, 0));
	succeed(&a, write_of(1, local, remote));
	send_to_near(2, 0);
	for (int i = 0; i < 2; i++) {
		MUST(readable_by(a.channel->fd, deadline()));
		OK(ibv_get_cq_event(a.channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		sends += cq == a.send_cq;
	}
	EQUAL(sends, 1);
	expect_no_notification();
}

TEST(nonblocking_and_epoll, RC)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int poller = epoll_create1(EPOLL_CLOEXEC);
	struct ibv_cq *cq;
	void *context;

	connect_with_channel();
	set_nonblocking(a.channel->fd);
	OK(epoll_ctl(poller, EPOLL_CTL_ADD, a.channel->fd, &event));
	for (int id = 0; id < 3; id++) {
		OK(ibv_req_notify_cq(a.recv_cq, 0));
		EQUAL(ibv_get_cq_event(a.channel, &cq, &context), -1);
		EQUAL(errno, EAGAIN);
		EQUAL(epoll_wait(poller, &event, 1, 0), 0);
		send_to_near(id, 0);
		EQUAL(epoll_wait(poller, &event, 1, options.patience_ms), 1);
		expect_notification(a.recv_cq);
		received(&a, id);
	}
	close(poller);
}

/* A thread that makes one blocking call. */
static struct {
	pthread_t thread;
	int (*call)(void);
	int result;
	int error;
	atomic_bool done;
} waiter;

static void *wait_in_call(void *unused)
{
	waiter.result = waiter.call();
	waiter.error = errno;
	waiter.done = true;
	return NULL;
}

/* Also checks that the call does block. */
static void start_waiter(int (*call)(void))
{
	uint64_t until = quiet_deadline();

	waiter.call = call;
	waiter.done = false;
	OK(pthread_create(&waiter.thread, NULL, wait_in_call, NULL));
	while (keep_waiting(until))
		MUST(!waiter.done);
}

static int finish_waiter(void)
{
	AWAIT(waiter.done);
	OK(pthread_join(waiter.thread, NULL));
	return waiter.result;
}

static int get_cq_event(void)
{
	struct ibv_cq *cq;
	void *context;

	return ibv_get_cq_event(a.channel, &cq, &context);
}

static int get_async_event(void)
{
	struct ibv_async_event event;

	return ibv_get_async_event(near->context, &event);
}

TEST(blocked_thread_wakes, RC)
{
	connect_with_channel();
	OK(ibv_req_notify_cq(a.recv_cq, 0));
	start_waiter(get_cq_event);
	send_to_near(1, 0);
	EQUAL(finish_waiter(), 0);
	ibv_ack_cq_events(a.recv_cq, 1);
	received(&a, 1);
}

static void ignore_signal(int number)
{
}

static void expect_interrupted(int (*call)(void))
{
	struct sigaction action = { .sa_handler = ignore_signal };

	OK(sigaction(SIGUSR1, &action, NULL));
	start_waiter(call);
	AWAIT(waiter.done || pthread_kill(waiter.thread, SIGUSR1));
	EQUAL(finish_waiter(), -1);
	EQUAL(waiter.error, EINTR);
}

TEST(signal_ends_a_wait, RC)
{
	connect_with_channel();
	OK(ibv_req_notify_cq(a.recv_cq, 0));
	expect_interrupted(get_cq_event);
	expect_interrupted(get_async_event);
	send_to_near(1, 0);
	expect_notification(a.recv_cq);
}

static int destroy_recv_cq(void)
{
	return try_destroy(near, a.recv_cq);
}

TEST(destroy_waits_for_acknowledgement, RC)
{
	connect_with_channel();
	OK(ibv_req_notify_cq(a.recv_cq, 0));
	send_to_near(1, 0);
	take_notification(a.recv_cq);
	OK(try_destroy(near, a.ibv));
	start_waiter(destroy_recv_cq);
	ibv_ack_cq_events(a.recv_cq, 1);
	EQUAL(finish_waiter(), 0);
}

TEST(destroy_drops_unread_events, RC)
{
	connect_with_channel();
	OK(ibv_req_notify_cq(a.recv_cq, 0));
	send_to_near(1, 0);
	MUST(readable_by(a.channel->fd, deadline()));
	OK(try_destroy(near, a.ibv));
	OK(destroy_recv_cq());
	MUST(!readable_by(a.channel->fd, 0));
}

static int destroy_srq(void)
{
	return try_destroy(near, a.srq);
}

static void provoke_async_event(void)
{
	struct ibv_srq_attr attr = { .srq_limit = 2 };

	plan.with_srq = true;
	connect_with_channel();
	post_recv(&a, 0, buffer_new(near, 8));
	post_recv(&a, 1, buffer_new(near, 8));
	OK(ibv_modify_srq(a.srq, &attr, IBV_SRQ_LIMIT));
	succeed(&b, send_of(1, buffer_new(far, 8)));
	MUST(readable_by(near->context->async_fd, deadline()));
}

TEST(destroy_waits_for_async_acknowledgement, RC | SRQ)
{
	struct ibv_async_event event;

	provoke_async_event();
	OK(ibv_get_async_event(near->context, &event));
	MUST(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == a.srq);
	OK(try_destroy(near, a.ibv));
	start_waiter(destroy_srq);
	ibv_ack_async_event(&event);
	EQUAL(finish_waiter(), 0);
}

TEST(destroy_drops_unread_async_events, RC | SRQ)
{
	provoke_async_event();
	OK(try_destroy(near, a.ibv));
	OK(destroy_srq());
	expect_no_event(near, IBV_EVENT_SRQ_LIMIT_REACHED, a.srq);
}
