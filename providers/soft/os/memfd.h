/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that is shared with other processes. */
#ifndef SOFT_OS_MEMFD_H
#define SOFT_OS_MEMFD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Writing or extending a file past RLIMIT_FSIZE raises SIGXFSZ, and a memfd is no exception. */
bool file_size_is_allowed(uint64_t size);
/* Whether @fd is a memfd whose pages stay. A load from any other file could raise SIGBUS. */
bool memfd_cannot_shrink(int fd);

/* A sealed memfd, which fd_close() ends; or -1 with errno set. */
int memfd_sealed(const char *name, uint64_t size);
/* The same, mapped and kept from children. Returns NULL with errno set. */
void *memfd_create_mapped(const char *name, size_t size, int *fd);
/* Maps such a file of a peer's. Returns NULL if it is anything else, or could shrink. */
void *memfd_map(int fd, size_t size, int protection);
/* The same, to read and write a file that may be huge. Only pages that are used take memory. */
void *memfd_map_sparse(int fd, uint64_t offset, size_t size);

#endif
