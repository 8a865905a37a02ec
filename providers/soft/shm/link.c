// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/os/memcheck.h"
#include "providers/soft/shm/busy_poll.h"
#include "providers/soft/shm/direct.h"
#include "providers/soft/shm/doorbell.h"
#include "providers/soft/shm/guard.h"
#include "providers/soft/shm/listener.h"
#include "providers/soft/shm/multicast.h"
#include "providers/soft/shm/post_fast.h"
#include "providers/soft/shm/requester.h"
#include "providers/soft/shm/poll.h"
#include "providers/soft/shm/responder.h"

static const struct poller_ops shm_poller_ops = {
	.poll = shm_poll,
	.drain = shm_drain,
	.arm = shm_arm,
	.idle = shm_idle,
	.tick = shm_tick,
	.busy_poll = shm_busy_poll,
	.busy_poll_end = shm_busy_poll_end,
};

static int shm_open_lane(struct link *link, struct lane *lane)
{
	struct shm *shm = to_shm(link);
	struct shm_lane *shm_lane;

	if (shm->lanes[lane->index])
		return 0;
	shm_lane = calloc(1, sizeof(*shm_lane));
	if (!shm_lane)
		return anyverbs_fail(ENOMEM, "no memory for the table of peers");
	shm_lane->shm = shm;
	shm_lane->lane = lane;
	shm_lane->poller.ops = &shm_poller_ops;
	list_init(&shm_lane->busy_peers);
	list_init(&shm_lane->peers);
	list_append(&lane->pollers, &shm_lane->poller.member);
	shm->lanes[lane->index] = shm_lane;
	return 0;
}

static int shm_link_open(struct hca *hca, struct link **link)
{
	struct shm *shm = calloc(1, sizeof(*shm));

	if (!shm)
		return anyverbs_fail(ENOMEM, "no memory for the table of peers");
	shm->link = (struct link){ &shm_link_ops, hca };
	*link = &shm->link;
	list_init(&shm->mcast_groups);
	pthread_mutex_init(&shm->mcast_lock, NULL);
	timer_init(&shm->fail_orphans, fail_orphaned_qps);
	/* It would not see the bytes that another process has placed. */
	if (memcheck_is_running())
		hca->allow_direct = false;
	guard_map(shm);
	return listener_open(shm) ?: shm_open_lane(*link, hca_first_lane(hca));
}

static void shm_link_close(struct link *link)
{
	struct shm *shm = to_shm(link);
	struct peer *peer, *following;
	struct shm_lane *shm_lane;

	for_each_shm_lane(shm_lane, shm) {
		if (!hca_is_inherited(link->hca))
			peers_mark_closed(shm_lane);
	}
	/* Peers first: whoever sees our number in new hands has then seen us go. */
	for_each_shm_lane(shm_lane, shm) {
		list_for_each_safe(peer, following, &shm_lane->peers, member)
			peer_free(peer);
		file_mappings_free(&shm_lane->own_files, link->hca);
		list_remove(&shm_lane->poller.member);
		free(shm_lane);
	}
	guard_unmap(shm);
	multicast_close(shm);
	listener_close(shm);
	timer_stop(&shm->fail_orphans);
	for (int i = 0; i < MAX_CONTEXTS; i++)
		free((void *)shm->remote_lanes[i]);
	pthread_mutex_destroy(&shm->mcast_lock);
	free(shm);
}

/* Peers fail QPs whose other end was killed. A program that merely exits is not. */
static void shm_exit(struct link *link, struct lane *lane, bool interrupted)
{
	if (to_shm(link)->lanes[lane->index])
		peers_mark_closed(to_shm(link)->lanes[lane->index]);
}

static bool shm_reaches(const struct link *link, const struct path *path)
{
	return gid_is_multicast(&path->dgid) || path_is_local(link->hca, path);
}

const struct link_ops shm_link_ops = {
	.open = shm_link_open,
	.close = shm_link_close,
	.open_lane = shm_open_lane,
	.reaches = shm_reaches,
	.attach_mcast = multicast_attach,
	.detach_mcast = multicast_detach,
	.is_accessing = shm_is_accessing,
	.shared_key_gone = shm_shared_key_gone,
	.exit = shm_exit,
	.connect = shm_connect,
	.disconnect = shm_disconnect,
	.prepare_move = shm_prepare_move,
	.move = shm_move,
	.transmit = shm_transmit,
	.post_built = shm_post_built,
	.forget = shm_forget,
	.update = shm_update,
};
