// SPDX-License-Identifier: BSD-2-Clause
/* When a context gets more lanes, and what must hold while its queues move between them. */
#include <glob.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "providers/soft/abi/limits.h"
#include "tests/soft/rig.h"

#define MEMORY (4 << 20)
#define MESSAGES 8
#define LONG_MESSAGE 100000
#define POLLS_PER_TURN 100
/* Threads that did contend would have their lanes many times over by then. */
#define TURNS 1000
#define MANY_THREADS (MAX_LANES + 4)

/* Each lane has a service thread. */
static int count_lanes(void)
{
	glob_t threads;
	int count = 0;

	MUST(!glob("/proc/self/task/*/comm", 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");
		char name[32];

		count += file && fgets(name, sizeof(name), file) &&
			 !strcmp(name, "anyverbs-soft0\n");
		if (file)
			fclose(file);
	}
	globfree(&threads);
	return count;
}

/* Threads that poll in turn, each its own CQ, until there are so many @lanes or @turns. */
struct contest {
	pthread_mutex_t mutex;
	pthread_cond_t changed;
	int threads;
	int lanes;
	long turns;
	long turn;
	double deadline;
};

struct contender {
	struct contest *contest;
	struct ibv_cq *cq;
	int index;
};

static void *take_turns(void *argument)
{
	const struct contender *self = argument;
	struct contest *contest = self->contest;
	struct ibv_wc wc;

	pthread_mutex_lock(&contest->mutex);
	while (contest->turn < contest->turns) {
		if (contest->turn % contest->threads != self->index) {
			pthread_cond_wait(&contest->changed, &contest->mutex);
			continue;
		}
		/* Asking for none leaves the completions where they are. */
		for (int i = 0; i < POLLS_PER_TURN; i++)
			MUST(!ibv_poll_cq(self->cq, 0, &wc));
		if (++contest->turn % 64 == 0 && contest->lanes && count_lanes() >= contest->lanes)
			contest->turns = 0;
		MUST(seconds_now() < contest->deadline);
		pthread_cond_broadcast(&contest->changed);
	}
	pthread_mutex_unlock(&contest->mutex);
	return NULL;
}

/* Goes on until there are @lanes or, if that is 0, for TURNS. */
static void contend(const struct end *ends, int count, int lanes)
{
	struct contest contest = { PTHREAD_MUTEX_INITIALIZER,
				   PTHREAD_COND_INITIALIZER,
				   count,
				   lanes,
				   lanes ? INT32_MAX : TURNS,
				   0,
				   seconds_now() + 100 };
	struct contender contenders[MANY_THREADS];
	pthread_t threads[MANY_THREADS];

	for (int i = 0; i < count; i++) {
		contenders[i] = (struct contender){ &contest, ends[i].cq, i };
		MUST(!pthread_create(&threads[i], NULL, take_turns, &contenders[i]));
	}
	for (int i = 0; i < count; i++)
		MUST(!pthread_join(threads[i], NULL));
}

/* One context, with a CQ for each end. */
static void ends_open(struct end *ends, int count)
{
	end_open(&ends[0], MEMORY, false);
	for (int i = 1; i < count; i++) {
		ends[i] = ends[0];
		ends[i].cq = MUST(ibv_create_cq(ends[0].context, 1024, NULL, NULL, 0));
	}
	while (!count_lanes())
		usleep(100);
}

static void ends_close(struct end *ends)
{
	end_close(&ends[0]);
	assert_int_equal(count_lines("/proc/self/maps", "memfd:"), 0);
}

static struct connection connect_to_self(struct end *end)
{
	struct connection conn = { .end = end, .qp = qp_make(end, IBV_QPT_RC, 4) };

	conn.peer = (struct qp_address){ conn.qp->qp_num, end->mr->rkey, (uintptr_t)end->memory };
	qp_connect(end, conn.qp, conn.qp->qp_num);
	return conn;
}

static void one_thread_needs_one_lane(void **state)
{
	struct connection conns[MANY_THREADS];
	struct end ends[MANY_THREADS];

	ends_open(ends, MANY_THREADS);
	for (int i = 0; i < MANY_THREADS; i++)
		conns[i] = connect_to_self(&ends[i]);
	for (int i = 0; i < TURNS * MANY_THREADS; i++)
		succeed(&conns[i % MANY_THREADS], IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	assert_int_equal(count_lanes(), 1);
	ends_close(ends);
}

static void threads_that_share_queues_need_one_lane(void **state)
{
	struct end ends[2];

	ends_open(ends, 2);
	setup_qp(ends[0].pd, IBV_QPT_RC, ends[0].cq, ends[1].cq,
		 (struct ibv_qp_cap){ 1, 1, 1, 1, 0 });
	contend(ends, 2, 0);
	assert_int_equal(count_lanes(), 1);
	ends_close(ends);
}

static void lanes_can_be_turned_off(void **state)
{
	struct end ends[2];

	setenv("ANYVERBS_SOFT_LANES", "Off", 1);
	ends_open(ends, 2);
	contend(ends, 2, 0);
	assert_int_equal(count_lanes(), 1);
	ends_close(ends);
	setenv("ANYVERBS_SOFT_LANES", "3", 1);
	assert_null(setup_open("soft0"));
	assert_non_null(strstr(anyverbs_last_error(), "on, off or random"));
	unsetenv("ANYVERBS_SOFT_LANES");
}

static void more_threads_than_lanes_share_them(void **state)
{
	struct connection conns[MANY_THREADS];
	struct end ends[MANY_THREADS];

	ends_open(ends, MANY_THREADS);
	for (int i = 0; i < MANY_THREADS; i++)
		conns[i] = connect_to_self(&ends[i]);
	contend(ends, MANY_THREADS, MAX_LANES);
	contend(ends, MANY_THREADS, 0);
	assert_int_equal(count_lanes(), MAX_LANES);
	for (int i = 0; i < MANY_THREADS; i++)
		succeed(&conns[i], IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	ends_close(ends);
}

static size_t offset_of(int conn, int message)
{
	return (size_t)(conn * MESSAGES + message) * LONG_MESSAGE;
}

static uint32_t length_of(int message)
{
	return message % 2 ? LONG_MESSAGE : 8;
}

/* Has two connections, and receives on both when it is told to. */
static void be_receiver(int socket, void *argument)
{
	struct connection conns[2];
	struct end ends[2];

	ends_open(ends, 2);
	for (int i = 0; i < 2; i++) {
		conns[i] = connect_over(&ends[i], socket, MESSAGES);
		for (int message = 0; message < MESSAGES; message++)
			post_receive(&conns[i], offset_of(i, message), LONG_MESSAGE);
	}
	contend(ends, 2, 2);
	socket_barrier(socket);
	socket_barrier(socket);
	for (int i = 0; i < 2 * MESSAGES && argument; i++) {
		struct ibv_wc wc = next_completion(&ends[i / MESSAGES]);

		MUST(!wc.status && wc.byte_len == length_of(i));
		MUST(is_all(ends[0].memory + wc.wr_id, wc.byte_len, i + 1));
	}
	socket_barrier(socket);
	end_close(&ends[0]);
}

struct pair {
	struct child child;
	struct end ends[2];
	struct connection conns[2];
};

/* The child has two lanes, and we have one. */
static void pair_open(struct pair *pair, bool check_messages)
{
	pair->child = child_start(be_receiver, check_messages ? pair : NULL);
	ends_open(pair->ends, 2);
	for (int i = 0; i < 2; i++)
		pair->conns[i] = connect_over(&pair->ends[i], pair->child.socket, MESSAGES);
	socket_barrier(pair->child.socket);
}

static void pair_finish_child(struct pair *pair)
{
	socket_barrier(pair->child.socket);
	socket_barrier(pair->child.socket);
	child_finish(pair->child);
}

static void post_messages(struct pair *pair, int first, int last)
{
	for (int i = 0; i < 2; i++) {
		for (int message = first; message < last; message++) {
			memset(pair->ends[0].memory + offset_of(i, message),
			       i * MESSAGES + message + 1, LONG_MESSAGE);
			post_work(&pair->conns[i], IBV_WR_SEND, offset_of(i, message),
				  length_of(message));
		}
	}
}

static void stop_child(const struct pair *pair)
{
	assert_false(kill(pair->child.pid, SIGSTOP));
	assert_int_equal(waitpid(pair->child.pid, NULL, WUNTRACED), pair->child.pid);
}

/* No move can wait for the peer here: neither that to a new lane, nor that back to join a QP. */
static void requests_outlast_moves(void **state)
{
	for (int join = 0; join < 2; join++) {
		struct pair pair;

		pair_open(&pair, true);
		stop_child(&pair);
		post_messages(&pair, 0, MESSAGES / 2);
		contend(pair.ends, 2, 2);
		post_messages(&pair, MESSAGES / 2, MESSAGES);
		if (join)
			setup_qp(pair.ends[0].pd, IBV_QPT_RC, pair.ends[0].cq, pair.ends[1].cq,
				 (struct ibv_qp_cap){ 1, 1, 1, 1, 0 });
		assert_false(kill(pair.child.pid, SIGCONT));
		for (int i = 0; i < 2 * MESSAGES; i++) {
			struct ibv_wc wc = next_completion(&pair.ends[i / MESSAGES]);

			assert_int_equal(wc.status, IBV_WC_SUCCESS);
			assert_int_equal(wc.wr_id, offset_of(i / MESSAGES, i % MESSAGES));
		}
		pair_finish_child(&pair);
		ends_close(pair.ends);
	}
}

static void moving_qps_can_be_failed_and_destroyed(void **state)
{
	struct pair pair;

	pair_open(&pair, false);
	stop_child(&pair);
	post_messages(&pair, 0, 1);
	contend(pair.ends, 2, 2);
	for (int i = 0; i < 2; i++) {
		assert_false(ibv_modify_qp(pair.conns[i].qp,
					   &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
					   IBV_QP_STATE));
		assert_int_equal(next_completion(&pair.ends[i]).status, IBV_WC_WR_FLUSH_ERR);
		assert_false(ibv_destroy_qp(pair.conns[i].qp));
	}
	assert_false(kill(pair.child.pid, SIGCONT));
	pair_finish_child(&pair);
	ends_close(pair.ends);
}

/* Leaves each QP on a ring of its own lane, to its peer's own lane. */
static void pair_open_with_lanes(struct pair *pair)
{
	pair_open(pair, false);
	contend(pair->ends, 2, 2);
	for (int i = 0; i < 8; i++)
		succeed(&pair->conns[i % 2], IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
}

static void every_lane_hears_how_a_peer_ended(void **state)
{
	for (int killed = 0; killed < 2; killed++) {
		struct pair pair;

		pair_open_with_lanes(&pair);
		if (killed)
			child_kill(pair.child);
		else
			pair_finish_child(&pair);
		post_messages(&pair, 0, 1);
		for (int i = 0; i < 2; i++) {
			assert_int_equal(next_completion(&pair.ends[i]).status,
					 IBV_WC_RETRY_EXC_ERR);
			assert_non_null(strstr(anyverbs_qp_last_error(pair.conns[i].qp),
					       killed ? "died" : "closed the device"));
		}
		ends_close(pair.ends);
	}
}

static void a_fault_counts_the_requests_of_every_lane(void **state)
{
	struct pair pair;
	char command[128];

	pair_open_with_lanes(&pair);
	snprintf(command, sizeof(command), "\"$BUILD_DIR\"/bin/anyverbs fault %d request=6",
		 getpid());
	assert_false(system(command));
	for (int i = 1; i <= 6; i++) {
		post_work(&pair.conns[i % 2], IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
		assert_int_equal(next_completion(&pair.ends[i % 2]).status,
				 i < 6 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
	}
	succeed(&pair.conns[1], IBV_WR_SEND, 0, 8);
	pair_finish_child(&pair);
	ends_close(pair.ends);
}

static void close_inherited(int socket, void *argument)
{
	struct pair *pair = argument;
	struct ibv_wc wc;

	for (int i = 0; i < 2; i++)
		MUST(!ibv_poll_cq(pair->ends[i].cq, 1, &wc) && !ibv_destroy_qp(pair->conns[i].qp));
	end_close(&pair->ends[0]);
}

static void a_forked_child_disturbs_no_lane(void **state)
{
	struct pair pair;

	pair_open_with_lanes(&pair);
	child_finish(child_start(close_inherited, &pair));
	for (int i = 0; i < 2; i++)
		succeed(&pair.conns[i], IBV_WR_SEND, 0, 8);
	pair_finish_child(&pair);
	ends_close(pair.ends);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_thread_needs_one_lane),
		cmocka_unit_test(threads_that_share_queues_need_one_lane),
		cmocka_unit_test(lanes_can_be_turned_off),
		cmocka_unit_test(more_threads_than_lanes_share_them),
		cmocka_unit_test(requests_outlast_moves),
		cmocka_unit_test(moving_qps_can_be_failed_and_destroyed),
		cmocka_unit_test(every_lane_hears_how_a_peer_ended),
		cmocka_unit_test(a_fault_counts_the_requests_of_every_lane),
		cmocka_unit_test(a_forked_child_disturbs_no_lane),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
