/* SPDX-License-Identifier: BSD-2-Clause */
/* Loads the system's libibverbs, and calls its few verbs that take no object. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

#include "libibverbs/qp.h"
#include "libibverbs/system/forward.h"
#include "util/audit.h"

struct system_verbs system_verbs;

/* As the library exports them, without our changes. */
static struct system_verbs vendor;
static char path[PATH_MAX];
static atomic_bool loaded;
static int load_error;
static struct anyverbs_text why_not;

static struct ibv_context *open_device(struct ibv_device *device)
{
	return system_adopt(vendor.ibv_open_device(device));
}

static int close_device(struct ibv_context *context)
{
	system_forget(context);
	return vendor.ibv_close_device(context);
}

/* Only the mask says which fields mean anything, so no rule for one argument can trace these. */
static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	qp_attr_trace(attr, mask);
	return vendor.ibv_modify_qp(qp, attr, mask);
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	address_trace("attr", attr);
	return vendor.ibv_create_ah(pd, attr);
}

/* On our own devices these outputs may be NULL, and programs have come to rely on that. */
static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		    struct ibv_qp_init_attr *init_attr)
{
	struct ibv_qp_init_attr unused;

	return vendor.ibv_query_qp(qp, attr, mask, init_attr ?: &unused);
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	void *unused;

	return vendor.ibv_get_cq_event(channel, cq, cq_context ?: &unused);
}

#define FIND(name) vendor.name = dlsym(library, #name);

static int find_verbs(void *library)
{
#define VERB(convention, type, name, ...) FIND(name)
#define BARE_VERB(type, name, ...) FIND(name)
#include "libibverbs/system/exports.h"
	FIND(ibv_get_device_list)
	FIND(ibv_free_device_list)
	FIND(ibv_import_device)
	FIND(ibv_fork_init)
	FIND(ibv_read_sysfs_file)
	/* dlsym() also searches what a library depends on, and that may be us. */
	if (!vendor.ibv_get_device_list || dlsym(library, "anyverbs_version"))
		return fail(ENOEXEC, "%s is not rdma-core's libibverbs", path);
	return 0;
}

static int open_library(void)
{
	int error = system_search(path) ?: library_check_file("the system's library", path);
	char exempt[PATH_MAX + sizeof(AUDIT_EXEMPT)];
	const char *slash = strrchr(path, '/');
	void *library;

	if (error)
		return error;
	snprintf(exempt, sizeof(exempt), "%.*s" AUDIT_EXEMPT "%s", (int)(slash - path), path,
		 slash + 1);
	/* Not RTLD_DEEPBIND, which would take malloc() from a sanitizer or another allocator. */
	library = dlopen(exempt, RTLD_NOW | RTLD_LOCAL);
	if (!library)
		return fail(ENOEXEC, "the system's library does not load: %s", dlerror());
	error = find_verbs(library) ?: private_bind(library);
	if (error)
		dlclose(library);
	return error;
}

static void load(void)
{
	load_error = open_library();
	if (load_error) {
		text_append(&why_not, "%s", reason_pending());
		return;
	}
	system_verbs = vendor;
	system_verbs.ibv_open_device = open_device;
	system_verbs.ibv_close_device = close_device;
	system_verbs.ibv_modify_qp = modify_qp;
	system_verbs.ibv_create_ah = create_ah;
	system_verbs.ibv_query_qp = query_qp;
	system_verbs.ibv_get_cq_event = get_cq_event;
	buffer_install(&system_verbs);
	newer_install(&system_verbs);
	loaded = true;
	if (fork_protection_is_requested())
		system_fork_init();
	reason_clear();
	anyverbs_log(ANYVERBS_LOG_DEBUG, "loaded the system's library from %s", path);
}

int system_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return loaded ? 0 : fail(-load_error, "%s", why_not.text);
}

const char *system_path(void)
{
	return path;
}

struct ibv_device **system_get_device_list(void)
{
	int error = system_load();
	struct ibv_device **list;

	if (error)
		return error_pointer(error);
	list = SYSTEM_CALL(vendor.ibv_get_device_list(NULL));
	if (!list)
		return fail_pointer(ENOEXEC, "%s lists no devices: %s", path, strerror(errno));
	private_copy_settings();
	return list;
}

void system_free_device_list(struct ibv_device **list)
{
	SYSTEM_CALL((vendor.ibv_free_device_list(list), 0));
}

struct ibv_context *system_import_device(int cmd_fd)
{
	struct ibv_context *context = SYSTEM_CALL(system_adopt(vendor.ibv_import_device(cmd_fd)));
	int error = errno ?: EINVAL;

	return context ?: fail_pointer(error, "%s cannot import it: %s", path, strerror(error));
}

/* When we were loaded with RTLD_LOCAL, it protects the pages of its regions itself. */
int system_fork_init(void)
{
	int error = loaded ? SYSTEM_CALL(vendor.ibv_fork_init()) : 0;

	return error ? fail(error, "%s refuses, as it does once memory has been pinned: %s", path,
			    strerror(error))
		     : 0;
}
