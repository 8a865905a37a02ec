/* SPDX-License-Identifier: BSD-2-Clause */
/* Ways to copy bytes: short ones inline, long ones between processors, and those that may fault. */
#ifndef SOFT_OS_COPY_H
#define SOFT_OS_COPY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "util/compiler.h"

/* Whether the iovecs of one system call become visible in order. Elsewhere it takes two calls. */
#if defined(__x86_64__) || defined(__i386__)
#define IOVECS_LAND_IN_ORDER true
#else
#define IOVECS_LAND_IN_ORDER false
#endif

/* A mapped file, which copy_checked() reads or writes so that it pins no pages. */
struct file_buffer {
	void *address; /* NULL if there is none */
	size_t size;
	int fd;
};

/* What copying has learnt and opened. One thread at a time may use it. */
struct copier {
	/* Of the two ways to fill a ring, in cycles for each KiB; 0 until it has been tried. */
	uint64_t cached_cost;
	uint64_t streaming_cost;
	uint32_t copies;

	bool process_vm_denied;
	pid_t pid;
	int bounce_fd;
	struct file_buffer buffer;
};

void copier_init(struct copier *copier, bool use_process_vm);
void copier_close(struct copier *copier);

/* memcpy() out of, and into, memory that another processor has been using. */
void copy_from_remote(void *target, const void *source, size_t length);
void copy_to_remote(struct copier *copier, void *target, const void *source, size_t length);

/* The kernel copies, so a bad address gives false and not a signal. The last byte lands last. */
bool copy_checked(struct copier *copier, void *target, const void *source, size_t length);
/* The same from @offset of a file, to each iovec in turn. Returns how many bytes it has copied. */
size_t file_buffer_scatter(const struct file_buffer *buffer, size_t offset, const struct iovec *to,
			   int count);
/* Whether an access to the aligned 32 bits at @word would not fault. It brings the page in. */
bool word_is_accessible(const void *word, bool write);

/* Makes the last byte an iovec of its own, which the kernel copies last. Returns the new count. */
static inline int iovec_split_last_byte(struct iovec *iov, int count)
{
	struct iovec *last = &iov[count - 1];

	if (last->iov_len == 1)
		return count;
	last->iov_len--;
	last[1] = (struct iovec){ (char *)last->iov_base + last->iov_len, 1 };
	return count + 1;
}

/* For at most 16 bytes, without a call. */
static ALWAYS_INLINE void copy_tiny(void *target, const void *source, uint32_t length)
{
	const char *from = source;
	char *to = target;

	if (length >= 8) {
		memcpy(to, from, 8);
		memcpy(to + length - 8, from + length - 8, 8);
	} else if (length >= 4) {
		memcpy(to, from, 4);
		memcpy(to + length - 4, from + length - 4, 4);
	} else if (length) {
		to[0] = from[0];
		to[length / 2] = from[length / 2];
		to[length - 1] = from[length - 1];
	}
}

/* The same, for at most 32. */
static ALWAYS_INLINE void copy_small(void *target, const void *source, uint32_t length)
{
	if (length > 16) {
		memcpy(target, source, 16);
		memcpy((char *)target + length - 16, (const char *)source + length - 16, 16);
	} else {
		copy_tiny(target, source, length);
	}
}

/* The last byte lands last. */
static ALWAYS_INLINE void copy_in_order(void *target, const void *source, size_t length)
{
	/* Between two stores, a reader that spins could take the line away. */
	bool by_word = length >= 8 && ((uintptr_t)target + length) % 8 == 0;
	size_t most = length - (by_word ? 8 : 1);
	char *end = (char *)target + most;
	uint64_t word;

	if (!length)
		return;
	if (most > 32)
		memmove(target, source, most);
	else if (most)
		copy_small(target, source, most);
	/* Release: both pair with a program that spins on the last byte and then reads the rest. */
	if (by_word) {
		memcpy(&word, (const char *)source + most, 8);
		atomic_store_explicit((_Atomic uint64_t *)end, word, memory_order_release);
	} else {
		atomic_store_explicit((_Atomic char *)end, ((const char *)source)[most],
				      memory_order_release);
	}
}

#endif
