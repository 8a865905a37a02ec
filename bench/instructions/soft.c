// SPDX-License-Identifier: BSD-2-Clause
/*
 * Moves messages between two contexts of soft0 in one thread, for callgrind to count. Each dump is
 * labelled "WAY SIDE UNIT MESSAGES", and holds the calls of the sender or of the receiver alone.
 * Before a dump of lines the simulated cache is emptied, so that each line used is one miss.
 */
#include <stdio.h>
#include <valgrind/callgrind.h>

#include "bench/soft/way.h"

#define DUMPS 5
/* A lane's lock needs a streak of calls before it is biased again. */
#define WARM_UP 1024

static struct side sender, receiver;
static struct ibv_send_wr list[LIST];

struct round {
	int messages;
	bool as_list;
	const struct side *counted; /* or NULL */
};

#define ON_SIDE(side, round, statement)           \
	do {                                      \
		if ((round).counted == &(side))   \
			CALLGRIND_TOGGLE_COLLECT; \
		statement;                        \
		if ((round).counted == &(side))   \
			CALLGRIND_TOGGLE_COLLECT; \
	} while (0)

static void post_sends(struct round round)
{
	struct ibv_send_wr *bad;

	if (round.as_list)
		MUST(!ibv_post_send(sender.qp, list, &bad));
	else
		for (int i = 0; i < round.messages; i++)
			side_post_send(&sender);
}

static void take_all(struct ibv_cq *cq, int count)
{
	while (count)
		count -= take_successes(cq, min(count, LIST / 2));
}

static void receive_all(int count)
{
	take_all(receiver.end.cq, count);
	while (count--)
		side_post_receive(&receiver);
}

static void run(struct round round)
{
	ON_SIDE(sender, round, post_sends(round));
	ON_SIDE(receiver, round, receive_all(round.messages));
	ON_SIDE(sender, round, take_all(sender.send_cq, round.as_list ? 1 : round.messages));
}

static void empty_the_cache(void)
{
	static volatile char other[128 << 10];

	for (size_t i = 0; i < sizeof(other); i += CACHE_LINE)
		other[i]++;
}

static void dump(const char *name, const char *unit, struct round round)
{
	char label[64];

	snprintf(label, sizeof(label), "%s %s %s %d", name,
		 round.counted == &sender ? "sender" : "receiver", unit, round.messages);
	for (int i = 0; i < DUMPS; i++) {
		for (int sent = 0; sent < WARM_UP; sent += LIST)
			run((struct round){ LIST, round.as_list, NULL });
		if (!strcmp(unit, "lines"))
			empty_the_cache();
		run(round);
		CALLGRIND_DUMP_STATS_AT(label);
	}
}

static void count(const char *name, enum way way, bool as_list)
{
	struct qp_address from = side_open(&sender, way), to = side_open(&receiver, way);
	const struct side *const sides[] = { &sender, &receiver };

	side_connect(&sender, to);
	side_connect(&receiver, from);
	for (int i = 0; i < LIST; i++) {
		list[i] = sender.send;
		list[i].next = i == LIST - 1 ? NULL : &list[i + 1];
		list[i].send_flags = i == LIST - 1 ? IBV_SEND_SIGNALED : 0;
	}
	for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
		dump(name, "instructions", (struct round){ LIST, as_list, sides[i] });
		dump(name, "lines", (struct round){ as_list ? LIST : 1, as_list, sides[i] });
	}
	end_close(&sender.end);
	end_close(&receiver.end);
}

int main(void)
{
	for (int way = 0; way < WAYS; way++)
		count(way_names[way], way, false);
	count("list", WAY_SEND, true);
	return 0;
}
