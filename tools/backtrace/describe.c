// SPDX-License-Identifier: BSD-2-Clause
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "describe.h"

static char *(*demangle)(const char *symbol, char *buffer, size_t *length, int *status);

/* A process with C++ frames has a runtime for them, though Python loads it privately. */
void describe_init(void)
{
	void *runtime = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);

	demangle = dlsym(runtime ?: RTLD_DEFAULT, "__cxa_demangle");
	dlerror();
}

/* The end of a path says the most. */
static void copy_path(char *to, size_t size, const char *path)
{
	size_t length = strlen(path);

	if (length < size)
		memcpy(to, path, length + 1);
	else
		snprintf(to, size, "...%s", path + length - (size - sizeof("...")));
}

/* Leaves out a symbol's version, and the suffix of a compiler's copy, such as ".constprop.0". */
static void copy_function(char *to, size_t size, const char *symbol)
{
	char *bare = strndup(symbol, strcspn(symbol, "@.")), *readable = NULL;
	int status;

	if (bare && demangle && !strncmp(bare, "_Z", 2))
		readable = demangle(bare, NULL, NULL, &status);
	snprintf(to, size, "%s", readable ?: bare ?: symbol);
	free(readable);
	free(bare);
}

void frames_add(struct frames *frames, const struct return_address *address, const char *symbol,
		const char *file, unsigned int line)
{
	struct frame *frame;

	if (frames->count == BACKTRACE_FRAMES)
		return;
	frame = &frames->frame[frames->count++];
	copy_function(frame->function, sizeof(frame->function), symbol ?: "");
	copy_path(frame->file, sizeof(frame->file), file ?: "");
	copy_path(frame->object, sizeof(frame->object), address->object);
	frame->line = file ? line : 0;
	frame->offset = address->offset;
}

void describe(const struct backtrace *backtrace, struct frames *frames)
{
	const struct return_address *addresses = backtrace->addresses;
	struct symbols *opened[BACKTRACE_FRAMES] = { NULL };

	frames->count = 0;
	for (uint32_t i = 0; i < backtrace->count; i++) {
		uint32_t first = 0;

		while (strcmp(addresses[first].object, addresses[i].object) != 0)
			first++;
		if (first == i)
			opened[i] = symbols_open(addresses[i].object);
		if (opened[first])
			symbols_describe(opened[first], &addresses[i], frames);
		else
			frames_add(frames, &addresses[i], NULL, NULL, 0);
		/* The rest says nothing, and libc's debugging information is slow to unpack. */
		if (!strcmp(frames->frame[frames->count - 1].function, "main"))
			break;
	}
	for (uint32_t i = 0; i < backtrace->count; i++)
		if (opened[i])
			symbols_close(opened[i]);
}
