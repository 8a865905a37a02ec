/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the checker tells the program's AddressSanitizer, or valgrind's memcheck. A buffer that the
 * device writes is poisoned for the one and undefined for the other, until its completion is
 * polled. All of this runs under a lane, and does nothing without such a tool.
 */
#ifndef SOFT_CHECK_SANITIZERS_H
#define SOFT_CHECK_SANITIZERS_H

#include "providers/soft/memory/sg_list.h"
#include "providers/soft/queues/cq.h"

/* The completion that gives a buffer back to the program. */
struct awaited_completion {
	const struct cq *cq;
	uint64_t wr_id;
	bool receive; /* or else a read or an atomic */
};

/* The device is about to use @iovs. The tool reports memory that is freed or out of bounds. */
void sanitizers_check(const struct iovec *iovs, int count, bool write);
void sanitizers_poison(const struct iov_list *iovs, struct awaited_completion until);
/* The device has written what was poisoned, which memcheck then takes as defined. */
void sanitizers_poison_again(struct awaited_completion until);
void sanitizers_polled(const struct cq *cq, const struct ibv_wc *wc);
/* For when a completion may never be polled: gives back all of the context's buffers. */
void sanitizers_forget(const struct hca *hca);

#endif
