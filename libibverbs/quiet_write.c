// SPDX-License-Identifier: BSD-2-Clause
#include <signal.h>

#include "util/cancel.h"
#include "util/compiler.h"
#include "util/quiet_write.h"

static const int write_signals[] = { SIGXFSZ, SIGPIPE };

/* One that was @pending before the write is the program's. */
static void take_signals_back(const sigset_t *pending)
{
	int saved = errno;

	for (size_t i = 0; i < ARRAY_SIZE(write_signals); i++) {
		sigset_t one;

		sigemptyset(&one);
		sigaddset(&one, write_signals[i]);
		if (!sigismember(pending, write_signals[i]))
			NOCANCEL(sigtimedwait(&one, NULL, &(struct timespec){ 0 }));
	}
	errno = saved;
}

ssize_t anyverbs_write_quietly(int fd, const struct iovec *parts, int count)
{
	sigset_t signals, mask, pending;
	ssize_t written, size = 0;

	for (int i = 0; i < count; i++)
		size += parts[i].iov_len;
	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(write_signals); i++)
		sigaddset(&signals, write_signals[i]);
	pthread_sigmask(SIG_BLOCK, &signals, &mask);
	sigpending(&pending);
	do
		written = NOCANCEL(writev(fd, parts, count));
	while (written == -EINTR);
	if (written != size)
		take_signals_back(&pending);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	return max(written, -1);
}
