/* SPDX-License-Identifier: BSD-2-Clause */
/* How to stand in front of a function of libc. Include this first. */
#ifndef PRELOAD_NEXT_H
#define PRELOAD_NEXT_H

/* With these, the headers would rename or define the very functions that we define. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#define EXPORTED __attribute__((visibility("default")))

void *find_next(void **cache, const char *name);

/* The definition of @name that the program would have had without us. */
#define NEXT(name) ((__typeof__(&(name)))find_next(&next_##name, #name))

/* Begins our definition. NEXT() is looked up at load, since a signal handler may call first. */
#define INTERPOSE(type, name, parameters)                          \
	EXPORTED type name parameters;                             \
	static void *next_##name;                                  \
	static __attribute__((constructor)) void find_##name(void) \
	{                                                          \
		find_next(&next_##name, #name);                    \
	}                                                          \
	type name parameters

#endif
