// SPDX-License-Identifier: BSD-2-Clause
/* A node's life: opening, closing, fork and exit, and what all its objects share. */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "providers/soft/control/control.h"
#include "providers/soft/control/faults.h"
#include "providers/soft/local/local.h"

static struct list nodes = LIST_INIT(nodes);
static pthread_mutex_t nodes_lock = PTHREAD_MUTEX_INITIALIZER;

static const struct {
	const char *field;
	uint32_t limit;
} quotas[QUOTAS] = {
	[QUOTA_PD] = { "max_pd", 65536 },
	[QUOTA_KEY] = { "max_mr, with windows,", MAX_KEYS / 2 },
	[QUOTA_CQ] = { "max_cq", 32768 },
	[QUOTA_QP] = { "max_qp", MAX_QPS },
	[QUOTA_SRQ] = { "max_srq", MAX_QPS },
	[QUOTA_AH] = { "max_ah", 65536 },
};

uint32_t quota_limit(enum quota quota)
{
	return quotas[quota].limit;
}

int node_check_owner(const struct node *node)
{
	if (!node->inherited)
		return 0;
	return anyverbs_fail(EPERM, INHERITED_REASON);
}

int quota_take(struct node *node, enum quota quota)
{
	if (node->inherited)
		return node_check_owner(node);
	if (node->counts[quota] == quotas[quota].limit)
		return anyverbs_fail(ENOMEM, "%s is %u, and the context has that many",
				     quotas[quota].field, quotas[quota].limit);
	if (node->faults && faults_count_allocation(node))
		return -ENOMEM;
	node->counts[quota]++;
	return 0;
}

int fail_system(const char *what)
{
	return anyverbs_fail(errno, "soft0 cannot %s: %m", what);
}

struct seat *node_enter(struct node *node)
{
	struct seat *seat = biased_lock(&node->lock);

	/* A thread that was cancelled in a system call would never release the lock. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &node->cancel_state);
	local_progress(node);
	return seat;
}

void node_leave(struct node *node, struct seat *seat)
{
	int cancel_state = node->cancel_state;

	biased_unlock(&node->lock, seat);
	pthread_setcancelstate(cancel_state, NULL);
}

uint64_t node_random(struct node *node)
{
	if (!node->random_left) {
		/* Where a sandbox has no getrandom(), values still differ. */
		if (getrandom(node->random, sizeof(node->random), GRND_NONBLOCK) < 0)
			for (size_t i = 0; i < ARRAY_SIZE(node->random); i++)
				node->random[i] = (clock_now() + i) * 0x9e3779b97f4a7c15 >> 16;
		node->random_left = ARRAY_SIZE(node->random);
	}
	return node->random[--node->random_left];
}

void raise_event(struct node *node, struct ibv_async_event event)
{
	/* The descriptor is the parent's too. */
	if (!node->inherited)
		anyverbs_raise_async_event(&node->base.ibv, &event);
}

static void *map_unforked(int fd, size_t size, int protection)
{
	void *memory = mmap(NULL, size, protection, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTFORK);
	return memory;
}

int open_uncancelled(const char *path, int flags)
{
	int cancel_state, fd;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	fd = open(path, flags);
	pthread_setcancelstate(cancel_state, NULL);
	return fd;
}

void close_uncancelled(int fd)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	close(fd);
	pthread_setcancelstate(cancel_state, NULL);
}

int shared_file(const char *name, size_t size)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), saved;

	if (fd < 0 || (!ftruncate(fd, size) &&
		       !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
		return fd;
	saved = errno;
	close(fd);
	errno = saved;
	return -1;
}

void *shared_create(const char *name, size_t size, int *fd)
{
	void *memory;

	*fd = shared_file(name, size);
	memory = *fd < 0 ? NULL : map_unforked(*fd, size, PROT_READ | PROT_WRITE);
	if (!memory && *fd >= 0) {
		close(*fd);
		*fd = -1;
		errno = ENOMEM;
	}
	return memory;
}

void *shared_map(int fd, size_t size, int protection)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs filesystem;
	struct stat status;

	/* Any other file could turn a load into SIGBUS. */
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    (uint64_t)status.st_size < size || fstatfs(fd, &filesystem) ||
	    filesystem.f_type != TMPFS_MAGIC)
		return NULL;
	return map_unforked(fd, size, protection);
}

/* Closes every descriptor. What remains is safe to use, and reaches nobody. */
static void cut_off(struct node *node)
{
	struct extension *extension;

	while ((extension = list_first(&node->extensions, struct extension, member))) {
		list_remove(&extension->member);
		extension->close(node, extension);
	}
	if (node->local)
		local_close(node);
	watch_close(node, &node->port.changes);
	service_release(node);
	if (node->directory_fd >= 0)
		close(node->directory_fd);
	if (node->bounce_fd >= 0)
		close(node->bounce_fd);
	node->directory_fd = node->bounce_fd = -1;
}

static void release(struct node *node)
{
	cut_off(node);
	if (node->directory)
		munmap(node->directory, sizeof(*node->directory));
	free(node->service.watches);
	free(node->keys.owners);
	free(node->local);
	free(node->qps);
}

static void before_fork(void)
{
	struct node *node;

	pthread_mutex_lock(&nodes_lock);
	list_for_each(node, &nodes, member)
		biased_borrow(&node->lock);
}

static void after_fork_in_parent(void)
{
	struct node *node;

	list_for_each(node, &nodes, member)
		biased_return(&node->lock);
	pthread_mutex_unlock(&nodes_lock);
}

/* A child that kept our sockets would hide the parent's death. It may still destroy its copies. */
static void after_fork_in_child(void)
{
	struct node *node;
	struct qp *qp;

	list_for_each(node, &nodes, member) {
		pthread_mutex_unlock(&node->lock.mutex);
		biased_init(&node->lock);
		node->inherited = true;
		cut_off(node);
		(void)mmap(node->directory, sizeof(*node->directory), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
		list_for_each(qp, &node->all_qps, member) {
			timer_stop(&qp->timer);
			qp->state = IBV_QPS_ERR;
		}
	}
	pthread_mutex_unlock(&nodes_lock);
}

static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Peers fail QPs whose other end was killed. A program that merely exits is not. */
static __attribute__((destructor)) void say_goodbye(void)
{
	struct node *node;

	if (pthread_mutex_trylock(&nodes_lock))
		return;
	list_for_each(node, &nodes, member) {
		struct timespec limit;

		/* exit() may come from a signal handler, with the lock held by this very thread. */
		clock_gettime(CLOCK_REALTIME, &limit);
		limit.tv_sec++;
		if (pthread_mutex_timedlock(&node->lock.mutex, &limit))
			continue;
		local_say_goodbye(node);
		pthread_mutex_unlock(&node->lock.mutex);
	}
	pthread_mutex_unlock(&nodes_lock);
}

static int read_switch(const char *name, bool *value)
{
	const char *text = secure_getenv(name);

	if (!text || !*text)
		return 0;
	if (strcasecmp(text, "on") != 0 && strcasecmp(text, "off") != 0)
		return anyverbs_fail(EINVAL, "%s is \"%.40s\", but must be on or off", name, text);
	*value = !strcasecmp(text, "on");
	return 0;
}

static int make_tables(struct node *node)
{
	node->qps = calloc(MAX_QPS, sizeof(*node->qps));
	if (!node->qps)
		return anyverbs_fail(ENOMEM, "no memory for the table of QPs");
	node->directory =
		shared_create("anyverbs-directory", sizeof(*node->directory), &node->directory_fd);
	if (!node->directory)
		return fail_system("make shared memory");
	node->directory->address = (uintptr_t)node->directory;
	node->directory->cookie = node_random(node);
	/* A context that follows another with the same number has other QP numbers. */
	node->next_qp_index = node_random(node) % MAX_QPS;
	return 0;
}

int node_open(struct ibv_context *context)
{
	struct node *node = to_node(context);
	int error;

	node->base.max_inline_data = MAX_INLINE;
	node->pid = getpid();
	node->allow_direct = true;
	node->directory_fd = node->bounce_fd = node->port.changes.fd = -1;
	biased_init(&node->lock);
	list_init(&node->busy_peers);
	list_init(&node->all_qps);
	list_init(&node->files);
	list_init(&node->groups);
	list_init(&node->extensions);

	/* No fork may come between a descriptor's birth and the node's entry in the list. */
	pthread_mutex_lock(&nodes_lock);
	error = service_init(node) ?: read_switch("ANYVERBS_SOFT_DIRECT", &node->allow_direct);
	node->self_copy_denied = !node->allow_direct;
	error = error ?: make_tables(node) ?: port_open(node) ?: local_open(node);
	error = error ?: control_open(node) ?: faults_open(node) ?: service_start(node);
	if (error)
		release(node);
	else
		list_append(&nodes, &node->member);
	pthread_mutex_unlock(&nodes_lock);
	return error;
}

void node_close(struct ibv_context *context)
{
	struct node *node = to_node(context);

	service_stop(node);
	pthread_mutex_lock(&nodes_lock);
	list_remove(&node->member);
	local_say_goodbye(node);
	release(node);
	pthread_mutex_unlock(&nodes_lock);
}
