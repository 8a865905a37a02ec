/* SPDX-License-Identifier: BSD-2-Clause */
/* Our threads, which must not depend on what the program has chosen for its own. */
#ifndef UTIL_THREAD_H
#define UTIL_THREAD_H

#include <pthread.h>
#include <signal.h>

#define THREAD_STACK (256 << 10)

/* It blocks every signal, and has at least @stack bytes. Returns as pthread_create() does. */
static inline int thread_start(pthread_t *thread, size_t stack, void *(*run)(void *),
			       void *argument)
{
	pthread_attr_t attributes;
	sigset_t all, before;
	size_t usual = 0;
	int error;

	/* Attributes of our own also keep out a default of the program's to detach threads. */
	pthread_attr_init(&attributes);
	pthread_attr_getstacksize(&attributes, &usual);
	/* A larger default stays, since the program's thread-local data comes out of it. */
	if (usual < stack)
		pthread_attr_setstacksize(&attributes, stack);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(thread, &attributes, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	return error;
}

#endif
