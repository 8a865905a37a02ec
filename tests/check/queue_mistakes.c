// SPDX-License-Identifier: BSD-2-Clause
/* Mistakes with capacities, completions and events. */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>

#include "tests/check/side.h"

#define READS 4
#define ATOMICS 13
#define ARRIVAL_MICROSECONDS 20000
#define LONGER_THAN_ENDLESS_MILLISECONDS 1500
#define SHORT_MESSAGE 24

static bool too_many_reads(struct side *side)
{
	side_connect(side, (struct wishes){ .max_rd_atomic = side->wrong ? READS : 2,
					    .max_dest_rd_atomic = 2 });
	for (int i = 0; side->requests && i < READS; i++)
		post(side, (struct work){ .opcode = IBV_WR_RDMA_READ, .length = 64 });
	return side->requests && !drain(side);
}

/* Between hosts, a count this high is rounded down to fit its bits. */
static bool too_many_atomics(struct side *side)
{
	side_connect(side, (struct wishes){ .max_rd_atomic = ATOMICS,
					    .max_dest_rd_atomic = ATOMICS - side->wrong });
	for (int i = 0; side->requests && i < ATOMICS; i++)
		post(side, (struct work){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD });
	return side->requests && !drain(side);
}

/* Between hosts it is asked for in parts, which are not the program's. */
static bool one_long_read(struct side *side)
{
	side_connect(side, (struct wishes){ .max_dest_rd_atomic = 1 });
	if (side->requests)
		post(side, (struct work){ .opcode = IBV_WR_RDMA_READ, .length = MEMORY_BYTES });
	return side->requests && !drain(side);
}

/* max_rd_atomic is too high, but the program keeps within what the peer allows. */
static bool paced_reads(struct side *side)
{
	side_connect(side, (struct wishes){ .max_dest_rd_atomic = 1 });
	for (int i = 0; side->requests && i < READS; i++) {
		post(side, (struct work){ .opcode = IBV_WR_RDMA_READ, i % 2 ? IBV_SEND_FENCE : 0 });
		MUST(i % 2 == 0 || drain(side));
	}
	return false;
}

static bool inline_unasked(struct side *side)
{
	side_connect(side, (struct wishes){ .max_inline_data = SHORT_MESSAGE - side->wrong });
	if (!side->requests)
		return false;
	if (try_post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					  IBV_SEND_INLINE,
					  .length = SHORT_MESSAGE }))
		return true;
	/* An inline buffer is free at once. */
	side->end.memory[0] = 'x';
	return !drain(side);
}

static bool inline_read(struct side *side)
{
	side_connect(side, (struct wishes){ .max_inline_data = SHORT_MESSAGE });
	return side->requests && (try_post(side, (struct work){ .opcode = IBV_WR_RDMA_READ,
								side->wrong ? IBV_SEND_INLINE : 0,
								.length = SHORT_MESSAGE }) ||
				  !drain(side));
}

static void flush_a_receive(struct side *side, struct wishes wishes)
{
	side_connect(side, wishes);
	receive(side, side->end.mr, 0);
	MUST(!ibv_modify_qp(side->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			    IBV_QP_STATE));
}

static bool opcode_of_failure(struct side *side)
{
	struct ibv_wc wc;

	side->extended = false;
	flush_a_receive(side, (struct wishes){ 0 });
	wc = await(side);
	MUST(wc.status == IBV_WC_WR_FLUSH_ERR && wc.qp_num == side->qp->qp_num);
	return side->wrong && !(wc.opcode & IBV_WC_RECV) && wc.byte_len > MESSAGE;
}

static bool read_length_of_failure(struct side *side)
{
	flush_a_receive(side, (struct wishes){ 0 });
	MUST(!ibv_start_poll(side->cq, &(struct ibv_poll_cq_attr){ 0 }));
	if (side->wrong)
		ibv_wc_read_byte_len(side->cq);
	ibv_wc_read_vendor_err(side->cq);
	ibv_end_poll(side->cq);
	return false;
}

static bool read_unrequested_field(struct side *side)
{
	uint32_t qp_num;

	flush_a_receive(side, (struct wishes){ .without_wc_flags =
						       side->wrong ? IBV_WC_EX_WITH_QP_NUM : 0 });
	MUST(!ibv_start_poll(side->cq, &(struct ibv_poll_cq_attr){ 0 }));
	qp_num = ibv_wc_read_qp_num(side->cq);
	ibv_end_poll(side->cq);
	return qp_num != side->qp->qp_num;
}

/* Five would fit in the seven entries that are granted without checking. */
static bool overrun_cq(struct side *side)
{
	struct ibv_wc wc[8];

	flush_a_receive(side, (struct wishes){ .cqe = side->wrong ? 4 : 5 });
	for (int i = 0; i < 4; i++)
		receive(side, side->end.mr, 0);
	return ibv_poll_cq(ibv_cq_ex_to_cq(side->cq), 8, wc) != 5;
}

static void take_event(const struct side *side)
{
	struct ibv_cq *cq;
	void *context;

	MUST(!ibv_get_cq_event(side->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}

/* The checker ends each of these sleeps, once it has reported it. */
static bool arm_late(struct side *side, void (*sleep_first)(int fd))
{
	struct ibv_cq *cq;
	struct ibv_wc wc;

	flush_a_receive(side, (struct wishes){ 0 });
	cq = ibv_cq_ex_to_cq(side->cq);
	MUST(!ibv_req_notify_cq(cq, 0));
	if (!side->wrong) {
		MUST(ibv_poll_cq(cq, 1, &wc) == 1);
		receive(side, side->end.mr, 0);
	}
	if (side->requests && sleep_first)
		sleep_first(side->channel->fd);
	if (side->requests)
		take_event(side);
	return ibv_poll_cq(cq, 1, &wc) != 1;
}

static bool sleep_after_late_arming(struct side *side)
{
	return arm_late(side, NULL);
}

static void sleep_in_poll(int fd)
{
	MUST(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, -1) == 1);
}

static bool poll_after_late_arming(struct side *side)
{
	return arm_late(side, sleep_in_poll);
}

static void sleep_in_epoll(int fd)
{
	struct epoll_event event = { .events = EPOLLIN };
	int set = epoll_create1(0);

	MUST(!epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) && epoll_wait(set, &event, 1, -1) == 1);
	close(set);
}

static bool epoll_after_late_arming(struct side *side)
{
	return arm_late(side, sleep_in_epoll);
}

/* Its request must start and complete while it sleeps. */
static bool sleep_unarmed(struct side *side)
{
	side_connect(side, (struct wishes){ 0 });
	if (!side->requests)
		return false;
	MUST(side->wrong || !ibv_req_notify_cq(ibv_cq_ex_to_cq(side->cq), 0));
	post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED });
	take_event(side);
	return !drain(side);
}

/* Both leave a completion in an armed CQ for long. One is busy, and the other awaits its reply. */
static bool leave_completions(struct side *side)
{
	side_connect(side, (struct wishes){ 0 });
	receive(side, side->end.mr, 0);
	side_meet(side);
	if (side->requests)
		post(side, (struct work){ .opcode = IBV_WR_SEND, IBV_SEND_SIGNALED });
	else
		usleep(ARRIVAL_MICROSECONDS);
	MUST(!ibv_req_notify_cq(ibv_cq_ex_to_cq(side->cq), 0));
	if (side->requests) {
		take_event(side);
	} else {
		poll(NULL, 0, LONGER_THAN_ENDLESS_MILLISECONDS);
		post(side, (struct work){ .opcode = IBV_WR_SEND });
	}
	return !drain(side);
}

static void *await_event(void *side)
{
	take_event(side);
	return NULL;
}

/* One thread only waits for events. Another polls, is slow over a job, and arms when it is done. */
static bool slow_worker(struct side *side)
{
	pthread_t waiter;

	flush_a_receive(side, (struct wishes){ 0 });
	receive(side, side->end.mr, 0);
	MUST(!pthread_create(&waiter, NULL, await_event, side));
	await(side);
	poll(NULL, 0, LONGER_THAN_ENDLESS_MILLISECONDS);
	await(side);
	MUST(!ibv_req_notify_cq(ibv_cq_ex_to_cq(side->cq), 0));
	receive(side, side->end.mr, 0);
	return pthread_join(waiter, NULL);
}

const struct mistake queue_mistakes[] = {
	{ NAMED(too_many_reads, "too-many-reads") },
	{ NAMED(too_many_atomics, "too-many-reads"), ONE_STYLE },
	{ NAMED(one_long_read, NULL), ONLY_CORRECT },
	{ NAMED(paced_reads, NULL), ONLY_CORRECT },
	{ NAMED(inline_unasked, "inline-not-granted") },
	{ NAMED(inline_read, "inline-not-granted") },
	{ NAMED(opcode_of_failure, NULL), ONE_STYLE },
	{ NAMED(read_length_of_failure, "undefined-field"), ONE_STYLE },
	{ NAMED(read_unrequested_field, "undefined-field"), ONE_STYLE },
	{ NAMED(overrun_cq, "cq-overrun"), ONE_STYLE },
	{ NAMED(sleep_after_late_arming, "endless-sleep"), ONE_STYLE },
	{ NAMED(poll_after_late_arming, "endless-sleep"), ONE_STYLE },
	{ NAMED(epoll_after_late_arming, "endless-sleep"), ONE_STYLE },
	{ NAMED(sleep_unarmed, "endless-sleep"), ONE_STYLE },
	{ NAMED(leave_completions, NULL), SLOW_CORRECT },
	{ NAMED(slow_worker, NULL), SLOW_CORRECT },
	{ .name = NULL },
};
