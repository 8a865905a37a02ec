// SPDX-License-Identifier: BSD-2-Clause
/* On the model, whose kernel does not copy on fork(), ibv_fork_init() protects a vendor's MRs. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "loop.h"

static bool child_has(void *page)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(!!msync(page, 1, MS_ASYNC));
	MUST(waitpid(child, &status, 0) == child && WIFEXITED(status));
	return !WEXITSTATUS(status);
}

int main(void)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_context *context;
	struct ibv_mr *mrs[2];
	struct ibv_pd *pd;

	MUST(!ibv_fork_init());
	context = MUST(setup_open("mlx5_0"));
	MUST(!strcmp(anyverbs_device_driver(context->device), "system"));
	pd = MUST(ibv_alloc_pd(context));
	for (int i = 0; i < 2; i++)
		mrs[i] = MUST(ibv_reg_mr(pd, page, 64 + i, 0));
	for (int i = 0; i < 2; i++)
		MUST(!child_has(page) && !ibv_dereg_mr(mrs[i]));
	MUST(child_has(page));
	return ibv_dealloc_pd(pd) || ibv_close_device(context);
}
