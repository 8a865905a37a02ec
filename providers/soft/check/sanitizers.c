// SPDX-License-Identifier: BSD-2-Clause
#include <pthread.h>
#include <stdlib.h>

#include "providers/soft/check/sanitizers.h"
#include "providers/soft/os/asan.h"
#include "providers/soft/os/memcheck.h"

struct poisoned {
	struct list member;
	const struct hca *hca;
	struct awaited_completion until;
	char *address;
	size_t length;
};

/* Oldest first. fork() waits for the lanes, so no child finds the lock taken. */
static struct list buffers = LIST_INIT(buffers);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_watched(void)
{
	return asan_is_running() || memcheck_is_running();
}

void sanitizers_check(const struct iovec *iovs, int count, bool write)
{
	for (const struct iovec *iov = iovs; iov < iovs + count; iov++) {
		if (asan_is_running())
			asan_check(iov->iov_base, iov->iov_len, write);
		else
			memcheck_check(iov->iov_base, iov->iov_len);
	}
}

static void poison(const void *address, size_t length)
{
	if (asan_is_running())
		asan_poison(address, length);
	else
		memcheck_undefine_if_addressable(address, length);
}

static void give_back(struct poisoned *buffer)
{
	if (asan_is_running())
		asan_unpoison(buffer->address, buffer->length);
	else
		memcheck_define_if_addressable(buffer->address, buffer->length);
	list_remove(&buffer->member);
	free(buffer);
}

static bool awaits(const struct poisoned *buffer, const struct awaited_completion *until)
{
	return buffer->until.cq == until->cq && buffer->until.wr_id == until->wr_id &&
	       buffer->until.receive == until->receive;
}

/* The packets of a message extend one entry. Returns false if memory is short. */
static bool remember(const struct iovec *iov, const struct awaited_completion *until)
{
	struct poisoned *buffer = container_of(buffers.prev, struct poisoned, member);

	if (list_empty(&buffers) || !awaits(buffer, until) ||
	    buffer->address + buffer->length != iov->iov_base) {
		buffer = malloc(sizeof(*buffer));
		if (!buffer)
			return false;
		*buffer = (struct poisoned){ .hca = until->cq->member.lane->hca,
					     .until = *until,
					     .address = iov->iov_base };
		list_append(&buffers, &buffer->member);
	}
	buffer->length += iov->iov_len;
	return true;
}

void sanitizers_poison(const struct iov_list *iovs, struct awaited_completion until)
{
	if (!is_watched())
		return;
	pthread_mutex_lock(&lock);
	for (const struct iovec *iov = iovs->iov; iov < iovs->iov + iovs->count; iov++)
		if (remember(iov, &until))
			poison(iov->iov_base, iov->iov_len);
	pthread_mutex_unlock(&lock);
}

void sanitizers_poison_again(struct awaited_completion until)
{
	const struct poisoned *buffer;

	if (!memcheck_is_running())
		return;
	pthread_mutex_lock(&lock);
	list_for_each(buffer, &buffers, member)
		if (awaits(buffer, &until))
			poison(buffer->address, buffer->length);
	pthread_mutex_unlock(&lock);
}

void sanitizers_polled(const struct cq *cq, const struct ibv_wc *wc)
{
	const struct awaited_completion this = { cq, wc->wr_id, wc->opcode & IBV_WC_RECV };
	struct poisoned *buffer, *following;

	/* After an error, a program need not poll what is flushed. */
	if (wc->status)
		sanitizers_forget(cq->member.lane->hca);
	if (!is_watched() || (!this.receive && wc->opcode != IBV_WC_RDMA_READ &&
			      wc->opcode != IBV_WC_COMP_SWAP && wc->opcode != IBV_WC_FETCH_ADD))
		return;
	pthread_mutex_lock(&lock);
	/* Of requests with one wr_id, the first to complete gives back the buffers of all. */
	list_for_each_safe(buffer, following, &buffers, member)
		if (awaits(buffer, &this))
			give_back(buffer);
	pthread_mutex_unlock(&lock);
}

void sanitizers_forget(const struct hca *hca)
{
	struct poisoned *buffer, *following;

	if (!is_watched())
		return;
	pthread_mutex_lock(&lock);
	list_for_each_safe(buffer, following, &buffers, member)
		if (buffer->hca == hca)
			give_back(buffer);
	pthread_mutex_unlock(&lock);
}
