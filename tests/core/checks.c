/* SPDX-License-Identifier: BSD-2-Clause */
/* See checks.h. */
#include <dirent.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/core/checks.h"

void check_says(const char *file, int line, const char *text, ...)
{
	const char *word;
	va_list words;

	va_start(words, text);
	do
		word = va_arg(words, const char *);
	while (word && strstr(text, word));
	va_end(words);
	if (word) {
		print_error("no \"%s\" in: %s\n", word, text);
		_fail(file, line);
	}
}

void call_failed(const char *call)
{
	fail_msg("%s failed; the last error is: %s", call, anyverbs_last_error());
	abort();
}

void *made(void *object)
{
	if (!object)
		call_failed("making an object");
	return object;
}

struct ibv_qp_init_attr rig_qp_attr(const struct rig *rig, enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){
		.send_cq = rig->cq,
		.recv_cq = rig->cq,
		.cap = { 4, 4, 1, 1, 0 },
		.qp_type = type,
	};
}

void rig_open(struct rig *rig, const char *name)
{
	struct ibv_qp_init_attr attr;

	rig->context = made(setup_open(name));
	rig->pd = made(ibv_alloc_pd(rig->context));
	rig->channel = made(ibv_create_comp_channel(rig->context));
	rig->cq = made(ibv_create_cq(rig->context, 16, rig, rig->channel, 0));
	attr = rig_qp_attr(rig, IBV_QPT_RC);
	rig->qp = made(ibv_create_qp(rig->pd, &attr));
}

void rig_close(struct rig *rig)
{
	assert_ok(rig->qp && ibv_destroy_qp(rig->qp));
	assert_ok(rig->cq && ibv_destroy_cq(rig->cq));
	assert_ok(rig->channel && ibv_destroy_comp_channel(rig->channel));
	assert_ok(rig->pd && ibv_dealloc_pd(rig->pd));
	assert_ok(rig->context && ibv_close_device(rig->context));
	*rig = (struct rig){ 0 };
}

struct ibv_qp_attr path_attr(uint8_t sgid_index)
{
	const struct ibv_ah_attr path = {
		.grh = { .dgid.raw = { [10] = 0xff, 0xff, 192, 0, 2, 2 },
			 .sgid_index = sgid_index,
			 .hop_limit = 64 },
		.is_global = 1,
		.port_num = 1,
	};
	struct ibv_qp_attr attr = setup_attr(path, 77);

	attr.retry_cnt = 3;
	attr.rnr_retry = 2;
	return attr;
}

int move_qp(struct ibv_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state state, int mask)
{
	attr.qp_state = state;
	return ibv_modify_qp(qp, &attr, mask);
}

int count_descriptors(void)
{
	DIR *folder = made(opendir("/proc/self/fd"));
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

bool is_readable(int fd)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };

	return poll(&wanted, 1, 0) == 1;
}

const char *in_child(void (*body)(void *argument), void *argument)
{
	static char output[32768];
	int fd = memfd_create("stderr", MFD_CLOEXEC), status;
	ssize_t length;
	pid_t child;

	fflush(NULL);
	child = fork();
	assert_true(fd >= 0 && child >= 0);
	if (!child) {
		dup2(fd, STDERR_FILENO);
		/* Or cmocka would go on with the next test here. */
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		signal(SIGSEGV, SIG_DFL);
		body(argument);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	length = pread(fd, output, sizeof(output) - 1, 0);
	output[max(length, 0)] = '\0';
	close(fd);
	if (status)
		fail_msg("the child ended with status %#x: %s", status, output);
	return output;
}

void limit_locked_memory(size_t bytes)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct capabilities[2] = { 0 };
	const struct rlimit limit = { bytes, bytes };

	assert_int_equal(syscall(SYS_capget, &header, capabilities), 0);
	capabilities[0].effective &= ~(1 << CAP_IPC_LOCK);
	assert_int_equal(syscall(SYS_capset, &header, capabilities), 0);
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}
