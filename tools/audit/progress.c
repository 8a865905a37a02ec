/* SPDX-License-Identifier: BSD-2-Clause */
#include "providers/soft/abi/progress.h"

#include "progress.h"
#include "runtime.h"

static struct progress *records[PROGRESS_MAX_LAUNCHERS];
static int record_count;

/* Takes a free one of @count @files for @path, unless one has it already. */
static void add_file(struct progress_file *files, uint32_t count, const char *path)
{
	uint32_t hash = 0;

	for (const char *at = path; *at; at++)
		hash = hash * 31 + (unsigned char)*at;
	for (uint32_t i = 0; i < count; i++) {
		struct progress_file *file = &files[(hash + i) % count];
		uint32_t found = 0;

		if (atomic_compare_exchange_strong(&file->hash, &found, hash ?: 1))
			append(file->path, sizeof(file->path), path);
		if (!found || found == hash)
			return;
	}
}

void progress_begin(void)
{
	const char *list = variable(PROGRESS_VARIABLE "=");
	char program[PATH_MAX];
	uint64_t cookie;
	int id;

	while (record_count < PROGRESS_MAX_LAUNCHERS && progress_next(&list, &id, &cookie)) {
		long address = SYSCALL(shmat, id);
		struct progress *record = (struct progress *)address;

		if (address < 0)
			continue;
		if (record->cookie != cookie || record->version != PROGRESS_VERSION) {
			SYSCALL(shmdt, address);
			continue;
		}
		records[record_count++] = record;
		program_path(program);
		add_file(record->programs, PROGRESS_MAX_FILES, program);
	}
}

void progress_loaded_ours(void)
{
	for (int i = 0; i < record_count; i++)
		records[i]->stages |= PROGRESS_LOADED;
}

void progress_loaded_other(const char *path)
{
	for (int i = 0; i < record_count; i++)
		add_file(&records[i]->other_copy, 1, path);
}
