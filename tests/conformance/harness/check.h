/* SPDX-License-Identifier: BSD-2-Clause */
/* Declaring a test, and the assertions that work at both ends. */
#ifndef CONFORMANCE_CHECK_H
#define CONFORMANCE_CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

#define MUST_FAILED give_up_at
#include "tests/harness/must.h"
#include "util/compiler.h"

enum test_flags {
	/* A test runs once for each transport that it names. With none, it has no far end. */
	ALONE = 0,
	RC = 1 << 0,
	UC = 1 << 1,
	UD = 1 << 2,
	XRC = 1 << 3,
	/* Needs what iWARP lacks: immediates, RNR, PSNs, NAKs, QPs connected by hand. */
	IB = 1 << 4,
	ATOMICS = 1 << 5,
	SRQ = 1 << 6,
	/* Selected only when the far end has a process of its own, or by --huge. */
	SEPARATE = 1 << 7,
	HUGE_MESSAGE = 1 << 8,
};

struct test {
	const char *file;
	const char *name;
	unsigned int flags;
	void (*body)(void);
};

void test_register(const struct test *test);

/* Its full name is FILE.NAME, or FILE.NAME/TRANSPORT. Each run has a process to itself. */
#define TEST(name, flags)                                                                \
	static void test_##name(void);                                                   \
	__attribute__((constructor)) static void register_##name(void)                   \
	{                                                                                \
		static const struct test test = { __FILE__, #name, flags, test_##name }; \
		test_register(&test);                                                    \
	}                                                                                \
	static void test_##name(void)

/* The transport of the running test: one of RC, UC, UD and XRC, or ALONE. */
extern _Thread_local unsigned int transport;

_Noreturn void give_up(const char *format, ...) PRINTF(1, 2);
/* Fails the test for a wrong error status, but lets it check the rest. */
void complain(const char *format, ...) PRINTF(1, 2);
/* Names the case that a loop has reached, for the report of a failure. */
void note(const char *format, ...) PRINTF(1, 2);
/* Skips the test unless the device has @capability. */
void need(const char *capability, bool present);

void mark_line(const char *file, int line);
void check_equal(const char *text, uint64_t value, uint64_t expected);
_Noreturn void give_up_at(const char *file, int line, const char *text);
_Noreturn void give_up_on(const char *call, int error);
void check_success(const char *text, long result);
void check_refusal(const char *text, int error, int expected, const char *words);
void forget_reason(void);

/* Makes a failure inside a helper point at the test's own line. */
#define MARKED(call) (mark_line(__FILE__, __LINE__), call)

#define EQUAL(value, expected) MARKED(check_equal(#value, value, expected))
#define OK(call) MARKED(check_success(#call, call))

/*
 * A near call must fail with @error (or ANY_ERROR) in the convention of its manual page. On
 * anyverbs its reason must also hold one of @words, which are separated by "|".
 */
#define ANY_ERROR (-1)
#define REFUSAL(call, outcome, error, words) \
	(forget_reason(), MARKED(check_refusal(#call, outcome, error, words)))
#define REFUSED(call, error, words) REFUSAL(call, call, error, words)
#define REFUSED_NULL(call, error, words) REFUSAL(call, (call) ? 0 : errno, error, words)
#define REFUSED_MINUS_1(call, error, words) REFUSAL(call, (call) == -1 ? errno : 0, error, words)

/* Whether the loaded library is anyverbs. */
bool library_is_ours(void);
/* A function that not every library has, or NULL. */
void *optional_function(const char *name);

uint64_t now_us(void);
/* When to stop waiting for something that must happen. */
uint64_t deadline(void);
/* How long to watch for something that must not happen, where no later event can show that. */
uint64_t quiet_deadline(void);
/* Yields the processor, and says whether @until is still ahead. */
bool keep_waiting(uint64_t until);

#define AWAIT(condition)                                 \
	for (uint64_t until = deadline(); !(condition);) \
		if (!keep_waiting(until))                \
	MARKED(give_up("waited in vain for: %s", #condition))

#endif
