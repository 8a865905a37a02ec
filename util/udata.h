/* SPDX-License-Identifier: BSD-2-Clause */
/* Shorthand for the driver's part of a kernel command. */
#ifndef UTIL_UDATA_H
#define UTIL_UDATA_H

#include <infiniband/provider_uverbs.h>

/* Sends nothing, and has the driver's reply stored in the variable @reply. */
#define REPLY_IN(reply) \
	(&(const struct anyverbs_udata){ .out = &(reply), .out_size = sizeof(reply) })

#endif
