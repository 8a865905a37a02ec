/* SPDX-License-Identifier: BSD-2-Clause */
/* A control verb from entry to return: its reason, its trace line and its return convention. */
#ifndef LIBIBVERBS_CALL_H
#define LIBIBVERBS_CALL_H

#include <infiniband/provider.h>

#include "util/compiler.h"

#define REASON_MAX 1024

struct call {
	const char *verb;
	struct call *outer; /* a provider may use verbs inside an operation */
	uint64_t started;
	int cancel_state; /* the caller's */
	bool probe;	  /* its failure is an answer, and no warning */
	size_t pinning;	  /* bytes that this call asks the kernel to pin */
	struct anyverbs_text arguments;
};

/* Cancellation is off until the call ends, so that no lock, descriptor or half object is lost. */
void call_begin(struct call *call, const char *verb);

/*
 * Evaluates @wait, which must hold no lock, as a cancellation point. It may never return, so the
 * thread is outside its call meanwhile. Keeps errno.
 */
#define CANCELLABLE(wait)                          \
	({                                         \
		struct call *left_ = call_leave(); \
		__typeof__(wait) waited_ = (wait); \
		call_resume(left_);                \
		waited_;                           \
	})
struct call *call_leave(void);
void call_resume(struct call *call);

/* @result is negative for a failure, which sets errno and the last error. Returns it. */
long call_end(struct call *call, long result);
void *call_end_pointer(struct call *call, void *result);

/*
 * An export is one of these around the function that does its work. That function returns a
 * negative errno, or error_pointer() of one.
 */
#define VERB_WITH(end, verb, work)        \
	({                                \
		struct call call_;        \
		call_begin(&call_, verb); \
		end(&call_, work);        \
	})
#define VERB_NEGATIVE(verb, work) VERB_WITH(call_end, verb, work)
#define VERB_ERRNO(verb, work) ((int)-VERB_NEGATIVE(verb, work))
#define VERB_MINUS_ONE(verb, work) minus_one(VERB_NEGATIVE(verb, work))
#define VERB_POINTER(verb, work) VERB_WITH(call_end_pointer, verb, work)

static inline int minus_one(long result)
{
	return result < 0 ? -1 : (int)result;
}

static inline void *error_pointer(int error)
{
	return (void *)(intptr_t)error;
}

/* The negative errno in @pointer, or 0. */
static inline int pointer_error(const void *pointer)
{
	return (uintptr_t)pointer >= (uintptr_t)-4095 ? (int)(intptr_t)pointer : 0;
}

/* As anyverbs_fail(), in a form that shows compilers and analysers what it returns. */
#define fail(error, ...) (anyverbs_fail(error, __VA_ARGS__), -(error))
#define fail_pointer(error, ...) error_pointer(fail(error, __VA_ARGS__))
#define fail_null(argument) fail(EINVAL, "%s is NULL", argument)

/* Fails with errno, which a system call has just set, saying "cannot @format: its meaning". */
int fail_errno(const char *format, ...) PRINTF(1, 2);

/* The reason recorded so far in this call, or "". */
const char *reason_pending(void);
void reason_clear(void);

/* Sets the last error of a call that succeeds with nothing to show, such as an empty list. */
void reason_publish(const char *verb, const char *reason);

/* Adds to the arguments that ANYVERBS_LOG=trace shows; evaluates nothing otherwise. */
#define TRACE(...) (anyverbs_log_enabled(ANYVERBS_LOG_TRACE) ? call_trace(__VA_ARGS__) : (void)0)
void call_trace(const char *format, ...) PRINTF(1, 2);

/* Probing is not failing: these leave the reason and errno, and log only for ANYVERBS_LOG=debug. */
void call_is_probe(void);
/* For the fast path, in place of anyverbs_set_error(). */
int probe_refused(const char *verb, int error, const char *reason);

/* Adds @bytes to what the current call, if any, pins. Returns the sum. */
size_t call_pinning(size_t bytes);

/* Cuts what does not fit. */
void text_append(struct anyverbs_text *text, const char *format, ...) PRINTF(2, 3);
void text_appendv(struct anyverbs_text *text, const char *format, va_list arguments) PRINTF(2, 0);

/* log.c */

uint64_t monotonic_ns(void);

/* The index of @value in @words, whatever its case and surrounding spaces, or -1. */
int find_word(const char *value, const char *const *words, size_t count);

#endif
