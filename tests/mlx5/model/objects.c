// SPDX-License-Identifier: BSD-2-Clause
/* What all of the kernel's objects have in common: names, events and pinned memory. */
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

#define PIPE_BYTES 65536

struct list objects[KIND_COUNT] = {
	LIST_INIT(objects[0]), LIST_INIT(objects[1]), LIST_INIT(objects[2]),
	LIST_INIT(objects[3]), LIST_INIT(objects[4]), LIST_INIT(objects[5]),
};

static struct object *slots[KIND_COUNT][MAX_OBJECTS];
static uint32_t next_slot[KIND_COUNT];

/* Handles and numbers differ for every kind, and numbers fill 24 bits, so that a mix-up shows. */
static uint32_t first_handle(enum kind kind)
{
	return kind * MAX_OBJECTS;
}

static uint32_t first_number(enum kind kind)
{
	return 0x810203 + (kind << 20);
}

void *object_create(struct context *context, enum kind kind, size_t size)
{
	for (int tries = 0; tries < MAX_OBJECTS; tries++) {
		uint32_t slot = next_slot[kind]++ % MAX_OBJECTS;
		struct object *object;

		if (slots[kind][slot])
			continue;
		object = calloc(1, size);
		if (!object)
			break;
		object->kind = kind;
		object->context = context;
		object->handle = first_handle(kind) + slot;
		object->number = first_number(kind) + slot;
		list_append(&objects[kind], &object->link);
		slots[kind][slot] = object;
		return object;
	}
	return NULL;
}

static struct object *in_slot(enum kind kind, uint32_t slot)
{
	return slot < MAX_OBJECTS ? slots[kind][slot] : NULL;
}

void *object_find(struct context *context, enum kind kind, uint32_t handle)
{
	struct object *object = in_slot(kind, handle - first_handle(kind));

	return object && object->context == context ? object : NULL;
}

void *object_by_number(const struct device *device, enum kind kind, uint32_t number)
{
	struct object *object = in_slot(kind, number - first_number(kind));

	return object && object->context->device == device ? object : NULL;
}

uint32_t object_destroy(struct object *object)
{
	uint32_t read = object->async_events;

	if (read)
		read -= event_queue_drop(object->context->async, object->user_handle,
					 sizeof(struct ib_uverbs_async_event_desc));
	slots[object->kind][object->handle - first_handle(object->kind)] = NULL;
	list_remove(&object->link);
	free(object);
	return read;
}

void object_raise(struct object *object, enum ibv_event_type type)
{
	struct ib_uverbs_async_event_desc event = { .element = object->user_handle,
						    .event_type = type };

	object->async_events++;
	event_queue_push(object->context->async, &event, sizeof(event));
}

struct event_queue *event_queue_create(int *program_end)
{
	struct event_queue *queue = malloc(sizeof(*queue));
	char path[32];
	int ends[2];

	if (!queue || pipe2(ends, O_CLOEXEC)) {
		free(queue);
		return NULL;
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", ends[0]);
	queue->drain_end = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	queue->write_end = ends[1];
	queue->references = 1;
	if (queue->drain_end < 0 || fcntl(ends[1], F_SETFL, O_NONBLOCK)) {
		close_untracked(ends[0]);
		event_queue_put(queue);
		return NULL;
	}
	*program_end = ends[0];
	return queue;
}

void event_queue_put(struct event_queue *queue)
{
	if (--queue->references)
		return;
	close_untracked(queue->write_end);
	close_untracked(queue->drain_end);
	free(queue);
}

void event_queue_push(struct event_queue *queue, const void *event, size_t size)
{
	if (write(queue->write_end, event, size) != (ssize_t)size)
		err(1, "mlx5 model: too many unread events");
}

/* Both kinds of event begin with the user handle. */
uint32_t event_queue_drop(struct event_queue *queue, uint64_t user_handle, size_t size)
{
	static uint8_t unread[PIPE_BYTES];
	ssize_t length = read(queue->drain_end, unread, sizeof(unread));
	uint32_t dropped = 0;

	for (ssize_t at = 0; at < length; at += size) {
		if (memcmp(unread + at, &user_handle, sizeof(user_handle)) != 0)
			event_queue_push(queue, unread + at, size);
		else
			dropped++;
	}
	return dropped;
}

/* Faults the range in, and so fails where the kernel's pinning would. */
int pin(const struct context *context, uint64_t address, uint64_t length, bool writable)
{
	uint64_t page = getpagesize();
	uint64_t first = address & ~(page - 1);

	if (context->quirks & MLX5_MODEL_CC_DMA_BOUNCE)
		return -EOPNOTSUPP;
	if (!length || address + length < address || address + length + page < address)
		return -EINVAL;
	if (madvise(user_pointer(first), address + length - first,
		    writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return -EFAULT;
	return 0;
}

/*
 * The card takes a ring's offset within its page in 64ths of the page, and reads a doorbell
 * record as one aligned unit. Only a QP with no queues at all has a @length of zero.
 */
int pin_queue(const struct context *context, uint64_t ring, uint64_t length, uint64_t dbrec)
{
	int status = length ? pin(context, ring, length, true) : 0;

	if (status)
		return status;
	if (ring % 64 || dbrec % 8)
		return -EINVAL;
	return pin(context, dbrec, 8, true);
}

unsigned int mlx5_model_dbrec_pages(void)
{
	static uint64_t pages[KIND_COUNT * MAX_OBJECTS];
	unsigned int count = 0;
	struct object *object;

	pthread_mutex_lock(&model_lock);
	for (int kind = 0; kind < KIND_COUNT; kind++)
		list_for_each(object, &objects[kind], link) {
			unsigned int first = 0;

			pages[count] = object->db_addr / getpagesize();
			while (pages[first] != pages[count])
				first++;
			count += object->db_addr && first == count;
		}
	pthread_mutex_unlock(&model_lock);
	return count;
}
