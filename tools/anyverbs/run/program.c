/* SPDX-License-Identifier: BSD-2-Clause */
/* Looks at a program's file for what no setting of the loader's can overcome. */
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "run.h"

/* How rdma-core's messages begin, and what only ours have. */
#define THEIR_TEXT "libibverbs: Warning: "
#define OUR_TEXT "ANYVERBS_SOFT"

static bool is_executable(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

bool program_find(const char *name, char path[PATH_MAX])
{
	const char *search = strchr(name, '/') ? "" : getenv("PATH") ?: "/bin:/usr/bin";

	do {
		int length = (int)strcspn(search, ":");

		if (snprintf(path, PATH_MAX, "%.*s%s%s", length, search, length ? "/" : "", name) <
			    PATH_MAX &&
		    is_executable(path))
			return true;
		search += length;
	} while (*search++);
	return false;
}

/* Only what is loaded counts, which leaves out debugging information. */
static bool has_text(const char *file, size_t size, const char *text)
{
	const ElfW(Ehdr) *header = (const void *)file;
	ElfW(Phdr) segment;

	for (size_t i = 0; i < header->e_phnum; i++) {
		if (header->e_phoff > size || (i + 1) * sizeof(segment) > size - header->e_phoff)
			break;
		memcpy(&segment, file + header->e_phoff + i * sizeof(segment), sizeof(segment));
		if (segment.p_type == PT_LOAD && segment.p_offset <= size &&
		    memmem(file + segment.p_offset, min(segment.p_filesz, size - segment.p_offset),
			   text, strlen(text)))
			return true;
	}
	return false;
}

static enum obstacle obstacle_within(const char *file, size_t size)
{
	if (memcmp(file, ELFMAG, SELFMAG) != 0)
		return OBSTACLE_NONE;
	if (file[EI_CLASS] != (sizeof(void *) == 8 ? ELFCLASS64 : ELFCLASS32))
		return OBSTACLE_WORD_SIZE;
	return has_text(file, size, THEIR_TEXT) && !has_text(file, size, OUR_TEXT)
		       ? OBSTACLE_ARCHIVE
		       : OBSTACLE_NONE;
}

static bool gains_privileges(const char *path, const struct stat *status)
{
	return (status->st_mode & S_ISUID && status->st_uid != getuid()) ||
	       (status->st_mode & S_ISGID && status->st_gid != getgid()) ||
	       (getuid() && getxattr(path, "security.capability", NULL, 0) > 0);
}

enum obstacle program_obstacle(const char *path)
{
	enum obstacle obstacle = OBSTACLE_NONE;
	struct stat status;
	char *file;
	int fd;

	if (stat(path, &status) || !S_ISREG(status.st_mode) ||
	    status.st_size < (off_t)sizeof(ElfW(Ehdr)))
		return OBSTACLE_NONE;
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd >= 0) {
		file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
		close(fd);
		if (file != MAP_FAILED) {
			obstacle = obstacle_within(file, status.st_size);
			munmap(file, status.st_size);
		}
	}
	return !obstacle && gains_privileges(path, &status) ? OBSTACLE_PRIVILEGED : obstacle;
}

void program_explain(const char *path, enum obstacle obstacle)
{
	static const char *const explanations[] = {
		[OBSTACLE_ARCHIVE] =
			"is linked to rdma-core's libibverbs.a, which has no soft0; link "
			"it to libibverbs.so, or to the libibverbs.a of anyverbs",
		[OBSTACLE_WORD_SIZE] =
			"has another word size than these libraries, and cannot load "
			"them; build it or anyverbs again to match",
		[OBSTACLE_PRIVILEGED] = "gains privileges, so the loader ignores our settings for "
					"it; gain them first, as in 'sudo anyverbs run'",
	};

	warnx("'%s' %s", plain_text(path).text, explanations[obstacle]);
}
