/* SPDX-License-Identifier: BSD-2-Clause */
/* The socket on which a node answers "anyverbs top" and "anyverbs fault". */
#ifndef SOFT_CONTROL_CONTROL_H
#define SOFT_CONTROL_CONTROL_H

#include "providers/soft/soft.h"

/* Once the node has its number. Returns 0 or a negative errno. */
int control_open(struct node *node);
/* Under the lock. Moves the counters of a QP that is about to go into its node's totals. */
void control_retire_qp(struct qp *qp);

#endif
