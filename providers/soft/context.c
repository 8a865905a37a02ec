// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>
#include <sys/mman.h>

#include "providers/soft/capture/capture.h"
#include "providers/soft/control/control.h"
#include "providers/soft/control/counters.h"
#include "providers/soft/hca/like.h"
#include "providers/soft/memory/share.h"
#include "providers/soft/os/progress.h"
#include "providers/soft/roce/link.h"
#include "providers/soft/shm/link.h"
#include "providers/soft/transport/unrouted.h"
#include "providers/soft/verbs/verbs.h"
#include "util/descriptor.h"
#include "util/last_thread.h"

#define WAIT_BEFORE_SAYING SECOND
/* exit() waits no longer for a thread that holds a lock. */
#define SECONDS_AT_EXIT 1
#define LAST_THREAD_INTERVAL (500 * MILLISECOND)

/* In the order in which they are offered a path. */
static const struct link_ops *const link_types[HCA_MAX_LINKS] = { &shm_link_ops, &unrouted_link_ops,
								  &roce_link_ops };

static struct list contexts = LIST_INIT(contexts);
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
/* Set in each thread that has opened a context. */
static pthread_key_t opener_key;
static bool has_opener_key;

int quota_take(struct hca *hca, enum quota quota)
{
	const struct ibv_device_attr *limits = hca_limits(hca);
	const struct {
		const char *field;
		uint32_t limit;
	} quotas[QUOTAS] = {
		[QUOTA_PD] = { "max_pd", limits->max_pd },
		[QUOTA_KEY] = { "max_mr", limits->max_mr },
		[QUOTA_CQ] = { "max_cq", limits->max_cq },
		[QUOTA_QP] = { "max_qp", limits->max_qp },
		[QUOTA_SRQ] = { "max_srq", limits->max_srq },
		[QUOTA_AH] = { "max_ah", limits->max_ah },
	};
	uint32_t *count = &context_of(hca)->counts[quota];
	int error = hca_check_owner(hca);

	if (error)
		return error;
	if (*count == quotas[quota].limit)
		return anyverbs_fail(
			ENOMEM, "%s%s is %u, and the context has that many%s", quotas[quota].field,
			quota == QUOTA_KEY ? ", with windows," : "", quotas[quota].limit,
			profile_cite(hca->profile, quotas[quota].field, 0).text);
	if (hca->faults && faults_count_allocation(hca->faults))
		return -ENOMEM;
	++*count;
	return 0;
}

static bool is_peer_accessing(struct hca *hca, uint32_t qp_num, uint32_t rkey, pid_t *pid)
{
	struct link *link;

	for_each_link(link, hca) {
		if (link->ops->is_accessing && link->ops->is_accessing(link, qp_num, rkey, pid))
			return true;
	}
	return false;
}

void context_wait_for_peers(struct hca *hca, uint32_t qp_num, uint32_t rkey, const char *verb)
{
	uint64_t waited = 0, delay = 10 * MICROSECOND;
	pid_t pid;

	while (is_peer_accessing(hca, qp_num, rkey, &pid)) {
		/* This is a hang, so it is said by default. */
		if (waited < WAIT_BEFORE_SAYING && waited + delay >= WAIT_BEFORE_SAYING)
			anyverbs_log_unasked(
				"%s is waiting for process %d, which has stopped in the "
				"middle of a copy; continue it or kill it",
				verb, pid);
		hca_unlock(hca);
		NOCANCEL(usleep(delay / MICROSECOND));
		waited += delay;
		delay = min(2 * delay, 10 * MILLISECOND);
		hca_lock(hca);
	}
}

/* The first link holds the context's number, so it goes last. */
static void close_links_from(struct hca *hca, int first)
{
	for (int i = HCA_MAX_LINKS; i-- > first;) {
		if (hca->links[i])
			hca->links[i]->ops->close(hca->links[i]);
		hca->links[i] = NULL;
	}
}

static void gids_changed(struct hca *hca)
{
	struct link *link;

	for_each_link(link, hca)
		if (link->ops->gids_changed)
			link->ops->gids_changed(link);
}

/* As a card does after a fatal error: whoever waits for a completion or an event gets one. */
static void fail_lost_context(struct hca *hca)
{
	struct qp *qp;

	if (context_of(hca)->failed || hca_is_inherited(hca))
		return;
	context_of(hca)->failed = true;
	anyverbs_log(ANYVERBS_LOG_WARN, LOST_REASON, hca_name(hca));
	hca_raise_event(hca, (struct ibv_async_event){ .event_type = IBV_EVENT_DEVICE_FATAL });
	list_for_each(qp, &hca->all_qps, member) {
		if (qp->qpc.state == IBV_QPS_RESET || qp->qpc.state == IBV_QPS_ERR)
			continue;
		anyverbs_qp_error(&qp->base.ibv, IBV_WC_FATAL_ERR, LOST_REASON, hca_name(hca));
		qp_fail(qp);
	}
	/*
	 * No thread will answer on what is left of the sockets that others wait for. The first link
	 * stays, since ibv_dereg_mr() must still learn from it whether a peer is copying.
	 */
	list_for_each(qp, &hca->all_qps, member)
		if (qp->link != hca->links[0])
			qp_disconnect(qp);
	close_links_from(hca, 1);
	control_close(context_of(hca));
}

/* Closes every descriptor. What remains is safe to use, and reaches nobody. */
static void close_descriptors(struct context *context)
{
	struct hca *hca = &context->hca;

	timer_stop(&context->last_thread_check);
	xrcds_close_descriptors(context);
	control_close(context);
	faults_close(&context->faults);
	close_links_from(hca, 0);
	capture_close(hca);
	ports_close(hca);
	hca_close(hca);
}

static void context_free(struct context *context)
{
	if (context->checker)
		context->checker_ops->close(context);
	close_descriptors(context);
	share_close(&context->hca);
	key_table_free(&context->keys);
	qp_numbers_free(&context->hca);
	free(context->counters);
	free(context->hca.xrc_srqs);
	ports_free(&context->hca);
	hca_free(&context->hca);
}

static bool is_in_some_lane(const struct lanes *lanes)
{
	for (unsigned int i = 0; i < MAX_LANES; i++) {
		const struct lane *lane = lane_load(&lanes->lane[i]);

		if (lane && biased_is_held_by_caller(&lane->lock))
			return true;
	}
	return false;
}

/* A signal handler may fork in the middle of a poll. That context is then left as it is. */
static void before_fork(void)
{
	struct context *context;

	pthread_mutex_lock(&contexts_lock);
	list_for_each(context, &contexts, member) {
		context->locked_for_fork = !is_in_some_lane(&context->hca.lanes);
		if (context->locked_for_fork)
			lanes_lock_all(&context->hca.lanes);
	}
}

/* Each lock has saved the cancellation state, so they are released in the opposite order. */
static void after_fork(void (*release)(struct context *context))
{
	for (struct list *at = contexts.prev; at != &contexts; at = at->prev) {
		struct context *context = container_of(at, struct context, member);

		if (context->locked_for_fork)
			release(context);
	}
	pthread_mutex_unlock(&contexts_lock);
}

static void release_in_parent(struct context *context)
{
	lanes_unlock_all(&context->hca.lanes);
}

/* A child that kept our sockets would hide the parent's death. It may still destroy its copies. */
static void release_in_child(struct context *context)
{
	struct hca *hca = &context->hca;
	struct qp *qp;

	hca->lanes.inherited = true;
	(void)mmap(hca->directory, sizeof(*hca->directory), PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
	list_for_each(qp, &hca->all_qps, member) {
		qp_disconnect(qp);
		timer_stop(&qp->requester.timer);
		qp->qpc.state = IBV_QPS_ERR;
	}
	close_descriptors(context);
	lanes_unlock_after_fork(&hca->lanes);
}

static void after_fork_in_parent(void)
{
	after_fork(release_in_parent);
}

static void after_fork_in_child(void)
{
	after_fork(release_in_child);
}

/* A process ends with its last thread, and ours must not keep it. */
static void check_last_thread(struct lane *lane, struct timer *timer)
{
	const struct context *context = context_of(lane->hca);

	if (!only_library_threads_remain()) {
		timer_start(lane, timer, LAST_THREAD_INTERVAL);
		return;
	}
	if (!timer_need_all(lane, timer))
		return;
	for (unsigned int i = 0; i < lane->lanes->count; i++)
		service_ask_to_stop(lane->lanes->lane[i]);
	if (context->checker)
		context->checker_ops->stop_threads();
}

/* Until now the program certainly had a thread, and an idle context needed no timer. */
static void opener_ends(void *unused)
{
	struct context *context;

	pthread_mutex_lock(&contexts_lock);
	list_for_each(context, &contexts, member) {
		if (!pthread_equal(context->opener, pthread_self()))
			continue;
		lanes_lock_all(&context->hca.lanes);
		timer_start(hca_first_lane(&context->hca), &context->last_thread_check, 0);
		lanes_unlock_all(&context->hca.lanes);
	}
	pthread_mutex_unlock(&contexts_lock);
}

static __attribute__((constructor)) void register_handlers(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
	has_opener_key = !pthread_key_create(&opener_key, opener_ends);
}

/*
 * Other threads may be polling, and this one may be a signal handler that has interrupted a verb.
 * So it takes no lane that it holds already, and waits for none beyond @deadline.
 */
static void context_exit(struct context *context, uint64_t deadline)
{
	struct lanes *lanes = &context->hca.lanes;
	unsigned int count = 1, excluded = 0;
	bool taken[MAX_LANES] = { false };
	struct link *link;

	for (unsigned int i = 0; i < count; i++) {
		struct lane *lane = lanes->lane[i];
		bool interrupted = biased_is_held_by_caller(&lane->lock);

		taken[i] = !interrupted && biased_lock_until(&lane->lock, deadline);
		/* Its holder wants all lanes, and waits for good for the one that we are in. */
		interrupted |= !taken[i] && is_in_some_lane(lanes);
		if (!taken[i] && !interrupted)
			continue;
		excluded++;
		count = lanes->count;
		if (context->checker && !interrupted)
			context->checker_ops->exit(context, lane);
		for_each_link(link, &context->hca)
			link->ops->exit(link, lane, interrupted);
	}
	if (excluded == count)
		counters_publish(context);
	for (unsigned int i = 0; i < count; i++)
		if (taken[i])
			biased_unlock_unbiased(&lanes->lane[i]->lock);
}

static __attribute__((destructor)) void contexts_exit(void)
{
	struct context *context;
	struct timespec limit;

	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += SECONDS_AT_EXIT;
	if (pthread_mutex_timedlock(&contexts_lock, &limit))
		return;
	/* A child that was made without fork handlers has the list, and no mapping of the rings. */
	list_for_each(context, &contexts, member)
		if (context->hca.pid == getpid())
			context_exit(context, clock_now() + SECONDS_AT_EXIT * SECOND);
	pthread_mutex_unlock(&contexts_lock);
}

static int open_parts(struct context *context, const struct profile *profile)
{
	struct hca *hca = &context->hca;
	int error = placement_init(&context->placement, &hca->lanes);

	error = error ?: context->checker_ops->open(context);
	hca->gids_changed = gids_changed;
	error = error ?: hca_open(hca, profile) ?: ports_open(hca) ?: capture_open(hca);
	error = error ?: faults_open(&context->faults) ?: counters_open(context);
	for (int i = 0; i < HCA_MAX_LINKS && !error; i++)
		error = link_types[i]->open(hca, &hca->links[i]);
	error = error ?: share_open(hca) ?: control_open(context);
	if (error)
		return error;
	/* A context that follows another with the same number has other QP numbers. */
	context->qp_numbers.next_index = hca_random(hca) % MAX_QPS;
	hca->opened = true;
	progress_mark(PROGRESS_OPENED);
	if (service_start(hca_first_lane(hca), &hca->directory->robust_futex))
		return hca_fail(hca, "start the service thread");
	return 0;
}

static bool has_lost_port_listener(const struct hca *hca)
{
	int fd = hca->port_listener_fd;

	return fd >= 0 && !fd_is_ours(fd);
}

/* Nothing else would tell such a context, and it would keep the UDP port from the new one. */
static void fail_unreachable_port_holders(void)
{
	struct context *context;

	list_for_each(context, &contexts, member) {
		struct hca *hca = &context->hca;

		if (!has_lost_port_listener(hca))
			continue;
		lanes_lock_all(&hca->lanes);
		if (has_lost_port_listener(hca)) {
			lane_lose_descriptors(hca_first_lane(hca));
			fail_lost_context(hca);
		}
		lanes_unlock_all(&hca->lanes);
	}
}

int context_open(struct ibv_context *ibv, const struct checker_ops *checker_ops)
{
	struct context *context = to_context(ibv);
	int error;

	context->checker_ops = checker_ops;
	context->hca.keys = &context->keys;
	context->hca.directory_fd = -1;
	context->hca.port_listener_fd = -1;
	context->hca.lanes.fail = fail_lost_context;
	context->opener = pthread_self();
	timer_init(&context->last_thread_check, check_last_thread);
	if (has_opener_key)
		pthread_setspecific(opener_key, &contexts);
	key_table_init(&context->keys);
	faults_init(&context->faults, &context->hca, apply_fault_to_qps);
	list_init(&context->xrcds);

	/* No fork may come between a descriptor's birth and the context's entry in the list. */
	pthread_mutex_lock(&contexts_lock);
	fail_unreachable_port_holders();
	error = open_parts(context, anyverbs_device_data(ibv->device));
	if (error)
		context_free(context);
	else
		list_append(&contexts, &context->member);
	pthread_mutex_unlock(&contexts_lock);
	return error;
}

void context_close(struct ibv_context *ibv)
{
	struct context *context = to_context(ibv);

	/* What has arrived is still acknowledged. */
	hca_lock(&context->hca);
	counters_publish(context);
	hca_unlock(&context->hca);
	for (unsigned int i = context->hca.lanes.count; i--;)
		service_stop(context->hca.lanes.lane[i]);
	pthread_mutex_lock(&contexts_lock);
	list_remove(&context->member);
	context_free(context);
	pthread_mutex_unlock(&contexts_lock);
}
