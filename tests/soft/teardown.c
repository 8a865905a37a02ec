// SPDX-License-Identifier: BSD-2-Clause
/* What a QP that ends takes with it, and what it must leave: completions, receives and numbers. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "providers/soft/abi/limits.h"
#include "tests/soft/rig.h"

#define QPS 200
#define DEPTH 4

/* A CQ's contents, as they should be. */
struct model {
	struct end end;
	struct ibv_qp *qps[QPS];
	int unpolled[QPS];
	int owners[QPS * DEPTH];
	uint64_t ids[QPS * DEPTH];
	int count;
	uint64_t next_id;
};

static void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	MUST(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

static void add_flushed_receive(struct model *model, int owner)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = model->next_id++ };

	if (model->unpolled[owner] == DEPTH)
		return;
	if (!model->qps[owner]) {
		model->qps[owner] = qp_make(&model->end, IBV_QPT_UD, DEPTH);
		qp_connect(&model->end, model->qps[owner], 0);
		set_state(model->qps[owner], IBV_QPS_ERR);
	}
	MUST(!ibv_post_recv(model->qps[owner], &wr, &bad));
	model->unpolled[owner]++;
	model->owners[model->count] = owner;
	model->ids[model->count++] = wr.wr_id;
}

/* Drops the first @polled entries, and those of @owner. */
static void drop_entries(struct model *model, int polled, int owner)
{
	int kept = 0;

	for (int i = 0; i < model->count; i++) {
		if (i < polled || model->owners[i] == owner) {
			model->unpolled[model->owners[i]]--;
			continue;
		}
		model->owners[kept] = model->owners[i];
		model->ids[kept++] = model->ids[i];
	}
	model->count = kept;
}

static void poll_some(struct model *model, int wanted)
{
	struct ibv_wc wcs[QPS * DEPTH];
	int count = ibv_poll_cq(model->end.cq, wanted, wcs);

	assert_int_equal(count, min(wanted, model->count));
	for (int i = 0; i < count; i++)
		assert_int_equal(wcs[i].wr_id, model->ids[i]);
	drop_entries(model, count, -1);
}

static void a_qp_takes_only_its_own_completions(void **state)
{
	static struct model model;
	unsigned short seed[3] = { 1 };

	end_open(&model.end, 4096, false);
	for (int step = 1; step <= 40000; step++) {
		int owner = nrand48(seed) % QPS, choice = nrand48(seed) % 1000;

		if (choice < 800) {
			add_flushed_receive(&model, owner);
		} else if (choice < 970 && model.qps[owner]) {
			MUST(!ibv_destroy_qp(model.qps[owner]));
			model.qps[owner] = NULL;
			drop_entries(&model, 0, owner);
		} else if (choice == 999) {
			/* Purged entries take no room. */
			MUST(!ibv_resize_cq(model.end.cq, max(model.count, 1)));
			MUST(!ibv_resize_cq(model.end.cq, QPS * DEPTH));
		} else if (choice >= 970 && step / 5000 % 2) {
			poll_some(&model, choice == 970 ? QPS * DEPTH : owner % 8);
		}
	}
	poll_some(&model, QPS * DEPTH);
	end_close(&model.end);
}

static struct ibv_xrcd *open_domain(struct end *end, int fd)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd,
					   O_CREAT };

	return MUST(ibv_open_xrcd(end->context, &attr));
}

static struct ibv_qp *make_xrc_receiver(struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = xrcd };

	return MUST(ibv_create_qp_ex(xrcd->context, &attr));
}

/* Whether @number comes up once all numbers have gone round, for QPs of @xrcd or plain ones. */
static bool is_given_out(struct end *end, struct ibv_xrcd *xrcd, uint32_t number)
{
	bool given = false;

	for (int i = 0; i < MAX_QPS; i++) {
		struct ibv_qp *qp = xrcd ? make_xrc_receiver(xrcd) : qp_make(end, IBV_QPT_RC, 1);

		given |= qp->qp_num == number;
		MUST(!ibv_destroy_qp(qp));
	}
	return given;
}

static void an_xrc_qp_keeps_its_number_while_anyone_holds_it(void **state)
{
	struct ibv_qp_open_attr attr = { .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						      IBV_QP_OPEN_ATTR_TYPE,
					 .qp_type = IBV_QPT_XRC_RECV };
	FILE *file = MUST(tmpfile());
	struct ibv_qp *made, *opened;
	struct end maker, holder;
	struct ibv_xrcd *xrcd;

	end_open(&maker, 4096, false);
	end_open(&holder, 4096, false);
	xrcd = open_domain(&maker, fileno(file));
	made = make_xrc_receiver(xrcd);
	attr.qp_num = made->qp_num;
	assert_false(is_given_out(&maker, open_domain(&maker, -1), attr.qp_num));

	attr.xrcd = open_domain(&holder, fileno(file));
	opened = MUST(ibv_open_qp(holder.context, &attr));
	MUST(!ibv_destroy_qp(made) && !ibv_close_xrcd(xrcd));
	assert_false(is_given_out(&maker, NULL, attr.qp_num));
	MUST(!ibv_destroy_qp(opened));
	assert_true(is_given_out(&maker, NULL, attr.qp_num));
	end_close(&maker);
	end_close(&holder);
	fclose(file);
}

static void an_abandoned_xrc_message_gives_its_receive_back(void **state)
{
	enum {
		SIZE = 1 << 20
	};
	struct ibv_srq_init_attr_ex srq_attr = { .attr = { 1, 1 }, .srq_type = IBV_SRQT_XRC };
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_SEND, .cap = { 1, 0, 2 } };
	struct ibv_send_wr *bad_send, send = { .num_sge = 2, .opcode = IBV_WR_SEND };
	struct ibv_recv_wr *bad_receive, receive = { .wr_id = 7, .num_sge = 1 };
	struct ibv_qp *sender, *receiver;
	struct ibv_sge sges[2];
	struct ibv_srq *srq;
	struct ibv_wc wc;
	struct end end;

	end_open(&end, SIZE, false);
	srq_attr.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	attr.comp_mask = IBV_QP_INIT_ATTR_PD;
	srq_attr.pd = attr.pd = end.pd;
	srq_attr.cq = attr.send_cq = end.cq;
	srq_attr.xrcd = open_domain(&end, -1);
	srq = MUST(ibv_create_srq_ex(end.context, &srq_attr));
	MUST(!ibv_get_srq_num(srq, &send.qp_type.xrc.remote_srqn));
	sender = MUST(ibv_create_qp_ex(end.context, &attr));
	receiver = make_xrc_receiver(srq_attr.xrcd);
	qp_connect(&end, sender, receiver->qp_num);
	qp_connect(&end, receiver, sender->qp_num);

	/* The second half's lkey is wrong, so the sender gives up there. */
	sges[0] = (struct ibv_sge){ (uintptr_t)end.memory, SIZE, end.mr->lkey };
	receive.sg_list = send.sg_list = sges;
	MUST(!ibv_post_srq_recv(srq, &receive, &bad_receive));
	sges[0].length /= 2;
	sges[1] = (struct ibv_sge){ sges[0].addr, SIZE / 2, ~end.mr->lkey };
	MUST(!ibv_post_send(sender, &send, &bad_send));
	assert_int_equal(next_completion(&end).status, IBV_WC_LOC_PROT_ERR);
	MUST(!ibv_destroy_qp(receiver));
	wc = next_completion(&end);
	assert_int_equal(wc.wr_id, receive.wr_id);
	assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(ibv_post_srq_recv(srq, &receive, &bad_receive), 0);
	end_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_qp_takes_only_its_own_completions),
		cmocka_unit_test(an_xrc_qp_keeps_its_number_while_anyone_holds_it),
		cmocka_unit_test(an_abandoned_xrc_message_gives_its_receive_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
