/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes a profile as like a description as the code allows. */
#ifndef SOFT_HCA_IMITATE_H
#define SOFT_HCA_IMITATE_H

#include <infiniband/anyverbs.h>

#include "providers/soft/hca/devinfo.h"

/* What the user's file gets where it asks for too much. Each field is named once. */
struct shortfall {
	struct anyverbs_text text;
	bool named[FIELDS];
};

/*
 * @profile arrives as soft0's. @description is completed from @cards, the built-in ones, and must
 * last. Only the values of @file, which may be NULL, are named in @shortfall.
 */
void imitate(struct profile *profile, struct description *description,
	     const struct descriptions *cards, const char *file, struct shortfall *shortfall);

#endif
