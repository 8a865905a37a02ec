/* SPDX-License-Identifier: BSD-2-Clause */
/* What libibverbs exports for the sysfs view of this very release. */
#ifndef UTIL_SOFTWARE_LIST_H
#define UTIL_SOFTWARE_LIST_H

#include <infiniband/verbs.h>

/* As ibv_get_device_list(), but it neither looks at the kernel's devices nor speaks of them. */
struct ibv_device **anyverbs_software_list(int *count);

#endif
