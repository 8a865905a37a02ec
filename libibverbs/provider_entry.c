/* SPDX-License-Identifier: BSD-2-Clause */
/* What a provider says of itself, whether it is a file or built in. */
#include "libibverbs/provider_entry.h"
#include "libibverbs/uverbs/uverbs.h"

int provider_describe(struct provider *provider, provider_entry *entry)
{
	struct anyverbs_provider *ours = &provider->descriptor;
	const struct anyverbs_provider *theirs;

	theirs = entry(ANYVERBS_PROVIDER_VERSION);
	if (!theirs)
		return fail(ENOEXEC,
			    "the provider %s declines version %d of the provider interface",
			    provider->path, ANYVERBS_PROVIDER_VERSION);
	if (theirs->version > ANYVERBS_PROVIDER_VERSION)
		return fail(ENOEXEC,
			    "the provider %s needs version %u of the provider interface, but "
			    "anyverbs %s has version %d",
			    provider->path, theirs->version, ANYVERBS_VERSION,
			    ANYVERBS_PROVIDER_VERSION);
	memcpy(ours, theirs, min(theirs->size, sizeof(*ours)));
	if (!ours->version || !ours->name || !ours->ops || !ours->ops->size)
		return fail(ENOEXEC,
			    "the provider %s must set version, size, name, ops and ops->size in "
			    "its descriptor",
			    provider->path);
	memcpy(&provider->software_ops, ours->ops,
	       min(ours->ops->size, sizeof(struct anyverbs_ops)));
	provider->kernel_ops = provider->software_ops;
	uverbs_fill_defaults(&provider->kernel_ops);
	return 0;
}

bool provider_drives(const struct provider *provider, const struct kernel_device *device)
{
	const struct anyverbs_kernel_device facts = { device->name, device->modalias,
						      device->module, device->node_desc };

	if (device->driver_id != RDMA_DRIVER_UNKNOWN)
		return provider->descriptor.driver_id == device->driver_id;
	return provider->descriptor.match && provider->descriptor.match(&facts);
}

int provider_check_abi(const struct provider *provider, const struct kernel_device *device)
{
	const struct anyverbs_provider *descriptor = &provider->descriptor;

	if (device->abi < descriptor->min_abi || device->abi > descriptor->max_abi)
		return fail(
			ENOEXEC,
			"its kernel driver has ABI version %u, but the provider %s speaks %u to %u",
			device->abi, provider->path, descriptor->min_abi, descriptor->max_abi);
	return 0;
}
