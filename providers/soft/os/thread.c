// SPDX-License-Identifier: BSD-2-Clause
#include <signal.h>

#include "providers/soft/os/thread.h"

int thread_start(pthread_t *thread, size_t stack, void *(*run)(void *), void *argument)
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
