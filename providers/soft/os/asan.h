/* SPDX-License-Identifier: BSD-2-Clause */
/* The AddressSanitizer of the program that has loaded us. All but the first need it to be there. */
#ifndef SOFT_OS_ASAN_H
#define SOFT_OS_ASAN_H

#include <stdbool.h>
#include <stddef.h>

bool asan_is_running(void);
/* Has it report the first byte that is freed or out of bounds. Poison as below is neither. */
void asan_check(const void *address, size_t length, bool write);
/* These leave alone the bytes at either end that share their 8 with others, and what is freed. */
void asan_poison(const void *address, size_t length);
void asan_unpoison(const void *address, size_t length);

#endif
