// SPDX-License-Identifier: BSD-2-Clause
#include <pthread.h>

#include "libibverbs/held_signals.h"
#include "util/compiler.h"

void signals_hold(sigset_t *before)
{
	/* The kernel kills a thread that has one of these blocked when it is due. */
	static const int faults[] = { SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP };
	sigset_t held;

	sigfillset(&held);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&held, faults[i]);
	pthread_sigmask(SIG_BLOCK, &held, before);
}

bool signals_interrupt(const sigset_t *before)
{
	struct sigaction action;
	sigset_t pending;

	sigpending(&pending);
	for (int number = 1; number < NSIG; number++)
		if (sigismember(&pending, number) > 0 && !sigismember(before, number) &&
		    !sigaction(number, NULL, &action) && action.sa_handler != SIG_DFL &&
		    action.sa_handler != SIG_IGN && !(action.sa_flags & SA_RESTART))
			return true;
	return false;
}
