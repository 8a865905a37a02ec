/* SPDX-License-Identifier: BSD-2-Clause */
/* The kinds of object that are measured. */
#ifndef BENCH_OBJECTS_SUBJECTS_H
#define BENCH_OBJECTS_SUBJECTS_H

#include <stdbool.h>
#include <stddef.h>

struct subject {
	const char *name;
	size_t usual; /* how many a program has */
	void *(*create)(size_t index);
	void (*destroy)(void *object);
	/* These two are optional and not timed. */
	void (*map)(size_t count); /* provides memory for @count regions */
	void (*use)(void *object); /* leaves behind what the destroy has to clear */
};

/* Ends with one that has no name. */
extern const struct subject subjects[];

/* Opens soft0, and makes what up to @count objects share. */
void subjects_open(size_t count);

#endif
