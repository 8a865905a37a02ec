/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The verbs interface. Include this file; those in verbs/ are its chapters.
 *
 * Unless its comment says otherwise, a verb that returns a pointer fails with NULL, and one that
 * returns int gives 0 or a positive errno. Every failure also sets errno, and leaves a sentence
 * for anyverbs_last_error() in <infiniband/anyverbs.h>. Any thread may use any object.
 */
#ifndef INFINIBAND_VERBS_H
#define INFINIBAND_VERBS_H

#include <infiniband/verbs/device.h>
#include <infiniband/verbs/memory.h>
#include <infiniband/verbs/completion.h>
#include <infiniband/verbs/address.h>
#include <infiniband/verbs/queue.h>
#include <infiniband/verbs/request.h>
#include <infiniband/verbs/builder.h>
#include <infiniband/verbs/offload.h>
#include <infiniband/verbs/flow.h>
#include <infiniband/verbs/context.h>

#endif
