/* SPDX-License-Identifier: BSD-2-Clause */
/* Settings from the environment. */
#ifndef SOFT_OS_SETTING_H
#define SOFT_OS_SETTING_H

#include <stdbool.h>

/*
 * Returns the index of the variable's value in @words, which ends with NULL; 0 if it has no value;
 * or -EINVAL, with a reason that says that it must be @valid.
 */
int setting_choice(const char *name, const char *const *words, const char *valid);
/* For one that is on unless it is set to off. Returns 0 or -EINVAL. */
int setting_switch(const char *name, bool *on);

#endif
