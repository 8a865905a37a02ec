// SPDX-License-Identifier: BSD-2-Clause
/* Copies that survive unmapped memory. The raw calls here are no cancellation points. */
#include <linux/futex.h>
#include <sys/syscall.h>

#include "providers/soft/os/copy.h"
#include "providers/soft/os/memcheck.h"
#include "providers/soft/os/memfd.h"
#include "util/descriptor.h"
#include "util/unix_socket.h"

#define BOUNCE_BYTES 65536

/* A socket that is connected to itself, so that nobody else can send to it. Negative on failure. */
static int open_bounce_socket(void)
{
	struct unix_address address = { .un.sun_family = AF_UNIX, .size = sizeof(sa_family_t) };
	int fd = unix_bind(SOCK_DGRAM | SOCK_NONBLOCK, &address);

	if (fd < 0)
		return -1;
	address.size = sizeof(address.un);
	if (getsockname(fd, &address.any, &address.size) ||
	    NOCANCEL(connect(fd, &address.any, address.size))) {
		close_nocancel(fd);
		return -1;
	}
	/* Somebody may have sent to it before that. */
	while (NOCANCEL(recv(fd, NULL, 0, 0)) >= 0)
		;
	return fd_own(fd);
}

void copier_init(struct copier *copier, bool use_process_vm)
{
	*copier = (struct copier){ .process_vm_denied = !use_process_vm || !IOVECS_LAND_IN_ORDER,
				   .pid = getpid(),
				   .bounce_fd = -1 };
	/* When a request comes, the program may have used up its descriptors. */
	if (copier->process_vm_denied)
		copier->bounce_fd = open_bounce_socket();
}

void copier_close(struct copier *copier)
{
	fd_close(copier->bounce_fd);
	copier->bounce_fd = -1;
}

/* Through a socket, which needs no permission and, unlike a file, is subject to no size limit. */
static bool bounce(struct copier *copier, char *target, const char *source, size_t length)
{
	if (!fd_is_ours(copier->bounce_fd)) {
		copier_close(copier);
		copier->bounce_fd = open_bounce_socket();
	}
	while (length) {
		long part = min(IOVECS_LAND_IN_ORDER || length == 1 ? length : length - 1,
				BOUNCE_BYTES);
		struct iovec to[2] = { { target, part } };
		struct msghdr message = { .msg_iov = to,
					  .msg_iovlen = iovec_split_last_byte(to, 1) };

		/* Release: pairs with a program that spins on the last byte, and reads the rest. */
		atomic_thread_fence(memory_order_release);
		if (MEMCHECK_QUIET(syscall(SYS_sendto, copier->bounce_fd, source, part,
					   MSG_NOSIGNAL, NULL, 0)) != part ||
		    syscall(SYS_recvmsg, copier->bounce_fd, &message, 0) != part)
			return false;
		target += part;
		source += part;
		length -= part;
	}
	return true;
}

/* -1 for an address that is not in it. */
static long offset_in(const struct file_buffer *buffer, const void *address)
{
	uintptr_t offset = (uintptr_t)address - (uintptr_t)buffer->address;

	return offset < buffer->size ? (long)offset : -1;
}

size_t file_buffer_scatter(const struct file_buffer *buffer, size_t offset, const struct iovec *to,
			   int count)
{
	long copied = syscall(SYS_preadv, fd_checked(buffer->fd), to, count, offset, 0L);

	return max(copied, 0);
}

static bool file_buffer_fill(const struct file_buffer *buffer, size_t offset, const void *source,
			     size_t length)
{
	int fd = fd_checked(buffer->fd);

	/* Each 32-bit architecture has its own way to pass the offset. */
	return MEMCHECK_QUIET(sizeof(long) == 8 ? syscall(SYS_pwrite64, fd, source, length, offset)
						: NOCANCEL(pwrite(fd, source, length, offset))) ==
	       (long)length;
}

bool copy_checked(struct copier *copier, void *target, const void *source, size_t length)
{
	struct iovec to[2] = { { target, length } }, from = { (void *)source, length };
	const struct file_buffer *buffer = &copier->buffer;
	ssize_t copied;
	int count;

	if (!length)
		return true;
	/* A failure may be the file's, which the program can close. So the other ways judge. */
	if (offset_in(buffer, target) >= 0 && file_size_is_allowed(buffer->size) &&
	    file_buffer_fill(buffer, offset_in(buffer, target), source, length))
		return true;
	count = iovec_split_last_byte(to, 1);
	if (offset_in(buffer, source) >= 0 && IOVECS_LAND_IN_ORDER &&
	    file_buffer_scatter(buffer, offset_in(buffer, source), to, count) == length)
		return true;
	if (copier->process_vm_denied)
		return bounce(copier, target, source, length);
	/* ThreadSanitizer cannot see the order that rings give, so it must not see this either. */
	copied = syscall(SYS_process_vm_readv, copier->pid, to, (long)count, &from, 1L, 0L);
	copier->process_vm_denied = copied < 0 && errno != EFAULT;
	/* That call cannot pin a device's memory, which is there all the same. */
	return copied == (ssize_t)length || bounce(copier, target, source, length);
}

bool word_is_accessible(const void *word, bool write)
{
	uint32_t nobody = 0;
	long result;

	/* The kernel adds 0 to it atomically, or compares it, and wakes nobody. */
	if (write)
		result = MEMCHECK_QUIET(syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0,
						word,
						FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_NE, 0)));
	else
		result = MEMCHECK_QUIET(
			syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &nobody, 0));
	return result >= 0 || errno != EFAULT;
}
