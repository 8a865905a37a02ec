// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>
#include <sys/mman.h>

#include "providers/soft/memory/keys.h"
#include "providers/soft/memory/movable.h"
#include "providers/soft/memory/remap.h"
#include "providers/soft/memory/share.h"
#include "providers/soft/os/memcheck.h"
#include "providers/soft/os/memfd.h"
#include "providers/soft/os/setting.h"
#include "util/descriptor.h"

#define SETTING "ANYVERBS_SOFT_SHARE_MEMORY"

struct slot {
	struct moved_range range;
	bool used;
	bool overdue; /* it could not be moved back, and each deregistration tries again */
};

/* Guards what follows. fork() takes it after every lane, so no lane is taken under it. */
static pthread_mutex_t share_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
static unsigned int context_count;
static atomic_int file_fd = -1; /* also read without the lock */
static struct stat file_status;
static struct interval *registrations;
static struct slot slots[MAX_MOVED_RANGES];
static unsigned int slot_count;	   /* that have ever been used */
static struct snapshot *snapshots; /* during fork() */

#define for_each_slot(slot)                                         \
	for ((slot) = slots; (slot) < slots + slot_count; (slot)++) \
		if ((slot)->used)

static bool is_sharing(const struct hca *hca)
{
	return hca->keys->shares_memory && !hca_is_inherited(hca);
}

/* How many bytes of @registration lie in that range. */
static size_t overlap(const struct registration *registration, uintptr_t start, size_t size)
{
	uintptr_t first = max(registration->bytes.start, start);
	uintptr_t end = min(registration->bytes.end, start + size);

	return first < end ? end - first : 0;
}

static bool is_registered(uintptr_t start, size_t size)
{
	return intervals_overlap(registrations, start, start + size);
}

/* The range that has most of @registration, unless the program has changed its mapping since. */
static struct slot *find_moved(const struct registration *registration)
{
	struct slot *slot, *best = NULL;
	struct piece_search search;
	size_t most = 0;

	for_each_slot(slot) {
		size_t bytes = overlap(registration, slot->range.start, slot->range.size);

		if (bytes <= most || slot->range.inode != file_status.st_ino)
			continue;
		pieces_open(&search, &slot->range);
		pieces_close(&search);
		if (search.in_place) {
			best = slot;
			most = bytes;
		}
	}
	return best;
}

/* Returns NULL and sets *@moved, or says why the pages stay. */
static const char *move(const struct registration *registration, struct slot **moved)
{
	uintptr_t page = sysconf(_SC_PAGESIZE);
	uintptr_t start = align_up(registration->bytes.start, page),
		  end = registration->bytes.end & ~(page - 1);
	struct slot *slot = slots;
	const char *problem;

	if (start >= end)
		return "it has no whole page";
	if (end - (uint64_t)start > MOVED_STRIDE - MOVED_MARGIN)
		return "it is too large";
	while (slot < slots + slot_count && slot->used)
		slot++;
	if (slot == slots + MAX_MOVED_RANGES)
		return "the process has as many moved ranges as it can";
	if (!fd_is_ours(file_fd))
		return "the program has closed our descriptor";
	if (is_registered(start, end - start))
		return "another region covers some of it";
	*slot = (struct slot){ .range = { .start = start,
					  .size = end - start,
					  .device = file_status.st_dev,
					  .inode = file_status.st_ino,
					  .offset = (slot - slots) * MOVED_STRIDE } };
	problem = obstacle_to_moving(start, end) ?: remap_to_file(&slot->range, file_fd);
	if (problem)
		return problem;
	slot->used = true;
	slot_count = max(slot_count, (unsigned int)(slot - slots) + 1);
	*moved = slot;
	return NULL;
}

static void share(const struct hca *hca, struct registration *registration)
{
	size_t length = registration->bytes.end - registration->bytes.start;
	struct slot *slot = find_moved(registration);
	const char *problem = slot ? NULL : move(registration, &slot);

	if (problem) {
		anyverbs_log(ANYVERBS_LOG_DEBUG, "%s leaves %zu bytes at %p in place: %s",
			     hca_name(hca), length, (void *)registration->bytes.start, problem);
		return;
	}
	registration->moved = &slot->range;
	registration->slot = slot - slots;
	anyverbs_log(ANYVERBS_LOG_DEBUG, "%s shares %zu of %zu bytes at %p", hca_name(hca),
		     overlap(registration, slot->range.start, slot->range.size), length,
		     (void *)registration->bytes.start);
}

int share_register(struct hca *hca, const void *address, size_t length, bool wanted,
		   struct registration **result)
{
	struct registration *registration;
	uintptr_t start = (uintptr_t)address;

	*result = NULL;
	if (!is_sharing(hca))
		return 0;
	registration = malloc(sizeof(*registration));
	if (!registration)
		return anyverbs_fail(ENOMEM, "no memory for another region");
	*registration = (struct registration){
		.bytes = { .start = start, .end = start + min(length, UINTPTR_MAX - start) },
	};
	pthread_mutex_lock(&share_lock);
	if (wanted)
		share(hca, registration);
	interval_insert(&registrations, &registration->bytes);
	pthread_mutex_unlock(&share_lock);
	*result = registration;
	return 0;
}

static const char *move_piece_back(struct moved_range *range, const struct piece *piece)
{
	if (is_registered(piece->start, piece->size))
		return "another region covers it where it is now";
	return obstacle_to_moving_back(piece->start, piece->start + piece->size)
		       ?: remap_to_private(range, piece);
}

static void move_back(const struct hca *hca, struct slot *slot)
{
	struct moved_range *range = &slot->range;
	const char *problem = NULL;
	struct piece_search search;
	struct piece piece;

	pieces_open(&search, range);
	while (!problem && pieces_next(&search, &piece))
		problem = move_piece_back(range, &piece);
	pieces_close(&search);
	if (!problem && search.is_complete) {
		moved_range_free(range);
		slot->used = false;
	} else if (!slot->overdue) {
		slot->overdue = true;
		anyverbs_log(ANYVERBS_LOG_DEBUG, "%s keeps %zu bytes at %p shared for now: %s",
			     hca_name(hca), range->size, (void *)range->start,
			     problem ?: "/proc cannot be read");
	}
}

/* @gone may be NULL. */
static void move_unused_back(const struct hca *hca, const struct registration *gone)
{
	struct slot *slot;

	for_each_slot(slot) {
		const struct moved_range *range = &slot->range;

		if ((slot->overdue || (gone && overlap(gone, range->start, range->size))) &&
		    !is_registered(range->start, range->size))
			move_back(hca, slot);
	}
}

void share_deregister(struct hca *hca, struct registration *registration)
{
	if (registration && !hca_is_inherited(hca)) {
		pthread_mutex_lock(&share_lock);
		interval_remove(&registrations, &registration->bytes);
		move_unused_back(hca, registration);
		pthread_mutex_unlock(&share_lock);
	}
	free(registration);
}

static void close_file(void)
{
	fd_close(atomic_exchange(&file_fd, -1));
}

/* The ranges and the file are the parent's. */
static void forget_parent(void)
{
	const struct slot *slot;

	for_each_slot(slot)
		moved_range_forget(&slot->range);
	slot_count = context_count = 0;
	registrations = NULL;
	close_file();
}

static const char *open_file(void)
{
	/* A child that was made without fork handlers finds its parent's state. */
	if (owner != getpid())
		forget_parent();
	owner = getpid();
	if (!fd_is_ours(file_fd)) {
		close_file();
		file_fd = memfd_sealed(MOVED_FILE_NAME, MAX_MOVED_RANGES * MOVED_STRIDE);
		if (file_fd < 0)
			return errno == EFBIG ? "ulimit -f is not unlimited" : strerror(errno);
		fstat(file_fd, &file_status);
	}
	context_count++;
	return NULL;
}

static const char *obstacle_to_sharing(const struct hca *hca)
{
	if (hca->checked_receive)
		return "ANYVERBS_CHECK is on, and must see every access";
	if (!hca->allow_direct)
		return "ANYVERBS_SOFT_DIRECT is off";
	return memcheck_is_running() ? "memcheck must see every byte arrive" : NULL;
}

int share_open(struct hca *hca)
{
	int on = setting_choice(SETTING, (const char *[]){ "off", "on", NULL }, "on or off");
	const char *problem;

	if (on <= 0)
		return on;
	pthread_mutex_lock(&share_lock);
	problem = obstacle_to_sharing(hca) ?: open_file();
	pthread_mutex_unlock(&share_lock);
	hca->keys->shares_memory = !problem;
	if (problem)
		anyverbs_log(ANYVERBS_LOG_WARN, "%s leaves all memory in place, despite %s: %s",
			     hca_name(hca), SETTING, problem);
	return 0;
}

void share_close(struct hca *hca)
{
	if (!is_sharing(hca))
		return;
	pthread_mutex_lock(&share_lock);
	move_unused_back(hca, NULL);
	if (!--context_count)
		close_file();
	pthread_mutex_unlock(&share_lock);
}

int share_file(const struct hca *hca)
{
	return is_sharing(hca) ? file_fd : -1;
}

static void add_snapshot(struct moved_range *range, const struct piece *piece)
{
	struct snapshot *snapshot = snapshot_take(range, piece);

	if (!snapshot) {
		anyverbs_log_unasked("a child will lack %zu bytes at %p: no memory for its copy",
				     piece->size, (void *)piece->start);
		return;
	}
	snapshot->next = snapshots;
	snapshots = snapshot;
}

static void snapshot_range(struct moved_range *range)
{
	struct piece piece = { range->start, range->size, 0, PROT_READ | PROT_WRITE };
	struct piece_search search;

	pieces_open(&search, range);
	/* After chroot(), or with no descriptor free, we can only take it to be where it was. */
	if (!search.maps.file)
		add_snapshot(range, &piece);
	while (pieces_next(&search, &piece)) {
		piece_keep_from_child(&piece);
		add_snapshot(range, &piece);
	}
	pieces_close(&search);
}

/*
 * The parent makes the child's copy, so it need not wait for the child. No child inherits the
 * shared pages, so none can change its parent's memory, however it was made.
 */
static void before_fork(void)
{
	int saved = errno;
	struct slot *slot;

	pthread_mutex_lock(&share_lock);
	if (slot_count && owner == getpid()) {
		for_each_slot(slot)
			snapshot_range(&slot->range);
	}
	errno = saved;
}

static void end_snapshots(void (*end)(struct snapshot *snapshot))
{
	while (snapshots) {
		struct snapshot *snapshot = snapshots;

		snapshots = snapshot->next;
		end(snapshot);
	}
}

static void after_fork_in_parent(void)
{
	end_snapshots(snapshot_free);
	pthread_mutex_unlock(&share_lock);
}

static void after_fork_in_child(void)
{
	end_snapshots(snapshot_install);
	forget_parent();
	pthread_mutex_unlock(&share_lock);
}

/* Ahead of context.c: the copies are made with all lanes locked, in time for its handler. */
static __attribute__((constructor(101))) void register_fork_handlers(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
