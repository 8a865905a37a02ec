// SPDX-License-Identifier: BSD-2-Clause
#include <pthread.h>
#include <string.h>

#include "providers/soft/faults/kept.h"
#include "providers/soft/os/clock.h"

/* Here after_nanoseconds is a reading of the clock. */
static struct setting kept;
/* Its callers hold a lock that fork() waits for, so no child finds this one taken. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool waits(const struct fault *fault)
{
	return fault->after_nanoseconds || fault->at_request;
}

static struct fault take_out(struct setting *list, unsigned int index)
{
	struct fault fault = list->faults[index];

	memmove(&list->faults[index], &list->faults[index + 1],
		(--list->count - index) * sizeof(fault));
	return fault;
}

/* Whether @later takes the place of @earlier, once it strikes. */
static bool replaces(const struct fault *later, const struct fault *earlier)
{
	if (!fault_is_for(later, earlier->text, earlier->device_length))
		return false;
	return later->kind == FAULT_CLEAR ||
	       (later->kind == earlier->kind && !waits(earlier) &&
		(!later->port || later->port == earlier->port) &&
		(later->kind <= FAULT_UNPLUG || later->kind == FAULT_SEED));
}

static bool add(struct setting *list, const struct fault *fault)
{
	if (!waits(fault)) {
		for (unsigned int i = list->count; i--;)
			if (replaces(fault, &list->faults[i]))
				take_out(list, i);
		/* One device's clear must go on undoing what was kept for all. */
		if ((fault->kind == FAULT_CLEAR && !fault->device_length) ||
		    fault->kind == FAULT_QP)
			return true;
	}
	if (list->count == MAX_FAULTS)
		return false;
	list->faults[list->count++] = *fault;
	return true;
}

/* Lets those strike whose time has come, in its order. */
static void catch_up(uint64_t now)
{
	for (;;) {
		unsigned int first = MAX_FAULTS;
		uint64_t earliest = now + 1;
		struct fault fault;

		for (unsigned int i = 0; i < kept.count; i++) {
			uint64_t due = kept.faults[i].after_nanoseconds;

			if (due && due < earliest) {
				earliest = due;
				first = i;
			}
		}
		if (first == MAX_FAULTS)
			return;
		fault = take_out(&kept, first);
		fault.after_nanoseconds = 0;
		add(&kept, &fault);
	}
}

static bool replaces_any(const struct fault *fault)
{
	const struct fault everywhere = { .kind = fault->kind };

	for (unsigned int i = 0; i < kept.count; i++)
		if (replaces(fault, &kept.faults[i]) ||
		    (fault->device_length && replaces(&everywhere, &kept.faults[i])))
			return true;
	return false;
}

bool kept_faults_add(const struct setting *setting, bool all)
{
	uint64_t now = clock_now();
	struct setting list;
	bool fits = true;

	pthread_mutex_lock(&lock);
	catch_up(now);
	list = kept;
	for (unsigned int i = 0; i < setting->count && fits; i++) {
		struct fault fault = setting->faults[i];

		fault.after_nanoseconds += fault.after_nanoseconds ? now : 0;
		if (all || replaces_any(&fault))
			fits = add(&list, &fault);
	}
	if (fits)
		kept = list;
	pthread_mutex_unlock(&lock);
	return fits;
}

void kept_faults_get(struct setting *setting)
{
	uint64_t now = clock_now();

	pthread_mutex_lock(&lock);
	catch_up(now);
	setting->count = kept.count;
	memcpy(setting->faults, kept.faults, kept.count * sizeof(*kept.faults));
	pthread_mutex_unlock(&lock);
	for (unsigned int i = 0; i < setting->count; i++)
		if (setting->faults[i].after_nanoseconds)
			setting->faults[i].after_nanoseconds -= now;
}
