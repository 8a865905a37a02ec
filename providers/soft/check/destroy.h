/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rule destroy-ignored. A destroy that fails is no mistake if a later one succeeds, so the
 * finding waits until the context is closed or the process exits.
 */
#ifndef SOFT_CHECK_DESTROY_H
#define SOFT_CHECK_DESTROY_H

#include <infiniband/verbs.h>

/* For a context that is checked: as destroy_failed() of struct anyverbs_ops. */
void destroy_note(struct ibv_context *context, const void *object, const char *problem);
/* When such a context closes. */
void destroy_judge(const struct ibv_context *context);

#endif
