// SPDX-License-Identifier: BSD-2-Clause
/* Keys, domains, bounds and rights at both ends, and what each violation does to the QPs. */
#include "harness/suite.h"

enum flaw {
	WRONG_KEY,
	STALE_KEY,
	OTHER_DOMAIN,
	STARTS_BEFORE,
	ENDS_AFTER,
	ADDRESS_WRAPS,
	NO_RIGHT,
	FLAWS,
};

static const char *const flaw_names[] = { "wrong key",	   "stale key",	 "other domain",
					  "starts before", "ends after", "address wraps",
					  "no right" };

/* A blank, aligned buffer that @flaw makes unusable for an operation that needs @right. */
static struct buffer flawed(struct end *end, size_t length, enum flaw flaw, unsigned int right)
{
	struct buffer room = memory_new(end, length + 32, options.memory);
	struct buffer memory = slice(room, 8 + -room.address % 8, length), buffer;
	unsigned int access = full_access();

	note("%s, %zu bytes", flaw_names[flaw], length);
	if (flaw == NO_RIGHT)
		access &= right == IBV_ACCESS_LOCAL_WRITE ? IBV_ACCESS_REMOTE_READ : ~right;
	buffer = registered(slice(memory, flaw == STARTS_BEFORE, length - (flaw == ENDS_AFTER)),
			    flaw == OTHER_DOMAIN ? pd_new(end) : end->pd, access);
	memory.lkey = buffer.lkey ^ (flaw == WRONG_KEY);
	memory.rkey = buffer.rkey ^ (flaw == WRONG_KEY);
	if (flaw == STALE_KEY)
		OK(try_destroy(end, buffer.mr));
	if (flaw == ADDRESS_WRAPS)
		memory.address = -8;
	return memory;
}

/* Leaves "why" on the QP, where the library can. */
static void expect_explained(const struct qp *qp)
{
	const char *(*explain)(struct ibv_qp *) =
		(const char *(*)(struct ibv_qp *))optional_function("anyverbs_qp_last_error");

	/* Only a provider that makes the completions itself knows more than their status. */
	if (explain && strncmp(near->context->device->dev_name, "uverbs", 6) != 0)
		MUST(*explain(qp->ibv));
}

static void expect_remote_violations(enum ibv_wr_opcode opcode, unsigned int right, size_t length)
{
	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		struct buffer local = buffer_filled(near, length, 1), remote;
		struct qp a, b;

		connect_pair(&a, &b);
		remote = flawed(far, length, flaw, right);
		perform(&a, rdma_of(opcode, 1, local, remote), IBV_WC_REM_ACCESS_ERR);
		expect_state(&a, IBV_QPS_ERR);
		expect_explained(&a);
		expect_blank(remote);
		expect_pattern(local, 1);
	}
}

TEST(remote_write, RC | XRC | IB)
{
	expect_remote_violations(IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, 16);
}

TEST(long_remote_write, RC | IB)
{
	expect_remote_violations(IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE, 20000);
}

TEST(remote_read, RC | IB)
{
	expect_remote_violations(IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ, 16);
}

TEST(remote_atomic, RC | IB | ATOMICS)
{
	expect_remote_violations(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC, 8);
}

/* What holds on every transport: nothing lands. UC has no way to tell the sender. */
TEST(bad_write_never_lands, RC | UC)
{
	struct buffer source = buffer_filled(near, 16, 1);

	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		struct buffer target;
		struct qp a, b;

		connect_pair(&a, &b);
		target = flawed(far, 16, flaw, IBV_ACCESS_REMOTE_WRITE);
		if (transport == RC)
			post_recv(&a, 2, source);
		post(&a, write_of(1, source, target));
		if (transport == UC) {
			sent(&a, 1);
			expect_delivery(&a, &b);
		} else {
			expect_recv(&a, 2, IBV_WC_WR_FLUSH_ERR);
		}
		expect_blank(target);
	}
}

static void expect_local_violations(enum ibv_wr_opcode opcode, size_t length)
{
	bool stores = opcode != IBV_WR_SEND && opcode != IBV_WR_RDMA_WRITE;

	for (enum flaw flaw = 0; flaw < (stores ? FLAWS : NO_RIGHT); flaw++) {
		struct buffer remote = length == 8 ? word_new(far, 1) : inbox_new(far, length);
		struct buffer local;
		struct qp a, b;

		connect_pair(&a, &b);
		post_recv(&b, 1, remote);
		if (stores)
			fill(remote, 1);
		local = flawed(near, length, flaw, IBV_ACCESS_LOCAL_WRITE);
		if (!stores)
			fill(local, 1);
		perform(&a,
			opcode == IBV_WR_SEND ? send_of(1, local)
					      : rdma_of(opcode, 1, local, remote),
			IBV_WC_LOC_PROT_ERR);
		expect_explained(&a);
		expect_blank(stores ? local : remote);
	}
}

TEST(local_send, RC | UC | UD)
{
	expect_local_violations(IBV_WR_SEND, 16);
}

TEST(local_write, RC)
{
	expect_local_violations(IBV_WR_RDMA_WRITE, 16);
}

TEST(local_read, RC | IB)
{
	expect_local_violations(IBV_WR_RDMA_READ, 16);
}

TEST(local_atomic, RC | IB | ATOMICS)
{
	expect_local_violations(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
}

TEST(bad_second_piece, RC)
{
	struct buffer pieces[] = { buffer_filled(near, 16, 1), flawed(near, 16, ENDS_AFTER, 0) };
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, buffer_new(far, 32));
	perform(&a, with_pieces(send_of(1, pieces[0]), pieces, 2), IBV_WC_LOC_PROT_ERR);
}

static void expect_receive_violations(size_t length)
{
	struct buffer source = buffer_filled(near, length, 1);

	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		struct buffer inbox;
		struct qp a, b;

		connect_pair(&a, &b);
		inbox = flawed(far, header_size() + length, flaw, IBV_ACCESS_LOCAL_WRITE);
		post_recv(&b, 1, inbox);
		perform(&a, send_of(1, source),
			transport == RC ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS);
		expect_recv(&b, 1, IBV_WC_LOC_PROT_ERR);
		expect_state(&b, IBV_QPS_ERR);
		/* The packets before the one that crosses the bound may have been placed. */
		expect_blank(flaw == ENDS_AFTER ? slice(inbox, inbox.length - 1, 1) : inbox);
	}
}

TEST(receive_buffer, RC | UC | UD | IB)
{
	expect_receive_violations(16);
}

TEST(long_receive_buffer, RC | IB)
{
	expect_receive_violations(70000);
}

TEST(receive_too_short, RC | IB)
{
	const size_t sizes[] = { 1, 100, 5000, 70000 };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct buffer inbox = buffer_new(far, sizes[i]);
		struct qp a, b;

		note("%zu bytes", sizes[i]);
		connect_pair(&a, &b);
		post_recv(&b, 1, slice(inbox, 0, sizes[i] - 1));
		post_recv(&b, 2, inbox);
		perform(&a, send_of(1, buffer_filled(near, sizes[i], 1)), IBV_WC_REM_INV_REQ_ERR);
		expect_recv(&b, 1, IBV_WC_LOC_LEN_ERR);
		expect_recv(&b, 2, IBV_WC_WR_FLUSH_ERR);
		expect_state(&a, IBV_QPS_ERR);
		expect_state(&b, IBV_QPS_ERR);
		expect_blank(slice(inbox, sizes[i] - 1, 1));
	}
}

/* The receiver may drop the message or report it. With UD, the header counts. */
TEST(unreliable_receive_too_short, UC | UD)
{
	struct buffer inbox = inbox_new(far, 100);
	struct ibv_wc wc;
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, slice(inbox, 0, inbox.length - 1));
	succeed(&a, send_of(1, buffer_filled(near, 100, 1)));
	if (try_completion(far, b.recv_cq, &wc) && wc.status != IBV_WC_LOC_LEN_ERR) {
		MUST(wc.status != IBV_WC_SUCCESS);
		complain("the receive failed with \"%s\"", ibv_wc_status_str(wc.status));
	}
	expect_blank(slice(inbox, inbox.length - 1, 1));
	expect_state(&a, IBV_QPS_RTS);
}

/* Both statuses are in use: the specification's invalid request, and hardware's access error. */
static void expect_refused_by_qp(enum ibv_wr_opcode opcode, unsigned int right)
{
	struct buffer remote = word_new(far, 5), local = word_new(near, 6);
	enum ibv_wc_status status;
	struct qp a, b;

	note("opcode %d", opcode);
	connect_pair(&a, &b);
	succeed(&a, rdma_of(opcode, 1, word_new(near, 0), word_new(far, 0)));
	OK(try_modify(far, b.ibv,
		      (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS,
					    .qp_access_flags = plan.access & ~right },
		      IBV_QP_STATE | IBV_QP_ACCESS_FLAGS));
	post(&a, rdma_of(opcode, 2, local, remote));
	status = next_completion(near, a.send_cq).status;
	MUST(status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR);
	EQUAL(word_at(remote), 5);
	EQUAL(word_at(local), 6);
}

TEST(rights_of_the_qp, RC | IB)
{
	expect_refused_by_qp(IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE);
	expect_refused_by_qp(IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ);
	if (plan.access & IBV_ACCESS_REMOTE_ATOMIC)
		expect_refused_by_qp(IBV_WR_ATOMIC_CMP_AND_SWP, IBV_ACCESS_REMOTE_ATOMIC);
}

static void add_misaligned(struct qp *a, struct qp *b)
{
	struct buffer room = buffer_new(far, 32);

	connect_pair(a, b);
	perform(a, add_of(1, word_new(near, 0), slice(room, 4 + -room.address % 8, 8), 1),
		IBV_WC_REM_INV_REQ_ERR);
	expect_blank(room);
}

TEST(misaligned_atomic, RC | IB | ATOMICS)
{
	struct qp a, b;

	add_misaligned(&a, &b);
	expect_state(&b, IBV_QPS_ERR);
}

TEST(request_error_event, RC | IB | ATOMICS)
{
	struct qp a, b;

	add_misaligned(&a, &b);
	expect_event(far, IBV_EVENT_QP_REQ_ERR, b.ibv);
}

static void write_with_wrong_key(struct qp *a, struct qp *b)
{
	connect_pair(a, b);
	post_recv(b, 7, buffer_new(far, 8));
	perform(a, write_of(1, buffer_filled(near, 8, 1), flawed(far, 8, WRONG_KEY, 0)),
		IBV_WC_REM_ACCESS_ERR);
}

TEST(access_error_fails_the_responder, RC | IB)
{
	struct qp a, b;

	write_with_wrong_key(&a, &b);
	expect_recv(&b, 7, IBV_WC_WR_FLUSH_ERR);
	expect_state(&b, IBV_QPS_ERR);
}

TEST(access_error_event, RC | IB)
{
	struct qp a, b;

	write_with_wrong_key(&a, &b);
	expect_event(far, IBV_EVENT_QP_ACCESS_ERR, b.ibv);
}

/* The request has taken a receive by then, and that reports the error. */
TEST(refused_write_with_immediate_ends_its_receive, RC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1), target;
	struct qp a, b;

	connect_pair(&a, &b);
	target = flawed(far, 8, WRONG_KEY, IBV_ACCESS_REMOTE_WRITE);
	post_recv(&b, 1, buffer_new(far, 8));
	post_recv(&b, 2, buffer_new(far, 8));
	perform(&a, with_immediate(write_of(3, source, target), 7), IBV_WC_REM_ACCESS_ERR);
	expect_recv(&b, 1, IBV_WC_LOC_ACCESS_ERR);
	expect_recv(&b, 2, IBV_WC_WR_FLUSH_ERR);
	expect_blank(target);
}

/* What came before an error succeeds, and what comes after is flushed without effect. */
static void expect_error_in_a_chain(bool local)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 24);
	struct work works[] = {
		send_of(1, source),
		write_of(2, source, target),
		unsignalled(local ? write_of(3, flawed(near, 8, WRONG_KEY, 0), target)
				  : write_of(3, source, flawed(far, 8, WRONG_KEY, 0))),
		unsignalled(write_of(4, source, slice(target, 8, 8))),
		write_of(5, source, slice(target, 16, 8)),
	};
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, buffer_new(far, 8));
	post_recv(&a, 6, buffer_new(near, 8));
	OK(try_post_all(&a, works, 5));
	sent(&a, 1);
	sent(&a, 2);
	expect_send(&a, 3, local ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR);
	expect_send(&a, 4, IBV_WC_WR_FLUSH_ERR);
	expect_send(&a, 5, IBV_WC_WR_FLUSH_ERR);
	expect_recv(&a, 6, IBV_WC_WR_FLUSH_ERR);
	received(&b, 1);
	expect_pattern(slice(target, 0, 8), 1);
	expect_blank(slice(target, 8, 16));
}

TEST(remote_error_in_a_chain, RC | IB)
{
	expect_error_in_a_chain(false);
}

TEST(local_error_in_a_chain, RC | IB)
{
	expect_error_in_a_chain(true);
}

/* An unreliable QP loses only its send queue, and can be given it back. */
TEST(send_queue_error_state, UC | UD)
{
	struct qp a, b;

	connect_pair(&a, &b);
	perform(&a, send_of(1, flawed(near, 8, WRONG_KEY, 0)), IBV_WC_LOC_PROT_ERR);
	expect_state(&a, IBV_QPS_SQE);
	perform(&a, send_of(2, buffer_filled(near, 8, 1)), IBV_WC_WR_FLUSH_ERR);
	expect_delivery(&b, &a);
	qp_force(&a, IBV_QPS_RTS);
	expect_delivery(&a, &b);
}

TEST(error_spares_other_connections, RC | IB)
{
	struct qp a, b, c, d;

	connect_pair(&c, &d);
	write_with_wrong_key(&a, &b);
	expect_delivery(&c, &d);
	expect_delivery(&d, &c);
}

/* A provider that caches what a key means must forget it with the region. */
TEST(used_key_dies_with_its_region, RC | IB)
{
	for (int local = 0; local < 2; local++) {
		struct buffer source = buffer_filled(near, 64, 1), target = buffer_new(far, 64);
		struct qp a, b;

		connect_pair(&a, &b);
		succeed(&a, write_of(1, source, target));
		OK(local ? try_destroy(near, source.mr) : try_destroy(far, target.mr));
		fill(source, 2);
		perform(&a, write_of(2, source, target),
			local ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR);
		expect_pattern(target, 1);
	}
}

TEST(receive_buffer_deregistered_after_posting, RC | IB)
{
	const size_t sizes[] = { 16, 70000 };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct buffer inbox = buffer_new(far, sizes[i]);
		struct qp a, b;

		connect_pair(&a, &b);
		post_recv(&b, 1, inbox);
		OK(try_destroy(far, inbox.mr));
		perform(&a, send_of(1, buffer_filled(near, sizes[i], 1)), IBV_WC_REM_OP_ERR);
		MUST(next_completion(far, b.recv_cq).status != IBV_WC_SUCCESS);
		expect_blank(inbox);
	}
}

static REMOTE(int, revoke_and_blank, struct buffer, target)
{
	AWAIT(!holds(slice(target, 0, 1), 0, 0));
	OK(try_destroy(end, target.mr));
	fill(target, 0);
	return 0;
}

TEST(no_byte_lands_after_deregistration, RC | IB)
{
	struct buffer source = buffer_filled(near, 200000, 1), target = buffer_new(far, 200000);
	struct qp a, b;

	connect_pair(&a, &b);
	for (int id = 0; id < 16; id++)
		post(&a, write_of(id, source, target));
	revoke_and_blank(far, target);
	post(&a, write_of(16, source, target));
	for (int id = 0; id < 16; id++)
		next_completion(near, a.send_cq);
	MUST(next_completion(near, a.send_cq).status != IBV_WC_SUCCESS);
	expect_blank(target);
}
