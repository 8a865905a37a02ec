// SPDX-License-Identifier: BSD-2-Clause
/*
 * A userfaultfd tells of each munmap(), mremap() and MADV_DONTNEED in the ranges that it has. They
 * are registered for write protection, which is never applied, so no access ever faults.
 *
 * The thread that unmaps waits until the event is read, and may hold any lock, malloc()'s too. So
 * the reader is a thread of its own, and nothing that holds the lock here allocates or frees.
 */
#include <dirent.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <infiniband/anyverbs.h>

#include "providers/soft/check/marks.h"
#include "providers/soft/os/clock.h"
#include "providers/soft/os/memcheck.h"
#include "util/descriptor.h"
#include "util/last_thread.h"
#include "util/thread.h"

/* Each may split a mapping in three, and a process has 65,530. */
#define MAX_WATCHES 8192
/* poll() keeps the file alive, and munmap() waiting, even if the program has closed it. */
#define POLL_MILLISECONDS 1000
/* Our event may be queued behind one for the program's userfaultfd, whose reader waits for us. */
#define LONGEST_WAIT_FOR_EVENTS SECOND
/* Looking for that takes a call for each descriptor. */
#define WATCHES_PER_LOOK 64

/* Of Linux 5.7, 5.11 and 6.7. The last lets mappings of any kind be registered. */
struct write_protect {
	struct uffdio_range range;
	uint64_t mode;
};

#define WRITE_PROTECT _IOWR(UFFDIO, 6, struct write_protect)
#define USER_MODE_ONLY 1
#define FEATURE_WP_ASYNC (1 << 15)

/* Under the exclusion of mappings_open(). */
static unsigned int users;
static bool has_thread;
static pthread_t thread;
static sem_t started;
static atomic_int stop_fd = -1;
static unsigned int generation = 1; /* a child has none of its parent's watches */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list watches = LIST_INIT(watches);
static unsigned int watch_count;
static int events_fd = -1;
static atomic_bool may_mark;
static atomic_bool program_has_userfaultfd;
/* munmap() returns as soon as its event is read, which is before the gap is noted. */
static atomic_bool reading;

static struct page_range pages_of(const void *address, size_t length)
{
	uintptr_t page = sysconf(_SC_PAGESIZE);

	return (struct page_range){ (uintptr_t)address & ~(page - 1),
				    align_up((uintptr_t)address + length, page) };
}

static struct uffdio_range kernel_range(struct page_range range)
{
	return (struct uffdio_range){ range.start, range.end - range.start };
}

/* The part of @range that is in @watch, in pages from the start of that. */
static struct page_range page_numbers(const struct mapping_watch *watch, struct page_range range)
{
	uintptr_t page = sysconf(_SC_PAGESIZE), first = watch->range.start;

	return (struct page_range){ (max(range.start, first) - first) / page,
				    (max(min(range.end, watch->range.end), first) - first) / page };
}

static void add_gap(struct mapping_watch *watch, struct page_range gap)
{
	struct page_range numbers = page_numbers(watch, gap);

	for (uintptr_t i = numbers.start; i < numbers.end; i++)
		watch->gaps[i / CHAR_BIT] |= 1 << i % CHAR_BIT;
	watch->has_gaps = true;
}

static bool has_gap_in(const struct mapping_watch *watch, struct page_range range)
{
	struct page_range numbers = page_numbers(watch, range);

	for (uintptr_t i = numbers.start; i < numbers.end; i++)
		if (watch->gaps[i / CHAR_BIT] >> i % CHAR_BIT & 1)
			return true;
	return false;
}

static struct page_range gap_of(const struct uffd_msg *event)
{
	if (event->event != UFFD_EVENT_REMAP)
		return (struct page_range){ event->arg.remove.start, event->arg.remove.end };
	return (struct page_range){ event->arg.remap.from,
				    event->arg.remap.from + event->arg.remap.len };
}

/* Returns false if the program has closed the descriptor. */
static bool read_event(int fd)
{
	struct mapping_watch *watch;
	struct uffd_msg event;
	long size;

	pthread_mutex_lock(&lock);
	reading = true;
	size = read(fd_checked(fd), &event, sizeof(event));
	if (size == sizeof(event)) {
		struct page_range gap = gap_of(&event);

		list_for_each(watch, &watches, member)
			if (!watch->marked && ranges_overlap(watch->range, gap))
				add_gap(watch, gap);
	}
	/* Pairs with the load in mapping_is_stale(). */
	reading = false;
	pthread_mutex_unlock(&lock);
	return size >= 0 || errno != EBADF;
}

static void close_events(void)
{
	fd_close(events_fd);
	events_fd = -1;
}

static void *read_events(void *unused)
{
	struct pollfd fds[] = { { events_fd, POLLIN, 0 }, { stop_fd, POLLIN, 0 } };

	prctl(PR_SET_NAME, LIBRARY_THREAD_PREFIX "check");
	sem_post(&started);
	do
		poll(fds, ARRAY_SIZE(fds), POLL_MILLISECONDS);
	while (!fds[1].revents && read_event(fds[0].fd));
	/* That ends every registration, so nobody is left waiting for a reader. */
	pthread_mutex_lock(&lock);
	if (events_fd == fds[0].fd)
		close_events();
	pthread_mutex_unlock(&lock);
	return NULL;
}

static bool ask_for(int fd, uint64_t features)
{
	features |= UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
	return !ioctl(fd, UFFDIO_API, &(struct uffdio_api){ UFFD_API, features, 0 });
}

static bool start_thread(void)
{
	int error;

	/* valgrind lacks the call, and would say so at length. */
	if (memcheck_is_running())
		return false;
	events_fd = fd_own(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY));
	if (events_fd < 0 || !(ask_for(events_fd, FEATURE_WP_ASYNC) || ask_for(events_fd, 0)))
		return false;
	stop_fd = fd_own(eventfd(0, EFD_CLOEXEC));
	if (stop_fd < 0)
		return false;
	sem_init(&started, 0, 0);
	error = thread_start(&thread, THREAD_STACK, read_events, NULL);
	while (!error && sem_wait(&started))
		;
	has_thread = !error;
	return has_thread;
}

static void close_descriptors(void)
{
	pthread_mutex_lock(&lock);
	close_events();
	pthread_mutex_unlock(&lock);
	fd_close(atomic_exchange(&stop_fd, -1));
	has_thread = false;
}

/* The lock is not taken before fork(), which goes on to wait for malloc()'s. */
static void forget_parents(void)
{
	pthread_mutex_init(&lock, NULL);
	list_init(&watches);
	watch_count = users = 0;
	reading = false;
	generation++;
	close_descriptors();
}

static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parents);
}

unsigned int mappings_open(void)
{
	static bool has_opened;

	if (!users++ && !start_thread())
		close_descriptors();
	if (has_opened)
		return generation;
	has_opened = true;
	may_mark = marks_are_shown();
	if (!has_thread && !may_mark)
		anyverbs_log_unasked(
			"the checker will not see mappings that are replaced, since it "
			"can use neither userfaultfd() nor /proc/self/smaps");
	return generation;
}

void mappings_stop(void)
{
	NOCANCEL(eventfd_write(fd_checked(stop_fd), 1));
}

void mappings_close(unsigned int opened)
{
	if (opened != generation || --users || !has_thread)
		return;
	mappings_stop();
	if (fd_is_ours(stop_fd))
		pthread_join(thread, NULL);
	else
		pthread_detach(thread);
	close_descriptors();
}

/* Returns 0 or an errno. It changes nothing in a range of ours. */
static int unprotect(struct page_range range)
{
	struct write_protect request = { kernel_range(range), 0 };
	int saved = errno;
	int error = ioctl(fd_checked(events_fd), WRITE_PROTECT, &request) ? errno : 0;

	errno = saved;
	return error;
}

/*
 * Another thread's munmap() may have made room for new memory, with its event still to come. The
 * kernel refuses to change protection meanwhile, even of no pages. Takes the lock in any case.
 */
static bool lock_without_events(void)
{
	uint64_t deadline = clock_now() + LONGEST_WAIT_FOR_EVENTS;

	pthread_mutex_lock(&lock);
	while (unprotect((struct page_range){ 0 }) == EAGAIN) {
		if (clock_now() > deadline)
			return false;
		pthread_mutex_unlock(&lock);
		sched_yield();
		pthread_mutex_lock(&lock);
	}
	return true;
}

void mappings_settle(void)
{
	lock_without_events();
	pthread_mutex_unlock(&lock);
}

static unsigned int count_userfaultfds(void)
{
	DIR *descriptors = opendir("/proc/thread-self/fd");
	const struct dirent *entry;
	unsigned int count = 0;

	if (!descriptors)
		return 0;
	while ((entry = readdir(descriptors))) {
		char target[32] = "";

		if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof(target) - 1) > 0)
			count += !strcmp(target, "anon_inode:[userfaultfd]");
	}
	closedir(descriptors);
	return count;
}

/* A range can be on only one, and a cache of registrations may want it for its own. */
static bool may_use_userfaultfd(void)
{
	static atomic_uint calls;
	unsigned int number = calls++;

	if (has_thread && !program_has_userfaultfd &&
	    (number < WATCHES_PER_LOOK || number % WATCHES_PER_LOOK == 0) &&
	    count_userfaultfds() > 1)
		program_has_userfaultfd = true;
	return has_thread && !program_has_userfaultfd;
}

bool mapping_watch(struct mapping_watch *watch, const void *address, size_t length, bool shared)
{
	struct page_range range = pages_of(address, length);
	struct uffdio_register request = { kernel_range(range), UFFDIO_REGISTER_MODE_WP, 0 };
	size_t pages = (range.end - range.start) / sysconf(_SC_PAGESIZE);
	uint8_t *gaps = may_use_userfaultfd() ? calloc(pages / CHAR_BIT + 1, 1) : NULL;
	bool settled = false, told = false, marked = false;

	*watch = (struct mapping_watch){ .range = range, .shared = shared, .gaps = gaps };
	if (gaps)
		settled = lock_without_events();
	else
		pthread_mutex_lock(&lock);
	if (watch_count < MAX_WATCHES) {
		told = settled && !ioctl(fd_checked(events_fd), UFFDIO_REGISTER, &request);
		marked = !told && may_mark && mark_set(range);
	}
	if (told || marked) {
		watch->generation = generation;
		watch->marked = marked;
		list_append(&watches, &watch->member);
		watch_count++;
	}
	pthread_mutex_unlock(&lock);
	return told;
}

static void remove_watch(struct mapping_watch *watch)
{
	struct uffdio_range range = kernel_range(watch->range);
	const struct mapping_watch *other;
	bool alone;

	pthread_mutex_lock(&lock);
	list_remove(&watch->member);
	watch_count--;
	/* What fills a gap may be on another library's userfaultfd. */
	alone = !watch->has_gaps;
	list_for_each(other, &watches, member)
		alone &= !ranges_overlap(watch->range, other->range);
	if (alone && watch->marked)
		mark_clear(watch->range);
	else if (alone)
		ioctl(fd_checked(events_fd), UFFDIO_UNREGISTER, &range);
	pthread_mutex_unlock(&lock);
}

void mapping_unwatch(struct mapping_watch *watch)
{
	if (watch->generation == generation)
		remove_watch(watch);
	free(watch->gaps);
}

static bool is_unmapped(struct page_range range)
{
	int saved = errno;
	bool unmapped = MEMCHECK_QUIET(syscall(SYS_msync, range.start, range.end - range.start,
					       MS_ASYNC)) &&
			errno == ENOMEM;

	errno = saved;
	return unmapped;
}

bool mapping_is_stale(struct mapping_watch *watch, const void *address, size_t length)
{
	bool stale;

	if (watch->generation != generation)
		return is_unmapped(pages_of(address, length));
	if (watch->marked)
		return is_unmapped(pages_of(address, length)) ||
		       mark_is_missing(pages_of(address, length));
	if (!reading && !watch->has_gaps && !watch->shared)
		return false;
	pthread_mutex_lock(&lock);
	/* shmdt() raises no event, but what it leaves is no range of ours. */
	stale = has_gap_in(watch, pages_of(address, length)) ||
		(watch->shared && unprotect(pages_of(address, 1)) == ENOENT);
	pthread_mutex_unlock(&lock);
	return stale;
}
