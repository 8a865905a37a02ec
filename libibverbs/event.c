/* SPDX-License-Identifier: BSD-2-Clause */
/* Asynchronous events, and the acknowledgements that a destroy waits for. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "kernel-headers/uverbs.h"
#include "libibverbs/core.h"

/* How long a destroy waits before it says what it is waiting for. */
#define PATIENCE_SECONDS 1

/* The kind of object that an event is about, or KIND_COUNT for a port or the device. */
static enum kind subject_of(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_CQ_ERR:
		return KIND_CQ;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return KIND_QP;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return KIND_SRQ;
	default:
		return KIND_COUNT;
	}
}

static struct event_count *count_of(const struct ibv_async_event *event)
{
	if (subject_of(event->event_type) == KIND_COUNT)
		return NULL;
	/* The three pointers share their place. */
	return &to_object(event->element.qp)->async_events;
}

int anyverbs_raise_async_event(struct ibv_context *context, const struct ibv_async_event *what)
{
	struct event *event = calloc(1, sizeof(*event));

	if (!event)
		return -ENOMEM;
	event->allocated = true;
	event->what = *what;
	event->count = count_of(what);
	/* A provider takes @context from the object, where the program may have overwritten it. */
	if (event->count)
		context = &to_object(what->element.qp)->context->verbs.context;
	event_queue_push(&to_context(context)->async, event);
	return 0;
}

int event_read(int fd, void *event, size_t size)
{
	ssize_t length = CANCELLABLE(read(fd, event, size));

	if (length < 0)
		return -errno;
	if ((size_t)length != size)
		return fail(EIO, "the kernel's event has %zd bytes in place of %zu", length, size);
	return 0;
}

int event_explain(const struct ibv_device *device, int error)
{
	if (!error || reason_pending()[0])
		return error;
	if (error == -EAGAIN)
		return fail(EAGAIN, "no event is waiting, and the descriptor has O_NONBLOCK");
	if (error == -EINTR)
		return fail(EINTR, "a signal ended the wait");
	if (error == -EBADF)
		return fail(EBADF, "the program has closed the event descriptor");
	if (error == -EIO)
		return fail(EIO, "%s was removed, and has no more events", device->name);
	return fail(-error, "cannot read the event descriptor: %s", strerror(-error));
}

static int read_kernel_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct ib_uverbs_async_event_desc raw;
	int error = event_read(context->async_fd, &raw, sizeof(raw));

	if (error)
		return error;
	*event = (struct ibv_async_event){ .event_type = raw.event_type };
	if (subject_of(event->event_type) == KIND_COUNT) {
		event->element.port_num = (int)raw.element;
	} else {
		event->element.qp = (void *)(uintptr_t)raw.element;
		count_of(event)->delivered++;
	}
	return 0;
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	int error = context_check_open(context);
	struct ibv_device *device;

	if (error)
		return error;
	device = context->device;
	if (!event)
		return fail_null("event");
	if (is_software(context))
		error = event_queue_pop(&to_context(context)->async, event);
	else
		error = read_kernel_event(context, event);
	if (error)
		return event_explain(device, error);
	TRACE("event_type=%s", anyverbs_name(ANYVERBS_NAMES_EVENT, event->event_type));
	if (count_of(event))
		to_object(event->element.qp)->unacknowledged[event->event_type]++;
	return 0;
}

int own_ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return VERB_MINUS_ONE("ibv_get_async_event", get_async_event(context, event));
}

/* The counts are public, so acknowledging serves the system's objects too. */
static bool is_ours(const void *public)
{
	struct ibv_context *context = object_context(public);

	return !context || !device_is_system(context->device);
}

static const char *acknowledging_verb(const void *public, const struct event_count *count)
{
	return count == &to_object(public)->async_events ? "ibv_ack_async_event"
							 : "ibv_ack_cq_events";
}

/* Under the object's mutex, without which it could be destroyed meanwhile. */
static void report_excess(const void *public, const struct event_count *count, uint32_t before,
			  uint32_t after)
{
	uint32_t delivered = count->delivered;

	/* A program may read a kernel's descriptor itself. Then only the kernel has counted. */
	if (!delivered && !to_object(public)->context->device->software)
		return;
	if ((int32_t)(before - delivered) <= 0 && (int32_t)(after - delivered) > 0)
		anyverbs_log_unasked("%s: too many events of %s are acknowledged: %u, of %u that "
				     "were read; its destroy may not wait for one that is in use",
				     acknowledging_verb(public, count), object_name(public).text,
				     after, delivered);
}

/* @count is NULL for an object of the system's. */
static void acknowledge(const void *public, const struct event_count *count, pthread_mutex_t *mutex,
			pthread_cond_t *cond, uint32_t *acknowledged, unsigned int events)
{
	pthread_mutex_lock(mutex);
	if (count)
		report_excess(public, count, *acknowledged, *acknowledged + events);
	*acknowledged += events;
	pthread_cond_signal(cond);
	pthread_mutex_unlock(mutex);
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	acknowledge(cq, is_ours(cq) ? cq_completion_events(cq) : NULL, &cq->mutex, &cq->cond,
		    &cq->comp_events_completed, nevents);
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	enum kind subject = subject_of(event->event_type);
	struct ibv_srq *srq = event->element.srq;
	struct ibv_cq *cq = event->element.cq;
	struct ibv_qp *qp = event->element.qp;
	struct ibv_wq *wq = event->element.wq;
	struct event_count *count = NULL;

	if (subject != KIND_COUNT && is_ours(qp)) {
		count = count_of(event);
		to_object(qp)->unacknowledged[event->event_type]--;
	}
	if (subject == KIND_CQ)
		acknowledge(cq, count, &cq->mutex, &cq->cond, &cq->async_events_completed, 1);
	else if (subject == KIND_QP)
		acknowledge(qp, count, &qp->mutex, &qp->cond, &qp->events_completed, 1);
	else if (subject == KIND_SRQ)
		acknowledge(srq, count, &srq->mutex, &srq->cond, &srq->events_completed, 1);
	else if (event->event_type == IBV_EVENT_WQ_FATAL)
		acknowledge(wq, NULL, &wq->mutex, &wq->cond, &wq->events_completed, 1);
}

static void report_stuck(const void *public, const struct event_count *count, uint32_t missing)
{
	struct object *object = to_object(public);
	struct anyverbs_text names = { "" };

	if (count != &object->async_events)
		text_append(&names, ": completion events, from ibv_get_cq_event()");
	else
		for (size_t type = 0; type < ARRAY_SIZE(object->unacknowledged); type++)
			if ((int16_t)object->unacknowledged[type] > 0)
				text_append(&names, "%s %s", names.text[0] ? "," : ":",
					    anyverbs_name(ANYVERBS_NAMES_EVENT, type));
	anyverbs_log_unasked("destroying %s waits for %s(): %u of its events are unacknowledged%s",
			     object_name(public).text, acknowledging_verb(public, count), missing,
			     names.text);
}

void events_await(void *public, const struct event_count *count, pthread_mutex_t *mutex,
		  pthread_cond_t *cond, const uint32_t *acknowledged)
{
	struct context *context = to_object(public)->context;
	uint32_t due = count->delivered;
	struct timespec deadline;
	bool said = false;

	/* After a close the memory stays, and a child cannot answer for its parent's events. */
	if (context->closed || context_is_inherited(context))
		return;
	if (count->kernel_reported && (int32_t)(count->kernel_reported - due) > 0)
		due = count->kernel_reported;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += PATIENCE_SECONDS;
	pthread_mutex_lock(mutex);
	while ((int32_t)(due - *acknowledged) > 0) {
		if (said) {
			pthread_cond_wait(cond, mutex);
		} else if (pthread_cond_timedwait(cond, mutex, &deadline) == ETIMEDOUT) {
			report_stuck(public, count, due - *acknowledged);
			said = true;
		}
	}
	pthread_mutex_unlock(mutex);
}

void async_events_settle(void *public, pthread_mutex_t *mutex, pthread_cond_t *cond,
			 const uint32_t *acknowledged)
{
	struct object *object = to_object(public);

	async_events_drop(public);
	events_await(public, &object->async_events, mutex, cond, acknowledged);
}

void async_events_drop(void *public)
{
	struct object *object = to_object(public);

	if (object->context->device->software)
		event_queue_drop(&object->context->async, &object->async_events);
}
