// SPDX-License-Identifier: BSD-2-Clause
/* What this machine can do with no library in the way, between processors 0 and 1. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/soft/rig.h"

#define BLOCK 65536
#define LINE_TRIPS 100000
#define KERNEL_TRIPS 50000
#define BLOCKS 30000

/* Two words, a page apart, each written by one side. */
static _Atomic uint64_t *shared;
static _Alignas(4096) char source[BLOCK], target[BLOCK];
static _Alignas(4096) _Atomic uint64_t inbox;
static const char *wanted;

static void write_to(pid_t pid, void *there, void *here, size_t length)
{
	struct iovec local = { here, length }, remote = { there, length };

	MUST(process_vm_writev(pid, &local, 1, &remote, 1, 0) == (ssize_t)length);
}

/* One way, in microseconds. With a @peer, the word goes through the kernel. */
static double ping_pong(int side, uint64_t trips, pid_t peer)
{
	_Atomic uint64_t *in = peer ? &inbox : &shared[side ? 512 : 0];
	double start = seconds_now();

	for (uint64_t i = 1; i <= trips; i++) {
		while (side && atomic_load(in) != i)
			;
		if (peer)
			write_to(peer, &inbox, &i, sizeof(i));
		else
			atomic_store_explicit(&shared[side ? 0 : 512], i, memory_order_release);
		while (!side && atomic_load(in) != i)
			;
	}
	return (seconds_now() - start) / (double)trips / 2 * 1e6;
}

static bool is(const char *name)
{
	return !strcmp(wanted, name);
}

static void echo(int socket, void *argument)
{
	pin_to(1);
	memset(target, 1, BLOCK);
	socket_barrier(socket);
	if (is("line_us"))
		ping_pong(1, LINE_TRIPS, 0);
	else if (is("kernel_us"))
		ping_pong(1, KERNEL_TRIPS, getppid());
	socket_barrier(socket);
}

/* In GB/s. With a @peer, through the kernel. */
static double copy(int blocks, pid_t peer)
{
	double start = seconds_now();

	for (int i = 0; i < blocks; i++) {
		if (peer)
			write_to(peer, target, source, BLOCK);
		else
			memcpy((void *)&shared[1024], source, BLOCK);
		__asm__ volatile("" ::: "memory");
	}
	return blocks * 1e-9 * BLOCK / (seconds_now() - start);
}

int main(int argc, char **argv)
{
	struct child child;

	wanted = argc == 2 ? argv[1] : "";
	if (!is("line_us") && !is("kernel_us") && !is("kernel_gbps") && !is("memcpy_gbps")) {
		fputs("usage: soft_limits line_us|kernel_us|kernel_gbps|memcpy_gbps\n", stderr);
		return 2;
	}
	shared =
		mmap(NULL, 8192 + BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(shared != MAP_FAILED);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	child = child_start(echo, NULL);
	pin_to(0);
	memset(source, 2, BLOCK);
	socket_barrier(child.socket);
	printf("%s=%.3f\n", wanted,
	       is("line_us")	   ? ping_pong(0, LINE_TRIPS, 0)
	       : is("kernel_us")   ? ping_pong(0, KERNEL_TRIPS, child.pid)
	       : is("kernel_gbps") ? copy(BLOCKS, child.pid)
				   : copy(4 * BLOCKS, 0));
	socket_barrier(child.socket);
	child_finish(child);
	return 0;
}
