/* SPDX-License-Identifier: BSD-2-Clause */
/* The lifetime of every kind of object: allocation, who uses it, and destruction. */
#include <inttypes.h>
#include <stdlib.h>

#include "libibverbs/core.h"

pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;

/* Destroyed, but still waited on. Listed so that leak checkers see them in use. */
static struct list kept_objects = LIST_INIT(kept_objects);

static const struct {
	const char *name;
	int (*release)(void *public);
	bool importable; /* another process may go on using it after we close */
} kinds[KIND_COUNT] = {
	[KIND_MW] = { "MW", mw_release, false },
	[KIND_QP] = { "QP", qp_release, false },
	[KIND_AH] = { "AH", ah_release, false },
	[KIND_SRQ] = { "SRQ", srq_release, false },
	[KIND_CQ] = { "CQ", cq_release, false },
	[KIND_MR] = { "MR", mr_release, true },
	[KIND_DM] = { "DM", dm_release, true },
	[KIND_BUF] = { "buffer", buf_release, false },
	[KIND_CHANNEL] = { "completion channel", channel_release, false },
	[KIND_XRCD] = { "XRCD", xrcd_release, false },
	[KIND_PD] = { "PD", pd_release, true },
	[KIND_TD] = { "thread domain", NULL, false },
};

int context_check_open(struct ibv_context *context)
{
	if (!context)
		return fail_null("context");
	if (to_context(context)->closed)
		return fail(ENODEV,
			    "this context of %s was closed by ibv_close_device(), and its objects "
			    "went with it",
			    context->device->name);
	return 0;
}

static int check_plugged_in(const struct context *context)
{
	if (context->unplugged)
		return fail(EIO, "%s was removed; its objects can only be destroyed",
			    context->device->ibv.name);
	return 0;
}

int context_check(struct ibv_context *context)
{
	return context_check_open(context) ?: check_plugged_in(to_context(context));
}

int object_check_open(const void *public, enum kind kind, const char *name)
{
	if (!public)
		return fail_null(name);
	TRACE("%s=%p", name, public);
	if (to_object(public)->kind != kind)
		return fail(EINVAL, "%s does not point to a %s", name, kinds[kind].name);
	return context_check_open(&to_object(public)->context->verbs.context);
}

int object_check(const void *public, enum kind kind, const char *name)
{
	return object_check_open(public, kind, name)
		       ?: check_plugged_in(to_object(public)->context);
}

int object_check_in(struct ibv_context *context, const void *public, enum kind kind,
		    const char *name)
{
	int error = object_check(public, kind, name);

	if (!error && to_object(public)->context != to_context(context))
		return fail(EINVAL,
			    "%s belongs to another context, of %s; objects of different "
			    "ibv_open_device() calls do not mix",
			    name, to_object(public)->context->device->ibv.name);
	return error;
}

int check_comp_mask(uint64_t comp_mask, uint64_t known)
{
	if (comp_mask & ~known)
		return fail(EINVAL, "comp_mask has the unknown bits %#" PRIx64, comp_mask & ~known);
	return 0;
}

int fail_unsupported(struct ibv_context *context, const char *what)
{
	return fail(EOPNOTSUPP, "%s does not support this: its provider, %s, has no %s",
		    context->device->name, anyverbs_device_provider(context->device), what);
}

static const char *kind_name(const void *public)
{
	const struct anyverbs_pd *pd = public;
	enum kind kind = to_object(public)->kind;

	return kind == KIND_PD && pd->parent.pd ? "parent domain" : kinds[kind].name;
}

struct anyverbs_text object_name(const void *public)
{
	struct anyverbs_text text = { "" };

	if (to_object(public)->kind == KIND_QP)
		text_append(&text, "QP %u", ((const struct ibv_qp *)public)->qp_num);
	else
		text_append(&text, "%s %p", kind_name(public), public);
	return text;
}

void *object_new(struct ibv_context *context, enum kind kind, size_t hidden_size,
		 size_t wrapper_size, size_t provider_size)
{
	size_t size = hidden_size + align_up(max(wrapper_size, provider_size), CACHE_LINE);
	char *allocation = aligned_alloc(CACHE_LINE, size);
	struct object *object;

	if (!allocation)
		return NULL;
	memset(allocation, 0, size);
	object = to_object(allocation + hidden_size);
	object->allocation = allocation;
	object->context = to_context(context);
	object->kind = kind;
	list_init(&object->node);
	return object + 1;
}

/* Returns whether that was the last user of something that the program has let go of. */
static bool drop_user(struct object *used)
{
	bool last;

	pthread_mutex_lock(&state_lock);
	last = !--used->users && used->abandoned;
	pthread_mutex_unlock(&state_lock);
	return last;
}

static int release_and_free(struct object *object);

static void stop_using(struct object *used)
{
	if (used && drop_user(used))
		release_and_free(used);
}

void object_replace_use(void *public, void *old, void *new)
{
	struct object *previous = old ? to_object(old) : NULL;
	struct object **slot = to_object(public)->uses;

	pthread_mutex_lock(&state_lock);
	while (*slot != previous)
		slot++;
	*slot = to_object(new);
	(*slot)->users++;
	pthread_mutex_unlock(&state_lock);
	stop_using(previous);
}

void object_use(void *public, void *used)
{
	if (used)
		object_replace_use(public, NULL, used);
}

static void object_free(struct object *object)
{
	pthread_mutex_lock(&state_lock);
	list_remove(&object->node);
	if (object->kept)
		list_append(&kept_objects, &object->node);
	pthread_mutex_unlock(&state_lock);
	for (size_t i = 0; i < OBJECT_MAX_USES; i++)
		stop_using(object->uses[i]);
	if (!object->kept)
		free(object->allocation);
}

void *object_finish(void *public, int error)
{
	struct object *object = to_object(public);

	if (error) {
		async_events_drop(public);
		object_free(object);
		return error_pointer(error);
	}
	pthread_mutex_lock(&state_lock);
	list_append(&object->context->objects[object->kind], &object->node);
	pthread_mutex_unlock(&state_lock);
	return public;
}

static int release(struct object *object)
{
	return kinds[object->kind].release ? kinds[object->kind].release(object + 1) : 0;
}

static int release_and_free(struct object *object)
{
	int error = release(object);

	if (!error)
		object_free(object);
	return error;
}

static bool uses(const struct object *user, const struct object *used)
{
	for (size_t i = 0; i < OBJECT_MAX_USES; i++)
		if (user->uses[i] == used)
			return true;
	return false;
}

/* Under state_lock. */
static int fail_busy(struct object *used)
{
	struct anyverbs_text users = { "" };

	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		struct object *user, *first = NULL;
		unsigned int count = 0;

		list_for_each(user, &used->context->objects[kind], node)
			if (uses(user, used) && !count++)
				first = user;
		if (first)
			text_append(&users, "%s%s", users.text[0] ? ", " : "",
				    object_name(first + 1).text);
		if (count > 1)
			text_append(&users, " and %u more of that kind", count - 1);
	}
	return fail(EBUSY, "the %s is still used by %s, which must be destroyed first",
		    kind_name(used + 1),
		    users.text[0] ? users.text : "an object that is being created");
}

int object_destroy(void *public, enum kind kind, const char *name)
{
	int error = object_check_open(public, kind, name);

	if (error)
		return error;
	pthread_mutex_lock(&state_lock);
	if (to_object(public)->users)
		error = fail_busy(to_object(public));
	pthread_mutex_unlock(&state_lock);
	return error ?: release_and_free(to_object(public));
}

int object_abandon(void *public, enum kind kind, const char *name, bool detach)
{
	int error = object_check_open(public, kind, name);
	struct object *object;
	bool used;

	if (error)
		return error;
	object = to_object(public);
	pthread_mutex_lock(&state_lock);
	object->detached = detach;
	object->abandoned = true;
	used = object->users;
	pthread_mutex_unlock(&state_lock);
	return used ? 0 : release_and_free(object);
}

bool objects_release(struct context *context)
{
	bool any = false;

	/* The memory stays, so that a late verb finds a closed context and not a freed one. */
	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		struct list *list = &context->objects[kind];

		for (struct list *node = list->prev; node != list; node = node->prev) {
			struct object *object = container_of(node, struct object, node);

			object->detached = kinds[kind].importable || context_is_inherited(context);
			if (release(object))
				anyverbs_log(ANYVERBS_LOG_DEBUG, "closing left %s behind: %s",
					     object_name(object + 1).text, reason_pending());
			any = true;
		}
	}
	return any;
}
