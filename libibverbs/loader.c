/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds providers, beside this library or in ANYVERBS_PROVIDER_PATH, and loads those in need. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libibverbs/core.h"
#include "libibverbs/uverbs/uverbs.h"

#define ENTRY_NAME "anyverbs_provider_entry"

/* Callers hold device.c's lock. Nothing is unloaded once it has been accepted. */
static struct provider *providers;
static char own_folder[PATH_MAX];

/* At load time, because the loader's path may be relative and the program may change directory. */
__attribute__((constructor)) static void find_own_folder(void)
{
	char library[PATH_MAX];
	Dl_info info;

	if (!dladdr(own_folder, &info) || !realpath(info.dli_fname, library))
		return;
	snprintf(own_folder, sizeof(own_folder), "%.*s/anyverbs",
		 (int)(strrchr(library, '/') - library), library);
}

struct search {
	const char *rest; /* of ANYVERBS_PROVIDER_PATH; NULL once our own folder has had its turn */
	char folder[PATH_MAX];
};

static void search_begin(struct search *search)
{
	search->rest = secure_getenv("ANYVERBS_PROVIDER_PATH") ?: "";
}

static bool search_next(struct search *search, const char *subfolder)
{
	const char *folder = own_folder;
	size_t length = strlen(own_folder);

	if (!search->rest)
		return false;
	search->rest += strspn(search->rest, ":");
	if (search->rest[0]) {
		folder = search->rest;
		length = strcspn(folder, ":");
		search->rest += length;
	} else {
		search->rest = NULL;
	}
	if (!length)
		return false;
	snprintf(search->folder, sizeof(search->folder), "%.*s%s", (int)length, folder, subfolder);
	return true;
}

/* dlopen() refuses most bad files itself, but dies of SIGBUS on one that was cut short. */
static bool is_cut_short(int fd)
{
	ElfW(Ehdr) header;
	ElfW(Phdr) segment;
	struct stat status;

	if (fstat(fd, &status) || pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(segment))
		return false;
	for (size_t i = 0; i < header.e_phnum; i++)
		if (pread(fd, &segment, sizeof(segment),
			  (off_t)(header.e_phoff + i * sizeof(segment))) != sizeof(segment) ||
		    segment.p_offset + segment.p_filesz > (uint64_t)status.st_size)
			return true;
	return false;
}

static int check_file(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	bool cut_short;

	if (fd < 0 && errno == ENOTDIR)
		errno = ENOENT;
	if (fd < 0)
		return fail_errno("read the provider %s", path);
	cut_short = is_cut_short(fd);
	close(fd);
	return cut_short ? fail(ENOEXEC, "the provider %s is cut short; install it again", path)
			 : 0;
}

static int read_descriptor(void *library, struct provider *provider)
{
	const struct anyverbs_provider *(*entry)(uint32_t) = dlsym(library, ENTRY_NAME);
	const struct anyverbs_provider *theirs;
	struct anyverbs_provider *ours = &provider->descriptor;

	if (!entry)
		return fail(ENOEXEC, "%s is not a provider: it does not export " ENTRY_NAME,
			    provider->path);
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
	error = check_file(path);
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
	return result;
}

static bool drives(const struct provider *provider, const struct kernel_device *device)
{
	const struct anyverbs_kernel_device facts = { device->name, device->modalias,
						      device->module, device->node_desc };

	if (device->driver_id != RDMA_DRIVER_UNKNOWN)
		return provider->descriptor.driver_id == device->driver_id;
	return provider->descriptor.match && provider->descriptor.match(&facts);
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
	if (drives(provider, match->device))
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
	return fail(ENOENT, "there is no provider for its kernel driver, %s; tried %s",
		    driver[0] ? driver : "which is not known", tried.text);
}

int provider_for_kernel_device(const struct kernel_device *device, const struct provider **result)
{
	struct match match = { .device = device, .likely_ones = true };
	const struct anyverbs_provider *descriptor;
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

	descriptor = &match.provider->descriptor;
	if (device->abi < descriptor->min_abi || device->abi > descriptor->max_abi)
		return fail(
			ENOEXEC,
			"its kernel driver has ABI version %u, but the provider %s speaks %u to %u",
			device->abi, match.provider->path, descriptor->min_abi,
			descriptor->max_abi);
	*result = match.provider;
	return 0;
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

	return each_file("/software", visit_software, &caller);
}
