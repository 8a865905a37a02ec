/* SPDX-License-Identifier: BSD-2-Clause */
/* The little that this library needs of a C library. */
#ifndef TOOLS_AUDIT_RUNTIME_H
#define TOOLS_AUDIT_RUNTIME_H

#include <linux/limits.h>
#include <stdbool.h>
#include <sys/syscall.h>

#include "util/compiler.h"

/* As the kernel gave them to the process. */
extern char **environment;

/* A failure is a negative errno. Arguments that are left out are 0. */
#define SYSCALL(name, ...) SYSCALL_(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYSCALL_(number, a, b, c, d, e, f, ...) \
	system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
long system_call(long number, long a, long b, long c, long d, long e, long f);

/* What follows @prefix, or NULL if @text does not begin with it. */
const char *after(const char *text, const char *prefix);
bool equal(const char *one, const char *other);
bool contains(const char *text, const char *part);
const char *file_name(const char *path);
/* Adds to the string in @buffer as much of @text as fits. */
void append(char *buffer, size_t size, const char *text);

/* The value in the first entry that begins with @prefix, such as "PATH=", or "". */
const char *variable(const char *prefix);
unsigned long auxiliary_value(unsigned long type);
/* Leaves "" in @path if /proc does not say. */
void program_path(char path[PATH_MAX]);
bool is_same_file(const char *one, const char *other);

#endif
