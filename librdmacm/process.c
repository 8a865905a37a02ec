/* SPDX-License-Identifier: BSD-2-Clause */
/* What the whole process shares: the lock, forks, threads, and the reasons of failures. */
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "librdmacm/cm.h"
#include "librdmacm/loop.h"

unsigned int cm_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Thread_local int cancel_state;
static _Thread_local volatile bool locked_here;
static _Thread_local const char *current_verb = "librdmacm";
static _Thread_local struct {
	int error;
	char text[256];
} known_cause;

void cm_lock(void)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	locked_here = true;
	pthread_mutex_lock(&lock);
}

void cm_unlock(void)
{
	pthread_mutex_unlock(&lock);
	locked_here = false;
	pthread_setcancelstate(cancel_state, NULL);
}

bool cm_is_locked_here(void)
{
	return locked_here;
}

void cm_wait(void)
{
	pthread_cond_wait(&changed, &lock);
}

bool cm_wait_cancellable(const struct timespec *deadline)
{
	int late;

	pthread_setcancelstate(cancel_state, NULL);
	late = deadline ? pthread_cond_timedwait(&changed, &lock, deadline)
			: pthread_cond_wait(&changed, &lock);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	return !late;
}

void cm_wake_waiters(void)
{
	pthread_cond_broadcast(&changed);
}

static void start_child(void)
{
	const struct cm_backend *backend;

	cm_generation++;
	pthread_cond_init(&changed, NULL);
	for_each_backend(backend, CM_ALL_BACKENDS)
		if (backend->after_fork)
			backend->after_fork();
	loop_reset();
	cm_unlock();
}

static void add_fork_handlers(void)
{
	pthread_atfork(cm_lock, cm_unlock, start_child);
}

void cm_register_atfork(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, add_fork_handlers);
}

void cm_enter(const char *verb)
{
	current_verb = verb;
	known_cause.error = 0;
}

const char *cm_current_verb(void)
{
	return current_verb;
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
	bool known = error == known_cause.error && known_cause.text[0];
	struct anyverbs_text reason;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason.text, sizeof(reason.text), format, arguments);
	va_end(arguments);
	anyverbs_set_error(current_verb, error, "%s%s%s", reason.text, known ? "; " : "",
			   known ? known_cause.text : "");
	return -error;
}

int cm_set_cause(int error, const char *cause)
{
	known_cause.error = error;
	snprintf(known_cause.text, sizeof(known_cause.text), "%s", cause);
	return -error;
}

int cm_fail_action(int error, const char *action)
{
	if (error == -EACCES && known_cause.error != EACCES)
		return cm_fail(EACCES,
			       "cannot %s: permission denied; the kernel refuses a channel that "
			       "was created before the process changed its user or privileges",
			       action);
	if (error == -EBADF)
		return cm_fail(EBADF,
			       "cannot %s: the program has closed a descriptor of the library's",
			       action);
	if (error == -ENXIO)
		return cm_fail(ENXIO, "cannot %s: the id's device was removed", action);
	return cm_fail(-error, "cannot %s: %s", action, strerror(-error));
}

int cm_fail_verb(int error)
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
