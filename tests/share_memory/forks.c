// SPDX-License-Identifier: BSD-2-Clause
/* A child has its own copy of what has moved, or else nothing. */
#include <signal.h>
#include <sys/wait.h>

#include "tests/share_memory/share_memory.h"

/* The parent changes its bytes before the first barrier, and looks at them after the child. */
static void use_own_copy(int socket, void *argument)
{
	struct ibv_mr *inherited = argument;
	uint8_t *pages = inherited->addr;

	socket_barrier(socket);
	MUST(is_all(pages, SIZE, FILL));
	memset(pages, 2, SIZE);
	deregister(inherited);
	MUST(is_all(pages, SIZE, 2));
}

static void fork_and_compare(struct ibv_mr *mr, void (*body)(int socket, void *argument))
{
	struct child child = child_start(body, mr);

	memset(mr->addr, 1, SIZE);
	socket_barrier(child.socket);
	child_finish(child);
	MUST(is_all(mr->addr, SIZE, 1));
}

static void child_has_a_private_copy(void)
{
	struct ibv_mr *mr = register_moved(open_pd(), new_pages(SIZE), SIZE);

	/* Not even this gives it the parent's pages. */
	MUST(!madvise(mr->addr, SIZE, MADV_DOFORK));
	fork_and_compare(mr, use_own_copy);
	MUST(is_moved(mr->addr));
}

static void register_own_copy(int socket, void *argument)
{
	const struct ibv_mr *inherited = argument;

	MUST(nothing_is_moved());
	register_moved(open_pd(), inherited->addr, SIZE);
	use_own_copy(socket, argument);
}

static void child_moves_its_copy_to_its_own_file(void)
{
	fork_and_compare(register_moved(open_pd(), new_pages(SIZE), SIZE), register_own_copy);
}

static void child_has_a_copy_without_proc(void)
{
	struct ibv_mr *mr = register_moved(open_pd(), new_pages(SIZE), SIZE);

	deny_call(SYS_openat);
	fork_and_compare(mr, use_own_copy);
}

static void look_at_grown(int socket, void *grown)
{
	MUST(is_all(grown, 2 * SIZE, 1) && nothing_is_moved());
	MUST(!strcmp(mapping_at(grown).rights, "r--p"));
}

static void child_has_a_copy_of_a_changed_mapping(void)
{
	uint8_t *pages = new_pages(SIZE), *grown;

	register_moved(open_pd(), pages, SIZE);
	grown = mremap(pages, SIZE, 2 * SIZE, MREMAP_MAYMOVE);
	MUST(grown != MAP_FAILED);
	memset(grown, 1, 2 * SIZE);
	MUST(!mprotect(grown, PAGE, PROT_READ));
	child_finish(child_start(look_at_grown, grown));
}

static void child_without_fork_handlers_cannot_reach_the_parent(void)
{
	uint8_t *pages = new_pages(SIZE);
	int status;
	long pid;

	register_moved(open_pd(), pages, SIZE);
#ifdef __s390__
	pid = syscall(SYS_clone, 0L, (long)SIGCHLD);
#else
	pid = syscall(SYS_clone, (long)SIGCHLD, 0L, 0L, 0L, 0L);
#endif
	if (!pid)
		syscall(SYS_exit_group, (long)!syscall(SYS_msync, pages, PAGE, (long)MS_ASYNC));
	MUST(waitpid((pid_t)pid, &status, 0) == pid && !status);
}

const struct test fork_tests[] = {
	TEST(child_has_a_private_copy),
	TEST(child_moves_its_copy_to_its_own_file),
	TEST(child_has_a_copy_without_proc),
	TEST(child_has_a_copy_of_a_changed_mapping),
	TEST(child_without_fork_handlers_cannot_reach_the_parent),
	{ 0 },
};
