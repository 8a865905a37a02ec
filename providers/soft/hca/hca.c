// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "providers/soft/hca/hca.h"
#include "providers/soft/os/memfd.h"
#include "providers/soft/os/setting.h"
#include "util/descriptor.h"

struct lane *hca_new_lane(struct hca *hca)
{
	struct lane *lane = lane_new(&hca->lanes);

	if (!lane)
		return NULL;
	lane->hca = hca;
	lane->directory = hca->directory;
	lane->qps = hca->qps;
	return lane;
}

/* Under a limit on the size of files. Peers then get none, and do no one-sided work themselves. */
static struct directory *map_private_directory(void)
{
	void *memory = mmap(NULL, sizeof(struct directory), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

int hca_open(struct hca *hca, const struct profile *profile)
{
	struct lane *lane;
	int error;

	hca->profile = profile;
	hca->base.max_inline_data = profile->max_inline_data;
	hca->base.ibv.num_comp_vectors = (int)profile->comp_vectors;
	hca->pid = getpid();
	list_init(&hca->all_qps);
	snprintf(hca->lanes.thread_name, sizeof(hca->lanes.thread_name), "anyverbs-%.6s",
		 profile->name);
	error = setting_switch("ANYVERBS_SOFT_DIRECT", &hca->allow_direct);
	if (error)
		return error;
	hca->lanes.use_process_vm = hca->allow_direct;
	/* The checker must see each access. */
	hca->allow_direct &= !hca->checked_receive;
	hca->qps = calloc(MAX_QPS, sizeof(*hca->qps));
	if (!hca->qps)
		return anyverbs_fail(ENOMEM, "no memory for the table of QPs");
	hca->directory = memfd_create_mapped("anyverbs-directory", sizeof(*hca->directory),
					     &hca->directory_fd);
	if (!hca->directory && errno == EFBIG)
		hca->directory = map_private_directory();
	if (!hca->directory)
		return hca_fail(hca, "make shared memory");
	lane = hca_new_lane(hca);
	if (!lane)
		return hca_fail(hca, "make the service thread's descriptors");
	lanes_add(&hca->lanes, lane);
	return 0;
}

void hca_close(struct hca *hca)
{
	for (unsigned int i = 0; i < hca->lanes.count; i++)
		lane_close(hca->lanes.lane[i]);
	fd_close(hca->directory_fd);
	hca->directory_fd = -1;
}

void hca_free(struct hca *hca)
{
	for (unsigned int i = 0; i < hca->lanes.count; i++)
		lane_free(hca->lanes.lane[i]);
	if (hca->directory)
		munmap(hca->directory, sizeof(*hca->directory));
	free(hca->qps);
}

void hca_lock(struct hca *hca)
{
	lanes_lock_all(&hca->lanes);
	for (unsigned int i = 0; i < hca->lanes.count; i++)
		lane_drain(hca->lanes.lane[i]);
}

void hca_unlock(struct hca *hca)
{
	lanes_unlock_all(&hca->lanes);
}

uint64_t hca_random(struct hca *hca)
{
	if (!hca->random_left) {
		/* Where a sandbox has no getrandom(), values still differ. */
		if (getrandom(hca->random, sizeof(hca->random), GRND_NONBLOCK) < 0)
			for (size_t i = 0; i < ARRAY_SIZE(hca->random); i++)
				hca->random[i] = (clock_now() + i) * 0x9e3779b97f4a7c15 >> 16;
		hca->random_left = ARRAY_SIZE(hca->random);
	}
	return hca->random[--hca->random_left];
}

void hca_raise_event(struct hca *hca, struct ibv_async_event event)
{
	/* The descriptor is the parent's too. */
	if (!hca_is_inherited(hca))
		anyverbs_raise_async_event(&hca->base.ibv, &event);
}

int hca_check_owner(const struct hca *hca)
{
	if (hca_is_inherited(hca))
		return anyverbs_fail(EPERM, INHERITED_REASON, hca_name(hca));
	return hca->lanes.lost ? anyverbs_fail(EIO, LOST_REASON, hca_name(hca)) : 0;
}

int hca_fail(const struct hca *hca, const char *what)
{
	if (errno == EBADF && hca->opened && !fd_is_ours(hca_first_lane(hca)->watches.epoll_fd))
		return anyverbs_fail(EIO, LOST_REASON, hca_name(hca));
	return anyverbs_fail(errno, "%s cannot %s: %m", hca_name(hca), what);
}
