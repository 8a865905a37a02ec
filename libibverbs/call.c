/* SPDX-License-Identifier: BSD-2-Clause */
/* Reasons: recorded wherever a failure is found, and published when its verb returns. */
#include <inttypes.h>
#include <stdio.h>

#include "libibverbs/call.h"

/* So many objects, each destroyed as soon as it was made, show a search for a limit. */
#define SEARCH_TRIALS 2

static __thread struct {
	struct call *call;
	struct {
		const char *verb; /* that creates them */
		unsigned int trials;
		bool alive; /* the latest is not yet destroyed */
	} search;
	char pending[REASON_MAX];
	char last[REASON_MAX];
} thread;

void text_appendv(struct anyverbs_text *text, const char *format, va_list arguments)
{
	size_t used = strlen(text->text);

	vsnprintf(text->text + used, sizeof(text->text) - used, format, arguments);
}

void text_append(struct anyverbs_text *text, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	text_appendv(text, format, arguments);
	va_end(arguments);
}

const char *anyverbs_version(void)
{
	return ANYVERBS_VERSION;
}

const char *anyverbs_last_error(void)
{
	return thread.last;
}

const char *reason_pending(void)
{
	return thread.pending;
}

void reason_clear(void)
{
	thread.pending[0] = '\0';
}

void reason_publish(const char *verb, const char *reason)
{
	size_t used = snprintf(thread.last, sizeof(thread.last), "%.64s: ", verb);
	size_t length = strnlen(reason, sizeof(thread.last) - used - 1);

	memmove(thread.last + used, reason, length);
	thread.last[used + length] = '\0';
}

static bool begins_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/*
 * Whether a failure only answers what the program asked: how a wait ended, or whether the device
 * has something.
 */
static bool is_answer(const char *verb, int error)
{
	static const struct {
		const char *verbs; /* how their names begin */
		int error;
	} answers[] = {
		{ "", EINTR },
		{ "ibv_query_", ENODATA },
		{ "ibv_query_", EOPNOTSUPP },
		{ "ibv_get_pkey_index", ENOENT },
		{ "ibv_read_sysfs_file", ENOENT },
	};

	for (size_t i = 0; i < ARRAY_SIZE(answers); i++)
		if (error == answers[i].error && begins_with(verb, answers[i].verbs))
			return true;
	return false;
}

static void publish_failure(const char *verb, int error, const char *reason, bool probe)
{
	reason_publish(verb, reason);
	/* A poll that finds nothing would drown even the lines of debug. */
	if (error != EAGAIN)
		anyverbs_log(probe || is_answer(verb, error) ? ANYVERBS_LOG_DEBUG
							     : ANYVERBS_LOG_WARN,
			     "%s", thread.last);
	errno = error;
}

int probe_refused(const char *verb, int error, const char *reason)
{
	publish_failure(verb, error, reason, true);
	return error;
}

int anyverbs_set_errorv(const char *verb, int error, const char *format, va_list arguments)
{
	char reason[REASON_MAX];

	vsnprintf(reason, sizeof(reason), format, arguments);
	publish_failure(verb, error, reason, false);
	return error;
}

int anyverbs_set_error(const char *verb, int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	anyverbs_set_errorv(verb, error, format, arguments);
	va_end(arguments);
	return error;
}

int anyverbs_fail(int error, const char *format, ...)
{
	char reason[REASON_MAX]; /* an argument may be the pending reason itself */
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	memcpy(thread.pending, reason, strlen(reason) + 1);
	errno = saved_errno;
	return -error;
}

int fail_errno(const char *format, ...)
{
	struct anyverbs_text action = { "" };
	int error = errno;
	va_list arguments;

	va_start(arguments, format);
	text_appendv(&action, format, arguments);
	va_end(arguments);
	return fail(error, "cannot %s: %s", action.text, strerror(error));
}

int anyverbs_check_limit(const char *field, uint64_t value, uint64_t limit)
{
	if (value <= limit)
		return 0;
	return fail(EINVAL, "%s is %" PRIu64 ", but the limit is %" PRIu64, field, value, limit);
}

int anyverbs_check_flags(const char *field, enum anyverbs_names set, uint64_t flags,
			 uint64_t supported)
{
	if (!(flags & ~supported))
		return 0;
	return fail(EOPNOTSUPP, "%s has %s, which is not supported here; it may have %s", field,
		    anyverbs_flag_names(set, flags & ~supported).text,
		    supported ? anyverbs_flag_names(set, supported).text : "no flags");
}

void call_begin(struct call *call, const char *verb)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
	call->verb = verb;
	call->outer = thread.call;
	call->started = anyverbs_log_enabled(ANYVERBS_LOG_TRACE) ? monotonic_ns() : 0;
	call->pinning = 0;
	call->probe = false;
	call->arguments.text[0] = '\0';
	thread.call = call;
	reason_clear();
}

struct call *call_leave(void)
{
	struct call *call = thread.call;

	thread.call = call->outer;
	pthread_setcancelstate(call->cancel_state, NULL);
	return call;
}

void call_resume(struct call *call)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	thread.call = call;
}

void call_trace(const char *format, ...)
{
	va_list arguments;

	if (!thread.call)
		return;
	if (thread.call->arguments.text[0])
		text_append(&thread.call->arguments, ", ");
	va_start(arguments, format);
	text_appendv(&thread.call->arguments, format, arguments);
	va_end(arguments);
}

void call_is_probe(void)
{
	thread.call->probe = true;
}

size_t call_pinning(size_t bytes)
{
	return thread.call ? thread.call->pinning += bytes : 0;
}

static void trace(const struct call *call, long result, void *pointer)
{
	char outcome[32];

	if (result < 0)
		snprintf(outcome, sizeof(outcome), "%s",
			 anyverbs_name(ANYVERBS_NAMES_ERRNO, -result));
	else if (pointer)
		snprintf(outcome, sizeof(outcome), "%p", pointer);
	else
		snprintf(outcome, sizeof(outcome), "%ld", result);
	anyverbs_log(ANYVERBS_LOG_TRACE, "%s(%s) = %s <%" PRIu64 " us>", call->verb,
		     call->arguments.text, outcome, (monotonic_ns() - call->started) / 1000);
}

static void fail_call(const struct call *call, int error)
{
	if (!thread.pending[0] && error == ENOMEM)
		anyverbs_fail(error, "out of memory");
	else if (!thread.pending[0])
		anyverbs_fail(error, "%s; the provider does not say why", strerror(error));
	publish_failure(call->verb, error, thread.pending, call->probe);
}

/*
 * No query gives some limits, such as max_inline_data. Programs find those by creating and
 * destroying objects until one is refused. Returns whether @call is such a refusal.
 */
static bool follow_search(const struct call *call, long result)
{
	__typeof__(thread.search) *search = &thread.search;
	bool again = search->verb && !search->alive && !strcmp(call->verb, search->verb);

	if (again && result == -EINVAL && search->trials >= SEARCH_TRIALS)
		return true;
	if (result >= 0 && begins_with(call->verb, "ibv_create_")) {
		search->trials = again ? search->trials + 1 : 1;
		search->verb = call->verb;
		search->alive = true;
	} else if (result >= 0 && search->alive && begins_with(call->verb, "ibv_destroy_")) {
		search->alive = false;
	} else {
		search->verb = NULL;
	}
	return false;
}

static void finish(struct call *call, long result, void *pointer)
{
	if (!call->outer && anyverbs_log_enabled(ANYVERBS_LOG_WARN) && follow_search(call, result))
		call->probe = true;
	if (call->started)
		trace(call, result, pointer);
	if (result < 0)
		fail_call(call, (int)-result);
	call_leave();
}

long call_end(struct call *call, long result)
{
	finish(call, result, NULL);
	return result;
}

void *call_end_pointer(struct call *call, void *result)
{
	int error = pointer_error(result);

	finish(call, error, result);
	return error ? NULL : result;
}
