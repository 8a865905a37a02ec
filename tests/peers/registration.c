// SPDX-License-Identifier: BSD-2-Clause
/* What ibv_reg_mr() finds out about a range, and at what cost, with and without PROCMAP_QUERY. */
#include <linux/seccomp.h>
#include <sys/resource.h>

#include "tests/peers/peers.h"

#define MANY 900

static const enum kernel {
	TODAYS,
	BEFORE_6_11,
	BEFORE_5_14,
} kernels[] = { TODAYS, BEFORE_6_11, BEFORE_5_14 };

static void pose_as(const void *kernel)
{
	if (*(const enum kernel *)kernel >= BEFORE_6_11)
		filter_call(SYS_ioctl, SECCOMP_RET_ERRNO | ENOTTY);
	if (*(const enum kernel *)kernel >= BEFORE_5_14)
		filter_call(SYS_madvise, SECCOMP_RET_ERRNO | EINVAL);
}

static void on_each_kernel(void (*body)(int socket, void *kernel))
{
	for (size_t i = 0; i < ARRAY_SIZE(kernels); i++)
		in_child(body, (void *)&kernels[i]);
}

static void expect_refusal(const struct end *end, void *memory, size_t size, int access,
			   const char *reason)
{
	MUST(!ibv_reg_mr(end->pd, memory, size, access) && errno == EFAULT);
	MUST(strstr(anyverbs_last_error(), reason));
}

static void register_bad_ranges(int socket, void *kernel)
{
	size_t page = sysconf(_SC_PAGESIZE), size = 5 * page;
	uint8_t *memory = map_file(-1, size), *middle = memory + 2 * page;
	struct end end;

	end_open(&end, 4096, false);
	pose_as(kernel);
	MUST(ibv_reg_mr(end.pd, memory + 1, size - 2, ALL_ACCESS));
	MUST(!mprotect(middle, page, PROT_READ));
	expect_refusal(&end, memory, size, ALL_ACCESS, "");
	MUST(ibv_reg_mr(end.pd, memory, size, IBV_ACCESS_REMOTE_READ));
	MUST(!mprotect(middle, page, PROT_NONE));
	expect_refusal(&end, memory, size, IBV_ACCESS_REMOTE_READ, "");
	MUST(!munmap(middle, page));
	expect_refusal(&end, memory, 2 * page + 1, IBV_ACCESS_REMOTE_READ, "");
	expect_refusal(&end, map_file(sealed_memfd(page), size), size, ALL_ACCESS,
		       "past the end of its file");
}

static void bad_ranges_are_refused(void **state)
{
	on_each_kernel(register_bad_ranges);
}

static void *map_huge_page(int flags)
{
	return mmap(NULL, 2 << 20, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | flags,
		    -1, 0);
}

static void register_absent_huge_page(int socket, void *kernel)
{
	struct end end;

	end_open(&end, 4096, false);
	pose_as(kernel);
	expect_refusal(&end, map_huge_page(MAP_NORESERVE), 2 << 20, ALL_ACCESS, "nr_hugepages");
}

static void absent_huge_pages_are_named(void **state)
{
	if (map_huge_page(0) != MAP_FAILED || map_huge_page(MAP_NORESERVE) == MAP_FAILED) {
		print_message("this kernel has huge pages to spare, or knows of none\n");
		skip();
	}
	on_each_kernel(register_absent_huge_page);
}

/* By this thread, so far. */
static long bytes_read(void)
{
	FILE *io = MUST(fopen("/proc/thread-self/io", "re"));
	char line[64];

	MUST(fgets(line, sizeof(line), io));
	fclose(io);
	return strtol(line + strlen("rchar:"), NULL, 10);
}

static void register_among_mappings(int socket, void *kernel)
{
	uint8_t *shared = map_file(sealed_memfd(MEMORY), MEMORY);
	size_t page = sysconf(_SC_PAGESIZE), count = 10000;
	struct end end;
	uint8_t *crowd;
	long before;

	end_open(&end, MEMORY, false);
	crowd = map_file(-1, count * page);
	for (size_t i = 0; i < count; i += 2)
		MUST(!mprotect(crowd + i * page, page, PROT_READ));
	MUST(crowd < end.memory && crowd < shared);
	pose_as(kernel);
	before = bytes_read();
	MUST(ibv_reg_mr(end.pd, end.memory, MEMORY, ALL_ACCESS));
	MUST(bytes_read() - before < 1000);
	MUST(ibv_reg_mr(end.pd, shared, MEMORY, ALL_ACCESS));
	MUST(bytes_read() - before < 40000);
}

static void other_mappings_are_not_read(void **state)
{
	on_each_kernel(register_among_mappings);
}

/* Looking at the descriptor in the middle of them is fatal. */
static void serve_among_descriptors(int socket, void *kernel)
{
	struct end end;
	void *closed;
	int fd = -1;

	end_open(&end, MEMORY, false);
	while (fd < MANY)
		MUST((fd = dup(socket)) >= 0);
	end.memory = map_file(sealed_memfd(MEMORY), MEMORY);
	pose_as(kernel);
	filter_call_on(SYS_fcntl, MANY / 2, SECCOMP_RET_KILL_PROCESS);
	filter_call(SYS_getdents64, SECCOMP_RET_KILL_PROCESS);
	end.mr = MUST(ibv_reg_mr(end.pd, end.memory, MEMORY, ALL_ACCESS));
	/* A memfd with no descriptor left is looked for in vain. */
	fd = sealed_memfd(MEMORY);
	closed = map_file(fd, MEMORY);
	close(fd);
	MUST(ibv_reg_mr(end.pd, closed, MEMORY, ALL_ACCESS));
	connect_over(&end, socket, 4);
	socket_barrier(socket);
}

static void memfd_is_found_among_descriptors(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(kernels); i++) {
		struct child child = child_start(serve_among_descriptors, (void *)&kernels[i]);
		struct connection conn;
		struct end end;

		end_open(&end, MEMORY, false);
		conn = connect_over(&end, child.socket, 4);
		write_until(&conn, has_mapped_sealed);
		socket_barrier(child.socket);
		child_finish(child);
		end_close(&end);
	}
}

static void bind_window(const struct connection *conn, struct ibv_mw *mw, struct ibv_mr *mr)
{
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED };

	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = ibv_inc_rkey(mw->rkey);
	wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ mr, (uintptr_t)mr->addr, 8, IBV_ACCESS_REMOTE_READ };
	MUST(!ibv_post_send(conn->qp, &wr, &bad) && !next_completion(conn->end).status);
}

/* Each QP keeps a list of them, from which the first, the last and one between have gone. */
static void destroying_a_qp_unbinds_its_own_windows(void **state)
{
	struct ibv_mw *windows[2][6];
	struct connection conns[2];
	struct ibv_mr *regions[2];
	struct end end;

	end_open(&end, MEMORY, false);
	for (int i = 0; i < 2; i++) {
		conns[i] = (struct connection){ .end = &end, .qp = qp_make(&end, IBV_QPT_RC, 4) };
		qp_connect(&end, conns[i].qp, conns[i].qp->qp_num);
		regions[i] = MUST(
			ibv_reg_mr(end.pd, end.memory, MEMORY, ALL_ACCESS | IBV_ACCESS_MW_BIND));
	}
	for (int i = 0; i < 12; i++) {
		windows[i % 2][i / 2] = MUST(ibv_alloc_mw(end.pd, IBV_MW_TYPE_2));
		bind_window(&conns[i % 2], windows[i % 2][i / 2], regions[i % 2]);
	}
	for (int i = 0; i < 2; i++) {
		assert_false(ibv_dealloc_mw(windows[i][0]) || ibv_dealloc_mw(windows[i][2]) ||
			     ibv_dealloc_mw(windows[i][5]));
		assert_int_equal(ibv_dereg_mr(regions[i]), EBUSY);
		assert_false(ibv_destroy_qp(conns[i].qp));
		assert_false(ibv_dereg_mr(regions[i]));
	}
	end_close(&end);
}

int registration_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(bad_ranges_are_refused),
		cmocka_unit_test(absent_huge_pages_are_named),
		cmocka_unit_test(other_mappings_are_not_read),
		cmocka_unit_test(memfd_is_found_among_descriptors),
		cmocka_unit_test(destroying_a_qp_unbinds_its_own_windows),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
