/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * When requests start and finish. A QP holds them until the thread that posted has polled in vain
 * a few times, and they finish when a completion is polled. A timer does both for a program that
 * does not poll. All of it is under the queue's lane.
 */
#ifndef SOFT_CHECK_SCHEDULE_H
#define SOFT_CHECK_SCHEDULE_H

#include "providers/soft/check/requests.h"

void schedule_init_cq(struct checked_cq *cq);
void schedule_init_qp(struct checked_qp *qp);

/* After some calls of request_post(). */
void schedule_posted(struct checked_qp *qp);
/* Starts all that can start now. */
void schedule_start(struct checked_qp *qp);
/* The same, and finishes all that is done. */
void schedule_hurry(struct checked_qp *qp);
/* Polls and timers no longer find it. */
void schedule_leave(struct checked_qp *qp);

/* A poll has found nothing. */
void schedule_idle(struct checked_cq *cq);
/* A poll has given @wc. */
void schedule_polled(struct checked_cq *cq, const struct ibv_wc *wc);
/* Starts what its QPs hold. Returns whether there was any. */
bool schedule_start_all(struct checked_cq *cq);

#endif
