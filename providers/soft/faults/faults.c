// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "providers/soft/faults/faults.h"
#include "providers/soft/faults/kept.h"
#include "providers/soft/hca/port.h"

#define RANDOM_STEP UINT64_C(0x9e3779b97f4a7c15)
#define TOO_MANY "too many faults are waiting; the fault clear drops them"

/* Until lose-cm has been set in some context, a MAD takes no lock to ask. */
static atomic_bool mads_may_be_lost;

/* Gives the fast paths back once nothing is left to do, and sets the timer. */
static void reschedule(struct faults *faults)
{
	uint64_t next = NEVER, now = clock_now();
	bool needed = faults->pending_count || faults->sweep || faults->blocked,
	     had = faults->hca->faults;

	for (size_t kind = 0; kind < ARRAY_SIZE(faults->active); kind++)
		needed |= fault_is_active(faults, kind);
	faults->hca->faults = needed ? faults : NULL;
	for (unsigned int i = 0; i < faults->pending_count; i++)
		if (faults->pending[i].trigger == TRIGGER_TIME)
			next = min(next, faults->pending[i].due);
	timer_stop(&faults->timer);
	if (next != NEVER)
		timer_start(hca_first_lane(faults->hca), &faults->timer, next - min(now, next));
	if (had && !needed && faults->hca->opened)
		faults->apply(faults->hca, &(struct fault){ .kind = FAULT_CLEAR });
}

static void add_pending(struct faults *faults, const struct fault *fault,
			enum fault_trigger trigger, uint64_t due)
{
	faults->pending[faults->pending_count++] = (struct pending_fault){ *fault, trigger, due };
}

static struct fault remove_pending(struct faults *faults, struct pending_fault *entry)
{
	struct fault fault = entry->fault;

	faults->pending_count--;
	memmove(entry, entry + 1,
		(faults->pending + faults->pending_count - entry) * sizeof(*entry));
	return fault;
}

/* The fault on @trigger that has been due longest by @now, or NULL. */
static struct pending_fault *find_due(struct faults *faults, enum fault_trigger trigger,
				      uint64_t now)
{
	struct pending_fault *first = NULL;

	for (unsigned int i = 0; i < faults->pending_count; i++) {
		struct pending_fault *entry = &faults->pending[i];

		if (entry->trigger == trigger && entry->due <= now &&
		    (!first || entry->due < first->due))
			first = entry;
	}
	return first;
}

static void set_active(struct faults *faults, const struct fault *fault, bool active)
{
	faults->active[fault->kind] = active ? *fault : (struct fault){ 0 };
}

/* Returns whether that is a change. */
static bool update_blocked(struct faults *faults)
{
	int count = hca_limits(faults->hca)->phys_port_cnt;
	uint32_t blocked = 0, before = faults->blocked;

	for (int i = 0; i < count; i++)
		if (faults->ports[i].text[0] || fault_is_active(faults, FAULT_UNPLUG) ||
		    faults->hca->profile->ports[i].state == IBV_PORT_DOWN)
			blocked |= 2U << i;
	faults->blocked = blocked | (__builtin_popcount(blocked) == count);
	return faults->blocked != before;
}

static void set_ports(struct faults *faults, const struct fault *fault)
{
	int count = hca_limits(faults->hca)->phys_port_cnt;

	for (int i = 0; i < count; i++)
		if (!fault->port || fault->port == i + 1)
			faults->ports[i] = fault->value ? *fault : (struct fault){ 0 };
	if (update_blocked(faults))
		faults->apply(faults->hca, fault);
	for (int i = 0; i < count; i++)
		port_set_disabled(hca_port(faults->hca, i + 1), faults->ports[i].text[0]);
}

static void inject(struct faults *faults, const struct fault *fault)
{
	struct hca *hca = faults->hca;

	switch (fault->kind) {
	case FAULT_REQUEST:
		add_pending(faults, fault, TRIGGER_FAILING_REQUEST,
			    faults->requests + fault->value);
		return;
	case FAULT_ALLOC:
		add_pending(faults, fault, TRIGGER_FAILING_ALLOCATION,
			    faults->allocations + fault->value);
		return;
	case FAULT_SEED:
		faults->random = fault->value;
		faults->other_random = ~fault->value;
		return;
	case FAULT_PORT:
		set_ports(faults, fault);
		break;
	case FAULT_LOSE:
	case FAULT_LOSE_ACK:
	case FAULT_LOSE_CM:
	case FAULT_DELAY:
		set_active(faults, fault, fault->value || fault->longest);
		if (fault->kind == FAULT_LOSE_CM)
			mads_may_be_lost = true;
		break;
	case FAULT_UNPLUG:
		set_active(faults, fault, true);
		update_blocked(faults);
		if (!hca->opened)
			return;
		anyverbs_context_unplug(&hca->base.ibv);
		faults->apply(hca, fault);
		break;
	case FAULT_QP:
		faults->apply(hca, fault);
		break;
	case FAULT_CLEAR:
		faults->pending_count = 0;
		set_ports(faults, &(struct fault){ .kind = FAULT_PORT });
		for (int kind = FAULT_LOSE; kind <= FAULT_DELAY; kind++)
			faults->active[kind] = (struct fault){ 0 };
		break;
	}
	if (fault->text[0])
		anyverbs_log(ANYVERBS_LOG_WARN, "%s injects the fault %s", hca_name(hca),
			     fault->text);
}

static void inject_due(struct faults *faults, enum fault_trigger trigger, uint64_t now)
{
	struct pending_fault *entry;

	while ((entry = find_due(faults, trigger, now))) {
		struct fault fault = remove_pending(faults, entry);

		inject(faults, &fault);
	}
	reschedule(faults);
}

static void faults_timer_expired(struct lane *lane, struct timer *timer)
{
	if (timer_need_all(lane, timer))
		inject_due(container_of(timer, struct faults, timer), TRIGGER_TIME, clock_now());
}

static void tell_sweep(const struct faults *faults, enum sweep_kind kind, uint64_t count,
		       bool struck)
{
	if (!faults->sweep)
		return;
	faults->sweep->counts[kind] = count;
	faults->sweep->struck[kind] |= struck;
}

int faults_count_allocation(struct faults *faults)
{
	struct pending_fault *entry =
		find_due(faults, TRIGGER_FAILING_ALLOCATION, ++faults->allocations);
	struct fault fault;

	tell_sweep(faults, SWEEP_ALLOC, faults->allocations, entry);
	if (!entry)
		return 0;
	fault = remove_pending(faults, entry);
	reschedule(faults);
	return anyverbs_fail(ENOMEM, "injected by the fault %s", fault.text);
}

void faults_count_request(struct faults *faults)
{
	if (find_due(faults, TRIGGER_REQUEST, faults->requests + 1))
		inject_due(faults, TRIGGER_REQUEST, faults->requests + 1);
	tell_sweep(faults, SWEEP_REQUEST, ++faults->requests, false);
}

/* The default status needs a reliable QP. Without one, another stands in for it. */
static enum ibv_wc_status status_for(const struct fault *fault, uint32_t statuses)
{
	bool named = strchr(strchrnul(fault->text, '='), ':');

	return named || statuses >> fault->status & 1 ? fault->status : IBV_WC_LOC_QP_OP_ERR;
}

bool faults_fail_request(struct faults *faults, uint32_t statuses, struct fault *fault)
{
	for (unsigned int i = 0; i < faults->pending_count; i++) {
		struct pending_fault *entry = &faults->pending[i];

		if (entry->trigger != TRIGGER_FAILING_REQUEST || entry->due > faults->requests ||
		    !(statuses >> status_for(&entry->fault, statuses) & 1))
			continue;
		*fault = remove_pending(faults, entry);
		fault->status = status_for(fault, statuses);
		tell_sweep(faults, SWEEP_REQUEST, faults->requests, true);
		reschedule(faults);
		return true;
	}
	return false;
}

/* SplitMix64. */
static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

uint64_t faults_random(struct faults *faults, uint64_t bound)
{
	return mix(faults->random += RANDOM_STEP) % bound;
}

bool faults_draw_loss(struct faults *faults, enum fault_kind kind)
{
	return fault_is_active(faults, kind) &&
	       mix(atomic_fetch_add(&faults->other_random, RANDOM_STEP)) % CERTAIN <
		       faults->active[kind].value;
}

static bool loses_mad(struct ibv_context *context)
{
	struct hca *hca = to_hca(context);
	bool lost;

	if (!mads_may_be_lost)
		return false;
	lanes_lock_all(&hca->lanes);
	lost = faults_lose(hca, FAULT_LOSE_CM);
	lanes_unlock_all(&hca->lanes);
	if (lost)
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "%s loses a message of the connection manager, by the fault lose-cm",
			     hca_name(hca));
	return lost;
}

static bool complain(struct anyverbs_text *complaint, const char *text)
{
	snprintf(complaint->text, sizeof(complaint->text), "%s", text);
	return false;
}

static bool is_for(const struct fault *fault, const struct profile *profile)
{
	return fault_is_for(fault, profile->name, strlen(profile->name));
}

/* A mistyped name would otherwise pass for a program that copes. */
static bool has_target(const struct fault *fault, const struct profile *own,
		       struct anyverbs_text *complaint)
{
	const struct profile *all = own - own->index;

	for (unsigned int i = 0; i < own->count; i++)
		if (is_for(fault, &all[i]) && fault->port <= all[i].device.orig_attr.phys_port_cnt)
			return true;
	snprintf(complaint->text, sizeof(complaint->text),
		 "'%s' names a device or port that there is not; ibv_devinfo lists them",
		 fault->text);
	return false;
}

static bool has_room(const struct faults *faults, const struct setting *setting)
{
	unsigned int count = faults->pending_count;

	for (unsigned int i = 0; i < setting->count && count <= MAX_FAULTS; i++) {
		const struct fault *fault = &setting->faults[i];

		if (!is_for(fault, faults->hca->profile))
			continue;
		if (fault->after_nanoseconds || fault->at_request || fault->kind == FAULT_REQUEST ||
		    fault->kind == FAULT_ALLOC)
			count++;
		else if (fault->kind == FAULT_CLEAR)
			count = 0;
	}
	return count <= MAX_FAULTS;
}

static bool set_parsed(struct faults *faults, const struct setting *setting,
		       struct anyverbs_text *complaint)
{
	uint64_t now = clock_now();

	if (fault_is_active(faults, FAULT_UNPLUG))
		return complain(complaint, UNPLUGGED_COMPLAINT);
	if (faults->hca->gsi_qp)
		return true;
	if (!has_room(faults, setting))
		return complain(complaint, TOO_MANY);
	faults->hca->faults = faults;
	for (unsigned int i = 0; i < setting->count; i++) {
		const struct fault *fault = &setting->faults[i];

		if (!is_for(fault, faults->hca->profile))
			continue;
		if (fault->after_nanoseconds)
			add_pending(faults, fault, TRIGGER_TIME, now + fault->after_nanoseconds);
		else if (fault->at_request)
			add_pending(faults, fault, TRIGGER_REQUEST,
				    faults->requests + fault->at_request);
		else
			inject(faults, fault);
	}
	reschedule(faults);
	return true;
}

bool faults_set(struct faults *faults, const char *text, struct anyverbs_text *complaint)
{
	struct setting setting;

	if (!setting_parse(text, &setting, complaint))
		return false;
	for (unsigned int i = 0; i < setting.count; i++)
		if (!has_target(&setting.faults[i], faults->hca->profile, complaint))
			return false;
	return set_parsed(faults, &setting, complaint);
}

bool faults_keep(const char *text, bool all, struct anyverbs_text *complaint)
{
	struct setting setting;

	return setting_parse(text, &setting, complaint) &&
	       (kept_faults_add(&setting, all) || complain(complaint, TOO_MANY));
}

void faults_clear(struct faults *faults)
{
	faults->sweep = NULL;
	inject(faults, &(struct fault){ .kind = FAULT_CLEAR });
	reschedule(faults);
}

void faults_init(struct faults *faults, struct hca *hca,
		 void (*apply)(struct hca *, const struct fault *))
{
	faults->hca = hca;
	faults->apply = apply;
	faults->other_random = ~UINT64_C(0);
	hca->base.loses_mad = loses_mad;
	timer_init(&faults->timer, faults_timer_expired);
}

int faults_open(struct faults *faults)
{
	const char *text = secure_getenv(FAULT_VARIABLE);
	struct anyverbs_text complaint;
	struct setting kept;
	bool spared = false;

	faults->sweep = sweep_join(&spared);
	update_blocked(faults);
	reschedule(faults);
	if (text && *text && !spared && !faults_set(faults, text, &complaint))
		return anyverbs_fail(EINVAL, "%s: %s", FAULT_VARIABLE, complaint.text);
	kept_faults_get(&kept);
	if (kept.count && !fault_is_active(faults, FAULT_UNPLUG) &&
	    !set_parsed(faults, &kept, &complaint))
		return anyverbs_fail(EINVAL, "anyverbs fault --keep: %s", complaint.text);
	if (fault_is_active(faults, FAULT_UNPLUG))
		return anyverbs_fail(ENODEV, "%s is gone: injected by the fault unplug",
				     hca_name(faults->hca));
	return 0;
}

void faults_close(struct faults *faults)
{
	timer_stop(&faults->timer);
	faults->hca->faults = NULL;
}

static void append_fault(char *text, size_t size, const struct fault *fault)
{
	size_t length = strlen(text);

	if (fault->text[0])
		snprintf(text + length, size - length, "%s%s", length ? "," : "", fault->text);
}

void faults_describe(const struct faults *faults, char *text, size_t size)
{
	text[0] = '\0';
	for (int i = 0; i < MAX_PORTS; i++)
		if (!i || strcmp(faults->ports[i].text, faults->ports[i - 1].text) != 0)
			append_fault(text, size, &faults->ports[i]);
	for (size_t kind = 0; kind < ARRAY_SIZE(faults->active); kind++)
		append_fault(text, size, &faults->active[kind]);
	for (unsigned int i = 0; i < faults->pending_count; i++)
		append_fault(text, size, &faults->pending[i].fault);
}
