// SPDX-License-Identifier: BSD-2-Clause
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "providers/soft/os/memfd.h"
#include "util/descriptor.h"

static void *map_unforked(int fd, uint64_t offset, size_t size, int protection)
{
	void *memory = mmap(NULL, size, protection, MAP_SHARED, fd, offset);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTFORK);
	return memory;
}

bool file_size_is_allowed(uint64_t size)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur;
}

bool memfd_cannot_shrink(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs filesystem;

	/* Huge pages can run out. */
	return seals >= 0 && seals & F_SEAL_SHRINK && !fstatfs(fd, &filesystem) &&
	       filesystem.f_type == TMPFS_MAGIC;
}

int memfd_sealed(const char *name, uint64_t size)
{
	int fd;

	if (!file_size_is_allowed(size)) {
		errno = EFBIG;
		return -1;
	}
	fd = fd_own(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (fd >= 0 && !ftruncate(fd, size) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return fd;
	fd_close(fd);
	return -1;
}

void *memfd_create_mapped(const char *name, size_t size, int *fd)
{
	void *memory;

	*fd = memfd_sealed(name, size);
	memory = *fd < 0 ? NULL : map_unforked(*fd, 0, size, PROT_READ | PROT_WRITE);
	if (!memory && *fd >= 0) {
		fd_close(*fd);
		*fd = -1;
		errno = ENOMEM;
	}
	return memory;
}

static bool has_lasting_range(int fd, uint64_t offset, size_t size)
{
	struct stat status;

	return memfd_cannot_shrink(fd) && !fstat(fd, &status) &&
	       (uint64_t)status.st_size >= offset && status.st_size - offset >= size;
}

void *memfd_map(int fd, size_t size, int protection)
{
	return has_lasting_range(fd, 0, size) ? map_unforked(fd, 0, size, protection) : NULL;
}

void *memfd_map_sparse(int fd, uint64_t offset, size_t size)
{
	/* After mlockall(), a mapping with any right would bring in every page. */
	void *memory = has_lasting_range(fd, offset, size)
			       ? map_unforked(fd, offset, size, PROT_NONE)
			       : NULL;

	if (!memory)
		return NULL;
	/* That does nothing but to say whether it is locked. A filter may kill for munlock(). */
	if (NOCANCEL(msync(memory, size, MS_INVALIDATE)))
		syscall(SYS_munlock, memory, size);
	/* A core dump would bring in every page too. */
	madvise(memory, size, MADV_DONTDUMP);
	if (!mprotect(memory, size, PROT_READ | PROT_WRITE))
		return memory;
	munmap(memory, size);
	return NULL;
}
