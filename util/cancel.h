/* SPDX-License-Identifier: BSD-2-Clause */
/* System calls that must not be cancellation points, as a lock or a descriptor would be lost. */
#ifndef UTIL_CANCEL_H
#define UTIL_CANCEL_H

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

/* The result of @call, or the negative of the errno that it has set. */
#define NOCANCEL(call)                                                          \
	({                                                                      \
		int cancel_state_;                                              \
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); \
		__typeof__(call) result_ = (call);                              \
		result_ = result_ < 0 ? -errno : result_;                       \
		pthread_setcancelstate(cancel_state_, NULL);                    \
		result_;                                                        \
	})

/* Leaves errno as it was, so that it may come between a failure and its report. */
static inline void close_nocancel(int fd)
{
	int saved = errno;

	NOCANCEL(close(fd));
	errno = saved;
}

#endif
