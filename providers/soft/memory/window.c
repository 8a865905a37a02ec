// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/memory/window.h"

static void join_qp(struct hca *hca, uint32_t rkey, uint32_t *qp_windows)
{
	struct key_private *window = key_private(hca, rkey);

	window->qp_windows = qp_windows;
	window->previous_window = 0;
	window->next_window = *qp_windows;
	if (*qp_windows)
		key_private(hca, *qp_windows)->previous_window = rkey;
	*qp_windows = rkey;
}

static void leave_qp(struct hca *hca, struct key_private *window)
{
	if (window->previous_window)
		key_private(hca, window->previous_window)->next_window = window->next_window;
	else
		*window->qp_windows = window->next_window;
	if (window->next_window)
		key_private(hca, window->next_window)->previous_window = window->previous_window;
	window->qp_windows = NULL;
}

void window_unbind(struct hca *hca, uint32_t rkey)
{
	struct key_private *window = key_private(hca, rkey);
	struct key *key = key_at(hca, rkey);

	if (!window->region)
		return;
	key_private(hca, window->region)->windows--;
	window->region = 0;
	if (window->qp_windows)
		leave_qp(hca, window);
	atomic_store(&key->value, 0);
	key->pd = key->qp_num = 0;
}

void windows_unbind_from_qp(struct hca *hca, const uint32_t *qp_windows)
{
	while (*qp_windows)
		window_unbind(hca, *qp_windows);
}

static const char *check_region(const struct hca *hca, uint32_t pd, const struct window_bind *bind)
{
	const struct key *region = key_at(hca, bind->lkey);

	if (!bind->lkey || atomic_load(&region->value) != bind->lkey)
		return "bind_info.mr is NULL, or has been deregistered";
	if (region->pd != pd)
		return "bind_info.mr belongs to another PD than the QP";
	if (!(region->access & IBV_ACCESS_MW_BIND))
		return "bind_info.mr lacks IBV_ACCESS_MW_BIND";
	if (bind->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return "a window that can be written needs IBV_ACCESS_LOCAL_WRITE on bind_info.mr";
	if (!key_covers(region, bind->address, bind->length))
		return "bind_info.addr and length reach outside bind_info.mr";
	return NULL;
}

static const char *bind_locked(struct hca *hca, uint32_t pd, uint32_t qp_num, uint32_t *qp_windows,
			       const struct window_bind *bind)
{
	struct key_private *window = key_private(hca, bind->window);
	const struct key *region = key_at(hca, bind->lkey);
	uint32_t value = (bind->window & ~0xffU) | (bind->rkey & 0xff);
	bool type_2 = window && window->window_type == IBV_MW_TYPE_2;
	const char *problem;

	if (!window || window->window_pd != pd || (window->value ^ value) >> 8)
		return "the window is gone, or belongs to another PD than the QP";
	if (type_2 && window->region)
		return "a window of type 2 must be invalidated before it is bound again";
	if (type_2 && !bind->length)
		return "bind_info.length is 0, which only a window of type 1 allows";
	problem = bind->length ? check_region(hca, pd, bind) : NULL;
	if (problem)
		return problem;
	window_unbind(hca, value);
	window->value = value;
	if (!bind->length)
		return NULL;
	window->region = bind->lkey;
	key_private(hca, window->region)->windows++;
	if (type_2)
		join_qp(hca, value, qp_windows);
	key_publish(hca, value,
		    &(struct key){
			    .pd = pd,
			    .access = (bind->access & KEY_REMOTE_RIGHTS) |
				      (region->access & KEY_PRESENT),
			    .qp_num = type_2 ? qp_num : 0,
			    .iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address,
			    .length = bind->length,
			    .host = (uintptr_t)key_host(region, bind->address),
		    });
	return NULL;
}

const char *window_bind(struct hca *hca, uint32_t pd, uint32_t qp_num, uint32_t *qp_windows,
			const struct window_bind *bind)
{
	const char *problem;

	pthread_mutex_lock(&hca->keys->window_lock);
	problem = bind_locked(hca, pd, qp_num, qp_windows, bind);
	pthread_mutex_unlock(&hca->keys->window_lock);
	return problem;
}

const char *window_invalidate(struct hca *hca, uint32_t pd, uint32_t qp_num, uint32_t rkey)
{
	const struct key_private *window = key_private(hca, rkey);
	bool locked = rkey_lock(hca, rkey);
	const char *problem = NULL;

	if (!locked || window->value != rkey || window->window_type != IBV_MW_TYPE_2)
		problem = "that is not the key of a window of type 2";
	else if (window->window_pd != pd)
		problem = "the window belongs to another PD than the QP";
	else if (window->region && key_at(hca, rkey)->qp_num != qp_num)
		problem = "the window was bound on another QP";
	else
		window_unbind(hca, rkey);
	rkey_unlock(hca, locked);
	return problem;
}
