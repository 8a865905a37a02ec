// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <infiniband/provider.h>

#include "providers/soft/abi/suppressions.h"
#include "providers/soft/check/findings.h"
#include "providers/soft/check/stacks.h"
#include "providers/soft/os/setting.h"
#include "util/quiet_write.h"
#include "util/text_hash.h"

/* Set by the first context that is checked, whose opening excludes fork() and other openings. */
static struct check_record *record;
static struct suppressions *suppressions;
static bool has_launcher;
static uint64_t random_seed;
static bool has_random_seed;
static _Atomic uint64_t latest_seed;

/* A child counts its own findings. */
static void forget_parents(void)
{
	if (record && !has_launcher)
		madvise(record, sizeof(*record), MADV_DONTNEED);
}

/* Not while a context opens: before glibc 2.36 this waits for a fork(), which waits for that. */
static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parents);
}

static int open_record(void)
{
	const char *name = secure_getenv(CHECK_RECORD_VARIABLE) ?: "";
	void *own;

	record = check_record_attach(name);
	has_launcher = record;
	if (record)
		return 0;
	own = mmap(NULL, sizeof(*record), PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (own == MAP_FAILED)
		return anyverbs_fail(ENOMEM, "there is no memory for the checker's findings");
	record = own;
	if (*name)
		anyverbs_log_unasked(
			"--check cannot count this process's findings: its launcher has "
			"ended, or is of another IPC namespace, user or release");
	return 0;
}

static int start(void)
{
	const char *path = secure_getenv(CHECK_SUPPRESS_VARIABLE) ?: "";
	struct anyverbs_text problem;
	int error;

	if (*path && !suppressions) {
		suppressions = suppressions_read(path, &problem);
		if (!suppressions)
			return anyverbs_fail(EINVAL, CHECK_SUPPRESS_VARIABLE ": %s", problem.text);
	}
	error = open_record();
	if (!error)
		stacks_load();
	return error;
}

static int read_seed(uint64_t *seed)
{
	const char *text = secure_getenv(CHECK_SEED_VARIABLE) ?: "";

	if (!check_parse_seed(text[strspn(text, " \t\r\n")] ? text : "1", seed))
		return anyverbs_fail(
			EINVAL, CHECK_SEED_VARIABLE " is \"%.40s\", but must be " CHECK_SEED_VALID,
			text);
	/* One seed must repeat the run, so all contexts have the same. */
	if (strcasestr(text, "random")) {
		if (!has_random_seed)
			random_seed = *seed;
		has_random_seed = true;
		*seed = random_seed;
	}
	return 0;
}

int findings_open(struct check_setting *setting)
{
	int choice =
		setting_choice(CHECK_VARIABLE, (const char *[]){ "off", "on", "shuffle", NULL },
			       "on, off or shuffle");
	bool first = !record;
	uint64_t seed = 0;
	int error;

	*setting = (struct check_setting){ .on = false };
	if (choice <= 0)
		return choice;
	error = read_seed(&seed) ?: (first ? start() : 0);
	if (error)
		return error;
	*setting = (struct check_setting){ .on = true, .shuffle = choice == 2, .seed = seed };
	record->contexts++;
	if ((atomic_exchange(&latest_seed, seed) != seed || first) && !has_launcher)
		anyverbs_log_unasked("checking, with seed %" PRIu64, seed);
	return 0;
}

/* Text for one write, so that threads and processes do not mix their lines. */
struct output {
	FILE *stream;
	char *text;
	size_t size;
	char prefix[32];
};

static bool output_begin(struct output *output)
{
	snprintf(output->prefix, sizeof(output->prefix), "anyverbs[%d]", getpid());
	output->stream = open_memstream(&output->text, &output->size);
	return output->stream;
}

static void output_end(struct output *output)
{
	size_t done = 0;

	if (fclose(output->stream))
		output->size = 0;
	while (done < output->size) {
		const struct iovec rest = { output->text + done, output->size - done };
		ssize_t written = anyverbs_write_quietly(STDERR_FILENO, &rest, 1);

		if (written < 0)
			break;
		done += written;
	}
	free(output->text);
}

static void state_facts(struct finding_facts *facts, const struct finding *finding)
{
	facts->rule = finding->rule;
	facts->pid = getpid();
	facts->qp_num = finding->qp_num;
	facts->has_wr_id = finding->has_wr_id;
	facts->wr_id = finding->wr_id;
	facts->address = finding->address;
	facts->length = finding->length;
	facts->seed = latest_seed;
	snprintf(facts->program, sizeof(facts->program), "%s", program_invocation_short_name);
}

/* The facts go first, since the process may be killed in the time that symbols take. */
static void show(struct recorded_finding *recorded, const struct finding *finding,
		 const struct finding_facts *facts)
{
	static struct recorded_stacks none; /* as a constant, it would take room in the file */
	struct recorded_stacks *stacks;
	struct output output;

	recorded->facts = *facts;
	/* Releases them; pairs with the load in check_record_next(). */
	recorded->state = RECORDED_STATED;
	stacks = calloc(1, sizeof(*stacks));
	if (suppressions && suppressions_match(suppressions, finding->rule, &none)) {
		recorded->state = RECORDED_SUPPRESSED;
	} else if (stacks) {
		stacks_describe(finding, stacks);
		if (suppressions && suppressions_match(suppressions, finding->rule, stacks))
			recorded->state = RECORDED_SUPPRESSED;
		else
			check_record_add_stacks(record, recorded, stacks);
	}
	if (recorded->state == RECORDED_STATED && output_begin(&output)) {
		check_print_finding(output.stream, output.prefix, facts, stacks ?: &none);
		output_end(&output);
	}
	free(stacks);
}

void finding_raise(const struct finding *finding, const char *format, ...)
{
	uint64_t key = hash_number(0, finding->rule);
	int saved_errno = errno, cancel_state;
	struct recorded_finding *recorded;
	struct finding_facts facts;
	va_list arguments;

	for (int i = 0; i < FINDING_STACKS; i++)
		if (finding->stacks[i].backtrace)
			key = hash_number(key, finding->stacks[i].backtrace->hash);
	recorded = check_record_count(record, key, 1);
	if (!recorded)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	memset(&facts, 0, sizeof(facts));
	va_start(arguments, format);
	vsnprintf(facts.message, sizeof(facts.message), format, arguments);
	va_end(arguments);
	state_facts(&facts, finding);
	show(recorded, finding, &facts);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

/* The lowest priority that a program may use, so it follows our other destructors. */
static __attribute__((destructor(101))) void findings_exit(void)
{
	struct output output;

	if (!record || has_launcher || !record->findings_used || !output_begin(&output))
		return;
	check_print_summary(output.stream, output.prefix, record, latest_seed);
	output_end(&output);
}
