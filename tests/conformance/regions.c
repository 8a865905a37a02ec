// SPDX-License-Identifier: BSD-2-Clause
/* Protection domains and memory registration. */
#include <sys/mman.h>

#include "harness/suite.h"

TEST(fields, ALONE)
{
	struct buffer memory = memory_new(near, 5000, MEMORY_UNALIGNED);
	struct ibv_mr *mr = registered(memory, near->pd, full_access()).mr;
	struct ibv_mr *again = registered(memory, near->pd, full_access()).mr;

	MUST(near->pd->context == near->context);
	MUST(mr->context == near->context && mr->pd == near->pd);
	MUST(mr->addr == memory.data);
	EQUAL(mr->length, memory.length);
	MUST(mr->lkey != again->lkey && mr->rkey != again->rkey);
	expect_blank(memory);
}

TEST(domain_in_use, ALONE)
{
	struct ibv_pd *pd = pd_new(near);
	struct buffer buffer = registered(memory_new(near, 64, MEMORY_HEAP), pd, 0);
	struct qp qp;

	REFUSED(try_destroy(near, pd), EBUSY, "MR|region");
	OK(try_destroy(near, buffer.mr));
	plan.pd = pd;
	qp = qp_new(near);
	REFUSED(try_destroy(near, pd), EBUSY, "QP|queue pair");
	OK(try_destroy(near, qp.ibv));
	OK(try_destroy(near, pd));
}

TEST(remote_write_needs_local_write, ALONE)
{
	void *data = memory_new(near, 64, MEMORY_HEAP).data;

	REFUSED_NULL(ibv_reg_mr(near->pd, data, 64, IBV_ACCESS_REMOTE_WRITE), EINVAL,
		     "LOCAL_WRITE");
	REFUSED_NULL(ibv_reg_mr(near->pd, data, 64, IBV_ACCESS_REMOTE_ATOMIC), EINVAL,
		     "LOCAL_WRITE");
	KEEP(ibv_reg_mr(near->pd, data, 64, IBV_ACCESS_REMOTE_READ));
}

TEST(optional_and_unknown_rights, ALONE)
{
	void *data = memory_new(near, 64, MEMORY_HEAP).data;

	KEEP(ibv_reg_mr(near->pd, data, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING));
	KEEP(ibv_reg_mr(near->pd, data, 64, IBV_ACCESS_OPTIONAL_FIRST << 5));
	REFUSED_NULL(ibv_reg_mr(near->pd, data, 64, 1 << 17), EINVAL, "access|flag");
}

TEST(bad_ranges, ALONE)
{
	const char *words = "map|address|range|memory";
	const int access = IBV_ACCESS_LOCAL_WRITE;
	size_t page = getpagesize();
	char *pages =
		mmap(NULL, 5 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(pages != MAP_FAILED);
	OK(mprotect(pages + 4 * page, page, PROT_READ));
	REFUSED_NULL(ibv_reg_mr(near->pd, NULL, page, access), EFAULT, words);
	REFUSED_NULL(ibv_reg_mr(near->pd, pages + 4 * page, 1, access), EFAULT, "writ|read-only");
	REFUSED_NULL(ibv_reg_mr(near->pd, pages, SIZE_MAX - page, access), ANY_ERROR,
		     "length|size|range|wrap");
	OK(munmap(pages + page, page));
	REFUSED_NULL(ibv_reg_mr(near->pd, pages, 3 * page, access), EFAULT, words);
	REFUSED_NULL(ibv_reg_mr(near->pd, pages, page + 1, access), EFAULT, words);
	OK(ibv_dereg_mr(MUST(ibv_reg_mr(near->pd, pages, page, access))));
	OK(munmap(pages, 5 * page));
}

TEST(unreadable_memory, ALONE)
{
	void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(page != MAP_FAILED);
	REFUSED_NULL(ibv_reg_mr(near->pd, page, 1, 0), EFAULT, "read|map|access");
}

TEST(read_only_memory_is_a_source, RC)
{
	static const char text[] = "constant, and in the executable";
	struct buffer memory = { .data = (uint8_t *)text, .length = sizeof(text) };
	struct buffer source = registered(memory, near->pd, IBV_ACCESS_REMOTE_READ);
	struct buffer target = buffer_new(far, sizeof(text));
	char copy[sizeof(text)];
	struct qp a, b;

	connect_pair(&a, &b);
	succeed(&b, read_of(1, target, source));
	peek(target, copy);
	MUST(!strcmp(copy, text));
}

TEST(overlapping_regions_are_independent, RC)
{
	struct buffer whole = buffer_new(far, 9000), source = buffer_filled(near, 5000, 1);
	struct buffer part = registered(slice(whole, 1001, 5000), far->pd, full_access());
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_destroy(far, whole.mr));
	succeed(&a, write_of(1, source, part));
	expect_delivery(&a, &b);
	expect_pattern(part, 1);
}

/* A provider that remembers something about an address must notice what now lives there. */
static REMOTE(struct buffer, map_afresh, void *, address, size_t, length, bool, shared)
{
	int fd = memfd_create("afresh", MFD_CLOEXEC);
	void *data;

	OK(ftruncate(fd, length));
	data = mmap(address, length, PROT_READ | PROT_WRITE,
		    (shared ? MAP_SHARED : MAP_PRIVATE) | (address ? MAP_FIXED : 0), fd, 0);
	MUST(data != MAP_FAILED);
	close(fd);
	return (struct buffer){ .side = end - ends, .data = data, .length = length };
}

TEST(address_reused_for_other_memory, RC)
{
	struct buffer source = buffer_new(near, 8192), target = { 0 };
	struct qp a, b;

	connect_pair(&a, &b);
	for (int round = 1; round <= 4; round++) {
		note("mapping %d", round);
		target = registered(map_afresh(far, target.data, source.length, round != 3),
				    far->pd, full_access());
		fill(source, round);
		succeed(&a, write_of(1, source, target));
		expect_delivery(&a, &b);
		expect_pattern(target, round);
		OK(try_destroy(far, target.mr));
	}
}

TEST(iova, RC)
{
	struct buffer local = registered_as(memory_new(near, 9000, MEMORY_HEAP), 0, full_access());
	struct buffer remote =
		registered_as(memory_new(far, 9000, MEMORY_MEMFD), 0x7700000000, full_access());
	struct qp a, b;

	connect_pair(&a, &b);
	fill(slice(local, 100, 4500), 1);
	succeed(&a, write_of(1, slice(local, 100, 4500), slice(remote, 4000, 4500)));
	succeed(&a, read_of(2, slice(local, 5000, 4000), slice(remote, 4000, 4000)));
	expect_pattern(slice(remote, 4000, 4500), 1);
	expect_blank(slice(remote, 0, 4000));
	expect_pattern(slice(local, 5000, 4000), 1);
	post_recv(&b, 3, slice(remote, 10, 100));
	succeed(&a, send_of(3, slice(local, 100, 100)));
	received(&b, 3);
	expect_pattern(slice(remote, 10, 100), 1);
}

TEST(iova_hides_the_real_address, RC | IB)
{
	struct buffer remote =
		registered_as(memory_new(far, 64, MEMORY_HEAP), 0x10000, full_access());
	struct qp a, b;

	connect_pair(&a, &b);
	remote.address = (uintptr_t)remote.data;
	perform(&a, write_of(1, buffer_filled(near, 64, 1), remote), IBV_WC_REM_ACCESS_ERR);
	expect_blank(remote);
}

/* Changes a region of the near end, and describes @memory as it is reached afterwards. */
static struct buffer changed(struct ibv_mr *mr, int flags, struct ibv_pd *pd, struct buffer memory,
			     int access)
{
	int result = ibv_rereg_mr(mr, flags, pd, memory.data, memory.length, access);

	need("rereg", !result || !is_unsupported(errno));
	OK(result);
	return through(memory, mr, (uintptr_t)memory.data);
}

TEST(rereg_translation, RC | IB)
{
	struct buffer before = buffer_new(near, 4096), source = buffer_filled(far, 9000, 1), after;
	struct qp a, b;

	connect_pair(&a, &b);
	succeed(&b, write_of(1, slice(source, 0, 8), before));
	after = changed(before.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
			memory_new(near, 9000, MEMORY_MEMFD), 0);
	MUST(after.mr->addr == after.data && after.mr->length == after.length);
	succeed(&b, write_of(2, source, after));
	expect_pattern(after, 1);
	before.rkey = after.rkey;
	perform(&b, write_of(3, slice(source, 0, 4096), before), IBV_WC_REM_ACCESS_ERR);
	expect_blank(slice(before, 8, 4088));
}

TEST(rereg_rights, RC | IB)
{
	struct buffer target =
		registered(memory_new(near, 64, options.memory), near->pd, IBV_ACCESS_LOCAL_WRITE);
	struct buffer source = buffer_filled(far, 64, 1);
	struct qp a, b;

	connect_pair(&a, &b);
	target = changed(target.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, target, full_access());
	succeed(&b, write_of(1, source, target));
	target = changed(target.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, target,
			 IBV_ACCESS_REMOTE_READ);
	succeed(&b, read_of(2, source, target));
	fill(source, 2);
	perform(&b, write_of(3, source, target), IBV_WC_REM_ACCESS_ERR);
	expect_pattern(target, 1);
}

TEST(rereg_makes_writable, RC | IB)
{
	struct buffer target = registered(memory_new(near, 64, options.memory), near->pd, 0);
	struct qp a, b;

	connect_pair(&a, &b);
	target = changed(target.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, target, full_access());
	succeed(&b, write_of(1, buffer_filled(far, 64, 1), target));
	expect_pattern(target, 1);
}

TEST(rereg_domain, RC | IB)
{
	struct ibv_pd *first = pd_new(near), *last = pd_new(near);
	struct buffer target =
		registered(memory_new(near, 64, options.memory), first, full_access());
	struct buffer source = buffer_filled(far, 64, 1);
	struct qp a, b;

	connect_pair(&a, &b);
	target = changed(target.mr, IBV_REREG_MR_CHANGE_PD, near->pd, target, 0);
	MUST(target.mr->pd == near->pd);
	OK(try_destroy(near, first));
	succeed(&b, write_of(1, source, target));
	target = changed(target.mr, IBV_REREG_MR_CHANGE_PD, last, target, 0);
	REFUSED(try_destroy(near, last), EBUSY, "MR|region");
	perform(&b, write_of(2, source, target), IBV_WC_REM_ACCESS_ERR);
}

TEST(rereg_bad_input, ALONE)
{
	struct buffer buffer = buffer_new(near, 64);

	EQUAL(ibv_rereg_mr(buffer.mr, 1 << 10, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	EQUAL(errno, EINVAL);
	EQUAL(ibv_rereg_mr(buffer.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, buffer.data, 0, 0),
	      IBV_REREG_MR_ERR_INPUT);
	MUST(buffer.mr->addr == buffer.data && buffer.mr->lkey == buffer.lkey);
}
