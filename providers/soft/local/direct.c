// SPDX-License-Identifier: BSD-2-Clause
/*
 * One-sided work that the requester does itself, in a peer of the same user. It takes only what is
 * sure to succeed. Anything else goes through the ring, so the responder alone judges errors.
 */
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "providers/soft/local/express.h"

#define DIRECT_OPCODES (OPCODE_BIT(RDMA_WRITE) | OPCODE_BIT(ATOMIC_WRITE) | FETCH_OPCODES)
#define MAX_VIEWS 256
#define WAIT_BEFORE_SAYING SECOND

/* A peer's region, mapped here. */
struct view {
	struct list member; /* most recently used first */
	uint32_t key;
	uint32_t serial;
	char *first_byte; /* NULL if it could not be mapped */
	void *mapping;
	size_t size;
};

static void view_drop(struct peer *peer, struct view *view)
{
	if (view->first_byte)
		munmap(view->mapping, view->size);
	list_remove(&view->member);
	peer->view_count--;
	free(view);
}

static void view_map(struct view *view, const struct peer *peer, const struct key *key)
{
	bool write = key->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	size_t slack = key->file_offset % sysconf(_SC_PAGESIZE);
	struct stat status;
	char path[48];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", peer->pid, key->fd);
	/* This /proc may be another PID namespace's, so look before opening. */
	if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_ino != key->inode ||
	    (uint64_t)status.st_size < key->file_offset + key->length)
		return;
	fd = open_uncancelled(path, (write ? O_RDWR : O_RDONLY) | O_CLOEXEC);
	if (fd < 0)
		return;
	view->size = key->length + slack;
	view->mapping = mmap(NULL, view->size, PROT_READ | (write ? PROT_WRITE : 0), MAP_SHARED, fd,
			     key->file_offset - slack);
	close_uncancelled(fd);
	if (view->mapping == MAP_FAILED)
		return;
	madvise(view->mapping, view->size, MADV_DONTFORK);
	view->first_byte = (char *)view->mapping + slack;
}

static NOINLINE char *view_find(struct peer *peer, const struct key *key, uint32_t value)
{
	struct view *view;

	list_for_each(view, &peer->views, member)
		if (view->serial == key->serial)
			break;
	if (view) {
		list_remove(&view->member);
	} else {
		if (peer->view_count == MAX_VIEWS)
			view_drop(peer, container_of(peer->views.prev, struct view, member));
		view = calloc(1, sizeof(*view));
		if (!view)
			return NULL;
		view->key = value;
		view->serial = key->serial;
		view_map(view, peer, key);
		peer->view_count++;
	}
	list_append(peer->views.next, &view->member);
	return view->first_byte;
}

/* Where the region's first byte is in this process, or NULL. */
static ALWAYS_INLINE char *view_of(struct peer *peer, const struct key *key, uint32_t value)
{
	const struct view *view = list_first(&peer->views, struct view, member);

	if (!(key->access & KEY_SHARED))
		return NULL;
	if (likely(view && view->serial == key->serial))
		return view->first_byte;
	/* Opening and closing the file would drop this process's own locks on it. */
	if (peer->pid == peer->node->pid)
		return (char *)(uintptr_t)key->host;
	return view_find(peer, key, value);
}

void direct_sweep(struct peer *peer)
{
	struct view *view, *following;

	list_for_each_safe(view, following, &peer->views, member) {
		const struct key *key = &peer->directory->keys[key_slot(view->key)];

		if (atomic_load(&key->value) != view->key || key->serial != view->serial)
			view_drop(peer, view);
	}
}

static ALWAYS_INLINE bool access_mapped(struct qp *qp, const struct send_wqe *wqe, char *remote,
					const struct span *span)
{
	uint64_t before;

	if (wqe->opcode == IBV_WR_RDMA_WRITE) {
		for (int i = 0; i < span->count; i++) {
			copy_in_order(remote, span->pieces[i].iov_base, span->pieces[i].iov_len);
			remote += span->pieces[i].iov_len;
		}
		return true;
	}
	if (wqe->opcode == IBV_WR_RDMA_READ)
		return span_scatter(qp->node, span, remote);
	if (((uintptr_t)remote | wqe->remote.address) % 8)
		return false;
	before =
		atomic_apply(wqe->opcode, remote, wqe->remote.operands[0], wqe->remote.operands[1]);
	return span_scatter(qp->node, span, &before);
}

static bool access_by_kernel(struct peer *peer, const struct send_wqe *wqe, void *host,
			     struct span *span)
{
	struct iovec remote = { host, wqe->length }, last_byte;
	ssize_t copied;

	if (peer->copy_denied)
		return false;
	if (wqe->opcode == IBV_WR_RDMA_READ) {
		copied = process_vm_readv(peer->pid, span->pieces, span->count, &remote, 1, 0);
	} else if (wqe->opcode != IBV_WR_RDMA_WRITE) {
		return false;
	} else if (PIECES_LAND_IN_ORDER) {
		span_split_last_byte(span);
		copied = process_vm_writev(peer->pid, span->pieces, span->count, &remote, 1, 0);
	} else {
		span_split_last_byte(span);
		last_byte = (struct iovec){ (char *)host + --remote.iov_len, 1 };
		copied = process_vm_writev(peer->pid, span->pieces, span->count - 1, &remote, 1, 0);
		if (copied == (ssize_t)remote.iov_len)
			copied += process_vm_writev(peer->pid, &span->pieces[span->count - 1], 1,
						    &last_byte, 1, 0);
	}
	if (unlikely(copied < 0 && errno != EFAULT && errno != ENOMEM))
		peer->copy_denied = true;
	return copied == wqe->length;
}

static ALWAYS_INLINE bool is_alive(const struct peer *peer)
{
	return !(atomic_load_explicit(&peer->directory->life, memory_order_relaxed) &
		 FUTEX_OWNER_DIED);
}

static ALWAYS_INLINE void claim(struct qp *qp, uint32_t rkey)
{
	/* Either the owner sees this claim, or we see what it retired: pairs with find_claimant().
	 */
	atomic_store(&qp->peer->out.ring->claim, (uint64_t)qp->dest_qp_num << 32 | rkey);
}

static ALWAYS_INLINE void unclaim(struct qp *qp)
{
	/* Release: our bytes land before the owner's wait ends. */
	atomic_store_explicit(&qp->peer->out.ring->claim, 0, memory_order_release);
}

static ALWAYS_INLINE const struct gate *gate_of(const struct qp *qp)
{
	return &qp->peer->directory->gates[index_of(qp->dest_qp_num)];
}

/* This and the next hold for as long as the claim does. */
static ALWAYS_INLINE bool is_gate_open(const struct qp *qp, uint32_t right)
{
	return (atomic_load(&gate_of(qp)->value) & ~(uint64_t)(GATE_ACCESS_MASK & ~right)) ==
		       gate_value(qp->number, qp->type, qp->mtu, right) &&
	       atomic_load_explicit(&gate_of(qp)->psn, memory_order_relaxed) == qp->sq.psn &&
	       is_alive(qp->peer);
}

static ALWAYS_INLINE const struct key *remote_key(const struct qp *qp, uint32_t rkey,
						  uint32_t right, uint64_t address, uint32_t length)
{
	/* Windows are not KEY_LOCAL: they are invalidated where nobody can wait for a claim. */
	return key_find(qp->peer->directory, rkey,
			atomic_load_explicit(&gate_of(qp)->pd, memory_order_relaxed),
			right | KEY_LOCAL, address, length);
}

/* With the claim made. */
static bool attempt(struct qp *qp, const struct send_wqe *wqe, struct span *span)
{
	uint32_t right = remote_right(wqe->opcode);
	const struct key *key;
	char *first_byte;

	if (!is_gate_open(qp, right))
		return false;
	if (!wqe->length)
		return true;
	key = remote_key(qp, wqe->remote.rkey, right, wqe->remote.address, wqe->length);
	if (!key)
		return false;
	first_byte = span->fragile ? NULL : view_of(qp->peer, key, wqe->remote.rkey);
	if (first_byte)
		return access_mapped(qp, wqe, first_byte + (wqe->remote.address - key->iova), span);
	return access_by_kernel(qp->peer, wqe, key_host(key, wqe->remote.address), span);
}

/* Only into the region that was mapped last, since with a system call the rest is no cost. */
bool direct_write(struct qp *qp, const struct ibv_send_wr *wr)
{
	uint64_t address = wr->wr.rdma.remote_addr;
	const struct key *key = NULL;
	const struct view *view;
	const void *source;
	uint32_t length;

	if (!is_express(qp, wr) || qp->sq.done != qp->sq.next)
		return false;
	view = list_first(&qp->peer->views, struct view, member);
	length = wr->sg_list->length;
	if (!view || view->key != wr->wr.rdma.rkey || !view->first_byte ||
	    length - 1 >= MAX_MESSAGE)
		return false;
	source = express_source(qp, wr);
	if (unlikely(!source))
		return false;
	claim(qp, view->key);
	if (likely(is_gate_open(qp, IBV_ACCESS_REMOTE_WRITE)))
		key = remote_key(qp, view->key, IBV_ACCESS_REMOTE_WRITE, address, length);
	if (unlikely(!key || key->serial != view->serial)) {
		unclaim(qp);
		return false;
	}
	copy_in_order(view->first_byte + (address - key->iova), source, length);
	unclaim(qp);
	express_record(qp, wr);
	send_complete(qp);
	return true;
}

/* Whether everything that the QP sent through the ring has been carried out. */
static ALWAYS_INLINE bool is_quiet(const struct qp *qp, const struct peer *peer)
{
	return qp->sq.done == qp->sq.next && !qp->sq.offset &&
	       (is_reliable(qp) || qp->last_cell - peer->retired - 1 >= cells_in_flight(peer));
}

/*
 * What follows a request in the ring must take the ring too, or wait. A stream that never waited
 * would never get back to the faster way.
 */
static bool is_worth_waiting(const struct qp *qp, const struct peer *peer,
			     const struct send_wqe *wqe)
{
	if (qp->sq.offset || qp->direct_failed || (peer->replied && !peer->directory))
		return false;
	return wqe->length >= PIECE_BYTES ||
	       send_wqe_at(&qp->sq, qp->sq.next - 1)->opcode == wqe->opcode;
}

enum direct_result direct_transmit(struct qp *qp, const struct send_wqe *wqe)
{
	struct peer *peer = qp->peer;
	struct span span;
	bool done;

	if (!opcode_in(wqe->opcode, DIRECT_OPCODES))
		return DIRECT_NO;
	if (unlikely(!is_quiet(qp, peer)))
		return is_worth_waiting(qp, peer, wqe) ? DIRECT_LATER : DIRECT_NO;
	if (!peer->directory)
		return DIRECT_NO;
	if (!send_resolve(qp, wqe, 0, wqe->opcode == IBV_WR_ATOMIC_WRITE ? 0 : wqe->length, &span))
		return DIRECT_NO;
	claim(qp, wqe->remote.rkey);
	done = attempt(qp, wqe, &span);
	unclaim(qp);
	/* The first request fails for no other reason than that it is the first. */
	qp->direct_failed = !done && qp->counters.sent_messages;
	return done ? DIRECT_DONE : DIRECT_NO;
}

static const struct peer *find_claimant(struct node *node, uint64_t mask, uint64_t value)
{
	const struct peer *peer;

	list_for_each(peer, &node->local->peers, member)
		if (peer->in.ring && peer->has_directory &&
		    (atomic_load(&peer->in.ring->claim) & mask) == value)
			return peer;
	return NULL;
}

static struct seat *wait_for_claims(struct node *node, uint64_t mask, uint64_t value,
				    struct seat *seat, const char *verb)
{
	uint64_t waited = 0, delay = 10 * MICROSECOND;
	const struct peer *peer;

	while ((peer = find_claimant(node, mask, value))) {
		/* This is a hang, so it is said whether or not logging is on. */
		if (waited < WAIT_BEFORE_SAYING && waited + delay >= WAIT_BEFORE_SAYING)
			fprintf(stderr,
				"anyverbs: %s is waiting for process %d, which has stopped in the "
				"middle of a copy; continue it or kill it\n",
				verb, peer->pid);
		node_leave(node, seat);
		usleep(delay / MICROSECOND);
		waited += delay;
		delay = min(2 * delay, 10 * MILLISECOND);
		seat = node_enter(node);
	}
	return seat;
}

struct seat *direct_wait_for_key(struct node *node, uint32_t key, bool shared, struct seat *seat,
				 const char *verb)
{
	struct peer *peer;

	seat = wait_for_claims(node, UINT32_MAX, key, seat, verb);
	/* Peers that have mapped it let go when they hear from us. */
	list_for_each(peer, &node->local->peers, member)
		if (shared && peer->in.ring && peer->has_directory)
			doorbell_ring(&peer->in, atomic_load(&peer->in.ring->requester_call));
	return seat;
}

struct seat *direct_wait_for_qp(struct qp *qp, struct seat *seat, const char *verb)
{
	return wait_for_claims(qp->node, ~(uint64_t)UINT32_MAX, (uint64_t)qp->number << 32, seat,
			       verb);
}

void direct_open(struct peer *peer, int directory_fd)
{
	const struct directory *directory;
	struct iovec here, there;
	uint64_t cookie;

	peer->replied = true;
	if (directory_fd < 0 || peer->directory || !peer->node->allow_direct ||
	    peer->uid != geteuid())
		return;
	directory = shared_map(directory_fd, sizeof(*directory), PROT_READ);
	if (!directory)
		return;
	here = (struct iovec){ &cookie, sizeof(cookie) };
	there = (struct iovec){ (void *)(uintptr_t)(directory->address +
						    offsetof(struct directory, cookie)),
				sizeof(cookie) };
	peer->copy_denied = process_vm_readv(peer->pid, &here, 1, &there, 1, 0) != sizeof(cookie) ||
			    cookie != directory->cookie;
	if (peer->copy_denied)
		anyverbs_log(ANYVERBS_LOG_DEBUG,
			     "soft0: process_vm_readv() does not reach process %d (%m), so "
			     "one-sided work on its private memory takes the slower ring",
			     peer->pid);
	peer->directory = directory;
}

void direct_close(struct peer *peer)
{
	struct view *view, *following;

	list_for_each_safe(view, following, &peer->views, member) {
		/* A child has none of these mappings, and the addresses may be in other use. */
		if (peer->node->inherited)
			view->first_byte = NULL;
		view_drop(peer, view);
	}
	if (peer->directory && !peer->node->inherited)
		munmap((void *)peer->directory, sizeof(*peer->directory));
	peer->directory = NULL;
}
