// SPDX-License-Identifier: BSD-2-Clause
/* Memory regions and windows. */
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "providers/soft/memory/range.h"
#include "providers/soft/os/memcheck.h"
#include "providers/soft/verbs/verbs.h"
#include "util/descriptor.h"

static int take_key(struct hca *hca, uint32_t *value)
{
	int error = quota_take(hca, QUOTA_KEY);

	if (error)
		return error;
	error = key_allocate(hca, value);
	if (error)
		quota_put(hca, QUOTA_KEY);
	return error;
}

static void put_key(struct hca *hca, uint32_t value)
{
	key_free(hca, value);
	quota_put(hca, QUOTA_KEY);
}

/* Where a region's first byte is. */
struct location {
	void *host;
	int fd; /* of the file, if the mapping is one that we made; else -1 */
	uint64_t offset;
};

static struct location location_in_block(const struct shared_block *block, uint64_t offset)
{
	return (struct location){ (char *)block->address + offset, fd_checked(block->fd), offset };
}

/* A region's memory, which region_publish() takes over, or else region_abandon(). */
struct region_memory {
	struct range_info info;
	struct registration *registration;
};

static void region_abandon(struct hca *hca, const struct region_memory *memory)
{
	if (memory->info.fd >= 0)
		close_nocancel(memory->info.fd);
	share_deregister(hca, memory->registration);
}

static int region_prepare(struct hca *hca, const struct anyverbs_mr *wanted,
			  struct location location, struct region_memory *memory)
{
	bool share = hca->allow_direct && wanted->access & KEY_REMOTE_RIGHTS;
	bool on_demand = wanted->access & IBV_ACCESS_ON_DEMAND;
	struct range_info *info = &memory->info;
	int error = 0;

	if (on_demand)
		*info = (struct range_info){ .present = false, .fd = -1 };
	else if (location.fd >= 0)
		range_of_file(location.fd, location.offset, share, info);
	else
		error = range_inspect(location.host, wanted->ibv.length,
				      wanted->access & IBV_ACCESS_LOCAL_WRITE, share, info);
	/* It takes what the kernel copied as defined, and the fast paths need not know. */
	info->present &= !memcheck_is_running();
	if (error)
		return error;
	/* A region that follows its mapping must leave that alone. */
	error = share_register(hca, location.host, wanted->ibv.length,
			       share && !on_demand && info->fd < 0, &memory->registration);
	if (error)
		region_abandon(hca, memory);
	return error;
}

static void region_publish(struct hca *hca, uint32_t value, const struct anyverbs_mr *wanted,
			   const void *host, const struct region_memory *memory)
{
	struct key_private *private = key_private(hca, value);
	const struct range_info *info = &memory->info;
	struct key key = {
		.pd = pd_number(wanted->ibv.pd),
		.access = (wanted->access & KEY_RIGHTS) | KEY_LOCAL |
			  (info->present ? KEY_PRESENT : 0),
		.iova = wanted->iova,
		.length = wanted->ibv.length,
		.host = (uintptr_t)host,
		.file_offset = info->offset,
	};

	private->registration = memory->registration;
	if (memory->registration && memory->registration->moved)
	private->backing = backing_get_moved(hca, memory->registration, &key);
	else private->backing = info->fd < 0 ? NULL : backing_get(hca, info->fd, &key);
	key_publish(hca, value, &key);
}

/* Returns once no peer uses the key. */
static void region_withdraw(struct hca *hca, uint32_t value, const char *verb)
{
	struct backing *backing = key_private(hca, value)->backing;
	struct key *key = key_at(hca, value);
	struct link *link;

	/* Sequentially consistent: pairs with set_hazard() in shm/direct.c. */
	atomic_store(&key->value, 0);
	context_wait_for_peers(hca, 0, value, verb);
	key->pd = 0;
	if (!backing || !backing_put(hca, backing))
		return;
	for_each_link(link, hca) {
		if (link->ops->shared_key_gone)
			link->ops->shared_key_gone(link);
	}
}

/* Gives the region a key. @owned comes with it. */
static int region_add(struct ibv_mr *mr, struct location location, const struct key_private *owned)
{
	const struct anyverbs_mr *wanted = (struct anyverbs_mr *)mr;
	struct hca *hca = to_hca(mr->context);
	struct region_memory memory;
	int error = region_prepare(hca, wanted, location, &memory);
	uint32_t value;

	if (error)
		return error;
	hca_lock(hca);
	error = take_key(hca, &value);
	if (!error) {
		if (owned)
			*key_private(hca, value) = *owned;
		region_publish(hca, value, wanted, location.host, &memory);
		mr->lkey = mr->rkey = value;
	}
	hca_unlock(hca);
	if (error)
		region_abandon(hca, &memory);
	return error;
}

static int check_unbound(const struct hca *hca, uint32_t value)
{
	uint32_t windows = key_private(hca, value)->windows;

	if (windows)
		return anyverbs_fail(EBUSY, "%u memory windows are bound to the region", windows);
	return 0;
}

int soft_reg_mr(struct ibv_mr *mr)
{
	const struct buf *buf = (struct buf *)((struct anyverbs_mr *)mr)->buf;
	struct location location = { .host = mr->addr, .fd = -1 };

	if (buf)
		location = location_in_block(&buf->block,
					     (char *)mr->addr - (char *)buf->block.address);
	return region_add(mr, location, NULL);
}

int soft_reg_dm_mr(struct ibv_mr *mr, struct ibv_dm *dm, uint64_t offset)
{
	return region_add(mr, location_in_block(&((struct dm *)dm)->block, offset), NULL);
}

/* Anything that can be mapped will do: a dma-buf, a memfd or a file. */
int soft_reg_fd_mr(struct ibv_mr *mr, int fd, uint64_t offset)
{
	const struct anyverbs_mr *wanted = (struct anyverbs_mr *)mr;
	size_t slack = offset % sysconf(_SC_PAGESIZE);
	struct key_private owned = { .mapping_size = mr->length + slack };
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
	error = region_add(mr, (struct location){ (char *)owned.mapping + slack, fd, offset },
			   &owned);
	if (error)
		munmap(owned.mapping, owned.mapping_size);
	return error;
}

/* The key stays, as on cards: programs do not tell their peers again. A failure changes nothing. */
int soft_rereg_mr(struct ibv_mr *mr, int flags, const struct anyverbs_mr *wanted)
{
	struct hca *hca = to_hca(mr->context);
	struct location location = { .host = wanted->ibv.addr, .fd = -1 };
	struct registration *old = NULL;
	struct region_memory memory;
	int error = hca_check_owner(hca) ?: region_prepare(hca, wanted, location, &memory);

	if (error)
		return error;
	hca_lock(hca);
	error = check_unbound(hca, mr->lkey);
	if (!error) {
		old = key_private(hca, mr->lkey)->registration;
		region_withdraw(hca, mr->lkey, "ibv_rereg_mr");
		region_publish(hca, mr->lkey, wanted, wanted->ibv.addr, &memory);
	}
	hca_unlock(hca);
	if (error)
		region_abandon(hca, &memory);
	share_deregister(hca, old);
	return error;
}

int soft_dereg_mr(struct ibv_mr *mr)
{
	struct hca *hca = to_hca(mr->context);
	struct registration *registration = NULL;
	int error;

	hca_lock(hca);
	error = check_unbound(hca, mr->lkey);
	if (!error) {
		registration = key_private(hca, mr->lkey)->registration;
		region_withdraw(hca, mr->lkey, "ibv_dereg_mr");
		put_key(hca, mr->lkey);
	}
	hca_unlock(hca);
	share_deregister(hca, registration);
	return error;
}

static int prefetch_sge(struct hca *hca, uint32_t pd, enum ibv_advise_mr_advice advice,
			const struct ibv_sge *sge)
{
	uint32_t access =
		KEY_LOCAL | IBV_ACCESS_ON_DEMAND |
		(advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0);
	const struct key *key =
		key_find(hca->directory, sge->lkey, pd, access, sge->addr, sge->length);
	size_t page = sysconf(_SC_PAGESIZE);
	char *start, byte;

	if (!key)
		return anyverbs_fail(
			key_find(hca->directory, sge->lkey, pd, access,
				 key_at(hca, sge->lkey)->iova, 0)
				? EFAULT
				: EINVAL,
			"%s",
			key_explain(hca, "lkey", sge->lkey, pd, access, sge->addr, sge->length)
				.text);
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return 0;
	/* Reading a page brings it in, without advising the kernel about the program's memory. */
	start = key_host(key, sge->addr);
	for (size_t at = 0; at < sge->length; at += page - (uintptr_t)(start + at) % page)
		if (!copy_checked(&hca_first_lane(hca)->copier, &byte, start + at, 1))
			return anyverbs_fail(EFAULT, "address %p is not mapped", start + at);
	return 0;
}

int soft_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		   struct ibv_sge *list, uint32_t count)
{
	struct hca *hca = to_hca(pd->context);
	int error = 0;

	hca_lock(hca);
	for (uint32_t i = 0; i < count && !error; i++)
		error = prefetch_sge(hca, pd_number(pd), advice, &list[i]);
	hca_unlock(hca);
	return error;
}

int soft_alloc_mw(struct ibv_mw *mw)
{
	struct hca *hca = to_hca(mw->context);
	int error;

	hca_lock(hca);
	error = take_key(hca, &mw->rkey);
	if (!error) {
		mw->handle = mw->rkey;
		key_private(hca, mw->rkey)->window_type = mw->type;
		key_private(hca, mw->rkey)->window_pd = pd_number(mw->pd);
	}
	hca_unlock(hca);
	return error;
}

int soft_dealloc_mw(struct ibv_mw *mw)
{
	struct hca *hca = to_hca(mw->context);

	hca_lock(hca);
	window_unbind(hca, mw->handle);
	put_key(hca, mw->handle);
	hca_unlock(hca);
	return 0;
}
