/* SPDX-License-Identifier: BSD-2-Clause */
/* A software device's queue of events, behind a descriptor that acts as the kernel's would. */
#ifndef LIBIBVERBS_EVENT_QUEUE_H
#define LIBIBVERBS_EVENT_QUEUE_H

#include <stdatomic.h>

#include <infiniband/verbs.h>

#include "util/list.h"

/* Counts the forks between the first process and this one. */
extern unsigned int fork_generation;

/* How many of an object's events were handed out. Its destroy waits for the larger number. */
struct event_count {
	atomic_uint delivered;
	uint32_t kernel_reported;
};

struct event {
	struct list node;
	struct event_count *count; /* its object's, or NULL */
	unsigned int repeats;	   /* how many times it is queued */
	bool allocated;		   /* the queue frees it */
	struct ibv_async_event what;
};

struct event_queue {
	pthread_mutex_t lock;
	struct list events;
	int fd;		  /* an eventfd, readable while there are events */
	uint64_t signals; /* written to fd, and not known to have been read */
	unsigned int readers;
	unsigned int generation;
	bool ended;
	bool destroyed; /* its last reader closes fd */
};

int event_queue_init(struct event_queue *queue);

/*
 * Returns false if a thread still waits on it. That goes on waiting, as it would in the kernel, and
 * the queue's memory must stay.
 */
bool event_queue_destroy(struct event_queue *queue);

/* Never waits. @event may be on the queue already. */
void event_queue_push(struct event_queue *queue, struct event *event);

/* Waits as a read() of the descriptor would. */
int event_queue_pop(struct event_queue *queue, struct ibv_async_event *what);

/* Forgets the events that have @count. */
void event_queue_drop(struct event_queue *queue, const struct event_count *count);

/* From now on, an empty queue is readable and gives -EIO. */
void event_queue_end(struct event_queue *queue);

#endif
