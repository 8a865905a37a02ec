// SPDX-License-Identifier: BSD-2-Clause
/* What no manual page promises, but cards do and programs rely on. */
#include <fcntl.h>
#include <sys/wait.h>

#include "harness/suite.h"

static struct ibv_dm *words_new(void)
{
	struct ibv_alloc_dm_attr attr = { .length = 64 };

	need("device-memory", extended_attributes().max_dm_size >= 2 * attr.length);
	return KEEP(ibv_alloc_dm(near->context, &attr));
}

TEST(device_memory_is_copied_in_words, ALONE)
{
	struct buffer host = memory_new(near, 64, MEMORY_HEAP);
	struct ibv_dm *dm = words_new();

	fill(host, 1);
	OK(ibv_memcpy_to_dm(dm, 0, host.data, 64));
	fill(host, 0);
	REFUSED(ibv_memcpy_to_dm(dm, 3, host.data, 4), EINVAL, "multiple");
	REFUSED(ibv_memcpy_to_dm(dm, 4, host.data, 3), EINVAL, "multiple");
	REFUSED(ibv_memcpy_from_dm(host.data, dm, 3, 4), EINVAL, "multiple");
	REFUSED(ibv_memcpy_from_dm(host.data, dm, 4, 3), EINVAL, "multiple");
	expect_blank(host);
	OK(ibv_memcpy_from_dm(host.data, dm, 0, 64));
	expect_pattern(host, 1);
}

TEST(empty_region_of_device_memory, ALONE)
{
	struct ibv_dm *dm = words_new();

	EQUAL(KEEP(ibv_reg_dm_mr(near->pd, dm, 0, 0, IBV_ACCESS_ZERO_BASED))->length, 0);
}

static bool device_memory_works(void)
{
	struct ibv_dm *dm =
		ibv_alloc_dm(near->context, &(struct ibv_alloc_dm_attr){ .length = 64 });
	uint32_t in = 42, out = 0;

	return dm && !ibv_memcpy_to_dm(dm, 4, &in, sizeof(in)) &&
	       !ibv_memcpy_from_dm(&out, dm, 4, sizeof(out)) && out == in && !ibv_free_dm(dm);
}

TEST(forked_child_allocates_device_memory, ALONE)
{
	int status;
	pid_t child;

	words_new();
	child = fork();
	MUST(child >= 0);
	if (!child)
		_exit(!device_memory_works());
	EQUAL(waitpid(child, &status, 0), child);
	EQUAL(status, 0);
}

/* A program copies the descriptor first, and only then learns whether importing is supported. */
TEST(command_descriptor_can_be_copied, ALONE)
{
	int copy = fcntl(near->context->cmd_fd, F_DUPFD_CLOEXEC, 0);
	struct ibv_context *context;

	MUST(copy >= 0);
	context = ibv_import_device(copy);
	/* A kernel has other reasons to refuse. */
	MUST(context || is_unsupported(errno) || strstr(near->context->device->dev_name, "uverbs"));
	/* After a refusal, libraries differ in whether they have closed the copy. */
	if (context)
		OK(ibv_close_device(context));
}

TEST(new_rights_keep_the_key, RC | IB)
{
	struct buffer target =
		registered(memory_new(near, 64, options.memory), near->pd, IBV_ACCESS_LOCAL_WRITE);
	int result = ibv_rereg_mr(target.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct qp a, b;

	need("rereg", !result || !is_unsupported(errno));
	OK(result);
	connect_pair(&a, &b);
	succeed(&b, write_of(1, buffer_filled(far, 64, 1), target));
	expect_pattern(target, 1);
}

/* The far end may have mapped the first file, under the very key that now names the second. */
TEST(moved_region_leaves_its_old_file, RC | IB)
{
	struct buffer before =
		registered(memory_new(near, 4096, MEMORY_MEMFD), near->pd, full_access());
	struct buffer after = memory_new(near, 4096, MEMORY_MEMFD);
	struct qp a, b;
	int result;

	connect_pair(&a, &b);
	for (int id = 1; id <= 3; id++)
		succeed(&b, write_of(id, buffer_filled(far, 4096, 1), before));
	result = ibv_rereg_mr(before.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, after.data,
			      after.length, 0);
	need("rereg", !result || !is_unsupported(errno));
	OK(result);
	after = through(after, before.mr, (uintptr_t)after.data);
	succeed(&b, write_of(4, buffer_filled(far, 4096, 2), after));
	expect_pattern(after, 2);
	expect_pattern(before, 1);
}
