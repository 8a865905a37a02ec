/* SPDX-License-Identifier: BSD-2-Clause */
/* Where this library lies, and whether another's file is fit to load. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libibverbs/core.h"

static char own_folder[PATH_MAX];

/* At load time, because the loader's path may be relative and the program may change directory. */
__attribute__((constructor)) static void find_own_folder(void)
{
	char library[PATH_MAX];
	Dl_info info;

	if (!dladdr(own_folder, &info) || !realpath(info.dli_fname, library))
		return;
	memcpy(own_folder, library, strrchr(library, '/') - library);
}

const char *library_folder(void)
{
	return own_folder;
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

int library_check_file(const char *what, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	bool cut_short;

	if (fd < 0 && errno == ENOTDIR)
		errno = ENOENT;
	if (fd < 0)
		return fail_errno("read %s %s", what, path);
	cut_short = is_cut_short(fd);
	close(fd);
	return cut_short ? fail(ENOEXEC, "%s %s is cut short; install it again", what, path) : 0;
}
