/* SPDX-License-Identifier: BSD-2-Clause */
/* Which devices there are: soft0, several of it, or devices like those of a file. */
#ifndef SOFT_HCA_LIKE_H
#define SOFT_HCA_LIKE_H

#include <infiniband/anyverbs.h>

#include "providers/soft/hca/profile.h"

/* Gives the first, which lasts. Returns 0 or a negative errno. One thread at a time may call it. */
int profiles_get(const struct profile **profiles);

/*
 * For the end of a reason: the line that gave @key, as " (max_sge, at line 7 of FILE)", or "".
 * @port counts only for a port's keys.
 */
struct anyverbs_text profile_cite(const struct profile *profile, const char *key,
				  unsigned int port);

#endif
