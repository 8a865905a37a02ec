/* SPDX-License-Identifier: BSD-2-Clause */
/* What "anyverbs top" and "anyverbs fault" talk to. All of it needs all lanes locked. */
#ifndef SOFT_CONTROL_CONTROL_H
#define SOFT_CONTROL_CONTROL_H

#include "providers/soft/context.h"

/* server.c. Once the context has its number; returns 0 or a negative errno. */
int control_open(struct context *context);
void control_close(struct context *context);

/* describe.c. Fills a page of @reply with the QPs from @first_index on. */
void control_describe(struct context *context, uint32_t first_index, struct control_reply *reply);
void traffic_add(struct traffic *total, const struct qp *qp);

/* inject.c. As faults_set(), while QPs may be at work. */
bool control_set_faults(struct context *context, const char *text, struct anyverbs_text *complaint);
/* For faults->apply. */
void apply_fault_to_qps(struct hca *hca, const struct fault *fault);

#endif
