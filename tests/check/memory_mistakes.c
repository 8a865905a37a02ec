// SPDX-License-Identifier: BSD-2-Clause
/* Mistakes with buffers, regions and fences. The requester's bytes are 'q', the responder's 'r'. */
#include <sys/mman.h>
#include <sys/shm.h>

#include "tests/check/side.h"

#define ELSEWHERE 8192
#define HOLES 20
/* Of Linux 5.7. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

static bool refill(struct side *side, enum ibv_wr_opcode opcode)
{
	side_connect(side, (struct wishes){ 0 });
	if (side->requests) {
		post(side, (struct work){ .opcode = opcode });
		MUST(side->wrong || drain(side));
		side->end.memory[MESSAGE - 1] = 'x';
		MUST(drain(side));
	} else if (opcode == IBV_WR_SEND) {
		receive(side, side->end.mr, 0);
		MUST(!await(side).status);
	}
	side_meet(side);
	return !side->requests && !is_all(side->end.memory, MESSAGE, 'q');
}

static bool refill_send(struct side *side)
{
	return refill(side, IBV_WR_SEND);
}

static bool refill_write(struct side *side)
{
	return refill(side, IBV_WR_RDMA_WRITE);
}

/* Each side sends to itself. Right or wrong, the bytes of the post arrive. */
static bool refill_datagram(struct side *side)
{
	const size_t length = 256, grh = sizeof(struct ibv_grh);
	struct end *end = &side->end;
	struct ibv_ah_attr path = setup_path(end->context, 0);
	struct ibv_ah *ah = MUST(ibv_create_ah(end->pd, &path));
	struct connection self = { .end = end, .qp = qp_make(end, IBV_QPT_UD, 2) };
	struct ibv_sge sge = { (uintptr_t)end->memory, length, end->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.wr.ud = { ah, self.qp->qp_num, 0 } };

	side_connect(side, (struct wishes){ 0 });
	setup_connect(self.qp, setup_attr(path, 0));
	memset(end->memory, 'd', length);
	post_receive(&self, ELSEWHERE, grh + length);
	MUST(!ibv_post_send(self.qp, &wr, &bad));
	if (side->wrong)
		end->memory[0] = 'x';
	MUST(!next_completion(end).status && is_all(end->memory + ELSEWHERE + grh, length, 'd'));
	MUST(!ibv_destroy_qp(self.qp) && !ibv_destroy_ah(ah));
	return false;
}

static bool refill_after_reply(struct side *side)
{
	side_connect(side, (struct wishes){ 0 });
	receive(side, side->end.mr, ELSEWHERE);
	side_meet(side);
	if (side->requests)
		post(side, (struct work){ .opcode = IBV_WR_SEND });
	while (await(side).opcode != IBV_WC_RECV)
		;
	if (side->requests) {
		memset(side->end.memory, 'x', MESSAGE);
	} else {
		post(side, (struct work){ .opcode = IBV_WR_SEND });
		MUST(drain(side));
	}
	return !is_all(side->end.memory + ELSEWHERE, MESSAGE, side->requests ? 'r' : 'q');
}

/* As benchmarks do, in both directions at once. */
static bool one_buffer_for_all(struct side *side)
{
	side_connect(side, (struct wishes){ 0 });
	for (int i = 0; i < 4; i++)
		receive(side, side->end.mr, 0);
	side_meet(side);
	for (int i = 0; i < 8; i++)
		post(side, (struct work){ .opcode = i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE });
	for (int i = 0; i < 4; i++)
		post(side, (struct work){ .opcode = IBV_WR_RDMA_READ });
	return !drain(side);
}

static bool use_read_early(struct side *side)
{
	struct ibv_wc wc;
	bool missing;

	side_connect(side, (struct wishes){ 0 });
	if (!side->requests)
		return false;
	post(side, (struct work){ .opcode = IBV_WR_RDMA_READ });
	if (side->wrong && ibv_poll_cq(ibv_cq_ex_to_cq(side->cq), 1, &wc))
		return false;
	MUST(side->wrong || drain(side));
	missing = !is_all(side->end.memory, MESSAGE, 'r');
	MUST(drain(side) && is_all(side->end.memory, MESSAGE, 'r'));
	return missing;
}

static bool spin_on_last_byte(struct side *side)
{
	double deadline = 0;

	side_connect(side, (struct wishes){ 0 });
	if (side->requests) {
		post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE, .length = 1000 });
		return !drain(side);
	}
	while (__atomic_load_n(&side->end.memory[999], __ATOMIC_ACQUIRE) != 'q')
		be_patient(&deadline);
	return side->end.memory[0] != 'q';
}

static bool never_poll(struct side *side)
{
	double deadline = 0;

	side_connect(side, (struct wishes){ 0 });
	side->unsignalled = true;
	if (side->requests) {
		post(side, (struct work){ .opcode = IBV_WR_RDMA_READ, .remote = ELSEWHERE });
		post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					  IBV_SEND_FENCE,
					  .local = ELSEWHERE });
	}
	while (__atomic_load_n(&side->end.memory[MESSAGE - 1], __ATOMIC_ACQUIRE) !=
	       (side->requests ? 'r' : 'q')) {
		be_patient(&deadline);
		usleep(500);
	}
	return false;
}

static struct ibv_mr *register_again(const struct side *side)
{
	return MUST(ibv_reg_mr(side->end.pd, side->end.memory, MESSAGE, ALL_ACCESS));
}

static bool deregister(struct side *side, enum ibv_wr_opcode opcode)
{
	struct ibv_mr *mr;

	side_connect(side, (struct wishes){ 0 });
	if (!side->requests)
		return false;
	mr = register_again(side);
	post(side, (struct work){ .opcode = opcode, .mr = mr });
	MUST(side->wrong || drain(side));
	MUST(!ibv_dereg_mr(mr));
	return !drain(side);
}

static bool deregister_source(struct side *side)
{
	return deregister(side, IBV_WR_RDMA_WRITE);
}

static bool deregister_read_target(struct side *side)
{
	return deregister(side, IBV_WR_RDMA_READ);
}

/* It is no mistake while no message comes. */
static bool deregister_receive(struct side *side)
{
	side_connect(side, (struct wishes){ 0 });
	if (!side->requests) {
		struct ibv_mr *mr = register_again(side);

		receive(side, side->wrong ? mr : side->end.mr, 0);
		receive(side, mr, 0);
		MUST(!ibv_dereg_mr(mr));
	}
	side_meet(side);
	if (side->requests)
		post(side, (struct work){ .opcode = IBV_WR_SEND });
	return side->requests && !drain(side);
}

static unsigned int fence_unless_wrong(const struct side *side)
{
	return side->wrong ? 0 : IBV_SEND_FENCE;
}

static bool overtake_read(struct side *side, enum ibv_wr_opcode opcode)
{
	side_connect(side, (struct wishes){ 0 });
	if (!side->requests)
		return false;
	post(side, (struct work){ .opcode = IBV_WR_RDMA_READ });
	post(side,
	     (struct work){ .opcode = opcode, fence_unless_wrong(side), ELSEWHERE, MESSAGE - 8 });
	return !drain(side) || !is_all(side->end.memory, MESSAGE, 'r');
}

static bool write_behind_read(struct side *side)
{
	return overtake_read(side, IBV_WR_RDMA_WRITE);
}

static bool atomic_behind_read(struct side *side)
{
	return overtake_read(side, IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static bool has_forwarded_wrongly(struct side *side)
{
	MUST(!side->requests || drain(side));
	side_meet(side);
	return !side->requests && !is_all(side->end.memory + ELSEWHERE, MESSAGE, 'r');
}

static bool forward_read(struct side *side)
{
	side_connect(side, (struct wishes){ 0 });
	if (side->requests) {
		post(side, (struct work){ .opcode = IBV_WR_RDMA_READ });
		post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					  fence_unless_wrong(side),
					  .remote = ELSEWHERE });
	}
	return has_forwarded_wrongly(side);
}

/* With room for one read, the second cannot start before the first has ended. */
static bool forward_behind_second_read(struct side *side)
{
	side_connect(side, (struct wishes){ .max_rd_atomic = side->wrong ? 2 : 1 });
	if (side->requests) {
		post(side, (struct work){ .opcode = IBV_WR_RDMA_READ });
		post(side, (struct work){ .opcode = IBV_WR_RDMA_READ, .local = ELSEWHERE });
		post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE, .remote = ELSEWHERE });
	}
	return has_forwarded_wrongly(side);
}

enum loss {
	REPLACED,
	INACCESSIBLE,
	DISCARDED,
	MOVED, /* as by realloc() */
};

static void *map_pages(void *address, size_t size, int protection)
{
	void *pages = mmap(address, size, protection,
			   MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	MUST(pages != MAP_FAILED);
	return pages;
}

static void lose_page(uint8_t *page, enum loss loss)
{
	if (loss == DISCARDED) {
		MUST(!madvise(page, PAGE, MADV_DONTNEED));
		return;
	}
	if (loss == MOVED) {
		void *elsewhere = map_pages(NULL, PAGE, PROT_NONE);

		/* The old place stays mapped, so that no other thread can take it. */
		MUST(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
			    elsewhere) == elsewhere);
		MUST(!munmap(elsewhere, PAGE));
		return;
	}
	map_pages(page, PAGE, loss == REPLACED ? PROT_READ | PROT_WRITE : PROT_NONE);
}

/*
 * The owner registers two pages and loses the second. A correct program uses the first, or
 * registers the second again; a cache of registrations keeps the old region meanwhile.
 */
static bool use_lost_page(struct side *side, bool owns, enum ibv_wr_opcode opcode, enum loss loss)
{
	uint8_t *pages = map_pages(NULL, 2 * PAGE, PROT_READ | PROT_WRITE);
	struct ibv_mr *old = MUST(ibv_reg_mr(side->end.pd, pages, 2 * PAGE, ALL_ACCESS)), *mr = old;
	size_t offset = !side->wrong && loss == INACCESSIBLE ? 0 : PAGE;
	bool failed = false;

	if (owns)
		lose_page(pages + PAGE, loss);
	if (!side->wrong && offset)
		mr = MUST(ibv_reg_mr(side->end.pd, pages, 2 * PAGE, ALL_ACCESS));
	side_connect(side, (struct wishes){ .target = mr });
	/* A connection's first write takes another way than the rest. */
	if (side->requests) {
		post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE });
		MUST(drain(side));
		post(side, (struct work){
				   .opcode = opcode, .local = offset, .remote = offset, .mr = mr });
		failed = !drain(side);
	} else {
		receive(side, mr, offset);
	}
	side_meet(side);
	MUST(mr == old || !ibv_dereg_mr(mr));
	MUST(!ibv_dereg_mr(old) && !munmap(pages, 2 * PAGE));
	return failed;
}

static bool send_from_replaced(struct side *side)
{
	return use_lost_page(side, side->requests, IBV_WR_SEND, REPLACED);
}

static bool send_from_inaccessible(struct side *side)
{
	return use_lost_page(side, side->requests, IBV_WR_SEND, INACCESSIBLE);
}

static bool read_into_discarded(struct side *side)
{
	return use_lost_page(side, side->requests, IBV_WR_RDMA_READ, DISCARDED);
}

static bool send_from_moved(struct side *side)
{
	return use_lost_page(side, side->requests, IBV_WR_SEND, MOVED);
}

static bool receive_into_inaccessible(struct side *side)
{
	return use_lost_page(side, !side->requests, IBV_WR_SEND, INACCESSIBLE);
}

static bool peer_writes_replaced(struct side *side)
{
	return use_lost_page(side, !side->requests, IBV_WR_RDMA_WRITE, REPLACED);
}

static bool peer_reads_replaced(struct side *side)
{
	return use_lost_page(side, !side->requests, IBV_WR_RDMA_READ, REPLACED);
}

/* Returns whether that has failed. */
static bool write_from(struct side *side, struct ibv_mr *mr, size_t offset)
{
	bool failed;

	side_connect(side, (struct wishes){ 0 });
	if (side->requests)
		post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE, .local = offset, .mr = mr });
	failed = side->requests && !drain(side);
	MUST(!ibv_dereg_mr(mr));
	return failed;
}

/* An allocator gives back every other page of a registered arena. */
static bool one_of_many_replaced(struct side *side)
{
	size_t size = PAGE * 2 * HOLES;
	uint8_t *arena = map_pages(NULL, size, PROT_READ | PROT_WRITE);
	struct ibv_mr *mr = MUST(ibv_reg_mr(side->end.pd, arena, size, ALL_ACCESS));
	bool failed;

	for (size_t offset = PAGE; offset < size; offset += 2 * PAGE)
		lose_page(arena + offset, INACCESSIBLE);
	failed = write_from(side, mr, size - (side->wrong ? 1 : 2) * PAGE);
	MUST(!munmap(arena, size));
	return failed;
}

/* It is the same page once it is attached again. */
static bool segment_replaced(struct side *side)
{
	int id = shmget(IPC_PRIVATE, PAGE, 0600);
	void *other = shmat(id, NULL, 0), *page = shmat(id, NULL, 0);
	struct ibv_mr *mr = MUST(ibv_reg_mr(side->end.pd, page, PAGE, ALL_ACCESS));
	bool failed;

	MUST(!shmctl(id, IPC_RMID, NULL));
	if (side->wrong)
		MUST(!shmdt(page));
	else
		MUST(shmat(id, page, SHM_REMAP) == page);
	failed = write_from(side, mr, 0);
	MUST(!shmdt(other) && (side->wrong || !shmdt(page)));
	return failed;
}

/* A region that pages on demand follows the mapping. */
static bool unmap_after_post(struct side *side)
{
	int access = ALL_ACCESS | (side->wrong ? 0 : IBV_ACCESS_ON_DEMAND);
	struct ibv_mr *mr;
	uint8_t *page;

	side_connect(side, (struct wishes){ 0 });
	if (!side->requests)
		return false;
	page = map_pages(NULL, PAGE, PROT_READ | PROT_WRITE);
	mr = MUST(ibv_reg_mr(side->end.pd, page, PAGE, access));
	if (!side->wrong)
		map_pages(page, PAGE, PROT_READ | PROT_WRITE);
	post(side, (struct work){ .opcode = IBV_WR_RDMA_WRITE, .mr = mr });
	MUST(side->wrong || drain(side));
	MUST(!munmap(page, PAGE));
	drain(side);
	MUST(!ibv_dereg_mr(mr));
	return false;
}

/* The same page of a file is the same page, however often it is mapped. */
static bool file_page_replaced(struct side *side)
{
	int fd = memfd_create("pages", MFD_CLOEXEC), protection = PROT_READ | PROT_WRITE;
	struct ibv_mr *mr;
	void *page;
	bool failed;

	MUST(!ftruncate(fd, (off_t)(2 * PAGE)));
	page = mmap(NULL, PAGE, protection, MAP_SHARED, fd, 0);
	mr = MUST(ibv_reg_mr(side->end.pd, page, PAGE, ALL_ACCESS));
	MUST(mmap(page, PAGE, protection, MAP_SHARED | MAP_FIXED, fd,
		  side->wrong ? (off_t)PAGE : 0) == page);
	failed = write_from(side, mr, 0);
	MUST(!munmap(page, PAGE) && !close(fd));
	return failed;
}

/* A quarter of a gigabyte passes, of which a megabyte is outstanding. */
static bool long_stream(struct side *side)
{
	long kib = own_status("VmRSS:");

	side_connect(side, (struct wishes){ 0 });
	for (int i = 1; side->requests && i <= 2048; i++) {
		post(side,
		     (struct work){ .opcode = i / 8 % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
				    .length = MEMORY_BYTES / 2 });
		MUST(i % 8 != 7 || drain(side));
	}
	MUST(!side->requests || drain(side));
	side_meet(side);
	return own_status("VmRSS:") - kib > 64 << 10;
}

const struct mistake memory_mistakes[] = {
	{ NAMED(refill_send, "buffer-changed") },
	{ NAMED(refill_write, "buffer-changed") },
	{ NAMED(refill_datagram, "buffer-changed"), ONE_STYLE },
	{ NAMED(refill_after_reply, NULL), ONLY_CORRECT },
	{ NAMED(one_buffer_for_all, NULL), ONLY_CORRECT },
	{ NAMED(use_read_early, NULL) },
	{ NAMED(spin_on_last_byte, NULL), SHUFFLED },
	{ NAMED(never_poll, NULL), ONLY_CORRECT },
	{ NAMED(deregister_source, "deregistered-in-use") },
	{ NAMED(deregister_read_target, "deregistered-in-use") },
	{ NAMED(deregister_receive, "deregistered-in-use"), ONE_STYLE },
	{ NAMED(write_behind_read, "missing-fence") },
	{ NAMED(atomic_behind_read, "missing-fence") },
	{ NAMED(forward_read, "missing-fence") },
	{ NAMED(forward_behind_second_read, "missing-fence"), ONE_STYLE },
	{ NAMED(send_from_replaced, "stale-mapping") },
	{ NAMED(send_from_inaccessible, "stale-mapping"), ONE_STYLE },
	{ NAMED(read_into_discarded, "stale-mapping"), ONE_STYLE },
	{ NAMED(send_from_moved, "stale-mapping"), ONE_STYLE },
	{ NAMED(receive_into_inaccessible, "stale-mapping"), ONE_STYLE },
	{ NAMED(peer_writes_replaced, "stale-mapping"), ONE_STYLE },
	{ NAMED(peer_reads_replaced, "stale-mapping"), ONE_STYLE },
	{ NAMED(one_of_many_replaced, "stale-mapping"), ONE_STYLE },
	{ NAMED(segment_replaced, "stale-mapping"), ONE_STYLE },
	{ NAMED(unmap_after_post, "stale-mapping"), ONE_STYLE },
	{ NAMED(file_page_replaced, "stale-mapping"), ONE_STYLE },
	{ NAMED(long_stream, NULL), SLOW_CORRECT },
	{ .name = NULL },
};
