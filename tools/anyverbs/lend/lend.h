/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * anyverbs lend. One process accepts borrowers and answers what takes no waiting. For the rest it
 * forks a worker, so that a command which blocks in the kernel holds up no other borrower.
 */
#ifndef TOOLS_ANYVERBS_LEND_H
#define TOOLS_ANYVERBS_LEND_H

#include <signal.h>
#include <sys/epoll.h>

#include "util/lend_protocol.h"

/* reply.c */

/* Sends a refusal with its reason, or an answer of @size bytes that @fd, unless -1, goes with. */
void lend_refuse(int connection, int error, const char *format, ...) PRINTF(3, 4);
void lend_answer(int connection, const void *answer, size_t size, int fd);

/* poller.c */

/* Begins an empty set, as a new worker must. @operation is epoll_ctl()'s. These exit on failure. */
void poller_reset(void);
void poller_watch(int operation, int fd, uint32_t events, void *subject);
void *poller_wait(void);
/* Makes SIGALRM do nothing but interrupt a wait. @flags are sigaction()'s. */
void alarm_catch(int flags);

/* access.c */

/* Takes one word of --allow, or exits. */
void access_allow(const char *name);
bool access_is_widened(void);
bool access_permits(int connection, const struct ucred *peer);

/* server.c */

/* The caller has blocked @signals. Returns after any of them but SIGCHLD. */
void server_run(int listener, const sigset_t *signals);

/* devices.c */

/* Takes one word of --device. Without any, every device is lent. */
void devices_choose(const char *name);
bool devices_are_chosen(void);
bool device_is_lent(const char *name);
/* The lent ones as they are now, until the next call; or NULL with anyverbs_last_error() set. */
const struct lend_list *devices_list(void);
/* Exits if a chosen device is absent. */
void devices_check(void);
void devices_announce(void);

void answer_list(int connection);
void answer_open(int connection, const struct lend_request *request);
void answer_resolve_l2(int connection, const struct lend_request *request);

/* sysfs.c */

void answer_read(int connection, const struct lend_request *request);

/* cm_session.c */

/* Returns when the borrower has gone. @lender is a descriptor that hangs up when the lender has. */
void cm_session_run(int connection, int lender);

#endif
