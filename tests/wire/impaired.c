// SPDX-License-Identifier: BSD-2-Clause
/* Across the relay, which loses, repeats, delays, corrupts or forges packets. */
#include <endian.h>
#include <signal.h>

#include <infiniband/anyverbs.h>

#include "tests/conformance/harness/suite.h"

#define PAIRS 16
#define BLOCK (256 << 10)
#define ADDS 8
/* Each round, every pair sends, writes and reads a block. */
#define ROUNDS ((1 << 30) / (3 * PAIRS * BLOCK) + 1)

struct pair {
	struct qp a, b;
	struct buffer source, inbox, target, back, originals;
};

static uint64_t word_of(uint64_t seed, size_t index)
{
	return (seed << 32 | index) * 0x9e3779b97f4a7c15;
}

static void stamp(struct buffer buffer, uint64_t seed)
{
	for (size_t i = 0; i < buffer.length / 8; i++)
		memcpy(buffer.data + 8 * i, &(uint64_t){ word_of(seed, i) }, 8);
}

static REMOTE(bool, is_stamped, struct buffer, buffer, uint64_t, seed)
{
	for (size_t i = 0; i < buffer.length / 8; i++)
		if (memcmp(buffer.data + 8 * i, &(uint64_t){ word_of(seed, i) }, 8) != 0)
			return false;
	return true;
}

static void start_round(const struct pair *pair, uint32_t seed, struct buffer counter)
{
	stamp(pair->source, seed);
	post_recv(&pair->b, 1, pair->inbox);
	post_recv(&pair->b, 2, slice(pair->inbox, 0, 0));
	post(&pair->a, with_immediate(send_of(1, pair->source), seed));
	post(&pair->a, with_immediate(write_of(2, pair->source, pair->target), ~seed));
	post(&pair->a, read_of(3, pair->back, pair->target));
	for (int i = 0; i < ADDS; i++)
		post(&pair->a, add_of(4 + i, slice(pair->originals, 8 * i, 8), counter, 1));
}

static void finish_round(const struct pair *pair, uint32_t seed, bool *seen)
{
	for (int id = 1; id < 4 + ADDS; id++)
		sent(&pair->a, id);
	EQUAL(be32toh(received(&pair->b, 1).imm_data), seed);
	EQUAL(be32toh(received(&pair->b, 2).imm_data), ~seed);
	MUST(is_stamped(far, pair->inbox, seed));
	MUST(is_stamped(far, pair->target, seed));
	MUST(is_stamped(near, pair->back, seed));
	for (int i = 0; i < ADDS; i++) {
		uint64_t original = word_at(slice(pair->originals, 8 * i, 8));

		MUST(original < ROUNDS * PAIRS * ADDS && !seen[original]);
		seen[original] = true;
	}
}

/* A message that arrived twice would take the next one's receive, and show its own seed there. */
TEST(a_gibibyte_arrives_once_and_in_order, RC)
{
	static bool seen[ROUNDS * PAIRS * ADDS];
	struct buffer counter = word_new(far, 0);
	struct pair pairs[PAIRS];

	for (struct pair *pair = pairs; pair < pairs + PAIRS; pair++) {
		connect_pair(&pair->a, &pair->b);
		pair->source = buffer_new(near, BLOCK);
		pair->back = buffer_new(near, BLOCK);
		pair->inbox = buffer_new(far, BLOCK);
		pair->target = buffer_new(far, BLOCK);
		pair->originals = buffer_new(near, 8 * ADDS);
	}
	for (int turn = 0; turn < (ROUNDS + 1) * PAIRS; turn++) {
		if (turn >= PAIRS)
			finish_round(&pairs[turn % PAIRS], turn - PAIRS, seen);
		if (turn < ROUNDS * PAIRS)
			start_round(&pairs[turn % PAIRS], turn, counter);
	}
	EQUAL(word_at(counter), ROUNDS * PAIRS * ADDS);
}

TEST(a_partition_ends_in_retries_exceeded, RC)
{
	const char *pid = getenv("RELAY_PID");
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);
	struct qp a, b;

	plan.timeout = 16;
	connect_pair(&a, &b);
	succeed(&a, write_of(1, source, target));
	OK(kill(strtol(MUST(pid), NULL, 10), SIGSTOP));
	AWAIT(!system("grep -q '^State:.T' /proc/$RELAY_PID/status"));
	perform(&a, write_of(2, source, target), IBV_WC_RETRY_EXC_ERR);
	OK(kill(strtol(pid, NULL, 10), SIGCONT));
	MUST(strstr(anyverbs_qp_last_error(a.ibv), "198.51.100.2 did not answer 8 attempts"));
	MUST(strstr(anyverbs_qp_last_error(a.ibv), "UDP port 4791"));
}

/* Any outcome will do, if each request gets one, and no byte outside the buffers changes. */
TEST(forged_packets_stay_within_bounds, RC | UC)
{
	struct buffer local = buffer_filled(near, 3000, 1), remote = buffer_new(far, 3000);
	struct buffer result = word_new(near, 0), word = word_new(far, 0);
	struct work works[] = { send_of(0, local), write_of(1, local, remote),
				with_immediate(write_of(2, local, remote), 7),
				read_of(3, local, remote), add_of(4, result, word, 1) };
	int count = transport == RC ? ARRAY_SIZE(works) : 3;

	plan.mtu = IBV_MTU_512;
	plan.timeout = 14;
	plan.retry_count = plan.rnr_retry = 0;
	for (int round = 0; round < 60; round++) {
		struct qp a, b;

		connect_pair(&a, &b);
		post_recv(&b, 1, remote);
		post_recv(&b, 2, remote);
		OK(try_post_all(&a, works, count));
		for (int id = 0; id < count; id++)
			EQUAL(next_completion(near, a.send_cq).wr_id, id);
	}
}
