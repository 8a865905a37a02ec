/* SPDX-License-Identifier: BSD-2-Clause */
/* What we tell valgrind's memcheck. Each is a few instructions that do nothing without it. */
#ifndef SOFT_OS_MEMCHECK_H
#define SOFT_OS_MEMCHECK_H

#include <stdbool.h>
#include <stddef.h>

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_GET_VBITS(address, bits, length) ((void)(address), (void)(bits), 0)
#define VALGRIND_MAKE_MEM_DEFINED(address, length) 0
#define VALGRIND_MAKE_MEM_UNDEFINED(address, length) 0
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, length) 0
#define VALGRIND_CHECK_MEM_IS_ADDRESSABLE(address, length) 0
#define VALGRIND_DISABLE_ERROR_REPORTING
#define VALGRIND_ENABLE_ERROR_REPORTING
#endif

/* False under valgrind's other tools, so that they measure the usual paths. */
static inline bool memcheck_is_running(void)
{
	char byte = 0, bits;

	return VALGRIND_GET_VBITS(&byte, &bits, 1) == 1;
}

static inline void memcheck_define(const void *address, size_t length)
{
	(void)VALGRIND_MAKE_MEM_DEFINED(address, length);
}

static inline void memcheck_define_if_addressable(const void *address, size_t length)
{
	(void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, length);
}

/* Returns false, and has memcheck report it, if some is freed or out of bounds. */
static inline bool memcheck_check(const void *address, size_t length)
{
	return !VALGRIND_CHECK_MEM_IS_ADDRESSABLE(address, length);
}

static inline void memcheck_undefine_if_addressable(const void *address, size_t length)
{
	VALGRIND_DISABLE_ERROR_REPORTING;
	if (memcheck_check(address, length))
		(void)VALGRIND_MAKE_MEM_UNDEFINED(address, length);
	VALGRIND_ENABLE_ERROR_REPORTING;
}

/* The result of a system call that reads the program's bytes, which need not be initialised. */
#define MEMCHECK_QUIET(call)                      \
	({                                        \
		VALGRIND_DISABLE_ERROR_REPORTING; \
		long quiet_result_ = (call);      \
		VALGRIND_ENABLE_ERROR_REPORTING;  \
		quiet_result_;                    \
	})

#endif
