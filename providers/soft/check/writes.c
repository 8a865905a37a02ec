// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/check/writes.h"
#include "util/cancel.h"

#define REMEMBERED 8192
#define END_BYTES 8
/* Cards write a cache line at once. */
#define UNSHUFFLED_BYTES CACHE_LINE
#define END_ALONE_MICROSECONDS 20

/* Lanes add to it with no lock. It is read only for a buffer that has changed. */
static struct {
	atomic_uintptr_t start;
	atomic_size_t length;
} writes[REMEMBERED];
static _Atomic uint32_t write_count;

void writes_note(const struct iov_list *iovs)
{
	for (int i = 0; i < iovs->count; i++) {
		uint32_t at = write_count++ % REMEMBERED;

		atomic_store_explicit(&writes[at].start, (uintptr_t)iovs->iov[i].iov_base,
				      memory_order_relaxed);
		atomic_store_explicit(&writes[at].length, iovs->iov[i].iov_len,
				      memory_order_relaxed);
	}
}

uint32_t writes_now(void)
{
	return write_count;
}

size_t writes_since(uint32_t then, const void *address)
{
	uint32_t now = write_count;

	for (uint32_t i = then; i != now && i - then < REMEMBERED; i++) {
		uintptr_t offset = (uintptr_t)address - writes[i % REMEMBERED].start;
		size_t length = writes[i % REMEMBERED].length;

		if (offset < length)
			return length - offset;
	}
	return write_count - then > REMEMBERED ? SIZE_MAX : 0;
}

void write_end_first(struct lane *lane, const struct iov_list *iovs, const void *source)
{
	const struct iovec *last = &iovs->iov[max(iovs->count - 1, 0)];
	size_t length = 0, end;

	for (int i = 0; i < iovs->count; i++)
		length += iovs->iov[i].iov_len;
	if (length <= UNSHUFFLED_BYTES)
		return;
	end = min(last->iov_len, END_BYTES);
	if (copy_checked(&lane->copier, (char *)last->iov_base + last->iov_len - end,
			 (const char *)source + length - end, end))
		NOCANCEL(usleep(END_ALONE_MICROSECONDS));
}
