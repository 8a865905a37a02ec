/* SPDX-License-Identifier: BSD-2-Clause */
/* Who drives a kernel device: a provider of ours, or the system's libibverbs. */
#include <stdlib.h>

#include "libibverbs/core.h"

enum driver_setting {
	DRIVER_OWN,
	DRIVER_SYSTEM,
	DRIVER_UNSET,
};

int driver_choice_begin(struct driver_choice *choice)
{
	static const char *const words[] = { [DRIVER_OWN] = "own", [DRIVER_SYSTEM] = "system" };
	const char *value = secure_getenv("ANYVERBS_DRIVER");

	choice->setting =
		value && value[0] ? find_word(value, words, ARRAY_SIZE(words)) : DRIVER_UNSET;
	if (choice->setting < 0)
		return fail(EINVAL, "ANYVERBS_DRIVER is \"%.64s\", but must be system or own",
			    value);
	return 0;
}

void driver_choice_end(struct driver_choice *choice)
{
	if (choice->system_list && !choice->keep_list)
		system_free_device_list(choice->system_list);
}

static int find_in_system(struct driver_choice *choice, struct device *device)
{
	struct ibv_device **list = choice->system_list ?: system_get_device_list();

	if (pointer_error(list))
		return pointer_error(list);
	choice->system_list = list;
	while (*list && strcmp((*list)->name, device->kernel.name) != 0)
		list++;
	if (!*list)
		return fail(ENOENT,
			    "%s has no provider for it; Debian has those in ibverbs-providers",
			    system_path());
	device->provider = NULL;
	device->system = *list;
	device->system_list = choice->system_list;
	return 0;
}

static int choose_own(struct device *device, const char *why)
{
	text_append(&device->why, "%s", why);
	return provider_for_kernel_device(&device->kernel, &device->provider);
}

static int choose_system(struct driver_choice *choice, struct device *device)
{
	int error = find_in_system(choice, device);

	if (error)
		return fail(-error, "ANYVERBS_DRIVER is system, but %s", reason_pending());
	text_append(&device->why, "ANYVERBS_DRIVER is system; it goes through %s", system_path());
	return 0;
}

static int choose_by_default(struct driver_choice *choice, struct device *device)
{
	int error = provider_for_kernel_device(&device->kernel, &device->provider);
	struct anyverbs_text refusal = { "" };

	if (error == -ENOMEM)
		return error;
	if (!error && !(device->provider->descriptor.flags & ANYVERBS_PROVIDER_PREFER_SYSTEM)) {
		text_append(&device->why, "anyverbs has a provider for it");
		return 0;
	}
	text_append(&refusal, "%s", reason_pending());
	if (find_in_system(choice, device)) {
		if (error)
			return fail(-error, "%s; and %s", refusal.text, reason_pending());
		text_append(&device->why, "the vendor's provider is preferred, but %s",
			    reason_pending());
	} else {
		text_append(&device->why, "%s; it goes through %s",
			    !error	       ? "the vendor's provider is preferred"
			    : error == -ENOENT ? "anyverbs has no provider for it"
					       : refusal.text,
			    system_path());
	}
	reason_clear();
	return 0;
}

int driver_choose(struct driver_choice *choice, struct device *device)
{
	/* The system's library can only open a device for itself. */
	if (device->kernel.borrowed)
		return choose_own(device, "it is borrowed");
	if (choice->setting == DRIVER_OWN)
		return choose_own(device, "ANYVERBS_DRIVER is own");
	if (choice->setting == DRIVER_SYSTEM)
		return choose_system(choice, device);
	return choose_by_default(choice, device);
}
