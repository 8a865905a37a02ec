// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/context.h"
#include "providers/soft/os/setting.h"

/* A lane is contended once its thread has changed this often, with no long pause between. */
#define CONTENDED_CHANGES 8
#define CONTENTION_PAUSE (2 * MILLISECOND)
/*
 * A set follows a thread that has made this many calls on it in a row. The number doubles with
 * each change of thread, so a set that threads share stays where it is.
 */
#define MIN_CALLS_TO_MOVE 16
#define MAX_CALLS_TO_MOVE (1 << 16)

#define RANDOM_LANES 4

static int open_links(struct hca *hca, struct lane *lane)
{
	struct link *link;
	int error = 0;

	for_each_link(link, hca)
		error = error ?: link->ops->open_lane(link, lane);
	return error;
}

/* NULL if the process is short of something. */
static struct lane *add_lane(struct hca *hca)
{
	struct lane *lane = hca_new_lane(hca);

	if (!lane)
		return NULL;
	if (service_start(lane, NULL)) {
		lane_free(lane);
		return NULL;
	}
	lanes_add(&hca->lanes, lane);
	anyverbs_log(ANYVERBS_LOG_DEBUG, "%s: context %u has %u lanes", hca_name(hca), hca->number,
		     hca->lanes.count);
	return lane;
}

/* Unless it @must, a set stays where a move could reorder its datagrams. */
static int move_set(struct hca *hca, struct queue_set *set, struct lane *lane, bool must)
{
	int error = open_links(hca, lane);
	struct qp *qp;

	list_for_each(qp, &set->qps, set_member) {
		if (!error && qp->link && qp->link->ops->prepare_move)
			error = qp->link->ops->prepare_move(qp, lane);
		if (must && error == -EAGAIN)
			error = 0;
	}
	if (error)
		return error;
	queue_set_move(set, lane);
	list_for_each(qp, &set->qps, set_member)
		qp_move(qp, lane);
	list_for_each(qp, &set->qps, set_member)
		requester_run(qp);
	if (lane->armed_cqs)
		lane_arm(lane);
	return 0;
}

static struct lane *lane_of_thread(const struct lanes *lanes, const void *thread)
{
	for (unsigned int i = 0; i < lanes->count; i++)
		if (lanes->lane[i]->owner == thread)
			return lanes->lane[i];
	return NULL;
}

static struct lane *random_lane(struct hca *hca)
{
	unsigned int index = hca_random(hca) % RANDOM_LANES;

	return index < hca->lanes.count ? hca->lanes.lane[index] : add_lane(hca);
}

/* A lane for the set's thread, which has none. With too few, it takes the others' in turn. */
static struct lane *find_lane(struct hca *hca, struct queue_set *set)
{
	struct lanes *lanes = &hca->lanes;

	if (!set->lane->owner || set->lane->queue_sets == 1)
		return set->lane;
	for (unsigned int i = 0; i < lanes->count; i++)
		if (!lanes->lane[i]->queue_sets)
			return lanes->lane[i];
	if (lanes->count < MAX_LANES)
		return add_lane(hca);
	set->calls_to_move = MAX_CALLS_TO_MOVE;
	return lanes->lane[context_of(hca)->placement.next_shared_lane++ % MAX_LANES];
}

static void follow_thread(struct hca *hca, struct queue_set *set)
{
	struct lane *lane = lane_of_thread(&hca->lanes, set->thread) ?: find_lane(hca, set);

	if (!lane || (lane != set->lane && move_set(hca, set, lane, false)))
		set->calls_to_move = min(2 * set->calls_to_move, MAX_CALLS_TO_MOVE);
	else
		lane->owner = set->thread;
}

static void move_at_random(struct hca *hca, struct queue_set *set)
{
	struct lane *lane = random_lane(hca);

	if (lane && lane != set->lane)
		move_set(hca, set, lane, false);
}

/*
 * A move makes sockets and a thread. So a service thread does it, and they get the network
 * namespace, processors and seccomp filter that the device was opened with, not those of a worker.
 */
static void move_misplaced(struct lane *lane)
{
	struct hca *hca = lane->hca;
	struct queue_set *set;

	lanes_lock_all(&hca->lanes);
	while ((set = list_first(&lane->misplaced_sets, struct queue_set, misplaced))) {
		list_remove(&set->misplaced);
		if (context_of(hca)->placement.policy == PLACE_AT_RANDOM)
			move_at_random(hca, set);
		else
			follow_thread(hca, set);
	}
	lanes_unlock_all(&hca->lanes);
}

static NOINLINE void note_thread_change(struct lane *lane)
{
	uint64_t now = clock_now();

	if (now - lane->thread_changed_at > CONTENTION_PAUSE)
		lane->thread_changes = 0;
	lane->thread_changes++;
	lane->thread_changed_at = now;
	lane->last_thread = thread_pointer();
}

static bool is_misplaced(const struct lane *lane, const struct queue_set *set)
{
	enum placement_policy policy = context_of(lane->hca)->placement.policy;

	if (policy != PLACE_BY_THREAD)
		return policy == PLACE_AT_RANDOM;
	/* Under a fault every request needs all lanes, so more of them would only cost. */
	return lane->owner != set->thread && !lane->hca->faults &&
	       (lane->thread_changes >= CONTENDED_CHANGES ||
		lane_of_thread(lane->lanes, set->thread));
}

static NOINLINE void consider_moving(struct lane *lane, struct queue_set *set)
{
	set->calls = 0;
	if (!list_empty(&set->misplaced) || !is_misplaced(lane, set))
		return;
	list_append(&lane->misplaced_sets, &set->misplaced);
	service_wake_by(&lane->service, 0);
}

static NOINLINE void note_new_user(struct lane *lane, struct queue_set *set)
{
	set->thread = thread_pointer();
	if (context_of(lane->hca)->placement.policy == PLACE_AT_RANDOM)
		return;
	set->calls = 0;
	set->calls_to_move = min(2 * set->calls_to_move, MAX_CALLS_TO_MOVE);
	list_remove(&set->misplaced);
}

__attribute__((flatten)) void member_lock_slow(struct set_member *member)
{
	struct queue_set *set;
	struct lane *lane;

	for (;;) {
		lane = lane_load(&member->lane);
		biased_lock_slow(&lane->lock);
		if (likely(member->lane == lane))
			break;
		biased_unlock_slow(&lane->lock, false);
	}
	set = member->set;
	if (unlikely(lane->last_thread != thread_pointer()))
		note_thread_change(lane);
	if (unlikely(set->thread != thread_pointer()))
		note_new_user(lane, set);
	if (unlikely(++set->calls >= set->calls_to_move))
		consider_moving(lane, set);
}

void qp_lock_slow(struct qp *qp)
{
	/* An XRC receive QP has no queue, and stays in the first lane. */
	if (likely(qp->send_cq))
		member_lock_slow(&qp->send_cq->member);
	else
		biased_lock_slow(&qp->lane->lock);
}

int placement_init(struct placement *placement, struct lanes *lanes)
{
	static const char *const words[] = { [PLACE_BY_THREAD] = "on",
					     [PLACE_IN_ONE_LANE] = "off",
					     [PLACE_AT_RANDOM] = "random",
					     NULL };
	int policy = setting_choice("ANYVERBS_SOFT_LANES", words, "on, off or random");

	if (policy < 0)
		return policy;
	placement->policy = policy;
	/* Calls under the bias are not counted. */
	lanes->may_bias = policy != PLACE_AT_RANDOM;
	lanes->move_misplaced = move_misplaced;
	return 0;
}

int placement_add(struct hca *hca, struct set_member *member)
{
	bool at_random = context_of(hca)->placement.policy == PLACE_AT_RANDOM;
	struct lane *lane =
		at_random ? random_lane(hca) : lane_of_thread(&hca->lanes, thread_pointer());

	if (!lane || open_links(hca, lane))
		lane = hca_first_lane(hca);
	if (!queue_set_add(member, lane))
		return anyverbs_fail(ENOMEM, "no memory for the queue");
	member->set->calls_to_move = MIN_CALLS_TO_MOVE;
	return 0;
}

int placement_join(struct hca *hca, struct set_member *one, struct set_member *other)
{
	struct queue_set *larger =
		one->set->qp_count >= other->set->qp_count ? one->set : other->set;
	struct queue_set *smaller = larger == one->set ? other->set : one->set;
	int error = smaller->lane == larger->lane ? 0 : move_set(hca, smaller, larger->lane, true);

	if (!error)
		queue_set_merge(larger, smaller);
	return error;
}
