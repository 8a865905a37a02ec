/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of ANYVERBS_SOFT_SHARE_MEMORY share. Each runs in a process of its own. */
#ifndef TESTS_SHARE_MEMORY_H
#define TESTS_SHARE_MEMORY_H

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/soft/rig.h"

#define SETTING "ANYVERBS_SOFT_SHARE_MEMORY"
#define MOVED_NAME "anyverbs-moved"
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PAGE ((size_t)getpagesize())
#define SIZE (8 * PAGE)
#define FILL 0x5a

struct test {
	const char *name; /* NULL at the end of a list */
	void (*run)(void);
};

#define TEST(function)              \
	{                           \
#function, function \
	}

extern const struct test mapping_tests[], thread_tests[], fork_tests[], in_place_tests[],
	peer_tests[], many_tests[];

_Noreturn void skip_test(const char *reason);
/* Skips the test unless the kernel can make a thread's store wait. */
void need_userfaultfd(void);
/* From now on that system call fails with EPERM. */
void deny_call(int number);

struct ibv_pd *open_pd(void);
/* Full of FILL, amid a larger mapping. */
uint8_t *new_pages(size_t size);

/* Between these two, standard error is collected. It must hold @words. */
void log_begin(void);
void log_expect(const char *words);

/* Each registers with all rights, and checks what became of the first whole page. */
struct ibv_mr *register_moved(struct ibv_pd *pd, void *address, size_t length);
struct ibv_mr *register_in_place(struct ibv_pd *pd, void *address, size_t length,
				 const char *reason);
void deregister(struct ibv_mr *mr);

/* A line of /proc/self/maps, or all zeros. */
struct mapping {
	uintptr_t start;
	uintptr_t end;
	char rights[5];
	bool moved;
};

struct mapping mapping_at(const void *address);
bool is_moved(const void *address);
/* Whether the process has no mapping of the memfd, and that has no page. */
bool nothing_is_moved(void);

#endif
