// SPDX-License-Identifier: BSD-2-Clause
/* Which faults a node has, when they strike, and what they do to the port, QPs and allocations. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "providers/soft/control/faults.h"

static void forget_faults(struct node *node, struct extension *extension)
{
	struct faults *faults = container_of(extension, struct faults, extension);

	timer_stop(&faults->timer);
	node->faults = NULL;
	free(faults);
}

/* The store outlives node->faults, and keeps the seed for later settings. */
static struct faults *find_store(struct node *node)
{
	struct extension *extension;

	list_for_each(extension, &node->extensions, member)
		if (extension->close == forget_faults)
			return container_of(extension, struct faults, extension);
	return NULL;
}

/* Gives the fast paths back once nothing is left to do, and sets the timer. */
static void settle(struct node *node, struct faults *faults)
{
	uint64_t next = NEVER, now;
	bool needed = faults->waiting_count;

	for (size_t kind = 0; kind < ARRAY_SIZE(faults->standing); kind++)
		needed |= fault_stands(faults, kind);
	node->faults = needed ? faults : NULL;
	for (unsigned int i = 0; i < faults->waiting_count; i++)
		if (faults->waiting[i].cue == CUE_TIME)
			next = min(next, faults->waiting[i].due);
	timer_stop(&faults->timer);
	now = clock_now();
	if (next != NEVER)
		timer_start(node, &faults->timer, next > now ? next - now : 0);
}

static void wait_for(struct faults *faults, const struct fault *fault, enum cue cue, uint64_t due)
{
	faults->waiting[faults->waiting_count++] = (struct waiting_fault){ *fault, cue, due };
}

/* Whether a device could really end @wqe with @status. */
static bool can_end_with(const struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
		return is_reliable(qp) && !opcode_in(wqe->opcode, SEND_OPCODES) && wqe->length;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return is_reliable(qp) &&
		       opcode_in(wqe->opcode, SEND_OPCODES | OPCODE_BIT(RDMA_WRITE_WITH_IMM));
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
	case IBV_WC_BAD_RESP_ERR:
		return is_reliable(qp);
	default:
		return true;
	}
}

static struct fault take(struct faults *faults, struct waiting_fault *entry)
{
	struct fault fault = entry->fault;

	faults->waiting_count--;
	memmove(entry, entry + 1,
		(faults->waiting + faults->waiting_count - entry) * sizeof(*entry));
	return fault;
}

/* The fault on @cue that has been due longest by @now, or NULL. */
static struct waiting_fault *find_due(struct faults *faults, enum cue cue, uint64_t now)
{
	struct waiting_fault *first = NULL;

	for (unsigned int i = 0; i < faults->waiting_count; i++) {
		struct waiting_fault *entry = &faults->waiting[i];

		if (entry->cue == cue && entry->due <= now && (!first || entry->due < first->due))
			first = entry;
	}
	return first;
}

static void stand(struct faults *faults, const struct fault *fault, bool in_force)
{
	faults->standing[fault->kind] = in_force ? *fault : (struct fault){ 0 };
}

static void set_port(struct node *node, const struct fault *fault)
{
	struct faults *faults = node->faults;
	bool down = fault->value;
	struct qp *qp;

	if (down == fault_stands(faults, FAULT_PORT))
		return;
	stand(faults, fault, down);
	list_for_each(qp, &node->all_qps, member)
		qp_update_gate(qp);
	if (down)
		faults->link_was_down = node->port.down;
	if (faults->link_was_down)
		return;
	node->port.down = down;
	/* A port that is down from the start has not changed. */
	if (node->service.running)
		raise_event(node,
			    (struct ibv_async_event){ .element.port_num = 1,
						      .event_type = down ? IBV_EVENT_PORT_ERR
									 : IBV_EVENT_PORT_ACTIVE });
}

static void fail_qps(struct node *node, const struct fault *fault)
{
	struct qp *qp;

	list_for_each(qp, &node->all_qps, member) {
		if ((fault->value != EVERY_QP && fault->value != qp->number) ||
		    qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR)
			continue;
		anyverbs_qp_error(&qp->base.ibv, fault->status ?: IBV_WC_FATAL_ERR,
				  "injected by the fault %s", fault->text);
		if (fault->kind == FAULT_QP)
			qp_raise(qp, IBV_EVENT_QP_FATAL);
		qp->unreported = fault->status;
		qp_fail(qp);
	}
}

static void strike(struct node *node, const struct fault *fault)
{
	struct faults *faults = node->faults;

	switch (fault->kind) {
	case FAULT_REQUEST:
		wait_for(faults, fault, CUE_DOOMED_REQUEST, faults->requests + fault->value);
		return;
	case FAULT_ALLOC:
		wait_for(faults, fault, CUE_DOOMED_ALLOCATION, faults->allocations + fault->value);
		return;
	case FAULT_SEED:
		faults->random = fault->value;
		return;
	case FAULT_PORT:
		set_port(node, fault);
		break;
	case FAULT_LOSE:
	case FAULT_DELAY:
		stand(faults, fault, fault->value || fault->longest);
		break;
	case FAULT_UNPLUG:
		stand(faults, fault, true);
		if (!node->service.running)
			return;
		anyverbs_context_unplug(&node->base.ibv);
		fail_qps(node, fault);
		break;
	case FAULT_QP:
		fail_qps(node, fault);
		break;
	case FAULT_CLEAR:
		faults->waiting_count = 0;
		set_port(node, &(struct fault){ .kind = FAULT_PORT });
		faults->standing[FAULT_LOSE] = faults->standing[FAULT_DELAY] = (struct fault){ 0 };
		break;
	}
	if (fault->text[0])
		anyverbs_log(ANYVERBS_LOG_WARN, "soft0 injects the fault %s", fault->text);
}

static void strike_due(struct node *node, enum cue cue, uint64_t now)
{
	struct waiting_fault *entry;

	while ((entry = find_due(node->faults, cue, now))) {
		struct fault fault = take(node->faults, entry);

		strike(node, &fault);
	}
}

static void time_has_come(struct node *node, struct timer *timer)
{
	strike_due(node, CUE_TIME, clock_now());
	settle(node, node->faults);
}

int faults_count_allocation(struct node *node)
{
	struct faults *faults = node->faults;
	struct waiting_fault *entry;
	struct fault fault;

	entry = find_due(faults, CUE_DOOMED_ALLOCATION, ++faults->allocations);
	if (!entry)
		return 0;
	fault = take(faults, entry);
	settle(node, faults);
	return anyverbs_fail(ENOMEM, "injected by the fault %s", fault.text);
}

bool faults_count_request(struct qp *qp, const struct send_wqe *wqe, struct fault *doom)
{
	struct faults *faults = qp->node->faults;
	bool changed = find_due(faults, CUE_REQUEST, faults->requests + 1), doomed = false;

	strike_due(qp->node, CUE_REQUEST, faults->requests + 1);
	faults->requests++;
	for (unsigned int i = 0; i < faults->waiting_count && !doomed; i++) {
		struct waiting_fault *entry = &faults->waiting[i];

		doomed = entry->cue == CUE_DOOMED_REQUEST && entry->due <= faults->requests &&
			 qp->state != IBV_QPS_ERR && can_end_with(qp, wqe, entry->fault.status);
		if (doomed)
			*doom = take(faults, entry);
	}
	if (changed || doomed)
		settle(qp->node, faults);
	return doomed;
}

static struct faults *make_store(struct node *node)
{
	struct faults *faults = calloc(1, sizeof(*faults));

	if (!faults)
		return NULL;
	timer_init(&faults->timer, time_has_come);
	faults->extension.close = forget_faults;
	list_append(&node->extensions, &faults->extension.member);
	return faults;
}

static bool complain(struct anyverbs_text *complaint, const char *text)
{
	snprintf(complaint->text, sizeof(complaint->text), "%s", text);
	return false;
}

static bool has_room(const struct faults *faults, const struct setting *setting)
{
	unsigned int count = faults->waiting_count;

	for (unsigned int i = 0; i < setting->count && count <= MAX_FAULTS; i++) {
		const struct fault *fault = &setting->faults[i];

		if (fault->after_nanoseconds || fault->at_request || fault->kind == FAULT_REQUEST ||
		    fault->kind == FAULT_ALLOC)
			count++;
		else if (fault->kind == FAULT_CLEAR)
			count = 0;
	}
	return count <= MAX_FAULTS;
}

bool faults_set(struct node *node, const char *text, struct anyverbs_text *complaint)
{
	struct faults *faults = find_store(node) ?: make_store(node);
	uint64_t now = clock_now();
	struct setting setting;

	if (!faults)
		return complain(complaint, "no memory for the faults");
	if (!setting_parse(text, &setting, complaint))
		return false;
	if (fault_stands(faults, FAULT_UNPLUG))
		return complain(complaint, UNPLUGGED_COMPLAINT);
	if (node->manager)
		return true;
	if (!has_room(faults, &setting))
		return complain(complaint,
				"too many faults are waiting; the fault clear drops them");
	node->faults = faults;
	for (unsigned int i = 0; i < setting.count; i++) {
		const struct fault *fault = &setting.faults[i];

		if (fault->after_nanoseconds)
			wait_for(faults, fault, CUE_TIME, now + fault->after_nanoseconds);
		else if (fault->at_request)
			wait_for(faults, fault, CUE_REQUEST, faults->requests + fault->at_request);
		else
			strike(node, fault);
	}
	settle(node, faults);
	return true;
}

void faults_lift(struct node *node)
{
	if (!node->faults)
		return;
	strike(node, &(struct fault){ .kind = FAULT_CLEAR });
	settle(node, node->faults);
}

int faults_open(struct node *node)
{
	const char *text = secure_getenv(FAULT_VARIABLE);
	struct anyverbs_text complaint;

	if (!text || !*text)
		return 0;
	if (!faults_set(node, text, &complaint))
		return anyverbs_fail(EINVAL, "%s: %s", FAULT_VARIABLE, complaint.text);
	if (node->faults && fault_stands(node->faults, FAULT_UNPLUG))
		return anyverbs_fail(ENODEV, "soft0 is gone: injected by the fault unplug");
	return 0;
}

static void append(char *text, size_t size, const struct fault *fault)
{
	size_t length = strlen(text);

	if (fault->text[0])
		snprintf(text + length, size - length, "%s%s", length ? "," : "", fault->text);
}

void faults_describe(const struct node *node, char *text, size_t size)
{
	const struct faults *faults = node->faults;

	text[0] = '\0';
	if (!faults)
		return;
	for (size_t kind = 0; kind < ARRAY_SIZE(faults->standing); kind++)
		append(text, size, &faults->standing[kind]);
	for (unsigned int i = 0; i < faults->waiting_count; i++)
		append(text, size, &faults->waiting[i].fault);
}
