/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds the libibverbs that the program would have had. dlopen() cannot: for that name it answers
 * with us. So this goes through the places of ld.so(8), in its order, and passes over our copies.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libibverbs/system/forward.h"

#define SONAME "libibverbs.so.1"
#define CACHE_PATH "/etc/ld.so.cache"
#define CACHE_MAGIC "glibc-ld.so.cache1.1"

/* The linker defines it, as the start of this library. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

/* What a loaded program or library adds to the search. */
struct search_paths {
	char origin[PATH_MAX]; /* its folder, or "" */
	char *rpath;
	char *runpath;
};

struct search {
	char *path;
	struct search_paths program;
	struct search_paths
		client; /* the first library that links libibverbs, if the program does not */
	size_t objects;
	char own_folder[PATH_MAX];
	struct anyverbs_text copy; /* the last copy of ours that was passed over, not being us */
};

struct mapping {
	const char *bytes;
	size_t size;
};

/* An empty file, or anything but a file, has no bytes. Returns whether @path opens. */
static bool map_file(const char *path, struct mapping *file)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat status;
	void *bytes;

	*file = (struct mapping){ "", 0 };
	if (fd < 0)
		return false;
	if (!fstat(fd, &status) && S_ISREG(status.st_mode) &&
	    (bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0)) != MAP_FAILED)
		*file = (struct mapping){ bytes, status.st_size };
	close(fd);
	return true;
}

static void unmap_file(const struct mapping *file)
{
	if (file->size)
		munmap((void *)file->bytes, file->size);
}

static bool is_for_another_processor(const struct mapping *file)
{
	const ElfW(Ehdr) *header = (const void *)file->bytes;

	return file->size >= sizeof(*header) && !memcmp(header->e_ident, ELFMAG, SELFMAG) &&
	       (header->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
		header->e_machine != __ehdr_start.e_machine);
}

/* Leaves the folder of @file in @folder, with links resolved, or "". */
static void find_folder(const char *file, char *folder)
{
	if (realpath(file, folder))
		*strrchr(folder, '/') = '\0';
	else
		folder[0] = '\0';
}

/* A broken file ends the search, as it would have ended the program. */
static bool try_file(struct search *search, const char *path)
{
	static const char our_export[] = "anyverbs_last_error";
	char folder[PATH_MAX];
	struct mapping file;
	bool ours, skip;

	if (strlen(path) >= PATH_MAX || !map_file(path, &file))
		return false;
	ours = memmem(file.bytes, file.size, our_export, sizeof(our_export));
	skip = ours || is_for_another_processor(&file);
	unmap_file(&file);
	find_folder(path, folder);
	if (ours && strcmp(folder, search->own_folder) != 0)
		snprintf(search->copy.text, sizeof(search->copy.text), "%.512s", path);
	if (!skip)
		memcpy(search->path, path, strlen(path) + 1);
	return !skip;
}

static size_t origin_token_length(const char *folder)
{
	if (!strncmp(folder, "${ORIGIN}", strlen("${ORIGIN}")))
		return strlen("${ORIGIN}");
	return strncmp(folder, "$ORIGIN", strlen("$ORIGIN")) ? 0 : strlen("$ORIGIN");
}

/* @folders has colons between its entries, and may be NULL. */
static bool try_folders(struct search *search, const char *folders, const char *origin)
{
	char path[PATH_MAX];

	while (folders && *folders) {
		size_t length = strcspn(folders, ":;"), token = origin_token_length(folders);

		/* Whoever starts a set-user-id program can choose its origin, with a hard link. */
		if (length && (!token || (origin[0] && !getauxval(AT_SECURE))) &&
		    snprintf(path, sizeof(path), "%s%.*s/" SONAME, token ? origin : "",
			     (int)(length - token), folders + token) < PATH_MAX &&
		    try_file(search, path))
			return true;
		folders += length + !!folders[length];
	}
	return false;
}

/* What ldconfig(8) writes. Offsets count from the header, which an older table may precede. */
struct cache_header {
	char magic[sizeof(CACHE_MAGIC) - 1];
	uint32_t count;
	uint32_t unused[6];
};

struct cache_entry {
	int32_t flags;
	uint32_t name;
	uint32_t path;
	uint32_t unused;
	uint64_t hwcap;
};

static bool try_cache_entries(struct search *search, const char *table, size_t size)
{
	struct cache_header header;
	struct cache_entry entry;

	if (size < sizeof(header))
		return false;
	memcpy(&header, table, sizeof(header));
	for (size_t i = 0; i < min((size_t)header.count, (size - sizeof(header)) / sizeof(entry));
	     i++) {
		memcpy(&entry, table + sizeof(header) + i * sizeof(entry), sizeof(entry));
		if (!entry.hwcap && (size_t)entry.name + sizeof(SONAME) <= size &&
		    !memcmp(table + entry.name, SONAME, sizeof(SONAME)) && entry.path < size &&
		    memchr(table + entry.path, '\0', size - entry.path) &&
		    try_file(search, table + entry.path))
			return true;
	}
	return false;
}

static bool try_cache(struct search *search)
{
	struct mapping file;
	const char *table;
	bool found;

	map_file(CACHE_PATH, &file);
	table = memmem(file.bytes, file.size, CACHE_MAGIC, strlen(CACHE_MAGIC));
	found = table && try_cache_entries(search, table, file.bytes + file.size - table);
	unmap_file(&file);
	return found;
}

/* The loader's built-in folders begin with the one that holds the C library. */
static bool try_defaults(struct search *search)
{
	char folder[PATH_MAX] = "";
	Dl_info libc;

	if (dladdr(getauxval, &libc))
		find_folder(libc.dli_fname, folder);
	return try_folders(search, folder, "") || try_folders(search, "/usr/lib64:/usr/lib", "");
}

static const ElfW(Dyn) * dynamic_section(const struct dl_phdr_info *object)
{
	for (size_t i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
			return (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
	return NULL;
}

/* The string of the first entry that has @tag, and is @wanted unless that is NULL. */
static const char *dynamic_string(const struct dl_phdr_info *object, long tag, const char *wanted)
{
	const ElfW(Dyn) *first = dynamic_section(object);
	uintptr_t strings = 0;

	for (const ElfW(Dyn) *entry = first; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == DT_STRTAB)
			strings = entry->d_un.d_ptr;
	/* Some loaders relocate this entry, and some do not. */
	if (strings < object->dlpi_addr)
		strings += object->dlpi_addr;
	for (const ElfW(Dyn) *entry = first; entry && entry->d_tag != DT_NULL; entry++) {
		const char *text = (const char *)(strings + entry->d_un.d_val);

		if (entry->d_tag == tag && (!wanted || !strcmp(text, wanted)))
			return text;
	}
	return NULL;
}

/* Copies, because another thread may unload the object. */
static void read_paths(const struct dl_phdr_info *object, struct search_paths *paths)
{
	const char *runpath = dynamic_string(object, DT_RUNPATH, NULL);
	const char *rpath = dynamic_string(object, DT_RPATH, NULL);

	paths->runpath = runpath ? strdup(runpath) : NULL;
	paths->rpath = rpath && !runpath ? strdup(rpath) : NULL;
}

/* The program comes first. Returns 1, to end the walk, at the first that links libibverbs. */
static int find_client(struct dl_phdr_info *object, size_t size, void *argument)
{
	bool links = dynamic_string(object, DT_NEEDED, SONAME);
	struct search *search = argument;
	size_t length = strlen(search->own_folder);
	char *origin = search->client.origin;

	if (!search->objects++) {
		find_folder("/proc/thread-self/exe", search->program.origin);
		read_paths(object, &search->program);
		memcpy(origin, search->program.origin, PATH_MAX);
	} else if (links) {
		find_folder(object->dlpi_name, origin);
		/* Our librdmacm and providers would not have been there. */
		links = strncmp(origin, search->own_folder, length) != 0 ||
			(origin[length] && strncmp(origin + length, "/anyverbs", 9) != 0);
	}
	if (links)
		read_paths(object, &search->client);
	return links;
}

static bool try_all(struct search *search)
{
	const struct search_paths *program = &search->program;
	/* With no client, it was dlopen() that loaded us. */
	const struct search_paths *client =
		dl_iterate_phdr(find_client, search) ? &search->client : program;

	if (!client->runpath && (try_folders(search, client->rpath, client->origin) ||
				 try_folders(search, program->rpath, program->origin)))
		return true;
	return try_folders(search, secure_getenv("LD_LIBRARY_PATH"), program->origin) ||
	       try_folders(search, client->runpath, client->origin) || try_cache(search) ||
	       try_defaults(search);
}

int system_search(char *path)
{
	struct search *search = calloc(1, sizeof(*search));
	int error = 0;

	if (!search)
		return fail(ENOMEM, "out of memory");
	search->path = path;
	snprintf(search->own_folder, sizeof(search->own_folder), "%s", library_folder());
	if (!try_all(search))
		error = fail(ENOENT, "rdma-core's " SONAME " is not installed%s%s%s",
			     search->copy.text[0] ? " (" : "", search->copy.text,
			     search->copy.text[0] ? " is a copy of anyverbs)" : "");
	free(search->program.rpath);
	free(search->program.runpath);
	free(search->client.rpath);
	free(search->client.runpath);
	free(search);
	return error;
}
