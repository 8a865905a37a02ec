/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What libibverbs exports for the soft0 of this very release, whose peers may signal a completion
 * channel's eventfd in place of the event that their message is about to cause. A reader that finds
 * such a signal calls the provider's collect_events().
 */
#ifndef UTIL_CHANNEL_WAKE_H
#define UTIL_CHANNEL_WAKE_H

#include <stdbool.h>

#include <infiniband/verbs.h>

/* What a peer adds to the eventfd. Our own signals are counted below it. */
#define PEER_SIGNAL (UINT64_C(1) << 40)

/* A number that no other channel of this process has had, or 0 while it has unread events. */
uint32_t anyverbs_channel_serial(struct ibv_comp_channel *channel);
/* A peer has signalled it, or is about to. The provider raises an event on it next. */
void anyverbs_channel_signalled(struct ibv_comp_channel *channel);

/* fd_own(), fd_checked() and fd_close() for any process's channel, which has libibverbs's tag. */
int anyverbs_channel_fd_own(int fd);
int anyverbs_channel_fd_checked(int fd);
void anyverbs_channel_fd_close(int fd);

#endif
