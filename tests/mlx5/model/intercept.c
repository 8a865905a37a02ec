// SPDX-License-Identifier: BSD-2-Clause
/* The libc calls through which a verbs library reaches the kernel, diverted to the model. */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model.h"

#define EXPORT __attribute__((visibility("default")))
#define ALIAS(name) __attribute__((alias(#name)))

/* libc's own @name. */
#define REAL(name)                                                          \
	({                                                                  \
		static void *cached;                                        \
		void *found = __atomic_load_n(&cached, __ATOMIC_RELAXED);   \
		if (!found) {                                               \
			found = dlsym(RTLD_NEXT, #name);                    \
			__atomic_store_n(&cached, found, __ATOMIC_RELAXED); \
		}                                                           \
		(__typeof__(name) *)found;                                  \
	})

#define MAX_DESCRIPTORS 65536
#define MAX_PAGES 65536
#define NODE_PREFIX "/dev/infiniband/uverbs"
#define STAND_IN "/dev/null"

pthread_mutex_t model_lock = PTHREAD_MUTEX_INITIALIZER;

/* Read without the lock, so that a call on any other descriptor never waits for the model. */
static struct context *_Atomic open_contexts[MAX_DESCRIPTORS];
static struct event_queue *_Atomic open_channels[MAX_DESCRIPTORS];
/* Likewise. A sanitizer unmaps memory of its own even while the model holds the lock. */
static void *_Atomic mapped_pages[MAX_PAGES];
static _Atomic unsigned int page_slots_used;

static void lock(void)
{
	pthread_mutex_lock(&model_lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&model_lock);
}

static void unlock_in_child(void)
{
	engine_forked();
	unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock, unlock, unlock_in_child);
}

static int fail(int error)
{
	errno = error;
	return -1;
}

static bool in_range(int fd)
{
	return fd >= 0 && fd < MAX_DESCRIPTORS;
}

static struct context *context_of(int fd)
{
	return in_range(fd) ? open_contexts[fd] : NULL;
}

struct event_queue *descriptor_channel(int fd)
{
	return in_range(fd) ? open_channels[fd] : NULL;
}

int descriptor_track_channel(int fd, struct event_queue *queue)
{
	if (!in_range(fd))
		return -EMFILE;
	open_channels[fd] = queue;
	return 0;
}

void close_untracked(int fd)
{
	REAL(close)(fd);
}

static const struct device *device_at(const char *path)
{
	const size_t length = sizeof(NODE_PREFIX) - 1;

	if (strncmp(path, NODE_PREFIX, length) != 0 || path[length] < '0' ||
	    path[length] >= '0' + DEVICE_COUNT || path[length + 1])
		return NULL;
	return &devices[path[length] - '0'];
}

static const char *divert(const char *path)
{
	return device_at(path) ? STAND_IN : path;
}

/* Without netlink a library reads sysfs, and SYSFS_PATH names the model's tree. */
EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return fail(EPROTONOSUPPORT);
	return REAL(socket)(domain, type, protocol);
}

EXPORT int stat(const char *path, struct stat *status)
{
	return REAL(stat)(divert(path), status);
}

EXPORT int stat64(const char *path, struct stat64 *status)
{
	return REAL(stat64)(divert(path), status);
}

EXPORT int access(const char *path, int mode)
{
	return REAL(access)(divert(path), mode);
}

EXPORT int open(const char *path, int flags, ...)
{
	const struct device *device = device_at(path);
	struct context *context;
	va_list arguments;
	mode_t mode = 0;
	int fd;

	va_start(arguments, flags);
	if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(arguments, mode_t);
	va_end(arguments);

	fd = REAL(open)(divert(path), flags, mode);
	if (fd < 0 || !device)
		return fd;

	lock();
	context = in_range(fd) ? context_open(device) : NULL;
	unlock();
	if (!context) {
		close_untracked(fd);
		return fail(ENOMEM);
	}
	open_contexts[fd] = context;
	return fd;
}

EXPORT int open64(const char *path, int flags, ...) ALIAS(open);

/* What a fortified caller uses when its flags are not a constant. */
EXPORT int __open_2(const char *path, int flags);
EXPORT int __open_2(const char *path, int flags)
{
	return open(path, flags, 0);
}

EXPORT int close(int fd)
{
	struct event_queue *channel = descriptor_channel(fd);
	struct context *context = context_of(fd);

	if (context || channel) {
		lock();
		open_contexts[fd] = NULL;
		open_channels[fd] = NULL;
		if (context)
			context_close(context);
		else
			event_queue_put(channel);
		unlock();
	}
	return REAL(close)(fd);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
	struct context *context = context_of(fd);
	int saved = errno;
	int status;

	if (!context)
		return REAL(write)(fd, buffer, length);

	lock();
	status = command_run(context, buffer, length);
	unlock();
	errno = saved;
	return status ? fail(-status) : (ssize_t)length;
}

/* The model has no ioctl interface, which sends a library to write() for everything. */
EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	return context_of(fd) ? fail(ENOTTY) : REAL(ioctl)(fd, request, argument);
}

/* With NULL, finds a free slot. Returns page_slots_used if there is none. */
static unsigned int find_page(const void *address)
{
	unsigned int slot = 0;

	while (slot < page_slots_used && mapped_pages[slot] != address)
		slot++;
	return slot;
}

static void remember_page(void *address)
{
	unsigned int slot = find_page(NULL);

	if (slot == MAX_PAGES)
		errx(1, "mlx5 model: too many mapped pages");
	mapped_pages[slot] = address;
	if (slot == page_slots_used)
		page_slots_used++;
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	struct context *context = context_of(fd);
	void *mapping = MAP_FAILED;
	unsigned int page;
	int status;

	if (!context)
		return REAL(mmap)(address, length, protection, flags, fd, offset);

	lock();
	status = flags & MAP_SHARED ? context_check_map(context, length, protection, offset, &page)
				    : -EINVAL;
	if (status)
		errno = -status;
	else
		mapping = REAL(mmap)(address, length, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (mapping != MAP_FAILED) {
		context->pages[page] = memset(mapping, UAR_UNTOUCHED, length);
		remember_page(mapping);
		engine_now();
	}
	unlock();
	return mapping;
}

EXPORT void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
{
	return mmap(address, length, protection, flags, fd, offset);
}

EXPORT int munmap(void *address, size_t length)
{
	unsigned int slot = find_page(address);
	struct context *context;

	if (address && slot < page_slots_used && mapped_pages[slot] == address) {
		lock();
		mapped_pages[slot] = NULL;
		list_for_each(context, &contexts, link)
			for (size_t page = 0; page < ARRAY_SIZE(context->pages); page++)
				if (context->pages[page] == address)
					context->pages[page] = NULL;
		unlock();
	}
	return REAL(munmap)(address, length);
}

static int (*_Atomic provider_req_notify_cq)(struct ibv_cq *cq, int solicited_only);

static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	int error = provider_req_notify_cq(ibv, solicited_only);
	struct cq *cq;

	lock();
	cq = object_find(context_of(ibv->context->cmd_fd), KIND_CQ, ibv->handle);
	if (cq && !cq->object.context->unplugged)
		cq_take_arm_request(cq);
	unlock();
	return error;
}

/*
 * A card sees every store to a doorbell, where a thread would miss the first of two requests to
 * arm a CQ. So the model looks at what the provider wrote as soon as it returns.
 */
EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	__typeof__(ibv_open_device) *real = dlvsym(RTLD_NEXT, "ibv_open_device", "IBVERBS_1.1");
	struct ibv_context *context = real(device);

	if (context && context_of(context->cmd_fd) && !engine_is_stepped()) {
		provider_req_notify_cq = context->ops.req_notify_cq;
		context->ops.req_notify_cq = req_notify_cq;
	}
	return context;
}

unsigned int mlx5_model_resources(void)
{
	unsigned int count = 0;
	struct object *object;

	lock();
	for (unsigned int slot = 0; slot < page_slots_used; slot++)
		count += !!mapped_pages[slot];
	for (int kind = 0; kind < KIND_COUNT; kind++)
		list_for_each(object, &objects[kind], link)
			count++;
	unlock();
	return count;
}
