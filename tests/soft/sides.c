// SPDX-License-Identifier: BSD-2-Clause
#include <poll.h>

#include "tests/soft/sides.h"

struct side near, far;

void open_side(struct side *side)
{
	end_open(&side->end, 4096, false);
	side->channel = end_use_channel(&side->end);
	side->conn = (struct connection){ .end = &side->end,
					  .qp = qp_make(&side->end, IBV_QPT_RC, DEPTH) };
}

void connect_pair(const struct connection *one, const struct connection *other)
{
	qp_connect(one->end, one->qp, other->qp->qp_num);
	qp_connect(other->end, other->qp, one->qp->qp_num);
}

int open_sides(void **state)
{
	open_side(&near);
	open_side(&far);
	connect_pair(&near.conn, &far.conn);
	for (int i = 0; i < DEPTH; i++) {
		post_receive(&near.conn, 0, 8);
		post_receive(&far.conn, 0, 8);
	}
	return 0;
}

int close_sides(void **state)
{
	end_close(&near.end);
	end_close(&far.end);
	return 0;
}

void reopen_sides(void)
{
	close_sides(NULL);
	open_sides(NULL);
}

bool is_readable(const struct side *side, int seconds)
{
	return poll(&(struct pollfd){ side->channel->fd, POLLIN, 0 }, 1, 1000 * seconds) == 1;
}

void arm(const struct side *side)
{
	MUST(!ibv_req_notify_cq(side->end.cq, 0));
}

int get_event(const struct side *side)
{
	struct ibv_cq *cq;
	void *unused;

	if (ibv_get_cq_event(side->channel, &cq, &unused))
		return errno;
	ibv_ack_cq_events(cq, 1);
	return 0;
}

void send_from(const struct connection *conn)
{
	post_work(conn, IBV_WR_SEND, 8, 8);
}

void expect_completion(struct side *side, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = next_completion(&side->end);

	MUST(wc.status == IBV_WC_SUCCESS && wc.opcode == opcode);
	if (opcode == IBV_WC_RECV)
		post_receive(&side->conn, 0, 8);
}

void finish_message(struct side *from, struct side *to)
{
	expect_completion(to, IBV_WC_RECV);
	expect_completion(from, IBV_WC_SEND);
}

void send_from_far(void)
{
	send_from(&far.conn);
}
