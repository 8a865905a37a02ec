/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ThreadSanitizer of the program that has loaded us. It sees our calls of memcpy() and free(),
 * but not our atomics, so it must be told of a lock that is made of them.
 */
#ifndef SOFT_OS_TSAN_H
#define SOFT_OS_TSAN_H

#include <stdbool.h>

#ifndef __has_feature
#define __has_feature(name) 0
#endif

/* As <sanitizer/tsan_interface.h> has them, which not every compiler brings. */
#define OF_TSAN(name) __asm__("__tsan_" name) __attribute__((weak, visibility("default")))
void tsan_acquire(void *address) OF_TSAN("acquire");
void tsan_release(void *address) OF_TSAN("release");

/* Whether to call those. Not if we are built with it, when it is to check the lock itself. */
static inline bool tsan_must_be_told(void)
{
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
	return false;
#else
	return tsan_acquire;
#endif
}

#endif
