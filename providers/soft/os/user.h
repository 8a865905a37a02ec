/* SPDX-License-Identifier: BSD-2-Clause */
/* User ids, as this user namespace shows them. */
#ifndef SOFT_OS_USER_H
#define SOFT_OS_USER_H

#include <stdbool.h>
#include <sys/types.h>

/* False if users who have no id here also show as @uid, or if that cannot be told. */
bool uid_is_of_one_user(uid_t uid);

#endif
