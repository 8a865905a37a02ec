// SPDX-License-Identifier: BSD-2-Clause
/* Finds the functions that we stand in front of, and makes peace with AddressSanitizer. */
#include "next.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

static void *look_up(const char *name)
{
	/* The first release of glibc on each architecture, for names that only old programs use. */
	static const char *const first[] = { "GLIBC_2.2.5", "GLIBC_2.4", "GLIBC_2.17", "GLIBC_2.27",
					     "GLIBC_2.2",   "GLIBC_2.3", "GLIBC_2.0" };
	void *function = NULL;

	/* Before glibc 2.36, dlsym() gives the oldest of several versions. */
	if (!strcmp(name, "realpath"))
		function = dlvsym(RTLD_NEXT, name, "GLIBC_2.3");
	else if (!strncmp(name, "nftw", 4))
		function = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.3");
	else if (!strncmp(name, "glob", 4))
		function = dlvsym(RTLD_NEXT, name, "GLIBC_2.27");
	function = function ?: dlsym(RTLD_NEXT, name);
	for (size_t i = 0; !function && i < sizeof(first) / sizeof(*first); i++)
		function = dlvsym(RTLD_NEXT, name, first[i]);
	/* The program must not find a failure of ours there. */
	if (!function)
		dlerror();
	return function;
}

void *find_next(void **cache, const char *name)
{
	void *function = __atomic_load_n(cache, __ATOMIC_RELAXED);

	if (!function) {
		int saved = errno;

		function = look_up(name);
		__atomic_store_n(cache, function, __ATOMIC_RELAXED);
		errno = saved;
	}
	return function;
}

/*
 * The runtime stops a program in which another library precedes it, lest that hide malloc() from
 * it. We hide nothing: each call goes on to it.
 */
EXPORTED const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
