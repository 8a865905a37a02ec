// SPDX-License-Identifier: BSD-2-Clause
#include "loop.h"

#include "tests/harness/timing.h"

void loop_prepare(struct loop *loop, struct ibv_context *context)
{
	loop->context = MUST(context);
	loop->pd = MUST(ibv_alloc_pd(context));
	loop->channel = MUST(ibv_create_comp_channel(context));
	loop->cq = MUST(ibv_create_cq(context, 16, loop, loop->channel, 0));
	loop->mr = MUST(ibv_reg_mr(loop->pd, loop->bytes, sizeof(loop->bytes),
				   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
}

void loop_connect(struct loop *loop, int gid_index)
{
	struct ibv_ah_attr path = setup_path(loop->context, gid_index);

	for (int i = 0; i < 2; i++)
		loop->qp[i] = setup_qp(loop->pd, IBV_QPT_RC, loop->cq, loop->cq, LOOP_CAP);
	for (int i = 0; i < 2; i++)
		setup_connect(loop->qp[i], setup_attr(path, loop->qp[!i]->qp_num));
}

void loop_post(struct loop *loop, uint8_t seed)
{
	struct ibv_sge source = { (uintptr_t)loop->bytes[0], LOOP_BYTES, loop->mr->lkey };
	struct ibv_sge target = { (uintptr_t)loop->bytes[1], LOOP_BYTES, loop->mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &target, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad, send = {
		.sg_list = &source,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};

	for (size_t i = 0; i < LOOP_BYTES; i++) {
		loop->bytes[0][i] = i % 251 + seed;
		loop->bytes[1][i] = ~loop->bytes[0][i];
	}
	MUST(!ibv_post_recv(loop->qp[1], &receive, &bad_receive));
	MUST(!ibv_post_send(loop->qp[0], &send, &bad));
}

void loop_finish(struct loop *loop)
{
	double deadline = seconds_now() + 60;
	struct ibv_wc wc;

	for (int count = 0; count < 2;) {
		int polled = ibv_poll_cq(loop->cq, 1, &wc);

		MUST(polled >= 0 && (!polled || !wc.status) && seconds_now() < deadline);
		count += polled;
	}
	MUST(!memcmp(loop->bytes[0], loop->bytes[1], LOOP_BYTES));
}

void loop_destroy(struct loop *loop)
{
	for (int i = 0; i < 2; i++)
		MUST(!loop->qp[i] || !ibv_destroy_qp(loop->qp[i]));
	MUST(!ibv_dereg_mr(loop->mr));
	MUST(!ibv_destroy_cq(loop->cq));
	MUST(!ibv_destroy_comp_channel(loop->channel));
	MUST(!ibv_dealloc_pd(loop->pd));
}
