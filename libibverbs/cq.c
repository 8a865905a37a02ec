/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues and their channels. */
#include <inttypes.h>
#include <unistd.h>

#include "libibverbs/core.h"
#include "libibverbs/uverbs/uverbs.h"
#include "util/channel_wake.h"
#include "util/descriptor.h"

struct hidden_channel {
	struct event_queue queue; /* on a software device */
	uint32_t serial;
	struct object object;
};

struct hidden_cq {
	struct change_lock change_lock;
	struct event event; /* queued once for each completion event of a software device */
	struct event_count completion_events;
	struct object object;
};

static struct hidden_channel *to_hidden_channel(struct ibv_comp_channel *channel)
{
	return container_of(to_object(channel), struct hidden_channel, object);
}

static struct event_queue *queue_of(struct ibv_comp_channel *channel)
{
	return &to_hidden_channel(channel)->queue;
}

static bool has_event_queue(const struct ibv_cq *cq)
{
	return cq->channel && is_software(cq->context);
}

static struct hidden_cq *to_hidden(struct ibv_cq *cq)
{
	return container_of(to_object(cq), struct hidden_cq, object);
}

struct event_count *cq_completion_events(struct ibv_cq *cq)
{
	return &to_hidden(cq)->completion_events;
}

void channel_end(struct object *object)
{
	struct ibv_comp_channel *channel = (void *)(object + 1);

	if (channel->fd >= 0)
		event_queue_end(queue_of(channel));
}

static struct ibv_comp_channel *create_channel(struct ibv_context *context)
{
	static atomic_uint last_serial;
	int error = context_check(context);
	struct ibv_comp_channel *channel;

	if (error)
		return error_pointer(error);
	channel = object_new(context, KIND_CHANNEL, sizeof(struct hidden_channel), sizeof(*channel),
			     0);
	if (!channel)
		return error_pointer(-ENOMEM);
	channel->context = context;
	if (is_software(context)) {
		error = event_queue_init(queue_of(channel));
		channel->fd = queue_of(channel)->fd;
		to_hidden_channel(channel)->serial = ++last_serial;
	} else {
		error = uverbs_create_channel(channel);
	}
	TRACE("device=%s, fd=%d", context->device->name, channel->fd);
	return object_finish(channel, error);
}

struct ibv_comp_channel *own_ibv_create_comp_channel(struct ibv_context *context)
{
	return VERB_POINTER("ibv_create_comp_channel", create_channel(context));
}

int channel_release(void *public)
{
	struct ibv_comp_channel *channel = public;

	if (is_software(channel->context)) {
		/* An unplug must no longer find the queue. */
		pthread_mutex_lock(&state_lock);
		channel->fd = -1;
		pthread_mutex_unlock(&state_lock);
		to_object(channel)->kept = !event_queue_destroy(queue_of(channel));
	} else {
		close(channel->fd);
		channel->fd = -1;
	}
	return 0;
}

int own_ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return VERB_ERRNO("ibv_destroy_comp_channel",
			  object_destroy(channel, KIND_CHANNEL, "channel"));
}

void anyverbs_raise_cq_event(struct ibv_cq *cq)
{
	if (cq->channel)
		event_queue_push(queue_of(cq->channel), &to_hidden(cq)->event);
}

uint32_t anyverbs_channel_serial(struct ibv_comp_channel *channel)
{
	return event_queue_is_empty(queue_of(channel)) ? to_hidden_channel(channel)->serial : 0;
}

void anyverbs_channel_signalled(struct ibv_comp_channel *channel)
{
	event_queue_promise(queue_of(channel));
}

int anyverbs_channel_fd_own(int fd)
{
	return fd_own(fd);
}

int anyverbs_channel_fd_checked(int fd)
{
	return fd_checked(fd);
}

void anyverbs_channel_fd_close(int fd)
{
	fd_close(fd);
}

/* Returns the CQ or an error pointer. */
static struct ibv_cq *next_event(struct ibv_comp_channel *channel)
{
	struct ib_uverbs_comp_event_desc raw;
	struct ibv_async_event what;
	struct ibv_cq *cq;
	int error;

	if (is_software(channel->context)) {
		error = event_queue_pop(queue_of(channel), &what);
		return error ? error_pointer(error) : what.element.cq;
	}
	error = event_read(channel->fd, &raw, sizeof(raw));
	if (error)
		return error_pointer(error);
	cq = (struct ibv_cq *)(uintptr_t)raw.cq_handle;
	to_hidden(cq)->completion_events.delivered++;
	return cq;
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **result, void **cq_context)
{
	int error = object_check_open(channel, KIND_CHANNEL, "channel");
	struct ibv_device *device;
	struct ibv_cq *cq;

	if (error)
		return error;
	device = channel->context->device;
	if (!result)
		return fail_null("cq");
	cq = next_event(channel);
	if (pointer_error(cq))
		return event_explain(device, pointer_error(cq));
	if (ops_of(cq)->cq_event)
		ops_of(cq)->cq_event(cq);
	*result = cq;
	if (cq_context)
		*cq_context = cq->cq_context;
	return 0;
}

int own_ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	return VERB_MINUS_ONE("ibv_get_cq_event", get_cq_event(channel, cq, cq_context));
}

#define TIMESTAMP_FLAGS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

int cq_check_size(struct ibv_context *context, int cqe)
{
	TRACE("cqe=%d", cqe);
	if (cqe < 1)
		return fail(EINVAL, "cqe is %d, but must be from 1 to %d", cqe,
			    limits_of(context)->max_cqe);
	return limit_check(context, "max_cqe", "cqe", cqe, limits_of(context)->max_cqe);
}

int cq_check_vector(struct ibv_context *context, uint32_t comp_vector)
{
	if (comp_vector >= (uint32_t)context->num_comp_vectors)
		return fail(EINVAL, "comp_vector is %d, but must be from 0 to %d%s",
			    (int)comp_vector, context->num_comp_vectors - 1,
			    cite(context, "num_comp_vectors", 0).text);
	return 0;
}

/* The descriptor is a channel's handle. The kernel judges its own. */
static int check_channel_fd(struct ibv_comp_channel *channel)
{
	if (is_software(channel->context) && channel->fd != queue_of(channel)->fd)
		return fail(EBADF, "channel->fd has been overwritten: it is %d, and was %d",
			    channel->fd, queue_of(channel)->fd);
	return 0;
}

/* Copies to @attr what comp_mask makes valid: an older program's structure ends early. */
static int read_init_attr(struct ibv_context *context, const struct ibv_cq_init_attr_ex *given,
			  struct ibv_cq_init_attr_ex *attr)
{
	int error = context_check(context);

	if (error)
		return error;
	if (!given)
		return fail_null("cq_attr");
	memcpy(attr, given, offsetof(struct ibv_cq_init_attr_ex, flags));
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS)
		attr->flags = given->flags;
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		attr->parent_domain = given->parent_domain;
		error = object_check_in(context, attr->parent_domain, KIND_PD, "parent_domain");
	}
	if (!error && attr->channel)
		error = object_check_in(context, attr->channel, KIND_CHANNEL, "channel")
				?: check_channel_fd(attr->channel);
	if (error)
		return error;
	TRACE("comp_vector=%d, wc_flags=%s, flags=%s", (int)attr->comp_vector,
	      anyverbs_flag_names(ANYVERBS_NAMES_CQ_WC_FLAGS, attr->wc_flags).text,
	      anyverbs_flag_names(ANYVERBS_NAMES_CQ_FLAGS, attr->flags).text);
	error = cq_check_vector(context, attr->comp_vector)
			?: feature_check(
				   context, "completion timestamp_mask",
				   !(attr->wc_flags & TIMESTAMP_FLAGS) ||
					   to_context(context)->limits.completion_timestamp_mask,
				   "completion timestamps");
	if (error)
		return error;
	return check_comp_mask(attr->comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ?: cq_check_size(context, (int)attr->cqe) ?:
		anyverbs_check_flags("flags", ANYVERBS_NAMES_CQ_FLAGS, attr->flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
}

static void count_on_channel(struct ibv_cq *cq, int change)
{
	pthread_mutex_lock(&state_lock);
	if (cq->channel)
		cq->channel->refcnt += change;
	pthread_mutex_unlock(&state_lock);
}

static struct ibv_cq *create_cq(struct ibv_context *context,
				const struct ibv_cq_init_attr_ex *given, bool extended)
{
	struct ibv_cq_init_attr_ex attr = { 0 };
	int error = read_init_attr(context, given, &attr);
	struct hidden_cq *hidden;
	struct ibv_cq *cq;

	if (error)
		return error_pointer(error);
	cq = object_new(context, KIND_CQ, sizeof(*hidden), sizeof(struct anyverbs_cq),
			to_context(context)->ops->cq_size);
	if (!cq)
		return error_pointer(-ENOMEM);
	cq->context = context;
	cq->channel = attr.channel;
	cq->cq_context = attr.cq_context;
	cq->cqe = (int)attr.cqe;
	pthread_mutex_init(&cq->mutex, NULL);
	pthread_cond_init(&cq->cond, NULL);
	hidden = to_hidden(cq);
	list_init(&hidden->completion_events.queued);
	hidden->event.what.element.cq = cq;
	hidden->event.count = &hidden->completion_events;
	object_use(cq, attr.channel);
	object_use(cq, attr.parent_domain);

	error = OPERATE(context, create_cq, cq, &attr);
	if (!error)
		count_on_channel(cq, 1);
	if (!error && has_event_queue(cq))
		event_queue_add_source(queue_of(cq->channel), &hidden->event, ops_of(cq));
	if (!error && extended && !((struct ibv_cq_ex *)cq)->start_poll) {
		cq_release(cq);
		error = fail_unsupported(context, "extended polling");
	}
	return object_finish(cq, error);
}

struct ibv_cq *own_ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				 struct ibv_comp_channel *channel, int comp_vector)
{
	const struct ibv_cq_init_attr_ex attr = {
		.cqe = cqe,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = comp_vector,
	};

	return VERB_POINTER("ibv_create_cq", create_cq(context, &attr, false));
}

static struct ibv_cq_ex *verb_create_cq_ex(struct ibv_context *context,
					   struct ibv_cq_init_attr_ex *attr)
{
	return VERB_POINTER("ibv_create_cq_ex", create_cq(context, attr, true));
}

static int resize_cq(struct ibv_cq *cq, int cqe)
{
	int error = object_check(cq, KIND_CQ, "cq") ?: cq_check_size(cq->context, cqe);

	if (error)
		return error;
	change_lock(&to_hidden(cq)->change_lock);
	error = OPERATE(cq->context, resize_cq, cq, cqe);
	change_unlock(&to_hidden(cq)->change_lock);
	return error;
}

int own_ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	return VERB_ERRNO("ibv_resize_cq", resize_cq(cq, cqe));
}

static int modify_cq(struct ibv_cq *cq, const struct ibv_modify_cq_attr *attr)
{
	int error = object_check(cq, KIND_CQ, "cq");

	if (error)
		return error;
	if (!attr)
		return fail_null("attr");
	if (attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		return fail(EINVAL, "attr_mask is %#x, but must be IBV_CQ_ATTR_MODERATE",
			    attr->attr_mask);
	TRACE("cq_count=%u, cq_period=%u", attr->moderate.cq_count, attr->moderate.cq_period);
	change_lock(&to_hidden(cq)->change_lock);
	error = OPERATE(cq->context, modify_cq, cq, attr);
	change_unlock(&to_hidden(cq)->change_lock);
	return error;
}

static int verb_modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	return VERB_ERRNO("ibv_modify_cq", modify_cq(cq, attr));
}

int cq_release(void *public)
{
	struct ibv_cq *cq = public;
	struct event_count *events = cq_completion_events(cq);
	int error;

	if (has_event_queue(cq))
		event_queue_remove_source(queue_of(cq->channel), &to_hidden(cq)->event);
	error = OPERATE(cq->context, destroy_cq, cq);
	if (error)
		return error;
	if (has_event_queue(cq))
		event_queue_drop(queue_of(cq->channel), events);
	async_events_settle(cq, &cq->mutex, &cq->cond, &cq->async_events_completed);
	events_await(cq, events, &cq->mutex, &cq->cond, &cq->comp_events_completed);
	count_on_channel(cq, -1);
	fast_path_close_cq(public);
	return 0;
}

int own_ibv_destroy_cq(struct ibv_cq *cq)
{
	return VERB_ERRNO("ibv_destroy_cq", object_destroy(cq, KIND_CQ, "cq"));
}

void cq_install(struct verbs_context *verbs)
{
	verbs->create_cq_ex = verb_create_cq_ex;
	verbs->modify_cq = verb_modify_cq;
}
