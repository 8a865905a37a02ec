/* SPDX-License-Identifier: BSD-2-Clause */
/* One run of the command of anyverbs sweep, after which none of its processes is left. */
#ifndef TOOLS_ANYVERBS_SWEEP_TRIAL_H
#define TOOLS_ANYVERBS_SWEEP_TRIAL_H

#include <stdbool.h>

enum ending {
	ENDED_UNKNOWN, /* a failure of ours, which has been explained */
	ENDED_BY_EXIT,
	ENDED_BY_CRASH,
	ENDED_BY_TIMEOUT,
	ENDED_BY_INTERRUPT,
};

struct outcome {
	enum ending ending;
	int number;	  /* the exit status, or the signal */
	char program[64]; /* the name of the one that crashed, or "" */
};

struct trial {
	char **command;
	const char *fault; /* or NULL */
	double seconds;	   /* after which it has hung, or 0 */
	bool quiet;	   /* else its output goes to our standard error */
};

/* From the first call on, a signal that would end us is an outcome, of that run or the next. */
struct outcome trial_run(const struct trial *trial);
/* Ends this process by the signal of such an outcome. */
_Noreturn void trial_die_of(int number);

#endif
