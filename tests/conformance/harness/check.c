// SPDX-License-Identifier: BSD-2-Clause
/* Runs one test under cmocka, and reports why it failed or skipped. */
#include <dlfcn.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <time.h>

#include <cmocka.h>

#include "runner.h"

#define QUIET_US 30000
#define SPINS_BEFORE_SLEEP 50

_Thread_local unsigned int transport;

static struct run *current;
static _Thread_local bool in_cmocka;
static _Thread_local const char *test_file, *helper_file;
static _Thread_local int test_line, helper_line;
static _Thread_local char current_case[200];
static char stale_reason[512];

void mark_line(const char *file, int line)
{
	if (strstr(file, "/harness/")) {
		helper_file = file;
		helper_line = line;
	} else {
		test_file = file;
		test_line = line;
		helper_file = NULL;
	}
}

void note(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(current_case, sizeof(current_case), format, arguments);
	va_end(arguments);
}

static PRINTF(1, 0) void report(const char *format, va_list arguments)
{
	if (in_agent)
		fputs("far end: ", stderr);
	else if (test_file)
		fprintf(stderr, "%s:%d: ", basename(test_file), test_line);
	if (*current_case)
		fprintf(stderr, "[%s] ", current_case);
	vfprintf(stderr, format, arguments);
	if (helper_file)
		fprintf(stderr, " (last check: %s:%d)", basename(helper_file), helper_line);
	fputc('\n', stderr);
}

void complain(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report(format, arguments);
	va_end(arguments);
	if (!current)
		_exit(1);
	current->inexact = true;
}

void give_up(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report(format, arguments);
	va_end(arguments);
	if (in_cmocka && !in_agent)
		fail();
	_exit(1);
}

void need(const char *capability, bool present)
{
	if (present)
		return;
	if (!current)
		give_up("the device lacks %s", capability);
	snprintf(current->lacking, sizeof(current->lacking), "%s", capability);
	skip();
}

void *optional_function(const char *name)
{
	return dlsym(RTLD_DEFAULT, name);
}

static const char *(*last_error)(void);

__attribute__((constructor)) static void find_last_error(void)
{
	const char *driver = getenv("ANYVERBS_DRIVER");

	/* Beneath anyverbs, the system's providers are held to what they do without it. */
	if (!driver || strcmp(driver, "system") != 0)
		last_error = (const char *(*)(void))optional_function("anyverbs_last_error");
}

bool library_is_ours(void)
{
	return last_error;
}

static const char *reason(void)
{
	const char *text = last_error ? last_error() : NULL;

	return text ? text : "";
}

void check_equal(const char *text, uint64_t value, uint64_t expected)
{
	if (value != expected)
		give_up("%s is %lld (%#llx), not %lld (%#llx)", text, (long long)value,
			(unsigned long long)value, (long long)expected,
			(unsigned long long)expected);
}

void give_up_at(const char *file, int line, const char *text)
{
	mark_line(file, line);
	give_up("not true: %s (errno: %s; last error: %s)", text, strerror(errno), reason());
}

void give_up_on(const char *call, int error)
{
	give_up("%s failed: %s. %s", call, strerror(error), reason());
}

void check_success(const char *text, long result)
{
	if (result)
		give_up_on(text, result > 0 ? result : errno);
}

/* Provokes an unrelated failure, so that an earlier reason cannot pass for the next one. */
void forget_reason(void)
{
	union ibv_gid gid;

	if (library_is_ours()) {
		ibv_query_gid(near->context, 199, 0, &gid);
		snprintf(stale_reason, sizeof(stale_reason), "%s", reason());
	}
	errno = 0;
}

static bool holds_any(const char *text, const char *words)
{
	char copy[200], *rest = copy;

	snprintf(copy, sizeof(copy), "%s", words);
	while (rest)
		if (strcasestr(text, strsep(&rest, "|")))
			return true;
	return false;
}

void check_refusal(const char *text, int error, int expected, const char *words)
{
	int errno_left = errno;

	if (error <= 0)
		give_up("%s was not refused with an error number: got %d", text, error);
	if (expected != ANY_ERROR && error != expected)
		give_up("%s failed with %s, not %s. %s", text, strerrorname_np(error),
			strerrorname_np(expected), reason());
	if (!library_is_ours())
		return;
	if (errno_left != error)
		give_up("%s returned %d, but left errno at %d", text, error, errno_left);
	if (!strcmp(reason(), stale_reason))
		give_up("%s failed with %s and left no reason", text, strerrorname_np(error));
	if (!holds_any(reason(), words))
		give_up("%s: the reason \"%s\" names none of %s", text, reason(), words);
}

int number_in(const char *text, int lowest, int highest)
{
	char *end;
	long value = strtol(text, &end, 10);

	if (end == text || *end || value < lowest || value > highest) {
		fprintf(stderr, "%s is not a number from %d to %d\n", text, lowest, highest);
		exit(2);
	}
	return value;
}

uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

uint64_t deadline(void)
{
	return now_us() + options.patience_ms * UINT64_C(1000);
}

uint64_t quiet_deadline(void)
{
	return now_us() + QUIET_US;
}

bool keep_waiting(uint64_t until)
{
	static _Thread_local uint64_t last_until;
	static _Thread_local int spins;

	spins = until == last_until ? spins + 1 : 0;
	last_until = until;
	/* Read the clock first: the caller looks once more after a long sleep. */
	if (now_us() >= until)
		return false;
	if (spins > SPINS_BEFORE_SLEEP)
		usleep(min(spins, 1000));
	return true;
}

static void run_body(void **state)
{
	unsigned int flags = current->test->flags;

	in_cmocka = true;
	end_open(near);
	if (transport)
		end_open(far);
	need("ib-transport", !(flags & IB) || !is_iwarp());
	need("atomics", !(flags & ATOMICS) || near->device.atomic_cap != IBV_ATOMIC_NONE);
	need("srq", !(flags & SRQ) || near->device.max_srq);
	plan_reset();
	need_transport();
	current->test->body();
	note("tearing down");
	end_close(far);
	end_close(near);
}

int run_in_cmocka(struct run *run)
{
	const struct CMUnitTest tests[] = { { .name = run->name, .test_func = run_body } };
	char stack[STACK_MEMORY];
	int failures;

	current = run;
	transport = run->transport;
	if (transport && options.far_mode == FAR_PROCESS)
		agent_start(far, 1);
	memory_use_stack(stack);
	failures = cmocka_run_group_tests_name("conformance", tests, NULL, NULL);
	memory_use_stack(NULL);
	return failures;
}
