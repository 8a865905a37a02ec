/* SPDX-License-Identifier: BSD-2-Clause */
/* What ibv_get_cq_event() does before it sleeps. */
#ifndef SOFT_VERBS_WAIT_H
#define SOFT_VERBS_WAIT_H

#include <infiniband/verbs.h>

void soft_spin_for_event(struct ibv_cq *cq, const int *raised);
void soft_collect_events(struct ibv_cq *cq, const int *raised);

#endif
