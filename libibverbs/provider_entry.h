/* SPDX-License-Identifier: BSD-2-Clause */
/* What a provider says of itself. An int is 0, or a negative errno with a reason. */
#ifndef LIBIBVERBS_PROVIDER_ENTRY_H
#define LIBIBVERBS_PROVIDER_ENTRY_H

#include "libibverbs/core.h"

typedef __typeof__(anyverbs_provider_entry) provider_entry;

/* Fills in all of @provider but its path. */
int provider_describe(struct provider *provider, provider_entry *entry);
bool provider_drives(const struct provider *provider, const struct kernel_device *device);
int provider_check_abi(const struct provider *provider, const struct kernel_device *device);

#endif
