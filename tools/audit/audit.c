/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * For LD_AUDIT: answers a request for libibverbs or librdmacm with ours, whatever the run path, and
 * whatever the copy has been renamed to. See rtld-audit(7). Calls come under the loader's lock.
 */
#include <fcntl.h>
#include <unistd.h>

#include "util/audit.h"

#include "dynamic.h"
#include "progress.h"
#include "static_tls.h"

#define EXPORT __attribute__((visibility("default")))

static struct library {
	const char *stem, *versions;
	char path[PATH_MAX];
} libraries[2];

static char folder[PATH_MAX]; /* with its last slash */
static bool starting = true, in_library_path, silenced;

/* What becomes of each file that the loader goes on to try for the present request. */
static const struct library *replacement;
static bool skip_others;

static void find_folder(void)
{
	const char *search = variable("LD_LIBRARY_PATH="), *list = variable("LD_AUDIT=");

	while (*list) {
		size_t length = 0;

		while (*list && *list != ':' && length + 1 < sizeof(folder))
			folder[length++] = *list++;
		folder[length] = '\0';
		if (file_name(folder) != folder && equal(file_name(folder), AUDIT_LIBRARY)) {
			folder[file_name(folder) - folder - 1] = '\0';
			search = after(search, folder);
			in_library_path = search && (!*search || *search == ':');
			append(folder, sizeof(folder), "/");
			return;
		}
		list += !!*list;
	}
	folder[0] = '\0';
}

static void describe(struct library *library, const char *stem, const char *versions)
{
	library->stem = stem;
	library->versions = versions;
	append(library->path, PATH_MAX, folder);
	append(library->path, PATH_MAX, stem);
	append(library->path, PATH_MAX, ".so.1");
}

static bool is_off(const char *value)
{
	while (*value == ' ' || *value == '\t')
		value++;
	return (value[0] | ' ') == 'o' && (value[1] | ' ') == 'f';
}

/* The environment is read now, before the program can reuse its memory. */
EXPORT unsigned int la_version(unsigned int version)
{
	find_folder();
	if (!folder[0])
		return 0;
	describe(&libraries[0], "libibverbs", "IBVERBS_");
	describe(&libraries[1], "librdmacm", "RDMACM_");
	silenced = is_off(variable("ANYVERBS_LOG="));
	static_tls_begin();
	progress_begin();
	return min(version, LAV_CURRENT);
}

/* Such as libibverbs.so, libibverbs.so.1.14.44.0, or a wheel's libibverbs-1a2b3c4d.so.1.14.44. */
static bool is_named(const char *path, const struct library *library)
{
	const char *rest = after(file_name(path), library->stem);

	if (rest && *rest == '-')
		while (!after(rest, ".so") &&
		       (*rest == '-' || *rest == '.' || (*rest >= '0' && *rest <= '9') ||
			(*rest >= 'a' && *rest <= 'f')))
			rest++;
	return rest && (equal(rest, ".so") || equal(rest, ".so.1") || after(rest, ".so.1."));
}

/* This installation's, or another's that the program has chosen: its providers lie beside it. */
static bool is_anyverbs(const char *path)
{
	static char providers[PATH_MAX];
	size_t length = file_name(path) - path;

	providers[0] = '\0';
	append(providers, min(length + 1, sizeof(providers)), path);
	append(providers, sizeof(providers), "anyverbs/software");
	return length && !SYSCALL(faccessat, AT_FDCWD, providers);
}

static bool is_loaded(const struct link_map *object, const struct library *library)
{
	while (object->l_prev)
		object = object->l_prev;
	while (object && !is_same_file(object->l_name, library->path))
		object = object->l_next;
	return object;
}

static const char *redirect(const char *name, const struct link_map *requester,
			    const struct library *library, bool has_versions)
{
	bool searched = file_name(name) == name;

	if (!searched && (contains(name, AUDIT_EXEMPT) || is_anyverbs(name)))
		return name;
	/* A search that will come to ours is left alone, so that ldd prints what it always does. */
	if (in_library_path && equal(name, file_name(library->path))) {
		skip_others = true;
		return name;
	}
	if (!has_versions || !is_loaded(requester, library))
		return library->path;
	/*
	 * The loader finds version needs by the name that was asked for. It gives that name to a
	 * library that is loaded already only if a search for the name ends at the library's file.
	 */
	replacement = library;
	return name;
}

EXPORT char *la_objsearch(const char *name, uintptr_t *cookie, unsigned int flag)
{
	const struct link_map *requester = (const struct link_map *)*cookie;

	if (flag != LA_SER_ORIG) {
		if (replacement)
			return (char *)replacement->path;
		/* No file has the empty name, so the search goes on. */
		return (char *)(skip_others && !is_anyverbs(name) ? "" : name);
	}
	replacement = NULL;
	skip_others = false;
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++) {
		bool has_versions = needs_version(requester, name, libraries[i].versions);

		if (has_versions || is_named(name, &libraries[i]))
			return (char *)redirect(name, requester, &libraries[i], has_versions);
	}
	return (char *)name;
}

static void tell_of_other_copy(const char *path)
{
	static char line[PATH_MAX];
	size_t length = 0;

	progress_loaded_other(path);
	if (silenced)
		return;
	line[0] = '\0';
	append(line, sizeof(line), "anyverbs: ");
	append(line, sizeof(line) / 2, path);
	append(line, sizeof(line),
	       " is a copy of rdma-core's libibverbs, which has no soft0; make that file a link "
	       "to ");
	append(line, sizeof(line) - 1, libraries[0].path);
	for (; line[length]; length++)
		if ((unsigned char)line[length] < ' ')
			line[length] = '?';
	line[length] = '\n';
	SYSCALL(write, STDERR_FILENO, line, length + 1);
}

EXPORT unsigned int la_objopen(struct link_map *object, Lmid_t lmid, uintptr_t *cookie)
{
	if (starting)
		static_tls_add(object);
	if (!defines_version(object, "IBVERBS_PRIVATE_"))
		return 0;
	if (defines_version(object, "ANYVERBS_"))
		progress_loaded_ours();
	else if (!contains(object->l_name, AUDIT_EXEMPT))
		tell_of_other_copy(object->l_name);
	return 0;
}

EXPORT void la_activity(uintptr_t *cookie, unsigned int flag)
{
	if (flag == LA_ACT_CONSISTENT)
		starting = false;
}
