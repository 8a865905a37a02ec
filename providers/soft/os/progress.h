/* SPDX-License-Identifier: BSD-2-Clause */
/* Tells anyverbs run --expect-traffic how far this process has come. */
#ifndef SOFT_OS_PROGRESS_H
#define SOFT_OS_PROGRESS_H

#include "providers/soft/abi/progress.h"

/* For each listing of the devices. The first finds the launchers. */
void progress_begin(void);
/* Makes no system call. Returns whether a launcher has yet to hear of PROGRESS_MOVED. */
bool progress_mark(uint32_t stages);

#endif
