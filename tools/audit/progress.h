/* SPDX-License-Identifier: BSD-2-Clause */
/* Gives anyverbs run --expect-traffic what it needs to explain a process that never met soft0. */
#ifndef TOOLS_AUDIT_PROGRESS_H
#define TOOLS_AUDIT_PROGRESS_H

/* Finds the launchers, and names the program to them. */
void progress_begin(void);
void progress_loaded_ours(void);
void progress_loaded_other(const char *path);

#endif
