// SPDX-License-Identifier: BSD-2-Clause
/* Memory windows of both types. The near end binds them, and the far end reaches through them. */
#include "harness/suite.h"

#define READ_WRITE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

static struct qp a, b;
/* The region grants no remote right itself. */
static struct buffer region, source;
static struct ibv_mw *window;

static void set_up(enum ibv_mw_type type)
{
	unsigned int flags = near->device.device_cap_flags;

	if (type == IBV_MW_TYPE_1)
		need("window-1", flags & IBV_DEVICE_MEM_WINDOW);
	else
		need("window-2",
		     flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B));
	plan.more_capability = "window-2";
	if (type == IBV_MW_TYPE_2)
		plan.more_send_ops = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV |
				     (transport == RC ? IBV_QP_EX_WITH_SEND_WITH_INV : 0);
	connect_pair(&a, &b);
	region = registered(memory_new(near, 9000, options.memory), near->pd,
			    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	source = buffer_filled(far, 9000, 1);
	window = KEEP(ibv_alloc_mw(near->pd, type));
	MUST(window->pd == near->pd && window->context == near->context && window->type == type);
}

/* Posts a bind as request 100, and puts the window's new key into @part. */
static int try_bind(struct buffer *part, unsigned int access)
{
	struct ibv_mw_bind bind = { 100,
				    IBV_SEND_SIGNALED,
				    { part->mr, part->address, part->length, access } };
	struct work work = send_of(100, slice(*part, 0, 0));
	int error;

	if (access & IBV_ACCESS_ZERO_BASED)
		part->address = 0;
	if (window->type == IBV_MW_TYPE_1) {
		error = ibv_bind_mw(a.ibv, window, &bind);
		part->rkey = window->rkey;
		return error;
	}
	work.wr.opcode = IBV_WR_BIND_MW;
	work.wr.bind_mw.mw = window;
	work.wr.bind_mw.bind_info = bind.bind_info;
	work.wr.bind_mw.rkey = part->rkey = ibv_inc_rkey(window->rkey);
	error = try_post(&a, work);
	/* With type 2, keeping this up to date is the program's job. */
	window->rkey = part->rkey;
	return error;
}

static struct buffer bound(size_t offset, size_t length, unsigned int access)
{
	struct buffer view = slice(region, offset, length);

	OK(try_bind(&view, access));
	EQUAL(sent(&a, 100).opcode, IBV_WC_BIND_MW);
	return view;
}

static void expect_open(struct buffer view)
{
	fill(view, 0);
	succeed(&b, write_of(1, slice(source, 0, view.length), view));
	AWAIT(holds(view, 1, 0));
	fill(view, 0);
}

/* This ends an RC connection. */
static void expect_closed(struct buffer view)
{
	perform(&b, write_of(2, slice(source, 0, view.length), view),
		transport == RC ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
	if (transport == UC)
		expect_delivery(&b, &a);
	expect_blank(region);
}

static struct work invalidation_of(enum ibv_wr_opcode opcode, struct buffer local, uint32_t rkey)
{
	struct work work = send_of(101, local);

	work.wr.opcode = opcode;
	work.wr.invalidate_rkey = rkey;
	return work;
}

static void invalidate(struct buffer view)
{
	EQUAL(succeed(&a, invalidation_of(IBV_WR_LOCAL_INV, slice(view, 0, 0), view.rkey)).opcode,
	      IBV_WC_LOCAL_INV);
}

/* Declares NAME_1 and NAME_2, which share a body. */
#define WINDOW_TEST(name, flags)       \
	static void name(void);        \
	TEST(name##_1, (flags) | IB)   \
	{                              \
		set_up(IBV_MW_TYPE_1); \
		name();                \
	}                              \
	TEST(name##_2, (flags) | IB)   \
	{                              \
		set_up(IBV_MW_TYPE_2); \
		name();                \
	}                              \
	static void name(void)

WINDOW_TEST(opens_its_range, RC | UC)
{
	expect_open(bound(1001, 5000, IBV_ACCESS_REMOTE_WRITE));
}

WINDOW_TEST(is_bounded, RC | UC)
{
	struct buffer view = bound(1001, 5000, IBV_ACCESS_REMOTE_WRITE);

	expect_closed(slice(view, 4993, 8));
}

WINDOW_TEST(grants_only_its_rights, RC)
{
	struct buffer view = bound(64, 5000, IBV_ACCESS_REMOTE_READ), copy = buffer_new(far, 5000);

	fill(view, 2);
	succeed(&b, read_of(1, copy, view));
	expect_pattern(copy, 2);
	fill(view, 0);
	expect_closed(view);
}

WINDOW_TEST(serves_atomics, RC | ATOMICS)
{
	struct buffer view = bound(-region.address % 8, 8, IBV_ACCESS_REMOTE_ATOMIC);
	uint64_t before = word_at(view);

	succeed(&b, add_of(1, word_new(far, 0), view, 5));
	EQUAL(word_at(view), before + 5);
}

WINDOW_TEST(unbound_opens_nothing, RC)
{
	region.rkey = window->rkey;
	expect_closed(region);
}

WINDOW_TEST(closes_when_deallocated, RC)
{
	struct buffer view = bound(0, 64, READ_WRITE);

	expect_open(view);
	OK(try_destroy(near, window));
	expect_closed(view);
}

WINDOW_TEST(holds_its_region, RC)
{
	struct buffer view = bound(0, 64, READ_WRITE);

	REFUSED(try_destroy(near, region.mr), ANY_ERROR, "window|MW");
	expect_open(view);
	OK(try_destroy(near, window));
	OK(try_destroy(near, region.mr));
}

/* The key may be sent straight after the bind, since the two are ordered. */
WINDOW_TEST(send_follows_bind, RC)
{
	struct buffer view = slice(region, 0, 64);

	post_recv(&b, 1, buffer_new(far, 8));
	OK(try_bind(&view, READ_WRITE));
	post(&a, send_of(1, buffer_new(near, 8)));
	received(&b, 1);
	expect_open(view);
}

static void expect_bad_bind(struct buffer part, unsigned int access)
{
	if (!try_bind(&part, access)) {
		expect_send(&a, 100, IBV_WC_MW_BIND_ERR);
		expect_state(&a, IBV_QPS_ERR);
	}
}

WINDOW_TEST(bind_beyond_the_region, RC)
{
	expect_bad_bind(slice(region, 1, region.length), READ_WRITE);
}

WINDOW_TEST(bind_needs_the_regions_leave, RC)
{
	expect_bad_bind(registered(region, near->pd, IBV_ACCESS_LOCAL_WRITE), READ_WRITE);
}

WINDOW_TEST(bind_for_writing_needs_a_writable_region, RC)
{
	expect_bad_bind(registered(region, near->pd, IBV_ACCESS_MW_BIND), IBV_ACCESS_REMOTE_WRITE);
}

WINDOW_TEST(bind_across_domains, RC)
{
	expect_bad_bind(
		registered(region, pd_new(near), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
		READ_WRITE);
}

TEST(rebinding_retires_the_old_key, RC | IB)
{
	struct buffer before, after;

	set_up(IBV_MW_TYPE_1);
	before = bound(0, 64, READ_WRITE);
	expect_open(before);
	after = bound(0, 128, READ_WRITE);
	MUST(after.rkey != before.rkey);
	expect_open(after);
	expect_closed(before);
}

TEST(empty_bind_unbinds, RC | IB)
{
	struct buffer view;

	set_up(IBV_MW_TYPE_1);
	view = bound(0, 64, READ_WRITE);
	view.rkey = bound(0, 0, 0).rkey;
	OK(try_destroy(near, region.mr));
	expect_closed(view);
}

TEST(type_1_serves_the_whole_domain, RC | IB)
{
	struct buffer view;

	set_up(IBV_MW_TYPE_1);
	view = bound(0, 64, READ_WRITE);
	connect_pair(&a, &b);
	expect_open(view);
}

TEST(type_2_serves_one_qp, RC | IB)
{
	struct buffer view;

	set_up(IBV_MW_TYPE_2);
	view = bound(0, 64, READ_WRITE);
	connect_pair(&a, &b);
	expect_closed(view);
}

TEST(zero_based, RC | IB)
{
	set_up(IBV_MW_TYPE_2);
	expect_open(slice(bound(4000, 200, READ_WRITE | IBV_ACCESS_ZERO_BASED), 100, 100));
}

TEST(local_invalidation, RC | UC | IB)
{
	struct buffer view;

	set_up(IBV_MW_TYPE_2);
	for (int round = 0; round < 3; round++) {
		view = bound(round * 64, 64, IBV_ACCESS_REMOTE_WRITE);
		expect_open(view);
		invalidate(view);
	}
	expect_closed(view);
}

TEST(type_2_must_be_invalidated_before_rebinding, RC | IB)
{
	set_up(IBV_MW_TYPE_2);
	bound(0, 64, READ_WRITE);
	expect_bad_bind(region, READ_WRITE);
}

TEST(remote_invalidation, RC | IB)
{
	struct buffer inbox = buffer_new(near, 8), view;
	struct ibv_wc wc;

	set_up(IBV_MW_TYPE_2);
	view = bound(0, 64, READ_WRITE);
	expect_open(view);
	post_recv(&a, 1, inbox);
	wc = succeed(&b, invalidation_of(IBV_WR_SEND_WITH_INV, slice(source, 0, 8), view.rkey));
	EQUAL(wc.opcode, IBV_WC_SEND);
	/* The key is dead before the target has polled. */
	expect_closed(view);
	wc = received(&a, 1);
	EQUAL(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
	EQUAL(wc.invalidated_rkey, view.rkey);
	expect_pattern(inbox, 1);
}

TEST(type_1_cannot_be_invalidated, RC | IB)
{
	struct buffer view;

	set_up(IBV_MW_TYPE_2);
	need("window-1", near->device.device_cap_flags & IBV_DEVICE_MEM_WINDOW);
	window = KEEP(ibv_alloc_mw(near->pd, IBV_MW_TYPE_1));
	view = bound(0, 64, READ_WRITE);
	post(&a, invalidation_of(IBV_WR_LOCAL_INV, slice(view, 0, 0), view.rkey));
	MUST(next_completion(near, a.send_cq).status != IBV_WC_SUCCESS);
	connect_pair(&a, &b);
	expect_open(view);
}
