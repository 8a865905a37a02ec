// SPDX-License-Identifier: BSD-2-Clause
/* What is left where it is, each with its reason. The registration succeeds all the same. */
#include <alloca.h>
#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "providers/soft/abi/directory.h"
#include "tests/share_memory/share_memory.h"

#define IS_STACK "its mapping is a stack"

static void expect_in_place(struct ibv_pd *pd, void *address, size_t length, const char *reason)
{
	deregister(register_in_place(pd, address, length, reason));
}

static void *map_with(size_t size, int protection, int flags, int fd)
{
	void *memory = mmap(NULL, size, protection, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

static void only_private_heap_pages_move(void)
{
	struct ibv_pd *pd = open_pd();
	uint8_t *pages = new_pages(SIZE);
	int fd = memfd_create("file", MFD_CLOEXEC);

	MUST(!ftruncate(fd, (off_t)SIZE));
	expect_in_place(pd, pages + 1, 2 * PAGE - 2, "it has no whole page");
	expect_in_place(pd, map_with(SIZE, READ_WRITE, MAP_SHARED, -1), SIZE, "it is shared");
	expect_in_place(pd, map_with(SIZE, READ_WRITE, MAP_PRIVATE, fd), SIZE, "or a file's");
	expect_in_place(pd, map_with(SIZE, READ_WRITE | PROT_EXEC, MAP_PRIVATE, -1), SIZE,
			"executable");
	MUST(!madvise(pages, PAGE, MADV_DONTDUMP));
	expect_in_place(pd, pages, SIZE, "it is not within one mapping");
	MUST(!syscall(SYS_mlock, pages, PAGE));
	expect_in_place(pd, pages, PAGE, "the program has locked it");
}

static void regions_that_gain_nothing_do_not_move(void)
{
	const int rights[] = { IBV_ACCESS_LOCAL_WRITE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND };
	struct ibv_pd *pd = open_pd(), *other = open_pd();
	uint8_t *pages = new_pages(SIZE);

	for (size_t i = 0; i < ARRAY_SIZE(rights); i++) {
		struct ibv_mr *mr = MUST(ibv_reg_mr(pd, pages, 2 * PAGE, rights[i]));

		/* A message could be landing there. */
		expect_in_place(other, pages, SIZE, "another region covers some of it");
		deregister(mr);
	}
}

static pthread_barrier_t barrier;
static void *other_stack;

/* From alloca(), since a sanitizer may keep arrays elsewhere. */
static void *lend_stack(void *pd)
{
	other_stack = alloca(4 * PAGE);
	expect_in_place(pd, other_stack, 4 * PAGE, IS_STACK);
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	other_stack = NULL;
	return NULL;
}

static void stacks_do_not_move(void)
{
	struct ibv_pd *pd = open_pd();
	pthread_t thread;

	expect_in_place(pd, alloca(4 * PAGE), 4 * PAGE, IS_STACK);
	pthread_barrier_init(&barrier, NULL, 2);
	MUST(!pthread_create(&thread, NULL, lend_stack, pd));
	pthread_barrier_wait(&barrier);
	/* A C library can also put a guard inside the mapping, where nothing shows it. */
	if (!strcmp(mapping_at((char *)mapping_at(other_stack).start - 1).rights, "---p"))
		expect_in_place(pd, other_stack, 4 * PAGE, IS_STACK);
	pthread_barrier_wait(&barrier);
	MUST(!pthread_join(thread, NULL));
}

static void pages_that_the_program_watches_do_not_move(void)
{
	uint8_t *pages = new_pages(SIZE);
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = { .range = { (uintptr_t)pages, SIZE },
					 .mode = UFFDIO_REGISTER_MODE_MISSING };
	int fd;

	need_userfaultfd();
	fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | 1);
	MUST(!ioctl(fd, UFFDIO_API, &api) && !ioctl(fd, UFFDIO_REGISTER, &range));
	expect_in_place(open_pd(), pages, SIZE, "a userfaultfd of its own");
}

static void nothing_moves_while_pages_are_pinned(void)
{
	struct ibv_pd *pd = open_pd();
	struct iovec pinned = { new_pages(SIZE), PAGE };
	struct ibv_mr *mr = register_moved(pd, pinned.iov_base, SIZE);
	long ring = syscall(SYS_io_uring_setup, 1L, &(struct io_uring_params){ 0 });

	if (ring < 0 ||
	    syscall(SYS_io_uring_register, ring, (long)IORING_REGISTER_BUFFERS, &pinned, 1L))
		skip_test("no io_uring pins a page");
	expect_in_place(pd, new_pages(SIZE), SIZE, "the process has pinned pages");
	log_begin();
	deregister(mr);
	log_expect("shared for now: the process has pinned pages");
	MUST(is_moved(pinned.iov_base));
}

static void limits_leave_pages_in_place(void)
{
	size_t memory = sysconf(_SC_PHYS_PAGES) * PAGE;
	struct ibv_pd *pd = open_pd();
	uint8_t *pages = new_pages(2 * SIZE);
	struct ibv_mr *mr;

	if (sizeof(size_t) > 4)
		expect_in_place(pd,
				map_with(memory / 3, READ_WRITE, MAP_PRIVATE | MAP_NORESERVE, -1),
				memory / 3, "a quarter of the machine's memory");
	MUST(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ SIZE, SIZE }));
	mr = register_moved(pd, pages, SIZE);
	expect_in_place(pd, pages + SIZE, SIZE, "see ulimit -l");
	deregister(mr);
	MUST(nothing_is_moved());
	register_moved(pd, pages + SIZE, SIZE);
}

static void ranges_are_limited_in_number(void)
{
	uint8_t *pages = new_pages((MAX_MOVED_RANGES + 1) * PAGE);
	struct ibv_pd *pd = open_pd();
	struct ibv_mr *mr = NULL;
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur < MAX_MOVED_RANGES * PAGE)
		skip_test("ulimit -l is too low");
	log_begin();
	for (int i = 0; i < MAX_MOVED_RANGES; i++, pages += PAGE)
		mr = ibv_reg_mr(pd, pages, PAGE, ALL_ACCESS);
	log_expect("soft0 shares");
	MUST(mr && is_moved(mr->addr));
	expect_in_place(pd, pages, PAGE, "as many moved ranges as it can");
	deregister(mr);
	register_moved(pd, pages, PAGE);
}

static void expect_nothing_moves(const char *reason)
{
	uint8_t *pages = new_pages(SIZE);
	struct ibv_pd *pd;

	log_begin();
	pd = open_pd();
	log_expect(reason);
	expect_in_place(pd, pages, SIZE, "");
	MUST(!ibv_close_device(pd->context));
}

static void other_settings_come_first(void)
{
	MUST(!setenv("ANYVERBS_SOFT_DIRECT", "off", 1));
	expect_nothing_moves("despite " SETTING ": ANYVERBS_SOFT_DIRECT is off");
	MUST(!unsetenv("ANYVERBS_SOFT_DIRECT"));
	MUST(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 30, 1 << 30 }));
	expect_nothing_moves("despite " SETTING ": ulimit -f");
}

static void setting_is_read_as_people_type_it(void)
{
	const char *const off[] = { "", "off", " OFF\r\n" }, *const on[] = { "On", " on\r\n" };
	struct ibv_context *context;

	MUST(!unsetenv(SETTING));
	expect_nothing_moves("");
	for (size_t i = 0; i < ARRAY_SIZE(off); i++) {
		MUST(!setenv(SETTING, off[i], 1));
		expect_nothing_moves("");
	}
	for (size_t i = 0; i < ARRAY_SIZE(on); i++) {
		MUST(!setenv(SETTING, on[i], 1));
		register_moved(open_pd(), new_pages(SIZE), SIZE);
	}
	MUST(!setenv(SETTING, "maybe", 1));
	log_begin();
	context = setup_open("soft0");
	log_expect(SETTING " is \"maybe\", but must be on or off");
	MUST(!context);
}

const struct test in_place_tests[] = {
	TEST(only_private_heap_pages_move),
	TEST(regions_that_gain_nothing_do_not_move),
	TEST(stacks_do_not_move),
	TEST(pages_that_the_program_watches_do_not_move),
	TEST(nothing_moves_while_pages_are_pinned),
	TEST(limits_leave_pages_in_place),
	TEST(ranges_are_limited_in_number),
	TEST(other_settings_come_first),
	TEST(setting_is_read_as_people_type_it),
	{ 0 },
};
