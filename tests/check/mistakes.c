// SPDX-License-Identifier: BSD-2-Clause
/*
 * mistakes LOG SEEDS PATTERN [NETWORK_NAMESPACE] 2>>LOG
 *
 * Makes each mistake that PATTERN matches, which must get its finding and no other. Then runs each
 * one's correct twin under SEEDS seeds, in silence. The responder may be in another namespace.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <sched.h>

#include "tests/check/side.h"

static const struct mistake *const tables[] = { memory_mistakes, queue_mistakes };
static const char *pattern;
static char **arguments;
static FILE *log_file;

#define for_each_mistake(mistake)                                             \
	for (size_t table = 0; table < ARRAY_SIZE(tables); table++)           \
		for ((mistake) = tables[table]; (mistake)->name; (mistake)++) \
			if (!fnmatch(pattern, (mistake)->name, 0))

static void open_device(struct side *side, const char *check, int seed)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", seed);
	setenv("ANYVERBS_CHECK", check, 1);
	setenv("ANYVERBS_CHECK_SEED", text, 1);
	end_open(&side->end, MEMORY_BYTES, false);
}

/* Whether either side has reported @rule since the last call. Any other finding is a failure. */
static bool was_reported(const char *rule)
{
	bool reported = false;
	char line[1024];

	clearerr(log_file);
	while (fgets(line, sizeof(line), log_file)) {
		const char *finding = strstr(line, "ERROR: ");

		MUST(!finding || (rule && !strncmp(finding + 7, rule, strlen(rule))));
		reported |= !!finding;
	}
	return reported;
}

/* Returns whether the mistake has shown, on either side. */
static bool run_once(struct side *side, const struct mistake *mistake, unsigned int style)
{
	const char *rule = side->wrong ? mistake->rule : NULL;
	bool harmed, shown, theirs;

	side->extended = style & 1;
	side->unsignalled = style & 2;
	side->sges = style & 4 ? 3 : 1;
	memset(side->end.memory, side->requests ? 'q' : 'r', (size_t)4 * MESSAGE);
	harmed = mistake->run(side);
	side_meet(side);
	side_disconnect(side);
	side_meet(side);
	theirs = shown = rule ? was_reported(rule) : was_reported(NULL) || harmed;
	side_swap(side, &theirs, sizeof(theirs));
	return shown || theirs;
}

/* Findings with equal stacks are shown once, so each style gets its own depth. */
// NOLINTNEXTLINE(misc-no-recursion)
static NOINLINE bool run_at_depth(struct side *side, const struct mistake *mistake,
				  unsigned int style, unsigned int depth)
{
	volatile bool shown = depth ? run_at_depth(side, mistake, style, depth - 1)
				    : run_once(side, mistake, style);

	return shown;
}

/* A process that is preempted between two steps of a mistake may get away with it, as on a card. */
static void make_mistake(struct side *side, const struct mistake *mistake)
{
	for (unsigned int style = 0; style < (mistake->kind == EVERY_STYLE ? STYLES : 1); style++) {
		double deadline = 0;

		if (side->requests)
			fprintf(stderr, "%s, wrong, in style %u\n", mistake->name, style);
		while (!run_at_depth(side, mistake, style, style))
			be_patient(&deadline);
	}
}

static void make_mistakes(struct side *side, bool shuffled)
{
	const struct mistake *mistake;

	side->wrong = true;
	open_device(side, shuffled ? "shuffle" : "on", 1);
	for_each_mistake(mistake)
	{
		if (shuffled ? mistake->kind == SHUFFLED : mistake->kind <= ONE_STYLE)
			make_mistake(side, mistake);
	}
	end_close(&side->end);
}

static void run_twins(struct side *side, int seed)
{
	bool shuffled = seed % 5 == 0;
	const struct mistake *mistake;

	side->wrong = false;
	open_device(side, shuffled ? "shuffle" : "on", seed);
	for_each_mistake(mistake)
	{
		if (mistake->kind == SLOW_CORRECT ? seed > 1
						  : shuffled && mistake->kind == SHUFFLED)
			continue;
		if (side->requests)
			fprintf(stderr, "%s, correct\n", mistake->name);
		MUST(!run_once(side, mistake, seed % STYLES));
	}
	end_close(&side->end);
}

/* What is held at exit() must still leave, and open objects are no finding. */
static void exit_with_work_held(struct side *side)
{
	open_device(side, "on", 1);
	side->extended = false;
	side->unsignalled = true;
	side_connect(side, (struct wishes){ 0 });
	if (side->requests) {
		receive(side, side->end.mr, 0);
		receive(side, side->end.mr, 0);
		side_meet(side);
		MUST(!await(side).status);
		MUST(!await(side).status);
		return;
	}
	side_meet(side);
	post(side, (struct work){ .opcode = IBV_WR_SEND, .length = 100 });
	MUST(drain(side));
	post(side, (struct work){ .opcode = IBV_WR_SEND, .length = 100 });
	exit(0);
}

static void run_side(int socket, bool requests)
{
	struct side side = { .socket = socket, .requests = requests };
	long seeds = strtol(arguments[2], NULL, 10);

	log_file = MUST(fopen(arguments[1], "re"));
	make_mistakes(&side, false);
	make_mistakes(&side, true);
	for (int seed = 1; seed <= seeds; seed++)
		run_twins(&side, seed);
	exit_with_work_held(&side);
}

static void respond(int socket, void *namespace)
{
	MUST(!namespace || !setns(open(namespace, O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
	run_side(socket, false);
}

int main(int argc, char **argv)
{
	struct child responder;

	MUST(argc >= 4);
	arguments = argv;
	pattern = argv[3];
	responder = child_start(respond, argv[4]);
	run_side(responder.socket, true);
	child_finish(responder);
	return was_reported(NULL);
}
