// SPDX-License-Identifier: BSD-2-Clause
/* What the posting calls accept: depth, signalling, bad_wr, and batches of ibv_wr_*. */
#include "harness/suite.h"

#define FULL "full|max_send_wr|max_recv_wr|max_wr"

/* Some kernels tell how far they rounded a depth up only when they are asked again. */
static void connect_shallow(struct qp *a, struct qp *b)
{
	struct ibv_qp_cap queried;

	plan.cap.max_send_wr = plan.cap.max_recv_wr = 5;
	connect_pair(a, b);
	queried = qp_query(a).cap;
	a->cap.max_send_wr = max(a->cap.max_send_wr, queried.max_send_wr);
	a->cap.max_recv_wr = max(a->cap.max_recv_wr, queried.max_recv_wr);
}

TEST(only_signalled_requests_complete, RC | UC | UD)
{
	struct buffer source = buffer_filled(near, 8, 1), inbox = inbox_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	for (int id = 1; id <= 9; id++) {
		post_recv(&b, id, inbox);
		post(&a, id % 3 ? unsignalled(send_of(id, source)) : send_of(id, source));
	}
	for (int id = 1; id <= 9; id++)
		received(&b, id);
	for (int id = 3; id <= 9; id += 3)
		sent(&a, id);
	expect_nothing(near, a.send_cq);
}

TEST(signal_all, RC | UC | UD)
{
	struct qp a, b;

	plan.signal_all = true;
	connect_pair(&a, &b);
	post_recv(&b, 1, inbox_new(far, 8));
	succeed(&a, unsignalled(send_of(1, buffer_filled(near, 8, 1))));
}

/* No receive is posted, so nothing leaves the queue. */
TEST(send_queue_depth, RC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1), inbox = buffer_new(far, 8);
	struct qp a, b;

	connect_shallow(&a, &b);
	for (uint32_t id = 0; id < a.cap.max_send_wr; id++)
		post(&a, send_of(id, source));
	REFUSED(try_post(&a, send_of(999, source)), ENOMEM, FULL);
	for (uint32_t id = 0; id < a.cap.max_send_wr; id++) {
		post_recv(&b, id, inbox);
		sent(&a, id);
		received(&b, id);
	}
	expect_delivery(&a, &b);
}

/* The classic bug: it shows on hardware, so it must show everywhere. */
TEST(unsignalled_requests_keep_their_slots, RC)
{
	struct buffer source = buffer_filled(near, 8, 1), inbox = buffer_new(far, 8);
	struct qp a, b;

	connect_shallow(&a, &b);
	for (uint32_t id = 0; id < a.cap.max_send_wr; id++) {
		post_recv(&b, id, inbox);
		post(&a, unsignalled(send_of(id, source)));
		received(&b, id);
	}
	expect_nothing(near, a.send_cq);
	REFUSED(try_post(&a, write_of(999, source, inbox)), ENOMEM, "signal");
}

TEST(slots_stay_taken_until_polled, RC)
{
	struct buffer source = buffer_filled(near, 8, 1), inbox = buffer_new(far, 8);
	struct qp a, b;

	connect_shallow(&a, &b);
	for (uint32_t id = 0; id < a.cap.max_send_wr; id++) {
		post_recv(&b, id, inbox);
		post(&a, send_of(id, source));
		received(&b, id);
	}
	expect_nothing(near, a.recv_cq);
	REFUSED(try_post(&a, write_of(999, source, inbox)), ENOMEM, FULL);
	sent(&a, 0);
	post(&a, write_of(999, source, inbox));
}

TEST(one_completion_frees_the_slots_before_it, RC | UC)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);
	struct qp a, b;

	connect_shallow(&a, &b);
	for (int round = 0; round < 5; round++) {
		for (uint32_t i = 1; i < a.cap.max_send_wr; i++)
			post(&a, unsignalled(write_of(999, source, target)));
		succeed(&a, write_of(round, source, target));
	}
}

static void expect_receive_depth(const struct qp *a, const struct qp *b, uint32_t depth)
{
	struct buffer inbox = inbox_new(near, 8), source = buffer_filled(far, 8, 1);
	struct ibv_recv_wr wrs[128], *bad = NULL;
	struct ibv_sge sge = sge_of(inbox);

	MUST(depth + 2 <= ARRAY_SIZE(wrs));
	for (uint32_t i = 0; i < depth + 2; i++)
		wrs[i] = (struct ibv_recv_wr){ i, i <= depth ? &wrs[i + 1] : NULL, &sge, 1 };
	REFUSED(a->srq ? ibv_post_srq_recv(a->srq, wrs, &bad) : ibv_post_recv(a->ibv, wrs, &bad),
		ENOMEM, FULL);
	MUST(bad == &wrs[depth]);
	for (uint32_t id = 0; id < depth; id++) {
		succeed(b, send_of(id, source));
		received(a, id);
	}
	expect_delivery(b, a);
}

TEST(receive_queue_depth, RC | UD)
{
	struct qp a, b;

	connect_shallow(&a, &b);
	expect_receive_depth(&a, &b, a.cap.max_recv_wr);
}

TEST(shared_queue_depth, RC | SRQ)
{
	struct ibv_srq_init_attr init = { .attr = { 5, 1, 0 } };
	struct qp a, b = qp_new(far);
	struct ibv_srq_attr queried = { 0 };

	plan.srq = KEEP(ibv_create_srq(near->pd, &init));
	a = qp_new(near);
	qp_connect(&a, &b);
	ibv_query_srq(a.srq, &queried);
	expect_receive_depth(&a, &b, max(init.attr.max_wr, queried.max_wr));
}

/* The request before @bad_work goes out, and neither it nor the one after it does. */
static void expect_stop_at(const struct qp *a, const struct qp *b, struct work bad_work,
			   int entries, const char *words)
{
	struct buffer source = buffer_filled(near, 1, 1);
	struct work works[] = { send_of(1, source), bad_work, send_of(3, source) };
	struct ibv_send_wr *first = chain(a, works, 3), *bad = NULL;
	struct ibv_sge many[256];

	MUST(entries <= (int)ARRAY_SIZE(many));
	for (int i = 0; i < entries; i++)
		many[i] = bad_work.sge[0];
	works[1].wr.sg_list = many;
	works[1].wr.num_sge = entries;
	post_recv(b, 1, inbox_new(far, 1));
	REFUSED(ibv_post_send(a->ibv, first, &bad), EINVAL, words);
	MUST(bad == &works[1].wr);
	sent(a, 1);
	received(b, 1);
	expect_delivery(a, b);
}

TEST(too_many_send_entries, RC | UD)
{
	struct qp a, b;

	connect_pair(&a, &b);
	expect_stop_at(&a, &b, send_of(2, buffer_new(near, 1)), a.cap.max_send_sge + 1, "sge");
}

TEST(too_much_inline_data, RC | UD)
{
	struct qp a, b;

	connect_pair(&a, &b);
	expect_stop_at(&a, &b,
		       with_flags(send_of(2, buffer_new(near, a.cap.max_inline_data + 1)),
				  IBV_SEND_INLINE),
		       1, "inline");
}

TEST(unknown_opcode, RC)
{
	struct buffer local = buffer_new(near, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	expect_stop_at(&a, &b, rdma_of(99, 2, local, local), 1, "opcode");
}

/* A provider may refuse it at once or complete it in error, but must not carry it out. */
TEST(opcode_of_another_transport, UC | UD)
{
	struct buffer local = buffer_new(near, 8), remote = buffer_filled(far, 8, 1);
	struct work work = read_of(1, local, remote);
	struct ibv_send_wr *bad = NULL;
	struct qp a, b;

	connect_pair(&a, &b);
	if (ibv_post_send(a.ibv, chain(&a, &work, 1), &bad))
		MUST(bad == &work.wr);
	else
		expect_send(&a, 1, IBV_WC_LOC_QP_OP_ERR);
	expect_blank(local);
}

TEST(too_many_receive_entries, RC | UD)
{
	struct buffer inbox = inbox_new(near, 8);
	struct ibv_sge many[256];
	struct ibv_recv_wr wrs[] = { { 1, &wrs[1], many, 1 },
				     { 2, &wrs[2], many, 0 },
				     { 3, NULL, many, 1 } };
	struct ibv_recv_wr *bad = NULL;
	struct qp a, b;

	connect_pair(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(many); i++)
		many[i] = sge_of(inbox);
	wrs[1].num_sge = a.cap.max_recv_sge + 1;
	REFUSED(ibv_post_recv(a.ibv, wrs, &bad), EINVAL, "sge");
	MUST(bad == &wrs[1]);
	succeed(&b, send_of(1, buffer_filled(far, 8, 1)));
	received(&a, 1);
	expect_delivery(&b, &a);
}

TEST(chain_longer_than_the_queue, RC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct ibv_send_wr *bad = NULL;
	struct work works[128];
	struct qp a, b;

	connect_shallow(&a, &b);
	MUST(a.cap.max_send_wr + 2 <= ARRAY_SIZE(works));
	for (uint32_t id = 0; id < a.cap.max_send_wr + 2; id++)
		works[id] = send_of(id, source);
	REFUSED(ibv_post_send(a.ibv, chain(&a, works, a.cap.max_send_wr + 2), &bad), ENOMEM, FULL);
	MUST(bad == &works[a.cap.max_send_wr].wr);
	post_recv(&b, 0, buffer_new(far, 8));
	sent(&a, 0);
}

TEST(aborted_batch_posts_nothing, RC)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct ibv_qp_ex *qp;
	struct qp a, b;

	plan.post_wr = true;
	connect_pair(&a, &b);
	qp = MUST(ibv_qp_to_qp_ex(a.ibv));
	for (uint32_t round = 0; round <= a.cap.max_send_wr; round++) {
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send(qp);
		ibv_wr_set_sge(qp, source.lkey, source.address, source.length);
		ibv_wr_abort(qp);
	}
	ibv_wr_start(qp);
	OK(ibv_wr_complete(qp));
	expect_delivery(&a, &b);
}

TEST(batch_with_a_mistake_posts_nothing, RC)
{
	struct work works[2];
	struct qp a, b;

	plan.post_wr = true;
	connect_pair(&a, &b);
	works[0] = send_of(1, buffer_filled(near, 8, 1));
	works[1] = with_flags(send_of(2, buffer_new(near, a.cap.max_inline_data + 1)),
			      IBV_SEND_INLINE);
	REFUSED(try_post_all(&a, works, 2), ANY_ERROR, "inline");
	expect_delivery(&a, &b);
}

/* Each letter is a call: 'w' begins a write, and 'd' sets data. */
static int try_batch(struct ibv_qp_ex *qp, const char *calls, struct buffer source,
		     struct buffer target)
{
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	for (; *calls; calls++) {
		if (*calls == 'w')
			ibv_wr_rdma_write(qp, target.rkey, target.address);
		else
			ibv_wr_set_sge(qp, source.lkey, source.address, source.length);
	}
	return ibv_wr_complete(qp);
}

TEST(batch_with_a_setter_missing_or_astray_posts_nothing, RC)
{
	static const char *const batches[] = { "w", "wdw", "wwd", "d", "dwd", "wdd" };
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);
	struct ibv_qp_ex *qp;
	struct qp a, b;

	need("setter-checks", library_is_ours());
	plan.post_wr = true;
	connect_pair(&a, &b);
	qp = MUST(ibv_qp_to_qp_ex(a.ibv));
	for (size_t i = 0; i < ARRAY_SIZE(batches); i++) {
		note("calls %s", batches[i]);
		REFUSED(try_batch(qp, batches[i], source, target), EINVAL, "ibv_wr_set_");
	}
	expect_delivery(&a, &b);
	expect_blank(target);
}

TEST(batch_longer_than_the_queue_posts_nothing, RC)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct work works[128];
	struct qp a, b;

	plan.post_wr = true;
	connect_shallow(&a, &b);
	MUST(a.cap.max_send_wr < ARRAY_SIZE(works));
	for (uint32_t id = 0; id <= a.cap.max_send_wr; id++)
		works[id] = send_of(id, source);
	REFUSED(try_post_all(&a, works, a.cap.max_send_wr + 1), ENOMEM, FULL);
	expect_delivery(&a, &b);
}

TEST(both_apis_on_one_qp, RC | UD)
{
	struct qp a, b;

	plan.post_wr = true;
	connect_pair(&a, &b);
	for (int i = 0; i < 6; i++) {
		a.post_wr = i % 2;
		expect_delivery(&a, &b);
	}
}
