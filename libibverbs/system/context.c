/* SPDX-License-Identifier: BSD-2-Clause */
/* What we keep about a context of the system's: its table as it was, and a stand-in for checks. */
#include <stdlib.h>

#include "libibverbs/system/forward.h"

/* Never freed, but used again, so that a verb can search them without a lock. */
struct record {
	struct record *next;
	struct ibv_context *_Atomic context; /* NULL when it is free; set under state_lock */
	struct verbs_context vendor;	     /* the slots that we replaced */
	bool has_limits;		     /* under state_lock */
	struct context stand_in;
	char wrapper[sizeof(struct anyverbs_context)]; /* the checks read on into this, as zeros */
};

static struct record *_Atomic records;

static struct record *find_record(const struct ibv_context *context)
{
	struct record *record = records;

	while (record && record->context != context)
		record = record->next;
	return record;
}

#define SLOT(member, convention, type, name, explanation, ...)                                    \
	DEFINE_FORWARDER(slot_##name, find_record(CONTEXT_OF(FIRST(__VA_ARGS__)))->vendor.member, \
			 convention, type, #name, explanation, __VA_ARGS__)
#include "libibverbs/system/slots.h"
#undef SLOT

static struct ibv_context *real_context(struct ibv_context *stand_in)
{
	return container_of(to_context(stand_in), struct record, stand_in)->context;
}

static int stand_in_query_port(struct ibv_context *stand_in, uint8_t port,
			       struct ibv_port_attr *attr)
{
	return -abs(ibv_query_port(real_context(stand_in), port, attr));
}

static int stand_in_query_gid(struct ibv_context *stand_in, uint8_t port, uint32_t index,
			      struct ibv_gid_entry *entry)
{
	return -abs(ibv_query_gid_ex(real_context(stand_in), port, index, entry, 0));
}

static const struct anyverbs_ops stand_in_ops = {
	.query_port = stand_in_query_port,
	.query_gid = stand_in_query_gid,
};

/* Under state_lock. */
static struct record *claim_record(struct ibv_context *context)
{
	struct record *record = find_record(NULL);

	if (!record) {
		record = calloc(1, sizeof(*record));
		if (!record)
			return NULL;
		record->next = records;
		records = record;
	}
	record->has_limits = false;
	memset(&record->vendor, 0, sizeof(record->vendor));
	memset(&record->stand_in, 0, sizeof(record->stand_in));
	record->stand_in.ops = &stand_in_ops;
	record->stand_in.verbs.context.device = context->device;
	record->stand_in.verbs.context.num_comp_vectors = context->num_comp_vectors;
	record->context = context;
	return record;
}

/* A provider may put a private name itself in a slot. Our jump is then one instruction too many. */
static void shorten_fast_path(struct ibv_context_ops *ops)
{
	ops->post_send = private_target(ops->post_send);
	ops->post_recv = private_target(ops->post_recv);
	ops->post_srq_recv = private_target(ops->post_srq_recv);
	ops->poll_cq = private_target(ops->poll_cq);
	ops->req_notify_cq = private_target(ops->req_notify_cq);
}

/* Without memory for a record the context works all the same, with less trace and fewer reasons. */
struct ibv_context *system_adopt(struct ibv_context *context)
{
	struct verbs_context *table = context ? verbs_get_ctx(context) : NULL;
	struct record *record;

	if (!table)
		return context;
	shorten_fast_path(&context->ops);
	pthread_mutex_lock(&state_lock);
	record = find_record(context) ? NULL : claim_record(context);
	pthread_mutex_unlock(&state_lock);
	if (!record)
		return context;
#define SLOT(member, convention, type, name, ...)      \
	if (verbs_get_ctx_op(context, member)) {       \
		record->vendor.member = table->member; \
		table->member = slot_##name;           \
	}
#include "libibverbs/system/slots.h"
#undef SLOT
	return context;
}

void system_forget(struct ibv_context *context)
{
	struct verbs_context *table = verbs_get_ctx(context);
	struct record *record = find_record(context);

	if (!record)
		return;
#define SLOT(member, ...)          \
	if (record->vendor.member) \
		table->member = record->vendor.member;
#include "libibverbs/system/slots.h"
#undef SLOT
	record->context = NULL;
}

struct ibv_context *system_stand_in(struct ibv_context *context)
{
	struct record *record = find_record(context);
	struct ibv_device_attr_ex limits = { 0 };
	bool known;

	if (!record)
		return NULL;
	pthread_mutex_lock(&state_lock);
	known = record->has_limits;
	pthread_mutex_unlock(&state_lock);
	if (!known && ibv_query_device_ex(context, NULL, &limits))
		return NULL;
	pthread_mutex_lock(&state_lock);
	if (!record->has_limits)
		record->stand_in.limits = limits;
	record->has_limits = true;
	pthread_mutex_unlock(&state_lock);
	return &record->stand_in.verbs.context;
}
