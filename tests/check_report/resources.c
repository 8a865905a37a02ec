// SPDX-License-Identifier: BSD-2-Clause
/* The mistakes that need no traffic, and their correct twins. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "tests/check_report/scenario.h"

static struct ibv_mr *pin(size_t offset, size_t length)
{
	return MUST(ibv_reg_mr(pd, memory + offset, length, IBV_ACCESS_LOCAL_WRITE));
}

static void unpin(struct ibv_mr *mr)
{
	MUST(!ibv_dereg_mr(mr));
}

static void resize(struct ibv_mr *mr, size_t length)
{
	MUST(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, length, 0));
}

static void one_byte_over(void)
{
	pin(0, LIMIT + 1);
}

static void unaligned(void)
{
	pin(1, LIMIT);
}

static void same_page_again(void)
{
	pin(0, LIMIT);
	pin(0, 1);
}

static void two_contexts(void)
{
	pin(0, LIMIT);
	open_device();
	pin(LIMIT, 1);
}

static void grown(void)
{
	resize(pin(0, 1), LIMIT + 1);
}

static void within_limit(void)
{
	struct ibv_mr *mr = pin(0, LIMIT), *other;

	resize(mr, LIMIT / 2);
	other = pin(LIMIT, LIMIT / 2);
	unpin(mr);
	unpin(other);
	/* Closing gives these back, for the next seed. */
	pin(0, LIMIT);
	MUST(!ibv_close_device(context));
}

static void not_pinned(void)
{
	struct ibv_dm *dm =
		MUST(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	int fd = memfd_create("as a dma-buf", 0);

	MUST(!ftruncate(fd, 2 * LIMIT));
	pin(0, LIMIT);
	MUST(ibv_reg_mr(pd, memory, 2 * LIMIT, IBV_ACCESS_ON_DEMAND));
	MUST(ibv_reg_dm_mr(pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED));
	MUST(ibv_reg_dmabuf_mr(pd, 0, 2 * LIMIT, 0, fd, 0));
	MUST(!ibv_close_device(context) && !close(fd));
}

/* A child has its own limit, and giving back its parent's pages does not add to it. */
static void child_pins(size_t length)
{
	struct ibv_mr *parents = pin(0, LIMIT);
	pid_t child = fork();

	if (child) {
		await_success(child);
		return;
	}
	unpin(parents);
	open_device();
	pin(0, length);
	_exit(0);
}

static void child_within_limit(void)
{
	child_pins(LIMIT);
}

static void child_over(void)
{
	child_pins(LIMIT + 1);
}

/* mlock() has the same test of privilege as a registration. A sanitizer makes it do nothing. */
static void as_the_kernel(void)
{
	puts(syscall(SYS_mlock, memory, 2 * LIMIT) ? "refused" : "allowed");
	pin(0, 2 * LIMIT);
}

struct queues {
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

static struct queues make_queues(void)
{
	struct queues queues = { .channel = MUST(ibv_create_comp_channel(context)) };

	queues.cq = MUST(ibv_create_cq(context, 2, NULL, queues.channel, 0));
	queues.qp = setup_qp(pd, IBV_QPT_RC, queues.cq, queues.cq,
			     (struct ibv_qp_cap){ 1, 1, 1, 1, 0 });
	return queues;
}

static void cq_before_qp(void)
{
	struct queues queues = make_queues();

	ibv_destroy_cq(queues.cq); /* too early */
	ibv_destroy_qp(queues.qp);
	close_device();
	/* Closing alone must have found it. */
	_exit(0);
}

static void pd_before_qp(void)
{
	struct queues queues = make_queues();

	ibv_dealloc_pd(pd);
	ibv_destroy_qp(queues.qp);
}

static void channel_before_cq(void)
{
	ibv_destroy_comp_channel(make_queues().channel);
}

/* Here it is the device that refuses, and not the core. */
static void region_before_window(void)
{
	struct ibv_qp *qp = make_queues().qp;
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, memory, 1, IBV_ACCESS_MW_BIND));
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { mr, (uintptr_t)memory, 1,
						   IBV_ACCESS_REMOTE_READ } };
	struct ibv_wc wc;

	setup_connect(qp, setup_attr(setup_path(context, 0), qp->qp_num));
	MUST(!ibv_bind_mw(qp, MUST(ibv_alloc_mw(pd, IBV_MW_TYPE_1)), &bind));
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		;
	ibv_dereg_mr(mr);
}

static void tried_again(void)
{
	struct queues queues = make_queues();

	for (int i = 0; i < 2; i++)
		MUST(ibv_destroy_comp_channel(queues.channel) && ibv_destroy_cq(queues.cq) &&
		     ibv_dealloc_pd(pd));
	MUST(!ibv_destroy_qp(queues.qp) && !ibv_destroy_cq(queues.cq) &&
	     !ibv_destroy_comp_channel(queues.channel));
	close_device();
}

static void left_open(void)
{
	make_queues();
	MUST(!ibv_close_device(context));
	open_device();
	make_queues();
}

static void child_ends_meanwhile(void)
{
	struct queues queues = make_queues();
	pid_t child;

	MUST(ibv_destroy_cq(queues.cq));
	child = fork();
	if (!child)
		_exit(ibv_close_device(context));
	await_success(child);
	MUST(!ibv_destroy_qp(queues.qp) && !ibv_destroy_cq(queues.cq));
}

static void overrun_unpolled(void)
{
	struct ibv_cq *cq = MUST(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_qp_cap cap = { 1, 2, 1, 1, 0 };
	struct ibv_qp *qp = setup_qp(pd, IBV_QPT_RC, cq, cq, cap);
	struct ibv_recv_wr *bad, second = { 0 }, first = { .next = &second };
	struct ibv_qp_attr attr = setup_attr(setup_path(context, 0), qp->qp_num);

	setup_connect(setup_qp(pd, IBV_QPT_RC, cq, cq, cap), attr);
	setup_connect(qp, attr);
	MUST(!ibv_post_recv(qp, &first, &bad));
	attr.qp_state = IBV_QPS_ERR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
}

/* The CQ's other QP fails, and the program gives up. */
static void overrun_fatal(void)
{
	struct ibv_async_event event;

	overrun_unpolled();
	do {
		MUST(!ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != IBV_EVENT_QP_FATAL);
	_exit(0);
}

/* As a cache of registrations does, to learn of munmap(). A container may forbid it. */
static void own_userfaultfd(void)
{
	struct uffdio_register request = { { (uintptr_t)memory, page_size },
					   UFFDIO_REGISTER_MODE_MISSING,
					   0 };
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC);

	pin(0, page_size);
	if (fd < 0)
		return;
	MUST(!ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	MUST(!ioctl(fd, UFFDIO_REGISTER, &request));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "one-byte-over", one_byte_over },
		{ "unaligned", unaligned },
		{ "same-page-again", same_page_again },
		{ "two-contexts", two_contexts },
		{ "grown", grown },
		{ "child-over", child_over },
		{ "within-limit", within_limit },
		{ "not-pinned", not_pinned },
		{ "child-within-limit", child_within_limit },
		{ "as-the-kernel", as_the_kernel },
		{ "cq-before-qp", cq_before_qp },
		{ "pd-before-qp", pd_before_qp },
		{ "channel-before-cq", channel_before_cq },
		{ "region-before-window", region_before_window },
		{ "tried-again", tried_again },
		{ "left-open", left_open },
		{ "child-ends-meanwhile", child_ends_meanwhile },
		{ "overrun-unpolled", overrun_unpolled },
		{ "overrun-fatal", overrun_fatal },
		{ "own-userfaultfd", own_userfaultfd },
		{ NULL, NULL },
	};

	return run_scenario(scenarios, argv);
}
