/* SPDX-License-Identifier: BSD-2-Clause */
/* Signals that come while a thread spins must end its wait as they would a read(). */
#ifndef LIBIBVERBS_HELD_SIGNALS_H
#define LIBIBVERBS_HELD_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

/* Blocks all but those that a fault raises. The caller restores the mask from @before. */
void signals_hold(sigset_t *before);
/* Whether one is pending that would have made a read() fail with EINTR. */
bool signals_interrupt(const sigset_t *before);

#endif
