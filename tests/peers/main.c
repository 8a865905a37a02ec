// SPDX-License-Identifier: BSD-2-Clause
/*
 * soft0's link within a host, and its memory, among processes that are not as usual.
 *
 *   peers GROUP [TEST]
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include "tests/peers/peers.h"

void (*before_copy)(pid_t task);
_Atomic long kernel_copies;

static void note_copy(pid_t task)
{
	void (*hook)(pid_t) = before_copy;

	if (task == getpid())
		return;
	kernel_copies++;
	before_copy = NULL;
	if (hook)
		hook(task);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
			 const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
	note_copy(pid);
	return syscall(SYS_process_vm_readv, pid, lvec, liovcnt, rvec, riovcnt, flags);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
			  const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
	note_copy(pid);
	return syscall(SYS_process_vm_writev, pid, lvec, liovcnt, rvec, riovcnt, flags);
}

void end_open_at(struct end *end, void *memory, size_t size)
{
	end_open(end, 4096, false);
	MUST(!ibv_dereg_mr(end->mr) && !munmap(end->memory, end->size));
	end->memory = memory;
	end->size = size;
	end->mr = MUST(ibv_reg_mr(end->pd, memory, size, ALL_ACCESS));
}

int sealed_memfd(size_t size)
{
	int fd = memfd_create("sealed", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	MUST(!ftruncate(fd, (off_t)size) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	return fd;
}

void *map_file(int fd, size_t size)
{
	void *memory = mmap(NULL, size, READ_WRITE,
			    fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

void write_until(const struct connection *conn, bool (*done)(void))
{
	double deadline = seconds_now() + 60;

	do {
		MUST(seconds_now() < deadline);
		succeed(conn, IBV_WR_RDMA_WRITE, 0, 8);
	} while (!done());
}

/* The first call only looks whether the peer can be reached. */
bool has_copied_by_kernel(void)
{
	return kernel_copies > 1;
}

bool has_mapped_sealed(void)
{
	return count_lines("/proc/self/maps", "memfd:sealed");
}

bool can_change_user(void)
{
	bool can = count_lines("/proc/self/uid_map", " 4294967295");

	if (!can)
		print_message("two users take root\n");
	return can;
}

void filter_call_on(int number, int fd, uint32_t action)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, fd, 0, fd >= 0),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		      &(struct sock_fprog){ ARRAY_SIZE(rules), rules }));
}

void filter_call(int number, uint32_t action)
{
	filter_call_on(number, -1, action);
}

void in_child(void (*body)(int socket, void *argument), void *argument)
{
	child_finish(child_start(body, argument));
}

int main(int argc, char **argv)
{
	const struct {
		const char *name;
		int (*run)(void);
	} groups[] = { { "identity", identity_tests },
		       { "files", files_tests },
		       { "limits", limits_tests },
		       { "registration", registration_tests } };

	MUST(argc > 1);
	if (!strcmp(argv[1], "successor"))
		return be_successor(STDIN_FILENO);
	if (argc > 2)
		cmocka_set_test_filter(argv[2]);
	for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
		if (!strcmp(argv[1], groups[i].name))
			return groups[i].run();
	return 2;
}
