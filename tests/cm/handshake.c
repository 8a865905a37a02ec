/* SPDX-License-Identifier: BSD-2-Clause */
/* The state machine by itself, on a simulated clock, over a link that loses and repeats. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "librdmacm/soft/handshake.h"

enum {
	CLIENT,
	SERVER
};

static struct side {
	struct peer peer; /* the other side, as this one knows it */
	struct connection connection;
	int events[RDMA_CM_EVENT_INTERNAL];
	int status;
} sides[2];

static struct packet {
	int to;
	uint8_t mad[MAD_SIZE];
} packets[4096];

static size_t in_flight;
static unsigned int sent[MAD_SIDR_REP + 1], loss_percent, seed, requests;
static uint64_t now;
static struct list timers = LIST_INIT(timers);

void timer_set(struct timer *timer, uint64_t delay_ms)
{
	timer_cancel(timer);
	timer->due_ms = now + delay_ms;
	list_append(&timers, &timer->node);
}

static bool chance(unsigned int percent)
{
	return (unsigned int)rand_r(&seed) % 100 < percent;
}

static void lossy_send(struct peer *peer, const uint8_t mad[MAD_SIZE], bool droppable)
{
	int copies = chance(loss_percent) ? 0 : 1 + chance(loss_percent);

	sent[mad[17]]++;
	while (copies--) {
		assert_true(in_flight < ARRAY_SIZE(packets));
		packets[in_flight].to = peer == &sides[CLIENT].peer ? SERVER : CLIENT;
		memcpy(packets[in_flight++].mad, mad, MAD_SIZE);
	}
}

static void lossy_release(struct peer *peer)
{
}

static const struct link_ops lossy = { .lossy = true,
				       .send = lossy_send,
				       .release = lossy_release };

bool handshake_mad_is_lost(void)
{
	return false;
}

bool handshake_port_is_down(const struct mad *request, bool passive)
{
	return false;
}

struct connection *handshake_new_request(const struct mad *request, uint32_t *rej_reason)
{
	*rej_reason = REJ_INVALID_SERVICE_ID;
	return requests++ ? NULL : &sides[SERVER].connection;
}

void handshake_report(struct connection *connection, enum rdma_cm_event_type type, int status,
		      const struct mad *message, const char *cause)
{
	struct side *side = container_of(connection, struct side, connection);

	side->events[type]++;
	side->status = status;
}

/* Delivers a message, out of order if there is loss, or else lets the next timer expire. */
static bool simulate_step(void)
{
	struct timer *timer, *soonest = NULL;

	if (in_flight) {
		size_t chosen = loss_percent ? rand_r(&seed) % in_flight : 0;
		struct packet packet = packets[chosen];

		memmove(&packets[chosen], &packets[chosen + 1],
			(--in_flight - chosen) * sizeof(packet));
		handshake_receive(&sides[packet.to].peer, packet.mad);
		return true;
	}
	list_for_each(timer, &timers, node)
		if (!soonest || timer->due_ms < soonest->due_ms)
			soonest = timer;
	if (soonest) {
		now = soonest->due_ms;
		timer_cancel(soonest);
		soonest->expired(soonest);
	}
	return soonest;
}

#define RUN_UNTIL(condition) \
	while (!(condition)) \
	assert_true(simulate_step())

static void simulate_until_idle(void)
{
	while (simulate_step())
		;
}

static void request(enum mad_kind kind, unsigned int loss, unsigned int first_seed)
{
	memset(sides, 0, sizeof(sides));
	memset(sent, 0, sizeof(sent));
	list_init(&timers);
	in_flight = now = requests = 0;
	loss_percent = loss;
	seed = first_seed;
	for (int i = 0; i < 2; i++) {
		sides[i].peer.link = &lossy;
		list_init(&sides[i].peer.connections);
		handshake_init(&sides[i].connection);
	}
	handshake_request(&sides[CLIENT].connection, &sides[CLIENT].peer,
			  &(struct mad){ .kind = kind, .qpn = 11, .ack_timeout = 17 });
}

static void reply(void)
{
	RUN_UNTIL(requests);
	assert_false(handshake_reply(&sides[SERVER].connection,
				     &(struct mad){ .kind = MAD_REP, .qpn = 22 }));
}

static void establish(void)
{
	reply();
	RUN_UNTIL(sides[CLIENT].events[RDMA_CM_EVENT_CONNECT_RESPONSE]);
	assert_false(handshake_confirm(&sides[CLIENT].connection));
	RUN_UNTIL(sides[SERVER].events[RDMA_CM_EVENT_ESTABLISHED]);
}

static int all_events(const struct side *side)
{
	int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(side->events); i++)
		count += side->events[i];
	return count;
}

static void each_event_comes_once_despite_loss(void **state)
{
	unsigned int repeated = 0;

	for (unsigned int round = 0; round < 2000; round++) {
		int first = round % 2;

		request(MAD_REQ, 20, round);
		establish();
		handshake_disconnect(&sides[first].connection);
		if (round % 4 < 2)
			RUN_UNTIL(sides[!first].events[RDMA_CM_EVENT_DISCONNECTED]);
		handshake_disconnect(&sides[!first].connection);
		for (int i = 0; i < 2; i++) {
			RUN_UNTIL(sides[i].events[RDMA_CM_EVENT_DISCONNECTED]);
			handshake_disconnect(&sides[i].connection);
		}
		simulate_until_idle();
		assert_int_equal(requests, 1);
		for (int i = 0; i < 2; i++) {
			assert_int_equal(sides[i].events[RDMA_CM_EVENT_TIMEWAIT_EXIT], 1);
			assert_int_equal(all_events(&sides[i]), 3);
		}
		repeated += sent[MAD_REQ] > 1 && sent[MAD_RTU] > 1;
	}
	assert_true(repeated > 0);
}

static void lost_answers_are_given_again(void **state)
{
	for (unsigned int round = 0; round < 1000; round++) {
		bool lookup = round % 2;

		request(lookup ? MAD_SIDR_REQ : MAD_REQ, 20, round);
		RUN_UNTIL(requests);
		assert_false(
			handshake_reject(&sides[SERVER].connection, REJ_CONSUMER_DEFINED, "x", 1));
		simulate_until_idle();
		assert_int_equal(requests, 1);
		assert_int_equal(all_events(&sides[CLIENT]), 1);
		assert_int_equal(sides[CLIENT].status, lookup ? SIDR_REJECT : REJ_CONSUMER_DEFINED);
	}
}

static void a_request_comes_once_though_its_id_goes(void **state)
{
	for (int lookup = 0; lookup < 2; lookup++) {
		request(lookup ? MAD_SIDR_REQ : MAD_REQ, 0, 0);
		RUN_UNTIL(requests);
		loss_percent = 100;
		assert_false(
			handshake_reject(&sides[SERVER].connection, REJ_CONSUMER_DEFINED, "x", 1));
		handshake_destroy(&sides[SERVER].connection);
		loss_percent = 0;
		handshake_repeat_request(&sides[CLIENT].connection);
		simulate_until_idle();
		assert_int_equal(requests, 1);
		assert_int_equal(sides[CLIENT].status, lookup ? SIDR_REJECT : REJ_CONSUMER_DEFINED);
		assert_true(list_empty(&sides[SERVER].peer.connections));
	}
}

static void silence_ends_in_a_timeout(void **state)
{
	request(MAD_REQ, 100, 0);
	simulate_until_idle();
	assert_int_equal(sent[MAD_REQ], 16);
	assert_in_range(now, 60000, 80000);
	assert_int_equal(sides[CLIENT].events[RDMA_CM_EVENT_UNREACHABLE], 1);
	assert_int_equal(sides[CLIENT].status, -ETIMEDOUT);

	request(MAD_REQ, 0, 0);
	loss_percent = 100;
	reply();
	simulate_until_idle();
	assert_int_equal(sent[MAD_REP], 16);
	assert_int_equal(sides[SERVER].events[RDMA_CM_EVENT_UNREACHABLE], 1);

	request(MAD_REQ, 0, 0);
	establish();
	handshake_disconnect(&sides[CLIENT].connection);
	RUN_UNTIL(sides[CLIENT].events[RDMA_CM_EVENT_DISCONNECTED]);
	assert_int_equal(sides[CLIENT].status, -ETIMEDOUT);
	assert_int_equal(sides[SERVER].events[RDMA_CM_EVENT_DISCONNECTED], 1);
}

static void a_slow_program_is_given_time(void **state)
{
	request(MAD_REQ, 0, 0);
	RUN_UNTIL(now > 600000);
	assert_true(sent[MAD_MRA] > 0);
	establish();
	assert_int_equal(all_events(&sides[CLIENT]), 1);
}

/* Whatever is said about a connection, in whatever order, its timers end and nothing crashes. */
static void nonsense_is_survived(void **state)
{
	for (unsigned int round = 0; round < 3000; round++) {
		request(round % 8 ? MAD_REQ : MAD_SIDR_REQ, 0, round);
		RUN_UNTIL(requests);
		for (int i = 0; i < 12; i++) {
			struct side *side = &sides[rand_r(&seed) % 2];
			struct mad message = { .kind = MAD_REQ + rand_r(&seed) % 9,
					       .local_comm_id = side->connection.remote_comm_id,
					       .remote_comm_id = side->connection.local_comm_id,
					       .qpn = 11 * (rand_r(&seed) % 3) };
			uint8_t bytes[MAD_SIZE];

			mad_encode(&message, bytes);
			while (chance(70))
				bytes[rand_r(&seed) % 96] = rand_r(&seed);
			handshake_receive(&side->peer, bytes);
			if (chance(30) && handshake_confirm(&side->connection) &&
			    handshake_reply(&side->connection, &(struct mad){ .kind = MAD_REP }))
				handshake_disconnect(&side->connection);
		}
		for (int steps = 0; simulate_step(); steps++)
			assert_true(steps < 1000);
		for (int i = 0; i < 2; i++) {
			assert_in_range(sides[i].events[RDMA_CM_EVENT_DISCONNECTED], 0, 1);
			handshake_destroy(&sides[i].connection);
		}
		for (int steps = 0; simulate_step(); steps++)
			assert_true(steps < 1000);
		for (int i = 0; i < 2; i++)
			assert_true(list_empty(&sides[i].peer.connections));
	}
}

/* What Linux 6.1 sent on rxe for "rping -c -a 192.0.2.1" from 192.0.2.2. The rest is zeros. */
static const char captured_request[] =
	"010702030000000000000002ac695be00010000000000000e05b69ac000000000000000001061c06"
	"505400fffe12345600000000000000000000300100000001000000a0d9aaaea7ffff57f0ffffffff"
	"00000000000000000000ffffc000020200000000000000000000ffffc0000201cd72300000400098"
	"00000000000000000000000000000000000000000000000000000000000000000000000000000000"
	"000000000040ed43000000000000000000000000c0000202000000000000000000000000c0000201";

static void a_request_has_the_kernels_layout(void **state)
{
	uint8_t theirs[MAD_SIZE] = { 0 }, ours[MAD_SIZE];
	union address source, destination;
	struct mad message;

	for (size_t i = 0; i < strlen(captured_request) / 2; i++)
		theirs[i] =
			strtoul((char[]){ captured_request[2 * i], captured_request[2 * i + 1], 0 },
				NULL, 16);
	assert_true(mad_decode(theirs, &message));
	assert_int_equal(message.kind, MAD_REQ);
	assert_int_equal(message.remote_cm_timeout, 20);
	assert_int_equal(message.cm_retries, 15);
	assert_int_equal(message.retry_count, 7);
	assert_int_equal(message.responder_resources, 1);
	assert_int_equal(message.mtu, IBV_MTU_4096);
	assert_int_equal(message.ack_timeout, 19);
	assert_true(mad_get_addresses(&message, &source, &destination));
	assert_string_equal(address_text(&destination).text, "192.0.2.1:7174");
	assert_int_equal(message.flow_label, (address_port(&source) * 31 + 7174) & 0xfffff);

	memset(message.private_data, 0, sizeof(message.private_data));
	mad_set_addresses(&message, RDMA_PS_TCP, &source, &destination);
	mad_encode(&message, ours);
	assert_memory_equal(ours, theirs, MAD_SIZE);
}

static void a_wait_comes_before_the_retries(void **state)
{
	request(MAD_REQ, 100, 1);
	sides[CLIENT].peer.wait_ms = 600000;
	RUN_UNTIL(sides[CLIENT].events[RDMA_CM_EVENT_UNREACHABLE]);
	assert_in_range(now, 660000, 680000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_wait_comes_before_the_retries),
		cmocka_unit_test(each_event_comes_once_despite_loss),
		cmocka_unit_test(lost_answers_are_given_again),
		cmocka_unit_test(a_request_comes_once_though_its_id_goes),
		cmocka_unit_test(silence_ends_in_a_timeout),
		cmocka_unit_test(a_slow_program_is_given_time),
		cmocka_unit_test(nonsense_is_survived),
		cmocka_unit_test(a_request_has_the_kernels_layout),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
