// SPDX-License-Identifier: BSD-2-Clause
/* Messages that share their checks: one in the middle differs, and must be judged by itself. */
#include <sys/mman.h>

#include "tests/runs/warm_up.h"

#define RUN 12
#define ODD 5 /* the one that differs */
#define SIZE 8

static struct buffer sources, inboxes;
static struct work works[RUN];
static struct qp a, b;

static struct buffer source(int id)
{
	return slice(sources, (size_t)id * SIZE, SIZE);
}

static struct buffer inbox(int id)
{
	return slice(inboxes, id * (header_size() + SIZE), header_size() + SIZE);
}

/* All sources have one key, as do all inboxes. */
static void prepare(void)
{
	warm_up(&a, &b);
	sources = buffer_filled(near, (size_t)RUN * SIZE, 1);
	inboxes = buffer_new(far, RUN * (header_size() + SIZE));
	for (int id = 0; id < RUN; id++)
		works[id] = send_of(id, source(id));
}

static void post_receives(int from, int to)
{
	for (int id = from; id < to; id++)
		post_recv(&b, id, inbox(id));
}

static struct ibv_wc expect_message(int id)
{
	struct ibv_wc wc = received(&b, id);

	sent(&a, id);
	EQUAL(wc.byte_len, header_size() + SIZE);
	expect_part(payload(inbox(id)), 1, (size_t)id * SIZE);
	return wc;
}

static void expect_messages(int from, int to)
{
	for (int id = from; id < to; id++)
		expect_message(id);
}

TEST(each_keeps_its_immediate, RC | UD)
{
	prepare();
	for (int id = 0; id < RUN; id++)
		if (id != ODD)
			works[id] = with_immediate(works[id], 100 + id);
	post_receives(0, RUN);
	OK(try_post_all(&a, works, RUN));
	for (int id = 0; id < RUN; id++) {
		struct ibv_wc wc = expect_message(id);

		EQUAL(!!(wc.wc_flags & IBV_WC_WITH_IMM), id != ODD);
		EQUAL(!!(wc.wc_flags & IBV_WC_GRH), transport == UD);
		MUST(id == ODD || be32toh(wc.imm_data) == 100U + id);
		EQUAL(wc.src_qp, a.number);
	}
}

TEST(source_beyond_its_region, RC | UD)
{
	prepare();
	works[ODD].sge[0].addr = sources.address + sources.length - 1;
	post_receives(0, RUN);
	OK(try_post_all(&a, works, RUN));
	expect_messages(0, ODD);
	expect_send(&a, ODD, IBV_WC_LOC_PROT_ERR);
	for (int id = ODD + 1; id < RUN; id++)
		expect_send(&a, id, IBV_WC_WR_FLUSH_ERR);
	perform(&a, works[0], IBV_WC_WR_FLUSH_ERR);
	expect_blank(inbox(ODD));
}

TEST(datagram_beyond_the_mtu, UD)
{
	prepare();
	perform(&a, send_of(1, buffer_filled(near, mtu_bytes() + 1, 1)), IBV_WC_LOC_LEN_ERR);
	perform(&a, works[0], IBV_WC_WR_FLUSH_ERR);
}

static void expect_bad_receive(struct buffer odd, enum ibv_wc_status status)
{
	post_receives(0, ODD);
	post_recv(&b, ODD, odd);
	post_receives(ODD + 1, RUN);
	OK(try_post_all(&a, works, RUN));
	expect_messages(0, ODD);
	expect_recv(&b, ODD, status);
	expect_blank(inbox(ODD));
}

TEST(receive_with_another_key, RC | UD)
{
	struct buffer odd;

	prepare();
	odd = inbox(ODD);
	odd.lkey ^= 1;
	expect_bad_receive(odd, IBV_WC_LOC_PROT_ERR);
}

TEST(receive_beyond_its_region, RC | UD)
{
	struct buffer odd;

	prepare();
	odd = inbox(RUN - 1);
	odd.address++;
	expect_bad_receive(odd, IBV_WC_LOC_PROT_ERR);
}

TEST(receive_too_short, RC | UD)
{
	prepare();
	expect_bad_receive(slice(inbox(ODD), 0, header_size() + SIZE - 1), IBV_WC_LOC_LEN_ERR);
}

static void write_instead(struct buffer targets)
{
	for (int id = 0; id < RUN; id++)
		works[id] = with_immediate(
			write_of(id, source(id), slice(targets, (size_t)id * SIZE, SIZE)), id);
}

static void run_out_of_receives(void)
{
	post_receives(0, ODD);
	OK(try_post_all(&a, works, RUN));
	expect_messages(0, ODD);
	expect_nothing(near, a.send_cq);
	expect_blank(inbox(ODD));
	post_receives(ODD, RUN);
	expect_messages(ODD, RUN);
}

TEST(receives_run_out, RC)
{
	plan.rnr_retry = RNR_FOREVER;
	prepare();
	run_out_of_receives();
}

TEST(receives_run_out_for_writes, RC)
{
	plan.rnr_retry = RNR_FOREVER;
	prepare();
	write_instead(inboxes);
	run_out_of_receives();
}

static void pass_srq_limit(void)
{
	struct ibv_srq_attr attr = { .srq_limit = RUN - ODD };

	post_receives(0, RUN);
	OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_LIMIT));
	OK(try_post_all(&a, works, RUN));
	expect_messages(0, RUN);
	expect_event(far, IBV_EVENT_SRQ_LIMIT_REACHED, b.srq);
}

TEST(srq_limit, RC | UD | SRQ)
{
	plan.with_srq = true;
	prepare();
	pass_srq_limit();
}

TEST(srq_limit_for_writes, RC | SRQ)
{
	plan.with_srq = true;
	prepare();
	write_instead(inboxes);
	pass_srq_limit();
}

TEST(cq_overruns, RC | UD)
{
	prepare();
	OK(ibv_resize_cq(b.recv_cq, ODD));
	MUST(b.recv_cq->cqe < RUN);
	post_receives(0, RUN);
	OK(try_post_all(&a, works, RUN));
	expect_event(far, IBV_EVENT_CQ_ERR, b.recv_cq);
}

TEST(write_to_memory_that_has_gone, RC)
{
	size_t page = sysconf(_SC_PAGESIZE);
	uint8_t *pages =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct buffer targets;
	struct ibv_mr *mr;

	MUST(pages != MAP_FAILED);
	prepare();
	mr = KEEP(ibv_reg_mr(far->pd, pages, 2 * page, full_access()));
	targets = inboxes;
	targets.data = pages + page - (size_t)ODD * SIZE;
	targets.address = (uintptr_t)targets.data;
	targets.rkey = mr->rkey;
	write_instead(targets);
	OK(mprotect(pages + page, page, PROT_NONE));
	post_receives(0, RUN);
	OK(try_post_all(&a, works, RUN));
	for (int id = 0; id < ODD; id++) {
		struct ibv_wc wc = received(&b, id);

		sent(&a, id);
		EQUAL(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
		EQUAL(be32toh(wc.imm_data), id);
	}
	MUST(!memcmp(targets.data, sources.data, (size_t)ODD * SIZE));
	expect_send(&a, ODD, IBV_WC_REM_ACCESS_ERR);
	expect_recv(&b, ODD, IBV_WC_LOC_ACCESS_ERR);
	for (int id = ODD + 1; id < RUN; id++)
		expect_recv(&b, id, IBV_WC_WR_FLUSH_ERR);
}

/* The sender never finds its CQ empty, and so has no other reason to look at the ring. */
TEST(many_times_round_the_ring, UD)
{
	prepare();
	for (int round = 0; round < 100; round++) {
		fill(inboxes, 0);
		post_receives(0, RUN);
		for (int id = 0; id < RUN; id++)
			post(&a, works[id]);
		expect_messages(0, RUN);
	}
}
