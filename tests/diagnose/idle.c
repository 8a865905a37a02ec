// SPDX-License-Identifier: BSD-2-Clause
/* Makes known traffic on soft0, prints "ready" and two QP numbers, and waits to be looked at. */
#include <stdio.h>
#include <unistd.h>

#include "pair.h"

#define SPARE_QPS 70 /* more than two pages of a reply */

static struct side a, b;

static void write_words(int count)
{
	pair_connect(&a, &b);
	for (int i = 0; i < count; i++) {
		side_post(&a, &b, IBV_WR_RDMA_WRITE);
		MUST(!side_wait(&a));
	}
}

int main(void)
{
	side_open(&a, "soft0", IBV_QPT_RC);
	side_open(&b, "soft0", IBV_QPT_RC);
	write_words(5);
	MUST(!ibv_destroy_qp(a.qp));
	a.qp = ibv_create_qp(a.pd, &a.init);
	MUST(a.qp);
	a.attr.rnr_retry = 3;
	write_words(10);
	side_post(&a, &b, IBV_WR_SEND);
	MUST(side_wait(&a) == IBV_WC_RNR_RETRY_EXC_ERR);
	side_receive(&b);
	side_receive(&b);
	for (int i = 0; i < SPARE_QPS; i++)
		MUST(ibv_create_qp(b.pd, &b.init));
	printf("ready %u %u\n", a.qp->qp_num, b.qp->qp_num);
	fflush(stdout);
	sleep(120);
	_exit(1);
}
