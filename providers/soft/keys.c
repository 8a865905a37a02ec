// SPDX-License-Identifier: BSD-2-Clause
/* Memory regions and windows, and the keys that name them. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "providers/soft/local/local.h"

#define RIGHTS 0x3ffU /* of enum ibv_access_flags, without the optional ones */
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
/* A slot rests until this many others are free, so that a stale key stays recognisable. */
#define RESTING_SLOTS 256

/* What only the owner knows of a slot. */
struct key_owner {
	struct backing *backing;
	void *mapping; /* made for a region that was registered by descriptor */
	size_t mapping_size;
	uint32_t next_free;
	uint32_t value;	    /* its key, also while it is not valid */
	uint32_t windows;   /* bound to this region */
	uint32_t region;    /* the key of the region that this window is bound to, or 0 */
	uint32_t window_pd; /* 0 unless this is a window */
	uint8_t window_type;
};

static struct key *key_at(const struct node *node, uint32_t value)
{
	return &node->directory->keys[key_slot(value)];
}

static struct key_owner *owner_of(const struct node *node, uint32_t value)
{
	return key_slot(value) < node->keys.used ? &node->keys.owners[key_slot(value)] : NULL;
}

static int take_slot(struct key_pool *pool)
{
	uint32_t slot = pool->oldest_free;

	if (pool->free_count > RESTING_SLOTS) {
		pool->oldest_free = pool->owners[slot].next_free;
		pool->free_count--;
		return slot;
	}
	if (pool->used == pool->capacity) {
		uint32_t capacity = 2 * pool->capacity + 16;
		struct key_owner *owners = realloc(pool->owners, capacity * sizeof(*owners));

		if (!owners)
			return anyverbs_fail(ENOMEM, "no memory for another key");
		pool->owners = owners;
		pool->capacity = capacity;
	}
	pool->owners[pool->used].value = 0;
	return pool->used++;
}

static int key_allocate(struct node *node, uint32_t *value)
{
	int error = quota_take(node, QUOTA_KEY);
	int slot = error ?: take_slot(&node->keys);

	if (slot < 0) {
		node->counts[QUOTA_KEY] -= !error;
		return slot;
	}
	/* Never 0, not even after a bind has chosen the low byte. */
	do
		*value = (node_random(node) & ~((MAX_KEYS - 1U) << 8)) | slot << 8;
	while (!(*value >> 8) || *value == node->keys.owners[slot].value);
	node->keys.owners[slot] = (struct key_owner){ .value = *value };
	return 0;
}

static void key_publish(struct node *node, uint32_t value, const struct key *content)
{
	struct key *key = key_at(node, value);

	memcpy(&key->pd, &content->pd, sizeof(*key) - offsetof(struct key, pd));
	key->serial = ++node->keys.serial;
	owner_of(node, value)->value = value;
	/* Release: pairs with the acquire in key_find(). */
	atomic_store_explicit(&key->value, value, memory_order_release);
}

static void key_free(struct node *node, uint32_t value)
{
	struct key_pool *pool = &node->keys;
	struct key_owner *owner = owner_of(node, value);

	if (owner->backing)
		backing_put(node, owner->backing);
	if (owner->mapping)
		munmap(owner->mapping, owner->mapping_size);
	*owner = (struct key_owner){ .value = owner->value };
	if (pool->free_count++)
		pool->owners[pool->newest_free].next_free = key_slot(value);
	else
		pool->oldest_free = key_slot(value);
	pool->newest_free = key_slot(value);
	node->counts[QUOTA_KEY]--;
}

struct anyverbs_text key_explain(const struct node *node, const char *field, uint32_t value,
				 uint32_t pd, uint32_t access, uint64_t address, uint64_t length)
{
	const struct key_owner *owner = owner_of(node, value);
	const struct key *key = key_at(node, value);
	uint32_t missing = access & ~key->access;
	struct anyverbs_text text;
	int used = snprintf(text.text, sizeof(text.text), "%s %#x ", field, value);
	size_t room = sizeof(text.text) - used;
	char *end = text.text + used;

	if (!value || atomic_load(&key->value) != value)
		snprintf(end, room, "%s",
			 !owner || owner->value != value ? "is not a key of this context"
			 : owner->window_pd		 ? "is a window that is not bound"
							 : "is retired: it has been deregistered");
	else if (key->pd != pd)
		snprintf(end, room, "belongs to another PD than the queue");
	else if (missing & KEY_LOCAL)
		snprintf(end, room, "is a window's, which serves only as an rkey");
	else if (missing)
		snprintf(end, room, "lacks %.200s",
			 anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, missing & RIGHTS).text);
	else
		snprintf(end, room,
			 "covers %" PRIu64 " bytes at %#" PRIx64 ", so %" PRIu64
			 " bytes at %#" PRIx64 " are out of range",
			 key->length, key->iova, length, address);
	return text;
}

/* Checks the memory at @host, and leaves in @info a descriptor that region_publish() takes over. */
static int region_inspect(const struct node *node, const struct anyverbs_mr *wanted,
			  const void *host, struct mapping_info *info)
{
	*info = (struct mapping_info){ .fd = -1 };
	if (wanted->access & IBV_ACCESS_ON_DEMAND)
		return 0;
	return range_inspect(host, wanted->ibv.length, wanted->access & IBV_ACCESS_LOCAL_WRITE,
			     node->allow_direct && wanted->access & REMOTE_RIGHTS, info);
}

static void region_publish(struct node *node, uint32_t value, const struct anyverbs_mr *wanted,
			   const void *host, const struct mapping_info *info)
{
	struct key_owner *owner = owner_of(node, value);
	struct key key = {
		.pd = pd_number(wanted->ibv.pd),
		.access = (wanted->access & RIGHTS) | KEY_LOCAL |
			  (wanted->access & IBV_ACCESS_ON_DEMAND ? 0 : KEY_STEADY),
		.iova = wanted->iova,
		.length = wanted->ibv.length,
		.host = (uintptr_t)host,
	};

	if (owner->backing)
		backing_put(node, owner->backing);
	owner->backing = info->fd < 0 ? NULL : backing_get(node, info->fd);
	if (owner->backing) {
		key.access |= KEY_SHARED;
		key.fd = owner->backing->fd;
		key.inode = owner->backing->inode;
		key.file_offset = info->offset;
	}
	key_publish(node, value, &key);
}

/* Returns once no peer uses the key, with the seat that is then held. */
static struct seat *region_withdraw(struct node *node, uint32_t value, struct seat *seat,
				    const char *verb)
{
	struct key *key = key_at(node, value);

	/* Sequentially consistent: pairs with claim() in direct.c. */
	atomic_store(&key->value, 0);
	seat = direct_wait_for_key(node, value, key->access & KEY_SHARED, seat, verb);
	key->pd = 0;
	return seat;
}

/* Gives the region at @host a key. @owned comes with it. */
static int region_add(struct ibv_mr *mr, void *host, const struct key_owner *owned)
{
	const struct anyverbs_mr *wanted = (struct anyverbs_mr *)mr;
	struct node *node = to_node(mr->context);
	struct mapping_info info;
	int error = region_inspect(node, wanted, host, &info);
	struct seat *seat;
	uint32_t value;

	if (error)
		return error;
	seat = node_enter(node);
	error = key_allocate(node, &value);
	if (!error) {
		if (owned)
			*owner_of(node, value) = *owned;
		region_publish(node, value, wanted, host, &info);
		mr->lkey = mr->rkey = value;
	} else if (info.fd >= 0) {
		close(info.fd);
	}
	node_leave(node, seat);
	return error;
}

static int check_unbound(const struct node *node, uint32_t value)
{
	uint32_t windows = owner_of(node, value)->windows;

	if (windows)
		return anyverbs_fail(EBUSY, "%u memory windows are bound to the region", windows);
	return 0;
}

int mr_register(struct ibv_mr *mr)
{
	return region_add(mr, mr->addr, NULL);
}

int mr_register_dm(struct ibv_mr *mr, struct ibv_dm *dm, uint64_t offset)
{
	return region_add(mr, (char *)((struct dm *)dm)->block.address + offset, NULL);
}

/* Anything that can be mapped will do: a dma-buf, a memfd or a file. */
int mr_register_fd(struct ibv_mr *mr, int fd, uint64_t offset)
{
	const struct anyverbs_mr *wanted = (struct anyverbs_mr *)mr;
	size_t slack = offset % sysconf(_SC_PAGESIZE);
	struct key_owner owned = { .mapping_size = mr->length + slack };
	struct stat status;
	int error;

	if (fstat(fd, &status))
		return anyverbs_fail(errno, "fd %d cannot be used: %m", fd);
	if (offset > (uint64_t)status.st_size || mr->length > status.st_size - offset)
		return anyverbs_fail(
			EINVAL, "offset %" PRIu64 " and length %zu reach past the %jd bytes of fd",
			offset, mr->length, (intmax_t)status.st_size);
	owned.mapping = mmap(NULL, owned.mapping_size,
			     PROT_READ | (wanted->access & IBV_ACCESS_LOCAL_WRITE ? PROT_WRITE : 0),
			     MAP_SHARED, fd, offset - slack);
	if (owned.mapping == MAP_FAILED)
		return anyverbs_fail(errno == EACCES ? EACCES : EINVAL,
				     "fd %d cannot be mapped with that access: %m", fd);
	error = region_add(mr, (char *)owned.mapping + slack, &owned);
	if (error)
		munmap(owned.mapping, owned.mapping_size);
	return error;
}

/* The key stays, as on cards: programs do not tell their peers again. A failure changes nothing. */
int mr_reregister(struct ibv_mr *mr, int flags, const struct anyverbs_mr *wanted)
{
	struct node *node = to_node(mr->context);
	struct mapping_info info;
	int error = node_check_owner(node) ?: region_inspect(node, wanted, wanted->ibv.addr, &info);
	struct seat *seat;

	if (error)
		return error;
	seat = node_enter(node);
	error = check_unbound(node, mr->lkey);
	if (!error) {
		seat = region_withdraw(node, mr->lkey, seat, "ibv_rereg_mr");
		region_publish(node, mr->lkey, wanted, wanted->ibv.addr, &info);
	} else if (info.fd >= 0) {
		close(info.fd);
	}
	node_leave(node, seat);
	return error;
}

int mr_deregister(struct ibv_mr *mr)
{
	struct node *node = to_node(mr->context);
	struct seat *seat = node_enter(node);
	int error = check_unbound(node, mr->lkey);

	if (!error) {
		seat = region_withdraw(node, mr->lkey, seat, "ibv_dereg_mr");
		key_free(node, mr->lkey);
	}
	node_leave(node, seat);
	return error;
}

static int prefetch(struct node *node, uint32_t pd, enum ibv_advise_mr_advice advice,
		    const struct ibv_sge *sge)
{
	uint32_t access =
		KEY_LOCAL | IBV_ACCESS_ON_DEMAND |
		(advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0);
	const struct key *key =
		key_find(node->directory, sge->lkey, pd, access, sge->addr, sge->length);
	size_t page = sysconf(_SC_PAGESIZE);
	char *start, byte;

	if (!key)
		return anyverbs_fail(
			key_find(node->directory, sge->lkey, pd, access,
				 key_at(node, sge->lkey)->iova, 0)
				? EFAULT
				: EINVAL,
			"%s",
			key_explain(node, "lkey", sge->lkey, pd, access, sge->addr, sge->length)
				.text);
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return 0;
	/* Reading a page brings it in, without advising the kernel about the program's memory. */
	start = key_host(key, sge->addr);
	for (size_t at = 0; at < sge->length; at += page - (uintptr_t)(start + at) % page)
		if (!copy_carefully(node, &byte, start + at, 1))
			return anyverbs_fail(EFAULT, "address %p is not mapped", start + at);
	return 0;
}

int mr_advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
	      struct ibv_sge *list, uint32_t count)
{
	struct node *node = to_node(pd->context);
	struct seat *seat = node_enter(node);
	int error = 0;

	for (uint32_t i = 0; i < count && !error; i++)
		error = prefetch(node, pd_number(pd), advice, &list[i]);
	node_leave(node, seat);
	return error;
}

int mw_allocate(struct ibv_mw *mw)
{
	struct node *node = to_node(mw->context);
	struct seat *seat = node_enter(node);
	int error = key_allocate(node, &mw->rkey);

	if (!error) {
		mw->handle = mw->rkey;
		owner_of(node, mw->rkey)->window_type = mw->type;
		owner_of(node, mw->rkey)->window_pd = pd_number(mw->pd);
	}
	node_leave(node, seat);
	return error;
}

/* Peers never use a window directly, so there is nobody to wait for. */
static void unbind(struct node *node, uint32_t value)
{
	struct key_owner *window = owner_of(node, value);
	struct key *key = key_at(node, value);

	if (!window->region)
		return;
	owner_of(node, window->region)->windows--;
	window->region = 0;
	if (key->qp_num)
		node->qps[index_of(key->qp_num)]->windows--;
	atomic_store(&key->value, 0);
	key->pd = key->qp_num = 0;
}

int mw_deallocate(struct ibv_mw *mw)
{
	struct node *node = to_node(mw->context);
	struct seat *seat = node_enter(node);

	unbind(node, mw->handle);
	key_free(node, mw->handle);
	node_leave(node, seat);
	return 0;
}

void mw_unbind_from(struct qp *qp)
{
	for (uint32_t slot = 0; qp->windows && slot < qp->node->keys.used; slot++)
		if (qp->node->directory->keys[slot].qp_num == qp->number)
			unbind(qp->node, slot << 8);
}

static const char *check_region(const struct qp *qp, const struct send_wqe *wqe)
{
	const struct key *region = key_at(qp->node, wqe->bind.lkey);

	if (!wqe->bind.lkey || atomic_load(&region->value) != wqe->bind.lkey)
		return "bind_info.mr is NULL, or has been deregistered";
	if (region->pd != qp->pd)
		return "bind_info.mr belongs to another PD than the QP";
	if (!(region->access & IBV_ACCESS_MW_BIND))
		return "bind_info.mr lacks IBV_ACCESS_MW_BIND";
	if (wqe->bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return "a window that can be written needs IBV_ACCESS_LOCAL_WRITE on bind_info.mr";
	if (!key_covers(region, wqe->bind.address, wqe->bind.length))
		return "bind_info.addr and length reach outside bind_info.mr";
	return NULL;
}

const char *mw_bind(struct qp *qp, const struct send_wqe *wqe)
{
	struct node *node = qp->node;
	struct key_owner *window = owner_of(node, wqe->bind.window);
	const struct key *region = key_at(node, wqe->bind.lkey);
	uint32_t value = (wqe->bind.window & ~0xffU) | (wqe->bind.rkey & 0xff);
	bool second_type = window && window->window_type == IBV_MW_TYPE_2;
	const char *problem;

	if (!window || window->window_pd != qp->pd || (window->value ^ value) >> 8)
		return "the window is gone, or belongs to another PD than the QP";
	if (second_type && window->region)
		return "a window of type 2 must be invalidated before it is bound again";
	if (second_type && !wqe->bind.length)
		return "bind_info.length is 0, which only a window of type 1 allows";
	problem = wqe->bind.length ? check_region(qp, wqe) : NULL;
	if (problem)
		return problem;
	unbind(node, value);
	window->value = value;
	if (!wqe->bind.length)
		return NULL;
	window->region = wqe->bind.lkey;
	owner_of(node, window->region)->windows++;
	qp->windows += second_type;
	key_publish(
		node, value,
		&(struct key){
			.pd = qp->pd,
			.access =
				(wqe->bind.access & REMOTE_RIGHTS) | (region->access & KEY_STEADY),
			.qp_num = second_type ? qp->number : 0,
			.iova = wqe->bind.access & IBV_ACCESS_ZERO_BASED ? 0 : wqe->bind.address,
			.length = wqe->bind.length,
			.host = (uintptr_t)key_host(region, wqe->bind.address),
		});
	return NULL;
}

const char *mw_invalidate(struct qp *qp, uint32_t rkey)
{
	const struct key_owner *window = owner_of(qp->node, rkey);

	if (!window || window->value != rkey || window->window_type != IBV_MW_TYPE_2)
		return "that is not the key of a window of type 2";
	if (window->window_pd != qp->pd)
		return "the window belongs to another PD than the QP";
	if (window->region && key_at(qp->node, rkey)->qp_num != qp->number)
		return "the window was bound on another QP";
	unbind(qp->node, rkey);
	return NULL;
}
