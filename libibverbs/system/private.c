/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * rdma-core's private names. Its providers and vendor libraries bind them to us, because we have
 * its soname. Their prototypes and layouts change between releases, so we only pass calls on.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "libibverbs/system/forward.h"

/* Releases 34 to 56 share one version. Every name is given all of them. */
#define EACH_VERSION(with, ...)                                                                 \
	with(34, __VA_ARGS__) with(57, __VA_ARGS__) with(59, __VA_ARGS__) with(64, __VA_ARGS__) \
		with(65, __VA_ARGS__)

#define SYMVER(version, name) \
	".symver compat_" #name "_" #version ", " #name "@IBVERBS_PRIVATE_" #version "\n"
#define IN_VERSION(version, symbol, name)                                                    \
	extern __typeof__(symbol) compat_##name##_##version __attribute__((alias(#symbol))); \
	__asm__(SYMVER(version, name));
#define PRIVATE(symbol, name) EACH_VERSION(IN_VERSION, symbol, name)

static void ignore(void)
{
}

static int refuse(void)
{
	return anyverbs_set_error(
		"vendor library", EOPNOTSUPP,
		"this call needs a device that the system's libibverbs drives, in "
		"the vendor library's own release");
}

static void *refuse_pointer(void)
{
	refuse();
	return NULL;
}

/* A jump leaves registers and stack as they are, which C cannot promise without a prototype. */
#if defined(__x86_64__)
#define JUMP_THROUGH(pointer) "endbr64\n jmp *" pointer "(%rip)\n"
#elif defined(__aarch64__)
/* The hint is "bti c", which older assemblers lack. */
#define JUMP_THROUGH(pointer) \
	"hint #34\n adrp x16, " pointer "\n ldr x16, [x16, #:lo12:" pointer "]\n br x16\n"
#endif

#ifdef JUMP_THROUGH
#define LABEL(version, name)                                                                     \
	".globl compat_" #name "_" #version "\n.type compat_" #name "_" #version ", %function\n" \
	"compat_" #name "_" #version ":\n" SYMVER(version, name)
#define JUMP(name, initial)                                                                   \
	__attribute__((used)) static void *target_##name = initial;                           \
	extern const char jump_##name[] __attribute__((visibility("hidden")));                \
	__asm__(".pushsection .text\n.balign 16\njump_" #name ":\n" EACH_VERSION(LABEL, name) \
			JUMP_THROUGH("target_" #name) ".popsection");
#include "libibverbs/system/private_names.h"
#undef JUMP

static const struct jump {
	const char *name;
	const void *code;
	void **target;
} jumps[] = {
#define JUMP(name, initial) { #name, jump_##name, &target_##name },
#include "libibverbs/system/private_names.h"
};

static int bind_jumps(void *library)
{
	for (const struct jump *jump = jumps; jump < jumps + ARRAY_SIZE(jumps); jump++)
		*jump->target = dlsym(library, jump->name) ?: *jump->target;
	return 0;
}

void *private_target(void *function)
{
	for (const struct jump *jump = jumps; jump < jumps + ARRAY_SIZE(jumps); jump++)
		if (jump->code == function)
			return *jump->target;
	return function;
}
#else
#define JUMP(name, initial) PRIVATE(initial, name)
#include "libibverbs/system/private_names.h"

static int bind_jumps(void *library)
{
	return fail(ENOEXEC, "anyverbs can use the system's library only on x86-64 and aarch64");
}

void *private_target(void *function)
{
	return function;
}
#endif

/* A vendor's library that a program links announces its driver before anything is loaded. */
struct driver {
	struct driver *next;
	int version;
	const void *ops;
	char library[];
};

/* Under state_lock. */
static struct driver *early_drivers;
static void (*vendor_register)(const void *ops);
static int vendor_version;

static struct driver *driver_new(int version, const void *ops)
{
	struct driver *driver;
	Dl_info info;

	if (!dladdr(ops, &info))
		return NULL;
	driver = malloc(sizeof(*driver) + strlen(info.dli_fname) + 1);
	if (!driver)
		return NULL;
	*driver = (struct driver){ .version = version, .ops = ops };
	memcpy(driver->library, info.dli_fname, strlen(info.dli_fname) + 1);
	return driver;
}

static void pass_on(int version, const void *ops)
{
	if (version == vendor_version)
		vendor_register(ops);
	else
		anyverbs_log(
			ANYVERBS_LOG_WARN,
			"a vendor library has version %d of rdma-core's private interface, but "
			"%s has %d, so its direct verbs will decline every device",
			version, system_path(), vendor_version);
}

static void register_driver(int version, const void *ops)
{
	struct driver *driver = driver_new(version, ops), *old = NULL;
	struct driver **link = &early_drivers;
	bool early;

	pthread_mutex_lock(&state_lock);
	early = !vendor_register;
	if (early && driver) {
		/* A library that was unloaded may come back at the same address. */
		while (*link && (*link)->ops != ops)
			link = &(*link)->next;
		old = *link;
		driver->next = old ? old->next : NULL;
		*link = driver;
	}
	pthread_mutex_unlock(&state_lock);
	free(early ? old : driver);
	if (!early)
		pass_on(version, ops);
}

#define REGISTER(version, unused)                              \
	static void register_driver_##version(const void *ops) \
	{                                                      \
		register_driver(version, ops);                 \
	}                                                      \
	IN_VERSION(version, register_driver_##version, verbs_register_driver_##version)
EACH_VERSION(REGISTER, )

/* Whether its library is still there. If so it stays, since a driver cannot be taken back. */
static bool hold(const struct driver *driver)
{
	Dl_info info;

	return dladdr(driver->ops, &info) && !strcmp(info.dli_fname, driver->library) &&
	       dlopen(driver->library, RTLD_LAZY | RTLD_NOLOAD);
}

static void replay_drivers(void (*function)(const void *ops), int version)
{
	struct driver *driver, *next;

	pthread_mutex_lock(&state_lock);
	vendor_register = function;
	vendor_version = version;
	next = early_drivers;
	early_drivers = NULL;
	pthread_mutex_unlock(&state_lock);
	while ((driver = next)) {
		next = driver->next;
		if (hold(driver))
			pass_on(driver->version, driver->ops);
		free(driver);
	}
}

/* The one that is data. Unless we were loaded with RTLD_LOCAL, the library itself sets ours. */
static bool allow_disassociate_destroy;
static const bool *vendor_allow_disassociate_destroy;

PRIVATE(allow_disassociate_destroy, verbs_allow_disassociate_destroy)

void private_copy_settings(void)
{
	if (vendor_allow_disassociate_destroy && *vendor_allow_disassociate_destroy)
		compat_verbs_allow_disassociate_destroy_34 = true;
}

static struct ibv_context *(*vendor_open_device)(struct ibv_device *device, void *private_data);

/* mlx5dv_open_device() and its like come this way, and not through ibv_open_device(). */
static struct ibv_context *open_device(struct ibv_device *device, void *private_data)
{
	if (!device_is_system(device) || system_load())
		return refuse_pointer();
	return SYSTEM_CALL(system_adopt(vendor_open_device(device, private_data)));
}

PRIVATE(open_device, verbs_open_device)

static int (*vendor_gid_type)(struct ibv_context *context, uint8_t port, unsigned int index,
			      int *type);

/* ibv_devinfo and pyverbs need true answers, in sysfs's terms: 1 is RoCE v2, 0 anything else. */
static int gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
	struct ibv_gid_entry entry;
	int error = context_check(context) ?: gid_read(context, "index", port, index, &entry);

	if (error && error != -ENODATA)
		return error;
	*type = !error && entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

static int query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
	if (context && device_is_system(context->device))
		return SYSTEM_CALL(vendor_gid_type(context, port, index, type));
	return VERB_MINUS_ONE("ibv_query_gid_type", gid_type(context, port, index, type));
}

PRIVATE(query_gid_type, ibv_query_gid_type)

/* Newer releases declare this for programs, but export it as private. */
static const char *opcode_str(enum ibv_wr_opcode opcode)
{
	return ibv_wr_opcode_str(opcode);
}

PRIVATE(opcode_str, ibv_wr_opcode_str)

#define NUMBER(version, unused) version,

int private_bind(void *library)
{
	static const int versions[] = { EACH_VERSION(NUMBER, ) };

	vendor_open_device = dlsym(library, "verbs_open_device");
	vendor_gid_type = dlsym(library, "ibv_query_gid_type");
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		char name[64];
		void *function;
		int error;

		snprintf(name, sizeof(name), "verbs_register_driver_%d", versions[i]);
		function = dlsym(library, name);
		if (!function)
			continue;
		error = bind_jumps(library);
		if (error)
			return error;
		vendor_allow_disassociate_destroy =
			dlsym(library, "verbs_allow_disassociate_destroy");
		replay_drivers(function, versions[i]);
		return 0;
	}
	return fail(ENOEXEC,
		    "%s is not of rdma-core 34 to 65, whose providers anyverbs %s can serve",
		    system_path(), anyverbs_version());
}
