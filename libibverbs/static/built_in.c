/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * In libibverbs.a, this takes the place of loader.c and system/search.c. A provider's file, or the
 * system's library, would bind to a shared libibverbs and not to us, so neither is looked for.
 */
#include <stdlib.h>

#include "libibverbs/provider_entry.h"
#include "libibverbs/uverbs/uverbs.h"

/* PROVIDERS has PROVIDER(NAME) for each, whose entry the build has renamed. */
#define PROVIDER(name) provider_entry built_in_##name;
PROVIDERS
#undef PROVIDER

/* Callers hold device.c's lock. */
static struct built_in {
	const char *name;
	provider_entry *entry;
	struct provider *provider;
} built_in[] = {
#define PROVIDER(name) { #name, built_in_##name, NULL },
	PROVIDERS
};

static int prepare(struct built_in *one)
{
	size_t size = strlen(one->name) + 1;
	struct provider *provider;
	int error;

	if (one->provider)
		return 0;
	provider = calloc(1, sizeof(*provider) + size);
	if (!provider)
		return fail(ENOMEM, "out of memory");
	memcpy(provider->path, one->name, size);
	error = provider_describe(provider, one->entry);
	if (error)
		free(provider);
	else
		one->provider = provider;
	return error;
}

int provider_for_kernel_device(const struct kernel_device *device, const struct provider **result)
{
	for (struct built_in *one = built_in; one < built_in + ARRAY_SIZE(built_in); one++) {
		int error = prepare(one);

		if (error)
			return error;
		if (provider_drives(one->provider, device)) {
			*result = one->provider;
			return provider_check_abi(one->provider, device);
		}
	}
	return fail(ENOENT, "libibverbs.a has no provider for its kernel driver, %s",
		    kernel_driver_name(device)[0] ? kernel_driver_name(device)
						  : "which is not known");
}

int providers_of_software(int (*visit)(const struct provider *provider, void *argument),
			  void *argument)
{
	int result = 0;

	for (size_t i = 0; !result && i < ARRAY_SIZE(built_in); i++) {
		result = prepare(&built_in[i]);
		if (!result && built_in[i].provider->descriptor.list_devices)
			result = visit(built_in[i].provider, argument);
	}
	return result;
}

int system_search(char *path)
{
	return fail(ENOENT, "a program that is linked to libibverbs.a cannot use rdma-core's "
			    "providers; link it to libibverbs.so");
}
