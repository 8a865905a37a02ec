/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The assertion of every test and benchmark. It works on any verbs library, or none.
 *
 * A failure says where it is, and ends the process with MUST_STATUS. To do something else, define
 * MUST_FAILED(file, line, text), which may not return. Define either before including this.
 */
#ifndef TESTS_HARNESS_MUST_H
#define TESTS_HARNESS_MUST_H

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Yields @value, unless that is false, zero or NULL. */
#define MUST(value) MUST_NUMBERED(value, #value, __COUNTER__)

/* The number keeps a MUST() inside another from shadowing its variable. */
#define MUST_NUMBERED(value, text, number) MUST_NAMED(value, text, number)
#define MUST_NAMED(value, text, number)                        \
	({                                                     \
		__auto_type must_##number = (value);           \
		if (!must_##number)                            \
			MUST_FAILED(__FILE__, __LINE__, text); \
		must_##number;                                 \
	})

#ifndef MUST_STATUS
#define MUST_STATUS 1
#endif

#ifndef MUST_FAILED
#define MUST_FAILED must_exit

static inline _Noreturn void must_exit(const char *file, int line, const char *text)
{
	const char *error = strerror(errno);
	const char *(*reason)(void) =
		(const char *(*)(void))dlsym(RTLD_DEFAULT, "anyverbs_last_error");

	fflush(stdout);
	fprintf(stderr, "%s:%d: not true in process %d: %s (errno: %s)\n", file, line, getpid(),
		text, error);
	if (reason && *reason())
		fprintf(stderr, "last error: %s\n", reason());
	/* Exit handlers might wait for other threads, or belong to a parent process. */
	_exit(MUST_STATUS);
}
#endif

#endif
