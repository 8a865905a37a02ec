// SPDX-License-Identifier: BSD-2-Clause
#include <sys/mman.h>

#include "providers/soft/faults/faults.h"
#include "providers/soft/os/memfd.h"
#include "providers/soft/shm/direct.h"
#include "providers/soft/shm/doorbell.h"
#include "providers/soft/shm/guard.h"
#include "providers/soft/shm/requester.h"
#include "util/descriptor.h"

#define DIRECT_OPCODES (OPCODE_BIT(RDMA_WRITE) | OPCODE_BIT(ATOMIC_WRITE) | FETCH_OPCODES)

static ALWAYS_INLINE bool access_mapped(struct qp *qp, const struct send_wqe *wqe, char *remote,
					const struct iov_list *iovs)
{
	uint64_t original;

	if (wqe->opcode == IBV_WR_RDMA_WRITE) {
		for (int i = 0; i < iovs->count; i++) {
			copy_in_order(remote, iovs->iov[i].iov_base, iovs->iov[i].iov_len);
			remote += iovs->iov[i].iov_len;
		}
		return true;
	}
	if (wqe->opcode == IBV_WR_RDMA_READ)
		return iov_list_scatter(qp->lane, iovs, remote);
	if (((uintptr_t)remote | wqe->remote.address) % 8)
		return false;
	original =
		atomic_apply(wqe->opcode, remote, wqe->remote.operands[0], wqe->remote.operands[1]);
	return iov_list_scatter(qp->lane, iovs, &original);
}

static bool access_by_kernel(struct peer *peer, const struct send_wqe *wqe, struct iovec remote,
			     const struct iov_list *iovs)
{
	if (peer->process_vm_denied)
		return false;
	if (wqe->opcode == IBV_WR_RDMA_READ)
		return guarded_read(peer, iovs, remote);
	return wqe->opcode == IBV_WR_RDMA_WRITE && guarded_write(peer, iovs, remote);
}

static ALWAYS_INLINE void set_hazard(struct qp *qp, struct peer *peer, uint32_t rkey)
{
	/*
	 * Either the owner sees this, or we see what it withdrew: pairs with shm_is_accessing().
	 * With is_granted()'s load of the grant, which must precede that of the key, it is a full
	 * barrier. So it also keeps each request's bytes behind those of the one before.
	 */
	atomic_store(&peer->out.ring->hazard, (uint64_t)qp->qpc.dest_qp_num << 32 | rkey);
}

static ALWAYS_INLINE void clear_hazard(struct peer *peer)
{
	/* Release: our bytes land before the owner's wait ends. */
	atomic_store_explicit(&peer->out.ring->hazard, 0, memory_order_release);
}

static ALWAYS_INLINE const struct directory_qp *remote_qp(const struct qp *qp,
							  const struct peer *peer)
{
	return &peer->directory->qps[qp_num_index(qp->qpc.dest_qp_num)];
}

/* This and the next hold for as long as the hazard is set. */
static ALWAYS_INLINE bool is_granted(const struct qp *qp, const struct peer *peer, uint32_t right)
{
	const struct directory_qp *remote = remote_qp(qp, peer);

	return (atomic_load(&remote->grant) & ~(uint64_t)(GRANT_ACCESS_MASK & ~right)) ==
		       qp_grant(qp->qpc.number, qp->type, qp->qpc.mtu, right) &&
	       atomic_load_explicit(&remote->expected_psn, memory_order_relaxed) ==
		       qp->requester.psn &&
	       !(atomic_load_explicit(&peer->directory->robust_futex, memory_order_relaxed) &
		 FUTEX_OWNER_DIED);
}

static ALWAYS_INLINE const struct key *remote_key(const struct qp *qp, const struct peer *peer,
						  uint32_t rkey, uint32_t right, uint64_t address,
						  uint32_t length)
{
	/* Windows are not KEY_LOCAL: they are invalidated where nobody can wait for a hazard. */
	return key_find(peer->directory, rkey,
			atomic_load_explicit(&remote_qp(qp, peer)->pd, memory_order_relaxed),
			right | KEY_LOCAL, address, length);
}

static ALWAYS_INLINE char *find_or_map(struct peer *peer, const struct key *key, uint64_t address,
				       uint32_t length)
{
	const struct file_owner owner = { peer->directory, peer->task, peer->moved_fd };

	if (!key->file_serial)
		return NULL;
	return find_mapped(&peer->files, key, address, length)
		       ?: map_and_find(&peer->files, owner, key, address, length);
}

/* With the hazard set. Copies the next @length bytes. */
static bool try_direct(struct qp *qp, struct peer *peer, const struct send_wqe *wqe,
		       uint32_t length, struct iov_list *iovs)
{
	uint64_t address = wqe->remote.address + qp->requester.copied;
	uint32_t right = opcode_right(wqe->opcode);
	const struct key *key;
	char *mapped;

	if (!is_granted(qp, peer, right))
		return false;
	if (!wqe->length)
		return true;
	key = remote_key(qp, peer, wqe->remote.rkey, right, wqe->remote.address, wqe->length);
	if (!key)
		return false;
	mapped = iovs->on_demand ? NULL : find_or_map(peer, key, address, length);
	if (mapped)
		return access_mapped(qp, wqe, mapped, iovs);
	return access_by_kernel(peer, wqe, (struct iovec){ key_host(key, address), length }, iovs);
}

bool direct_write_mapped(struct qp *qp, const struct ibv_send_wr *wr, const void *source)
{
	struct peer *peer = shm_qp(qp)->tx_peer;
	uint32_t length = wr->sg_list->length, rkey = wr->wr.rdma.rkey;
	uint64_t address = wr->wr.rdma.remote_addr;
	const struct key *key = NULL;
	char *mapped;

	set_hazard(qp, peer, rkey);
	if (likely(is_granted(qp, peer, IBV_ACCESS_REMOTE_WRITE)))
		key = remote_key(qp, peer, rkey, IBV_ACCESS_REMOTE_WRITE, address, length);
	mapped = likely(key) ? find_mapped(&peer->files, key, address, length) : NULL;
	if (likely(mapped))
		copy_in_order(mapped, source, length);
	clear_hazard(peer);
	return mapped;
}

/*
 * What follows a request in the ring must take the ring too, or wait. A stream that never waited
 * would never get back to the faster way.
 */
static bool is_worth_waiting(struct qp *qp, const struct peer *peer, const struct send_wqe *wqe)
{
	if (shm_qp(qp)->direct_failed || (peer->hello_received && !peer->directory))
		return false;
	return wqe->length >= RING_MAX_PAYLOAD ||
	       send_wqe_at(&qp->sq, qp->sq.next - 1)->opcode == wqe->opcode;
}

enum direct_result direct_transmit(struct qp *qp, const struct send_wqe *wqe)
{
	uint32_t copied = qp->requester.copied, length = min(wqe->length - copied, TRANSMIT_BUDGET);
	struct peer *peer = shm_qp(qp)->tx_peer;
	struct iov_list iovs;
	bool done;

	if (!opcode_in(wqe->opcode, DIRECT_OPCODES) || qp->requester.offset)
		return DIRECT_NO;
	if (unlikely(!shm_qp_is_idle(qp)))
		return is_worth_waiting(qp, peer, wqe) ? DIRECT_LATER : DIRECT_NO;
	if (!peer->directory ||
	    !requester_resolve(qp, wqe, copied, wqe->opcode == IBV_WR_ATOMIC_WRITE ? 0 : length,
			       &iovs))
		return DIRECT_NO;
	set_hazard(qp, peer, wqe->remote.rkey);
	done = try_direct(qp, peer, wqe, length, &iovs);
	clear_hazard(peer);
	/* The first request fails for no other reason than that it is the first. */
	shm_qp(qp)->direct_failed = !done && qp->requester.messages;
	/* The ring starts again from the first byte. */
	qp->requester.copied = done ? copied + length : 0;
	return !done ? DIRECT_NO : copied + length < wqe->length ? DIRECT_PARTLY : DIRECT_DONE;
}

void direct_open(struct peer *peer, int directory_fd)
{
	peer->hello_received = true;
	if (directory_fd < 0 || peer->directory || !peer->lane->hca->allow_direct ||
	    peer->uid != geteuid())
		return;
	peer->directory = memfd_map(directory_fd, sizeof(*peer->directory), PROT_READ);
	if (peer->directory)
		guard_find_task(peer);
}

void direct_close(struct peer *peer)
{
	file_mappings_free(&peer->files, peer->lane->hca);
	fd_close(peer->moved_fd);
	peer->moved_fd = -1;
	if (peer->directory && !hca_is_inherited(peer->lane->hca))
		munmap((void *)peer->directory, sizeof(*peer->directory));
	peer->directory = NULL;
}

void shm_update(struct qp *qp)
{
	const struct qp_context *qpc = &qp->qpc;
	bool open = qpc->established && qpc->state != IBV_QPS_ERR &&
		    !faults_block_port(qp_hca(qp), qp->path.port_num);

	shm_qp(qp)->rx_peer = NULL;
	/* Sequentially consistent: pairs with set_hazard(). */
	atomic_store(&qp->lane->directory->qps[qp_num_index(qpc->number)].grant,
		     open ? qp_grant(qpc->dest_qp_num, qp->type, qpc->mtu,
				     responder_rights(&qp->responder))
			  : 0);
}

bool shm_is_accessing(struct link *link, uint32_t qp_num, uint32_t rkey, pid_t *pid)
{
	const struct shm_lane *shm_lane;
	const struct peer *peer;

	for_each_shm_lane(shm_lane, to_shm(link)) {
		list_for_each(peer, &shm_lane->peers, member) {
			uint64_t hazard =
				peer->has_directory ? atomic_load(&peer->in.ring->hazard) : 0;

			*pid = peer->pid;
			if (rkey ? (uint32_t)hazard == rkey : hazard >> 32 == qp_num)
				return true;
		}
	}
	return false;
}

/* Peers that have mapped it let go at our next doorbell. */
void shm_shared_key_gone(struct link *link)
{
	struct shm_lane *shm_lane;
	struct peer *peer;

	for_each_shm_lane(shm_lane, to_shm(link)) {
		file_mappings_trim(&shm_lane->own_files, link->hca, link->hca->directory);
		list_for_each(peer, &shm_lane->peers, member)
			if (peer->has_directory)
				doorbell_send(&peer->in, &peer->in.ring->requester_notify);
	}
}
