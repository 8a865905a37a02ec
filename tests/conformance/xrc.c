// SPDX-License-Identifier: BSD-2-Clause
/* What only XRC has: domains shared through a file, many SRQs behind one QP, and shared QPs. */
#include <fcntl.h>

#include "harness/suite.h"

static struct ibv_xrcd *try_open(int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd,
					   flags };

	return ibv_open_xrcd(near->context, &attr);
}

struct path {
	char text[PATH_MAX];
};

static REMOTE(struct ibv_xrcd *, domain_of_file, struct path, path)
{
	int fd = open(path.text, O_RDONLY | O_CLOEXEC);
	struct ibv_xrcd *xrcd;

	MUST(fd >= 0);
	xrcd = xrcd_new(end, fd);
	close(fd);
	return xrcd;
}

/* Opens one domain at both ends, and returns the descriptor of its file. */
static int share_domain(struct ibv_xrcd **here, struct ibv_xrcd **there)
{
	struct path path = { 0 };
	int fd;

	need("one-host", !memcmp(near->gid.raw, far->gid.raw, sizeof(far->gid)));
	fd = temporary_file(path.text);
	*there = domain_of_file(far, path);
	OK(unlink(path.text));
	*here = KEEP(try_open(fd, 0));
	return fd;
}

struct receiver {
	struct ibv_srq *srq;
	struct ibv_cq *cq;
	uint32_t number;
};

static REMOTE(struct receiver, receiver_new, struct ibv_xrcd *, xrcd, struct ibv_pd *, pd,
	      struct plan, how)
{
	struct receiver receiver = { .cq = cq_new(end, how, NULL) };

	receiver.srq = srq_new(end, how, pd, xrcd, receiver.cq);
	OK(ibv_get_srq_num(receiver.srq, &receiver.number));
	return receiver;
}

/* @target as it looks when its messages go to a new SRQ of @end. */
static struct qp with_new_srq(struct qp target, struct end *end, struct ibv_xrcd *xrcd,
			      struct ibv_pd *pd)
{
	struct receiver receiver = receiver_new(end, xrcd, pd, plan);

	target.side = end - ends;
	target.srq = receiver.srq;
	target.recv_cq = receiver.cq;
	target.srq_number = receiver.number;
	return target;
}

static void expect_delivery_to(struct qp *sender, const struct qp *target)
{
	sender->peer_srq_number = target->srq_number;
	expect_delivery(sender, target);
}

TEST(domain_lives_while_it_is_open, XRC)
{
	struct ibv_xrcd *here, *there;
	int fd = share_domain(&here, &there);

	OK(try_destroy(near, here));
	REFUSED_NULL(try_open(fd, O_CREAT | O_EXCL), ANY_ERROR, "exist|EXCL");
	OK(try_destroy(far, there));
	REFUSED_NULL(try_open(fd, 0), ANY_ERROR, "O_CREAT|no XRC|no domain");
	KEEP(try_open(fd, O_CREAT | O_EXCL));
	close(fd);
	REFUSED_NULL(try_open(fd, O_CREAT), EBADF, "descriptor|fd");
}

TEST(domain_in_use, XRC)
{
	struct ibv_xrcd *xrcd = xrcd_new(near, -1);
	struct receiver receiver = receiver_new(near, xrcd, near->pd, plan);

	REFUSED(try_destroy(near, xrcd), EBUSY, "SRQ|shared");
	REFUSED(try_destroy(near, receiver.cq), EBUSY, "SRQ|shared");
	OK(try_destroy(near, receiver.srq));
	OK(try_destroy(near, xrcd));
}

TEST(one_qp_feeds_many_srqs, XRC)
{
	struct qp a = qp_new(near), targets[3];

	plan.xrcd = xrcd_new(far, -1);
	targets[0] = qp_new(far);
	qp_connect(&a, &targets[0]);
	for (int i = 1; i < 3; i++)
		targets[i] = with_new_srq(targets[0], far, plan.xrcd, far->pd);
	for (int i = 0; i < 7; i++)
		expect_delivery_to(&a, &targets[i % 3]);
}

TEST(srqs_of_both_ends_share_a_qp, XRC)
{
	struct qp a = qp_new(near), b, own;
	struct ibv_xrcd *here;

	close(share_domain(&here, &plan.xrcd));
	b = qp_new(far);
	qp_connect(&a, &b);
	own = with_new_srq(b, near, here, near->pd);
	for (int i = 0; i < 5; i++)
		expect_delivery_to(&a, i % 2 ? &own : &b);
}

TEST(srq_of_another_domain, XRC)
{
	struct buffer inbox = buffer_new(far, 8);
	struct qp a, b, outsider;

	connect_pair(&a, &b);
	outsider = with_new_srq(b, far, xrcd_new(far, -1), far->pd);
	post_recv(&outsider, 1, inbox);
	a.peer_srq_number = outsider.srq_number;
	post(&a, send_of(1, buffer_filled(near, 8, 1)));
	MUST(next_completion(near, a.send_cq).status != IBV_WC_SUCCESS);
	expect_nothing(far, outsider.recv_cq);
	expect_blank(inbox);
}

TEST(keys_are_checked_in_the_srqs_domain, XRC)
{
	struct ibv_pd *pd = pd_new(far);
	struct buffer target = registered(memory_new(far, 8, options.memory), pd, full_access());
	struct buffer source = buffer_filled(near, 8, 1);
	struct qp a = qp_new(near), b;

	plan.xrcd = xrcd_new(far, -1);
	b = qp_new(far);
	qp_connect(&a, &b);
	a.peer_srq_number = with_new_srq(b, far, plan.xrcd, pd).srq_number;
	succeed(&a, write_of(1, source, target));
	expect_pattern(target, 1);
	a.peer_srq_number = b.srq_number;
	perform(&a, write_of(2, source, target), IBV_WC_REM_ACCESS_ERR);
}

TEST(opened_qp_outlives_its_creators_handle, XRC)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	struct qp a = qp_new(near), b, own;

	close(share_domain(&attr.xrcd, &plan.xrcd));
	b = qp_new(far);
	qp_connect(&a, &b);
	attr.qp_num = a.number;
	REFUSED_NULL(ibv_open_qp(near->context, &attr), EINVAL, "QP|number");
	attr.qp_num = b.number;
	own = with_new_srq(b, near, attr.xrcd, near->pd);
	own.ibv = KEEP(ibv_open_qp(near->context, &attr));
	EQUAL(own.ibv->qp_num, b.number);
	OK(try_destroy(far, b.ibv));
	expect_delivery_to(&a, &own);
	expect_delivery_to(&a, &b);
	OK(try_destroy(near, own.ibv));
	REFUSED_NULL(ibv_open_qp(near->context, &attr), EINVAL, "QP|number");
}

TEST(send_qp_takes_no_receives, XRC)
{
	struct buffer inbox = buffer_new(near, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	REFUSED(try_post_recv(&a, 1, &inbox, 1), ANY_ERROR, "XRC|receive");
}
