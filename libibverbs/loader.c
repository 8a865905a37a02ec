/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds providers, beside this library or in ANYVERBS_PROVIDER_PATH, and loads those in need. */
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "libibverbs/provider_entry.h"
#include "libibverbs/uverbs/uverbs.h"

#define ENTRY_NAME "anyverbs_provider_entry"
#define SOFTWARE "/software"

/* Callers hold device.c's lock. Nothing is unloaded once it has been accepted. */
static struct provider *providers;

struct search {
	const char *rest; /* of ANYVERBS_PROVIDER_PATH; NULL once our own folder has had its turn */
	char folder[PATH_MAX + 32];
};

static void search_begin(struct search *search)
{
	search->rest = secure_getenv("ANYVERBS_PROVIDER_PATH") ?: "";
}

static bool search_next(struct search *search, const char *subfolder)
{
	const char *folder = library_folder(), *below = "";
	size_t length = strlen(folder);

	if (!search->rest)
		return false;
	search->rest += strspn(search->rest, ":");
	if (search->rest[0]) {
		folder = search->rest;
		length = strcspn(folder, ":");
		search->rest += length;
	} else {
		search->rest = NULL;
		below = "/anyverbs";
	}
	if (!length)
		return false;
	snprintf(search->folder, sizeof(search->folder), "%.*s%s%s", (int)length, folder, below,
		 subfolder);
	return true;
}

static int read_descriptor(void *library, struct provider *provider)
{
	provider_entry *entry = dlsym(library, ENTRY_NAME);

	if (!entry)
		return fail(ENOEXEC, "%s is not a provider: it does not export " ENTRY_NAME,
			    provider->path);
	return provider_describe(provider, entry);
}

/* Returns a provider or an error pointer. */
static struct provider *load(const char *folder, const char *stem, size_t stem_length)
{
	struct provider *provider;
	char path[PATH_MAX];
	void *library;
	int error;

	if (snprintf(path, sizeof(path), "%s/%.*s.so", folder, (int)stem_length, stem) >= PATH_MAX)
		return fail_pointer(ENAMETOOLONG,
				    "the provider folder %.200s... has too long a name", folder);
	for (provider = providers; provider; provider = provider->next)
		if (!strcmp(provider->path, path))
			return provider;
	error = library_check_file("the provider", path);
	if (error)
		return error_pointer(error);
	provider = calloc(1, sizeof(*provider) + strlen(path) + 1);
	if (!provider)
		return fail_pointer(ENOMEM, "out of memory");
	memcpy(provider->path, path, strlen(path) + 1);

	library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	error = library ? read_descriptor(library, provider)
			: fail(ENOEXEC, "the provider %s does not load: %s", path, dlerror());
	if (error) {
		if (library)
			dlclose(library);
		free(provider);
		return error_pointer(error);
	}
	anyverbs_log(ANYVERBS_LOG_DEBUG, "loaded the provider %s from %s",
		     provider->descriptor.name, path);
	provider->next = providers;
	providers = provider;
	return provider;
}

static size_t stem_length(const char *file)
{
	size_t length = strlen(file);

	return length > 3 && !strcmp(file + length - 3, ".so") ? length - 3 : 0;
}

static int is_library(const struct dirent *entry)
{
	return stem_length(entry->d_name) != 0;
}

/* A provider still serves when chroot(), setuid() or an upgrade has put its file out of reach. */
static int each_lost_file(const char *subfolder,
			  int (*visit)(const char *folder, const char *file, void *argument),
			  void *argument)
{
	char folder[PATH_MAX];
	int result = 0;

	for (struct provider *provider = providers; provider && !result;
	     provider = provider->next) {
		const char *file = strrchr(provider->path, '/');

		snprintf(folder, sizeof(folder), "%.*s", (int)(file - provider->path),
			 provider->path);
		if (!strcmp(strrchr(folder, '/') ?: "", SOFTWARE) == !!*subfolder &&
		    eaccess(provider->path, R_OK))
			result = visit(folder, file + 1, argument);
	}
	return result;
}

/* Calls @visit for each NAME.so in every folder, until it returns other than 0. */
static int each_file(const char *subfolder,
		     int (*visit)(const char *folder, const char *file, void *argument),
		     void *argument)
{
	struct search search;
	int result = 0;

	search_begin(&search);
	while (!result && search_next(&search, subfolder)) {
		struct dirent **entries;
		int count = scandir(search.folder, &entries, is_library, alphasort);

		if (count < 0 && errno == ENOMEM)
			return -ENOMEM;
		for (int i = 0; i < count; i++) {
			if (!result)
				result = visit(search.folder, entries[i]->d_name, argument);
			free(entries[i]);
		}
		if (count >= 0)
			free(entries);
	}
	return result ?: each_lost_file(subfolder, visit, argument);
}

struct match {
	const struct kernel_device *device;
	const struct provider *provider;
	bool likely_ones; /* which files this pass is about */
	int error;	  /* of the first likely file that was unusable */
	struct anyverbs_text reason;
};

/* Whether a file's name suggests that it is the device's provider. */
static bool is_likely(const char *file, const struct kernel_device *device)
{
	const char *driver = kernel_driver_name(device);
	size_t length = stem_length(file);

	if (kernel_driver_is_known(device))
		return length == strlen(driver) && !strncmp(file, driver, length);
	return !strncmp(file, driver, length) || !strncmp(file, device->name, length);
}

static int try_file(const char *folder, const char *file, void *argument)
{
	struct match *match = argument;
	struct provider *provider;

	if (is_likely(file, match->device) != match->likely_ones)
		return 0;
	provider = load(folder, file, stem_length(file));
	if (pointer_error(provider) == -ENOMEM)
		return -ENOMEM;
	if (pointer_error(provider)) {
		anyverbs_log(ANYVERBS_LOG_DEBUG, "%s", reason_pending());
		if (match->likely_ones && !match->error) {
			match->error = -ENOEXEC;
			text_append(&match->reason, "%s", reason_pending());
		}
		return 0;
	}
	if (provider_drives(provider, match->device))
		match->provider = provider;
	return match->provider != NULL;
}

static int fail_no_provider(const struct kernel_device *device)
{
	const char *driver = kernel_driver_name(device);
	struct anyverbs_text tried = { "" };
	struct search search;

	search_begin(&search);
	while (search_next(&search, ""))
		text_append(&tried, "%s%s/%s.so", tried.text[0] ? ", " : "", search.folder,
			    kernel_driver_is_known(device) ? driver : "*");
	return fail(ENOENT, "there is no provider for its kernel driver, %s%s; tried %s",
		    driver[0] ? driver : "which is not known",
		    device->borrowed ? ", and only anyverbs's own can drive a borrowed device" : "",
		    tried.text);
}

int provider_for_kernel_device(const struct kernel_device *device, const struct provider **result)
{
	struct match match = { .device = device, .likely_ones = true };
	int found = each_file("", try_file, &match);

	/* Without a name for the driver, only the providers themselves can tell. */
	if (!found && !kernel_driver_is_known(device)) {
		match.likely_ones = false;
		found = each_file("", try_file, &match);
	}
	if (found < 0)
		return fail(ENOMEM, "out of memory");
	if (!match.provider)
		return match.error ? fail(ENOEXEC, "%s", match.reason.text)
				   : fail_no_provider(device);

	*result = match.provider;
	return provider_check_abi(match.provider, device);
}

struct software_visit {
	int (*visit)(const struct provider *provider, void *argument);
	void *argument;
};

static int visit_software(const char *folder, const char *file, void *argument)
{
	struct provider *provider = load(folder, file, stem_length(file));
	struct software_visit *caller = argument;

	if (pointer_error(provider) == -ENOMEM)
		return -ENOMEM;
	return caller->visit(pointer_error(provider) ? NULL : provider, caller->argument);
}

int providers_of_software(int (*visit)(const struct provider *provider, void *argument),
			  void *argument)
{
	struct software_visit caller = { visit, argument };

	return each_file(SOFTWARE, visit_software, &caller);
}
