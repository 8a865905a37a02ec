// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/check/regions.h"
#include "providers/soft/check/sanitizers.h"
#include "providers/soft/check/schedule.h"
#include "providers/soft/memory/vma.h"
#include "providers/soft/os/asan.h"

static struct region *region_find(struct hca *hca, uint32_t key)
{
	struct region *region = checker_of(hca)->regions[key_slot(key)];

	return region && region->key == key ? region : NULL;
}

const struct backtrace *region_stack(struct hca *hca, uint32_t key)
{
	const struct region *region = region_find(hca, key);

	return region ? region->registered : NULL;
}

/* From now on the kernel copies its bytes. Other lanes may be reading the word. */
static void expect_faults(struct hca *hca, uint32_t value)
{
	__atomic_fetch_and(&key_at(hca, value)->access, ~(uint32_t)KEY_PRESENT, __ATOMIC_RELAXED);
}

/* Zeros unless one shared mapping has all of the range. */
static NOINLINE struct file_position file_position_of(const void *address, size_t length)
{
	struct file_position position = { 0 };
	int saved = errno, cancel_state;
	struct vma_reader reader;
	const struct vma *vma = &reader.vma;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	vma_reader_open(&reader, (uintptr_t)address);
	if (reader.file && vma_find(&reader, (uintptr_t)address) && vma->flags & VMA_SHARED &&
	    (uintptr_t)address + length <= vma->end)
		position =
			(struct file_position){ vma->inode, (uint64_t)vma->major << 32 | vma->minor,
						vma->start - vma->offset };
	vma_reader_close(&reader);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
	return position;
}

/* A file keeps its pages, so mapping it there again, or MADV_DONTNEED, changes nothing. */
static bool has_same_pages(const struct region *region, const void *address, size_t length)
{
	struct file_position now;

	if (!region->file.device)
		return false;
	now = file_position_of(address, length);
	return !memcmp(&now, &region->file, sizeof(now));
}

bool region_check_mapping(struct hca *hca, const struct ibv_sge *sge, const struct finding *finding,
			  const char *use)
{
	const struct key *key = key_at(hca, sge->lkey);
	struct region *region;
	struct finding stale;
	void *host;

	if (!sge->length || !sge->lkey || key->value != sge->lkey ||
	    !key_covers(key, sge->addr, sge->length))
		return true;
	region = region_find(hca, key_private(hca, sge->lkey)->region ?: sge->lkey);
	host = key_host(key, sge->addr);
	if (!region || !region->pinned || !mapping_is_stale(&region->watch, host, sge->length) ||
	    has_same_pages(region, host, sge->length))
		return true;
	expect_faults(hca, sge->lkey);
	stale = *finding;
	stale.rule = RULE_STALE_MAPPING;
	stale.address = (uintptr_t)host;
	stale.length = sge->length;
	stale.stacks[1] = (struct finding_stack){ "registered", region->registered };
	finding_raise(&stale,
		      "%s uses key %#x for pages that were unmapped, replaced or discarded after "
		      "they were registered",
		      use, sge->lkey);
	return false;
}

static void raise_deregistered(const struct region *region, const struct ibv_sge *sge,
			       struct finding finding, const char *use)
{
	finding.rule = RULE_DEREGISTERED;
	finding.address = sge->addr;
	finding.length = sge->length;
	finding.stacks[1] = finding.stacks[0];
	finding.stacks[0] = (struct finding_stack){ "deregistered", region->deregistered };
	finding.stacks[2] = (struct finding_stack){ "registered", region->registered };
	finding_raise(&finding, "the region of lkey %#x was deregistered before %s had completed",
		      sge->lkey, use);
}

void region_check_key(struct hca *hca, const struct ibv_sge *sge, const struct finding *finding,
		      const char *use)
{
	const struct region *region = region_find(hca, sge->lkey);

	if (region && region->gone)
		raise_deregistered(region, sge, *finding, use);
}

/* A request that has left may have been answered, which would show that it has arrived. */
static void check_unused_by(struct checked_qp *checked, const struct region *region)
{
	const struct qp *qp = &checked->verbs.qp;

	if (qp->qpc.state != IBV_QPS_RTS)
		return;
	requests_finish(checked, qp->sq.freed);
	for (uint32_t i = checked->finished; i != checked->posted; i++) {
		const struct ibv_sge *sges = request_sges(checked, i);

		if (!request_fetches(checked, i) && is_before(i, qp->sq.next))
			continue;
		for (int j = 0; j < tracked_at(checked, i)->num_sge; j++)
			if (sges[j].lkey == region->key && sges[j].length)
				raise_deregistered(region, &sges[j], request_finding(checked, i),
						   request_name(checked, i));
	}
	requests_finish(checked, qp->sq.done);
}

/* Receives are judged when a message comes for them: programs leave some posted to the end. */
static void check_unused(struct ibv_mr *mr)
{
	const struct backtrace *here = backtrace_save();
	struct hca *hca = to_hca(mr->context);
	struct region *region;
	struct checked_cq *cq;
	struct checked_qp *qp;

	hca_lock(hca);
	region = region_find(hca, mr->lkey);
	/* With a window bound, it stays. */
	if (region && !key_private(hca, mr->lkey)->windows) {
		region->deregistered = here;
		list_for_each(cq, &checker_of(hca)->cqs, member)
			list_for_each(qp, &cq->active_qps, active)
				check_unused_by(qp, region);
	}
	hca_unlock(hca);
}

static void release_pages(struct region *region)
{
	if (region->pinned)
		mapping_unwatch(&region->watch);
	region->pinned = false;
	memlock_release(&region->charge);
}

/* Without memory for this, the region works and is not checked. */
static void region_add(struct ibv_mr *mr, const struct anyverbs_mr *by_address)
{
	struct region *region = calloc(1, sizeof(*region)), *old;
	struct hca *hca = to_hca(mr->context);
	bool watched;

	if (!region)
		return;
	region->key = mr->lkey;
	region->registered = backtrace_save();
	region->pinned = by_address && !(by_address->access & IBV_ACCESS_ON_DEMAND);
	if (region->pinned)
		region->file = file_position_of(by_address->ibv.addr, by_address->ibv.length);
	watched = region->pinned && mapping_watch(&region->watch, by_address->ibv.addr,
						  by_address->ibv.length, region->file.device);
	if (by_address)
		memlock_charge(&region->charge, by_address);

	hca_lock(hca);
	/* AddressSanitizer must not take the device's accesses for the program's. */
	if ((region->pinned && !watched) || asan_is_running())
		expect_faults(hca, mr->lkey);
	old = checker_of(hca)->regions[key_slot(mr->lkey)];
	checker_of(hca)->regions[key_slot(mr->lkey)] = region;
	hca_unlock(hca);
	free(old);
}

static void region_remove(struct ibv_mr *mr, bool gone)
{
	struct hca *hca = to_hca(mr->context);
	struct region *region;

	hca_lock(hca);
	region = region_find(hca, mr->lkey);
	if (region) {
		release_pages(region);
		region->gone = gone;
	}
	sanitizers_forget(hca);
	hca_unlock(hca);
}

static int reg_mr(struct ibv_mr *mr)
{
	int error = soft_reg_mr(mr);

	if (!error)
		region_add(mr, (struct anyverbs_mr *)mr);
	return error;
}

static int reg_fd_mr(struct ibv_mr *mr, int fd, uint64_t offset)
{
	int error = soft_reg_fd_mr(mr, fd, offset);

	if (!error)
		region_add(mr, NULL);
	return error;
}

static int reg_dm_mr(struct ibv_mr *mr, struct ibv_dm *dm, uint64_t offset)
{
	int error = soft_reg_dm_mr(mr, dm, offset);

	if (!error)
		region_add(mr, NULL);
	return error;
}

static int rereg_mr(struct ibv_mr *mr, int flags, const struct anyverbs_mr *wanted)
{
	int error;

	check_unused(mr);
	error = soft_rereg_mr(mr, flags, wanted);
	if (error)
		return error;
	region_remove(mr, false);
	region_add(mr, wanted);
	return 0;
}

static int dereg_mr(struct ibv_mr *mr)
{
	int error;

	check_unused(mr);
	error = soft_dereg_mr(mr);
	if (!error)
		region_remove(mr, true);
	return error;
}

void regions_adjust_ops(struct anyverbs_ops *ops)
{
	ops->reg_mr = reg_mr;
	ops->reg_fd_mr = reg_fd_mr;
	ops->reg_dm_mr = reg_dm_mr;
	ops->rereg_mr = rereg_mr;
	ops->dereg_mr = dereg_mr;
}
