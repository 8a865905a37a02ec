/* SPDX-License-Identifier: BSD-2-Clause */
#include <fcntl.h>
#include <sys/stat.h>

#include "runtime.h"

char **environment;
static const unsigned long *auxiliary_vector;

/* glibc gives these arguments to every constructor. */
static __attribute__((constructor)) void start(int argc, char **argv, char **envp)
{
	environment = envp;
	while (*envp)
		envp++;
	auxiliary_vector = (const unsigned long *)(envp + 1);
}

long system_call(long number, long a, long b, long c, long d, long e, long f)
{
#ifdef __x86_64__
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#else
	register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
	register long x8 __asm__("x8") = number;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
			 : "memory");
	return x0;
#endif
}

const char *after(const char *text, const char *prefix)
{
	while (*prefix)
		if (*text++ != *prefix++)
			return NULL;
	return text;
}

bool equal(const char *one, const char *other)
{
	const char *rest = after(one, other);

	return rest && !*rest;
}

bool contains(const char *text, const char *part)
{
	while (*text && !after(text, part))
		text++;
	return *text;
}

const char *file_name(const char *path)
{
	const char *name = path;

	while (*path)
		if (*path++ == '/')
			name = path;
	return name;
}

void append(char *buffer, size_t size, const char *text)
{
	size_t length = 0;

	while (buffer[length])
		length++;
	while (*text && length + 1 < size)
		buffer[length++] = *text++;
	buffer[length] = '\0';
}

const char *variable(const char *prefix)
{
	for (char **entry = environment; *entry; entry++)
		if (after(*entry, prefix))
			return after(*entry, prefix);
	return "";
}

unsigned long auxiliary_value(unsigned long type)
{
	const unsigned long *entry = auxiliary_vector;

	while (entry[0] && entry[0] != type)
		entry += 2;
	return entry[1];
}

void program_path(char path[PATH_MAX])
{
	long length = SYSCALL(readlinkat, AT_FDCWD, "/proc/self/exe", path, PATH_MAX - 1);

	path[max(length, 0)] = '\0';
}

bool is_same_file(const char *one, const char *other)
{
	/* Static, so that no compiler clears them with memset(). The loader's lock covers them. */
	static struct stat first, second;

	return !SYSCALL(newfstatat, AT_FDCWD, one, &first) &&
	       !SYSCALL(newfstatat, AT_FDCWD, other, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}
