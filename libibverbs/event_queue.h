/* SPDX-License-Identifier: BSD-2-Clause */
/* A software device's queue of events, behind a descriptor that acts as the kernel's would. */
#ifndef LIBIBVERBS_EVENT_QUEUE_H
#define LIBIBVERBS_EVENT_QUEUE_H

#include <stdatomic.h>

#include <infiniband/provider.h>

#include "util/list.h"

/* Counts the forks between the first process and this one. */
extern unsigned int fork_generation;

struct event_count {
	/* How many of an object's events were given out. Destroy waits for the larger number. */
	atomic_uint delivered;
	uint32_t kernel_reported;
	struct list queued; /* its unread ones, under their queue's lock */
};

struct event {
	struct list node;
	struct list sibling;	   /* in count->queued */
	struct event_count *count; /* its object's, or NULL */
	unsigned int repeats;	   /* how many times it is queued */
	bool allocated;		   /* the queue frees it */
	struct ibv_async_event what;
	/* See event_queue_add_source(). */
	const struct anyverbs_ops *ops;
	struct list source;
};

struct event_queue {
	pthread_mutex_t lock;
	struct list events;
	int fd;		  /* an eventfd, readable while there are events */
	uint64_t signals; /* written to fd, and not known to have been read */
	unsigned int readers;
	/* Peers' signals that the provider reported, less those read: see util/channel_wake.h. */
	int promised;
	int promised_with_next; /* until that push, a reader of one must still collect */
	struct list sources;	/* events with ops; the last that was taken comes first */
	struct event *calling;	/* a reader is in one of its ops, and needs no signal */
	int raised;		/* for that reader */
	pthread_cond_t call_ended;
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

/* From now on, a reader may call spin_for_event() and collect_events() for this event's CQ. */
void event_queue_add_source(struct event_queue *queue, struct event *event,
			    const struct anyverbs_ops *ops);
/* Returns once no reader is in such a call. */
void event_queue_remove_source(struct event_queue *queue, struct event *event);

/* A peer's signal has come or will, for an event that is about to be pushed. */
void event_queue_promise(struct event_queue *queue);
bool event_queue_is_empty(struct event_queue *queue);

/* Forgets the events that have @count. */
void event_queue_drop(struct event_queue *queue, struct event_count *count);

/* From now on, an empty queue is readable and gives -EIO. */
void event_queue_end(struct event_queue *queue);

#endif
