// SPDX-License-Identifier: BSD-2-Clause
/* What a program sees of each fault, set at the start or by "anyverbs fault". */
#include <errno.h>
#include <poll.h>
#include <setjmp.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <infiniband/anyverbs.h>

#include "util/compiler.h"

#include "pair.h"

static char *tool;
static struct side a, b;

/* Only a has @faults. */
static void start(enum ibv_qp_type type, const char *faults)
{
	setenv("ANYVERBS_SOFT_FAULT", faults, 1);
	side_open(&a, "soft0", type);
	unsetenv("ANYVERBS_SOFT_FAULT");
	side_open(&b, "soft0", type);
	a.attr.timeout = b.attr.timeout = 6;
	pair_connect(&a, &b);
}

static int stop(void **state)
{
	side_close(&a);
	side_close(&b);
	return 0;
}

static void run_tool(char **arguments, int expected)
{
	pid_t child;
	int status;

	assert_int_equal(posix_spawn(&child, tool, NULL, NULL, arguments, environ), 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, expected << 8);
}

static char *own_pid(void)
{
	static char pid[16];

	snprintf(pid, sizeof(pid), "%d", getpid());
	return pid;
}

/* Both sides get these. */
static void inject(const char *faults)
{
	run_tool((char *[]){ tool, "fault", own_pid(), (char *)faults, NULL }, 0);
}

static void keep(const char *faults, int expected)
{
	run_tool((char *[]){ tool, "fault", "--keep", own_pid(), (char *)faults, NULL }, expected);
}

/* -1 if none comes. */
static int next_event(struct side *side, int milliseconds)
{
	struct ibv_async_event event;

	if (!poll(&(struct pollfd){ side->context->async_fd, POLLIN, 0 }, 1, milliseconds) ||
	    ibv_get_async_event(side->context, &event))
		return -1;
	ibv_ack_async_event(&event);
	return event.event_type;
}

#define assert_event(side, type) assert_int_equal(next_event(side, 20000), type)
#define assert_no_event(side) assert_int_equal(next_event(side, 0), -1)
#define assert_says(text, part) (strstr(text, part) ? (void)0 : assert_string_equal(text, part))

static int transfer(struct side *from, struct side *to, enum ibv_wr_opcode opcode)
{
	int status;

	if (opcode == IBV_WR_SEND)
		side_receive(to);
	side_post(from, to, opcode);
	status = side_wait(from);
	if (opcode == IBV_WR_SEND && !status)
		assert_int_equal(side_wait(to), IBV_WC_SUCCESS);
	return status;
}

static enum ibv_qp_state state_of(struct side *side)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(side->qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

static enum ibv_port_state port_of(struct side *side)
{
	struct ibv_port_attr attr = { 0 };

	assert_int_equal(ibv_query_port(side->context, 1, &attr), 0);
	return attr.state;
}

static void the_nth_request_fails_and_the_rest_flush(void **state)
{
	start(IBV_QPT_RC, " Request = 3 : IBV_WC_rem_op_err ");
	for (int i = 0; i < 4; i++)
		side_receive(&b);
	for (int i = 0; i < 4; i++)
		side_post(&a, &b, IBV_WR_SEND);
	assert_int_equal(side_wait(&a), IBV_WC_SUCCESS);
	assert_int_equal(side_wait(&a), IBV_WC_SUCCESS);
	assert_int_equal(side_wait(&a), IBV_WC_REM_OP_ERR);
	assert_int_equal(side_wait(&a), IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(&a), IBV_QPS_ERR);
	assert_says(anyverbs_qp_last_error(a.qp), "fault request=3:ibv_wc_rem_op_err");
	assert_no_event(&a);
	pair_connect(&a, &b);
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_SUCCESS);
}

static void a_request_that_is_retried_counts_once(void **state)
{
	start(IBV_QPT_RC, "request=2");
	side_post(&a, &b, IBV_WR_SEND);
	usleep(30000);
	side_receive(&b);
	assert_int_equal(side_wait(&a), IBV_WC_SUCCESS);
	assert_int_equal(transfer(&a, &b, IBV_WR_RDMA_READ), IBV_WC_RETRY_EXC_ERR);
}

static void an_access_error_waits_for_a_key_and_reaches_the_peer(void **state)
{
	start(IBV_QPT_RC, "request=1:rem_access_err");
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_SUCCESS);
	a.bytes[0] = 1;
	assert_int_equal(transfer(&a, &b, IBV_WR_RDMA_WRITE), IBV_WC_REM_ACCESS_ERR);
	assert_event(&b, IBV_EVENT_QP_ACCESS_ERR);
	assert_int_equal(state_of(&b), IBV_QPS_ERR);
	assert_int_equal(b.bytes[0], 0);
}

static void a_datagram_fails_only_as_datagrams_do(void **state)
{
	start(IBV_QPT_UD, "request=1:retry_exc_err,request=2:loc_prot_err");
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_SUCCESS);
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_LOC_PROT_ERR);
	assert_int_equal(state_of(&a), IBV_QPS_SQE);
}

/* Or a sweep would reach no error path of a program that has only datagrams. */
static void a_datagram_fails_when_no_status_is_named(void **state)
{
	start(IBV_QPT_UD, "soft0:request=2");
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_SUCCESS);
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_LOC_QP_OP_ERR);
}

static void one_qp_fails(void **state)
{
	char fault[64];

	start(IBV_QPT_RC, "");
	side_post(&a, &b, IBV_WR_SEND);
	side_receive(&a);
	snprintf(fault, sizeof(fault), "qp=%#x:general_err", a.qp->qp_num);
	inject(fault);
	assert_event(&a, IBV_EVENT_QP_FATAL);
	assert_int_equal(side_wait(&a), IBV_WC_GENERAL_ERR);
	assert_int_equal(side_wait(&a), IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(&b), IBV_QPS_RTS);
	assert_no_event(&b);
	inject("qp=all");
	assert_event(&b, IBV_EVENT_QP_FATAL);
	assert_no_event(&a);
}

static void a_port_that_is_down_lets_nothing_out_or_in(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE };

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++, stop(NULL)) {
		start(IBV_QPT_RC, "port=down@1");
		/* By the third, the fast paths are in use. */
		for (int j = 0; j < 3; j++)
			assert_int_equal(transfer(&b, &a, opcodes[i]), IBV_WC_SUCCESS);
		a.attr.timeout = 0;
		assert_int_equal(side_move(&a, IBV_QPS_SQD, 0), 0);
		assert_int_equal(side_move(&a, IBV_QPS_SQD, IBV_QP_TIMEOUT), 0);
		assert_int_equal(side_move(&a, IBV_QPS_RTS, 0), 0);
		a.bytes[0] = 1;
		side_post(&a, &b, IBV_WR_RDMA_WRITE);
		assert_event(&a, IBV_EVENT_PORT_ERR);
		assert_int_equal(port_of(&a), IBV_PORT_DOWN);
		assert_int_equal(transfer(&b, &a, opcodes[i]), IBV_WC_RETRY_EXC_ERR);
		assert_says(anyverbs_qp_last_error(b.qp), "the port is down");
		assert_int_equal(a.bytes[0], 1);
		assert_int_equal(b.bytes[0], 0);
	}
}

static void retries_outlast_a_short_outage(void **state)
{
	start(IBV_QPT_RC, "");
	a.attr.timeout = 15;
	a.attr.retry_cnt = 7;
	pair_connect(&a, &b);
	inject("port=down, port=up@20ms");
	assert_event(&a, IBV_EVENT_PORT_ERR);
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_SUCCESS);
	assert_event(&a, IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(port_of(&a), IBV_PORT_ACTIVE);
}

static void clear_ends_faults_and_drops_those_to_come(void **state)
{
	start(IBV_QPT_RC, "port=down,lose=100%,delay=60s,request=1,unplug@2,alloc=1@3600s");
	assert_int_equal(port_of(&a), IBV_PORT_DOWN);
	assert_no_event(&a);
	inject("clear");
	assert_event(&a, IBV_EVENT_PORT_ACTIVE);
	for (int i = 0; i < 3; i++)
		assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_SUCCESS);
}

/* A bit for each of 64 datagrams that arrived. */
static uint64_t survivors(const char *faults)
{
	uint64_t arrived = 0;

	start(IBV_QPT_UD, faults);
	for (int i = 0; i <= 64; i++)
		side_receive(&b);
	/* The last one, which clear spares, shows that no more are coming. */
	for (int count = 0; count <= 64; count++) {
		struct ibv_sge sge;
		struct ibv_send_wr *bad, wr = request_for(&a, &b, IBV_WR_SEND_WITH_IMM, &sge);

		wr.imm_data = count;
		assert_int_equal(ibv_post_send(a.qp, &wr, &bad), 0);
		assert_int_equal(side_wait(&a), IBV_WC_SUCCESS);
	}
	for (double end = seconds_now() + 20; seconds_now() < end;) {
		struct ibv_wc wc;

		if (ibv_poll_cq(b.cq, 1, &wc) != 1)
			continue;
		if (wc.imm_data == 64)
			break;
		arrived |= UINT64_C(1) << wc.imm_data;
	}
	stop(NULL);
	return arrived;
}

static void a_seed_fixes_what_is_lost(void **state)
{
	uint64_t first = survivors("lose=25%,seed=7,clear@65");

	assert_in_range(__builtin_popcountll(first), 38, 58);
	assert_int_equal(survivors("seed=7,lose=25%,clear@65"), first);
	assert_int_not_equal(survivors("lose=25%,seed=8,clear@65"), first);
}

static void a_reliable_qp_repairs_losses_in_order(void **state)
{
	start(IBV_QPT_RC, "lose=20%,delay=10us-300us,seed=1");
	a.attr.retry_cnt = 7;
	pair_connect(&a, &b);
	for (int round = 0; round < 8; round++) {
		for (int i = 0; i < DEPTH; i++) {
			side_receive(&b);
			side_post(&a, &b, IBV_WR_SEND);
		}
		for (int i = 0; i < DEPTH; i++)
			assert_int_equal(side_wait(&a) | side_wait(&b), IBV_WC_SUCCESS);
	}
	inject("lose=100%");
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_RETRY_EXC_ERR);
	assert_says(anyverbs_qp_last_error(a.qp), "8 attempts");
}

static void a_delay_is_no_timeout(void **state)
{
	double began = seconds_now();

	start(IBV_QPT_RC, "delay=0.1s");
	a.attr.retry_cnt = 0;
	pair_connect(&a, &b);
	assert_int_equal(transfer(&a, &b, IBV_WR_RDMA_WRITE), IBV_WC_SUCCESS);
	assert_true(seconds_now() - began >= 0.1);
}

static void an_unplugged_device_can_only_be_taken_apart(void **state)
{
	start(IBV_QPT_RC, "unplug@2");
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_SUCCESS);
	side_receive(&a);
	assert_int_equal(transfer(&a, &b, IBV_WR_SEND), IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(side_wait(&a), IBV_WC_WR_FLUSH_ERR);
	assert_event(&a, IBV_EVENT_DEVICE_FATAL);
	assert_null(ibv_alloc_pd(a.context));
	assert_int_equal(errno, EIO);
	assert_int_equal(transfer(&b, &a, IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
}

static void the_nth_allocation_fails(void **state)
{
	struct ibv_pd *pd;

	/* A side is five: a PD, a CQ, a QP, an MR and an AH. */
	start(IBV_QPT_RC, "alloc=6,alloc=7,alloc=8,alloc=9,alloc=10");
	assert_null(ibv_alloc_pd(a.context));
	assert_int_equal(errno, ENOMEM);
	assert_string_equal(anyverbs_last_error(), "ibv_alloc_pd: injected by the fault alloc=6");
	assert_null(ibv_create_cq(a.context, 1, NULL, NULL, 0));
	assert_null(ibv_create_qp(a.pd, &a.init));
	assert_null(ibv_reg_mr(a.pd, a.bytes, 8, 0));
	assert_null(ibv_create_ah(a.pd, &a.attr.ah_attr));
	pd = ibv_alloc_pd(a.context);
	assert_non_null(pd);
	ibv_dealloc_pd(pd);
}

static enum ibv_port_state port_of_new_context(void)
{
	static struct side later;
	enum ibv_port_state port;

	side_open(&later, "soft0", IBV_QPT_RC);
	port = port_of(&later);
	side_close(&later);
	return port;
}

static void kept_faults_reach_later_contexts(void **state)
{
	start(IBV_QPT_RC, "");
	inject("port=down");
	assert_int_equal(port_of_new_context(), IBV_PORT_ACTIVE);
	inject("port=up");
	keep("port=down,port=up@3600s", 0);
	assert_int_equal(port_of(&a), IBV_PORT_DOWN);
	inject("lose=1%");
	assert_int_equal(port_of_new_context(), IBV_PORT_DOWN);
	inject("port=up");
	assert_int_equal(port_of_new_context(), IBV_PORT_ACTIVE);

	/* A time runs from the command, and not from the opening. */
	keep("port=down@1ms", 0);
	usleep(1000);
	assert_int_equal(port_of_new_context(), IBV_PORT_DOWN);
	inject("clear");
	assert_int_equal(port_of_new_context(), IBV_PORT_ACTIVE);

	keep("request=1", 0);
	stop(NULL);
	start(IBV_QPT_RC, "");
	assert_int_equal(transfer(&a, &b, IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
	inject("clear");
}

static void a_device_can_stay_unplugged(void **state)
{
	start(IBV_QPT_RC, "");
	keep("unplug", 0);
	assert_null(setup_open("soft0"));
	assert_int_equal(errno, ENODEV);
	/* The unplugged contexts refuse this, but their process takes it. */
	keep("clear@1ms", 1);
	usleep(1000);
	assert_int_equal(port_of_new_context(), IBV_PORT_ACTIVE);
}

static void a_setting_can_keep_the_device_shut(void **state)
{
	setenv("ANYVERBS_SOFT_FAULT", "port=down,lose=most", 1);
	assert_null(setup_open("soft0"));
	assert_says(anyverbs_last_error(), "ANYVERBS_SOFT_FAULT: in 'lose=most', 'most' must be");
	setenv("ANYVERBS_SOFT_FAULT", "unplug", 1);
	assert_null(setup_open("soft0"));
	assert_int_equal(errno, ENODEV);
}

#define TEST(test) cmocka_unit_test_teardown(test, stop)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(the_nth_request_fails_and_the_rest_flush),
		TEST(a_request_that_is_retried_counts_once),
		TEST(an_access_error_waits_for_a_key_and_reaches_the_peer),
		TEST(a_datagram_fails_only_as_datagrams_do),
		TEST(a_datagram_fails_when_no_status_is_named),
		TEST(one_qp_fails),
		TEST(a_port_that_is_down_lets_nothing_out_or_in),
		TEST(retries_outlast_a_short_outage),
		TEST(clear_ends_faults_and_drops_those_to_come),
		TEST(a_seed_fixes_what_is_lost),
		TEST(a_reliable_qp_repairs_losses_in_order),
		TEST(a_delay_is_no_timeout),
		TEST(an_unplugged_device_can_only_be_taken_apart),
		TEST(the_nth_allocation_fails),
		TEST(kept_faults_reach_later_contexts),
		TEST(a_device_can_stay_unplugged),
		TEST(a_setting_can_keep_the_device_shut),
	};

	if (argc != 2)
		errx(2, "usage: faults PATH-OF-ANYVERBS");
	tool = argv[1];
	setenv("ANYVERBS_SOFT", "on", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
