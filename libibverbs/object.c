/* SPDX-License-Identifier: BSD-2-Clause */
/* The lifetime of every kind of object: allocation, who uses it, and destruction. */
#include <inttypes.h>
#include <stdlib.h>

#include "libibverbs/core.h"

pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;

/* Destroyed, but still waited on. Listed so that leak checkers see them in use. */
static struct list kept_objects = LIST_INIT(kept_objects);

/* Where a public structure has its handle. None has it first, so 0 stands for no handle. */
#define HANDLE_OF(type) offsetof(struct type, handle)

static const struct {
	const char *name;
	int (*release)(void *public);
	size_t handle_offset;
	bool importable; /* another process may go on using it after we close */
} kinds[KIND_COUNT] = {
	[KIND_MW] = { "MW", mw_release, HANDLE_OF(ibv_mw), false },
	[KIND_QP] = { "QP", qp_release, HANDLE_OF(ibv_qp), false },
	[KIND_AH] = { "AH", ah_release, HANDLE_OF(ibv_ah), false },
	[KIND_SRQ] = { "SRQ", srq_release, HANDLE_OF(ibv_srq), false },
	[KIND_CQ] = { "CQ", cq_release, HANDLE_OF(ibv_cq), false },
	[KIND_MR] = { "MR", mr_release, HANDLE_OF(ibv_mr), true },
	[KIND_DM] = { "DM", dm_release, HANDLE_OF(ibv_dm), true },
	[KIND_BUF] = { "buffer", buf_release, 0, false },
	[KIND_CHANNEL] = { "completion channel", channel_release, 0, false },
	[KIND_XRCD] = { "XRCD", xrcd_release, HANDLE_OF(anyverbs_xrcd), false },
	[KIND_PD] = { "PD", pd_release, HANDLE_OF(ibv_pd), true },
	[KIND_TD] = { "thread domain", NULL, 0, false },
};

/* NULL for a kind that has none. */
static uint32_t *public_handle(struct object *object)
{
	size_t offset = kinds[object->kind].handle_offset;

	return offset ? (uint32_t *)((char *)(object + 1) + offset) : NULL;
}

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

int fail_other_context(const char *name, const struct ibv_context *other)
{
	return fail(EINVAL,
		    "%s belongs to another context, of %s; objects of different "
		    "ibv_open_device() calls do not mix",
		    name, other->device->name);
}

bool object_is_genuine(const void *public)
{
	return (uintptr_t) public % CACHE_LINE == 0 && to_object(public)->self == to_object(public);
}

/* The kernel finds an object by these two fields, and says ENOENT when they lead to none. */
static int check_whole(struct object *object, const char *name)
{
	const struct ibv_context *context = &object->context->verbs.context;
	const uint32_t *handle = public_handle(object);

	if (object->kind != KIND_BUF && object_context(object + 1) != context)
		return fail(ENOENT, "%s->context has been overwritten: it is %p, and was %p", name,
			    (void *)object_context(object + 1), (const void *)context);
	if (handle && *handle != object->handle)
		return fail(ENOENT, "%s->handle has been overwritten: it is %#x, and was %#x", name,
			    *handle, object->handle);
	return 0;
}

int object_check_open(const void *public, enum kind kind, const char *name)
{
	struct ibv_context *other;

	if (!public)
		return fail_null(name);
	TRACE("%s=%p", name, public);
	other = kind == KIND_BUF ? system_buf_context(public) : object_context(public);
	if (other && device_is_system(other->device))
		return fail_other_context(name, other);
	if (!object_is_genuine(public))
		return fail(ENOENT,
			    "%s is no %s that a verb has returned; a copy of one will not do", name,
			    kinds[kind].name);
	if (to_object(public)->kind != kind)
		return fail(EINVAL, "%s does not point to a %s", name, kinds[kind].name);
	return context_check_open(&to_object(public)->context->verbs.context)
		       ?: check_whole(to_object(public), name);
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
		return fail_other_context(name, &to_object(public)->context->verbs.context);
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
	object->self = object;
	object->context = to_context(context);
	object->kind = kind;
	list_init(&object->node);
	list_init(&object->users);
	list_init(&object->async_events.queued);
	return object + 1;
}

static int release_and_free(struct object *object);

/* Makes @use one of @used, or NULL. What the program has let go of goes with its last user. */
static void set_use(struct use *use, struct object *used)
{
	struct object *previous = use->used;
	bool last;

	if (previous == used)
		return;
	pthread_mutex_lock(&state_lock);
	if (previous)
		list_remove(&use->node);
	if (used)
		list_append(&used->users, &use->node);
	use->used = used;
	last = previous && previous->abandoned && list_empty(&previous->users);
	pthread_mutex_unlock(&state_lock);
	if (last)
		release_and_free(previous);
}

void object_replace_use(void *public, void *old, void *new)
{
	struct use *use = to_object(public)->uses;

	while (use->used != to_object(old))
		use++;
	set_use(use, to_object(new));
}

void object_use(void *public, void *used)
{
	struct use *use = to_object(public)->uses;

	if (!used)
		return;
	while (use->used && use->used != to_object(used))
		use++;
	use->user = to_object(public);
	set_use(use, to_object(used));
}

static void object_free(struct object *object)
{
	if (object->destroy_failed)
		object->context->ops->destroy_failed(&object->context->verbs.context, object + 1,
						     NULL);
	pthread_mutex_lock(&state_lock);
	list_remove(&object->node);
	if (object->kept)
		list_append(&kept_objects, &object->node);
	pthread_mutex_unlock(&state_lock);
	for (size_t i = 0; i < OBJECT_MAX_USES; i++)
		set_use(&object->uses[i], NULL);
	if (!object->kept)
		free(object->allocation);
}

void *object_finish(void *public, int error)
{
	struct object *object = to_object(public);
	uint32_t *handle = public_handle(object);

	if (error) {
		async_events_drop(public);
		object_free(object);
		return error_pointer(error);
	}
	pthread_mutex_lock(&state_lock);
	if (handle && !*handle && object->context->device->software)
		*handle = ++object->context->last_handle;
	object->handle = handle ? *handle : 0;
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

/* Under state_lock. */
static int fail_busy(struct object *used)
{
	struct anyverbs_text users = { "" };

	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		struct object *first = NULL;
		unsigned int count = 0;
		struct use *use;

		list_for_each(use, &used->users, node)
			if (use->user->kind == kind && !list_empty(&use->user->node) && !count++)
				first = use->user;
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

static void tell_of_failed_destroy(struct object *object)
{
	struct anyverbs_text problem = { "" };

	if (!object->context->ops->destroy_failed)
		return;
	object->destroy_failed = true;
	text_append(&problem, "destroying %s failed: %s", object_name(object + 1).text,
		    reason_pending());
	object->context->ops->destroy_failed(&object->context->verbs.context, object + 1,
					     problem.text);
}

int object_destroy(void *public, enum kind kind, const char *name)
{
	int error = object_check_open(public, kind, name);

	if (error)
		return error;
	pthread_mutex_lock(&state_lock);
	if (!list_empty(&to_object(public)->users))
		error = fail_busy(to_object(public));
	pthread_mutex_unlock(&state_lock);
	error = error ?: release_and_free(to_object(public));
	if (error)
		tell_of_failed_destroy(to_object(public));
	return error;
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
	used = !list_empty(&object->users);
	pthread_mutex_unlock(&state_lock);
	return used ? 0 : release_and_free(object);
}

static void undo_overwrites(struct object *object)
{
	uint32_t *handle = public_handle(object);

	if (object->kind != KIND_BUF && check_whole(object, "object")) {
		*(struct ibv_context **)(object + 1) = &object->context->verbs.context;
		if (handle)
			*handle = object->handle;
	}
}

bool objects_release(struct context *context)
{
	bool any = false;

	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		struct object *object;

		list_for_each(object, &context->objects[kind], node)
			undo_overwrites(object);
	}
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
