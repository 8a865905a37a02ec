// SPDX-License-Identifier: BSD-2-Clause
/* Copying to and from the program's memory. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/complete.h"

#define BOUNCE_BYTES 65536

const struct ibv_sge *span_resolve(struct span *span, struct node *node, uint32_t pd,
				   uint32_t access, const struct ibv_sge *list, uint32_t offset,
				   uint32_t length)
{
	span->count = 0;
	span->fragile = false;
	for (const struct ibv_sge *sge = list; length; sge++) {
		const struct key *key;
		uint32_t part;

		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		part = min(length, sge->length - offset);
		key = key_find(node->directory, sge->lkey, pd, access | KEY_LOCAL,
			       sge->addr + offset, part);
		if (unlikely(!key))
			return sge;
		span->fragile |= !(key->access & KEY_STEADY);
		span->pieces[span->count++] =
			(struct iovec){ key_host(key, sge->addr + offset), part };
		length -= part;
		offset = 0;
	}
	return NULL;
}

void span_split_last_byte(struct span *span)
{
	struct iovec *last = &span->pieces[span->count - 1];

	if (last->iov_len == 1)
		return;
	last->iov_len--;
	last[1] = (struct iovec){ (char *)last->iov_base + last->iov_len, 1 };
	span->count++;
}

/* Through a file, which needs no permission. The raw calls are no cancellation points. */
static bool bounce(struct node *node, char *target, const char *source, size_t length)
{
	if (node->bounce_fd < 0)
		node->bounce_fd = memfd_create("anyverbs-bounce", MFD_CLOEXEC);
	while (length) {
		long part = length == 1 ? 1 : min(length - 1, BOUNCE_BYTES);

		atomic_signal_fence(memory_order_seq_cst);
		if (syscall(SYS_pwrite64, node->bounce_fd, source, part, 0L) != part ||
		    syscall(SYS_pread64, node->bounce_fd, target, part, 0L) != part)
			return false;
		target += part;
		source += part;
		length -= part;
	}
	return true;
}

/* -1 for an address that is not in the spool. */
static long spool_offset(const struct node *node, const void *address)
{
	uintptr_t offset = (uintptr_t)address - (uintptr_t)node->spool;

	return node->spool && offset < sizeof(*node->spool) ? (long)offset : -1;
}

/* The kernel does the copy, so a bad address is an error and not a signal. */
bool copy_carefully(struct node *node, void *target, const void *source, size_t length)
{
	struct span to = { .pieces = { { target, length } }, .count = 1 };
	struct iovec from = { (void *)source, length };
	ssize_t copied;

	if (!length)
		return true;
	if (spool_offset(node, target) >= 0)
		return syscall(SYS_pwrite64, node->spool_fd, source, length,
			       spool_offset(node, target)) == (long)length;
	span_split_last_byte(&to);
	if (spool_offset(node, source) >= 0 && PIECES_LAND_IN_ORDER)
		return syscall(SYS_preadv, node->spool_fd, to.pieces, to.count,
			       spool_offset(node, source), 0L) == (long)length;
	if (node->self_copy_denied || !PIECES_LAND_IN_ORDER)
		return bounce(node, target, source, length);
	copied = process_vm_readv(node->pid, to.pieces, to.count, &from, 1, 0);
	if (copied >= 0 || errno == EFAULT)
		return copied == (ssize_t)length;
	node->self_copy_denied = true;
	return bounce(node, target, source, length);
}

static ALWAYS_INLINE bool span_copy(struct node *node, const struct span *span, char *flat,
				    bool scatter)
{
	for (int i = 0; i < span->count; i++) {
		const struct iovec *piece = &span->pieces[i];
		void *target = scatter ? piece->iov_base : flat;
		const void *source = scatter ? flat : piece->iov_base;

		if (likely(!span->fragile) && scatter)
			copy_inward(target, source, piece->iov_len);
		else if (likely(!span->fragile))
			copy_outward(node, target, source, piece->iov_len);
		else if (!copy_carefully(node, target, source, piece->iov_len))
			return false;
		flat += piece->iov_len;
	}
	return true;
}

bool span_gather(struct node *node, const struct span *span, void *target)
{
	return span_copy(node, span, target, false);
}

bool span_scatter(struct node *node, const struct span *span, const void *source)
{
	return span_copy(node, span, (char *)source, true);
}
