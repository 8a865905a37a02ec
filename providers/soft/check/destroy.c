// SPDX-License-Identifier: BSD-2-Clause
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "providers/soft/check/destroy.h"
#include "providers/soft/check/findings.h"
#include "util/list.h"

/* The latest for an object that is still there. */
struct failure {
	struct list member;
	const struct ibv_context *context;
	const void *object;
	const struct backtrace *backtrace;
	pid_t pid; /* a child does not answer for its parent */
	char problem[];
};

static struct list failures = LIST_INIT(failures);
/* No other lock of ours is taken under it. */
static pthread_mutex_t failures_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_failures(void)
{
	pthread_mutex_lock(&failures_lock);
}

static void unlock_failures(void)
{
	pthread_mutex_unlock(&failures_lock);
}

/* Ahead of context.c, so that fork() takes this lock after that file's, as closing does. */
static __attribute__((constructor(102))) void watch_forks(void)
{
	pthread_atfork(lock_failures, unlock_failures, unlock_failures);
}

/* Moves to @taken those of @context and @object, either of which may be NULL for any. */
static void take(struct list *taken, const struct ibv_context *context, const void *object)
{
	for (struct list *at = failures.next, *next; at != &failures; at = next) {
		const struct failure *failure = container_of(at, struct failure, member);

		next = at->next;
		if ((context && failure->context != context) ||
		    (object && failure->object != object))
			continue;
		list_remove(at);
		list_append(taken, at);
	}
}

/* Frees them. They are findings if @end, which names what the program did next, is not NULL. */
static void settle(struct list *taken, const char *end)
{
	for (struct list *at = taken->next, *next; at != taken; at = next) {
		struct failure *failure = container_of(at, struct failure, member);
		struct finding finding = { .rule = RULE_DESTROY_IGNORED,
					   .stacks = { { "failed", failure->backtrace } } };

		next = at->next;
		if (end && failure->pid == getpid())
			finding_raise(&finding, "%s; it was still there at %s", failure->problem,
				      end);
		free(failure);
	}
}

void destroy_note(struct ibv_context *context, const void *object, const char *problem)
{
	size_t size = problem ? strlen(problem) + 1 : 0;
	struct failure *failure = problem ? malloc(sizeof(*failure) + size) : NULL;
	struct list earlier = LIST_INIT(earlier);

	if (failure) {
		*failure = (struct failure){ .context = context,
					     .object = object,
					     .backtrace = backtrace_save(),
					     .pid = getpid() };
		memcpy(failure->problem, problem, size);
	}
	lock_failures();
	take(&earlier, context, object);
	if (failure)
		list_append(&failures, &failure->member);
	unlock_failures();
	settle(&earlier, NULL);
}

void destroy_judge(const struct ibv_context *context)
{
	struct list left = LIST_INIT(left);

	lock_failures();
	take(&left, context, NULL);
	unlock_failures();
	settle(&left, "ibv_close_device");
}

/* Just before the summary in findings.c. exit() may have interrupted the lock's holder. */
static __attribute__((destructor(102))) void destroy_exit(void)
{
	struct list left = LIST_INIT(left);

	if (pthread_mutex_trylock(&failures_lock))
		return;
	take(&left, NULL, NULL);
	unlock_failures();
	settle(&left, "exit");
}
