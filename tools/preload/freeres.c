// SPDX-License-Identifier: BSD-2-Clause
/*
 * valgrind has glibc free its own memory at exit. Under an audit library, glibc then passes free()
 * blocks that the loader took before there was a malloc(). memcheck would fail every program for
 * that, and massif would crash.
 */
#include "next.h"

#include <stdbool.h>
#include <stdlib.h>

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_GET_VBITS(address, bits, length) ((void)(address), (void)(bits), 0)
#define VALGRIND_DISABLE_ERROR_REPORTING
#define VALGRIND_ENABLE_ERROR_REPORTING
#endif

static bool audited;

static __attribute__((constructor)) void note_auditing(void)
{
	audited = getenv("LD_AUDIT");
}

INTERPOSE(void, __libc_freeres, (void))
{
	char byte = 0, bits;

	/* Only memcheck survives those calls, and only it would take what is left for leaks. */
	if (!NEXT(__libc_freeres) || (audited && VALGRIND_GET_VBITS(&byte, &bits, 1) != 1))
		return;
	VALGRIND_DISABLE_ERROR_REPORTING;
	NEXT(__libc_freeres)();
	VALGRIND_ENABLE_ERROR_REPORTING;
}
