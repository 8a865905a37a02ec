// SPDX-License-Identifier: BSD-2-Clause
/* Memory that is not named by an address: the device's own, descriptors, and ibv_alloc_buf(). */
#include <sys/mman.h>

#include "harness/suite.h"

#define SIZE 8192

static struct ibv_dm *device_memory_new(void)
{
	struct ibv_alloc_dm_attr attr = { .length = SIZE, .log_align_req = 6 };

	need("device-memory", extended_attributes().max_dm_size >= SIZE);
	return KEEP(ibv_alloc_dm(near->context, &attr));
}

/* Writes the pattern of seed 1 to @region from afar, and has it sent back. */
static void expect_round_trip(struct buffer region)
{
	struct buffer remote = buffer_filled(far, region.length, 1);
	struct qp a, b;

	connect_pair(&a, &b);
	succeed(&b, write_of(1, remote, region));
	expect_delivery(&b, &a);
	fill(remote, 0);
	post_recv(&b, 2, remote);
	succeed(&a, send_of(2, region));
	received(&b, 2);
	expect_pattern(remote, 1);
}

TEST(device_memory_copies, ALONE)
{
	struct buffer host = memory_new(near, SIZE, MEMORY_HEAP);
	struct ibv_dm *first = device_memory_new(), *second = device_memory_new();

	fill(host, 1);
	OK(ibv_memcpy_to_dm(first, 0, host.data, SIZE));
	fill(host, 2);
	OK(ibv_memcpy_to_dm(second, 0, host.data, SIZE));
	OK(ibv_memcpy_from_dm(host.data, first, 4000, 400));
	expect_part(slice(host, 0, 400), 1, 4000);
	REFUSED(ibv_memcpy_to_dm(first, SIZE - 4, host.data, 8), ANY_ERROR,
		"offset|beyond|outside|range");
	REFUSED(ibv_memcpy_from_dm(host.data, first, -4, 8), ANY_ERROR,
		"offset|beyond|outside|range");
}

TEST(device_memory_limits, ALONE)
{
	struct ibv_dm *dm = device_memory_new();
	struct ibv_alloc_dm_attr attr = { .length = extended_attributes().max_dm_size + 1 };
	struct ibv_mr *mr;

	REFUSED_NULL(ibv_alloc_dm(near->context, &attr), ANY_ERROR, "max_dm_size|length|bytes");
	REFUSED_NULL(ibv_reg_dm_mr(near->pd, dm, 0, SIZE, IBV_ACCESS_LOCAL_WRITE), EINVAL,
		     "ZERO_BASED");
	REFUSED_NULL(ibv_reg_dm_mr(near->pd, dm, 4, SIZE, IBV_ACCESS_ZERO_BASED), EINVAL,
		     "offset|beyond|outside|range");
	mr = KEEP(ibv_reg_dm_mr(near->pd, dm, 0, SIZE, IBV_ACCESS_ZERO_BASED));
	REFUSED(try_destroy(near, dm), EBUSY, "MR|region");
	OK(try_destroy(near, mr));
	OK(try_destroy(near, dm));
}

TEST(device_memory_as_a_region, RC)
{
	struct buffer host = memory_new(near, 4000, MEMORY_HEAP);
	struct ibv_dm *dm = device_memory_new();
	struct ibv_mr *mr = KEEP(
		ibv_reg_dm_mr(near->pd, dm, 1024, 5000, full_access() | IBV_ACCESS_ZERO_BASED));

	expect_round_trip(through(host, mr, 64));
	OK(ibv_memcpy_from_dm(host.data, dm, 1024 + 64, host.length));
	expect_pattern(host, 1);
}

/* Hardware takes only a dma-buf here. The region needs neither a mapping nor the descriptor. */
TEST(descriptor, RC)
{
	const uint64_t offset = getpagesize() + 128, iova = 0x40000000 + 128;
	struct buffer host = memory_new(near, SIZE, MEMORY_HEAP);
	int fd = memfd_create("region", MFD_CLOEXEC), copy = dup(fd);
	struct ibv_mr *mr;

	OK(ftruncate(fd, offset + SIZE));
	mr = ibv_reg_dmabuf_mr(near->pd, offset, SIZE, iova, fd, full_access());
	need("memfd-descriptor", mr);
	KEEP(mr);
	REFUSED_NULL(ibv_reg_dmabuf_mr(near->pd, offset, SIZE + getpagesize(), iova, fd, 0),
		     ANY_ERROR, "size|length|beyond|outside|bytes");
	close(fd);
	REFUSED_NULL(ibv_reg_dmabuf_mr(near->pd, offset, SIZE, iova, fd, 0), EBADF,
		     "descriptor|fd");
	expect_round_trip(through(host, mr, iova));
	EQUAL(pread(copy, host.data, SIZE, offset), SIZE);
	expect_pattern(host, 1);
	close(copy);
}

/* Release 44 has none of these names, and one binary runs on it too. */
#define NEWER(function) ((__typeof__(&(function)))optional_function(#function))

TEST(allocated_buffer, RC)
{
	struct buffer memory = { .length = SIZE };
	struct ibv_buf *handle;
	struct ibv_mr *mr;

	need("release-65", NEWER(ibv_alloc_buf));
	memory.data = NEWER(ibv_alloc_buf)(near->pd, SIZE, &handle);
	need("alloc-buf", memory.data || !is_unsupported(errno));
	MUST(memory.data);
	REFUSED_NULL(NEWER(ibv_reg_buf_mr)(near->pd, handle, memory.data + 1, 1 << 20, 0), EINVAL,
		     "buffer|outside|range");
	REFUSED_NULL(NEWER(ibv_reg_buf_mr)(pd_new(near), handle, memory.data, SIZE, 0), EINVAL,
		     "PD|domain");
	memory = slice(memory, 100, 8000);
	mr = MUST(
		NEWER(ibv_reg_buf_mr)(near->pd, handle, memory.data, memory.length, full_access()));
	expect_round_trip(through(memory, mr, (uintptr_t)memory.data));
	expect_pattern(memory, 1);
	OK(ibv_dereg_mr(mr));
	NEWER(ibv_free_buf)(handle);
}

TEST(extended_registration, RC)
{
	struct buffer memory = memory_new(near, SIZE, MEMORY_HEAP);
	struct ibv_mr_init_attr attr = { .length = SIZE,
					 .access = full_access(),
					 .comp_mask = IBV_REG_MR_MASK_IOVA,
					 .iova = 0x50000000,
					 .addr = memory.data };

	need("release-65", NEWER(ibv_reg_mr_ex));
	REFUSED_NULL(NEWER(ibv_reg_mr_ex)(near->pd, &attr), EINVAL, "ADDR|comp_mask");
	attr.comp_mask |= IBV_REG_MR_MASK_ADDR;
	expect_round_trip(through(
		memory, KEEP_OR_SKIP("iova", NEWER(ibv_reg_mr_ex)(near->pd, &attr)), attr.iova));
	expect_pattern(memory, 1);
}

TEST(imported_region, ALONE)
{
	struct buffer buffer = buffer_new(near, SIZE);
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;

	context = ibv_import_device(dup(near->context->cmd_fd));
	need("import", context);
	pd = MUST(ibv_import_pd(context, near->pd->handle));
	mr = MUST(ibv_import_mr(pd, buffer.mr->handle));
	MUST(mr->lkey == buffer.lkey && mr->rkey == buffer.rkey && mr->length == SIZE);
	ibv_unimport_mr(mr);
	ibv_unimport_pd(pd);
	OK(ibv_close_device(context));
}
