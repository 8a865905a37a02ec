/* SPDX-License-Identifier: BSD-2-Clause */
/* Descriptors that a lane's service thread waits on. */
#ifndef SOFT_LANE_WATCH_H
#define SOFT_LANE_WATCH_H

#include <stdbool.h>
#include <stdint.h>

#include "util/list.h"

struct epoll_event;
struct lane;

struct watch {
	int fd; /* -1 while there is none */
	struct list deferred;
	/* The descriptor has just been found to be ours, but may not be readable. */
	void (*ready)(struct lane *lane, struct watch *watch);
};

struct watch_table {
	int epoll_fd;
	int capacity;
	struct watch **by_fd;
	struct list deferred;
};

/*
 * Takes over @fd with fd_own(), also on failure, so its number may change. Returns 0, or a negative
 * errno that is in errno too.
 */
int watch_start(struct lane *lane, struct watch *watch, int fd,
		void (*ready)(struct lane *, struct watch *));
/* Sets what epoll waits for, in place of EPOLLIN. */
void watch_set_events(struct lane *lane, const struct watch *watch, uint32_t events);
/* Hands the descriptor back as it was before fd_own(), or -1 if the program has closed it. */
int watch_detach(struct lane *lane, struct watch *watch);
void watch_close(struct lane *lane, struct watch *watch);
/* lane_need_all() for ready(): after false, that is called again with all lanes locked. */
bool watch_need_all(struct lane *lane, struct watch *watch);

void watches_dispatch(struct lane *lane, const struct epoll_event *events, int count);
void watches_run_deferred(struct lane *lane);

#endif
