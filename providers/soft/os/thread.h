/* SPDX-License-Identifier: BSD-2-Clause */
/* Our threads, which must not depend on what the program has chosen for its own. */
#ifndef SOFT_OS_THREAD_H
#define SOFT_OS_THREAD_H

#include <pthread.h>

#define THREAD_STACK (256 << 10)

/* It blocks every signal, and has at least @stack bytes. Returns as pthread_create() does. */
int thread_start(pthread_t *thread, size_t stack, void *(*run)(void *), void *argument);

#endif
