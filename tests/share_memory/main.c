// SPDX-License-Identifier: BSD-2-Clause
/*
 * Registered memory that moves to a memfd. ANYVERBS_LOG must be debug.
 *
 *   share_memory [--old-maps] [[!]PATTERN]
 *
 * With --old-maps the kernel answers no query about a mapping, as before Linux 6.11.
 */
#include <fnmatch.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/share_memory/share_memory.h"

#define SKIPPED 77
#define QUERY_VMA _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104)
#define SECOND_ARGUMENT \
	(offsetof(struct seccomp_data, args[1]) + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0))

static int log_fd, saved_stderr;

void skip_test(const char *reason)
{
	printf("skipped: %s\n", reason);
	fflush(stdout);
	_exit(SKIPPED);
}

void need_userfaultfd(void)
{
	/* Only for faults in user mode; and the feature is write protection of shared memory. */
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | 1);
	struct uffdio_api api = { .api = UFFD_API, .features = 1 << 12 };

	if (fd < 0 || ioctl(fd, UFFDIO_API, &api))
		skip_test("the kernel gives no userfaultfd that protects shared memory");
	close(fd);
}

/* Denies it only if the word at @offset of its description is @value. */
static void deny_call_with(int number, uint32_t offset, uint32_t value)
{
	struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 2),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = { ARRAY_SIZE(program), program };

	MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	     !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

void deny_call(int number)
{
	deny_call_with(number, offsetof(struct seccomp_data, nr), number);
}

struct ibv_pd *open_pd(void)
{
	return MUST(ibv_alloc_pd(MUST(setup_open("soft0"))));
}

uint8_t *new_pages(size_t size)
{
	uint8_t *pages =
		mmap(NULL, size + 2 * PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(pages != MAP_FAILED);
	/* Before Linux 6.7 it could otherwise join the stack of a thread that starts later. */
	MUST(!madvise(pages, size + 2 * PAGE, MADV_RANDOM));
	memset(pages, FILL, size + 2 * PAGE);
	return pages + PAGE;
}

void log_begin(void)
{
	log_fd = memfd_create("log", MFD_CLOEXEC);
	saved_stderr = dup(STDERR_FILENO);
	MUST(log_fd >= 0 && saved_stderr >= 0 && dup2(log_fd, STDERR_FILENO) >= 0);
}

void log_expect(const char *words)
{
	char text[4096] = "";

	MUST(dup2(saved_stderr, STDERR_FILENO) >= 0 &&
	     pread(log_fd, text, sizeof(text) - 1, 0) >= 0);
	close(saved_stderr);
	close(log_fd);
	if (!strstr(text, words))
		fprintf(stderr, "expected \"%s\" in: %s\n", words, text);
	MUST(strstr(text, words));
}

static struct ibv_mr *register_saying(struct ibv_pd *pd, void *address, size_t length,
				      const char *words, bool moved)
{
	struct ibv_mr *mr;

	log_begin();
	mr = ibv_reg_mr(pd, address, length, ALL_ACCESS);
	log_expect(words);
	MUST(mr && is_moved((char *)address + -(uintptr_t)address % PAGE) == moved);
	return mr;
}

struct ibv_mr *register_moved(struct ibv_pd *pd, void *address, size_t length)
{
	return register_saying(pd, address, length, "soft0 shares", true);
}

struct ibv_mr *register_in_place(struct ibv_pd *pd, void *address, size_t length,
				 const char *reason)
{
	return register_saying(pd, address, length, reason, false);
}

void deregister(struct ibv_mr *mr)
{
	MUST(!ibv_dereg_mr(mr));
}

struct mapping mapping_at(const void *address)
{
	FILE *maps = MUST(fopen("/proc/self/maps", "re"));
	struct mapping found = { 0 };
	char line[512], *rest;

	while (!found.end && fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

		if ((uintptr_t)address < start || (uintptr_t)address >= end)
			continue;
		found = (struct mapping){ start, end, .moved = strstr(line, MOVED_NAME) };
		memcpy(found.rights, rest + 1, 4);
	}
	fclose(maps);
	return found;
}

bool is_moved(const void *address)
{
	return mapping_at(address).moved;
}

bool nothing_is_moved(void)
{
	struct stat status;

	for (int fd = 0; fd < 64; fd++) {
		char path[32], target[64] = "";

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, MOVED_NAME) &&
		    (fstat(fd, &status) || status.st_blocks))
			return false;
	}
	return !count_lines("/proc/self/maps", MOVED_NAME);
}

static void run_test(int socket, void *test)
{
	((const struct test *)test)->run();
}

static bool passes(const struct test *test)
{
	struct child child;
	int status;

	printf("%s\n", test->name);
	child = child_start(run_test, (void *)test);
	MUST(waitpid(child.pid, &status, 0) == child.pid);
	close(child.socket);
	if (!status || (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED))
		return true;
	printf("FAILED: %s, with status %#x\n", test->name, status);
	return false;
}

int main(int argc, char **argv)
{
	const struct test *const lists[] = { mapping_tests,  thread_tests, fork_tests,
					     in_place_tests, peer_tests,   many_tests };
	bool old_maps = argc > 1 && !strcmp(argv[1], "--old-maps");
	const char *pattern = argv[1 + old_maps] ?: "*";
	bool inverted = pattern[0] == '!';
	int count = 0, failures = 0;

	MUST(!setenv(SETTING, "on", 1));
	if (old_maps)
		deny_call_with(SYS_ioctl, SECOND_ARGUMENT, QUERY_VMA);
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (const struct test *test = lists[i]; test->name; test++) {
			if (!fnmatch(pattern + inverted, test->name, 0) == inverted)
				continue;
			count++;
			failures += !passes(test);
		}
	}
	printf("%d of %d tests failed\n", failures, count);
	return failures || !count;
}
