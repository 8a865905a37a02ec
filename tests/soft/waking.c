// SPDX-License-Identifier: BSD-2-Clause
/* A peer signals the program's channel itself, and no event is lost or added by that. */
#include <fcntl.h>
#include <pthread.h>

#include "tests/soft/sides.h"
#include "util/channel_wake.h"

static bool peer_has_signalled(const struct side *side)
{
	unsigned long long count = 0;
	char path[64], line[128];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", side->channel->fd);
	file = MUST(fopen(path, "re"));
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, "eventfd-count:", 14))
			count = strtoull(line + 14, NULL, 16);
	fclose(file);
	return count >= PEER_SIGNAL;
}

static void take_the_only_event(const struct side *side)
{
	MUST(is_readable(side, PATIENCE) && !get_event(side) && !is_readable(side, 0));
}

/* Returns with near's event unread. Until the peer has the channel, its service thread is woken. */
static void have_the_sender_signal(void)
{
	bool signalled = false;

	UNTIL(signalled)
	{
		arm(&near);
		send_from_far();
		signalled = peer_has_signalled(&near);
		if (signalled)
			break;
		take_the_only_event(&near);
		finish_message(&far, &near);
	}
}

static void a_sender_wakes_the_program_itself(void **state)
{
	struct ibv_wc wc;

	for (int i = 0; i < 20; i++) {
		MUST(!fcntl(near.channel->fd, F_SETFL, i % 2 ? O_NONBLOCK : 0));
		have_the_sender_signal();
		take_the_only_event(&near);
		assert_int_equal(ibv_poll_cq(near.end.cq, 1, &wc), 1);
		post_receive(&near.conn, 0, 8);
		expect_completion(&far, IBV_WC_SEND);
	}
}

static void a_responder_wakes_the_program_itself(void **state)
{
	bool signalled = false;

	arm(&far);
	UNTIL(signalled)
	{
		arm(&near);
		send_from(&near.conn);
		take_the_only_event(&far);
		expect_completion(&far, IBV_WC_RECV);
		arm(&far);
		MUST(is_readable(&near, PATIENCE));
		signalled = peer_has_signalled(&near);
		take_the_only_event(&near);
		expect_completion(&near, IBV_WC_SEND);
	}
}

static void a_program_that_does_not_wake_still_acknowledges(void **state)
{
	have_the_sender_signal();
	/* Asleep, the sender rings no doorbell of its own accord. */
	UNTIL(ibv_poll_cq(far.end.cq, 1, &(struct ibv_wc){ 0 }))
	usleep(10000);
	take_the_only_event(&near);
}

static void a_signal_goes_with_its_cq(void **state)
{
	have_the_sender_signal();
	MUST(!ibv_destroy_qp(near.conn.qp) && !ibv_destroy_cq(near.end.cq));
	assert_false(is_readable(&near, 0));
}

static void arm_for_a_signal(void)
{
	have_the_sender_signal();
	take_the_only_event(&near);
	finish_message(&far, &near);
	arm(&near);
}

static void a_send_that_completes_nothing_wakes_nobody(void **state)
{
	arm_for_a_signal();
	MUST(!ibv_modify_qp(near.conn.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
			    IBV_QP_STATE));
	send_from_far();
	assert_false(is_readable(&near, 0));

	reopen_sides();
	arm_for_a_signal();
	for (int i = 0; i < DEPTH; i++) {
		send_from_far();
		take_the_only_event(&near);
		MUST(!next_completion(&near.end).status);
		expect_completion(&far, IBV_WC_SEND);
		arm(&near);
	}
	send_from_far();
	assert_false(is_readable(&near, 0));
}

/* As if the peer had been stopped between its claim and its signal. */
static void a_signal_that_comes_much_too_late_is_dropped(void **state)
{
	const uint64_t signal = PEER_SIGNAL;

	MUST(!fcntl(near.channel->fd, F_SETFL, O_NONBLOCK));
	arm(&near);
	anyverbs_channel_signalled(near.channel);
	send_from_far();
	take_the_only_event(&near);
	finish_message(&far, &near);
	MUST(write(near.channel->fd, &signal, sizeof(signal)) == sizeof(signal));
	assert_int_equal(get_event(&near), EAGAIN);
	assert_false(is_readable(&near, 0));
	have_the_sender_signal();
	take_the_only_event(&near);
}

#define CLIENTS 2
#define REQUESTS 500

static void *make_requests(void *argument)
{
	struct side *client = argument;
	struct ibv_wc wc;

	for (int i = 0; i < REQUESTS; i++) {
		post_receive(&client->conn, 0, 8);
		send_from(&client->conn);
		for (int completions = 0; completions < 2;) {
			MUST(!get_event(client));
			arm(client);
			for (; ibv_poll_cq(client->end.cq, 1, &wc); completions++)
				MUST(!wc.status);
		}
	}
	return NULL;
}

/* Each readable descriptor has an event, each arming at most one, and none is lost. */
static void senders_race_to_wake_one_server(void **state)
{
	struct connection served[CLIENTS];
	struct side clients[CLIENTS];
	pthread_t threads[CLIENTS];
	struct ibv_wc wc;

	MUST(!fcntl(near.channel->fd, F_SETFL, O_NONBLOCK));
	arm(&near);
	for (int i = 0; i < CLIENTS; i++) {
		open_side(&clients[i]);
		served[i] = (struct connection){ .end = &near.end,
						 .qp = qp_make(&near.end, IBV_QPT_RC, DEPTH) };
		connect_pair(&served[i], &clients[i].conn);
		post_receive(&served[i], i, 8);
		post_receive(&served[i], i, 8);
		arm(&clients[i]);
		MUST(!pthread_create(&threads[i], NULL, make_requests, &clients[i]));
	}
	for (int completions = 0; completions < 2 * CLIENTS * REQUESTS;) {
		take_the_only_event(&near);
		arm(&near);
		for (; ibv_poll_cq(near.end.cq, 1, &wc); completions++) {
			MUST(!wc.status);
			if (wc.opcode != IBV_WC_RECV)
				continue;
			post_receive(&served[wc.wr_id], wc.wr_id, 8);
			post_work(&served[wc.wr_id], IBV_WR_SEND, 16, 8);
		}
	}
	for (int i = 0; i < CLIENTS; i++) {
		MUST(!pthread_join(threads[i], NULL));
		end_close(&clients[i].end);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(a_sender_wakes_the_program_itself),
		TEST(a_responder_wakes_the_program_itself),
		TEST(a_program_that_does_not_wake_still_acknowledges),
		TEST(a_signal_goes_with_its_cq),
		TEST(a_send_that_completes_nothing_wakes_nobody),
		TEST(a_signal_that_comes_much_too_late_is_dropped),
		TEST(senders_race_to_wake_one_server),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
