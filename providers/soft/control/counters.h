/* SPDX-License-Identifier: BSD-2-Clause */
/* A context's share of its ports' counters. All but counters_open() need all lanes locked. */
#ifndef SOFT_CONTROL_COUNTERS_H
#define SOFT_CONTROL_COUNTERS_H

#include "providers/soft/context.h"

/* Sets context->counters, which is for free(). Returns 0 or a negative errno. */
int counters_open(struct context *context);
/* Keeps the counts of a QP that is about to be destroyed. */
void counters_keep(const struct qp *qp);
/* Adds to the host's counters what it has not yet added, if anyone has ever read them. */
void counters_publish(struct context *context);

#endif
