// SPDX-License-Identifier: BSD-2-Clause
/* No process waits for another here, since any may be killed at any point. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <sys/shm.h>

#include "providers/soft/abi/check_record.h"
#include "providers/soft/abi/progress.h"
#include "util/compiler.h"

#define END_STRING(array) ((array)[sizeof(array) - 1] = '\0')

struct check_record *check_record_attach(const char *name)
{
	struct check_record *record;
	struct shmid_ds status;
	uint64_t cookie;
	int id;

	if (!progress_next(&name, &id, &cookie) || shmctl(id, IPC_STAT, &status) ||
	    status.shm_segsz != sizeof(*record))
		return NULL;
	record = shmat(id, NULL, 0);
	if ((intptr_t)record == -1)
		return NULL;
	if (record->cookie == cookie && record->version == CHECK_RECORD_VERSION)
		return record;
	shmdt(record);
	return NULL;
}

/* Returns 1 + the number taken, or 0 if all @limit are. */
static uint32_t take_number(_Atomic uint32_t *used, uint32_t limit)
{
	uint32_t number = *used;

	while (number < limit)
		if (atomic_compare_exchange_weak(used, &number, number + 1))
			return number + 1;
	return 0;
}

struct recorded_finding *check_record_count(struct check_record *record, uint64_t key,
					    uint64_t count)
{
	uint32_t mine = 0;

	for (size_t i = 0; i < ARRAY_SIZE(record->index); i++) {
		_Atomic uint32_t *entry = &record->index[(key + i) % ARRAY_SIZE(record->index)];
		struct recorded_finding *finding;
		uint32_t number = *entry;

		if (!number) {
			mine = mine ?: take_number(&record->findings_used, CHECK_FINDINGS);
			if (!mine)
				break;
			record->findings[mine - 1].key = key;
			if (atomic_compare_exchange_strong(entry, &number, mine))
				number = mine;
		}
		finding = &record->findings[(number - 1) % CHECK_FINDINGS];
		if (finding->key == key) {
			finding->count += count;
			return number == mine ? finding : NULL;
		}
	}
	record->unlisted += count;
	return NULL;
}

void check_record_add_stacks(struct check_record *record, struct recorded_finding *finding,
			     const struct recorded_stacks *stacks)
{
	uint32_t number = take_number(&record->stacks_used, CHECK_FINDINGS_WITH_STACKS);

	if (!number)
		return;
	record->stacks[number - 1] = *stacks;
	/* Releases them; pairs with the load in check_record_next(). */
	finding->stacks = number;
}

static void bound_stack(struct recorded_stack *stack)
{
	END_STRING(stack->what);
	stack->frames.count = min(stack->frames.count, BACKTRACE_FRAMES);
	for (uint32_t i = 0; i < stack->frames.count; i++) {
		END_STRING(stack->frames.frame[i].function);
		END_STRING(stack->frames.frame[i].file);
		END_STRING(stack->frames.frame[i].object);
	}
}

static void copy_finding(const struct check_record *record, const struct recorded_finding *finding,
			 struct finding_copy *copy)
{
	uint32_t state = finding->state, stacks = finding->stacks;
	bool known;

	memset(copy, 0, sizeof(*copy));
	copy->key = finding->key;
	copy->count = finding->count;
	copy->suppressed = state == RECORDED_SUPPRESSED;
	if (state == RECORDED_CLAIMED)
		copy->facts = (struct finding_facts){
			.rule = RULE_COUNT, .message = "its process ended before it could say more"
		};
	else
		copy->facts = finding->facts;
	END_STRING(copy->facts.program);
	END_STRING(copy->facts.message);
	known = copy->facts.rule < RULE_COUNT;
	copy->rule = known ? check_rules[copy->facts.rule].name : "unknown";
	copy->harm = known ? check_rules[copy->facts.rule].harm : "";
	if (stacks)
		copy->stacks = record->stacks[(stacks - 1) % CHECK_FINDINGS_WITH_STACKS];
	for (int i = 0; i < FINDING_STACKS; i++)
		bound_stack(&copy->stacks.stack[i]);
}

bool check_record_next(const struct check_record *record, uint32_t *at, struct finding_copy *copy)
{
	while (*at < record->findings_used && *at < CHECK_FINDINGS) {
		const struct recorded_finding *finding = &record->findings[(*at)++];

		if (finding->count) {
			copy_finding(record, finding, copy);
			return true;
		}
	}
	return false;
}

bool check_parse_seed(const char *text, uint64_t *seed)
{
	const char *blanks = " \t\r\n";
	uint32_t short_seed; /* for people to type */
	char *end;

	text += strspn(text, blanks);
	if (!strncasecmp(text, "random", 6) && !text[6 + strspn(text + 6, blanks)]) {
		if (getrandom(&short_seed, sizeof(short_seed), 0) < 0)
			return false;
		*seed = short_seed;
		return true;
	}
	errno = 0;
	*seed = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return isdigit((unsigned char)*text) && !errno && !end[strspn(end, blanks)];
}
