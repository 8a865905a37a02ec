/* SPDX-License-Identifier: BSD-2-Clause */
/* Reasons: recorded wherever a failure is found, and published when its verb returns. */
#include <inttypes.h>
#include <stdio.h>

#include "libibverbs/call.h"

static __thread struct {
	struct call *call;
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

static void publish_failure(const char *verb, int error, const char *reason)
{
	reason_publish(verb, reason);
	/*
	 * The first two are how a wait normally ends, and the last is how librdmacm learns that a
	 * device has no ECE. They would bury the warnings that matter.
	 */
	if (error != EAGAIN && error != EINTR &&
	    !(error == EOPNOTSUPP && !strcmp(verb, "ibv_query_ece")))
		anyverbs_log(ANYVERBS_LOG_WARN, "%s", thread.last);
	errno = error;
}

int anyverbs_set_errorv(const char *verb, int error, const char *format, va_list arguments)
{
	char reason[REASON_MAX];

	vsnprintf(reason, sizeof(reason), format, arguments);
	publish_failure(verb, error, reason);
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
	call->verb = verb;
	call->outer = thread.call;
	call->started = anyverbs_log_enabled(ANYVERBS_LOG_TRACE) ? monotonic_ns() : 0;
	call->pinning = 0;
	call->arguments.text[0] = '\0';
	thread.call = call;
	reason_clear();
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

static void finish(struct call *call, long result, void *pointer)
{
	int error = (int)-result;

	thread.call = call->outer;
	if (call->started)
		trace(call, result, pointer);
	if (result >= 0)
		return;
	if (!thread.pending[0] && error == ENOMEM)
		anyverbs_fail(error, "out of memory");
	else if (!thread.pending[0])
		anyverbs_fail(error, "%s; the provider does not say why", strerror(error));
	publish_failure(call->verb, error, thread.pending);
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
