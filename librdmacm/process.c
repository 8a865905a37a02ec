/* SPDX-License-Identifier: BSD-2-Clause */
/* What the whole process shares: the lock, forks, threads, and the reasons of failures. */
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <time.h>

#include "librdmacm/cm.h"

#define PATIENCE_SECONDS 1

unsigned int cm_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;
static _Thread_local int cancel_state;
static _Thread_local const char *current_verb = "librdmacm";

void cm_lock(void)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
}

void cm_unlock(void)
{
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
}

void cm_tally_await(const struct cm_tally *tally, const char *what, const void *object)
{
	struct timespec deadline;
	int late = 0;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += PATIENCE_SECONDS;
	while (tally->unacknowledged && !late)
		late = pthread_cond_timedwait(&acknowledged, &lock, &deadline);
	if (tally->unacknowledged)
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "%s: waiting for rdma_ack_cm_event(): %s %p has %u unacknowledged",
			     current_verb, what, object, tally->unacknowledged);
	while (tally->unacknowledged)
		pthread_cond_wait(&acknowledged, &lock);
}

void cm_tally_close(struct cm_tally *tally, const char *what, const void *object)
{
	tally->closing = true;
	cm_tally_await(tally, what, object);
}

void cm_tally_acknowledge(struct cm_tally *tally)
{
	if (!--tally->unacknowledged)
		pthread_cond_broadcast(&acknowledged);
}

static void start_child(void)
{
	cm_generation++;
	pthread_cond_init(&acknowledged, NULL);
	soft_forget();
	cm_unlock();
}

static void add_fork_handlers(void)
{
	pthread_atfork(cm_lock, cm_unlock, start_child);
}

void cm_watch_forks(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, add_fork_handlers);
}

int cm_start_thread(void *(*run)(void *), void *argument)
{
	sigset_t all, before;
	pthread_t thread;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!error)
		pthread_detach(thread);
	return -error;
}

void cm_enter(const char *verb)
{
	current_verb = verb;
}

int cm_enter_id(const char *verb, struct rdma_cm_id *id)
{
	cm_enter(verb);
	if (!id)
		return cm_fail(EINVAL, "the id is NULL");
	if (to_id(id)->generation != cm_generation)
		return cm_fail(EACCES, "this id belongs to the parent process; create a channel "
				       "and ids again after fork()");
	return 0;
}

int cm_fail(int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	anyverbs_set_errorv(current_verb, error, format, arguments);
	va_end(arguments);
	return -1;
}

int cm_refused(int error, const char *action)
{
	if (error == -EACCES)
		return cm_fail(EACCES,
			       "cannot %s: permission denied; the kernel refuses a channel that "
			       "was created before the process changed its user or privileges",
			       action);
	if (error == -ENXIO)
		return cm_fail(ENXIO, "cannot %s: the id's device was removed", action);
	return cm_fail(-error, "cannot %s: %s", action, strerror(-error));
}

int cm_verb_failed(int error)
{
	return cm_fail(error, "%s", anyverbs_last_error());
}

/*
 * rpoll() is poll() for a mix of rsockets and ordinary descriptors, and this library makes no
 * rsockets. It is here because rping, ucmatose, udaddy and mckey do not load without it.
 */
int rpoll(struct pollfd *fds, nfds_t nfds, int timeout);
int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	return poll(fds, nfds, timeout);
}
