/* SPDX-License-Identifier: BSD-2-Clause */
/* What the groups of tests share. */
#ifndef TESTS_PEERS_PEERS_H
#define TESTS_PEERS_PEERS_H

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cmocka.h>

#include "tests/soft/rig.h"

#define MEMORY 65536
#define READ_WRITE (PROT_READ | PROT_WRITE)

int identity_tests(void);
/* What a target of those becomes by exec(). */
int be_successor(int socket);
int files_tests(void);
int limits_tests(void);
int registration_tests(void);

/* Called once, just before this process's next process_vm_readv() or process_vm_writev(). */
extern void (*before_copy)(pid_t task);
/* How many of those it has made into other processes. */
extern _Atomic long kernel_copies;

/* Opens an end whose region is @memory. */
void end_open_at(struct end *end, void *memory, size_t size);
int sealed_memfd(size_t size);
void *map_file(int fd, size_t size);
/* Writes to the peer until @done says so. The first requests always take the ring. */
void write_until(const struct connection *conn, bool (*done)(void));
bool has_copied_by_kernel(void);
bool has_mapped_sealed(void);
/* Says why not. */
bool can_change_user(void);
/* From now on that system call gets @action, a SECCOMP_RET_ value, in every thread. */
void filter_call(int number, uint32_t action);
/* The same, only if its first argument is @fd. */
void filter_call_on(int number, int fd, uint32_t action);
/* For a test that changes its process for good. */
void in_child(void (*body)(int socket, void *argument), void *argument);

#endif
