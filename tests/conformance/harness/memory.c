// SPDX-License-Identifier: BSD-2-Clause
/* Buffers in each kind of memory, with guard bytes around them and patterns inside. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "runner.h"

#define GUARD_SIZE 64
#define GUARD_SEED 0x6a
#define PEEK_SIZE 64

/* A device writes these bytes, and the thread sanitizer cannot see what orders its accesses. */
#define DEVICE_MEMORY __attribute__((no_sanitize("thread"), noinline))

const char *const memory_names[] = { "heap",   "stack", "unaligned",	"memfd",
				     "shared", "file",	"private-file", NULL };

struct allocation {
	void *heap;
	void *mapping;
	size_t mapping_size;
	int fd;
	uint8_t *data;
	size_t length;
};

static _Thread_local char *stack_next;
static _Thread_local size_t stack_left;

void memory_use_stack(char *stack)
{
	stack_next = stack;
	stack_left = stack ? STACK_MEMORY : 0;
}

/* No two nearby offsets, pages or seeds look alike, so misplaced bytes show. */
static ALWAYS_INLINE uint64_t pattern_word(unsigned int seed, size_t index)
{
	uint64_t mixed = (index + 1 + ((uint64_t)seed << 32)) * UINT64_C(0x9e3779b97f4a7c15);

	/* With its low bit set, no byte of a pattern is BLANK. */
	return seed ? (mixed ^ mixed >> 29) | UINT64_C(0x0101010101010101)
		    : BLANK * UINT64_C(0x0101010101010101);
}

uint8_t pattern_byte(unsigned int seed, size_t offset)
{
	return pattern_word(seed, offset / 8) >> offset % 8 * 8;
}

typedef uint64_t __attribute__((aligned(1), may_alias)) loose_word;

static DEVICE_MEMORY void write_pattern(uint8_t *data, size_t length, unsigned int seed)
{
	size_t i = 0;

	for (; i + 8 <= length; i += 8)
		*(loose_word *)(data + i) = htole64(pattern_word(seed, i / 8));
	for (; i < length; i++)
		data[i] = pattern_byte(seed, i);
}

/* Returns the first byte that differs, or @length. */
static DEVICE_MEMORY size_t match_pattern(const uint8_t *data, size_t length, unsigned int seed,
					  size_t offset)
{
	size_t i = 0;

	while (offset % 8 == 0 && i + 8 <= length &&
	       *(const loose_word *)(data + i) == htole64(pattern_word(seed, (offset + i) / 8)))
		i += 8;
	while (i < length && data[i] == pattern_byte(seed, offset + i))
		i++;
	return i;
}

int temporary_file(char path[PATH_MAX])
{
	const char *folder = getenv("TMPDIR");
	int fd;

	snprintf(path, PATH_MAX, "%s/conformance-XXXXXX",
		 folder && !access(folder, W_OK) ? folder : "/tmp");
	fd = mkostemp(path, O_CLOEXEC);
	MUST(fd >= 0);
	OK(fchmod(fd, 0644));
	return fd;
}

static uint8_t *map_memory(struct allocation *allocation, size_t size, enum memory_kind kind)
{
	int flags = kind == MEMORY_PRIVATE_FILE ? MAP_PRIVATE : MAP_SHARED;
	char path[PATH_MAX];

	if (kind == MEMORY_SHARED) {
		flags |= MAP_ANONYMOUS;
	} else {
		allocation->fd = kind == MEMORY_MEMFD
					 ? memfd_create("buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING)
					 : temporary_file(path);
		MUST(allocation->fd >= 0);
		if (kind != MEMORY_MEMFD)
			OK(unlink(path));
		OK(ftruncate(allocation->fd, size));
		/* Peers map only a file that cannot shrink. */
		if (kind == MEMORY_MEMFD)
			OK(fcntl(allocation->fd, F_ADD_SEALS, F_SEAL_SHRINK));
	}
	allocation->mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, allocation->fd, 0);
	allocation->mapping_size = size;
	MUST(allocation->mapping != MAP_FAILED);
	return allocation->mapping;
}

REMOTE(struct buffer, memory_new, size_t, length, enum memory_kind, kind)
{
	struct allocation *allocation = keep(OBJECT_MEMORY, MUST(calloc(1, sizeof(*allocation))));
	size_t page = getpagesize(), guarded = length + 2 * GUARD_SIZE;
	uint8_t *data;

	allocation->fd = -1;
	if (kind == MEMORY_STACK && guarded <= stack_left) {
		data = (uint8_t *)stack_next + GUARD_SIZE;
		stack_next += guarded;
		stack_left -= guarded;
	} else if (kind <= MEMORY_UNALIGNED) {
		/* An unaligned buffer starts near a page's end, so even a small one spans two. */
		OK(posix_memalign(&allocation->heap, page, page + length + GUARD_SIZE));
		data = (uint8_t *)allocation->heap + page - (kind == MEMORY_UNALIGNED ? 3 : 0);
	} else {
		data = map_memory(allocation, page + length + GUARD_SIZE, kind) + page;
	}
	allocation->data = data;
	allocation->length = length;
	write_pattern(data - GUARD_SIZE, GUARD_SIZE, GUARD_SEED);
	write_pattern(data, length, 0);
	write_pattern(data + length, GUARD_SIZE, GUARD_SEED);
	return (struct buffer){ .side = end - ends,
				.allocation = allocation,
				.data = data,
				.address = (uintptr_t)data,
				.length = length };
}

void allocation_free(struct allocation *allocation)
{
	const uint8_t *data = allocation->data;

	if (match_pattern(data - GUARD_SIZE, GUARD_SIZE, GUARD_SEED, 0) != GUARD_SIZE ||
	    match_pattern(data + allocation->length, GUARD_SIZE, GUARD_SEED, 0) != GUARD_SIZE)
		give_up("bytes outside a buffer of %zu were written", allocation->length);
	if (allocation->mapping)
		munmap(allocation->mapping, allocation->mapping_size);
	if (allocation->fd >= 0)
		close(allocation->fd);
	free(allocation->heap);
	free(allocation);
}

unsigned int full_access(void)
{
	return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
	       (near->device.atomic_cap == IBV_ATOMIC_NONE ? 0 : IBV_ACCESS_REMOTE_ATOMIC);
}

struct buffer through(struct buffer memory, struct ibv_mr *mr, uint64_t address)
{
	memory.mr = mr;
	memory.address = address;
	memory.lkey = mr->lkey;
	memory.rkey = mr->rkey;
	return memory;
}

static REMOTE(struct buffer, register_at, struct buffer, memory, struct ibv_pd *, pd, unsigned int,
	      access)
{
	return through(memory, KEEP(ibv_reg_mr(pd, memory.data, memory.length, access)),
		       (uintptr_t)memory.data);
}

struct buffer registered(struct buffer memory, struct ibv_pd *pd, unsigned int access)
{
	return register_at(end_of(memory), memory, pd, access);
}

static REMOTE(struct buffer, try_register_as, struct buffer, memory, uint64_t, iova, unsigned int,
	      access)
{
	memory.mr = ibv_reg_mr_iova2(end->pd, memory.data, memory.length, iova, access);
	return memory.mr || !is_unsupported(errno) ? through(memory, KEEP(memory.mr), iova)
						   : memory;
}

struct buffer registered_as(struct buffer memory, uint64_t iova, unsigned int access)
{
	memory = try_register_as(end_of(memory), memory, iova, access);
	need("iova", memory.mr);
	return memory;
}

/* Not every device registers an empty range. */
struct buffer buffer_new(struct end *end, size_t length)
{
	struct buffer memory = memory_new(end, max(length, 1), options.memory);

	return slice(registered(memory, end->pd, full_access()), 0, length);
}

struct buffer buffer_filled(struct end *end, size_t length, unsigned int seed)
{
	struct buffer buffer = buffer_new(end, length);

	fill(buffer, seed);
	return buffer;
}

struct buffer slice(struct buffer buffer, size_t offset, size_t length)
{
	buffer.data += offset;
	buffer.address += offset;
	buffer.length = length;
	return buffer;
}

size_t header_size(void)
{
	return transport == UD ? GRH_SIZE : 0;
}

struct buffer inbox_new(struct end *end, size_t length)
{
	return buffer_new(end, header_size() + length);
}

struct buffer payload(struct buffer inbox)
{
	return slice(inbox, header_size(), inbox.length - header_size());
}

struct bytes {
	uint8_t byte[PEEK_SIZE];
};

static DEVICE_MEMORY void copy_bytes(volatile uint8_t *to, const volatile uint8_t *from,
				     size_t size)
{
	while (size--)
		*to++ = *from++;
}

static REMOTE(struct bytes, peek_at, struct buffer, buffer)
{
	struct bytes bytes = { 0 };

	MUST(buffer.length <= PEEK_SIZE);
	copy_bytes(bytes.byte, buffer.data, buffer.length);
	return bytes;
}

void peek(struct buffer buffer, void *copy)
{
	struct bytes bytes = peek_at(end_of(buffer), buffer);

	memcpy(copy, bytes.byte, buffer.length);
}

static REMOTE(int, store_word, uint8_t *, data, uint64_t, value)
{
	copy_bytes(data, (uint8_t *)&value, sizeof(value));
	return 0;
}

struct buffer word_new(struct end *end, uint64_t value)
{
	struct buffer room = buffer_new(end, 16);
	struct buffer word = slice(room, -room.address % 8, 8);

	store_word(end, word.data, value);
	return word;
}

uint64_t word_at(struct buffer buffer)
{
	uint64_t value;

	peek(slice(buffer, 0, sizeof(value)), &value);
	return value;
}

static DEVICE_MEMORY uint64_t hash(const uint8_t *data, size_t length)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < length; i += length - i < 8 ? 1 : 8) {
		sum += length - i < 8 ? data[i] : *(const loose_word *)(data + i);
		sum = (sum ^ sum >> 32) * UINT64_C(0x9e3779b97f4a7c15);
	}
	return sum;
}

static REMOTE(uint64_t, digest_at, struct buffer, buffer)
{
	return hash(buffer.data, buffer.length);
}

uint64_t digest(struct buffer buffer)
{
	return digest_at(end_of(buffer), buffer);
}

static REMOTE(int, fill_at, struct buffer, buffer, unsigned int, seed)
{
	write_pattern(buffer.data, buffer.length, seed);
	return 0;
}

void fill(struct buffer buffer, unsigned int seed)
{
	fill_at(end_of(buffer), buffer, seed);
}

static REMOTE(size_t, match_at, struct buffer, buffer, unsigned int, seed, size_t, offset)
{
	return match_pattern(buffer.data, buffer.length, seed, offset);
}

bool holds(struct buffer buffer, unsigned int seed, size_t offset)
{
	return match_at(end_of(buffer), buffer, seed, offset) == buffer.length;
}

void(expect_part)(struct buffer buffer, unsigned int seed, size_t offset)
{
	size_t at = match_at(end_of(buffer), buffer, seed, offset);
	uint8_t found;

	if (at == buffer.length)
		return;
	peek(slice(buffer, at, 1), &found);
	give_up("byte %zu of %zu is %#x, not %#x (%#x is blank)", at, buffer.length, found,
		pattern_byte(seed, offset + at), BLANK);
}
