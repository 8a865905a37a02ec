// SPDX-License-Identifier: BSD-2-Clause
/* What a program may do to its mappings while they are registered, and finds afterwards. */
#include <stdarg.h>

#include "tests/share_memory/share_memory.h"

/* These stand for a registration cache's hooks, and count the calls on one range. */
static uint8_t *hooked;
static int hook_calls;

static void note_call(const void *address, size_t size)
{
	uintptr_t start = (uintptr_t)address;

	hook_calls +=
		hooked && start < (uintptr_t)hooked + SIZE && start + size > (uintptr_t)hooked;
}

int munmap(void *addr, size_t len)
{
	note_call(addr, len);
	return (int)syscall(SYS_munmap, addr, len);
}

int madvise(void *addr, size_t len, int advice)
{
	if (advice == MADV_DONTNEED || advice == MADV_REMOVE)
		note_call(addr, len);
	return (int)syscall(SYS_madvise, addr, len, (long)advice);
}

void *mremap(void *addr, size_t old_len, size_t new_len, int flags, ...)
{
	va_list arguments;
	void *target;

	va_start(arguments, flags);
	target = flags & MREMAP_FIXED ? va_arg(arguments, void *) : NULL;
	va_end(arguments);
	note_call(addr, old_len);
	note_call(target, new_len);
	return (void *)syscall(SYS_mremap, addr, old_len, new_len, (long)flags, target);
}

static void hooks_see_no_move(void)
{
	hooked = new_pages(SIZE);
	deregister(register_moved(open_pd(), hooked, SIZE));
	MUST(!is_moved(hooked) && !hook_calls);
	MUST(!munmap(hooked, SIZE) && hook_calls == 1);
}

static void only_whole_pages_move(void)
{
	uint8_t *pages = new_pages(SIZE);
	struct ibv_mr *mr = register_moved(open_pd(), pages + 1, SIZE - 2);
	struct mapping moved = mapping_at(pages + PAGE);

	MUST(moved.start == (uintptr_t)pages + PAGE && moved.end == (uintptr_t)pages + SIZE - PAGE);
	MUST(is_all(pages, SIZE, FILL));
	memset(pages, 1, SIZE);
	deregister(mr);
	MUST(is_all(pages, SIZE, 1) && nothing_is_moved());
}

/* Otherwise each registration would cost a mapping for good, and mremap() refuse the whole. */
static void mapping_is_whole_again(void)
{
	struct ibv_pd *pd = open_pd();
	uint8_t *untouched = mmap(NULL, SIZE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint8_t *const kinds[] = { new_pages(SIZE), untouched, malloc(SIZE) };

	MUST(!madvise(untouched, SIZE, MADV_SEQUENTIAL));
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct mapping after;

		for (size_t at = 0; at < SIZE / 2; at += PAGE)
			deregister(register_moved(pd, kinds[i] + at, 3 * PAGE));
		after = mapping_at(kinds[i]);
		MUST(after.end >= (uintptr_t)kinds[i] + SIZE && !strcmp(after.rights, "rw-p"));
	}
	MUST(!own_status("VmLck:") && is_all(untouched, SIZE, 0));
	free(kinds[2]);
}

/* An allocator takes success to mean zeros. */
static void dontneed_zeroes_or_fails(void)
{
	uint8_t *pages = new_pages(SIZE);
	struct ibv_mr *mr = register_moved(open_pd(), pages, SIZE);

	MUST(madvise(pages, SIZE, MADV_DONTNEED) && errno == EINVAL && is_all(pages, SIZE, FILL));
	deregister(mr);
	MUST(!madvise(pages, SIZE, MADV_DONTNEED) && is_all(pages, SIZE, 0));
}

static void mapping_grows_and_moves(void)
{
	struct ibv_pd *pd = open_pd();
	uint8_t *pages = new_pages(SIZE), *other = new_pages(SIZE), *grown;
	struct ibv_mr *mr = register_moved(pd, pages, SIZE);
	struct ibv_mr *other_mr = register_moved(pd, other, SIZE);

	grown = mremap(pages, SIZE, 8 * SIZE, MREMAP_MAYMOVE);
	MUST(grown != MAP_FAILED && grown != pages);
	MUST(is_all(grown, SIZE, FILL) && is_all(grown + SIZE, 7 * SIZE, 0));
	memset(grown, 1, 8 * SIZE);
	MUST(is_all(other, SIZE, FILL));
	deregister(mr);
	deregister(other_mr);
	MUST(is_all(grown, 8 * SIZE, 1) && nothing_is_moved());
}

/* Large enough that the C library gives it a mapping, and tries mremap(). */
static void realloc_keeps_the_bytes(void)
{
	size_t size = 1 << 20;
	uint8_t *block = memset(MUST(malloc(size)), FILL, size);
	struct ibv_mr *mr = register_moved(open_pd(), block, size);

	block = MUST(realloc(block, 4 * size));
	memset(block + size, FILL, 3 * size);
	deregister(mr);
	MUST(is_all(block, 4 * size, FILL) && nothing_is_moved());
	free(block);
}

static void moved_mapping_stays_while_registered_there(void)
{
	struct ibv_pd *pd = open_pd();
	uint8_t *pages = new_pages(SIZE), *there = new_pages(SIZE);
	struct ibv_mr *old = register_moved(pd, pages, SIZE), *mr;

	MUST(mremap(pages, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, there) == there);
	mr = MUST(ibv_reg_mr(pd, there, SIZE, ALL_ACCESS));
	log_begin();
	deregister(old);
	log_expect("another region covers it where it is now");
	MUST(is_moved(there));
	deregister(mr);
	MUST(is_all(there, SIZE, FILL) && nothing_is_moved());
}

/* A registration cache deregisters long after free(). */
static void replaced_mapping_is_left_alone(void)
{
	struct ibv_pd *pd = open_pd();
	uint8_t *pages = new_pages(SIZE);
	struct ibv_mr *stale = register_moved(pd, pages, SIZE);

	MUST(!munmap(pages + SIZE - PAGE, PAGE));
	MUST(mmap(pages, 2 * PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
	     pages);
	memset(pages, 1, 2 * PAGE);
	deregister(register_in_place(pd, pages, 2 * PAGE, "another region covers some of it"));
	deregister(stale);
	MUST(is_all(pages, 2 * PAGE, 1) && is_all(pages + 2 * PAGE, SIZE - 3 * PAGE, FILL));
	MUST(nothing_is_moved());
}

static void protection_is_kept(void)
{
	uint8_t *pages = new_pages(SIZE);
	struct ibv_mr *mr = register_moved(open_pd(), pages, SIZE);

	MUST(!mprotect(pages + PAGE, PAGE, PROT_NONE) && !mprotect(pages, PAGE, PROT_READ));
	deregister(mr);
	MUST(!strcmp(mapping_at(pages).rights, "r--p"));
	MUST(!strcmp(mapping_at(pages + PAGE).rights, "---p"));
	MUST(!mprotect(pages, SIZE, READ_WRITE) && is_all(pages, SIZE, FILL) && nothing_is_moved());
}

static void locking_everything_keeps_no_page_of_the_file(void)
{
	uint8_t *pages = new_pages(SIZE);
	struct ibv_mr *mr = register_moved(open_pd(), pages, SIZE);
	FILE *maps = MUST(fopen("/proc/self/maps", "re"));
	char line[512], *rest;

	/* As mlockall() does, for which an ordinary user's limit is too low. */
	while (fgets(line, sizeof(line), maps)) {
		unsigned long start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);

		MUST(!strstr(line, MOVED_NAME) || !syscall(SYS_mlock, start, end - start));
	}
	fclose(maps);
	deregister(mr);
	MUST(is_all(pages, SIZE, FILL) && nothing_is_moved());
}

static void pages_stay_until_their_last_region_ends(void)
{
	struct ibv_pd *one = open_pd(), *other = open_pd();
	uint8_t *pages = new_pages(2 * SIZE);
	struct ibv_mr *first = register_moved(one, pages, SIZE);
	struct ibv_mr *second = register_moved(other, pages + PAGE, SIZE);
	struct ibv_mr *local = MUST(ibv_reg_mr(other, pages + 5, 1, 0));

	MUST(!is_moved(pages + SIZE));
	deregister(first);
	deregister(second);
	MUST(is_moved(pages));
	deregister(local);
	MUST(is_all(pages, 2 * SIZE, FILL) && nothing_is_moved());
}

static void reregistration_and_closing_move_pages_back(void)
{
	struct ibv_pd *pd = open_pd();
	uint8_t *pages = new_pages(SIZE), *other = new_pages(SIZE);
	struct ibv_mr *mr = register_moved(pd, pages, SIZE);

	MUST(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
	MUST(is_moved(pages));
	MUST(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, other, SIZE, 0));
	MUST(!is_moved(pages) && is_moved(other));
	MUST(!ibv_close_device(pd->context));
	MUST(is_all(pages, SIZE, FILL) && is_all(other, SIZE, FILL) && nothing_is_moved());
}

static void closefrom_loses_no_byte(void)
{
	uint8_t *pages = new_pages(SIZE), *later = new_pages(SIZE);
	struct ibv_mr *mr = register_moved(open_pd(), pages, SIZE), *later_mr;

	for (int fd = STDERR_FILENO + 1; fd < 256; fd++)
		close(fd);
	later_mr = register_moved(open_pd(), later, SIZE);
	memset(later, 1, SIZE);
	deregister(mr);
	deregister(later_mr);
	MUST(is_all(pages, SIZE, FILL) && is_all(later, SIZE, 1) && nothing_is_moved());
}

const struct test mapping_tests[] = {
	TEST(hooks_see_no_move),
	TEST(only_whole_pages_move),
	TEST(mapping_is_whole_again),
	TEST(dontneed_zeroes_or_fails),
	TEST(mapping_grows_and_moves),
	TEST(realloc_keeps_the_bytes),
	TEST(moved_mapping_stays_while_registered_there),
	TEST(replaced_mapping_is_left_alone),
	TEST(protection_is_kept),
	TEST(locking_everything_keeps_no_page_of_the_file),
	TEST(pages_stay_until_their_last_region_ends),
	TEST(reregistration_and_closing_move_pages_back),
	TEST(closefrom_loses_no_byte),
	{ 0 },
};
