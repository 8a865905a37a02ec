/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Files that come from a peer, and that the program may have open too. Closing any descriptor of a
 * file drops the process's fcntl() locks on it, so ours stays open while the file has locks.
 */
#ifndef SOFT_OS_PEER_FILE_H
#define SOFT_OS_PEER_FILE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The caller of either holds a lock that fork() takes. */

/* All of the memfd that is @fd of @task, if it has @inode and cannot shrink; else NULL. */
void *peer_file_map(pid_t task, int fd, uint64_t inode, size_t *size);
void peer_file_close(int fd);

#endif
