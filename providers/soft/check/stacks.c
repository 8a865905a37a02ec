// SPDX-License-Identifier: BSD-2-Clause
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include <infiniband/anyverbs.h>

#include "providers/soft/check/stacks.h"
#include "util/thread.h"

#define STRING(name) #name
#define NAME_OF(macro) STRING(macro)
/* libdw keeps whole line tables on the stack. */
#define DESCRIBER_STACK (8 << 20)

static const struct backtrace_ops *ops;

/* Beside libibverbs, two folders above us. With libibverbs.a, the loader's search has to do. */
static void *open_library(const char *own_path)
{
	const char *file = strrchr(own_path, '/');
	char path[PATH_MAX];

	if (!file || strcmp(file, "/soft.so") != 0)
		return dlopen(BACKTRACE_LIBRARY, RTLD_NOW | RTLD_LOCAL);
	snprintf(path, sizeof(path), "%.*s/../../" BACKTRACE_LIBRARY, (int)(file - own_path),
		 own_path);
	return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

void stacks_load(void)
{
	__typeof__(BACKTRACE_ENTRY) *entry = NULL;
	void *library = NULL;
	Dl_info self;

	if (dladdr(&ops, &self))
		library = open_library(self.dli_fname);
	if (library)
		entry = dlsym(library, NAME_OF(BACKTRACE_ENTRY));
	if (entry)
		ops = entry(&ops, anyverbs_version());
	else
		anyverbs_log_unasked("findings will have no backtraces: %s",
				     dlerror() ?: "the program is linked statically");
}

const struct backtrace *backtrace_save(void)
{
	int saved_errno = errno;
	const struct backtrace *backtrace = ops ? ops->save() : NULL;

	errno = saved_errno;
	return backtrace;
}

struct description {
	const struct finding *finding;
	struct recorded_stacks *stacks;
};

static void *describe_all(void *argument)
{
	const struct description *description = argument;
	struct recorded_stack *to = description->stacks->stack;

	for (int i = 0; i < FINDING_STACKS; i++) {
		const struct finding_stack *from = &description->finding->stacks[i];

		if (!from->backtrace)
			continue;
		snprintf(to->what, sizeof(to->what), "%s", from->what);
		ops->describe(from->backtrace, &to++->frames);
	}
	return NULL;
}

/* In a thread of its own if one can be had, since the caller may be on a fiber's small stack. */
void stacks_describe(const struct finding *finding, struct recorded_stacks *stacks)
{
	struct description description = { finding, stacks };
	pthread_t thread;

	if (thread_start(&thread, DESCRIBER_STACK, describe_all, &description))
		describe_all(&description);
	else
		pthread_join(thread, NULL);
}
