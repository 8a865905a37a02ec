// SPDX-License-Identifier: BSD-2-Clause
#include <sys/mman.h>
#include <sys/syscall.h>

#include "providers/soft/shm/guard.h"

void guard_map(struct shm *shm)
{
	struct hca *hca = shm->link.hca;
	size_t page = sysconf(_SC_PAGESIZE);
	/* The kernel maps near the directory, and puts heaps low or above the half of that. */
	uintptr_t quarter = (uintptr_t)hca->directory / 4;
	void *wanted = (void *)(uintptr_t)align_up(quarter + hca_random(hca) % quarter, page);
	struct guard_page *guard =
		mmap(wanted, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (guard == MAP_FAILED)
		return;
	if (guard != wanted || madvise(guard, page, MADV_DONTFORK)) {
		munmap(guard, page);
		return;
	}
	guard->cookie = hca->directory->cookie = hca_random(hca);
	hca->directory->address = (uintptr_t)guard;
	shm->guard = guard;
}

void guard_unmap(struct shm *shm)
{
	if (shm->guard && !hca_is_inherited(shm->link.hca))
		munmap(shm->guard, sizeof(*shm->guard));
}

/* Returns whether it is @expected. A bad address fails one request; anything else, all later. */
static bool check_copied(struct peer *peer, ssize_t copied, size_t expected)
{
	if (unlikely(copied < 0 && errno != EFAULT && errno != ENOMEM))
		peer->process_vm_denied = true;
	return copied == (ssize_t)expected;
}

bool guarded_read(struct peer *peer, const struct iov_list *local, struct iovec remote)
{
	struct iovec here[ARRAY_SIZE(local->iov) + 1];
	struct iovec there[] = { { &peer->guard->cookie, sizeof(uint64_t) }, remote };
	uint64_t cookie;

	here[0] = (struct iovec){ &cookie, sizeof(cookie) };
	memcpy(here + 1, local->iov, local->count * sizeof(*here));
	return check_copied(peer, process_vm_readv(peer->task, here, local->count + 1, there, 2, 0),
			    sizeof(cookie) + remote.iov_len) &&
	       cookie == peer->directory->cookie;
}

/* @here[0] is for this to fill, and the @count after it hold the bytes. */
static bool write_once(struct peer *peer, struct iovec *here, int count, struct iovec remote)
{
	struct iovec there[] = { { &peer->guard->written, 1 }, remote };

	here[0] = (struct iovec){ (void *)"", 1 };
	return check_copied(peer, process_vm_writev(peer->task, here, count + 1, there, 2, 0),
			    1 + remote.iov_len);
}

bool guarded_write(struct peer *peer, const struct iov_list *local, struct iovec remote)
{
	struct iovec here[ARRAY_SIZE(local->iov) + 1], last_byte;
	int count;

	memcpy(here + 1, local->iov, local->count * sizeof(*here));
	count = iovec_split_last_byte(here + 1, local->count);
	if (IOVECS_LAND_IN_ORDER)
		return write_once(peer, here, count, remote);
	last_byte = (struct iovec){ (char *)remote.iov_base + --remote.iov_len, 1 };
	if (!write_once(peer, here, count - 1, remote))
		return false;
	/* Release: pairs with a program that spins on the last byte and then reads the rest. */
	atomic_thread_fence(memory_order_release);
	return write_once(peer, here + count - 1, 1, last_byte);
}

void guard_find_task(struct peer *peer)
{
	pid_t thread = atomic_load(&peer->directory->robust_futex) & FUTEX_TID_MASK;
	const struct hca *hca = peer->lane->hca;

	/* In another PID namespace that id means another task, and the guard must do alone. */
	peer->task = syscall(SYS_tgkill, peer->pid, thread, 0) ? peer->pid : thread;
	peer->guard = (void *)(uintptr_t)peer->directory->address;
	peer->process_vm_denied =
		!peer->guard || !hca->lanes.use_process_vm ||
		!guarded_read(peer, &(struct iov_list){ .count = 0 }, (struct iovec){ NULL, 0 });
	if (peer->process_vm_denied)
		anyverbs_log(ANYVERBS_LOG_DEBUG,
			     "%s: process_vm_readv() does not reach process %d, so one-sided work "
			     "on its private memory takes the slower ring",
			     hca_name(hca), peer->pid);
}
